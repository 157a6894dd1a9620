//! Adds one shard's watches to the accounts that limit them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;
use state::messages::ConnId;

use super::account::Account;

#[derive(Default)]
pub struct WatchTally {
    subtrees: Vec<Arc<Account>>,
    clients: AHashMap<ConnId, Vec<Arc<Account>>>,
}

impl WatchTally {
    #[inline]
    pub fn is_in_use(&self) -> bool {
        !self.subtrees.is_empty() || !self.clients.is_empty()
    }

    fn accounts(&self, conn: ConnId, path: &str) -> impl Iterator<Item = &Arc<Account>> {
        let subtrees = self.subtrees.iter().filter(move |account| account.limit.subject.has_path(path));
        subtrees.chain(self.clients.get(&conn).into_iter().flatten())
    }

    #[cold]
    pub fn on_added(&self, conn: ConnId, path: &str) {
        self.accounts(conn, path).for_each(|account| _ = account.watches.fetch_add(1, Relaxed));
    }

    #[cold]
    pub fn on_removed(&self, conn: ConnId, path: &str) {
        self.accounts(conn, path).for_each(|account| _ = account.watches.fetch_sub(1, Relaxed));
    }

    /// An account of this watch that is over its limit.
    pub fn exceeded(&self, conn: ConnId, path: &str) -> Option<Arc<Account>> {
        self.accounts(conn, path).find(|it| Some(it.watches.load(Relaxed)) > it.limit.watches).cloned()
    }

    /// Takes the limits on subtrees from `all`. `count` gives the shard's watches in a subtree.
    pub fn set_subtrees(&mut self, all: &[Arc<Account>], count: impl Fn(&Account) -> usize) {
        let subtrees = limiting_watches(all, true);
        for new in subtrees.iter().filter(|account| !account.is_among(&self.subtrees)) {
            new.watches.fetch_add(count(new), Relaxed);
        }
        self.subtrees = subtrees;
    }

    /// Takes the limits on clients from `own`. The connection has `count` watches.
    pub fn set_client(&mut self, conn: ConnId, own: &[Arc<Account>], count: usize) {
        let old = self.clients.remove(&conn).unwrap_or_default();
        let new = limiting_watches(own, false);
        old.iter().filter(|it| !it.is_among(&new)).for_each(|it| _ = it.watches.fetch_sub(count, Relaxed));
        new.iter().filter(|it| !it.is_among(&old)).for_each(|it| _ = it.watches.fetch_add(count, Relaxed));
        if !new.is_empty() {
            self.clients.insert(conn, new);
        }
    }
}

fn limiting_watches(accounts: &[Arc<Account>], of_subtrees: bool) -> Vec<Arc<Account>> {
    let is_wanted =
        |it: &&Arc<Account>| it.limit.watches.is_some() && it.limit.subject.is_subtree() == of_subtrees;
    accounts.iter().filter(is_wanted).cloned().collect()
}
