//! Making the leader give way, and waiting for the next.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use proto::membership::Membership;

use super::{Row, Status, Survey};
use crate::client::Host;
use crate::tools::http::{
    Admin, {self},
};
use crate::tools::progress;

const USUAL_ADMIN_PORT: u16 = 8080;
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const REFUSED: &str = "the leader did not hand over";

/// Gives the status once another member leads. `control` is used if its server is the leader.
pub fn hand_over(
    survey: &Survey<'_>,
    successor: Option<i64>,
    admin_url: Option<&str>,
    control: Option<&Admin>,
) -> Result<Status> {
    let before = survey.take();
    let leader = before.leader().context("no member is known to lead; `ringkeeper status` says why")?;
    if successor.is_some() && successor == leader.id {
        return Ok(before);
    }
    let command = successor.map_or("hand_over".into(), |id| format!("hand_over?to={id}"));
    let is_leader = |local: &&Admin| {
        local.summary(survey.patience).is_ok_and(|summary| {
            summary.id == leader.id && Membership::parse(&summary.membership).ok() == before.membership
        })
    };
    match control.filter(|_| admin_url.is_none()).filter(is_leader) {
        Some(local) => local.post(&command).context(REFUSED)?,
        None => admin_port(survey, leader, admin_url)?.post(&command).context(REFUSED)?,
    };
    await_successor(survey, &before, leader, successor)
}

fn admin_port(survey: &Survey<'_>, leader: &Row, url: Option<&str>) -> Result<Admin> {
    let login = &survey.client.login;
    if let Some(url) = url {
        return Admin::new(url, login);
    }
    let advice = format!("{} leads; run this on its machine, or give --auth and --admin", leader.name());
    // Whoever relies on the control socket is better told where to go than refused by a port.
    ensure!(survey.local.is_none() || login.auth.is_some() || login.sasl.is_some(), advice);
    let host = Host { name: leader.host.clone().context(advice)?.name, port: USUAL_ADMIN_PORT };
    let scheme = if login.tls.is_some() { "https" } else { "http" };
    Admin::new(&http::parse_url(&format!("{scheme}://{host}")).map_err(anyhow::Error::msg)?, login)
}

fn await_successor(survey: &Survey<'_>, before: &Status, old: &Row, wanted: Option<i64>) -> Result<Status> {
    let (deadline, _spinner) = (Instant::now() + PATIENCE, progress::spinner("waiting for the new leader"));
    loop {
        let (now, is_late) = (survey.take(), Instant::now() > deadline);
        // A server that was asked for its id a moment too early is listed twice.
        let has_settled = now.serving() >= before.serving() && now.members.len() <= before.members.len();
        match now.leader().filter(|new| new.address != old.address) {
            Some(new) if is_late || has_settled => {
                let wrong = format!("{} leads now, not the member that was asked for", new.name());
                ensure!(wanted.is_none_or(|id| Some(id) == new.id), wrong);
                return Ok(now);
            }
            _ => ensure!(!is_late, "the leader agreed, but no other member was seen to lead in {PATIENCE:?}"),
        }
        thread::sleep(POLL_INTERVAL);
    }
}
