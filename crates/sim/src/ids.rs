//! How the simulator names servers and sockets.

use proto::ServerId;

/// A server's place among the simulator's. Its id is one more.
pub type ServerIndex = usize;

pub fn id_of(node: ServerIndex) -> ServerId {
    ServerId(node as i64 + 1)
}

pub fn node_of(id: ServerId) -> ServerIndex {
    id.0 as usize - 1
}

/// One end of a connection. The dialler's is even, and the other follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SimSocket(pub usize);

impl SimSocket {
    pub fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}
