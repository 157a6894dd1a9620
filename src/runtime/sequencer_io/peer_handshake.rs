//! What a peer connection goes through before the sequencer gets it. Each call blocks one of the
//! connector's threads, for a bounded time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use proto::election::InitialMessage;
use proto::membership::Address;
use proto::{DecodeError, Reader};
use zab::Port;

use super::network::Network;
use crate::security::tls::{BlockingStream, Records};

/// For all of one connection's handshakes together.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct PeerStream {
    pub socket: TcpStream,
    pub tls: Option<Box<Records>>,
    /// Bytes of the peer's that have been read already, and are for the replica.
    pub received: Vec<u8>,
}

impl PeerStream {
    pub fn plain(socket: TcpStream) -> Self {
        Self { socket, tls: None, received: Vec::new() }
    }

    fn new(stream: BlockingStream, mut received: Vec<u8>) -> Result<Self> {
        let (socket, mut tls) = stream.into_parts()?;
        if let Some(tls) = &mut tls {
            tls.open(&[], &mut received)?;
        }
        Ok(Self { socket, tls, received })
    }
}

/// `greeting` is empty on all but the election port.
pub(super) fn dialled(
    socket: TcpStream,
    address: &Address,
    greeting: &[u8],
    network: &Network,
) -> Result<PeerStream> {
    let mut stream = BlockingStream::new(socket, Some(Instant::now() + HANDSHAKE_TIMEOUT));
    if let Some(context) = &network.to_peers {
        stream.dial_tls(context, &address.host)?;
    }
    stream.write_all(greeting)?;
    if let Some(sasl) = &network.sasl {
        sasl.dial(&mut stream, &address.host)?;
    }
    PeerStream::new(stream, Vec::new())
}

/// Whether `accepted` has anything to do.
pub(super) fn checks_callers(network: &Network) -> bool {
    network.from_peers.is_some() || network.sasl.is_some()
}

pub(super) fn accepted(socket: TcpStream, port: Port, network: &Network) -> Result<PeerStream> {
    let mut stream = BlockingStream::new(socket, Some(Instant::now() + HANDSHAKE_TIMEOUT));
    if let Some(listener_tls) = &network.from_peers {
        stream.accept_tls(listener_tls)?;
    }
    let mut received = Vec::new();
    if let Some(sasl) = &network.sasl {
        if port == Port::Election {
            received = read_greeting(&mut stream)?;
        }
        received.extend(sasl.accept(&mut stream)?);
    }
    PeerStream::new(stream, received)
}

/// It comes before SASL, and counts only if that succeeds. No byte past its end is read.
fn read_greeting(stream: &mut BlockingStream) -> Result<Vec<u8>> {
    let mut greeting = Vec::new();
    let mut byte = [0];
    loop {
        match InitialMessage::decode(&mut Reader::new(&greeting)) {
            Ok(_) => return Ok(greeting),
            Err(DecodeError::Truncated) => stream.read_exact(&mut byte)?,
            Err(error) => return Err(error.into()),
        }
        greeting.extend(byte);
    }
}
