//! What the sequencer asks of the kernel. An operation owns the memory that the kernel uses for it.

use std::net::TcpStream;
use std::os::fd::RawFd;
use std::sync::Arc;

use storage::LogWrite;
use zab::LinkId;

pub(super) enum Operation {
    /// Reads the eventfd by which other threads wake us.
    Wake {
        fd: RawFd,
        count: Box<u64>,
    },
    Log(LogWrite),
    /// Appends to `buffer`, within its capacity.
    Receive {
        link: LinkId,
        socket: Arc<TcpStream>,
        buffer: Vec<u8>,
    },
    Send {
        link: LinkId,
        socket: Arc<TcpStream>,
        bytes: Vec<u8>,
        from: usize,
    },
}
