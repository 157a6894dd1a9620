//! The watches that a session has set, to set them again on its next connection.

use std::collections::BTreeSet;

use proto::read::{WatchList, WatcherType};
use proto::{EventKind, Zxid};

use crate::client::{Error, ZkClient, ZkRequest};

/// Well below any server's limit on a request.
const BYTES_PER_REQUEST: usize = 128 << 10;

/// Indexed by [`WatchList`].
#[derive(Default)]
pub(super) struct WatchRegistry([BTreeSet<String>; 5]);

impl WatchRegistry {
    pub fn add(&mut self, list: WatchList, path: String) {
        self.0[list as usize].insert(path);
    }

    pub fn note_fired(&mut self, kind: EventKind, path: &str) {
        if kind != EventKind::ChildrenChanged {
            self.remove(WatcherType::Data, path);
        }
        if matches!(kind, EventKind::ChildrenChanged | EventKind::Deleted) {
            self.remove(WatcherType::Children, path);
        }
    }

    /// Returns the names of the events that the Java client fires for the removed watches.
    pub fn remove(&mut self, which: WatcherType, path: &str) -> BTreeSet<&'static str> {
        let lists = [
            (WatchList::Data, WatcherType::Data, "DataWatchRemoved"),
            (WatchList::Exists, WatcherType::Data, "DataWatchRemoved"),
            (WatchList::Child, WatcherType::Children, "ChildWatchRemoved"),
            (WatchList::Persistent, WatcherType::Persistent, "PersistentWatchRemoved"),
            (WatchList::Recursive, WatcherType::PersistentRecursive, "PersistentWatchRemoved"),
        ];
        let chosen = lists.into_iter().filter(|(_, kind, _)| which == WatcherType::Any || which == *kind);
        chosen.filter(|(list, ..)| self.0[*list as usize].remove(path)).map(|(.., event)| event).collect()
    }

    pub fn restore(&self, client: &mut ZkClient, since: Zxid) -> Result<(), Error> {
        for (index, paths) in self.0.iter().enumerate() {
            let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
            let longest = paths.iter().map(|path| path.len()).max().unwrap_or(0);
            for chunk in paths.chunks(1 + BYTES_PER_REQUEST / (longest + 4)) {
                let mut lists = [&[][..]; 5];
                lists[index] = chunk;
                client.call(&ZkRequest::SetWatches { since, lists }, |_| Ok(()))?;
            }
        }
        Ok(())
    }
}
