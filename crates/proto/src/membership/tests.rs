use proptest::prelude::*;

use super::*;
use crate::ErrorCode::{BadArguments, MarshallingError};
use crate::write::Reconfig;
use crate::{ErrorCode, ServerId, Zxid};

const THREE: &str = "server.1=10.0.0.1:2888:3888:participant;10.0.0.1:2181
server.2=10.0.0.2:2888:3888:participant;0.0.0.0:2181
server.3=10.0.0.3:2888:3888:participant
version=100000000";

fn servers(ids: impl IntoIterator<Item = i64>) -> String {
    let line = |id| format!("server.{id}=h{id}:1:2\n");
    ids.into_iter().map(line).collect()
}

#[test]
fn members_share_hosts_by_name_or_on_loopback() {
    let shares = |text: &str| Membership::parse(text).unwrap().shares_hosts();
    assert!(!shares(THREE));
    assert!(!shares("server.1=0.0.0.0:1:2\nserver.2=b:1:2"));
    assert!(shares("server.1=a:1:2\nserver.2=a:3:4"));
    assert!(shares("server.1=127.0.0.1:1:2\nserver.2=127.0.0.2:1:2"));
}

fn is_quorum(membership: &Membership, ids: &[i64]) -> bool {
    membership.is_quorum(|id| ids.contains(&id.0))
}

fn reconfigure(
    from: &str,
    [joining, leaving, new_members]: [Option<&str>; 3],
    standalone_enabled: bool,
) -> Result<Vec<i64>, ErrorCode> {
    let request = Reconfig {
        joining: joining.map(Into::into),
        leaving: leaving.map(Into::into),
        new_members: new_members.map(Into::into),
        from_version: -1,
    };
    let from = Membership::parse(from).unwrap();
    let next = from.reconfigured(&request, Zxid(77), standalone_enabled, false)?;
    assert_eq!(next.version, Zxid(77));
    Ok(next.voters().map(|id| id.0).collect())
}

#[test]
fn text_survives_a_round_trip() {
    assert_eq!(Membership::parse(THREE).unwrap().to_string(), THREE);
}

#[test]
fn lines_are_spelt_and_ordered_as_zookeeper_does() {
    let text = "server.2=b:1:2:OBSERVER|a:3:4;5\nserver.17=[::1]:1:2;[::]:3\nserver.3=c:1:2;";
    assert_eq!(
        Membership::parse(text).unwrap().to_string(),
        "server.17=[0:0:0:0:0:0:0:1]:1:2:participant;[0:0:0:0:0:0:0:0]:3
server.2=a:3:4|b:1:2:observer;0.0.0.0:5
server.3=c:1:2:participant
version=0"
    );
}

#[test]
fn a_line_may_have_a_secure_client_address() {
    for (given, spelt) in [
        ("a:1:2;3;4", "a:1:2:participant;0.0.0.0:3;0.0.0.0:4"),
        ("a:1:2;;[::1]:4;", "a:1:2:participant;;[0:0:0:0:0:0:0:1]:4"),
        (":1:2;b:3;", "localhost:1:2:participant;b:3"),
    ] {
        let membership = Membership::parse(&format!("server.1={given}")).unwrap();
        assert_eq!(membership.to_string(), format!("server.1={spelt}\nversion=0"));
        assert_eq!(Membership::parse(&membership.to_string()).unwrap(), membership);
    }
    assert_eq!(reconfigure(THREE, [Some("server.4=a:1:2;;3"), None, None], true), Ok(vec![1, 2, 3, 4]));
    let clashing = Some("server.4=a:1:2;;10.0.0.1:2181");
    assert_eq!(reconfigure(THREE, [clashing, None, None], true), Err(BadArguments));
}

#[test]
fn bad_lines_are_refused() {
    for line in [
        "server.1=a:1",
        "server.1=a:1:1",
        "server.1=a:1:65536",
        "server.1=a:1:2:boss",
        "server.1=a:1:2:observer|b:1:2:participant",
        "server.1=::1:1:2",
        "server.1=[::1:1:2",
        "server.1=a:1:2;3;4;5",
        "server.1=a:1:2 # first",
        "server.one=a:1:2",
        "server.1=a:1:2\nweight.1=1",
        "server.1=a:1:2\ngroup.1=1\ngroup.2=1",
        "server.1=a:1:2\ngroup.1=1:2",
        "server.1=a:1:2\ngroup.1=1\nweight.1=-1",
        "tickTime=1",
        "version=zz",
        "version=-700000",
        &servers(0..=1024),
    ] {
        assert!(Membership::parse(line).is_err(), "{line}");
    }
}

#[test]
fn a_majority_counts_voters_only() {
    let membership = Membership::parse(&(servers(1..=4) + "server.5=o:1:2:observer")).unwrap();
    assert!(is_quorum(&membership, &[1, 2, 4]));
    assert!(!is_quorum(&membership, &[1, 2, 5, 6]));
    assert_eq!([4, 5].map(|id| membership.weight(ServerId(id))), [1, 0]);
}

#[test]
fn a_hierarchy_needs_most_weight_in_most_weighted_groups() {
    let groups = "group.1=1:2:3\ngroup.2=4:5\ngroup.3=6\ngroup.4=7\nweight.4=3\nweight.7=0";
    let membership = Membership::parse(&(servers(1..=7) + groups)).unwrap();
    assert!(is_quorum(&membership, &[4, 6]));
    assert!(is_quorum(&membership, &[1, 2, 6]));
    assert!(!is_quorum(&membership, &[1, 2, 3, 5, 7]));
    let text = membership.to_string();
    assert!(text.contains("group.4=7\nweight.1=1\n"), "{text}");
    assert_eq!(Membership::parse(&text).unwrap(), membership);
}

#[test]
fn reconfig_applies_leavers_then_joiners() {
    let joining = "server.4=10.0.0.1:2888:3888;2181, server.3=10.0.0.3:1:2:observer;3";
    let voters = reconfigure(THREE, [Some(joining), Some(" 1,9,"), None], true);
    assert_eq!(voters, Ok(vec![2, 4]));
    let whole = Some("server.7=a:1:2,server.8 = b:1:2");
    let voters = reconfigure(THREE, [Some("junk"), None, whole], true);
    assert_eq!(voters, Ok(vec![7, 8]));
    let voters = reconfigure(THREE, [None, Some("1,2"), None], false);
    assert_eq!(voters, Ok(vec![3]));
}

#[test]
fn reconfig_refuses_with_zookeepers_codes() {
    for (request, code) in [
        ([Some("server.4=a:1:2"), None, None], BadArguments),
        ([Some("server.4"), None, None], BadArguments),
        ([Some("server.4=10.0.0.1:2181:2;3"), None, None], BadArguments),
        ([Some("server.x=a:1:2;3"), None, None], MarshallingError),
        ([None, Some("x"), None], MarshallingError),
        ([None, Some("1,2"), None], BadArguments),
        ([None, None, Some("")], BadArguments),
        ([None, None, Some("tickTime=1")], BadArguments),
    ] {
        assert_eq!(reconfigure(THREE, request, true), Err(code), "{request:?}");
    }
    let grouped = servers(1..=3) + "group.1=1:2:3";
    let refused = reconfigure(&grouped, [None, Some("3"), None], true);
    assert_eq!(refused, Err(BadArguments));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_two_quorums_share_a_voter(
        places in prop::collection::vec((0..3, 0..4), 1..8), first: u8, second: u8,
    ) {
        let mut text = servers(0..places.len() as i64);
        for (id, (group, weight)) in places.iter().enumerate() {
            text += &format!("group.{group}={id}\nweight.{id}={weight}\n");
        }
        let membership = Membership::parse(&text).unwrap();
        let is_quorum = |set: u8| membership.is_quorum(|id| set >> id.0 & 1 == 1);
        prop_assert!(!(is_quorum(first) && is_quorum(second & !first)));
    }
}
