//! What clients and other servers send.

use proto::connect::ConnectRequest;
use proto::election::{
    ElectionMessage, InitialMessage, Notification, ReportDetail, ReportMessage, ServerState, Vote,
};
use proto::membership::Membership;
use proto::quorum::{
    EpochAck, Forwarded, Heartbeat, LeaderInfo, LearnerInfo, MemberState, Packet, PacketKind,
};
use proto::read::{Auth, Read, SetWatches};
use proto::write::{Create, Write};
use proto::{Acl, Epoch, HistoryId, Identity, OpCode, Perms, Put, Reader, ServerId, SessionId, Zxid, quorum};
use state::acl::{AclPolicy, Identities};
use state::session::PasswordMessage;

use crate::{FuzzTarget, encoded, files};

/// An input is a handshake, or an opcode and its body.
pub const CLIENT_FRAMES: FuzzTarget =
    FuzzTarget { name: "client_frames", seeds: client_frames, accepts: client_frame };
/// An input is one message of the election port or of the quorum port.
pub const PEER_PACKETS: FuzzTarget =
    FuzzTarget { name: "peer_packets", seeds: peer_packets, accepts: peer_packet };

const MEMBERS: &str = "server.1=a:1:2:participant;0.0.0.0:3\nserver.2=[::1]:4:5|b:6:7\nserver.3=c:8:9:observer\n\
                       group.1=1:2\nweight.1=2\nversion=100000000";

pub fn acl() -> Vec<Acl> {
    let ids = [("ip", "10.0.0.0/8"), ("ip", "::1/64"), ("digest", "a:b"), ("x509", r#"CN="a,b"+O=\41"#)];
    ids.map(|(scheme, id)| Acl { perms: Perms::ALL, who: Identity::new(scheme, id) }).into()
}

fn client_frames() -> Vec<Vec<u8>> {
    let frame = |opcode: OpCode, body: Vec<u8>| [&(opcode as i32).to_be_bytes(), &body[..]].concat();
    let (path, data) = (|| "/a".into(), Some(&b"data"[..]));
    let create =
        Create { opcode: OpCode::CreateTtl, path: path(), data, acl: acl().into(), flags: 5, ttl_ms: 9 };
    let parts = vec![
        Write::Create(create),
        Write::SetData { path: path(), data, version: 1 },
        Write::Delete { path: path(), version: -1 },
    ];
    let others = [Write::Multi(parts.clone()), Write::SetAcl { path: path(), acl: acl().into(), version: 0 }];
    let writes = parts.iter().chain(&others).map(|it| frame(it.opcode(), encoded(|out| it.encode(out))));
    let hello = ConnectRequest {
        last_zxid_seen: Zxid(1),
        timeout_ms: 4000,
        session: SessionId(2),
        password: &[3; 16],
        read_only: Some(false),
    };
    let paths = encoded(|out| (0..5).for_each(|_| out.put_vector(&["/a", "/b"], |it, out| out.put_text(it))));
    let rest = [
        encoded(|out| hello.encode(out)),
        frame(OpCode::GetData, b"\0\0\0\x02/a\x01".into()),
        frame(OpCode::AddWatch, b"\0\0\0\x02/a\0\0\0\x01".into()),
        frame(OpCode::MultiRead, [&b"\0\0\0\x04\0\0\0\0\0\0\0\0\x02/a\0"[..], &[0xff; 9]].concat()),
        frame(OpCode::SetWatches2, [vec![0; 8], paths].concat()),
        frame(OpCode::Auth, b"\0\0\0\0\0\0\0\x06digest\0\0\0\x03a:b".into()),
    ];
    writes.chain(rest).collect()
}

fn client_frame(input: &[u8]) -> bool {
    let body = &mut Reader::new(input);
    body.i32().is_ok_and(|opcode| request(opcode, body.rest())) | ConnectRequest::decode(input).is_ok()
}

fn request(opcode: i32, body: &[u8]) -> bool {
    let Some(opcode) = OpCode::from_code(opcode) else { return false };
    let policy = AclPolicy { sasl: true, x509: true, ..AclPolicy::default() };
    let mut who = Identities::of_address([10, 0, 0, 1].into());
    match (opcode, Write::decode(opcode, body)) {
        (OpCode::SetWatches | OpCode::SetWatches2, _) => SetWatches::decode(opcode, body).is_ok(),
        (OpCode::Auth, _) => Auth::decode(body)
            .is_ok_and(|it| policy.authenticate(&it.scheme, it.credential, &mut who).is_ok()),
        (_, Ok(write)) => {
            if let Write::Create(Create { acl, .. }) | Write::SetAcl { acl, .. } = &write {
                _ = policy.fix_up(acl, &who);
                policy.allows(acl, Perms::READ, &who);
            }
            // Unknown flags pass only in an entry with a TTL, which decoding makes a plain one.
            let is_odd = |part: &Write<'_>| matches!(part, Write::Create(it) if !it.has_known_flags());
            if !matches!(&write, Write::Multi(parts) if parts.iter().any(is_odd)) {
                assert_eq!(Write::decode(opcode, &encoded(|out| write.encode(out))), Ok(write));
            }
            true
        }
        _ => Read::decode(opcode, body).is_ok(),
    }
}

fn peer_packets() -> Vec<Vec<u8>> {
    let (id, epoch, zxid) = (ServerId(1), Epoch(2), Zxid(3));
    let (state, vote) = (ServerState::Looking, Vote { epoch: 2, zxid, leader: id });
    let member =
        Some(MemberState { history: HistoryId::restored(epoch, 4), epoch, last: zxid, is_disputed: true });
    let changed = PasswordMessage::Changed { tag: 0x40, sessions: vec![SessionId(1)] };
    let notification =
        Notification { state, vote, round: 1, config: MEMBERS.into(), is_ringkeeper: true, member };
    let learner = LearnerInfo {
        id,
        is_observer: false,
        is_ringkeeper: true,
        member,
        accepted_epoch: epoch,
        config_version: Some(zxid),
    };
    let forwarded = Forwarded {
        session: SessionId(1),
        cxid: 1,
        opcode: OpCode::Delete as i32,
        body: b"\0\0\0\x01/\0\0\0\0",
    };
    let mut seeds = vec![
        encoded(|out| InitialMessage { id, addresses: "a:1|b:2".into() }.encode(out)),
        encoded(|out| notification.encode(out)),
        encoded(|out| ElectionMessage::Txns { after: zxid, txns: vec![b"txn"] }.encode(out)),
        encoded(|out| ElectionMessage::Report(ReportMessage::Ask(ReportDetail::Listings)).encode(out)),
        encoded(|out| ElectionMessage::Report(ReportMessage::Answer(b"{}")).encode(out)),
        encoded(|out| quorum::put_packet(out, PacketKind::Passwords, zxid, |out| changed.encode(out))),
        encoded(|out| learner.put_packet(out)),
        encoded(|out| LeaderInfo { epoch, is_ringkeeper: true, member }.put_packet(out)),
        encoded(|out| {
            EpochAck { current_epoch: Some(epoch), last: zxid, oldest_state: zxid, wants_snapshot: false }
                .put_packet(out)
        }),
        encoded(|out| forwarded.put_packet(&[Identity::new("ip", "10.0.0.1")], out)),
        encoded(|out| {
            quorum::put_packet(out, PacketKind::NewLeader, zxid, |out| out.extend(MEMBERS.bytes()))
        }),
    ];
    let propose =
        |txn| encoded(|out| quorum::put_packet(out, PacketKind::Proposal, zxid, |out| out.extend(txn)));
    seeds.extend(files::txns().into_iter().map(propose));
    seeds
}

fn peer_packet(input: &[u8]) -> bool {
    let start = || Reader::new(input);
    InitialMessage::decode(&mut start()).is_ok_and(|greeting| !greeting.addresses.is_empty())
        | ElectionMessage::decode(&mut start()).ok().flatten().is_some_and(|message| match message {
            ElectionMessage::Notification(it) => membership(&it.config),
            _ => true,
        })
        | Packet::decode(&mut start()).is_ok_and(|packet| quorum_packet(&packet))
}

fn quorum_packet(packet: &Packet<'_>) -> bool {
    match packet.kind {
        Some(PacketKind::FollowerInfo | PacketKind::ObserverInfo) => LearnerInfo::decode(packet).is_ok(),
        Some(PacketKind::LeaderInfo) => LeaderInfo::decode(packet).is_ok(),
        Some(PacketKind::AckEpoch) => EpochAck::decode(packet).is_ok(),
        Some(PacketKind::Request) => {
            Forwarded::decode(packet.data).is_ok_and(|it| request(it.opcode, it.body))
        }
        Some(PacketKind::Proposal | PacketKind::Inform) => files::txn(packet.data).is_some(),
        Some(PacketKind::NewLeader) => membership(&String::from_utf8_lossy(packet.data)),
        Some(PacketKind::Passwords) => PasswordMessage::decode(&mut Reader::new(packet.data)).is_ok(),
        Some(PacketKind::Ping) => Heartbeat::decode(&mut Reader::new(packet.data)).is_ok(),
        kind => kind.is_some(),
    }
}

fn membership(text: &str) -> bool {
    let Ok(members) = Membership::parse(text) else { return false };
    members.is_quorum(|_| true);
    // Members pass it on, and keep it in a file.
    let again = Membership::parse(&members.to_string()).expect("what we write is readable");
    assert_eq!(again.to_string(), members.to_string());
    true
}
