//! A load generator for any server that speaks ZooKeeper's protocol.

mod applications;
mod failover;
mod keyspace;
mod load;
mod measurements;
mod plan;
mod pool;
mod progress;
mod recording;
mod replay;
mod report;
mod schedule;
mod servers;
mod shared;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::Context;
pub use plan::{BenchPlan, ReplayPlan, Workload};
pub use recording::Recording;
pub use report::BenchReport;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::keyspace::Keyspace;
use self::measurements::{BenchFault, Measurements};
use self::plan::connect;
use self::progress::{TICK, progress_bar};
use self::servers::ServerShares;
use self::shared::BenchRun;
use crate::client::ZkClient;

/// Creates the znodes, applies the load and removes the znodes. Setting `stop` cuts the load short.
pub fn run(plan: &BenchPlan, stop: &AtomicBool) -> anyhow::Result<BenchReport> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
        .context("cannot raise the limit on open files")?;

    let mut servers = ServerShares::probe(plan);
    let mut client = connect(plan, servers.first_usable())
        .map_err(|error| anyhow::anyhow!(plan.client.explain_failure(&error)))
        .with_context(|| format!("cannot open a session on {}", plan.client.servers))?;
    let keyspace = Keyspace::create(&mut client, &plan.parent)?;
    let filled = keyspace.fill(client, plan, stop);
    let measured = filled.and_then(|()| measure(plan, &keyspace, &mut servers, stop));
    let removed = keyspace.remove(plan).with_context(|| format!("cannot remove {:?}", keyspace.root()));
    let report = |measurements: &Measurements| {
        servers.warnings().fold(BenchReport::new(plan, measurements), BenchReport::with_warning)
    };
    match (measured, removed) {
        (Ok(measurements), Ok(())) => Ok(report(&measurements)),
        (Ok(mut measurements), Err(error)) => {
            measurements.count(BenchFault::ZnodesLeft, 1);
            Ok(report(&measurements).with_warning(format!("{error:#}")))
        }
        (Err(error), Ok(())) => Err(error),
        (Err(error), Err(also)) => anyhow::bail!("{error:#}; and {also:#}"),
    }
}

/// Opens every session, spread evenly over the servers, and deals them out to the threads.
fn open_sessions(
    plan: &BenchPlan,
    servers: &mut ServerShares,
    stop: &AtomicBool,
) -> anyhow::Result<Vec<Vec<ZkClient>>> {
    let total = plan.sessions();
    let bar = progress_bar("connecting", total as u64);
    let mut shares: Vec<Vec<ZkClient>> = (0..plan.threads).map(|_| Vec::new()).collect();
    let mut pinged = Instant::now();
    for number in (0..total).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let client = servers.connect(plan, number).with_context(|| {
            format!("cannot open connection {} of {total} (is maxClientCnxns high enough?)", number + 1)
        })?;
        if pinged.elapsed() > client.session().timeout / 3 {
            shares
                .iter_mut()
                .flatten()
                .try_for_each(ZkClient::ping)
                .context("cannot keep a session alive")?;
            pinged = Instant::now();
        }
        shares[number % plan.threads].push(client);
        bar.inc(1);
    }
    Ok(shares)
}

fn measure(
    plan: &BenchPlan,
    keyspace: &Keyspace,
    servers: &mut ServerShares,
    stop: &AtomicBool,
) -> anyhow::Result<Measurements> {
    let shares = open_sessions(plan, servers, stop)?;
    let run = &BenchRun { plan, keyspace, stop, progress: AtomicU64::new(0), start: Instant::now() };
    thread::scope(|scope| {
        let spawn = |(thread, clients)| {
            scope.spawn(move || match plan.workload {
                Workload::Failover => Ok(failover::write_steadily(run, thread, clients)),
                Workload::Hbase | Workload::Kafka => Ok(applications::play(run, clients)),
                _ if let Some(replay) = &plan.replay => replay::play(run, replay, clients),
                _ => load::apply(run, thread, clients),
            })
        };
        let workers: Vec<_> = shares.into_iter().enumerate().map(spawn).collect();
        show_progress(run, || workers.iter().all(|worker| worker.is_finished()));
        let mut total = Measurements::default();
        for worker in workers {
            total.merge(worker.join().expect("a load thread panicked").context("cannot poll sockets")?);
        }
        Ok(total)
    })
}

fn show_progress(run: &BenchRun<'_>, is_finished: impl Fn() -> bool) {
    let bar = progress_bar("warming up", (run.end() - run.start).as_millis() as u64);
    while !is_finished() {
        thread::sleep(TICK);
        bar.set_position(run.start.elapsed().as_millis() as u64);
        if let Some(measured) = Instant::now().checked_duration_since(run.measure_from() + TICK) {
            let rate = run.progress.load(Ordering::Relaxed) as f64 / (measured + TICK).as_secs_f64();
            bar.set_prefix("measuring");
            bar.set_message(format!("{}/s", indicatif::HumanCount(rate as u64)));
        }
    }
}
