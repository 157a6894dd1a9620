//! setWatches: a client restores its watches on a new connection, and hears what they missed.
//!
//! Each path is checked and watched in one step. A long list takes several turns, which the
//! client cannot tell from having sent it in several requests.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use proto::read::{SetWatches, WatchList, put_event};
use proto::{DecodeError, ErrorCode, EventKind, OpCode, Reader, Stat, Zxid};
use state::messages::ConnId;
use state::tree::{Node, TreeView};

use super::stats::WatchKind;
use super::watches::Watches;
use crate::client_limits::Account;
use crate::limits::{TURN, WATCH_COST};

/// Paths restored in one turn.
const SLICE: usize = TURN / WATCH_COST;

pub struct WatchRestore {
    last_zxid_seen: Zxid,
    /// The paths that are left, still encoded.
    lists: VecDeque<(WatchList, Bytes)>,
    /// A null list is an error, though the lists before it take effect.
    pub outcome: ErrorCode,
    /// Whether the operator's limits on watches apply.
    is_limited: bool,
    pub refused_by: Option<Arc<Account>>,
}

impl WatchRestore {
    pub fn decode(opcode: OpCode, body: &Bytes, is_limited: bool) -> Result<Self, DecodeError> {
        let SetWatches { last_zxid_seen, lists } = SetWatches::decode(opcode, body)?;
        let present: VecDeque<_> =
            lists.iter().map_while(|&(list, paths)| Some((list, body.slice_ref(paths?)))).collect();
        let outcome = if present.len() == lists.len() { ErrorCode::Ok } else { ErrorCode::MarshallingError };
        Ok(Self { last_zxid_seen, lists: present, outcome, is_limited, refused_by: None })
    }

    pub fn is_done(&self) -> bool {
        self.lists.is_empty()
    }

    /// Sets some watches again, or writes the events that they missed. Returns the number of events.
    pub fn advance(
        &mut self,
        view: &TreeView,
        watches: &mut Watches,
        conn: ConnId,
        out: &mut Vec<u8>,
    ) -> u64 {
        let mut events = 0;
        for _ in 0..SLICE {
            let Some((list, paths)) = self.lists.front_mut() else { break };
            let input = &mut Reader::new(paths);
            let Ok(path) = input.text() else {
                self.lists.pop_front();
                continue;
            };
            match catch_up(*list, view.get(&path).map(Node::stat), self.last_zxid_seen) {
                RestoredWatch::Watch(kind) => {
                    if let Err(account) = watches.try_add(conn, &path, kind, self.is_limited) {
                        self.outcome = ErrorCode::QuotaExceeded;
                        self.refused_by = Some(account);
                    }
                }
                RestoredWatch::Missed(event) => {
                    put_event(Zxid::NONE, event, path.as_bytes(), out);
                    events += 1;
                }
            }
            paths.advance(paths.len() - input.rest().len());
        }
        events
    }
}

enum RestoredWatch {
    Watch(WatchKind),
    Missed(EventKind),
}

fn catch_up(list: WatchList, stat: Option<Stat>, seen: Zxid) -> RestoredWatch {
    match (list, stat) {
        (WatchList::Persistent, _) => RestoredWatch::Watch(WatchKind::Persistent),
        (WatchList::Recursive, _) => RestoredWatch::Watch(WatchKind::Recursive),
        (WatchList::Exists, Some(_)) => RestoredWatch::Missed(EventKind::Created),
        (WatchList::Data | WatchList::Child, None) => RestoredWatch::Missed(EventKind::Deleted),
        (WatchList::Data, Some(stat)) if stat.mzxid > seen => RestoredWatch::Missed(EventKind::DataChanged),
        (WatchList::Child, Some(stat)) if stat.pzxid > seen => {
            RestoredWatch::Missed(EventKind::ChildrenChanged)
        }
        (WatchList::Data | WatchList::Exists, _) => RestoredWatch::Watch(WatchKind::Data),
        (WatchList::Child, _) => RestoredWatch::Watch(WatchKind::Child),
    }
}
