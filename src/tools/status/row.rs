//! What is known of one server.

use proto::Zxid;
use proto::membership::Membership;

use crate::admin::{AdminPort, Leadership, ServerSummary};
use crate::client::Host;
use crate::terminal::text;

#[derive(Clone, Default, serde::Serialize)]
pub(super) struct MemberRow {
    pub id: Option<i64>,
    pub address: Option<String>,
    pub voter: Option<bool>,
    /// A mode, or `not serving`, `unreachable` or `unknown`.
    pub state: String,
    /// Why the member cannot join its ensemble, and what the operator should do.
    pub trouble: Option<String>,
    pub zxid: Option<String>,
    /// Txns behind the leader.
    pub lag: Option<i64>,
    pub znodes: Option<u64>,
    pub connections: Option<u64>,
    pub outstanding: Option<u64>,
    pub avg_latency_ms: Option<f64>,
    pub watches: Option<u64>,
    pub version: Option<String>,
    #[serde(skip)]
    pub host: Option<Host>,
    #[serde(skip)]
    pub notes: Vec<String>,
    #[serde(skip)]
    pub members: KnownMembers,
    /// Only a ringkeeper gives this field and those below.
    #[serde(skip)]
    pub process: Option<String>,
    #[serde(skip)]
    pub leadership: Option<Leadership>,
    #[serde(skip)]
    pub admin_port: Option<AdminPort>,
}

/// What a server says of its ensemble.
#[derive(Clone, Default)]
pub(super) enum KnownMembers {
    #[default]
    NoAnswer,
    Standalone,
    /// Only a session could read them.
    Withheld,
    Unknown(String),
    Listed(Membership),
}

impl KnownMembers {
    pub fn parse(lines: &str) -> Self {
        if lines.trim().is_empty() {
            return Self::Withheld;
        }
        Membership::parse(lines).map_or_else(|error| Self::Unknown(error.to_string()), Self::Listed)
    }

    pub fn listed(&self) -> Option<&Membership> {
        if let Self::Listed(membership) = self { Some(membership) } else { None }
    }

    pub fn why_unknown(&self) -> Option<&str> {
        match self {
            Self::NoAnswer => Some("it does not answer"),
            Self::Withheld => {
                Some("only clients that log in may see them; add conf to 4lw.commands.whitelist")
            }
            Self::Unknown(reason) => Some(reason),
            Self::Standalone | Self::Listed(_) => None,
        }
    }
}

impl MemberRow {
    pub fn at(host: Option<Host>) -> Self {
        Self { address: host.as_ref().map(Host::to_string), host, ..Self::default() }
    }

    pub fn with_summary(self, summary: ServerSummary) -> Self {
        let ServerSummary { id, trouble, serving, process, leadership, admin_port, .. } = summary;
        let members = id.map_or(KnownMembers::Standalone, |_| KnownMembers::parse(&summary.membership));
        let row = Self { id, members, process, leadership, admin_port, ..self };
        let Some(serving) = serving else { return row.not_serving(trouble) };
        Self {
            state: serving.mode,
            trouble,
            zxid: Some(serving.zxid),
            znodes: Some(serving.znodes),
            connections: Some(serving.connections),
            outstanding: Some(serving.outstanding),
            avg_latency_ms: Some(serving.avg_latency_ms),
            watches: Some(serving.watches),
            version: serving.version.split(',').next().map(String::from),
            ..row
        }
    }

    pub fn not_serving(self, trouble: Option<String>) -> Self {
        let guess = trouble.is_none().then(|| "it is starting, or has no quorum".into());
        Self { state: "not serving".into(), trouble, notes: Vec::from_iter(guess), ..self }
    }

    pub fn silent(self, state: &str, note: String) -> Self {
        Self { state: state.into(), notes: vec![note], ..self }
    }

    pub fn answers(&self) -> bool {
        !["unreachable", "unknown"].contains(&self.state.as_str())
    }

    pub fn serves(&self) -> bool {
        ["leader", "follower", "observer", "standalone"].contains(&self.state.as_str())
    }

    pub fn zxid(&self) -> Option<Zxid> {
        text::parse_zxid(self.zxid.as_ref()?).ok()
    }

    pub fn name(&self) -> String {
        self.id.map_or_else(|| self.place(), |id| format!("member {id}"))
    }

    pub fn place(&self) -> String {
        self.address.clone().unwrap_or("the local server".into())
    }
}
