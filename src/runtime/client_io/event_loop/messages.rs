//! What other threads send a shard: new connections, steps of a transfer, and queries.

use std::net::TcpStream;
use std::os::fd::OwnedFd;

use proto::time::Moment;
use state::messages::ConnId;

use super::{EventLoop, Socket};
use crate::host::clock;
use crate::runtime::client_io::connection_counts::Permit;
use crate::runtime::client_io::messages::{
    Accepted, OperatorConnection, ReleasedSocket, ShardMessage, TransferStep,
};
use crate::runtime::client_io::tls::Tls;

/// Queries and new connections that are taken in one round.
const MESSAGES_PER_ROUND: usize = 256;

impl EventLoop {
    pub(super) fn take_messages(&mut self, now: Moment) {
        for _ in 0..MESSAGES_PER_ROUND {
            if self.driver.messages.is_empty() {
                return;
            }
            let message = self.driver.messages.try_recv();
            self.catch_up(now);
            match message {
                Ok(ShardMessage::Accepted(accepted)) => self.open(accepted, now),
                Ok(ShardMessage::Operator(connection)) => self.open_for_operator(connection, now),
                Ok(ShardMessage::Rejected) => self.driver.shard.count_rejection(),
                Ok(ShardMessage::TlsHandshakeFailed) => {
                    self.driver.shard.count_rejection();
                    self.driver.shard.count_failed_tls_handshake();
                }
                Ok(ShardMessage::WordProgress(conn)) => self.driver.shard.on_word_progress(conn),
                Ok(ShardMessage::SaslStepped { conn, exchange, answer }) => {
                    self.driver.shard.on_sasl_answer(conn, exchange, answer)
                }
                Ok(ShardMessage::Transfer(TransferStep::Release { conn, is_expected, reply })) => {
                    drop(reply.send(self.release(conn, is_expected, now)))
                }
                Ok(ShardMessage::Transfer(TransferStep::Adopt { conn, released })) => {
                    let ReleasedSocket { state, stream, tls, permit } = *released;
                    self.driver.shard.adopt(conn, state, now);
                    self.add_socket(conn.slot as usize, stream, tls, permit);
                }
                Ok(ShardMessage::Inspect(look)) => look(&mut self.driver.shard),
                Err(_) => return,
            }
        }
    }

    fn open(&mut self, accepted: Accepted, now: Moment) {
        let slot = self.driver.shard.open(accepted.peer, accepted.listener, now).slot as usize;
        if let Some(subject) = accepted.subject {
            self.driver.shard.certify(slot, subject);
        }
        if accepted.tls.is_none() {
            self.driver.shard.count_plain_connection(accepted.peer);
        }
        let mut tls = accepted.tls.map(Tls::new);
        if let Some(tls) = &mut tls {
            self.driver.shard.set_receipt_time(clock::precise());
            tls.receive(&mut self.driver.shard, slot, &[], &mut self.scratch, now);
        }
        self.add_socket(slot, accepted.stream, tls, accepted.permit);
    }

    fn open_for_operator(&mut self, connection: OperatorConnection, now: Moment) {
        let slot = self.driver.shard.open(connection.peer, 0, now).slot as usize;
        self.driver.shard.admit_operator(slot, connection.name);
        // A shard only polls, receives, sends and shuts down, which every stream socket does alike.
        self.add_socket(slot, OwnedFd::from(connection.stream).into(), None, Permit::for_operator());
    }

    fn release(&mut self, conn: ConnId, is_expected: bool, now: Moment) -> Option<Box<ReleasedSocket>> {
        let state = self.driver.shard.release(conn, is_expected, now)?;
        let Socket { stream, tls, permit, .. } =
            self.sockets[conn.slot as usize].take().expect("a released connection has a socket");
        Some(Box::new(ReleasedSocket { state, stream: self.poller.release(stream), tls, permit }))
    }

    fn add_socket(&mut self, slot: usize, stream: TcpStream, tls: Option<Box<Tls>>, permit: Permit) {
        if slot >= self.sockets.len() {
            self.sockets.resize_with(slot + 1, || None);
        }
        self.sockets[slot] = Some(Socket {
            stream: self.poller.open(stream, slot),
            tls,
            permit,
            is_unfinished: false,
            is_postponed: false,
        });
    }
}
