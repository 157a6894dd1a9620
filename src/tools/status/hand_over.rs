//! Asking the leader to hand over, and waiting for its successor.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::query::StatusQuery;
use super::report::EnsembleStatus;
use super::row::MemberRow;
use crate::client::{Host, Login};
use crate::terminal::progress;
use crate::tools::admin_client::http::AdminClient;

const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const REFUSED: &str = "the leader did not hand over";

/// Gives the status once another member leads. `control` is used if its server is the leader.
pub fn hand_over(
    query: &StatusQuery<'_>,
    successor: Option<i64>,
    admin_url: Option<&str>,
    control: Option<&AdminClient>,
) -> Result<EnsembleStatus> {
    let before = query.ask_all();
    if let Some(split) = &before.split {
        bail!("nothing was done, since {split}");
    }
    let leader = before.leader().context("no member is known to lead; `ringkeeper status` says why")?;
    if successor.is_some() && successor == leader.id {
        return Ok(before);
    }
    let command = successor.map_or("hand_over".into(), |id| format!("hand_over?to={id}"));
    let is_leader = |local: &&AdminClient| {
        leader.process.is_some() && local.summary(query.timeout).is_ok_and(|it| it.process == leader.process)
    };
    match control.filter(|_| admin_url.is_none()).filter(is_leader) {
        Some(local) => local.post(&command).context(REFUSED)?,
        None => {
            admin_port(query, leader, admin_url).and_then(|admin| admin.post(&command)).context(REFUSED)?
        }
    };
    await_successor(query, &before, leader, successor)
}

fn admin_port(query: &StatusQuery<'_>, leader: &MemberRow, url: Option<&str>) -> Result<AdminClient> {
    let login = &query.client.login;
    let url = url.map_or_else(|| stated_url(query, leader), |url| Ok(url.into()))?;
    if leader.process.is_some() {
        // The credential goes only to a port that has shown itself to be the leader's.
        let anonymous = Login { auth: None, sasl: None, ..login.clone() };
        let found = AdminClient::new(&url, &anonymous)?.summary(query.timeout)?;
        ensure!(
            found.process == leader.process,
            "{} leads, but {url} is another server's admin port",
            leader.name()
        );
    }
    AdminClient::new(&url, login)
}

fn stated_url(query: &StatusQuery<'_>, leader: &MemberRow) -> Result<String> {
    let (login, name) = (&query.client.login, leader.name());
    if leader.process.is_none() {
        let is_ours = leader.version.as_ref().is_some_and(|version| version.contains("ringkeeper"));
        ensure!(is_ours, "{name} leads, and is a ZooKeeper, which cannot hand over; restart it instead");
        bail!("{name} leads, and does not say where its admin port is; give --admin");
    }
    let advice = format!("{name} leads; run this on its machine");
    let port = leader.admin_port.as_ref().with_context(|| format!("{advice}, since it has no admin port"))?;
    // Without a credential the admin port would only refuse, so say where to run the command instead.
    ensure!(
        query.local.is_none() || login.auth.is_some() || login.sasl.is_some(),
        "{advice}, or give --auth"
    );
    let reached = leader.host.as_ref().with_context(|| format!("{advice}, or give --admin"))?;
    let bound: Host = port.address.parse().map_err(anyhow::Error::msg)?;
    ensure!(
        !bound.is_loopback() || reached.is_loopback(),
        "{advice}, since its admin port is open only there"
    );
    let scheme = if login.tls.is_some() || port.needs_tls { "https" } else { "http" };
    Ok(format!("{scheme}://{}{}", bound.or_on(&reached.name), port.command_url))
}

fn await_successor(
    query: &StatusQuery<'_>,
    before: &EnsembleStatus,
    old: &MemberRow,
    wanted: Option<i64>,
) -> Result<EnsembleStatus> {
    let deadline = Instant::now() + TIMEOUT;
    let _spinner = progress::spinner("waiting for the new leader");
    let mut old_followed = false;
    loop {
        let mut status = query.ask_all();
        let is_late = Instant::now() > deadline;
        // A server that did not yet report its id is listed twice: as a member, and by its address.
        let has_settled = status.serving() >= before.serving()
            && status.members.len() <= before.members.len()
            && status.split.is_none();
        let old_follows = status.members.iter().any(|row| row.id == old.id && row.state == "follower");
        match status.leader().filter(|new| (new.id, &new.address) != (old.id, &old.address)) {
            Some(new) if is_late || has_settled => {
                let wrong = format!("{} leads now, not the member that was asked for", new.name());
                ensure!(wanted.is_none_or(|id| Some(id) == new.id), wrong);
                return Ok(status);
            }
            // A member follows only an established leader, so waiting will not bring this one into view.
            None if old_followed && old_follows => {
                status.notes.push(format!("{} handed over, to a member that could not be asked", old.name()));
                return Ok(status);
            }
            _ => ensure!(!is_late, "the leader agreed, but no other member was seen to lead in {TIMEOUT:?}"),
        }
        old_followed = old_follows;
        thread::sleep(POLL_INTERVAL);
    }
}
