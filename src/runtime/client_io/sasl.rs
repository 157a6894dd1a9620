//! Takes the steps of clients' SASL exchanges. Kerberos reads files, so its steps go to a thread of their own.

use std::sync::Arc;
use std::{io, thread};

use ahash::AHashMap;
use crossbeam_channel::Sender;
use shard::{DisconnectReason, SaslAnswer, Shard};
use state::messages::ConnId;

use crate::runtime::client_io::messages::{ShardMessage, ShardSender};
use crate::security::sasl::{Exchange, SaslError, SaslServer, SaslStep, TOKEN_LIMIT};

/// Kerberos steps that may wait, for all shards together.
const JOBS_WAITING: usize = 2048;

struct KerberosJob {
    conn: ConnId,
    exchange: Exchange,
    token: Vec<u8>,
    shard: ShardSender,
}

/// What all shards share.
#[derive(Clone)]
pub struct SaslService {
    server: Arc<SaslServer>,
    kerberos: Option<Sender<KerberosJob>>,
}

impl SaslService {
    pub fn start(server: Arc<SaslServer>) -> io::Result<Self> {
        let mut service = Self { server: server.clone(), kerberos: None };
        if server.acceptor.is_kerberos() {
            let (sender, jobs) = crossbeam_channel::bounded(JOBS_WAITING);
            service.kerberos = Some(sender);
            thread::Builder::new().name("kerberos".into()).spawn(move || {
                for KerberosJob { conn, exchange, token, shard } in jobs {
                    shard.post(ShardMessage::KerberosStep(conn, server.acceptor.step(exchange, &token)));
                }
            })?;
        }
        Ok(service)
    }
}

/// The exchanges of one shard's connections.
pub struct SaslExchanges {
    service: Option<SaslService>,
    own_shard: ShardSender,
    /// For each connection that has begun one. `None` during a step, and once the exchange is over.
    exchanges: AHashMap<ConnId, Option<Exchange>>,
}

impl SaslExchanges {
    pub fn new(service: Option<SaslService>, own_shard: ShardSender) -> Self {
        Self { service, own_shard, exchanges: AHashMap::new() }
    }

    pub fn step(&mut self, shard: &mut Shard, conn: ConnId, token: Vec<u8>) {
        let Some(service) = &self.service else {
            return shard.on_sasl_answer(conn, SaslAnswer::Continue(None));
        };
        let exchange = self.exchanges.insert(conn, None).unwrap_or(Some(Exchange::default()));
        let outcome = match (exchange, &service.kerberos) {
            (None, _) => Err(SaslError::Over),
            _ if token.len() > TOKEN_LIMIT => Err(SaslError::TooLong),
            (Some(exchange), None) => service.server.acceptor.step(exchange, &token),
            (Some(exchange), Some(jobs)) => {
                if jobs
                    .try_send(KerberosJob { conn, exchange, token, shard: self.own_shard.clone() })
                    .is_err()
                {
                    // Unlike a refusal, a close makes the client try again.
                    shard.close(conn, DisconnectReason::KerberosBusy);
                }
                return;
            }
        };
        self.on_step(shard, conn, outcome);
    }

    pub fn on_step(&mut self, shard: &mut Shard, conn: ConnId, outcome: Result<SaslStep, SaslError>) {
        let (Some(SaslService { server, .. }), Some(kept)) = (&self.service, self.exchanges.get_mut(&conn))
        else {
            return;
        };
        let answer = match outcome {
            Ok(SaslStep::Challenge(exchange, token)) => {
                *kept = Some(exchange);
                SaslAnswer::Continue(Some(token))
            }
            Ok(SaslStep::Done { name, last_token }) => {
                SaslAnswer::Done { identities: server.identities_of(&name), name, last_token }
            }
            Err(error) => {
                SaslAnswer::Failed { error: error.to_string(), keeps_connection: server.keeps_failed }
            }
        };
        shard.on_sasl_answer(conn, answer);
    }

    pub fn forget(&mut self, conn: ConnId) {
        self.exchanges.remove(&conn);
    }
}
