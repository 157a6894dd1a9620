//! Kicks and bans.

use proto::time::Time;

use super::*;
use crate::rules::{Ban, Kick};

fn is_admitted(rig: &mut Rig) -> bool {
    let client = rig.open(1);
    rig.send(client, &hello(HELLO));
    rig.commit();
    !rig.is_closed(client)
}

#[test]
fn a_kick_is_carried_out_once_and_every_shard_reports() {
    let mut rig = Rig::new();
    let clients = [(0, 7), (2, 7), (2, 8)].map(|(shard, host)| rig.connect_from(shard, host));
    rig.add_rule("kick", Rule::Kick(Kick { target: "10.0.0.7".parse().unwrap(), ends_sessions: false }));
    assert_eq!(clients.map(|client| rig.is_closed(client)), [true, true, false]);
    let again = rig.connect_from(0, 7);
    let operator = rig.operator();
    rig.call(operator, &create(&format!("{RULES}/no rule"), b"{"));
    assert!(!rig.is_closed(again));
    let closed = rig.shards.iter_mut().map(|shard| match &shard.take_tasks()[..] {
        [DriverTask::Kicked(kicked)] => kicked.connections.len(),
        _ => panic!("each shard reports once"),
    });
    assert_eq!(Vec::from_iter(closed), [1, 0, 1]);
}

#[test]
fn a_ban_spares_the_operator_outlasts_a_stop_and_ends_by_the_time_of_day() {
    let mut rig = Rig::new();
    rig.shards.iter_mut().for_each(|shard| shard.set_wall_time(Time { now: START, wall_ms: 5000 }));
    let client = rig.connect(1);
    rig.add_rule("ban", Rule::Ban(Ban { address: "127.0.0.0/8".parse().unwrap(), until_ms: 6000 }));
    assert!(rig.is_closed(client));
    rig.operator();
    rig.serve(ServingState::Down);
    rig.serve(ServingState::Serving);
    rig.pass(999);
    assert!(!is_admitted(&mut rig));
    rig.pass(1);
    assert!(is_admitted(&mut rig));
}
