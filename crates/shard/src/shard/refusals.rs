//! The errors that a shard gives a request in place of carrying it out.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use proto::time::Millis;
use proto::write::Write;
use proto::{ErrorCode, OpCode, Reader};
use state::messages::ServingState;
use state::prep::{eager_refusal, longest_txn};

use crate::connection::{Conn, Pause, StopReason};
use crate::long_multi::MultiCheck;
use crate::route::Route;
use crate::shard::ShardState;

impl ShardState {
    #[inline]
    pub fn lacks_required_auth(&self, conn: &Conn) -> bool {
        let required = &self.config.settings.required_auth_schemes;
        !required.is_empty()
            && !conn.is_operator
            && !required.iter().any(|scheme| conn.identities.has_scheme(scheme))
    }

    /// Ends the connection's turn while parts are left. The parts count in the metrics here, and not as a sample.
    #[cold]
    pub fn check_long_multi(&mut self, conn: &mut Conn, body: &[u8]) -> ControlFlow<StopReason> {
        let (policy, who) = (&self.config.policy, &conn.identities);
        let view = self.view.as_ref().expect("no session is admitted before the first view");
        let check = conn.multi_check.get_or_insert_with(|| Box::new(MultiCheck::new(policy, who)));
        if check.advance(body, policy, who, |part| self.sampler.count_write(view, part, 1)) {
            return Continue(());
        }
        // These turns are no wait for capacity, so they throttle nothing.
        conn.received_at = self.now;
        Break(StopReason::Pause(Pause::Turn))
    }

    #[inline]
    pub fn refusal(&mut self, conn: &Conn, route: Route, opcode: OpCode, body: &[u8]) -> Option<ErrorCode> {
        let timeout = self.config.settings.throttle.op_wait_time;
        if route == Route::Unknown {
            Some(ErrorCode::Unimplemented)
        } else if matches!(opcode, OpCode::Ping | OpCode::CloseSession) {
            None
        } else if timeout > Millis::ZERO && self.now - conn.received_at > timeout {
            self.counters.throttled_ops += 1;
            Some(ErrorCode::ThrottledOp)
        } else if route != Route::Write {
            None
        } else if self.serving == ServingState::ReadOnly {
            Some(ErrorCode::NotReadOnly)
        } else if opcode == OpCode::Sync {
            Reader::new(body).buffer().err().map(|_| ErrorCode::MarshallingError)
        } else if let Some(check) = &conn.multi_check {
            let Ok(len) = check.txn_len else { return Some(ErrorCode::MarshallingError) };
            self.refusal_of_length(conn, len)
        } else {
            let Ok(write) = Write::decode(opcode, body) else { return Some(ErrorCode::MarshallingError) };
            // A request that is still in flight may be about to change the ACL.
            if self.config.settings.eager_acl_check
                && conn.queue.is_empty()
                && let Some(err) = eager_refusal(&write, self.view(), &self.config.policy, &conn.identities)
            {
                return Some(err);
            }
            self.refusal_of_length(conn, longest_txn(&write, &self.config.policy, &conn.identities))
        }
    }

    #[inline]
    fn refusal_of_length(&mut self, conn: &Conn, txn_len: usize) -> Option<ErrorCode> {
        let limit = self.config.settings.txn_limit;
        (txn_len > limit).then(|| {
            let reason = format!("its txn of {txn_len} bytes would be over the limit of {limit}");
            self.log.record_refusal(conn.session, reason, self.now);
            ErrorCode::BadArguments
        })
    }
}
