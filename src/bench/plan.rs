//! What to run.

use std::sync::Arc;
use std::time::Duration;

use super::recording::Recording;
use crate::client::{ClientSession, ConnectOptions, ZkClient};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// getData on random keys
    Read,
    /// setData on random keys
    Write,
    /// Both, by --read-percent
    Mixed,
    /// Creates persistent znodes under one parent
    Create,
    /// Every connection watches a znode; times one write to each event
    Fanout,
    /// Steady writers that resume their sessions; reports the longest pause
    Failover,
    /// An HBase cluster's traffic, with a region server on each connection
    Hbase,
    /// A Kafka controller's traffic, with --keys partitions
    Kafka,
    /// The writes in the logs of a dataDir, ZooKeeper's or ringkeeper's
    Replay,
}

#[derive(Clone, Debug)]
pub struct BenchPlan {
    pub client: ConnectOptions,
    pub workload: Workload,
    /// At most `connections`; for failover, exactly that.
    pub threads: usize,
    pub connections: usize,
    /// The most requests in flight on one connection.
    pub depth: usize,
    pub value_size: usize,
    /// How many znodes exist before the load starts.
    pub keys: u64,
    /// The partitions of the Kafka workload, which creates its own znodes.
    pub partitions: u64,
    pub read_percent: u8,
    /// Requests a second, or `None` for a closed loop. For failover, each writer's.
    pub rate: Option<u32>,
    pub warm_up: Duration,
    pub duration: Duration,
    pub session_timeout: Duration,
    pub parent: String,
    pub replay: Option<ReplayPlan>,
}

impl BenchPlan {
    /// Fan-out has a writer on each thread, besides the watchers, and HBase has a master.
    pub(super) fn sessions(&self) -> usize {
        self.connections
            + if matches!(self.workload, Workload::Fanout | Workload::Hbase) { self.threads } else { 0 }
    }

    /// Random bytes, so that no server gains by compressing them.
    pub(super) fn value(&self) -> Vec<u8> {
        let mut value = vec![0; self.value_size];
        fastrand::Rng::with_seed(0).fill(&mut value);
        value
    }
}

#[derive(Clone, Debug)]
pub struct ReplayPlan {
    pub recording: Arc<Recording>,
    /// A multiple of the recorded pace, or `None` for a closed loop.
    pub speed: Option<f64>,
    /// The share of the reads that set a watch.
    pub watch_percent: u8,
}

pub(super) fn connect(plan: &BenchPlan, first_host: usize) -> Result<ZkClient, crate::client::Error> {
    let timeout = plan.session_timeout.min(Duration::from_secs(10));
    ZkClient::connect(&plan.client, first_host, &ClientSession::request(plan.session_timeout), timeout)
}
