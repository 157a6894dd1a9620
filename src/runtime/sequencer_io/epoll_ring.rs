//! Receives and sends on peers' sockets that complete as they would on an io_uring, but over epoll.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, mem};

use ahash::HashMap;
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};

use super::operation::Operation;
use crate::runtime::epoll_set::{EpollSet, ReceiveState};

pub(super) struct EpollRing {
    set: EpollSet,
    /// By descriptor. A closed socket's entry stays until its descriptor is used again.
    sockets: HashMap<usize, WatchedSocket>,
    /// Operations to try at the next `enter`.
    due: Vec<Operation>,
    completed: VecDeque<(Operation, io::Result<usize>)>,
}

struct WatchedSocket {
    socket: Weak<TcpStream>,
    receive_state: ReceiveState,
    waiting_receive: Option<Operation>,
    waiting_send: Option<Operation>,
}

impl EpollRing {
    pub fn new(wake_fd: BorrowedFd<'_>) -> io::Result<Self> {
        let set = EpollSet::new()?;
        set.add_wake_fd(wake_fd)?;
        Ok(Self { set, sockets: HashMap::default(), due: Vec::new(), completed: VecDeque::new() })
    }

    /// A socket has at most one receive and one send at a time.
    pub fn start(&mut self, operation: Operation) {
        match operation {
            // At once, since the log's thread may take the core before the next `enter`.
            Operation::Send { .. } => self.try_one(operation),
            _ => self.due.push(operation),
        }
    }

    pub fn enter(&mut self, timeout: Option<Duration>) {
        self.try_due();
        let timeout = timeout.filter(|_| self.completed.is_empty());
        // A standalone server has no sockets, and so makes no system call while it is busy.
        if timeout.is_none() && self.sockets.is_empty() {
            return;
        }
        self.set.wait(timeout.unwrap_or_default(), |descriptor, event| {
            let watched = self.sockets.get_mut(&descriptor).expect("a socket in the set has an entry");
            watched.receive_state.on_event(event);
            self.due.extend(watched.waiting_receive.take_if(|_| watched.receive_state.may_have_input()));
            self.due.extend(watched.waiting_send.take_if(|_| event.allows_send()));
        });
        self.try_due();
    }

    pub fn has_completions(&mut self) -> bool {
        if self.completed.is_empty() {
            self.enter(None);
        }
        !self.completed.is_empty()
    }

    pub fn next_completed(&mut self) -> Option<(Operation, io::Result<usize>)> {
        self.completed.pop_front()
    }

    fn try_due(&mut self) {
        let mut due = mem::take(&mut self.due);
        due.drain(..).for_each(|operation| self.try_one(operation));
        self.due = due;
    }

    fn try_one(&mut self, mut operation: Operation) {
        let (Operation::Receive { socket, .. } | Operation::Send { socket, .. }) = &operation else {
            unreachable!("only sockets are handled here")
        };
        let watched = match self.watch(socket) {
            Ok(watched) => watched,
            Err(error) => return self.completed.push_back((operation, Err(error))),
        };
        let result = match &mut operation {
            Operation::Receive { socket, buffer, .. } => watched.receive(socket, buffer),
            Operation::Send { socket, bytes, from, .. } => retry_on_intr(|| {
                rustix::net::send(&**socket, &bytes[*from..], SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
            }),
            _ => unreachable!("only sockets are handled here"),
        };
        match (result, &operation) {
            (Err(Errno::AGAIN), Operation::Receive { .. }) => watched.waiting_receive = Some(operation),
            (Err(Errno::AGAIN), _) => watched.waiting_send = Some(operation),
            _ => self.completed.push_back((operation, result.map_err(Into::into))),
        }
    }

    /// Adds the socket to the set, if the socket is new.
    fn watch(&mut self, socket: &Arc<TcpStream>) -> io::Result<&mut WatchedSocket> {
        let descriptor = socket.as_raw_fd() as usize;
        match self.sockets.entry(descriptor) {
            Entry::Occupied(known) if known.get().socket.as_ptr() == Arc::as_ptr(socket) => {
                Ok(known.into_mut())
            }
            entry => {
                self.set.add_socket(socket.as_fd(), descriptor)?;
                let watched = WatchedSocket {
                    socket: Arc::downgrade(socket),
                    receive_state: ReceiveState::default(),
                    waiting_receive: None,
                    waiting_send: None,
                };
                Ok(entry.insert_entry(watched).into_mut())
            }
        }
    }
}

impl WatchedSocket {
    fn receive(&mut self, socket: &TcpStream, buffer: &mut Vec<u8>) -> Result<usize, Errno> {
        if !self.receive_state.may_have_input() {
            return Err(Errno::AGAIN);
        }
        let room = buffer.capacity() - buffer.len();
        let result = retry_on_intr(|| rustix::net::recv(socket, spare_capacity(buffer), RecvFlags::DONTWAIT));
        let result = result.map(|(len, _)| len);
        self.receive_state.on_received(result, room);
        result
    }
}
