//! The client's side of a SASL exchange.

use std::fmt;
use std::sync::Mutex;

use super::jaas::JaasSection;
use super::kerberos::Tickets;
use super::{DigestService, SaslError, digest, offered};

/// The login with which this process authenticates to servers.
pub struct SaslInitiator(ClientMechanism);

enum ClientMechanism {
    Digest(Mutex<DigestLogin>),
    Kerberos(Tickets),
}

#[derive(Clone)]
struct DigestLogin {
    user: String,
    password: String,
}

impl SaslInitiator {
    /// In `server_principal`, `_HOST` stands for the host that is dialled.
    pub fn new(section: &JaasSection, server_principal: Option<String>) -> Result<Self, SaslError> {
        if let Some(module) = section.kerberos() {
            return Ok(Self(ClientMechanism::Kerberos(Tickets::new(module, server_principal)?)));
        }
        let options = section.password_options().map_err(SaslError::Setup)?;
        let (Some(&user), Some(&password)) = (options.get("username"), options.get("password")) else {
            return Err(SaslError::Setup("it needs a username and a password".into()));
        };
        Ok(Self(ClientMechanism::Digest(DigestLogin { user: user.into(), password: password.into() }.into())))
    }

    pub fn is_kerberos(&self) -> bool {
        matches!(self.0, ClientMechanism::Kerberos(_))
    }

    pub fn take_password_of(&self, newer: &Self) {
        if let (ClientMechanism::Digest(login), ClientMechanism::Digest(newer)) = (&self.0, &newer.0) {
            let newer = newer.lock().expect("a panic ends the process").clone();
            *login.lock().expect("a panic ends the process") = newer;
        }
    }

    /// Blocks until both sides have proved themselves. `ask` sends a token and returns the reply's.
    pub fn authenticate<E: From<SaslError>>(
        &self,
        service: DigestService,
        host: &str,
        mut ask: impl FnMut(&[u8]) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        match &self.0 {
            ClientMechanism::Kerberos(tickets) => tickets.authenticate(host, ask),
            ClientMechanism::Digest(login) => {
                let DigestLogin { user, password } = login.lock().expect("a panic ends the process").clone();
                let response = digest::DigestResponse::new(service, &user, &password, &offered(ask(&[])?)?)?;
                Ok(response.check_server(&ask(&response.token)?)?)
            }
        }
    }
}

impl fmt::Debug for SaslInitiator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SaslInitiator").finish_non_exhaustive()
    }
}
