//! The ensemble's figures as one member has gathered them, and the lines that sum them up.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::table::{Shape, View, chosen};
use super::units;
use crate::admin::traffic::{Column, Kinds, Latency, Traffic};
use crate::terminal::text;
use crate::tools::admin_client::http::AdminClient;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a single report waits for the members' first count, and for a fresh one in place of an old one.
const FIRST_COUNT_TIMEOUT: Duration = Duration::from_secs(30);
const FRESH_COUNT_TIMEOUT: Duration = Duration::from_secs(5);
const FRESH_COUNT_MS: u64 = 1000;
const COUNT_POLL: Duration = Duration::from_millis(250);
const TEXT_ROWS: usize = 10;

/// What the operator has asked to see.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Empty for the usual ones.
    pub views: Vec<View>,
    pub sort: Option<Column>,
    /// Of each list.
    pub rows: Option<usize>,
}

#[derive(Serialize)]
pub struct TopReport {
    health: String,
    summary: String,
    members: Vec<Member>,
    /// The ids of the members that gave no figures.
    without_traffic: Vec<i64>,
    #[serde(flatten)]
    pub(super) traffic: Traffic,
    #[serde(skip)]
    layout: Layout,
}

#[derive(Serialize, Deserialize)]
struct Member {
    id: i64,
    role: String,
}

/// The part of `/commands/ensemble` that is used here.
#[derive(Deserialize)]
struct EnsembleAnswer {
    health: String,
    summary: String,
    members: Vec<Member>,
    without_traffic: Vec<i64>,
    traffic: Option<Traffic>,
}

impl TopReport {
    pub(super) fn fetch(server: &AdminClient) -> Result<Self> {
        let answer = server.get("ensemble", ANSWER_TIMEOUT).map_err(|error| {
            match format!("{error:#}").contains("Unknown command") {
                true => error.context("top needs a member that runs this release of ringkeeper"),
                false => error,
            }
        })?;
        let EnsembleAnswer { health, summary, members, without_traffic, traffic } =
            serde_json::from_value(answer).context("the answer is no report of an ensemble")?;
        let Some(traffic) = traffic else {
            // That command has the same level of access, and says why it refuses.
            let refusal = server.get("traffic", ANSWER_TIMEOUT).err();
            let cause = refusal.unwrap_or_else(|| anyhow!("the answer has no traffic"));
            return Err(cause.context("top needs the right to read the server's listings"));
        };
        Ok(Self { health, summary, members, without_traffic, traffic, layout: Layout::default() })
    }

    /// Waits for the watches and ephemerals to be counted.
    pub fn take(server: &AdminClient, layout: Layout) -> Result<Self> {
        let began = Instant::now();
        let mut report = Self::fetch(server)?;
        while report.is_worth_another_try(began.elapsed()) {
            thread::sleep(COUNT_POLL);
            report = Self::fetch(server)?;
        }
        let (traffic, rows) = (&mut report.traffic, layout.rows.unwrap_or(usize::MAX));
        traffic.clients = chosen(&traffic.clients, layout.sort, rows);
        traffic.hosts = chosen(&traffic.hosts, layout.sort, rows);
        traffic.subtrees = chosen(&traffic.subtrees, layout.sort, rows);
        traffic.znodes = chosen(&traffic.znodes, layout.sort, rows);
        Ok(Self { layout, ..report })
    }

    fn is_worth_another_try(&self, waited: Duration) -> bool {
        let is_old = self.traffic.count_age_ms > waited.as_millis() as u64 + FRESH_COUNT_MS;
        self.traffic.is_counting && waited < FIRST_COUNT_TIMEOUT || is_old && waited < FRESH_COUNT_TIMEOUT
    }

    pub fn is_complete(&self) -> bool {
        !self.traffic.is_counting && self.without_traffic.is_empty()
    }

    pub(super) fn heading(&self) -> Vec<String> {
        let Traffic { kinds, total, connections, read_latency, write_latency, .. } = &self.traffic;
        let watches = total.watches;
        let mut lines = vec![text::escape(&format!("{}: {}", self.health, self.summary))];
        let missing = self.members.iter().filter(|member| self.without_traffic.contains(&member.id));
        let missing =
            Vec::from_iter(missing.map(|member| format!("{} ({})", member.id, member.why_missing())));
        if !missing.is_empty() {
            lines.push(text::escape(&format!("No figures from server {}", missing.join(", "))));
        }
        if self.traffic.is_counting {
            lines.push("Still counting: connections, watches and ephemerals are incomplete".into());
        }
        let age = match self.traffic.count_age_ms / 1000 {
            0 | 1 => String::new(),
            seconds => format!(" (counted {seconds} s ago, like the watches)"),
        };
        lines.extend([
            format!("Requests/s {}{}", units::rate(total.requests), by_kind(kinds)),
            format!(
                "In {}/s, out {}/s. Reads {}. Writes {}",
                units::bytes(total.bytes_in),
                units::bytes(total.bytes_out),
                percentiles(read_latency),
                percentiles(write_latency),
            ),
            format!("Connections {connections}, ephemerals {}{age}", total.ephemerals),
            format!(
                "Watches {}: {} data, {} child, {} persistent, {} recursive",
                watches.total(),
                watches.data,
                watches.child,
                watches.persistent,
                watches.recursive,
            ),
        ]);
        lines
    }
}

impl Member {
    fn why_missing(&self) -> &str {
        match &*self.role {
            "silent" | "down" => &self.role,
            _ => "ZooKeeper, an older ringkeeper, or out of reach",
        }
    }
}

fn by_kind(&Kinds { reads, writes, multis, syncs, pings, connects, others }: &Kinds) -> String {
    let names = ["reads", "writes", "multis", "syncs", "pings", "connects", "others"];
    let rates = [reads, writes, multis, syncs, pings, connects, others].into_iter().zip(names);
    let seen =
        rates.filter(|&(rate, _)| rate > 0.0).map(|(rate, name)| format!("{} {name}", units::rate(rate)));
    let seen = Vec::from_iter(seen);
    if seen.is_empty() { String::new() } else { format!(": {}", seen.join(", ")) }
}

fn percentiles(latency: &Latency) -> String {
    let [p50, p99] = [latency.p50_us, latency.p99_us].map(|time| units::time(time.map(|us| us as f64)));
    if latency.p50_us.is_none() { "none".into() } else { format!("p50 {p50}, p99 {p99}") }
}

impl fmt::Display for TopReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { views, sort, rows } = &self.layout;
        let shape = Shape { sort: *sort, rows: rows.unwrap_or(TEXT_ROWS), width: None };
        let views = if views.is_empty() { <View as clap::ValueEnum>::value_variants() } else { views };
        f.write_str(&self.heading().join("\n"))?;
        views.iter().try_for_each(|view| write!(f, "\n\n{}", view.lines(&self.traffic, shape).join("\n")))
    }
}
