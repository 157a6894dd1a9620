//! The four-letter words, and the text of those that summarise.

use std::io;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use proto::membership::{Member, Membership, PeerAddress};
use replica::status::Mode;
use state::tree::ZxidDigest;

use super::context::WordContext;
use super::listings;
use crate::admin::metrics::collect::{ZnodeNames, request_latency};
use crate::admin::metrics::mntr::{MntrValue, figures};
use crate::admin::monitor::{EnsembleLimits, Monitor, Overview};
use crate::admin::summary::ServerSummary;
use crate::admin::text::{NOT_SERVING, one_line};
use crate::admin::{java, monitor};

/// ringkeeper's own words, which need not be whitelisted. Adding lines to `srvr` instead would mislead
/// scripts that search its reply for `leader` or `Mode`.
pub(super) const OWN_WORDS: [&str; 2] = [TROUBLE_WORD, SUMMARY_WORD];
const TROUBLE_WORD: &str = "trbl";
pub const SUMMARY_WORD: &str = "smry";

pub(super) struct WordCommand {
    pub name: &'static str,
    /// The reply is short and quick to make. Callers of any other word may share a reply.
    pub is_brief: bool,
    answer: WordHandler,
}

#[derive(Clone, Copy)]
pub(super) struct WordQuery {
    /// What follows `stmk`.
    pub argument: Option<i64>,
    pub listener: usize,
}

enum WordHandler {
    Always(fn(&Monitor, WordQuery, &mut dyn Write) -> io::Result<()>),
    WhileServing(fn(&WordContext<'_>, &mut dyn Write) -> io::Result<()>),
}

const fn brief(name: &'static str, answer: WordHandler) -> WordCommand {
    WordCommand { name, is_brief: true, answer }
}

const fn slow(name: &'static str, answer: WordHandler) -> WordCommand {
    WordCommand { name, is_brief: false, answer }
}

static WORDS: [WordCommand; 20] = {
    use WordHandler::{Always, WhileServing};
    [
        brief("ruok", Always(|_, _, out| write!(out, "imok"))),
        brief("isro", Always(isro)),
        brief(TROUBLE_WORD, Always(trouble)),
        brief(SUMMARY_WORD, Always(summary)),
        brief("envi", Always(envi)),
        brief("gtmk", Always(trace_mask)),
        brief("stmk", Always(trace_mask)),
        brief("srvr", WhileServing(srvr)),
        slow("mntr", WhileServing(mntr)),
        brief("srst", WhileServing(srst)),
        brief("crst", WhileServing(crst)),
        brief("hash", WhileServing(hash)),
        slow("stat", WhileServing(stat)),
        slow("conf", WhileServing(conf)),
        slow("dirs", WhileServing(dirs)),
        slow("cons", WhileServing(listings::cons)),
        slow("wchs", WhileServing(listings::wchs)),
        slow("wchc", WhileServing(listings::wchc)),
        slow("wchp", WhileServing(listings::wchp)),
        slow("dump", WhileServing(listings::dump)),
    ]
};

pub(super) fn find(name: [u8; 4]) -> Option<&'static WordCommand> {
    WORDS.iter().find(|word| word.name.as_bytes() == name)
}

impl WordCommand {
    pub fn answer(&self, monitor: &Monitor, query: WordQuery, out: &mut dyn Write) -> io::Result<()> {
        let answer = match self.answer {
            WordHandler::Always(answer) => return answer(monitor, query, out),
            WordHandler::WhileServing(answer) => answer,
        };
        let listener = query.listener;
        match monitor.overview() {
            Some(overview) => answer(&WordContext { monitor, overview, listener }, out),
            None if self.name == "hash" => write!(out, "{NOT_SERVING}"),
            None => writeln!(out, "{NOT_SERVING}"),
        }
    }
}

fn isro(monitor: &Monitor, _: WordQuery, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(match monitor.overview().map(|overview| overview.mode) {
        None => b"null",
        Some(Mode::ReadOnly) => b"ro",
        Some(_) => b"rw",
    })
}

fn trouble(monitor: &Monitor, _: WordQuery, out: &mut dyn Write) -> io::Result<()> {
    match monitor.sequencer.status().and_then(|status| status.trouble) {
        Some(trouble) => writeln!(out, "Trouble: {}", one_line(&trouble)),
        None => writeln!(out, "No trouble is known."),
    }
}

fn summary(monitor: &Monitor, _: WordQuery, out: &mut dyn Write) -> io::Result<()> {
    let mut summary = ServerSummary::without_certificates(monitor);
    // The word shows no more of the members than any client could read in `/zookeeper/config`.
    if monitor.settings.requires_login && !monitor.settings.live().allows_word("conf") {
        summary.membership.clear();
    }
    writeln!(out, "{}", serde_json::json!(summary))
}

fn envi(_: &Monitor, _: WordQuery, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "Environment:")?;
    for (key, value) in monitor::environment() {
        writeln!(out, "{key}={}", one_line(value.as_deref().unwrap_or("<NA>")))?;
    }
    Ok(())
}

fn trace_mask(monitor: &Monitor, query: WordQuery, out: &mut dyn Write) -> io::Result<()> {
    if let Some(mask) = query.argument {
        monitor.trace_mask.store(mask, Relaxed);
    }
    write!(out, "{}", monitor.trace_mask.load(Relaxed))
}

fn srvr(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    banner(&context.overview, out)?;
    totals(&context.overview, out)
}

fn stat(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    banner(&context.overview, out)?;
    writeln!(out, "Clients:")?;
    listings::connections(context, false, out)?;
    totals(&context.overview, out)
}

fn banner(overview: &Overview, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "Zookeeper version: {}", java::version())?;
    if overview.mode == Mode::ReadOnly {
        writeln!(out, "READ-ONLY mode; serving only read-only clients")?;
    }
    Ok(())
}

fn totals(overview: &Overview, out: &mut dyn Write) -> io::Result<()> {
    let stats = &overview.stats;
    let latency = request_latency(&stats.counters);
    let mean = java::decimal(latency.mean());
    writeln!(out, "Latency min/avg/max: {}/{mean}/{}", latency.min, latency.max)?;
    writeln!(out, "Received: {}", stats.counters.packets_received)?;
    writeln!(out, "Sent: {}", stats.counters.packets_sent)?;
    writeln!(out, "Connections: {}", stats.connections)?;
    writeln!(out, "Outstanding: {}", stats.outstanding)?;
    writeln!(out, "Zxid: {}", overview.status.zxid)?;
    writeln!(out, "Mode: {}", overview.mode_name())?;
    writeln!(out, "Node count: {}", overview.view.node_count())?;
    if let Some([last, min, max]) = overview.proposal_sizes() {
        writeln!(out, "Proposal sizes last/min/max: {last}/{min}/{max}")?;
    }
    Ok(())
}

fn mntr(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    for (name, figure) in figures(context.monitor, ZnodeNames::Shown) {
        let text = match figure {
            MntrValue::Text(text) => text,
            MntrValue::Integer(number) => number.to_string(),
            MntrValue::Decimal(number) => java::decimal(number),
        };
        writeln!(out, "zk_{}\t{text}", one_line(&name))?;
    }
    Ok(())
}

fn srst(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    context.monitor.reset_stats();
    writeln!(out, "Server stats reset.")
}

fn crst(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    context.monitor.shards.reset_connections();
    writeln!(out, "Connection stats reset.")
}

fn hash(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    for ZxidDigest { zxid, digest } in context.overview.view.digest_log() {
        writeln!(out, "{:x}: {}", zxid.0, digest as i64)?;
    }
    Ok(())
}

fn dirs(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    let snapshots = context.monitor.snapshot_dir();
    let logs = context.monitor.log_dir();
    writeln!(out, "datadir_size: {}\nlogdir_size: {}", snapshots.bytes, logs.bytes)
}

fn conf(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    let settings = &context.monitor.settings;
    let snapshots = context.monitor.snapshot_dir();
    let logs = context.monitor.log_dir();
    writeln!(out, "clientPort={}", settings.client_port())?;
    writeln!(out, "secureClientPort={}", settings.secure_port().map_or(-1, i32::from))?;
    writeln!(out, "dataDir={}", one_line(&snapshots.path.to_string_lossy()))?;
    writeln!(out, "dataDirSize={}", snapshots.bytes)?;
    writeln!(out, "dataLogDir={}", one_line(&logs.path.to_string_lossy()))?;
    writeln!(out, "dataLogSize={}", logs.bytes)?;
    writeln!(out, "tickTime={}", settings.tick_ms)?;
    writeln!(out, "maxClientCnxns={}", settings.live().max_connections_per_address)?;
    writeln!(out, "minSessionTimeout={}", settings.live().min_session_timeout_ms)?;
    writeln!(out, "maxSessionTimeout={}", settings.live().max_session_timeout_ms)?;
    writeln!(out, "clientPortListenBacklog={}", settings.listen_backlog)?;
    writeln!(out, "serverId={}", settings.id)?;
    match settings.ensemble {
        Some(limits) => ensemble_conf(context, limits, out),
        None => Ok(()),
    }
}

fn ensemble_conf(context: &WordContext<'_>, limits: EnsembleLimits, out: &mut dyn Write) -> io::Result<()> {
    let status = &context.overview.status;
    writeln!(out, "initLimit={}\nsyncLimit={}\nelectionAlg=3", limits.init_limit, limits.sync_limit)?;
    let membership = Membership::parse(&status.membership).map_err(io::Error::other)?;
    if let Some(member) = membership.member(context.monitor.settings.id) {
        writeln!(out, "electionPort={}", ports(member, |peer| peer.election.port))?;
        writeln!(out, "quorumPort={}", ports(member, |peer| peer.quorum.port))?;
    }
    writeln!(out, "peerType={}", u8::from(status.is_observer))?;
    if context.overview.mode != Mode::ReadOnly {
        write!(out, "membership: \n{}", status.membership)?;
    }
    Ok(())
}

fn ports(member: &Member, port: fn(&PeerAddress) -> u16) -> String {
    let mut ports: Vec<u16> = member.addresses.iter().map(port).collect();
    ports.sort_unstable();
    ports.dedup();
    Vec::from_iter(ports.iter().map(u16::to_string)).join("|")
}
