//! What a peer connection goes through before the sequencer gets it. Each call blocks one of the
//! connector's threads, for a bounded time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use proto::election::InitialMessage;
use proto::membership::Address;
use proto::quorum::Packet;
use proto::{DecodeError, Reader};
use zab::Port;

use super::network::Network;
use crate::security::tls::{BlockingStream, Records};

/// For all of one connection's handshakes together.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FIRST_BYTES: usize = 16 << 10;

pub(super) struct PeerStream {
    pub socket: TcpStream,
    pub tls: Option<Box<Records>>,
    /// Bytes of the peer's that have been read already, and are for the replica.
    pub received: Vec<u8>,
}

impl PeerStream {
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

/// The sequencer gets no caller that has yet to send a whole message, since it could be any program.
pub(super) fn accepted(socket: TcpStream, port: Port, network: &Network) -> Result<PeerStream> {
    let mut stream = BlockingStream::new(socket, Some(Instant::now() + HANDSHAKE_TIMEOUT));
    if let Some(listener_tls) = &network.from_peers {
        stream.accept_tls(listener_tls)?;
    }
    let mut received = match port {
        Port::Election => read_first(&mut stream, |input| InitialMessage::decode(input).map(drop))?,
        _ if network.sasl.is_none() => read_first(&mut stream, |input| Packet::decode(input).map(drop))?,
        _ => Vec::new(),
    };
    // An election's greeting comes before SASL, and counts only if that succeeds.
    if let Some(sasl) = &network.sasl {
        received.extend(sasl.accept(&mut stream)?);
    }
    PeerStream::new(stream, received)
}

/// No byte past the end of the message is read.
fn read_first(
    stream: &mut BlockingStream,
    decode: fn(&mut Reader<'_>) -> Result<(), DecodeError>,
) -> Result<Vec<u8>> {
    let mut message = Vec::new();
    let mut byte = [0];
    while message.len() <= MAX_FIRST_BYTES {
        match decode(&mut Reader::new(&message)) {
            Ok(()) => return Ok(message),
            Err(DecodeError::Truncated) => stream.read_exact(&mut byte)?,
            Err(error) => return Err(error.into()),
        }
        message.extend(byte);
    }
    bail!("its first message is longer than {MAX_FIRST_BYTES} bytes")
}
