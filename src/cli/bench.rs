//! `ringkeeper bench`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use clap::value_parser;

use super::stop_signals;
use crate::bench::{BenchPlan, Recording, ReplayPlan, Workload};
use crate::terminal::text;
use crate::tools::archive::Archive;
use crate::{bench, client};

const EXIT_FAILED: u8 = 1;
const EXIT_USAGE: u8 = 2;
const EXIT_ERRORS: u8 = 3;
const EXIT_INTERRUPTED: u8 = 130;

const MAX_SECONDS: f64 = 7.0 * 24.0 * 3600.0;
const DEFAULT_KEYS: u64 = 10_000;
const MAX_PARTITIONS: u64 = 1_000_000;
const MAX_THREADS: u32 = 1024;
/// Over all connections, as each request may have to wait in our own buffers.
const MAX_BYTES_IN_FLIGHT: usize = 4 << 30;
/// A generous allowance for a request's header, path and bookkeeping.
const REQUEST_OVERHEAD: usize = 128;

const AFTER_HELP: &str = "\
Examples:
  ringkeeper bench read
  ringkeeper bench mixed --servers zk1:2181,zk2:2181,zk3:2181 --rate 10000 --json
  ringkeeper bench failover --servers zk2:2181 --duration 30    (then stop the leader)
  ringkeeper bench replay /var/lib/zookeeper --servers test1:2181 --speed 10 --read-percent 80

The znodes live under PARENT/bench-<random> and are removed at the end, after Ctrl-C too.
A second Ctrl-C leaves at once.

Exit status: 0 success, 1 could not run, 2 bad options, 3 ran with errors, 130 interrupted.";

/// Load any server that speaks ZooKeeper's protocol, and report its rate and latency
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// What to send
    workload: Workload,
    /// For replay: a dataDir, or a directory of snapshots and logs
    #[arg(required_if_eq("workload", "replay"))]
    source: Option<PathBuf>,
    #[command(flatten)]
    client: client::ConnectOptions,
    /// Load threads [default: 1]
    #[arg(short, long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_THREADS)))]
    threads: Option<u32>,
    /// Connections, each with its own session, spread evenly over the servers [default: 32; failover: 1]
    #[arg(short, long, value_parser = value_parser!(u32).range(1..=1_000_000))]
    connections: Option<u32>,
    /// Most requests in flight on one connection [default: 32; with --rate: 256]
    #[arg(short, long, value_parser = value_parser!(u32).range(1..=65_536))]
    depth: Option<u32>,
    /// Open loop: requests a second in all, timed from when each was due. For failover, each
    /// writer's pace [default: closed loop; failover: 1000]
    #[arg(short, long, value_parser = value_parser!(u32).range(1..=100_000_000))]
    rate: Option<u32>,
    /// Size of each znode's data
    #[arg(long, default_value_t = 100, value_name = "BYTES", value_parser = value_parser!(u32).range(..=64 << 20))]
    value_size: u32,
    /// Znodes to read and write; for kafka, partitions [default: 10000]
    #[arg(short, long, value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    keys: Option<u64>,
    /// Share of reads in the mixed workload [default: 90; replay: 0]
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(..=100))]
    read_percent: Option<u8>,
    /// How long to measure [default: 10; replay: to the end of the logs]
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    duration: Option<Duration>,
    /// How long to apply the load before measuring [default: 2; replay: 0]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    warm_up: Option<Duration>,
    /// Session timeout to ask for; a server that is silent this long is given up
    #[arg(long, default_value = "30", value_name = "SECONDS", value_parser = positive_seconds)]
    session_timeout: Duration,
    /// An existing znode to work under
    #[arg(long, default_value = "/")]
    parent: String,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Replay")]
    replay: ReplayArgs,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
struct ReplayArgs {
    /// Where the logs are, if elsewhere: the dataLogDir
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Begin at this time, with the tree as it was then [default: the oldest snapshot]
    #[arg(long, value_name = "TIME", value_parser = text::parse_time)]
    since: Option<i64>,
    /// A multiple of the recorded pace, or `max` for a closed loop [default: 1]
    #[arg(long, value_name = "TIMES", value_parser = speed)]
    speed: Option<f64>,
    /// Share of the reads that set a watch [default: 0]
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(..=100))]
    watch_percent: Option<u8>,
}

fn speed(text: &str) -> Result<f64, String> {
    match text.strip_suffix('x').unwrap_or(text).parse() {
        _ if text == "max" => Ok(f64::INFINITY),
        Ok(times @ 0.001..=1e9) => Ok(times),
        _ => Err("expected `max`, or a number from 0.001, such as 10".into()),
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    match text.strip_suffix('s').unwrap_or(text).parse() {
        Ok(seconds @ 0.0..=MAX_SECONDS) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!("expected seconds, such as 10 or 0.5, up to {MAX_SECONDS}")),
    }
}

fn positive_seconds(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?).filter(|time| time.as_millis() > 0).ok_or("expected at least 0.001".into())
}

impl Args {
    /// An option that the workload would ignore is refused, so that nobody trusts it.
    fn check_options_apply(&self) -> Result<(), String> {
        use Workload::{Create, Failover, Fanout, Hbase, Kafka, Mixed, Replay};
        let workload = self.workload;
        let misplaced = [
            ("--threads", self.threads.is_some() && matches!(workload, Failover | Hbase | Kafka | Replay)),
            ("--connections", self.connections.is_some() && workload == Kafka),
            ("--depth", self.depth.is_some() && matches!(workload, Fanout | Failover | Hbase | Kafka)),
            ("--rate", self.rate.is_some() && matches!(workload, Fanout | Hbase | Kafka | Replay)),
            (
                "--keys",
                self.keys.is_some() && matches!(workload, Create | Fanout | Failover | Hbase | Replay),
            ),
            ("--read-percent", self.read_percent.is_some() && !matches!(workload, Mixed | Replay)),
            ("--read-percent 100", self.read_percent == Some(100) && workload == Replay),
            ("a directory", self.source.is_some() && workload != Replay),
            ("an option of replay", self.replay != ReplayArgs::default() && workload != Replay),
        ];
        match misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
            Some((option, _)) => Err(format!("{option} does not apply to this workload")),
            None => Ok(()),
        }
    }

    fn plan(&self) -> Result<BenchPlan, String> {
        self.check_options_apply()?;
        let is_failover = self.workload == Workload::Failover;
        let is_replay = self.workload == Workload::Replay;
        let connections =
            self.connections.unwrap_or(if is_failover || self.workload == Workload::Kafka { 1 } else { 32 });
        let threads = if is_failover { connections } else { self.threads.unwrap_or(1) };
        let depth = self.depth.unwrap_or(if self.rate.is_some() { 256 } else { 32 });
        let (depth, keys) = match self.workload {
            Workload::Fanout | Workload::Failover => (1, threads.into()),
            Workload::Create | Workload::Replay => (depth, 0),
            Workload::Hbase | Workload::Kafka => (1, 0),
            _ => (depth, self.keys.unwrap_or(DEFAULT_KEYS)),
        };
        let plan = BenchPlan {
            client: self.client.clone(),
            workload: self.workload,
            threads: threads as usize,
            connections: connections as usize,
            depth: depth as usize,
            value_size: self.value_size as usize,
            keys,
            partitions: self.keys.unwrap_or(DEFAULT_KEYS),
            read_percent: match self.workload {
                Workload::Read => 100,
                Workload::Mixed => self.read_percent.unwrap_or(90),
                _ => self.read_percent.unwrap_or(0),
            },
            rate: self.rate.or(is_failover.then_some(1000)),
            warm_up: self.warm_up.unwrap_or(Duration::from_secs(if is_replay { 0 } else { 2 })),
            duration: self.duration.unwrap_or(Duration::from_secs_f64(if is_replay {
                MAX_SECONDS
            } else {
                10.0
            })),
            session_timeout: self.session_timeout,
            parent: self.parent.clone(),
            replay: None,
        };
        check_limits(&plan).map(|()| plan)
    }

    fn add_recording(&self, plan: BenchPlan) -> anyhow::Result<BenchPlan> {
        let Some(source) = &self.source else { return Ok(plan) };
        let ReplayArgs { log_dir, since, speed, watch_percent } = &self.replay;
        let recording = Recording::load(&Archive::open(source, log_dir.as_deref())?, *since)?;
        let value_size = recording.longest_value;
        let replay = ReplayPlan {
            recording: recording.into(),
            speed: Some(speed.unwrap_or(1.0)).filter(|speed| speed.is_finite()),
            watch_percent: watch_percent.unwrap_or(0),
        };
        Ok(BenchPlan { value_size, replay: Some(replay), ..plan })
    }
}

fn check_limits(plan: &BenchPlan) -> Result<(), String> {
    if plan.threads > plan.connections {
        Err("--threads cannot exceed --connections".into())
    } else if plan.threads > MAX_THREADS as usize {
        Err(format!("failover takes at most {MAX_THREADS} connections, as each has a thread"))
    } else if plan.workload == Workload::Failover && plan.value_size < 8 {
        Err("failover needs a --value-size of at least 8, for each write's serial number".into())
    } else if plan.connections * plan.depth * (plan.value_size + REQUEST_OVERHEAD) > MAX_BYTES_IN_FLIGHT {
        Err("over 4 GiB could be in flight; lower --connections, --depth or --value-size".into())
    } else if plan.workload == Workload::Kafka && plan.partitions > MAX_PARTITIONS {
        Err(format!("kafka takes at most {MAX_PARTITIONS} partitions"))
    } else if !plan.parent.starts_with('/') {
        Err("--parent must start with /".into())
    } else {
        Ok(())
    }
}

pub fn run(args: &Args) -> ExitCode {
    let outcome = match args.plan() {
        Ok(plan) => args
            .add_recording(plan)
            .and_then(|plan| run_plan(&plan, args.json))
            .map_err(|error| (format!("{error:#}"), EXIT_FAILED)),
        Err(message) => Err((message, EXIT_USAGE)),
    };
    ExitCode::from(outcome.unwrap_or_else(|(message, status)| {
        eprintln!("error: {message}");
        status
    }))
}

fn run_plan(plan: &BenchPlan, as_json: bool) -> anyhow::Result<u8> {
    let stop = stop_signals::register(EXIT_INTERRUPTED)?;
    let report = bench::run(plan, &stop)?;
    let text = if as_json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    writeln!(std::io::stdout(), "{text}").context("cannot print the report")?;
    report.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(match (stop.load(Ordering::Relaxed), report.has_errors()) {
        (true, _) => EXIT_INTERRUPTED,
        (false, true) => EXIT_ERRORS,
        (false, false) => 0,
    })
}
