//! The reply of `/commands/ensemble`.

use proto::ServerId;
use proto::election::ReportDetail;
use serde::Serialize;

use super::evidence::Evidence;
use super::health::{self, Verdict};
use super::members::{self, MemberView};
use super::open_write::{self, OpenWriteView};
use crate::admin::monitor::Monitor;
use crate::admin::traffic::{Kinds, Latency, Traffic};

#[derive(Clone, Debug, Serialize)]
pub struct EnsembleView {
    /// The member whose view this is.
    pub id: i64,
    pub leader: Option<i64>,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub members: Vec<MemberView>,
    pub open_write: Option<OpenWriteView>,
    pub load: Load,
    /// `None` for a caller who may not read listings.
    pub traffic: Option<Traffic>,
    /// The members whose clients `traffic` lacks or, without that, `load` does.
    pub without_traffic: Vec<i64>,
}

/// The part of the traffic that names nobody.
#[derive(Clone, Debug, Serialize)]
pub struct Load {
    pub kinds: Kinds,
    pub read_latency: Latency,
    pub write_latency: Latency,
}

impl EnsembleView {
    /// Takes a second, if a member does not answer.
    pub fn take(monitor: &Monitor, may_list: bool) -> Self {
        let detail = if may_list { ReportDetail::Listings } else { ReportDetail::Counts };
        Self::of(Evidence::gather(monitor, detail), may_list)
    }

    pub(super) fn of(evidence: Evidence, may_list: bool) -> Self {
        let members = members::all(&evidence);
        let open_write = open_write::oldest(&evidence, &members);
        let verdict = health::judge(&evidence, &members, open_write.as_ref());
        let leader = evidence.leader();
        let has_traffic =
            |id: &i64| evidence.reports.get(id).is_some_and(|report| report.has_listings || !may_list);
        let without_traffic = members.iter().map(|member| member.id).filter(|id| !has_traffic(id)).collect();
        let traffic =
            Traffic::merge(evidence.reports.into_iter().map(|(id, report)| (ServerId(id), report.traffic)));
        let quantiles = |latency: &Latency| Latency { spread: Vec::new(), ..*latency };
        let load = Load {
            kinds: traffic.kinds,
            read_latency: quantiles(&traffic.read_latency),
            write_latency: quantiles(&traffic.write_latency),
        };
        let traffic = may_list.then_some(traffic);
        Self { id: evidence.own, leader, verdict, members, open_write, load, traffic, without_traffic }
    }
}
