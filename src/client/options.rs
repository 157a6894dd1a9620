//! How to reach servers: the options that commands share.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use super::error::Error;
use super::hosts::{Host, Hosts};
use super::login::Login;
use crate::security::tls::TlsContext;

/// Far above the answer to any word that we send.
const MAX_WORD_ANSWER: u64 = 16 << 20;
const EXPLAIN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "connection")]
pub struct ConnectOptions {
    /// Connect string
    #[arg(short, long, alias = "server", default_value = "127.0.0.1:2181", value_name = "HOST:PORT,...")]
    pub servers: Hosts,
    #[command(flatten)]
    pub login: Login,
    /// Use TLS only for the admin port, and not for the client port.
    #[arg(skip)]
    pub stays_plain: bool,
}

impl ConnectOptions {
    pub fn new(servers: Hosts) -> Self {
        Self { servers, login: Login::default(), stays_plain: false }
    }

    /// The same options, for other servers.
    pub fn with_servers(&self, servers: Hosts) -> Self {
        Self { servers, ..self.clone() }
    }

    pub fn tls(&self) -> Option<&TlsContext> {
        self.login.tls.as_deref().filter(|_| !self.stays_plain)
    }

    /// Why a port that is open may give no answer to `srvr`.
    pub fn explain_silence(&self) -> &'static str {
        match self.tls() {
            Some(_) => {
                "it does not answer `srvr`; name a client port, and check that maxClientCnxns is not reached"
            }
            None => {
                "it does not answer `srvr`; name a client port, give --trust-store if that port has TLS, and check that maxClientCnxns is not reached"
            }
        }
    }

    /// The text of a failure to open a session. A server gives no reason for closing, so it is asked.
    pub fn explain_failure(&self, error: &Error) -> String {
        match error {
            Error::Closed | Error::TimedOut => {}
            Error::Io(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                return format!("{error}; start the server, or give --servers the port in its clientPort");
            }
            _ => return error.to_string(),
        }
        let cause = |host: &Host| match self.ask(host, "srvr", EXPLAIN_TIMEOUT) {
            Ok(answer) if answer.contains("not currently serving") || answer.contains("Mode: read-only") => {
                format!("{host} has no quorum; `ringkeeper status` says who is missing")
            }
            Ok(answer) if answer.contains("Mode: ") => {
                format!("{host} serves, and its log says why it refused")
            }
            Err(Error::TimedOut) => format!("{host} is stalled, or is no client port, which is usually 2181"),
            Ok(_) | Err(Error::Closed) => format!("{host}: {}", self.explain_silence()),
            Err(error) => format!("{host}: {error}"),
        };
        format!("{error}. {}", Vec::from_iter(self.servers.starting_at(0).map(cause)).join(". "))
    }

    /// Sends a four-letter word, and gives the answer.
    pub fn ask(&self, host: &Host, word: &str, step_timeout: Duration) -> Result<String, Error> {
        let mut stream = host.open(self.tls(), step_timeout)?;
        let mut answer = Vec::new();
        stream.write_all(word.as_bytes())?;
        stream.take(MAX_WORD_ANSWER).read_to_end(&mut answer)?;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }
}
