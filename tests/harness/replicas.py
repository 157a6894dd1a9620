"""Comparing the members of an ensemble."""

import re
from collections.abc import Sequence

from . import ops
from .programs import Kind
from .server import Server
from .trees import Node, read_tree
from .waiting import wait_for

_MISMATCH = re.compile("digests are not matching|digest mismatch|do not match the tree", re.I)
_JAVA_SYNCS = {"Getting a diff": "Diff", "Getting a snapshot": "Snap", "Truncating log": "Trunc"}


def syncs(member: Server) -> list[str]:
    """How the member's latest run has been synced, which it must have been."""
    if member.kind is Kind.RINGKEEPER:
        member.wait_for_log("syncing from")
        return re.findall(r"syncing from \S+ by (\w+)", member.last_log())
    return [_JAVA_SYNCS[words] for words in re.findall("|".join(_JAVA_SYNCS), member.last_log())]


def has_logged(member: Server, text: str) -> bool:
    return any(text.encode() in log.read_bytes() for log in member.txn_logs())


def read_replica(server: Server) -> dict[str, Node]:
    """Without /zookeeper/config, which each member writes for itself."""
    with server.connect() as client:
        tree = read_tree(client)
        client.ok(ops.close_session())
    # 3.4 has none, unless it came with a snapshot. Its parent's Stat counts it.
    if tree.pop("/zookeeper/config", None):
        stat = tree["/zookeeper"].stat
        stat = stat._replace(children=stat.children - 1, cversion=stat.cversion + 1)
        tree["/zookeeper"] = tree["/zookeeper"]._replace(stat=stat)
    return tree


def _mismatches(member: Server) -> str:
    return member.mntr()["zk_digest_mismatches_count"] if member.kind.version >= (3, 6) else "0"


def assert_identical(members: Sequence[Server], zookeepers_snap: bool = False) -> dict[str, Node]:
    """In data, Stats, ACLs and sessions, and no run of any has seen a wrong digest.

    If `zookeepers_snap` one another under load, they count mismatches for the txns that a snapshot
    already had. Those are passed over, since a true one would come again with every later txn.
    """
    excused = {
        member.port: _mismatches(member.wait_until_serving())
        for member in members
        if zookeepers_snap and "Getting a snapshot" in member.log()
    }
    first, *others = (read_replica(member.wait_until_serving()) for member in members)
    for member, tree in zip(members[1:], others, strict=True):
        for path in first.keys() | tree.keys():
            ours, theirs = tree.get(path), first.get(path)
            assert ours == theirs, f"{path} is {ours} on {member}, and {theirs} on {members[0]}"
    counting = [member for member in members if member.kind.version >= (3, 6)]
    wait_for(lambda: len({m.mntr()["zk_global_sessions"] for m in counting}) <= 1, "equal sessions")
    for member in members:
        assert _mismatches(member) == excused.get(member.port, "0"), member
        if member.port not in excused:
            assert not _MISMATCH.search(member.log()), f"{member} has logged a digest mismatch"
    return first
