//! Prep and the tree, against a model that is too plain to share their mistakes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::write::{Create, Write};
use proto::{Acl, ErrorCode, Identity, OpCode, Perms, SessionId, Stat, Zxid};

use super::*;
use crate::acl::Identities;
use crate::tree::serialize::{TreeDecoder, TreeEncoder};
use crate::tree::{Tree, TreeData, TreeOptions, TreeView};

#[derive(Clone, Debug, Default, PartialEq)]
struct ModelNode {
    data: Option<Vec<u8>>,
    acl: Vec<Acl>,
    stat: Stat,
}

#[derive(Clone, Debug, PartialEq)]
struct TreeModel(BTreeMap<String, ModelNode>);

impl TreeModel {
    fn of(state: &TreeData) -> Self {
        let node = |node: crate::tree::Node<'_>| {
            let model = ModelNode {
                data: node.data().map(<[u8]>::to_vec),
                acl: state.acl_of(node).to_vec(),
                stat: node.stat(),
            };
            (node.path().to_owned(), model)
        };
        Self(state.subtree("/").map(node).collect())
    }

    fn permitted(&mut self, path: &str, wanted: Perms) -> Result<&mut ModelNode, ErrorCode> {
        let node = self.0.get_mut(path).ok_or(ErrorCode::NoNode)?;
        if node.acl[0].perms.intersects(wanted) { Ok(node) } else { Err(ErrorCode::NoAuth) }
    }

    fn count_child(&mut self, path: &str, change: i32, zxid: Zxid) {
        let parent = &mut self.0.get_mut(path.rsplit_once('/').unwrap().0).unwrap().stat;
        parent.num_children += change;
        parent.cversion += 1;
        parent.pzxid = zxid;
    }

    fn write(&mut self, write: &Write<'_>, at: TxnHeader) -> Result<(), ErrorCode> {
        let expect = |actual, expected| {
            if expected == -1 || expected == actual { Ok(()) } else { Err(ErrorCode::BadVersion) }
        };
        let length = |data: &Option<&[u8]>| data.map_or(0, |data| data.len() as i32);
        match write {
            Write::Create(create) => {
                let parent = self.permitted(create.path.rsplit_once('/').unwrap().0, Perms::CREATE)?.stat;
                let mut path = create.path.to_string();
                if create.flags & 2 != 0 {
                    path += &format!("{:010}", (parent.cversion + parent.num_children) / 2);
                }
                if self.0.contains_key(&path) {
                    return Err(ErrorCode::NodeExists);
                }
                if parent.ephemeral_owner != 0 {
                    return Err(ErrorCode::NoChildrenForEphemerals);
                }
                let stat = Stat {
                    czxid: at.zxid,
                    mzxid: at.zxid,
                    pzxid: at.zxid,
                    ctime: at.time,
                    mtime: at.time,
                    ephemeral_owner: at.session.0 * i64::from(create.flags & 1),
                    data_length: length(&create.data),
                    ..Stat::default()
                };
                self.count_child(&path, 1, at.zxid);
                self.0.insert(
                    path,
                    ModelNode { data: create.data.map(<[u8]>::to_vec), acl: create.acl.to_vec(), stat },
                );
            }
            Write::Delete { path, version } => {
                self.permitted(path.rsplit_once('/').unwrap().0, Perms::DELETE)?;
                let stat = self.0.get(&**path).ok_or(ErrorCode::NoNode)?.stat;
                expect(stat.version, *version)?;
                if stat.num_children > 0 {
                    return Err(ErrorCode::NotEmpty);
                }
                self.0.remove(&**path);
                self.count_child(path, -1, at.zxid);
            }
            Write::SetData { path, data, version } => {
                let node = self.permitted(path, Perms::WRITE)?;
                expect(node.stat.version, *version)?;
                node.data = data.map(<[u8]>::to_vec);
                node.stat = Stat {
                    version: node.stat.version + 1,
                    mzxid: at.zxid,
                    mtime: at.time,
                    data_length: length(data),
                    ..node.stat
                };
            }
            Write::SetAcl { path, acl, version } => {
                let node = self.permitted(path, Perms::ADMIN)?;
                expect(node.stat.aversion, *version)?;
                node.acl = acl.to_vec();
                node.stat.aversion += 1;
            }
            Write::Check { path, version } => {
                expect(self.permitted(path, Perms::READ)?.stat.version, *version)?
            }
            Write::Multi(parts) => {
                let mut trial = self.clone();
                parts.iter().try_for_each(|part| trial.write(part, at))?;
                *self = trial;
            }
            _ => {
                let owned = self.0.extract_if(.., |_, node| node.stat.ephemeral_owner == at.session.0);
                owned.collect::<Vec<_>>().iter().for_each(|(path, _)| self.count_child(path, -1, at.zxid));
            }
        }
        Ok(())
    }
}

fn writes() -> impl Strategy<Value = Vec<(i64, Write<'static>)>> {
    static LONG: [u8; 1500] = [7; 1500];
    let path = || "(/[ab]){1,3}".prop_map(Cow::from);
    let data = || prop::sample::select(vec![None, Some(&b""[..]), Some(b"short"), Some(&LONG)]);
    let version = || prop::sample::select(vec![-1, -1, -1, 0, 1]);
    let acl = || {
        let perms = prop_oneof![5 => Just(31), 1 => 0..32];
        perms.prop_map(|perms| Cow::from(vec![Acl { perms: Perms(perms), who: Identity::ANYONE }]))
    };
    let part = || {
        let create = |(path, data, acl, flags)| {
            Write::Create(Create { opcode: OpCode::Create, path, data, acl, flags, ttl_ms: -1 })
        };
        prop_oneof![
            4 => (path(), data(), acl(), prop::sample::select(vec![0, 0, 0, 0, 1, 2, 3])).prop_map(create),
            3 => (path(), version()).prop_map(|(path, version)| Write::Delete { path, version }),
            2 => (path(), data(), version()).prop_map(|(path, data, version)| Write::SetData { path, data, version }),
            1 => (path(), version()).prop_map(|(path, version)| Write::Check { path, version }),
        ]
    };
    let write = prop_oneof![
        12 => part(),
        5 => prop::collection::vec(part(), 0..4).prop_map(Write::Multi),
        1 => (path(), acl(), version()).prop_map(|(path, acl, version)| Write::SetAcl { path, acl, version }),
        1 => Just(Write::CloseSession),
    ];
    prop::collection::vec((1..3i64, write), 0..120)
}

fn config() -> PrepConfig {
    PrepConfig {
        policy: Arc::default(),
        enforce_quota: true,
        reconfig_enabled: false,
        list_closed_ephemerals: true,
        txn_limit: 8192,
    }
}

/// Prepares and applies a write. Returns its encoded txn, and the first error in it.
fn perform(tree: &mut Tree, session: i64, write: Write<'_>) -> (Vec<u8>, Result<(), ErrorCode>) {
    let header = header_after(tree, session);
    let origin = WriteOrigin {
        session: header.session,
        scope: Ok(SessionScope::Global),
        identities: &Identities::default(),
    };
    let (mut members_text, mut encoded) = (String::new(), Vec::new());
    let change = Prep::new(tree, &config(), origin).prepare(write, &|_| unreachable!(), &mut members_text);
    let parts = if let Change::Multi(parts) = &change { &parts[..] } else { std::slice::from_ref(&change) };
    let outcome = parts.iter().try_for_each(|part| {
        if let Change::Error(code) = part { Err(ErrorCode::from_code(*code).unwrap()) } else { Ok(()) }
    });
    let txn = Txn { header, change, digest: None };
    txn.encode(&mut encoded);
    tree.apply(&txn, &mut ());
    (encoded, outcome)
}

fn header_after(tree: &Tree, session: i64) -> TxnHeader {
    TxnHeader {
        session: SessionId(session),
        cxid: 0,
        zxid: Zxid(tree.zxid().0 + 1),
        time: 1000 + tree.zxid().0,
    }
}

fn serialized_and_loaded(view: &TreeView, piece: usize) -> Tree {
    let (mut encoder, mut decoder) =
        (TreeEncoder::new(view.clone()), TreeDecoder::new(TreeOptions::default(), usize::MAX));
    let mut bytes = Vec::new();
    while !decoder.is_done() {
        let is_complete = encoder.fill(&mut bytes, piece);
        let offered = if is_complete { bytes.len() } else { bytes.len() * 2 / 3 };
        let used = decoder.feed(&bytes[..offered]).unwrap();
        bytes.drain(..used);
    }
    decoder.finish(view.zxid())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_write_and_every_view_agrees_with_the_model(writes in writes()) {
        let mut tree = Tree::new(TreeOptions::default());
        let (mut model, mut views) = (TreeModel::of(&tree), Vec::new());
        for (session, write) in writes {
            let expected = model.write(&write, header_after(&tree, session));
            prop_assert_eq!(perform(&mut tree, session, write).1, expected);
            views.push((tree.freeze(), model.clone()));
        }
        for (view, model) in views {
            prop_assert_eq!(&TreeModel::of(&view), &model);
            prop_assert_eq!(view.node_count(), model.0.len() + 1);
            let owned = model.0.iter().filter(|(_, node)| node.stat.ephemeral_owner == 1).map(|(path, _)| &**path);
            let mut listed: Vec<_> = view.ephemerals_of(SessionId(1)).collect();
            listed.sort_unstable();
            prop_assert_eq!(listed, owned.collect::<Vec<_>>());
        }
    }

    /// A snapshot that already holds the txns which are replayed over it is as fuzzy as any can be.
    #[test]
    fn a_snapshot_and_the_log_give_the_same_tree_however_they_overlap(writes in writes(), piece in 1..400usize, cuts in [0..120usize, 0..120]) {
        let mut tree = Tree::new(TreeOptions::default());
        let (mut log, mut views) = (Vec::new(), vec![tree.freeze()]);
        for (session, write) in writes {
            log.push(perform(&mut tree, session, write).0);
            views.push(tree.freeze());
        }
        let (replay_from, taken_at) = (cuts[0].min(cuts[1]).min(log.len()), cuts[0].max(cuts[1]).min(log.len()));
        let mut loaded = serialized_and_loaded(&views[taken_at], piece);
        prop_assert_eq!(loaded.digest(), views[taken_at].digest());
        log[replay_from..].iter().for_each(|txn| loaded.apply(&Txn::decode(txn).unwrap(), &mut ()));
        loaded.finish_replay().unwrap();
        prop_assert_eq!(TreeModel::of(&loaded), TreeModel::of(&tree));
        let totals = |tree: &Tree| (tree.digest(), tree.approximate_data_size(), tree.ephemeral_count(), tree.node_count());
        prop_assert_eq!(totals(&loaded), totals(&tree));
    }
}

fn create(path: &str, flags: i32) -> Write<'_> {
    Write::Create(Create {
        opcode: OpCode::Create,
        path: path.into(),
        data: None,
        acl: Acl::OPEN.into(),
        flags,
        ttl_ms: -1,
    })
}

#[test]
fn a_session_with_more_ephemerals_than_a_record_holds_closes_in_one_short_txn() {
    let mut tree = Tree::new(TreeOptions::default());
    (0..2000).for_each(|_| perform(&mut tree, 1, create("/ephemeral-", 3)).1.unwrap());
    let (txn, _) = perform(&mut tree, 1, Write::CloseSession);
    assert!(txn.len() < config().txn_limit, "{} bytes", txn.len());
    assert_eq!((tree.ephemeral_count(), tree.node_count()), (0, 5));
}

#[test]
fn the_sequence_counter_sticks_at_its_end_and_overwrites_nothing() {
    let mut tree = Tree::new(TreeOptions::default());
    let kind = NewKind::Plain { ephemeral: false, with_stat: false };
    let last =
        NewNode { path: "/last".into(), data: None, acl: Acl::OPEN.into(), kind, parent_cversion: i32::MAX };
    tree.apply(&Txn { header: header_after(&tree, 1), change: Change::Create(last), digest: None }, &mut ());
    assert_eq!(perform(&mut tree, 1, create("/n", 2)).1, Ok(()));
    assert!(tree.get("/n2147483647").is_some());
    assert_eq!(perform(&mut tree, 1, create("/n", 2)).1, Err(ErrorCode::NodeExists));
}
