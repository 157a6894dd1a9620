//! A connection's SASL exchange. Kerberos reads files, so its steps are taken on a thread of their own.
//!
//! A request stays at the front of its connection's input until the step is back. So those behind
//! it are judged with the identity that it gives.

use std::ops::ControlFlow::{
    Break, Continue, {self},
};
use std::sync::Arc;
use std::{io, mem, thread};

use crossbeam_channel::Sender;
use proto::{ErrorCode, Put, Reader};
use state::messages::ConnId;

use crate::runtime::client_io::admin_queries::{ShardMessage, ShardSender};
use crate::security::sasl::{Exchange, SaslError, SaslServer, SaslStep, TOKEN_LIMIT};
use crate::shard::connection::{Conn, Pause};
use crate::shard::disconnect_reason::DisconnectReason;
use crate::shard::shard::requests::StopReason;
use crate::shard::shard::{Shard, ShardState};

/// Kerberos steps that may wait, for all shards together.
const JOBS_WAITING: usize = 2048;

pub enum SaslState {
    Ready(Exchange),
    WithWorker,
    Back(Result<SaslStep, SaslError>),
    Over,
}

pub(crate) struct Job {
    conn: ConnId,
    exchange: Exchange,
    token: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Worker(Sender<(Job, ShardSender)>);

impl Worker {
    /// Starts a thread only if `server` needs one.
    pub fn start(server: Option<&Arc<SaslServer>>) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::bounded::<(Job, ShardSender)>(JOBS_WAITING);
        if let Some(server) = server.filter(|server| server.acceptor.is_kerberos()).cloned() {
            thread::Builder::new().name("kerberos".into()).spawn(move || {
                for (Job { conn, exchange, token }, shard) in jobs {
                    let outcome = server.acceptor.step(exchange, &token);
                    shard.post(ShardMessage::Inspect(Box::new(move |shard| shard.take_back(conn, outcome))));
                }
            })?;
        }
        Ok(Self(sender))
    }
}

impl Shard {
    pub(crate) fn pass_sasl_jobs(&mut self, sender: &ShardSender, worker: &Worker) {
        for job in mem::take(&mut self.state.sasl_jobs) {
            let conn = job.conn;
            if worker.0.try_send((job, sender.clone())).is_err() {
                // Unlike a refusal, a close makes the client try again.
                self.with(conn, |state, conn| state.close(conn, DisconnectReason::KerberosBusy));
            }
        }
    }

    fn take_back(&mut self, conn: ConnId, outcome: Result<SaslStep, SaslError>) {
        self.with(conn, |state, conn| {
            if !conn.is_closed() {
                conn.sasl = Some(Box::new(SaslState::Back(outcome)));
                state.resume(conn);
            }
        });
    }
}

impl ShardState {
    /// Returns what the request cost.
    #[cold]
    pub fn take_sasl(&mut self, conn: &mut Conn, xid: i32, body: &[u8]) -> ControlFlow<StopReason, usize> {
        const COST: usize = 64;
        let token = match Reader::new(body).buffer() {
            Ok(token) => token.unwrap_or_default(),
            Err(error) => return Break(StopReason::Close(error.into())),
        };
        let reply = match self.config.sasl.clone() {
            Some(server) => {
                let outcome = self.step(&server, conn, token)?;
                self.settle(&server, conn, outcome)
            }
            None => Ok(None),
        };
        self.counters.packets_received += 1;
        conn.traffic.packets_received += 1;
        let mut body = Vec::new();
        body.put_buffer(reply.as_ref().ok().and_then(Option::as_deref));
        self.reply_at_once(conn, xid, *reply.as_ref().err().unwrap_or(&ErrorCode::Ok), &body);
        if reply.is_ok() { Continue(COST) } else { Break(StopReason::Close(DisconnectReason::SaslFailed)) }
    }

    fn step(
        &mut self,
        server: &SaslServer,
        conn: &mut Conn,
        token: &[u8],
    ) -> ControlFlow<StopReason, Result<SaslStep, SaslError>> {
        let progress = conn.sasl.get_or_insert_with(|| Box::new(SaslState::Ready(Exchange::default())));
        match mem::replace(&mut **progress, SaslState::Over) {
            SaslState::Back(outcome) => return Continue(outcome),
            SaslState::Over => return Continue(Err(SaslError::Over)),
            SaslState::Ready(_) if token.len() > TOKEN_LIMIT => return Continue(Err(SaslError::TooLong)),
            SaslState::Ready(exchange) if server.acceptor.is_kerberos() => {
                self.sasl_jobs.push(Job { conn: conn.id, exchange, token: token.to_vec() });
            }
            SaslState::Ready(exchange) => return Continue(server.acceptor.step(exchange, token)),
            SaslState::WithWorker => {}
        }
        **progress = SaslState::WithWorker;
        Break(StopReason::Pause(Pause::NotReady))
    }

    /// Returns the token to reply with, or the error that ends the connection.
    fn settle(
        &mut self,
        server: &SaslServer,
        conn: &mut Conn,
        outcome: Result<SaslStep, SaslError>,
    ) -> Result<Option<Vec<u8>>, ErrorCode> {
        match outcome {
            Ok(SaslStep::Challenge(exchange, token)) => {
                conn.sasl = Some(Box::new(SaslState::Ready(exchange)));
                Ok(Some(token))
            }
            Ok(SaslStep::Done { name, last_token }) => {
                tracing::debug!(peer = %conn.peer, session = %conn.session, "SASL authenticated {name:?}");
                server.admit(&name, conn.identities_mut());
                Ok(last_token)
            }
            Err(error) => {
                self.counters.auth_failures += 1;
                if self.log.allows_line(self.now) {
                    tracing::warn!(peer = %conn.peer, session = %conn.session, "SASL failed: {error}");
                }
                if self.config.settings.required_auth_schemes.iter().any(|scheme| scheme == "sasl") {
                    Err(ErrorCode::SessionClosedRequireAuth)
                } else if server.keeps_failed {
                    Ok(None)
                } else {
                    Err(ErrorCode::AuthFailed)
                }
            }
        }
    }
}
