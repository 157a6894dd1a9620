//! A subtree as it was, from snapshots and logs.

use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use proto::Zxid;
use proto::txn::{Change, Txn};
use state::tree::{Lifetime, path};

use super::deletions::{Deletions, effects};
use crate::export_file;
use crate::export_file::{ExportHeader, ExportTrailer, SubtreeParents, is_within};
use crate::host::clock;
use crate::terminal::text;
use crate::tools::archive::StopAt;
use crate::tools::past::Past;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AsOf {
    Latest,
    Zxid(Zxid),
    /// Milliseconds since 1970.
    Time(i64),
}

impl FromStr for AsOf {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let given = given.trim();
        let ago = given.strip_suffix(" ago").and_then(|span| span.parse::<jiff::SignedDuration>().ok());
        match ago {
            Some(ago) => {
                Ok(Self::Time(clock::wall_ms().saturating_sub(ago.as_millis().unsigned_abs() as i64)))
            }
            None if given == "latest" => Ok(Self::Latest),
            None if given.to_lowercase().starts_with("0x") => Ok(Self::Zxid(text::parse_zxid(given)?)),
            None => text::parse_time(given)
                .map(Self::Time)
                .map_err(|error| format!("{error}; or \"10m ago\", a zxid such as 0x10000002a, or latest")),
        }
    }
}

impl fmt::Display for AsOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::Zxid(zxid) => zxid.fmt(f),
            Self::Time(ms) => f.write_str(&text::time(*ms)),
        }
    }
}

pub(super) fn export(
    past: &Past,
    root: &str,
    as_of: AsOf,
    parents: SubtreeParents,
    out: &mut dyn Write,
) -> Result<(ExportHeader, ExportTrailer)> {
    let stop_at = match as_of {
        AsOf::Latest => StopAt::Latest,
        AsOf::Zxid(zxid) => StopAt::Zxid(zxid),
        AsOf::Time(ms) if ms > clock::wall_ms() => {
            bail!("{as_of} is in the future; a time without Z or an offset is local")
        }
        AsOf::Time(ms) => StopAt::Time(ms),
    };
    let state = past.state_at(stop_at).map_err(|error| {
        match past {
            Past::Backup(_) => error.context(format!("cannot get the state as of {as_of} from the backup")),
            Past::Files(_) => anyhow!("the history has no state as of {as_of}: {error:#}. Another member may have it, or a backup, given by --from"),
        }
    })?;
    let zxid = state.tree.zxid();
    match state.tree.get(root).map(|node| node.lifetime()) {
        None => bail!("there was no {root} at {zxid}. {}", Deletions::hint(past, root)),
        Some(Lifetime::Ephemeral(owner)) => {
            bail!("{root} was an ephemeral znode of session {owner}; only its client can create it again")
        }
        Some(_) => {}
    }
    let mut header = ExportHeader::new(root, Some(zxid));
    if state.digest_mismatches > 0 {
        header.notes.push("The tree does not match its digest, so the files may be damaged.".into());
    }
    header
        .notes
        .extend(state.fuzzy_until.map(|last| format!("The snapshot also has parts of txns up to {last}.")));
    // Numbers that were handed out after `zxid` must not be handed out again either.
    let mut counters = HashMap::new();
    header
        .notes
        .extend(Deletions::under_way_at(past, root, zxid, |txn| note_counters(txn, root, &mut counters))?);
    let least_sequence = |path: &str| counters.get(path).copied().unwrap_or(0);
    let trailer = export_file::write_tree(&state.tree, &header, parents, least_sequence, out)?;
    Ok((header, trailer))
}

fn note_counters(txn: &Txn<'_>, root: &str, by_parent: &mut HashMap<String, i32>) {
    for change in effects(txn) {
        if let Change::Create(node) = change
            && let Some((parent, _)) = path::split(&node.path)
            && (is_within(parent, root) || is_within(root, parent))
        {
            let highest = by_parent.entry(parent.into()).or_default();
            *highest = node.parent_cversion.max(*highest);
        }
    }
}
