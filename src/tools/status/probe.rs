//! Asking one server what it is, and how it is.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use proto::membership::Membership;
use state::tree::path::CONFIG;

use super::row::{KnownMembers, MemberRow};
use crate::admin::{SUMMARY_WORD, ServerSummary};
use crate::client::{ClientSession, ConnectOptions, Error, Host, ZkClient};
use crate::tools::admin_client::http::AdminClient;

#[derive(Clone, Copy)]
pub(super) struct ServerProbe<'a> {
    pub client: &'a ConnectOptions,
    pub timeout: Duration,
}

fn fields(answer: &str, separator: char) -> BTreeMap<&str, &str> {
    answer
        .lines()
        .filter_map(|line| line.split_once(separator))
        .map(|(key, value)| (key, value.trim()))
        .collect()
}

impl ServerProbe<'_> {
    /// Sends only four-letter words.
    pub fn examine(&self, host: &Host) -> MemberRow {
        let row = MemberRow::at(Some(host.clone()));
        let answer = match self.client.ask(host, "srvr", self.timeout) {
            Ok(answer) => answer,
            // Closing with our word unread resets the connection.
            Err(Error::Closed) => String::new(),
            Err(error @ Error::TimedOut) => {
                return row.silent(
                    "unreachable",
                    format!("{error}; it is stalled or cut off, or this is no client port"),
                );
            }
            Err(error) => return row.silent("unreachable", error.to_string()),
        };
        let is_serving = !answer.contains("not currently serving");
        // ZooKeeper logs a warning for a word that it does not know.
        if (!is_serving || answer.contains("-ringkeeper-"))
            && let Some(summary) = self.summary(host)
        {
            return row.with_summary(summary);
        }
        if !is_serving {
            let reason = "it does not list them without a quorum; name each member in --servers";
            return MemberRow { members: KnownMembers::Unknown(reason.into()), ..row.not_serving(None) };
        }
        if !answer.contains("Mode: ") {
            return row.silent("unknown", self.client.explain_silence().into());
        }
        self.with_conf(host, self.with_figures(host, &answer, row))
    }

    /// As `examine`, but opens a session if no word lists the members.
    pub fn examine_named(&self, host: &Host) -> MemberRow {
        let row = self.examine(host);
        if !row.serves() || !matches!(row.members, KnownMembers::Withheld) {
            return row;
        }
        match self.read_config_znode(host) {
            // The session has moved the zxid on.
            Ok((id, members)) => MemberRow { id: Some(id), members, ..self.examine(host) },
            Err(error) => {
                let reason = format!("`conf` is not answered, and {CONFIG} cannot be read: {error}");
                MemberRow { members: KnownMembers::Unknown(reason), ..row }
            }
        }
    }

    pub fn examine_local(&self, local: &AdminClient) -> MemberRow {
        match local.summary(self.timeout) {
            Ok(summary) => MemberRow::at(self.local_host(&summary)).with_summary(summary),
            Err(error) => MemberRow::at(None).silent("unreachable", format!("{error:#}")),
        }
    }

    /// The client port that this command would use.
    fn local_host(&self, summary: &ServerSummary) -> Option<Host> {
        let membership = Membership::parse(&summary.membership).ok();
        let mut members = membership.iter().flat_map(Membership::members);
        let own = members.find(|member| Some(member.id.0) == summary.id);
        let name = own.map_or("localhost", |own| &own.addresses[0].quorum.host);
        if self.client.tls().is_some() {
            return summary.secure_port.map(|port| Host { name: name.into(), port });
        }
        Some(summary.client_address.as_ref()?.parse::<Host>().ok()?.or_on(name))
    }

    /// Asks a plain port. No credential is sent, and the TLS port must still prove its name.
    pub fn secure_port(&self, plain: &Host) -> Option<u16> {
        let client = &ConnectOptions::new(plain.clone().into());
        let conf = client.ask(plain, "conf", self.timeout).ok()?;
        match fields(&conf, '=').get("secureClientPort") {
            Some(port) => port.parse().ok(),
            None => ServerProbe { client, ..*self }.summary(plain)?.secure_port,
        }
    }

    pub fn answers_in_plain(&self, host: &Host) -> bool {
        let client = &ConnectOptions::new(host.clone().into());
        client.ask(host, "srvr", self.timeout).is_ok_and(|answer| !answer.is_empty())
    }

    /// Whether two addresses lead to one process.
    pub fn is_same(&self, one: &MemberRow, other: &MemberRow) -> bool {
        if let (Some(one), Some(other)) = (&one.process, &other.process) {
            return one == other;
        }
        let (Some(here), Some(there)) = (&one.host, &other.host) else { return false };
        let may_be =
            one.serves() && one.state == other.state && one.id.zip(other.id).is_none_or(|(a, b)| a == b);
        here == there || may_be && self.share_a_counter(here, there)
    }

    /// ZooKeeper has no id for a process, but counts each word among the packets that it has received.
    fn share_a_counter(&self, one: &Host, other: &Host) -> bool {
        let received = |host| {
            let answer = self.client.ask(host, "srvr", self.timeout).ok()?;
            fields(&answer, ':').get("Received")?.parse::<u64>().ok()
        };
        // Once for each order, since the counters of two idle servers can fit one order by chance.
        [[one, other, one], [other, one, other]].into_iter().all(|hosts| {
            matches!(hosts.map(received), [Some(first), Some(second), Some(third)] if first < second && second < third)
        })
    }

    fn summary(&self, host: &Host) -> Option<ServerSummary> {
        serde_json::from_str(&self.client.ask(host, SUMMARY_WORD, self.timeout).ok()?).ok()
    }

    fn with_figures(&self, host: &Host, srvr: &str, row: MemberRow) -> MemberRow {
        let srvr = fields(srvr, ':');
        let number = |key| srvr.get(key)?.parse().ok();
        let mntr = self.client.ask(host, "mntr", self.timeout).unwrap_or_default();
        let watches = fields(&mntr, '\t').get("zk_watch_count").and_then(|count| count.parse::<f64>().ok());
        MemberRow {
            state: srvr.get("Mode").unwrap_or(&"unknown").to_string(),
            zxid: srvr.get("Zxid").map(|zxid| zxid.to_string()),
            znodes: number("Node count"),
            connections: number("Connections"),
            outstanding: number("Outstanding"),
            avg_latency_ms: srvr
                .get("Latency min/avg/max")
                .and_then(|all| all.split('/').nth(1)?.parse().ok()),
            watches: watches.map(|count| count as u64),
            version: srvr
                .get("Zookeeper version")
                .and_then(|version| version.split(',').next())
                .map(String::from),
            notes: Vec::from_iter(
                watches
                    .is_none()
                    .then(|| "its watches are unknown: add mntr to 4lw.commands.whitelist".into()),
            ),
            ..row
        }
    }

    fn with_conf(&self, host: &Host, row: MemberRow) -> MemberRow {
        if row.state == "standalone" {
            return MemberRow { members: KnownMembers::Standalone, ..row };
        }
        let answer = self.client.ask(host, "conf", self.timeout).unwrap_or_default();
        let Some(id) = fields(&answer, '=').get("serverId").and_then(|id| id.parse().ok()) else {
            return MemberRow { members: KnownMembers::Withheld, ..row };
        };
        let members = match answer.split_once("membership: \n") {
            Some((_, lines)) => KnownMembers::parse(lines),
            None if row.serves() => KnownMembers::Unknown(
                "ZooKeeper 3.4 does not list them; also name a member that runs ringkeeper".into(),
            ),
            None => KnownMembers::Unknown("it does not list them while it is read-only".into()),
        };
        MemberRow { id: Some(id), members, ..row }
    }

    /// Returns the server's id too. A session id begins with the low byte of its server's id.
    fn read_config_znode(&self, host: &Host) -> Result<(i64, KnownMembers)> {
        let options = self.client.with_servers(host.clone().into());
        let mut client = ZkClient::connect(&options, 0, &ClientSession::request(self.timeout), self.timeout)?;
        let low_byte = client.session().id.0 >> 56 & 0xFF;
        let read = client.get(CONFIG, false);
        client.close()?;
        let members = KnownMembers::parse(&String::from_utf8_lossy(&read?.0.unwrap_or_default()));
        let ids = members.listed().into_iter().flat_map(Membership::members);
        let id = ids.map(|member| member.id.0).find(|id| id & 0xFF == low_byte);
        Ok((id.unwrap_or(low_byte), members))
    }
}
