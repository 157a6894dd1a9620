//! SASL between servers, over a blocking stream. The side that dials is the client.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::sync::Mutex;
use std::{fmt, io};

use anyhow::{Context as _, Result, bail, ensure};
use bytes::BufMut;
use proto::membership::Membership;
use proto::{Put, Reader};

use super::client::SaslInitiator;
use super::names::Principal;
use super::server::{Exchange, SaslAcceptor, SaslStep};
use super::{DigestService, SaslError, TOKEN_LIMIT};

/// Begins each message, and nothing else that a server may say first.
const MAGIC: [u8; 8] = 0x5F24_3501_3501_EDCC_u64.to_be_bytes();
const GO_ON: i32 = 0;
const DONE: i32 = 1;
const FAILED: i32 = -1;

pub struct QuorumAuth {
    acceptor: SaslAcceptor,
    /// If false, a server that connects without SASL is accepted.
    is_required: bool,
    /// `None` if this server does not authenticate when it connects to another.
    initiator: Option<SaslInitiator>,
    /// In lower case. A Kerberos principal must name one of them.
    hosts: Mutex<BTreeSet<String>>,
}

/// ZooKeeper's `QuorumAuthPacket`, after its magic number.
struct AuthPacket {
    status: i32,
    token: Vec<u8>,
}

impl QuorumAuth {
    pub fn new(acceptor: SaslAcceptor, is_required: bool, initiator: Option<SaslInitiator>) -> Self {
        Self { acceptor, is_required, initiator, hosts: Mutex::default() }
    }

    /// Lets the principals of these members' hosts in, until the process ends.
    pub fn admit(&self, membership: &Membership) {
        let addresses = membership.members().flat_map(|member| &member.addresses);
        let hosts = addresses.map(|addresses| addresses.quorum.host.to_ascii_lowercase());
        self.hosts.lock().expect("a panic ends the process").extend(hosts);
    }

    /// For the links that are made from now on.
    pub fn take_passwords_of(&self, newer: &Self) {
        self.acceptor.take_passwords_of(&newer.acceptor);
        self.initiator.iter().zip(&newer.initiator).for_each(|(own, newer)| own.take_password_of(newer));
    }

    pub fn dial(&self, stream: &mut (impl Read + Write), host: &str) -> Result<()> {
        let Some(initiator) = &self.initiator else { return Ok(()) };
        let mut status = GO_ON;
        initiator.authenticate(DigestService::QUORUM, host, |token| {
            send(stream, GO_ON, Some(token))?;
            let reply = receive(stream).context("it gave no answer; is quorum.auth.enableSasl set there?")?;
            status = reply.status;
            ensure!(status != FAILED, "it refused our SASL login; its log says why");
            Ok(reply.token)
        })?;
        ensure!(status == DONE, "it did not accept our SASL login");
        Ok(())
    }

    /// Returns the bytes that were read and turned out to be no part of an exchange.
    pub fn accept(&self, stream: &mut (impl Read + Write)) -> Result<Vec<u8>> {
        let mut first = Vec::new();
        // A caller without SASL may hang up or stay silent. Its socket will show that again.
        _ = Read::take(&mut *stream, MAGIC.len() as u64).read_to_end(&mut first);
        if first != MAGIC {
            ensure!(!self.is_required, "it does not use SASL, and quorum.auth.serverRequireSasl is set");
            return Ok(first);
        }
        let outcome = self.exchange(stream).inspect_err(|_| _ = send(stream, FAILED, Some(&[])));
        outcome.map(|()| Vec::new()).context("SASL failed")
    }

    fn exchange(&self, stream: &mut (impl Read + Write)) -> Result<()> {
        let mut exchange = Exchange::default();
        let mut token = receive(&mut Read::chain(&MAGIC[..], &mut *stream))?.token;
        loop {
            match self.acceptor.step(exchange, &token)? {
                SaslStep::Challenge(next, challenge) => {
                    send(stream, GO_ON, Some(&challenge))?;
                    exchange = next;
                    token = receive(stream)?.token;
                }
                SaslStep::Done { name, .. } if self.acceptor.is_kerberos() && !self.is_of_a_member(&name) => {
                    bail!("the principal {name:?} does not name a member's host")
                }
                SaslStep::Done { last_token, .. } => return Ok(send(stream, DONE, last_token.as_deref())?),
            }
        }
    }

    fn is_of_a_member(&self, name: &str) -> bool {
        let hosts = self.hosts.lock().expect("a panic ends the process");
        Principal::parse(name)
            .and_then(|it| it.host)
            .is_some_and(|host| hosts.contains(&host.to_ascii_lowercase()))
    }
}

impl fmt::Debug for QuorumAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuorumAuth").finish_non_exhaustive()
    }
}

fn send(stream: &mut impl Write, status: i32, token: Option<&[u8]>) -> io::Result<()> {
    let mut message = MAGIC.to_vec();
    message.put_i32(status);
    message.put_buffer(token);
    stream.write_all(&message)
}

fn receive(stream: &mut impl Read) -> Result<AuthPacket> {
    let mut head = [0; 16];
    stream.read_exact(&mut head)?;
    let head = &mut Reader::new(head.strip_prefix(&MAGIC).context("a message is not one of SASL")?);
    // A null token has a negative length.
    let status = head.i32()?;
    let len = head.i32()?.max(0) as usize;
    ensure!(len <= TOKEN_LIMIT, SaslError::TooLong);
    let mut token = vec![0; len];
    stream.read_exact(&mut token)?;
    Ok(AuthPacket { status, token })
}
