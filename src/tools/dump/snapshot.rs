//! A snapshot, as ZooKeeper's SnapshotFormatter prints it. Siblings and sessions are sorted.

use std::io::Write;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proto::Zxid;
use state::tree::{Lifetime, Node, Tree, path};

use crate::terminal::text;
use crate::tools::archive::TREE_OPTIONS;
use crate::tools::znodes::walk;

/// The high byte of the stored owner of a TTL znode.
const TTL_OWNER: i64 = 0xff << 56;
const CONTAINER_OWNER: i64 = i64::MIN;
/// ncdu counts entries with equal inode numbers once.
const FIRST_INODE: usize = 1001;

#[derive(Clone, Copy)]
pub enum SnapshotLayout {
    Text { with_data: bool },
    Ncdu,
}

pub fn dump(path: &Path, layout: SnapshotLayout, out: &mut impl Write) -> Result<()> {
    let file = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    let digits =
        path.file_name().and_then(|name| name.to_str()?.strip_prefix("snapshot.")?.split('.').next());
    let zxid = digits.and_then(Zxid::from_hex).unwrap_or_default();
    let tree = storage::load_snapshot(path, &file, zxid, TREE_OPTIONS)?.tree;
    drop(file);
    Ok(match layout {
        SnapshotLayout::Text { with_data } => print_text(&tree, with_data, out),
        SnapshotLayout::Ncdu => print_ncdu(&tree, out),
    }?)
}

fn print_text(tree: &Tree, with_data: bool, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "ZNode Details (count={}):", tree.node_count())?;
    let mut last = tree.zxid();
    for (_, node) in walk(tree, "/", None) {
        last = last.max(node.stat().mzxid).max(node.stat().pzxid);
        print_stat(node, out)?;
        match with_data {
            true => writeln!(out, "  data = {}", STANDARD.encode(node.data().unwrap_or_default()))?,
            false => writeln!(out, "  dataLength = {}", node.data_len())?,
        }
    }
    writeln!(out, "----\nSession Details (sid, timeout, ephemeralCount):")?;
    let mut sessions: Vec<_> = tree.sessions().collect();
    sessions.sort_unstable();
    for (session, timeout) in sessions {
        writeln!(out, "{:#016x}, {timeout}, {}", session.0, tree.ephemerals_of(session).count())?;
    }
    writeln!(out, "----\nLast zxid: {:#x}", last.0)
}

/// The stored `cversion` and owner, which differ from those that clients see.
fn print_stat(node: Node<'_>, out: &mut impl Write) -> io::Result<()> {
    let stat = node.stat();
    let date = |ms| text::local_time(ms, "%a %b %d %H:%M:%S %Z %Y");
    let owner = match node.lifetime() {
        Lifetime::Persistent => 0,
        Lifetime::Ephemeral(session) => session.0,
        Lifetime::Container => CONTAINER_OWNER,
        Lifetime::Ttl { ttl_ms } => TTL_OWNER | ttl_ms,
    };
    writeln!(out, "----\n{}", text::for_terminal(path::shown(node.path())))?;
    writeln!(out, "  cZxid = {:#016x}\n  ctime = {}", stat.czxid.0, date(stat.ctime))?;
    writeln!(out, "  mZxid = {:#016x}\n  mtime = {}", stat.mzxid.0, date(stat.mtime))?;
    writeln!(out, "  pZxid = {:#016x}\n  cversion = {}", stat.pzxid.0, node.children_created())?;
    writeln!(out, "  dataVersion = {}\n  aclVersion = {}", stat.version, stat.aversion)?;
    writeln!(out, "  ephemeralOwner = {owner:#016x}")
}

fn print_ncdu(tree: &Tree, out: &mut impl Write) -> io::Result<()> {
    let now = jiff::Timestamp::now().as_millisecond();
    write!(out, r#"[1,0,{{"progname":"SnapshotFormatter.java","progver":"0.01","timestamp":{now}}}"#)?;
    let mut open_parents = 0;
    for (inode, (depth, node)) in (FIRST_INODE..).zip(walk(tree, "/", None)) {
        let is_parent = node.stat().num_children > 0;
        let name = serde_json::Value::from(if depth == 0 { "/" } else { node.name() });
        let size = node.data_len();
        write!(out, "{},{}", "]".repeat(open_parents - depth), if is_parent { "[" } else { "" })?;
        write!(out, r#"{{"name":{name},"asize":{size},"dsize":{size},"dev":0,"ino":{inode}}}"#)?;
        open_parents = depth + usize::from(is_parent);
    }
    write!(out, "{}", "]".repeat(open_parents + 1))
}
