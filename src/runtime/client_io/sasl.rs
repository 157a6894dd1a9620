//! SASL for the shards' clients. Kerberos reads files, so its steps are taken on a thread of their own.

use std::sync::Arc;
use std::{io, thread};

use crossbeam_channel::Sender;
use shard::{SaslAnswer, SaslExchange, SaslMechanism};
use state::messages::ConnId;

use super::messages::{ShardMessage, ShardSender};
use crate::security::sasl::{Exchange, SaslError, SaslServer, SaslStep, TOKEN_LIMIT};

/// Kerberos steps that may wait, for all shards together.
const JOBS_WAITING: usize = 2048;

pub struct ClientSasl(pub Arc<SaslServer>);

struct ClientExchange {
    server: Arc<SaslServer>,
    /// `None` once the exchange is over.
    exchange: Option<Exchange>,
}

impl SaslMechanism for ClientSasl {
    fn begin(&self) -> Box<dyn SaslExchange> {
        Box::new(ClientExchange { server: self.0.clone(), exchange: Some(Exchange::default()) })
    }

    fn may_block(&self) -> bool {
        self.0.acceptor.is_kerberos()
    }
}

impl SaslExchange for ClientExchange {
    fn step(&mut self, token: &[u8]) -> SaslAnswer {
        let outcome = match self.exchange.take() {
            None => Err(SaslError::Over),
            Some(_) if token.len() > TOKEN_LIMIT => Err(SaslError::TooLong),
            Some(exchange) => self.server.acceptor.step(exchange, token),
        };
        match outcome {
            Ok(SaslStep::Challenge(exchange, token)) => {
                self.exchange = Some(exchange);
                SaslAnswer::Challenge(token)
            }
            Ok(SaslStep::Done { name, last_token }) => {
                SaslAnswer::Done { identities: self.server.identities_of(&name), name, last_token }
            }
            Err(error) => {
                SaslAnswer::Failed { error: error.to_string(), keeps_connection: self.server.keeps_failed }
            }
        }
    }
}

struct KerberosJob {
    conn: ConnId,
    exchange: Box<dyn SaslExchange>,
    token: Vec<u8>,
    shard: ShardSender,
}

#[derive(Clone)]
pub struct KerberosThread(Sender<KerberosJob>);

impl KerberosThread {
    /// Starts a thread only if `mechanism` needs one.
    pub fn start(mechanism: Option<&dyn SaslMechanism>) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::bounded(JOBS_WAITING);
        if mechanism.is_some_and(SaslMechanism::may_block) {
            thread::Builder::new().name("kerberos".into()).spawn(move || {
                for KerberosJob { conn, mut exchange, token, shard } in jobs {
                    let answer = exchange.step(&token);
                    shard.post(ShardMessage::SaslStepped { conn, exchange, answer });
                }
            })?;
        }
        Ok(Self(sender))
    }

    /// False if too many steps are waiting.
    pub fn try_step(
        &self,
        conn: ConnId,
        exchange: Box<dyn SaslExchange>,
        mut token: Vec<u8>,
        shard: ShardSender,
    ) -> bool {
        // It will be refused for its length, and need not wait whole.
        token.truncate(TOKEN_LIMIT + 1);
        token.shrink_to_fit();
        self.0.try_send(KerberosJob { conn, exchange, token, shard }).is_ok()
    }
}
