//! Finding an ensemble's members from the servers that the user named.

use std::thread;
use std::time::Duration;

use proto::membership::{Address, Member, Membership};

use super::probe::ServerProbe;
use super::report::EnsembleStatus;
use super::row::MemberRow;
use super::split::share_a_member;
use crate::client::{ConnectOptions, Host};
use crate::tools::admin_client::http::AdminClient;

/// Members are asked this many at a time.
const MAX_THREADS: usize = 64;

pub struct StatusQuery<'a> {
    pub client: &'a ConnectOptions,
    /// Where to start: these client ports, and the control socket of a server on this machine.
    pub hosts: Vec<Host>,
    pub local: Option<&'a AdminClient>,
    pub timeout: Duration,
}

/// Looks for the members of one ensemble.
struct MemberSearch<'a> {
    probe: ServerProbe<'a>,
    membership: &'a Membership,
    /// The named servers, without those that list other members.
    named: Vec<&'a MemberRow>,
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let batch = |items: &[T]| {
        thread::scope(|scope| {
            let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a panic ends the process"))
                .collect::<Vec<_>>()
        })
    };
    items.chunks(MAX_THREADS).flat_map(batch).collect()
}

fn peer_host(member: &Member) -> &str {
    &member.addresses[0].quorum.host
}

impl StatusQuery<'_> {
    pub fn ask_all(&self) -> EnsembleStatus {
        let probe = self.probe();
        let mut named = self.ask_named(|host| probe.examine_named(host));
        let first = named.iter().find_map(|row| row.members.listed());
        let is_ours = |listed: &&Membership| first.is_some_and(|first| share_a_member(listed, first));
        let lists = named.iter().filter_map(|row| row.members.listed()).filter(is_ours);
        let Some(membership) = lists.max_by_key(|membership| membership.version) else {
            for row in &mut named {
                let reason = row.members.why_unknown();
                row.notes.extend(reason.map(|reason| format!("its members are unknown: {reason}")));
            }
            return EnsembleStatus::of_some_members(self.with_others(Vec::new(), named));
        };
        let ours = named.iter().filter(|row| row.members.listed().is_none_or(|listed| is_ours(&listed)));
        let search = MemberSearch { probe, membership, named: ours.collect() };
        let found = in_parallel(&Vec::from_iter(membership.members()), |member| search.find(member));
        let (rows, namesakes): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let others = named.iter().cloned().chain(namesakes.into_iter().flatten());
        EnsembleStatus::new(self.with_others(rows, others), Some(membership.clone()))
    }

    pub fn ask_given_only(&self) -> EnsembleStatus {
        let named = self.ask_named(|host| self.probe().examine(host));
        EnsembleStatus::new(self.with_others(Vec::new(), named), None)
    }

    fn probe(&self) -> ServerProbe<'_> {
        ServerProbe { client: self.client, timeout: self.timeout }
    }

    fn ask_named(&self, examine: impl Fn(&Host) -> MemberRow + Sync) -> Vec<MemberRow> {
        let local = self.local.map(|local| self.probe().examine_local(local));
        local.into_iter().chain(in_parallel(&self.hosts, examine)).collect()
    }

    /// No server is dropped, and none is listed twice for having two names.
    fn with_others(
        &self,
        mut rows: Vec<MemberRow>,
        others: impl IntoIterator<Item = MemberRow>,
    ) -> Vec<MemberRow> {
        for other in others {
            if !rows.iter().any(|row| self.probe().is_same(row, &other)) {
                rows.push(other);
            }
        }
        rows
    }
}

impl MemberSearch<'_> {
    /// Also gives a server that has the same id as a named one, and is where the member's line says.
    fn find(&self, member: &Member) -> (MemberRow, Option<MemberRow>) {
        let id = Some(member.id.0);
        let (row, namesake) = match self.named.iter().find(|row| row.id == id) {
            Some(&given) => {
                // Two ensembles can have the same lines.
                let stated = self.stated(member).filter(|host| Some(host) != given.host.as_ref());
                let stated = stated.filter(|_| self.named.len() > 1).map(|host| self.examine(&host));
                (given.clone(), stated.filter(|row| row.id == id))
            }
            None => (self.look_for(member), None),
        };
        (MemberRow { id, voter: Some(member.is_voter()), ..row }, namesake)
    }

    fn examine(&self, host: &Host) -> MemberRow {
        let given = self.named.iter().find(|row| row.host.as_ref() == Some(host));
        given.map_or_else(|| self.probe.examine(host), |&row| row.clone())
    }

    /// The port in the member's line, if the line has one of the kind that this command speaks.
    fn stated(&self, member: &Member) -> Option<Host> {
        let address = if self.uses_tls() { &member.secure_client } else { &member.client };
        host_of(member, address.as_ref()?)
    }

    fn uses_tls(&self) -> bool {
        self.probe.client.tls().is_some()
    }

    fn look_for(&self, member: &Member) -> MemberRow {
        let row = match self.stated(member) {
            Some(host) => self.examine(&host),
            None => match self.at_usual_port(member) {
                Some(row) if row.answers() => row,
                assumed => {
                    let found = self.through_plain_port(member);
                    // A port that was assumed to have TLS says more than a plain one that is closed too.
                    let found = found.filter(|row| assumed.is_none() || row.state != "unreachable");
                    found.or(assumed).unwrap_or_else(|| self.without_a_port(member))
                }
            },
        };
        let is_foreign = row.members.listed().is_some_and(|theirs| !share_a_member(theirs, self.membership));
        match row.id.filter(|&id| id != member.id.0 && !is_foreign) {
            Some(other) => {
                let note = format!("{} is member {other}; add the right address to --servers", row.place());
                MemberRow::at(None).silent("unknown", note)
            }
            None => row,
        }
    }

    /// Members on hosts of their own usually have the same ports.
    fn at_usual_port(&self, member: &Member) -> Option<MemberRow> {
        let name = peer_host(member);
        let has_own_host = self.membership.members().filter(|other| peer_host(other) == name).count() == 1;
        let named = self.named.iter().filter(|row| row.id.is_some() && has_own_host);
        let port = named.filter_map(|row| row.host.as_ref()).next()?.port;
        let mut row = self.examine(&Host { name: name.into(), port });
        if row.id != Some(member.id.0) {
            row.notes.push(format!(
                "its server.{} line has no such client port, so {port} was assumed",
                member.id
            ));
        }
        Some(row)
    }

    /// Most lines give only the plain port, which can tell where the TLS port is, or take TLS itself.
    fn through_plain_port(&self, member: &Member) -> Option<MemberRow> {
        let plain = host_of(member, member.client.as_ref().filter(|_| self.uses_tls())?)?;
        if let Some(port) = self.probe.secure_port(&plain) {
            return Some(self.examine(&Host { port, ..plain }));
        }
        let row = self.examine(&plain);
        if row.answers() || !self.probe.answers_in_plain(&plain) {
            return Some(row);
        }
        let note = format!(
            "it runs, but {plain} takes no TLS and names no port that does; add its TLS port to --servers"
        );
        Some(MemberRow::at(None).silent("unknown", note))
    }

    fn without_a_port(&self, member: &Member) -> MemberRow {
        // Without a quorum the question is who is missing, which the election port can tell.
        let election = host_of(member, &member.addresses[0].election);
        if let Some(host) = election.filter(|_| !self.named.iter().any(|row| row.serves()))
            && let Err(error) = host.open(None, self.probe.timeout)
        {
            return MemberRow::at(None).silent("unreachable", format!("its election port, {host}: {error}"));
        }
        let note = match member.secure_client.as_ref().filter(|_| !self.uses_tls()) {
            Some(_) => format!("its server.{} line has only a TLS port; give --trust-store", member.id),
            None => format!("its server.{} line has no client port; add its address to --servers", member.id),
        };
        MemberRow::at(None).silent("unknown", note)
    }
}

/// `None` if the member names itself only by a wildcard, which here would mean this machine.
fn host_of(member: &Member, address: &Address) -> Option<Host> {
    Some(Host { name: address.host.clone(), port: address.port }.or_on(peer_host(member)))
        .filter(|host| !host.is_wildcard())
}
