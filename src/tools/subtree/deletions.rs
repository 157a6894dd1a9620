//! Finding in the logs when a subtree was deleted.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use anyhow::{Result, ensure};
use proto::txn::{Change, Txn, TxnHeader};
use proto::{SessionId, Zxid};
use state::tree::path;
use storage::Damage;

use crate::export_file::is_within;
use crate::terminal::{progress, text};
use crate::tools::past::Past;
use crate::tools::txns;

/// A session's deletes count as one deletion until it pauses for this long, or writes something else.
const PAUSE_MS: i64 = 5000;
const LISTED_MAX: usize = 20;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Deletions {
    path: String,
    /// The time of the oldest txn in the logs.
    logs_begin: Option<String>,
    /// The largest, oldest first.
    deletions: Vec<ListedDeletion>,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct ListedDeletion {
    time: String,
    /// The last txn before the first delete.
    as_of: String,
    /// `None` if the server removed containers or TTL znodes.
    session: Option<String>,
    znodes: u64,
    /// The deepest path that has all the deleted znodes at or below it.
    top: String,
}

struct Deletion {
    before: Zxid,
    first: TxnHeader,
    last: TxnHeader,
    znodes: u64,
    top: String,
    has_root: bool,
}

/// Visits each txn once, from the log that has `from`. Damage is passed over, with a warning.
fn scan(past: &Past, from: Zxid, mut visit: impl FnMut(&Txn<'_>)) -> Result<()> {
    let archive = match past {
        Past::Files(archive) => archive,
        Past::Backup(backup) => return backup.visit_txns(from, visit),
    };
    let logs = &archive.logs[archive.logs.iter().rposition(|log| log.zxid <= from).unwrap_or(0)..];
    let mut last = Zxid::ZERO;
    for log in progress::count("searching the logs", logs.len()).wrap_iter(logs.iter()) {
        let read = txns::read(&log.path, &archive.files.read(&log.path)?, |txn| {
            if txn.header.zxid > last {
                last = txn.header.zxid;
                visit(txn);
            }
            Ok(())
        });
        if let Err(error) = read {
            tracing::warn!("{}", error.downcast::<Damage>()?);
        }
    }
    Ok(())
}

pub(super) fn effects<'a>(txn: &'a Txn<'a>) -> &'a [Change<'a>] {
    match &txn.change {
        Change::Multi(parts) if parts.iter().any(|part| matches!(part, Change::Error(_))) => &[],
        Change::Multi(parts) => parts,
        change => std::slice::from_ref(change),
    }
}

/// Gives each txn to `visit` and each deletion at or below `root` to `found`, and returns the time of the first txn.
fn search(
    past: &Past,
    root: &str,
    from: Zxid,
    mut visit: impl FnMut(&Txn<'_>),
    mut found: impl FnMut(Deletion),
) -> Result<Option<i64>> {
    let mut open = HashMap::<SessionId, Deletion>::new();
    let mut previous = None::<Zxid>;
    let mut first_time = None;
    scan(past, from, |txn| {
        visit(txn);
        let header = txn.header;
        first_time.get_or_insert(header.time);
        let before = previous.replace(header.zxid).unwrap_or(Zxid(header.zxid.0 - 1));
        let has_paused =
            open.get(&header.session).is_some_and(|it| header.time.saturating_sub(it.last.time) > PAUSE_MS);
        let ends_run = |change: &Change<'_>| match change {
            Change::Create(node) => is_within(&node.path, root),
            Change::SetData { path, .. } => is_within(path, root),
            change => matches!(change, Change::CloseSession { .. }),
        };
        if has_paused || effects(txn).iter().any(ends_run) {
            open.remove(&header.session).into_iter().for_each(&mut found);
        }
        for change in effects(txn) {
            // An import raises a counter by creating a znode and deleting it at once.
            if let Change::Delete { path, .. } = change
                && is_within(path, root)
                && !path.ends_with(path::COUNTER_SUFFIX)
            {
                let begin = || Deletion {
                    before,
                    first: header,
                    last: header,
                    znodes: 0,
                    top: path.to_string(),
                    has_root: false,
                };
                open.entry(header.session).or_insert_with(begin).add(header, path, root);
            }
        }
    })?;
    open.into_values().for_each(found);
    Ok(first_time)
}

impl Deletion {
    fn add(&mut self, header: TxnHeader, deleted: &str, root: &str) {
        self.last = header;
        self.znodes += 1;
        self.has_root |= deleted == root;
        while !is_within(deleted, &self.top) {
            self.top.truncate(path::split(&self.top).map_or(0, |(parent, _)| parent.len()));
        }
    }

    fn listed(&self) -> ListedDeletion {
        ListedDeletion {
            time: text::time(self.first.time),
            as_of: self.before.to_string(),
            session: Some(self.first.session).filter(|&id| id != SessionId::NONE).map(|id| id.to_string()),
            znodes: self.znodes,
            top: path::shown(&self.top).into(),
        }
    }
}

fn keep_largest(all: &mut Vec<Deletion>) {
    all.sort_by_key(|deletion| Reverse((deletion.has_root, deletion.znodes, deletion.before)));
    all.truncate(LISTED_MAX);
}

impl Deletions {
    pub(super) fn find(past: &Past, root: &str) -> Result<Self> {
        ensure!(
            !matches!(past, Past::Files(archive) if archive.logs.is_empty()),
            "there are no logs here to search; --log-dir adds them, and `--as-of latest` takes the newest snapshot"
        );
        let mut all = Vec::new();
        let first_time = search(
            past,
            root,
            Zxid::ZERO,
            |_| {},
            |deletion| {
                all.push(deletion);
                if all.len() == 100 * LISTED_MAX {
                    keep_largest(&mut all);
                }
            },
        )?;
        keep_largest(&mut all);
        all.sort_by_key(|deletion| deletion.before);
        let deletions = all.iter().map(Deletion::listed).collect();
        Ok(Self { path: root.into(), logs_begin: first_time.map(text::time), deletions })
    }

    /// For a user who asked for a moment at which `root` did not exist.
    pub(super) fn hint(past: &Past, root: &str) -> String {
        let mut last = None::<Deletion>;
        let searched = search(
            past,
            root,
            Zxid::ZERO,
            |_| {},
            |deletion| {
                if deletion.has_root && last.as_ref().is_none_or(|last| last.before < deletion.before) {
                    last = Some(deletion);
                }
            },
        );
        match (searched, last.as_ref().map(Deletion::listed)) {
            (_, Some(ListedDeletion { time, as_of, .. })) => {
                format!("Its last deletion began at {time}: use --as-of {as_of}")
            }
            (Ok(Some(begin)), None) => {
                format!("The logs begin at {}, and have no deletion of it", text::time(begin))
            }
            _ => "No log here tells when it was deleted".into(),
        }
    }

    /// A warning, if some of a subtree had been deleted by `zxid` and the rest was about to be. `visit`
    /// gets every txn that is read, among them all after `zxid`.
    pub(super) fn under_way_at(
        past: &Past,
        root: &str,
        zxid: Zxid,
        visit: impl FnMut(&Txn<'_>),
    ) -> Result<Option<String>> {
        let mut warning = None;
        search(past, root, zxid, visit, |deletion| {
            if deletion.first.zxid <= zxid && zxid < deletion.last.zxid {
                warning = Some(format!(
                    "That moment is in the middle of a deletion of {} znodes; --as-of {} is before it.",
                    deletion.znodes, deletion.before
                ));
            }
        })?;
        Ok(warning)
    }
}

impl fmt::Display for Deletions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = text::escape(&self.path);
        let begin = text::escape(self.logs_begin.as_deref().unwrap_or("no txn"));
        if self.deletions.is_empty() {
            return write!(f, "The logs begin at {begin}, and have no deletion at or below {path}.");
        }
        let cells = |it: &ListedDeletion| {
            let session = it.session.clone().unwrap_or("the server".into());
            [it.time.clone(), it.as_of.clone(), session, it.znodes.to_string(), it.top.clone()]
        };
        writeln!(f, "The largest deletions at or below {path}, since {begin}:")?;
        writeln!(
            f,
            "{}",
            text::table(
                ["BEGAN", "AS-OF", "SESSION", "ZNODES", "AT OR BELOW"],
                self.deletions.iter().map(cells)
            )
        )?;
        write!(
            f,
            "Nothing was changed. To put the znodes back, run this again with --as-of and the zxid of a row."
        )
    }
}
