//! A connection's SASL requests.
//!
//! If a step may block, its request stays at the front of the input until the driver has taken the step.
//! So the requests behind it are checked with the identity that it gives.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use proto::{ErrorCode, Put, Reader};
use state::messages::ConnId;

use super::{Shard, ShardState};
use crate::connection::{Conn, Pause, SaslState, StopReason};
use crate::disconnect_reason::DisconnectReason;
use crate::outbox::DriverTask;
use crate::sasl::{SaslAnswer, SaslExchange, SaslMechanism};

/// In units of about one simple read.
const COST: usize = 64;

impl Shard {
    pub fn on_sasl_answer(&mut self, id: ConnId, exchange: Box<dyn SaslExchange>, answer: SaslAnswer) {
        self.with(id, |state, conn| {
            conn.sasl = Some(Box::new(SaslState { exchange: Some(exchange), answer: Some(answer) }));
            state.resume(conn);
        });
    }
}

impl ShardState {
    /// Returns what the request cost.
    #[cold]
    pub fn take_sasl(&mut self, conn: &mut Conn, xid: i32, body: &[u8]) -> ControlFlow<StopReason, usize> {
        let token = match Reader::new(body).buffer() {
            Ok(token) => token.unwrap_or_default(),
            Err(error) => return Break(StopReason::Close(error.into())),
        };
        let reply = match self.config.sasl.clone() {
            Some(mechanism) => {
                let answer = self.step_sasl(&*mechanism, conn, token)?;
                self.apply_sasl_answer(conn, answer)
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

    fn step_sasl(
        &mut self,
        mechanism: &dyn SaslMechanism,
        conn: &mut Conn,
        token: &[u8],
    ) -> ControlFlow<StopReason, SaslAnswer> {
        let sasl = conn
            .sasl
            .get_or_insert_with(|| Box::new(SaslState { exchange: Some(mechanism.begin()), answer: None }));
        if let Some(answer) = sasl.answer.take() {
            return Continue(answer);
        }
        if let Some(exchange) = sasl.exchange.as_mut().filter(|_| !mechanism.may_block()) {
            return Continue(exchange.step(token));
        }
        if let Some(exchange) = sasl.exchange.take() {
            self.outbox.ask_driver(DriverTask::Sasl { conn: conn.id, exchange, token: token.to_vec() });
        }
        Break(StopReason::Pause(Pause::NotReady))
    }

    /// Returns the token to reply with, or the error that ends the connection.
    fn apply_sasl_answer(
        &mut self,
        conn: &mut Conn,
        answer: SaslAnswer,
    ) -> Result<Option<Vec<u8>>, ErrorCode> {
        match answer {
            SaslAnswer::Challenge(token) => Ok(Some(token)),
            SaslAnswer::Done { name, identities, last_token } => {
                tracing::debug!(peer = %conn.peer, session = %conn.session, "SASL authenticated {name:?}");
                for identity in identities {
                    conn.identities_mut().add(identity);
                }
                self.log_session(conn);
                self.apply_limits(conn);
                Ok(last_token)
            }
            SaslAnswer::Failed { error, keeps_connection } => {
                self.counters.auth_failures += 1;
                if self.log.allows_line(self.now) {
                    tracing::warn!(peer = %conn.peer, session = %conn.session, "SASL failed: {error}");
                }
                if self.config.settings.required_auth_schemes.iter().any(|scheme| scheme == "sasl") {
                    Err(ErrorCode::SessionClosedRequireAuth)
                } else if keeps_connection {
                    Ok(None)
                } else {
                    Err(ErrorCode::AuthFailed)
                }
            }
        }
    }
}
