//! What HBase 2.6 sends: a master, a long session for each region server, and passing clients.
//!
//! The requests, their order and the sizes of the values follow a recording of a real cluster.
//! Only the counts are estimates.

use proto::ErrorCode;
use proto::write::{ANY_VERSION, Create, Write};

use super::phase_timer::PhaseTimer;
use super::requests::{call_all, create, multi};
use crate::bench::measurements::TimedOperation;
use crate::bench::plan::{BenchPlan, connect};
use crate::client::{Error, ZkClient, ZkRequest};

/// In each round, for each region server.
const SHORT_SESSIONS: usize = 10;
/// The backlog of a dead server. The multi that claims them stays under the default `jute.maxbuffer`.
const QUEUED_LOGS: usize = 1000;
const SETUP_DEPTH: usize = 64;
/// Milliseconds, as in the names of servers and logs.
const START_TIME: usize = 1_700_000_000_000;

const OFFSET: &[u8] = &[0; 38];
const LOCATION: &[u8] = &[0; 60];
const REGISTRATION: &[u8] = &[0; 336];

const WATCHED_VALUES: [&str; 2] = ["meta-region-server", "running"];
const FOLDERS: [&str; 5] = ["rs", "replication", "replication/rs", "flush-table-proc", "online-snapshot"];
const WATCHED_FOLDERS: [&str; 5] = [
    "backup-masters",
    "flush-table-proc/abort",
    "flush-table-proc/acquired",
    "online-snapshot/abort",
    "online-snapshot/acquired",
];

/// The first client is the master.
pub(super) fn play(timer: &mut PhaseTimer<'_>, clients: &mut [ZkClient]) -> Result<(), Error> {
    let plan = timer.run.plan;
    let root = timer.run.keyspace.root();
    let (master, servers) = clients.split_first_mut().expect("there is a master");
    let own_queues: Vec<_> = (0..servers.len()).map(|number| Queue::new(root, number, 1)).collect();
    let backlogs = [0, 1].map(|extra| Queue::new(root, servers.len() + extra, QUEUED_LOGS));

    let folders = FOLDERS.iter().chain(&WATCHED_FOLDERS);
    let folders = folders.map(|name| ZkRequest::create(format!("{root}/{name}"), b""));
    let values = WATCHED_VALUES.iter().chain(&["hbaseid"]);
    let values = values.map(|name| ZkRequest::create(format!("{root}/{name}"), LOCATION));
    let queues = own_queues.iter().chain([&backlogs[0]]).flat_map(Queue::creates);
    let heir = ZkRequest::create(&backlogs[1].server, b"");
    call_all(master, SETUP_DEPTH, folders.chain(values).chain(queues).chain([heir]))?;
    become_active(master, root)?;
    for (number, server) in servers.iter_mut().enumerate() {
        register(server, root, number)?;
    }

    timer.repeat(|timer, round| {
        for (server, queue) in servers.iter_mut().zip(&own_queues) {
            let path = queue.logs[0].as_str().into();
            let offset = Write::SetData { path, data: Some(OFFSET), version: ANY_VERSION };
            timer.time(TimedOperation::Offset, || call_all(server, 1, [multi([offset])]))?;
        }
        for number in 0..servers.len() * SHORT_SESSIONS {
            timer.time(TimedOperation::ShortSession, || visit(plan, number, root))?;
        }
        timer.time(TimedOperation::NewMaster, || replace_master(master, servers, root))?;
        timer.time(TimedOperation::Claim, || claim(master, &backlogs[round % 2], &backlogs[(round + 1) % 2]))
    })
}

/// The paths of one region server's replication queue.
struct Queue {
    server: String,
    path: String,
    logs: Vec<String>,
    /// Created and deleted in a claim, to change the cversion of the servers' parent.
    marker: String,
}

impl Queue {
    fn new(root: &str, number: usize, logs: usize) -> Self {
        let name = server_name(number);
        let server = format!("{root}/replication/rs/{name}");
        let path = format!("{server}/1");
        let prefix = name.replace(',', "%2C");
        let logs = (0..logs).map(|log| format!("{path}/{prefix}.{}", START_TIME + log)).collect();
        Self { server, path, logs, marker: format!("{root}/replication/rs/cversion_1-{name}") }
    }

    fn creates(&self) -> impl Iterator<Item = ZkRequest<'_>> {
        let parents = [&self.server, &self.path].map(|path| ZkRequest::create(path, b""));
        parents.into_iter().chain(self.logs.iter().map(|path| ZkRequest::create(path, OFFSET)))
    }
}

fn server_name(number: usize) -> String {
    format!("rs-{number:04}.example.com,16020,{START_TIME}")
}

fn delete(path: &str) -> Write<'_> {
    Write::Delete { path: path.into(), version: ANY_VERSION }
}

fn become_active(master: &mut ZkClient, root: &str) -> Result<(), Error> {
    let path = format!("{root}/master");
    call_all(master, 1, [ZkRequest::Write(create(&path, LOCATION, Create::EPHEMERAL))])
}

/// The write comes first, so that this server's member of the ensemble has the master's znodes.
fn register(server: &mut ZkClient, root: &str, number: usize) -> Result<(), Error> {
    let own = format!("{root}/rs/{}", server_name(number));
    let ephemeral = ZkRequest::Write(create(&own, REGISTRATION, Create::EPHEMERAL));
    call_all(server, 1, [ephemeral, ZkRequest::Exists { path: &own, watch: true }])?;
    for name in WATCHED_VALUES.iter().chain(&["master"]) {
        call_all(server, 1, [ZkRequest::GetData { path: &format!("{root}/{name}"), watch: true }])?;
    }
    for name in WATCHED_FOLDERS {
        call_all(server, 1, [ZkRequest::GetChildren { path: &format!("{root}/{name}"), watch: true }])?;
    }
    call_all(server, 1, [ZkRequest::GetChildren { path: root, watch: true }])?;
    server.queue(&ZkRequest::Exists { path: &format!("{root}/acl"), watch: true });
    expect_absent(server)
}

fn expect_absent(client: &mut ZkClient) -> Result<(), Error> {
    match client.await_reply(|_| Ok(())) {
        Err(Error::Refused(ErrorCode::NoNode)) => Ok(()),
        Err(error) => Err(error),
        Ok(()) => Err(Error::Refused(ErrorCode::NodeExists)),
    }
}

/// A client finds the cluster's id and the server of its table of regions.
fn visit(plan: &BenchPlan, number: usize, root: &str) -> Result<(), Error> {
    let mut client = connect(plan, number)?;
    let [id, meta] = ["hbaseid", "meta-region-server"].map(|name| format!("{root}/{name}"));
    let reads = [
        ZkRequest::GetData { path: &id, watch: false },
        ZkRequest::GetChildren { path: root, watch: false },
        ZkRequest::GetData { path: &meta, watch: false },
    ];
    call_all(&mut client, 1, reads)?;
    client.close()
}

/// The delete stands for the end of the old master's session.
fn replace_master(master: &mut ZkClient, servers: &mut [ZkClient], root: &str) -> Result<(), Error> {
    let path = &format!("{root}/master");
    master.delete(path)?;
    watch_again(servers, root, &ZkRequest::Exists { path, watch: true }, expect_absent)?;
    become_active(master, root)?;
    let read = ZkRequest::GetData { path, watch: true };
    watch_again(servers, root, &read, |server| server.await_reply(|_| Ok(())))
}

/// Each server hears of the master's znode and of the root's children, and reads both again.
fn watch_again(
    servers: &mut [ZkClient],
    root: &str,
    read: &ZkRequest<'_>,
    await_read: impl Fn(&mut ZkClient) -> Result<(), Error>,
) -> Result<(), Error> {
    for server in &mut *servers {
        server.await_event()?;
        server.await_event()?;
        server.queue(read);
        server.flush()?;
    }
    for server in &mut *servers {
        await_read(server)?;
        server.queue(&ZkRequest::GetChildren { path: root, watch: true });
        server.flush()?;
    }
    servers.iter_mut().try_for_each(|server| server.await_reply(|_| Ok(())))
}

/// Reads a dead server's offsets one at a time, and moves its whole queue at once.
fn claim(client: &mut ZkClient, from: &Queue, to: &Queue) -> Result<(), Error> {
    let listing = ZkRequest::GetChildren { path: &from.path, watch: false };
    let reads = from.logs.iter().map(|path| ZkRequest::GetData { path, watch: false });
    let moves = from.logs.iter().zip(&to.logs).flat_map(|(old, new)| [create(new, OFFSET, 0), delete(old)]);
    let last = [delete(&from.path), create(&from.marker, b"", 0), delete(&from.marker)];
    let parts = [create(&to.path, b"", 0)].into_iter().chain(moves).chain(last);
    call_all(client, 1, [listing].into_iter().chain(reads).chain([multi(parts)]))
}
