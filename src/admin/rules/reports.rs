//! What `limit` and `kick` answer.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use shard::rules::{Ban, Limit, Network};

use crate::terminal::text;

#[derive(Serialize, Deserialize)]
pub struct LimitList {
    pub limits: Vec<Limit>,
}

#[derive(Serialize, Deserialize)]
pub struct BanList {
    pub bans: Vec<ShownBan>,
}

#[derive(Serialize, Deserialize)]
pub struct ShownBan {
    pub address: Network,
    pub until: String,
}

/// What a kick did on one member, or on all that reported.
#[derive(Default, Serialize, Deserialize)]
pub struct KickEffect {
    pub connections_closed: usize,
    /// The first of those from each member.
    pub connections: Vec<ClosedConnection>,
    #[serde(flatten)]
    pub ended: EndedSessions,
}

#[derive(Serialize, Deserialize)]
pub struct ClosedConnection {
    pub member: i64,
    pub address: SocketAddr,
    /// `None` if it was in its handshake.
    pub session: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct EndedSessions {
    pub sessions_ended: usize,
    pub ephemerals_deleted: usize,
    /// Those that were to end, and were still there when the time was up.
    pub sessions_left: usize,
}

#[derive(Serialize, Deserialize)]
pub struct KickReport {
    #[serde(flatten)]
    pub effect: KickEffect,
    pub ban: Option<ShownBan>,
    /// Members that may have connections of the target, and did not report.
    pub silent_members: Vec<i64>,
}

impl From<Ban> for ShownBan {
    fn from(ban: Ban) -> Self {
        Self { address: ban.address, until: text::time(ban.until_ms) }
    }
}

impl KickEffect {
    pub fn add(&mut self, mut other: Self) {
        self.connections_closed += other.connections_closed;
        self.connections.append(&mut other.connections);
        self.ended.sessions_ended += other.ended.sessions_ended;
        self.ended.ephemerals_deleted += other.ended.ephemerals_deleted;
        self.ended.sessions_left += other.ended.sessions_left;
    }

    pub fn is_nothing(&self) -> bool {
        self.connections_closed + self.ended.sessions_ended + self.ended.sessions_left == 0
    }
}

impl KickReport {
    pub fn is_complete(&self) -> bool {
        self.silent_members.is_empty() && self.effect.ended.sessions_left == 0
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn or_dash(figure: Option<impl ToString>) -> String {
    figure.map_or("-".into(), |figure| figure.to_string())
}

impl fmt::Display for LimitList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.limits.is_empty() {
            return f.write_str("There are no limits.");
        }
        let row = |limit: &Limit| {
            [
                limit.subject.to_string(),
                or_dash(limit.requests_per_second),
                or_dash(limit.bytes_per_second),
                or_dash(limit.watches),
                or_dash(limit.ephemerals),
            ]
        };
        let heading = ["SUBJECT", "REQUESTS/S", "BYTES/S", "WATCHES", "EPHEMERALS"];
        f.write_str(&text::table(heading, self.limits.iter().map(row)))
    }
}

impl fmt::Display for BanList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.bans.is_empty() {
            return f.write_str("No address is banned.");
        }
        let rows = self.bans.iter().map(|ban| [ban.address.to_string(), ban.until.clone()]);
        f.write_str(&text::table(["ADDRESS", "BANNED UNTIL"], rows))
    }
}

impl fmt::Display for KickReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let KickEffect { connections_closed, connections, ended } = &self.effect;
        if !connections.is_empty() {
            let row = |closed: &ClosedConnection| {
                [closed.member.to_string(), closed.address.to_string(), or_dash(closed.session.as_ref())]
            };
            writeln!(f, "{}", text::table(["MEMBER", "ADDRESS", "SESSION"], connections.iter().map(row)))?;
        }
        write!(f, "Closed {}.", counted(*connections_closed, "connection"))?;
        if ended.sessions_ended > 0 {
            let ephemerals = counted(ended.ephemerals_deleted, "ephemeral");
            write!(f, " Ended {}, with {ephemerals}.", counted(ended.sessions_ended, "session"))?;
        } else if *connections_closed > 0 && ended.sessions_left == 0 {
            write!(f, " No session was ended.")?;
        }
        if ended.sessions_left > 0 {
            write!(f, "\n{} did not end in time. Kick again.", counted(ended.sessions_left, "session"))?;
        }
        if let Some(ShownBan { address, until }) = &self.ban {
            write!(f, "\n{address} is banned until {}.", text::escape(until))?;
        }
        for member in &self.silent_members {
            write!(
                f,
                "\nMember {member} did not report, and may still have such connections. \
                 It is down, is behind, or runs a server that has no `kick`."
            )?;
        }
        Ok(())
    }
}
