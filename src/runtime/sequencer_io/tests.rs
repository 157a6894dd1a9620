//! Operations on real sockets complete alike on both kinds of ring.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use rustix::event::{EventfdFlags, eventfd};
use zab::LinkId;

use super::operation::Operation;
use super::ring::Ring;
use crate::config::IoDriver;
use crate::host::io_driver::DriverChoice;

fn on_each_ring(test: impl Fn(&mut Ring)) {
    for driver in [IoDriver::IoUring, IoDriver::Epoll] {
        let wake_fd = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        test(&mut Ring::new(&mut DriverChoice::new(Some(driver)), wake_fd.as_fd()).unwrap());
    }
}

/// The sequencer's end, and the peer's.
fn connect() -> (Arc<TcpStream>, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (Arc::new(listener.accept().unwrap().0), peer)
}

fn next(ring: &mut Ring) -> (Operation, io::Result<usize>) {
    for _ in 0..6 {
        if let Some(completed) = ring.next_completed() {
            return completed;
        }
        ring.enter(Some(Duration::from_secs(10))).unwrap();
    }
    panic!("nothing completes")
}

fn start_receive(ring: &mut Ring, socket: &Arc<TcpStream>) {
    let buffer = Vec::with_capacity(4);
    ring.start(Operation::Receive { link: LinkId(1), socket: socket.clone(), buffer }).unwrap();
}

fn received(ring: &mut Ring) -> Vec<u8> {
    let (Operation::Receive { buffer, .. }, Ok(_)) = next(ring) else { panic!("a receive fails") };
    buffer
}

#[test]
fn bytes_and_the_end_that_came_together_are_all_received_also_on_a_reused_descriptor() {
    on_each_ring(|ring| {
        for _ in 0..3 {
            let (socket, mut peer) = connect();
            peer.write_all(b"abcdef").unwrap();
            drop(peer);
            for expected in [&b"abcd"[..], b"ef", b""] {
                start_receive(ring, &socket);
                assert_eq!(received(ring), expected);
            }
        }
    });
}

#[test]
fn a_shutdown_ends_a_waiting_receive() {
    on_each_ring(|ring| {
        let (socket, _peer) = connect();
        start_receive(ring, &socket);
        ring.enter(None).unwrap();
        assert!(!ring.has_completions());
        socket.shutdown(Shutdown::Both).unwrap();
        assert_eq!(received(ring), b"");
        assert_eq!(Arc::strong_count(&socket), 1);
    });
}

#[test]
fn a_send_longer_than_the_socket_holds_goes_on_when_there_is_room() {
    const LEN: usize = 16 << 20;
    on_each_ring(|ring| {
        let (socket, mut peer) = connect();
        let reader = thread::spawn(move || peer.read_to_end(&mut Vec::new()).unwrap());
        ring.start(Operation::Send { link: LinkId(1), socket, bytes: vec![7; LEN], from: 0 }).unwrap();
        while let (Operation::Send { link, socket, bytes, from }, Ok(sent)) = next(ring)
            && from + sent < LEN
        {
            ring.start(Operation::Send { link, socket, bytes, from: from + sent }).unwrap();
        }
        assert_eq!(reader.join().unwrap(), LEN);
    });
}
