//! Connections to other servers, as buffers and requests to whoever does the I/O.

use std::collections::BTreeMap;
use std::mem;

use proto::ServerId;
use proto::election::ReportDetail;
use proto::membership::{Address, Member};
use proto::time::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Election,
    Quorum,
    ObserverMaster,
}

#[derive(Debug)]
pub enum NetCommand {
    /// Looks the names up afresh, and connects to the first address that answers. `greeting` is
    /// sent before anything else, SASL included, and is not reported as sent.
    Dial { link: LinkId, addresses: Vec<Address>, greeting: Vec<u8> },
    /// May come before the link is connected.
    Send { link: LinkId, bytes: Vec<u8> },
    /// Closes once what was sent before has left, or soon after. No more is heard of the link.
    Close { link: LinkId },
    /// A reconfig has changed this server's own addresses.
    Rebind(Member),
    /// For whoever serves operators. It may be dropped.
    PassOn(ReportEvent),
}

#[derive(Debug)]
pub enum ReportEvent {
    /// Another member wants our report.
    Asked {
        link: LinkId,
        detail: ReportDetail,
    },
    Answered {
        from: ServerId,
        report: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkKind {
    /// Accepted on the election port, and not yet introduced.
    Unidentified {
        until: Moment,
    },
    Election(ServerId),
    /// Asks a server with a higher id to dial us.
    CallBack(ServerId),
    /// Accepted on the quorum port while we do not lead.
    Waiting {
        until: Moment,
    },
    Learner,
    Upstream,
}

impl LinkKind {
    /// When the link is closed, unless it has found another purpose. A learner that has skipped
    /// the election's final wait is not sent away just before ours ends at `wins_at`.
    pub fn expiry(self, wins_at: Option<Moment>) -> Moment {
        match self {
            Self::Unidentified { until } => until,
            Self::Waiting { until } => until.max(wins_at.unwrap_or_default()),
            _ => Moment::NEVER,
        }
    }
}

/// A learner is sent more only while less than this is on its way.
const WINDOW_BYTES: usize = 1 << 20;

pub(crate) struct Link {
    pub kind: LinkKind,
    pub is_dialling: bool,
    /// The start of a message whose end has not arrived.
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// Handed over for sending, and not yet reported as sent.
    pub sending: usize,
    /// All that has been reported so.
    pub sent: u64,
}

impl Link {
    pub fn unsent(&self) -> usize {
        self.sending + self.output.len()
    }

    pub fn has_room(&self) -> bool {
        self.unsent() < WINDOW_BYTES
    }
}

#[derive(Default)]
pub(crate) struct Links {
    open: BTreeMap<LinkId, Link>,
    last_id: u64,
    commands: Vec<NetCommand>,
}

impl Links {
    pub fn add(&mut self, kind: LinkKind) -> LinkId {
        self.last_id += 1;
        self.open.insert(
            LinkId(self.last_id),
            Link { kind, is_dialling: false, input: Vec::new(), output: Vec::new(), sending: 0, sent: 0 },
        );
        LinkId(self.last_id)
    }

    pub fn dial(&mut self, kind: LinkKind, addresses: Vec<Address>, greeting: Vec<u8>) -> LinkId {
        let link = self.add(kind);
        self.open_mut(link).is_dialling = true;
        self.commands.push(NetCommand::Dial { link, addresses, greeting });
        link
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn rebind(&mut self, own: Member) {
        self.commands.push(NetCommand::Rebind(own));
    }

    pub fn pass_on(&mut self, event: ReportEvent) {
        self.commands.push(NetCommand::PassOn(event));
    }

    pub fn take_commands(&mut self, commands: &mut Vec<NetCommand>) {
        commands.append(&mut self.commands);
    }

    pub fn get(&self, link: LinkId) -> Option<&Link> {
        self.open.get(&link)
    }

    pub fn get_mut(&mut self, link: LinkId) -> Option<&mut Link> {
        self.open.get_mut(&link)
    }

    /// For a link that its user knows to be open.
    pub fn open_mut(&mut self, link: LinkId) -> &mut Link {
        self.get_mut(link).expect("a link is forgotten by its user when it closes")
    }

    pub fn output(&mut self, link: LinkId) -> &mut Vec<u8> {
        &mut self.open_mut(link).output
    }

    pub fn kinds(&self) -> impl Iterator<Item = (LinkId, LinkKind)> {
        self.open.iter().map(|(&id, link)| (id, link.kind))
    }

    pub fn find(&self, kind: LinkKind) -> Option<LinkId> {
        self.kinds().find(|&(_, other)| other == kind).map(|(link, _)| link)
    }

    pub fn close(&mut self, link: LinkId) -> Option<LinkKind> {
        let Link { kind, output, .. } = self.open.remove(&link)?;
        if !output.is_empty() {
            self.commands.push(NetCommand::Send { link, bytes: output });
        }
        self.commands.push(NetCommand::Close { link });
        Some(kind)
    }

    pub fn close_where(&mut self, must_close: impl Fn(LinkKind) -> bool) {
        let closing: Vec<_> = self.kinds().filter(|&(_, kind)| must_close(kind)).collect();
        for (link, _) in closing {
            self.close(link);
        }
    }

    /// One send for all that each link has gathered.
    pub fn flush(&mut self) {
        for (&id, link) in self.open.iter_mut().filter(|(_, link)| !link.output.is_empty()) {
            link.sending += link.output.len();
            let next = Vec::with_capacity(link.output.len().min(WINDOW_BYTES / 16));
            self.commands.push(NetCommand::Send { link: id, bytes: mem::replace(&mut link.output, next) });
        }
    }
}
