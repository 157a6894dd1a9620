//! The callers of one peer port that have yet to say who they are. When there are too many, the oldest
//! makes way, so idle callers keep no member out.

use std::net::{Shutdown, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

const FIRST_BYTE_TIMEOUT: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };
/// How long a caller is kept on a full port. A member speaks at once, so the silent go first.
const MIN_SILENT: Duration = Duration::from_millis(8);
const MIN_SPEAKING: Duration = Duration::from_millis(64);
const CHECK_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct PeerCallers {
    limit: usize,
    /// Oldest first.
    unfinished: Vec<Weak<PeerCaller>>,
}

/// Takes a place for as long as it lives.
pub(super) struct PeerCaller {
    socket: TcpStream,
    accepted_at: Instant,
    has_spoken: AtomicBool,
    is_ended: AtomicBool,
}

impl PeerCallers {
    pub fn new(limit: usize) -> Self {
        Self { limit, unfinished: Vec::new() }
    }

    /// Waits for room. Later callers wait in the listener's backlog meanwhile.
    pub fn admit(&mut self, socket: &TcpStream) -> io::Result<Arc<PeerCaller>> {
        loop {
            self.unfinished.retain(|caller| caller.strong_count() > 0);
            if self.unfinished.len() < self.limit {
                break;
            }
            self.end_oldest();
            thread::sleep(CHECK_INTERVAL);
        }
        let caller = Arc::new(PeerCaller {
            socket: socket.try_clone()?,
            accepted_at: Instant::now(),
            has_spoken: false.into(),
            is_ended: false.into(),
        });
        self.unfinished.push(Arc::downgrade(&caller));
        Ok(caller)
    }

    fn end_oldest(&self) {
        let callers = Vec::from_iter(self.unfinished.iter().filter_map(Weak::upgrade));
        let mut open = callers.iter().filter(|caller| !caller.is_ended.load(Relaxed));
        let oldest = match callers.iter().any(|caller| caller.is_silent()) {
            true => open.find(|caller| caller.is_silent() && caller.accepted_at.elapsed() >= MIN_SILENT),
            false => open.find(|caller| caller.accepted_at.elapsed() >= MIN_SPEAKING),
        };
        if let Some(caller) = oldest {
            caller.is_ended.store(true, Relaxed);
            // It fails only if the connection is gone already.
            let _ = caller.socket.shutdown(Shutdown::Both);
        }
    }
}

impl PeerCaller {
    fn is_silent(&self) -> bool {
        rustix::io::ioctl_fionread(&self.socket) == Ok(0) && !self.has_spoken.load(Relaxed)
    }

    /// False if the caller has said nothing in time, or has only checked that the port is open.
    pub fn await_first_byte(&self) -> bool {
        let wait = || poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&FIRST_BYTE_TIMEOUT));
        let has_spoken = retry_on_intr(wait).is_ok() && !self.is_silent();
        self.has_spoken.store(has_spoken, Relaxed);
        has_spoken
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_silent_caller_makes_way_before_an_older_one_that_has_spoken() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut callers = PeerCallers::new(2);
        let mut call = || {
            let far_end = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            (far_end, callers.admit(&listener.accept().unwrap().0).unwrap())
        };
        let (mut member, speaking) = call();
        member.write_all(b"x").unwrap();
        assert!(speaking.await_first_byte());
        let (mut idler, silent) = call();
        let handshake = thread::spawn(move || silent.await_first_byte());
        call();
        assert!(!handshake.join().unwrap() && !speaking.is_ended.load(Relaxed));
        assert_eq!(idler.read(&mut [0]).unwrap(), 0);
    }
}
