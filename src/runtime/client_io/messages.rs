//! How other threads reach a shard.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::Sender;
use shard::{Released, SaslAnswer, SaslExchange, Shard};
use state::messages::ConnId;

use crate::host::clock;
use crate::host::numa::NumaNode;
use crate::runtime::bus::ShardWaker;
use crate::runtime::client_io::connection_counts::Permit;
use crate::runtime::client_io::tls::Tls;
use crate::security::tls::Records;

pub struct Accepted {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub listener: usize,
    pub permit: Permit,
    pub tls: Option<Box<Records>>,
    /// That of the client's certificate.
    pub subject: Option<String>,
}

/// One end of a socket pair. The admin port or the control socket has checked who has the other.
pub struct OperatorConnection {
    pub stream: UnixStream,
    pub peer: SocketAddr,
    pub name: String,
}

/// A connection between two shards.
pub struct ReleasedSocket {
    pub state: Released,
    pub stream: TcpStream,
    pub tls: Option<Box<Tls>>,
    pub permit: Permit,
}

/// The steps of a transfer that concern the socket.
pub enum TransferStep {
    Release { conn: ConnId, is_expected: bool, reply: Sender<Option<Box<ReleasedSocket>>> },
    Adopt { conn: ConnId, released: Box<ReleasedSocket> },
}

pub enum ShardMessage {
    Transfer(TransferStep),
    Accepted(Accepted),
    Operator(OperatorConnection),
    /// The acceptor has turned a connection away.
    Rejected,
    TlsHandshakeFailed,
    /// More of the answer to a four-letter word is ready, or its end.
    WordProgress(ConnId),
    SaslStepped {
        conn: ConnId,
        exchange: Box<dyn SaslExchange>,
        answer: SaslAnswer,
    },
    Inspect(Box<dyn FnOnce(&mut Shard) + Send>),
}

/// The way in to one shard from threads that may wait.
#[derive(Clone)]
pub struct ShardSender {
    messages: Sender<ShardMessage>,
    pub waker: ShardWaker,
    pub node: Arc<NumaNode>,
    /// Kept up by the shard's TLS acceptor.
    pub unfinished_handshakes: Arc<AtomicUsize>,
    /// Held during a costly look, and for as long again.
    costly_turn: Arc<Mutex<()>>,
}

impl ShardSender {
    pub fn new(messages: Sender<ShardMessage>, waker: ShardWaker, node: Arc<NumaNode>) -> Self {
        Self { messages, waker, node, unfinished_handshakes: Arc::default(), costly_turn: Arc::default() }
    }

    pub fn post(&self, message: ShardMessage) {
        self.messages.send(message).expect("a shard lives as long as the process");
        self.waker.wake();
    }

    pub fn take_step(&self, step: TransferStep) {
        self.post(ShardMessage::Transfer(step));
    }

    pub fn ask<T: Send + 'static>(&self, look: impl FnOnce(&mut Shard) -> T + Send + 'static) -> T {
        let (sender, answer) = crossbeam_channel::bounded(1);
        self.post(ShardMessage::Inspect(Box::new(move |shard| drop(sender.send(look(shard))))));
        answer.recv().expect("a shard answers every query")
    }

    /// However many callers there are, such looks come one at a time and take at most half of the shard.
    pub fn ask_sparingly<T: Send + 'static>(&self, look: impl FnOnce(&mut Shard) -> T + Send + 'static) -> T {
        let _turn = self.costly_turn.lock().expect("a panic ends the process");
        let (answer, cost) = self.ask(|shard| {
            let before = clock::thread_time();
            (look(shard), clock::thread_time() - before)
        });
        thread::sleep(cost);
        answer
    }
}
