//! A standalone server's commit loop: a txn commits when the server's own log has it. It shares Prep
//! and the commit stream with a leader, but none of Zab.

use std::collections::VecDeque;

use proto::{Epoch, ErrorCode, Zxid};
use zab::storage_commands::Command;
use zab::{Application, CommitStream, Forwarding, Proposer, RoleChange, ServingRole, Sessions, StateMachine};

use crate::replica_state::ReplicaState;

pub(crate) struct Standalone {
    durable: Zxid,
    /// For each open sync, the last zxid before it.
    syncs: VecDeque<Zxid>,
    is_stopping: bool,
}

impl Standalone {
    pub fn new(state: &mut ReplicaState) -> Self {
        let (passwords, tree) = state.passwords();
        passwords.make_secret(Epoch(0), tree);
        state.on_role_change(RoleChange::Serving {
            role: ServingRole::Lead { serves_clients: true },
            members: None,
        });
        Self { durable: state.applied(), syncs: VecDeque::new(), is_stopping: false }
    }

    pub fn poll(&mut self, state: &mut ReplicaState, storage: &mut Vec<Command>) {
        state.expire_sessions(&|_| false);
        let (passwords, tree) = state.passwords();
        passwords.grant_wanted(Epoch(0), tree);
        passwords.make_secret(Epoch(0), tree);
        passwords.take_messages();
        state.save_passwords(storage);
        let has_containers_or_ttl_nodes = state.tree().has_containers_or_ttl_nodes();
        state.way_back().lead(false, has_containers_or_ttl_nodes);
        state.way_back().save(storage);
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
        self.commit(state);
        // All that gathers behind a write shares the next. As one batch, it copies each page only once.
        if state.oldest_sealed().is_none() {
            state.seal();
            self.commit(state);
        }
    }

    pub fn on_logged(&mut self, state: &mut ReplicaState, zxid: Zxid) {
        self.durable = zxid;
        self.commit(state);
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub fn has_stopped(&self, state: &ReplicaState) -> bool {
        self.is_stopping && self.durable == state.applied()
    }

    fn commit(&mut self, state: &mut ReplicaState) {
        loop {
            let next = state.oldest_sealed();
            // A sync is answered once all before it is committed, and before anything after it.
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
