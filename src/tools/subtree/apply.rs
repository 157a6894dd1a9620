//! Writing a subtree into a serving ensemble, for `import` and `undelete`.
//!
//! Each attempt compares first and writes only what is lacking, so an interruption does no harm.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail};
use proto::write::{ANY_VERSION, Write};
use proto::{ErrorCode, Identity, Perms, Stat};

use super::endpoint::{Endpoint, Raced, is_lost, refusal};
use super::loaded::Subtree;
use super::plan::ImportPlan;
use super::requests;
use super::requests::UnfinishedMark;
use super::survey::{Found, Present, counter_gaps, survey};
use crate::client::{Error, ZkClient, ZkRequest};
use crate::export_file::{Znode, ZnodeKind};
use crate::terminal::{progress, text};

/// The default `jute.maxbuffer`, less room for the mark.
const USUAL_REQUEST_BYTES: usize = 0xF_FFFF - 1024;
/// No server refuses a request for its size below this.
const SMALL_REQUEST_BYTES: usize = 32 << 10;
/// Its parent does not exist. A server checks a create's ACL and kind first, and then says that.
const PROBE_PATH: &str = "/zookeeper/ringkeeper-import/probe";
const NO_SUCH_VERSION: i32 = -2;
/// Raising counters by more than this, one step at a time, is worth a word in the plan.
const MANY_STEPS: u64 = 100_000;

#[derive(Clone, Copy)]
pub struct ImportOptions {
    pub overwrites: bool,
    pub raises_counters: bool,
}

pub struct Importer<'a> {
    subtree: &'a Subtree,
    endpoint: &'a Endpoint,
    options: ImportOptions,
    mark: UnfinishedMark,
    /// For each znode, whether it is created with the mark.
    is_marked: Vec<bool>,
    /// A znode whose create is longer gets its data by a second request.
    longest_create: usize,
}

impl<'a> Importer<'a> {
    pub fn new(subtree: &'a Subtree, endpoint: &'a Endpoint, options: ImportOptions) -> Self {
        let znodes = &subtree.znodes;
        let longest_create =
            znodes.iter().map(requests::set_data_bytes).fold(USUAL_REQUEST_BYTES, usize::max);
        let mut is_marked =
            Vec::from_iter(znodes.iter().map(|znode| requests::create_bytes(znode) > longest_create));
        if matches!(endpoint, Endpoint::Clients(_)) {
            let with_counter = (0..znodes.len()).filter(|&index| znodes[index].next_sequence > 0);
            for index in subtree.parents.iter().flatten().copied().chain(with_counter) {
                is_marked[index] |= !lets_anyone_fill(&znodes[index]);
            }
        }
        Self {
            subtree,
            endpoint,
            options,
            mark: UnfinishedMark::new(&subtree.secret()),
            is_marked,
            longest_create,
        }
    }

    /// Changes nothing, and fails if the ensemble would refuse one of the znodes.
    pub fn plan(&self) -> Result<ImportPlan<'a>> {
        let _spinner = progress::spinner("comparing");
        self.endpoint.persevere(false, |session, _| {
            let found = self.survey(session)?;
            self.probe_acls(&found, session)?;
            self.probe_size(&found, session)?;
            let gaps = self.counter_gaps(&found);
            let mut plan = ImportPlan::new(self.subtree, found, &gaps, |_, _| self.options.overwrites);
            let steps: u64 = gaps.iter().copied().map(u64::from).sum();
            if steps > MANY_STEPS && matches!(self.endpoint, Endpoint::Clients(_)) {
                plan.notes.push(format!(
                    "Raising the counters may take {steps} creates and deletes; --no-counters leaves that out."
                ));
            }
            plan.notes.extend(self.advice_on_other_import(&plan.found));
            Ok(plan)
        })
    }

    /// Overwrites only what `plan` has shown, and only if nobody has written it since.
    pub fn apply(&self, plan: &mut ImportPlan<'a>) -> Result<()> {
        let shown = &plan.found;
        let overwrites = |index: usize, now: &Present| {
            let is_as_shown = |then: &Present| {
                (!now.data_differs || now.stat.mzxid == then.stat.mzxid)
                    && (!now.acl_differs
                        || (now.stat.czxid, now.stat.aversion) == (then.stat.czxid, then.stat.aversion))
            };
            self.options.overwrites
                && index >= self.subtree.top
                && matches!(&shown[index], Found::Present(then) if is_as_shown(then))
        };
        let mut least_left = u64::MAX;
        let last = self.endpoint.persevere(true, |session, has_advanced| {
            let mut found = self.survey(session)?;
            let gaps = self.counter_gaps(&found);
            // A znode that we have created may be closed to us.
            for (now, then) in found.iter_mut().zip(shown) {
                if (*now, *then) == (Found::Unreadable, Found::Missing) {
                    *now = Found::Present(Present {
                        stat: Stat::default(),
                        data_differs: false,
                        acl_differs: false,
                        is_unfinished: false,
                        is_of_other_import: false,
                    });
                }
            }
            let rest = ImportPlan::new(self.subtree, found, &gaps, overwrites);
            let left = rest.writes() as u64 + gaps.iter().copied().map(u64::from).sum::<u64>();
            *has_advanced = left < least_left;
            least_left = least_left.min(left);
            self.write("creating", || self.creations(&rest.found), session)?;
            // Only now: where a create has failed, the znode is another client's.
            self.write("writing data", || self.new_data(&rest.found, &overwrites), session)?;
            self.raise_counters(&gaps, session)?;
            self.write("setting ACLs", || self.final_acls(&rest.found, &overwrites), session).map(|()| rest)
        });
        let last = last.map_err(|error| {
            let is_denied = matches!(error.downcast_ref(), Some(Error::Refused(ErrorCode::NoAuth)));
            match self.advice_on_other_import(shown).filter(|_| is_denied) {
                Some(advice) => anyhow!("only a part may be written: {error:#}. {advice}"),
                None => error.context(format!("only a part may be written; {}", self.how_to_go_on())),
            }
        })?;
        plan.settle(last);
        Ok(())
    }

    /// `--as-of '10m ago'` or a new export would give other content, which does not open our marked znodes.
    fn how_to_go_on(&self) -> String {
        let again = "run the same command again to go on";
        match &self.subtree.header.zxid {
            _ if !self.is_marked.contains(&true) => again.into(),
            Some(zxid) => format!("{again}, with the same file or with --as-of {}", text::escape(zxid)),
            None => format!("{again}, with the same file"),
        }
    }

    /// A client cannot read the ACL of a znode that is closed to it, and so cannot be sure of the cause.
    fn advice_on_other_import(&self, found: &[Found]) -> Option<String> {
        let is_suspect = |&index: &usize| match found[index] {
            Found::Present(present) => present.is_of_other_import,
            found => found == Found::Unreadable && self.is_marked[index],
        };
        let path = &self.subtree.znodes[(0..found.len()).find(is_suspect)?].path;
        Some(format!(
            "If an interrupted import or undelete left {path} unfinished, only the same content can finish it: \
             repeat that command with its file, or with --as-of and the zxid of its plan. To put this content there \
             instead, give --overwrite as the super user, by --config, --admin or --auth."
        ))
    }

    fn survey(&self, session: &mut ZkClient) -> Result<Vec<Found>> {
        if matches!(self.endpoint, Endpoint::Clients(_)) && self.is_marked.contains(&true) {
            session.call(&ZkRequest::Auth(&self.mark.credential), |_| Ok(())).context(
                "cannot log in by the digest scheme, which is needed to fill znodes that have a closed ACL",
            )?;
        }
        survey(self.subtree, &self.mark, session)
    }

    fn counter_gaps(&self, found: &[Found]) -> Vec<u32> {
        if self.options.raises_counters { counter_gaps(self.subtree, found) } else { Vec::new() }
    }

    fn to_be_written(&self, found: &[Found]) -> impl Iterator<Item = &'a Znode> {
        let is_written = |found: &Found| match found {
            Found::Present(it) => {
                it.is_unfinished || self.options.overwrites && (it.data_differs || it.acl_differs)
            }
            found => *found == Found::Missing,
        };
        self.subtree
            .znodes
            .iter()
            .zip(found)
            .filter(move |(_, found)| is_written(found))
            .map(|(znode, _)| znode)
    }

    fn probe_acls(&self, found: &[Found], session: &mut ZkClient) -> Result<()> {
        let mut seen = HashSet::from([(proto::Acl::OPEN, std::mem::discriminant(&ZnodeKind::Persistent))]);
        let distinct = self
            .to_be_written(found)
            .filter(|znode| seen.insert((&znode.acl, std::mem::discriminant(&znode.kind))));
        let probe = |znode: &Znode| {
            ZkRequest::Write(requests::create(PROBE_PATH, None, znode.acl.clone(), znode.kind))
        };
        session.exchange(distinct.map(|znode| (znode, probe(znode))), |Znode { path, acl, kind, .. }, reply| {
            match (reply, kind) {
                (Err(ErrorCode::InvalidAcl), _) => {
                    let schemes = Vec::from_iter(acl.iter().map(|entry| text::escape(&entry.who.scheme)));
                    bail!(
                        "the server refuses the ACL of {path}, whose schemes are {}: an id is malformed, or a scheme needs its authProvider setting there",
                        schemes.join(", ")
                    )
                }
                (Err(ErrorCode::Unimplemented), ZnodeKind::Ttl { .. }) => {
                    bail!("{path} has a TTL, which needs extendedTypesEnabled=true on the server")
                }
                (Err(ErrorCode::Unimplemented), _) => bail!("{path} is a container, and the server has none"),
                _ => Ok(()),
            }
        })
    }

    fn probe_size(&self, found: &[Found], session: &mut ZkClient) -> Result<()> {
        let largest = self.to_be_written(found).max_by_key(|znode| requests::set_data_bytes(znode));
        let Some(znode) = largest.filter(|znode| requests::set_data_bytes(znode) > SMALL_REQUEST_BYTES)
        else {
            return Ok(());
        };
        match session.call(&requests::set_data(znode, NO_SUCH_VERSION), |_| Ok(())) {
            Err(error @ (Error::Closed | Error::Refused(ErrorCode::BadArguments))) => Err(anyhow!(error)
                .context(format!(
                    "{} needs a request of {} bytes; raise jute.maxbuffer on the servers",
                    znode.path,
                    requests::set_data_bytes(znode)
                ))),
            _ => Ok(()),
        }
    }

    fn is_split(&self, znode: &Znode) -> bool {
        requests::create_bytes(znode) > self.longest_create
    }

    fn creations(&self, found: &[Found]) -> impl Iterator<Item = (&'a Znode, ZkRequest<'a>)> {
        let missing =
            self.subtree.znodes.iter().enumerate().filter(|&(index, _)| found[index] == Found::Missing);
        missing.map(|(index, znode)| {
            let acl = if self.is_marked[index] { self.mark.added_to(&znode.acl) } else { znode.acl.clone() };
            let data = znode.data.as_deref().filter(|_| !self.is_split(znode));
            (znode, ZkRequest::Write(requests::create(&*znode.path, data, acl, znode.kind)))
        })
    }

    fn new_data(
        &self,
        found: &[Found],
        overwrites: &impl Fn(usize, &Present) -> bool,
    ) -> impl Iterator<Item = (&'a Znode, ZkRequest<'a>)> {
        self.subtree.znodes.iter().enumerate().filter_map(move |(index, znode)| {
            let version = match &found[index] {
                Found::Missing if self.is_split(znode) => 0,
                Found::Present(it)
                    if it.data_differs
                        && (it.is_unfinished && it.stat.version == 0 || overwrites(index, it)) =>
                {
                    it.stat.version
                }
                _ => return None,
            };
            Some((znode, requests::set_data(znode, version)))
        })
    }

    /// Children come first, so that every unfinished znode stays within reach.
    fn final_acls(
        &self,
        found: &[Found],
        overwrites: &impl Fn(usize, &Present) -> bool,
    ) -> impl Iterator<Item = (&'a Znode, ZkRequest<'a>)> {
        self.subtree.znodes.iter().enumerate().rev().filter_map(move |(index, znode)| {
            let version = match &found[index] {
                Found::Missing if self.is_marked[index] => ANY_VERSION,
                Found::Present(it) if it.is_unfinished || it.acl_differs && overwrites(index, it) => {
                    it.stat.aversion
                }
                _ => return None,
            };
            let set_acl = Write::SetAcl { path: znode.path.as_str().into(), acl: znode.acl.clone(), version };
            Some((znode, ZkRequest::Write(set_acl)))
        })
    }

    fn write<Requests: Iterator<Item = (&'a Znode, ZkRequest<'a>)>>(
        &self,
        doing: &'static str,
        requests: impl Fn() -> Requests,
        session: &mut ZkClient,
    ) -> Result<()> {
        let bar = progress::count(doing, requests().count());
        session.exchange(requests(), |znode, reply| {
            bar.inc(1);
            reply.map(drop).map_err(|code| write_error(code, "write", znode))
        })
    }

    /// The first pass takes one step each, which is all that ringkeeper needs from its super user.
    fn raise_counters(&self, gaps: &[u32], session: &mut ZkClient) -> Result<()> {
        let short = gaps.iter().zip(&self.subtree.znodes).filter(|(gap, _)| **gap > 0);
        let mut short = Vec::from_iter(short.map(|(_, znode)| znode));
        for most_steps in [1, usize::MAX] {
            let mut steps = Vec::new();
            let exists =
                short.iter().map(|&znode| (znode, ZkRequest::Exists { path: &znode.path, watch: false }));
            session.exchange(exists, |znode, reply| {
                match reply {
                    Ok(body) => steps
                        .push((znode, znode.next_sequence - requests::next_sequence(&Stat::decode(body)?))),
                    Err(code) => unless_expired(code, znode)?,
                }
                anyhow::Ok(())
            })?;
            steps.retain(|&(_, count)| count > 0);
            let multis = steps.iter().flat_map(|&(znode, count)| {
                requests::raise_counter(znode, most_steps.min(count as usize))
                    .map(move |multi| (znode, multi))
            });
            session.exchange(multis, |znode, reply| {
                let refused = reply.map_or_else(|code| Ok(Some(code)), requests::multi_error)?;
                refused.map_or(Ok(()), |code| unless_expired(code, znode))
            })?;
            short = steps.into_iter().map(|(znode, _)| znode).collect();
        }
        Ok(())
    }
}

fn lets_anyone_fill(znode: &Znode) -> bool {
    let open = znode.acl.iter().filter(|entry| entry.who == Identity::ANYONE);
    let needed = Perms::READ.0 | Perms::CREATE.0 | Perms::DELETE.0;
    open.fold(0, |bits, entry| bits | entry.perms.0) & needed == needed
}

/// The server may remove an empty container or TTL znode at any time.
fn unless_expired(code: ErrorCode, znode: &Znode) -> Result<()> {
    if code == ErrorCode::NoNode && znode.kind != ZnodeKind::Persistent {
        return Ok(());
    }
    let error = write_error(code, "raise the counter of", znode);
    Err(if is_lost(&error) { error } else { error.context("--no-counters leaves the counters alone") })
}

fn write_error(code: ErrorCode, doing: &str, znode: &Znode) -> anyhow::Error {
    use ErrorCode::{BadVersion, NoChildrenForEphemerals, NoNode, NodeExists};
    match code {
        NodeExists | NoNode | BadVersion | NoChildrenForEphemerals => Raced(znode.path.clone()).into(),
        code => refusal(code, doing, &znode.path),
    }
}
