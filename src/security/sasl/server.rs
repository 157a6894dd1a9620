//! The server's side of a SASL exchange, and the identities that a client gains by it.

use std::sync::RwLock;

use proto::Identity;

use super::digest::{DigestChallenge, Users};
use super::jaas::JaasSection;
use super::kerberos::{Keytab, TicketedClient};
use super::names::Naming;
use super::{DigestService, SaslError, kerberos};

/// Begins the first token of GSSAPI. For any other, the library fails without a reason.
const TICKET_TAG: u8 = 0x60;

/// How a server treats its clients' SASL.
pub struct SaslServer {
    pub acceptor: SaslAcceptor,
    pub naming: Naming,
    pub super_users: Vec<String>,
    /// A client that fails stays connected, without an identity.
    pub keeps_failed: bool,
}

impl SaslServer {
    /// What a client gains by authenticating under this name.
    pub fn identities_of(&self, name: &str) -> Vec<Identity> {
        let id = self.naming.identity(name);
        let is_super = !id.is_empty() && self.super_users.contains(&id);
        is_super.then(|| Identity::new("super", "")).into_iter().chain([Identity::new("sasl", id)]).collect()
    }
}

pub struct SaslAcceptor(ServerMechanism);

enum ServerMechanism {
    Digest(DigestService, RwLock<Users>),
    Kerberos(Keytab),
}

/// The state of one connection's exchange. A step consumes it, so no step can follow a failure.
#[derive(Default)]
pub struct Exchange(ExchangeStage);

#[derive(Default)]
enum ExchangeStage {
    #[default]
    New,
    Challenged(DigestChallenge),
    Ticketed(TicketedClient),
}

pub enum SaslStep {
    Challenge(Exchange, Vec<u8>),
    /// Java clients wait for the last token even when it is `None`.
    Done {
        name: String,
        last_token: Option<Vec<u8>>,
    },
}

impl SaslAcceptor {
    /// `super_password` replaces that of a user named `super`.
    pub fn new(
        section: &JaasSection,
        service: DigestService,
        super_password: Option<String>,
    ) -> Result<Self, SaslError> {
        if let Some(module) = section.kerberos() {
            return Ok(Self(ServerMechanism::Kerberos(Keytab::new(module)?)));
        }
        let options = section.password_options().map_err(SaslError::Setup)?;
        let user = |(key, password): (&str, &str)| Some((key.strip_prefix("user_")?.into(), password.into()));
        let mut users: Users = options.into_iter().filter_map(user).collect();
        if let (Some(password), Some(replacement)) = (users.get_mut("super"), super_password) {
            *password = replacement;
        }
        Ok(Self(ServerMechanism::Digest(service, users.into())))
    }

    /// A Kerberos step reads files, so it must not run on a shard or the sequencer.
    pub fn is_kerberos(&self) -> bool {
        matches!(self.0, ServerMechanism::Kerberos(_))
    }

    /// Connections keep the identities that they have. A keytab is read at each use, and needs nothing.
    pub fn take_passwords_of(&self, newer: &Self) {
        if let (ServerMechanism::Digest(_, users), ServerMechanism::Digest(_, newer)) = (&self.0, &newer.0) {
            let newer = newer.read().expect("a panic ends the process").clone();
            *users.write().expect("a panic ends the process") = newer;
        }
    }

    pub fn default_realm(&self) -> Option<String> {
        self.is_kerberos().then(kerberos::default_realm)?
    }

    pub fn step(&self, exchange: Exchange, token: &[u8]) -> Result<SaslStep, SaslError> {
        let challenge = |stage, token| Ok(SaslStep::Challenge(Exchange(stage), token));
        match (&self.0, exchange.0) {
            (ServerMechanism::Digest(_, users), ExchangeStage::Challenged(challenge)) => {
                let (name, proof) =
                    challenge.verify(token, &users.read().expect("a panic ends the process"))?;
                Ok(SaslStep::Done { name, last_token: Some(proof) })
            }
            (ServerMechanism::Digest(service, _), _) if token.is_empty() => {
                let fresh = DigestChallenge::new(*service);
                let token = fresh.token();
                challenge(ExchangeStage::Challenged(fresh), token)
            }
            (ServerMechanism::Digest(..), _) => {
                Err(SaslError::Malformed("this server uses DIGEST-MD5, which begins with an empty one"))
            }
            (ServerMechanism::Kerberos(_), ExchangeStage::Ticketed(client)) if client.has_offer() => {
                Ok(SaslStep::Done { name: client.finish(token)?, last_token: None })
            }
            (ServerMechanism::Kerberos(_), ExchangeStage::Ticketed(mut client)) => {
                let offer = client.offer()?;
                challenge(ExchangeStage::Ticketed(client), offer)
            }
            (ServerMechanism::Kerberos(_), _) if token.first() != Some(&TICKET_TAG) => {
                Err(SaslError::Malformed("this server uses Kerberos, which begins with a ticket"))
            }
            (ServerMechanism::Kerberos(keytab), _) => {
                let (client, reply) = keytab.accept(token)?;
                challenge(ExchangeStage::Ticketed(client), reply)
            }
        }
    }
}
