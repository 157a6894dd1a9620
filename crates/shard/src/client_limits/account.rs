//! One limit, with what its subject uses on all of a server's shards together.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, Weak};

use proto::Zxid;
use proto::time::Moment;
use state::tree::TreeView;

use super::ephemerals::EphemeralCount;
use super::rate::Rate;
use crate::rules::{Limit, Subject};

pub struct Account {
    pub limit: Limit,
    pub(super) requests: Option<Rate>,
    pub(super) bytes: Option<Rate>,
    pub(super) watches: AtomicUsize,
    pub ephemerals: Option<Arc<EphemeralCount>>,
}

/// The subject, the zxid of the limit's last change, and how often the server has stopped serving.
type AccountKey = (Subject, Zxid, u64);

/// Where the shards find each other's accounts. It is locked only when rules change.
#[derive(Clone, Default)]
pub struct SharedAccounts(Arc<Mutex<BTreeMap<AccountKey, Weak<Account>>>>);

impl SharedAccounts {
    /// Every shard follows the same commit stream, so each asks with the same `changed` and `stops`.
    pub(crate) fn open(
        &self,
        limit: Limit,
        changed: Zxid,
        stops: u64,
        view: &TreeView,
        now: Moment,
    ) -> Arc<Account> {
        let key = (limit.subject.clone(), changed, stops);
        let mut accounts = self.0.lock().expect("a panic ends the process");
        if let Some(account) = accounts.get(&key).and_then(Weak::upgrade) {
            return account;
        }
        let account = Arc::new(Account {
            requests: limit.requests_per_second.map(|rate| Rate::new(rate, now)),
            bytes: limit.bytes_per_second.map(|rate| Rate::new(rate, now)),
            watches: AtomicUsize::new(0),
            ephemerals: limit.ephemerals.map(|max| EphemeralCount::new(&limit.subject, max, view).into()),
            limit,
        });
        accounts.retain(|_, account| account.strong_count() > 0);
        accounts.insert(key, Arc::downgrade(&account));
        account
    }
}

impl Account {
    pub(super) fn rates(&self) -> impl Iterator<Item = &Rate> {
        self.requests.iter().chain(&self.bytes)
    }

    pub fn has_rate(&self) -> bool {
        self.rates().next().is_some()
    }

    pub fn is_among(self: &Arc<Self>, accounts: &[Arc<Self>]) -> bool {
        accounts.iter().any(|other| Arc::ptr_eq(self, other))
    }
}
