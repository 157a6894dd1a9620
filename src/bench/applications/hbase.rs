//! What an HBase cluster sends: a master, a long session for each region server, and passing clients.

use proto::ErrorCode;
use proto::write::{ANY_VERSION, Create, Write};

use super::phase_timer::PhaseTimer;
use super::requests::{call_all, create, multi};
use crate::bench::measurements::TimedOperation;
use crate::bench::plan::{BenchPlan, connect};
use crate::client::{Error, ZkClient, ZkRequest};

const WATCHED_TABLES: usize = 20;
/// In each round, for each region server.
const SHORT_SESSIONS: usize = 10;
/// Claiming them takes a multi of 4,000 parts.
const QUEUED_LOGS: usize = 1999;
/// With a short parent, that multi stays under the default `jute.maxbuffer`.
const LOG_NAME_LEN: usize = 100;
const SETUP_DEPTH: usize = 64;
const DATA: &[u8] = b"PBUF";

/// The first client is the master.
pub(super) fn play(timer: &mut PhaseTimer<'_>, clients: &mut [ZkClient]) -> Result<(), Error> {
    let plan = timer.run.plan;
    let root = timer.run.keyspace.root();
    let (master, servers) = clients.split_first_mut().expect("there is a master");
    let locations = ["hbaseid", "master", "meta-region-server"].map(|name| format!("{root}/{name}"));
    let queues = [0, 1].map(|number| queue(format!("{root}/queue-{number}")));
    let offsets: Vec<_> = (0..servers.len()).map(|number| format!("{root}/offset-{number}")).collect();
    let tables: Vec<_> = (0..WATCHED_TABLES).map(|table| format!("{root}/acl/{table}")).collect();
    let znodes = locations.iter().chain(&queues[0]).chain(&offsets);
    call_all(master, SETUP_DEPTH, znodes.map(|path| ZkRequest::create(path, DATA)))?;
    for (number, server) in servers.iter_mut().enumerate() {
        let ephemeral = format!("{root}/rs-{number}");
        call_all(server, 1, [ZkRequest::Write(create(&ephemeral, DATA, Create::EPHEMERAL))])?;
        watch_absent(server, &tables)?;
    }
    timer.repeat(|timer, round| {
        for (server, path) in servers.iter_mut().zip(&offsets) {
            let offset = Write::SetData { path: path.into(), data: Some(DATA), version: round as i32 };
            timer.time(TimedOperation::Offset, || call_all(server, 1, [multi([offset])]))?;
        }
        for number in 0..servers.len() * SHORT_SESSIONS {
            timer.time(TimedOperation::ShortSession, || visit(plan, number, &locations))?;
        }
        timer.time(TimedOperation::Barrier, || {
            ["acquired", "reached"]
                .iter()
                .try_for_each(|phase| gather(master, servers, &format!("{root}/{phase}")))
        })?;
        timer.time(TimedOperation::Claim, || claim(master, &queues[round % 2], &queues[(round + 1) % 2]))
    })
}

/// A replication queue, followed by its logs.
fn queue(path: String) -> Vec<String> {
    let logs = (0..QUEUED_LOGS).map(|log| format!("{path}/{log:0LOG_NAME_LEN$}"));
    std::iter::once(path.clone()).chain(logs).collect()
}

fn delete(path: &str) -> Write<'_> {
    Write::Delete { path: path.into(), version: ANY_VERSION }
}

fn watch_absent(client: &mut ZkClient, paths: &[String]) -> Result<(), Error> {
    paths.iter().for_each(|path| client.queue(&ZkRequest::Exists { path, watch: true }));
    paths.iter().try_for_each(|_| expect_absent(client))
}

fn expect_absent(client: &mut ZkClient) -> Result<(), Error> {
    match client.await_reply(|_| Ok(())) {
        Err(Error::Refused(ErrorCode::NoNode)) => Ok(()),
        Err(error) => Err(error),
        Ok(()) => Err(Error::Refused(ErrorCode::NodeExists)),
    }
}

fn visit(plan: &BenchPlan, number: usize, locations: &[String]) -> Result<(), Error> {
    let mut client = connect(plan, number)?;
    call_all(&mut client, 1, locations.iter().map(|path| ZkRequest::GetData { path, watch: false }))?;
    client.close()
}

/// One phase of a barrier. The servers answer the master's znode, and the master hears of each answer.
fn gather(master: &mut ZkClient, servers: &mut [ZkClient], phase: &str) -> Result<(), Error> {
    let answers: Vec<_> = (0..servers.len()).map(|number| format!("{phase}/{number}")).collect();
    // The last phase's deletions may not have reached a server's own member of the ensemble yet.
    for server in &mut *servers {
        server.queue(&ZkRequest::Sync { path: phase });
        server.queue(&ZkRequest::Exists { path: phase, watch: true });
        server.flush()?;
    }
    for server in &mut *servers {
        server.await_reply(|_| Ok(()))?;
        expect_absent(server)?;
    }
    watch_absent(master, &answers)?;
    master.create(phase, DATA)?;
    for (server, answer) in servers.iter_mut().zip(&answers) {
        server.await_event()?;
        server.queue(&ZkRequest::create(answer, DATA));
        server.flush()?;
    }
    for server in servers {
        server.await_reply(|_| Ok(()))?;
        master.await_event()?;
    }
    call_all(master, 1, [multi(answers.iter().map(|path| delete(path)).chain([delete(phase)]))])
}

/// Moves a dead server's whole queue at once.
fn claim(client: &mut ZkClient, from: &[String], to: &[String]) -> Result<(), Error> {
    let creates = to.iter().map(|path| create(path, DATA, 0));
    call_all(client, 1, [multi(creates.chain(from.iter().rev().map(|path| delete(path))))])
}
