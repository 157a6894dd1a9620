//! A standalone server: a quorum of one, whose txns commit when its own log has them.

use std::collections::VecDeque;

use proto::{Epoch, ErrorCode, Zxid};
use zab::storage_commands::Command;
use zab::{Duty, Ledger};

use crate::replica_state::Books;

pub(super) struct Solo {
    pub durable: Zxid,
    /// For each open sync, the last zxid before it.
    syncs: VecDeque<Zxid>,
    pub is_stopping: bool,
}

impl Solo {
    pub fn new(books: &mut Books) -> Self {
        books.passwords.make_secret(Epoch(0), &books.tree);
        books.resume(Duty::Lead { serves_clients: true });
        Self { durable: books.applied(), syncs: VecDeque::new(), is_stopping: false }
    }

    pub fn poll(&mut self, books: &mut Books, storage: &mut Vec<Command>) {
        books.expire_sessions(&|_| false);
        books.passwords.grant_wanted(Epoch(0), &books.tree);
        books.passwords.make_secret(Epoch(0), &books.tree);
        books.passwords.take_news();
        books.save_passwords(storage);
        while !self.is_stopping {
            // There are no epochs: zxids just count on.
            let zxid = Zxid(books.applied().0 + 1);
            let Some(prepared) = books.prepare_own(zxid, &|_| Err(ErrorCode::Unimplemented)) else { break };
            storage.extend(prepared.txn.map(|txn| Command::Append { zxid, txn }));
            if prepared.wants_sync {
                books.seal();
                self.syncs.push_back(books.applied());
            }
        }
        self.publish(books);
        // All that gathers behind a write shares the next. As one batch, it copies each page only once.
        if books.oldest_sealed().is_none() {
            books.seal();
            self.publish(books);
        }
    }

    pub fn publish(&mut self, books: &mut Books) {
        loop {
            let next = books.oldest_sealed();
            // A sync is answered once all before it is published, and before anything after it.
            if self.syncs.pop_front_if(|after| next.is_none_or(|next| next > *after)).is_some() {
                books.on_synced();
            } else if next.is_some_and(|next| next <= self.durable) {
                books.publish_oldest();
            } else {
                return;
            }
        }
    }
}
