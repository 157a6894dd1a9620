//! Asking the leader to hand over, and waiting for its successor.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use proto::membership::Membership;

use super::query::StatusQuery;
use super::report::{EnsembleStatus, MemberRow};
use crate::client::Host;
use crate::terminal::progress;
use crate::tools::admin_client::http;
use crate::tools::admin_client::http::AdminClient;

const USUAL_ADMIN_PORT: u16 = 8080;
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
    let leader = before.leader().context("no member is known to lead; `ringkeeper status` says why")?;
    if successor.is_some() && successor == leader.id {
        return Ok(before);
    }
    let command = successor.map_or("hand_over".into(), |id| format!("hand_over?to={id}"));
    let is_leader = |local: &&AdminClient| {
        local.summary(query.timeout).is_ok_and(|summary| {
            summary.id == leader.id && Membership::parse(&summary.membership).ok() == before.membership
        })
    };
    match control.filter(|_| admin_url.is_none()).filter(is_leader) {
        Some(local) => local.post(&command).context(REFUSED)?,
        None => admin_port(query, leader, admin_url)?.post(&command).context(REFUSED)?,
    };
    await_successor(query, &before, leader, successor)
}

fn admin_port(query: &StatusQuery<'_>, leader: &MemberRow, url: Option<&str>) -> Result<AdminClient> {
    let login = &query.client.login;
    if let Some(url) = url {
        return AdminClient::new(url, login);
    }
    let advice = format!("{} leads; run this on its machine, or give --auth and --admin", leader.name());
    // Without a credential the admin port would only refuse, so say where to run the command instead.
    ensure!(query.local.is_none() || login.auth.is_some() || login.sasl.is_some(), advice);
    let host = Host { name: leader.host.clone().context(advice)?.name, port: USUAL_ADMIN_PORT };
    let scheme = if login.tls.is_some() { "https" } else { "http" };
    AdminClient::new(&http::parse_url(&format!("{scheme}://{host}")).map_err(anyhow::Error::msg)?, login)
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
        let has_settled =
            status.serving() >= before.serving() && status.members.len() <= before.members.len();
        let old_follows = status.members.iter().any(|row| row.id == old.id && row.state == "follower");
        match status.leader().filter(|new| new.address != old.address) {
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
