//! Reading and changing the rules' znodes, through a session of the super user's.

use std::borrow::Cow;
use std::time::Duration;

use proto::write::{ANY_VERSION, Create, MultiHeader, Write};
use proto::{Acl, ErrorCode, Identity, OpCode, Perms};
use shard::rules::{Ban, Limit, Network, Rule, Subject};
use state::rules::RULES;
use state::tree::{Node, TreeView};

use super::reports::{BanList, LimitList};
use crate::client::{self, ZkClient, ZkRequest};
use crate::host::clock;
use crate::runtime::client_io::Inspector;

const LIMITS_MAX: usize = 256;
const BANS_MAX: usize = 1024;
/// A kick that is this old was left by a server that stopped.
const KICK_ABANDONED_MS: i64 = 60_000;
/// A change is tried again if another came between its reading and its writing.
const ATTEMPTS: usize = 20;
/// No permission for anybody leaves only the super user, on ZooKeeper too.
const CLOSED: &[Acl] = &[Acl { perms: Perms(0), who: Identity::ANYONE }];

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}, so the command may or may not have taken effect; give it again")]
    Session(#[from] client::Error),
}

/// The path of a rule's znode, and its new rule. `None` removes it.
pub(super) type Edit = (String, Option<Rule>);

pub struct RuleStore<'a> {
    client: Option<ZkClient>,
    shards: &'a Inspector,
}

fn path_of(kind: &str, name: &impl ToString) -> String {
    let name = String::from_iter(form_urlencoded::byte_serialize(name.to_string().as_bytes()));
    format!("{RULES}/{kind}-{name}")
}

pub(super) fn create<'a>(path: impl Into<Cow<'a, str>>, data: &'a [u8]) -> Write<'a> {
    let acl = CLOSED.into();
    Write::Create(Create {
        opcode: OpCode::Create,
        path: path.into(),
        data: Some(data),
        acl,
        flags: 0,
        ttl_ms: -1,
    })
}

fn limits_in(view: &TreeView) -> impl Iterator<Item = Limit> {
    Rule::all_in(view)
        .filter_map(|(_, rule)| if let Ok(Rule::Limit(limit)) = rule { Some(limit) } else { None })
}

fn bans_in(view: &TreeView) -> impl Iterator<Item = Ban> {
    let bans = Rule::all_in(view)
        .filter_map(|(_, rule)| if let Ok(Rule::Ban(ban)) = rule { Some(ban) } else { None });
    bans.filter(|ban| ban.until_ms > clock::wall_ms())
}

/// A later ban of an address takes the place of an earlier one.
pub(super) fn add_ban(view: &TreeView, ban: Ban) -> Result<Edit, RuleError> {
    if bans_in(view).filter(|other| other.address != ban.address).count() >= BANS_MAX {
        return Err(RuleError::Invalid(format!(
            "there are {BANS_MAX} bans already; lift some, and ban a network"
        )));
    }
    Ok((path_of("ban", &ban.address), Some(Rule::Ban(ban))))
}

pub(super) fn ban_for(address: Network, time: Duration) -> Ban {
    let time_ms = i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
    Ban { address, until_ms: clock::wall_ms().saturating_add(time_ms) }
}

impl<'a> RuleStore<'a> {
    pub fn new(client: ZkClient, shards: &'a Inspector) -> Self {
        Self { client: Some(client), shards }
    }

    fn client(&mut self) -> &mut ZkClient {
        self.client.as_mut().expect("only `drop` takes it")
    }

    /// The tree, with all that any member has acknowledged.
    pub(super) fn read(&mut self) -> Result<TreeView, RuleError> {
        self.client().sync("/")?;
        Ok(self.shards.view().expect("a session was admitted"))
    }

    /// No two commands that run at once have the same.
    pub(super) fn kick_path(&mut self) -> String {
        path_of("kick", &self.client().session().id)
    }

    pub fn limits(&mut self) -> Result<LimitList, RuleError> {
        let mut limits = Vec::from_iter(limits_in(&self.read()?));
        limits.sort_by(|a, b| a.subject.cmp(&b.subject));
        Ok(LimitList { limits })
    }

    pub fn bans(&mut self) -> Result<BanList, RuleError> {
        let mut bans = Vec::from_iter(bans_in(&self.read()?));
        bans.sort_by_key(|ban| ban.address);
        Ok(BanList { bans: bans.into_iter().map(Into::into).collect() })
    }

    /// `edit` is given the subject's limit, which may be empty. An empty one is not kept.
    pub fn change_limit(
        &mut self,
        subject: &Subject,
        edit: impl Fn(&mut Limit) -> Result<(), RuleError>,
    ) -> Result<(), RuleError> {
        self.change(|view| {
            let (own, others): (Vec<_>, Vec<_>) =
                limits_in(view).partition(|limit| limit.subject == *subject);
            let mut limit = own.into_iter().next().unwrap_or_else(|| Limit::new(subject.clone()));
            edit(&mut limit)?;
            if others.len() >= LIMITS_MAX && !limit.is_empty() {
                return Err(RuleError::Invalid(format!("there are {LIMITS_MAX} limits already; lift some")));
            }
            Ok(vec![(path_of("limit", subject), (!limit.is_empty()).then_some(Rule::Limit(limit)))])
        })
    }

    pub fn lift_ban(&mut self, address: Network) -> Result<(), RuleError> {
        self.change(|view| match bans_in(view).any(|ban| ban.address == address) {
            true => Ok(vec![(path_of("ban", &address), None)]),
            false => Err(RuleError::NotFound(format!(
                "there is no ban of {address}; see `ringkeeper kick --list`"
            ))),
        })
    }

    /// Makes the edits in one txn, which also removes the rules that have run out.
    pub(super) fn change(
        &mut self,
        plan: impl Fn(&TreeView) -> Result<Vec<Edit>, RuleError>,
    ) -> Result<(), RuleError> {
        use ErrorCode::{BadVersion, NoNode, NodeExists, NotEmpty};
        for _ in 0..ATTEMPTS {
            let view = self.read()?;
            let mut edits = plan(&view)?;
            let outdated = Rule::all_in(&view)
                .filter(|(node, rule)| rule.as_ref().is_ok_and(|rule| has_run_out(*node, rule)));
            for (node, _) in outdated {
                if edits.iter().all(|(path, _)| path != node.path()) {
                    edits.push((node.path().into(), None));
                }
            }
            let encoded =
                Vec::from_iter(edits.into_iter().map(|(path, rule)| (path, rule.as_ref().map(Rule::encode))));
            match self.multi(writes_for(&view, &encoded)) {
                Err(client::Error::Refused(BadVersion | NoNode | NodeExists | NotEmpty)) => {}
                outcome => return Ok(outcome?),
            }
        }
        Err(RuleError::Invalid("other commands kept changing the rules; give this one again".into()))
    }

    fn multi(&mut self, writes: Vec<Write<'_>>) -> Result<(), client::Error> {
        let error = self.client().call(&ZkRequest::Write(Write::Multi(writes)), |results| {
            loop {
                let header = MultiHeader::decode(results)?;
                if header.done || header.code != OpCode::Error as i32 {
                    return Ok(None);
                } else if results.i32()? != 0 {
                    return Ok(Some(ErrorCode::from_code(header.err).unwrap_or(ErrorCode::SystemError)));
                }
            }
        })?;
        error.map_or(Ok(()), |error| Err(client::Error::Refused(error)))
    }
}

impl Drop for RuleStore<'_> {
    fn drop(&mut self) {
        // A session that cannot be closed expires.
        self.client.take().map(ZkClient::close);
    }
}

fn has_run_out(node: Node<'_>, rule: &Rule) -> bool {
    match rule {
        Rule::Limit(_) => false,
        Rule::Ban(ban) => ban.until_ms <= clock::wall_ms(),
        Rule::Kick(_) => clock::wall_ms() - node.stat().ctime > KICK_ABANDONED_MS,
    }
}

/// [`RULES`] itself comes with the first rule, and goes with the last.
fn writes_for<'a>(view: &'a TreeView, edits: &'a [(String, Option<Vec<u8>>)]) -> Vec<Write<'a>> {
    let mut writes = Vec::new();
    let top = view.get(RULES).map(Node::stat);
    let mut rules = top.map_or(0, |top| top.num_children);
    if top.is_none() {
        writes.push(create(RULES, b""));
    }
    for (path, data) in edits {
        match (view.get(path), data) {
            (Some(old), Some(data)) => writes.push(Write::SetData {
                path: path.into(),
                data: Some(data),
                version: old.stat().version,
            }),
            (None, Some(data)) => {
                rules += 1;
                writes.push(create(path, data));
            }
            (Some(_), None) => {
                rules -= 1;
                let nodes = Vec::from_iter(view.subtree(path)).into_iter().rev();
                writes.extend(
                    nodes
                        .map(|node| Write::Delete { path: node.path().into(), version: node.stat().version }),
                );
            }
            (None, None) => {}
        }
    }
    if rules == 0 {
        writes.push(Write::Delete { path: RULES.into(), version: ANY_VERSION });
    }
    writes
}
