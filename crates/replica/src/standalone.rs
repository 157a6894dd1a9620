//! A standalone server: a quorum of one, whose txns commit when its own log has them.

use std::collections::VecDeque;

use proto::{Epoch, ErrorCode, Zxid};
use zab::storage_commands::Command;
use zab::{Application, ServingRole};

use crate::replica_state::ReplicaState;

pub(crate) struct Standalone {
    pub durable: Zxid,
    /// For each open sync, the last zxid before it.
    syncs: VecDeque<Zxid>,
    pub is_stopping: bool,
}

impl Standalone {
    pub fn new(state: &mut ReplicaState) -> Self {
        state.passwords.make_secret(Epoch(0), &state.tree);
        state.resume(ServingRole::Lead { serves_clients: true });
        Self { durable: state.applied(), syncs: VecDeque::new(), is_stopping: false }
    }

    pub fn poll(&mut self, state: &mut ReplicaState, storage: &mut Vec<Command>) {
        state.expire_sessions(&|_| false);
        state.passwords.grant_wanted(Epoch(0), &state.tree);
        state.passwords.make_secret(Epoch(0), &state.tree);
        state.passwords.take_messages();
        state.save_passwords(storage);
        while !self.is_stopping {
            // There are no epochs: zxids just count on.
            let zxid = Zxid(state.applied().0 + 1);
            let Some(prepared) = state.prepare_local(zxid, &|_| Err(ErrorCode::Unimplemented)) else { break };
            storage.extend(prepared.txn.map(|txn| Command::Append { zxid, txn }));
            if prepared.wants_sync {
                state.seal();
                self.syncs.push_back(state.applied());
            }
        }
        self.publish(state);
        // All that gathers behind a write shares the next. As one batch, it copies each page only once.
        if state.oldest_sealed().is_none() {
            state.seal();
            self.publish(state);
        }
    }

    pub fn publish(&mut self, state: &mut ReplicaState) {
        loop {
            let next = state.oldest_sealed();
            // A sync is answered once all before it is published, and before anything after it.
            if self.syncs.pop_front_if(|after| next.is_none_or(|next| next > *after)).is_some() {
                state.on_synced();
            } else if next.is_some_and(|next| next <= self.durable) {
                state.commit_oldest();
            } else {
                return;
            }
        }
    }
}
