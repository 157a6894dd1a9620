//! What servers say to each other, on the quorum port.

use bytes::BufMut;

use super::{DecodeError, Epoch, HistoryId, Identity, Put, Reader, ServerId, SessionId, Zxid};

/// Ends a handshake packet or a notification, where Java ignores it. It says that the sender is a
/// ringkeeper, and takes cumulative ACKs and COMMITs and [`PacketKind::HandOver`]. A [`MemberState`] behind it
/// says that the sender takes all of [`PacketKind`], and measured heartbeats.
pub const RINGKEEPER_MARK: &[u8] = b"ringkeeper\x01";
const LEARNER_PROTOCOL: i32 = 0x10000;
/// Follows the serialized tree after a SNAP.
pub const SNAP_SIGNATURE: &str = "BenWasHere";

super::codes::wire_enum! {
    /// The type of a quorum packet.
    PacketKind {
        Request = 1,
        Proposal = 2,
        Ack = 3,
        Commit = 4,
        Ping = 5,
        Revalidate = 6,
        Sync = 7,
        Inform = 8,
        CommitAndActivate = 9,
        NewLeader = 10,
        FollowerInfo = 11,
        UpToDate = 12,
        Diff = 13,
        Trunc = 14,
        Snap = 15,
        ObserverInfo = 16,
        LeaderInfo = 17,
        AckEpoch = 18,
        InformAndActivate = 19,
        HandOver = 1000,
        DigestReport = 1001,
        Refill = 1002,
        Passwords = 1003,
        WayBack = 1004,
    }
}

/// A quorum packet. It has no length prefix.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet<'a> {
    /// `None` for a type that we do not know.
    pub kind: Option<PacketKind>,
    pub zxid: Zxid,
    pub data: &'a [u8],
    pub identities: EncodedIdentities<'a>,
}

impl<'a> Packet<'a> {
    #[inline]
    pub fn decode(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self {
            kind: PacketKind::from_code(input.i32()?),
            zxid: Zxid(input.i64()?),
            data: input.buffer()?.unwrap_or_default(),
            identities: EncodedIdentities::take(input)?,
        })
    }

    /// The first field of a forwarded request. For nearly every write, that is the path.
    #[inline]
    pub fn peek_path(&self) -> Option<&'a [u8]> {
        let request = Forwarded::decode(self.data).ok().filter(|_| self.kind == Some(PacketKind::Request))?;
        Reader::new(request.body).buffer().ok()?
    }
}

/// Successive requests mostly have the same, which need not be decoded again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EncodedIdentities<'a>(pub &'a [u8]);

impl<'a> EncodedIdentities<'a> {
    #[inline]
    fn take(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let start = input.rest();
        input.vector(|input| input.buffer().and_then(|_scheme| input.buffer()).map(drop))?;
        Ok(Self(&start[..start.len() - input.rest().len()]))
    }

    pub fn decode(self) -> Result<Vec<Identity>, DecodeError> {
        Reader::new(self.0).vector(Identity::decode).map(Option::unwrap_or_default)
    }
}

/// A packet without data.
#[inline]
pub fn put_bare(out: &mut Vec<u8>, kind: PacketKind, zxid: Zxid) {
    let mut packet = [0xFF; 20];
    packet[..4].copy_from_slice(&(kind as i32).to_be_bytes());
    packet[4..12].copy_from_slice(&zxid.0.to_be_bytes());
    out.extend_from_slice(&packet);
}

/// As [`put_packet`], in fewer steps.
#[inline]
pub fn put_txn(out: &mut Vec<u8>, kind: PacketKind, zxid: Zxid, txn: &[u8]) {
    let len = i32::try_from(txn.len()).expect("a txn is shorter than 2 GiB");
    let mut head = [0; 16];
    head[..4].copy_from_slice(&(kind as i32).to_be_bytes());
    head[4..12].copy_from_slice(&zxid.0.to_be_bytes());
    head[12..].copy_from_slice(&len.to_be_bytes());
    out.extend_from_slice(&head);
    out.extend_from_slice(txn);
    out.extend_from_slice(&[0xFF; 4]);
}

#[inline]
pub fn put_packet(out: &mut Vec<u8>, kind: PacketKind, zxid: Zxid, data: impl FnOnce(&mut Vec<u8>)) {
    out.put_i32(kind as i32);
    out.put_i64(zxid.0);
    out.put_framed(data);
    out.put_i32(-1);
}

/// A client's request, on its way to the leader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forwarded<'a> {
    pub session: SessionId,
    pub cxid: i32,
    pub opcode: i32,
    pub body: &'a [u8],
}

impl<'a> Forwarded<'a> {
    pub fn decode(data: &'a [u8]) -> Result<Self, DecodeError> {
        let mut input = Reader::new(data);
        Ok(Self {
            session: SessionId(input.i64()?),
            cxid: input.i32()?,
            opcode: input.i32()?,
            body: input.rest(),
        })
    }

    /// The identities are never null, which a Java leader would answer with an error.
    pub fn put_packet(self, identities: &[Identity], out: &mut Vec<u8>) {
        out.put_i32(PacketKind::Request as i32);
        out.put_i64(Zxid::NONE.0);
        out.put_framed(|out| {
            out.put_i64(self.session.0);
            out.put_i32(self.cxid);
            out.put_i32(self.opcode);
            out.put_slice(self.body);
        });
        out.put_vector(identities, |identity, out| identity.encode(out));
    }
}

/// One entry of a learner's PING, or the data of its REVALIDATE.
pub fn decode_session_and_timeout(input: &mut Reader<'_>) -> Result<(SessionId, i32), DecodeError> {
    Ok((SessionId(input.i64()?), input.i32()?))
}

pub fn put_session_and_timeout(out: &mut Vec<u8>, session: SessionId, timeout_ms: i32) {
    out.put_i64(session.0);
    out.put_i32(timeout_ms);
}

/// What a ringkeeper says of its own history. The first release said none of this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemberState {
    pub history: HistoryId,
    /// Its rank in an election. If it has lost data, the rank that it had at least.
    pub epoch: Epoch,
    pub last: Zxid,
    /// Its tree differed from its last leader's, and it is not known which was right.
    pub is_disputed: bool,
}

impl MemberState {
    /// A member that holds nothing fits any history.
    pub fn is_foreign_to(self, other: Self) -> bool {
        self.last.min(other.last) > Zxid::ZERO && (self.excludes(other) || other.excludes(self))
    }

    fn excludes(self, other: Self) -> bool {
        // The ensemble that it left may have no nonce to tell it by.
        let HistoryId { forked_at, nonce, .. } = self.history;
        let has_both_gone_on = forked_at > Zxid::ZERO && self.last.min(other.last) > forked_at;
        let is_copy = other.history.nonce == nonce;
        has_both_gone_on && !is_copy || self.history.excludes(other.history, other.epoch)
    }

    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            history: HistoryId::decode(input)?,
            epoch: epoch_from(input.i32()?.into())?,
            last: Zxid(input.i64()?),
            is_disputed: input.bool()?,
        })
    }
}

/// The data of a PING from one ringkeeper to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    /// After so long without a packet, the learner suspects its leader.
    pub timeout_ms: u32,
    /// How long the sender has missed this learner's packets, or any proof that the leader has a quorum.
    pub unconfirmed_ms: u32,
}

impl Heartbeat {
    pub fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { timeout_ms: input.i32()? as u32, unconfirmed_ms: input.i32()? as u32 })
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_u32(self.timeout_ms);
        out.put_u32(self.unconfirmed_ms);
    }
}

/// A learner's first packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LearnerInfo {
    pub id: ServerId,
    pub is_observer: bool,
    pub is_ringkeeper: bool,
    pub member: Option<MemberState>,
    pub accepted_epoch: Epoch,
    /// `None` from 3.4, which has no versions of the membership.
    pub config_version: Option<Zxid>,
}

impl LearnerInfo {
    pub fn is_3_4(&self) -> bool {
        self.config_version.is_none()
    }

    pub fn decode(packet: &Packet<'_>) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(packet.data);
        let (id, protocol) = (ServerId(input.i64()?), input.i32()?);
        if protocol < LEARNER_PROTOCOL {
            return Err(DecodeError::BadValue("a learner's protocol version", protocol.into()));
        }
        let config_version = input.i64().ok().map(Zxid);
        let (is_ringkeeper, member) = decode_mark(input);
        Ok(Self {
            id,
            is_observer: packet.kind == Some(PacketKind::ObserverInfo),
            accepted_epoch: epoch_from(packet.zxid.0 >> 32)?,
            config_version,
            is_ringkeeper,
            member,
        })
    }

    pub fn put_packet(self, out: &mut Vec<u8>) {
        let kind = if self.is_observer { PacketKind::ObserverInfo } else { PacketKind::FollowerInfo };
        put_packet(out, kind, Zxid::new(self.accepted_epoch, 0), |out| {
            out.put_i64(self.id.0);
            out.put_i32(LEARNER_PROTOCOL);
            self.config_version.into_iter().for_each(|version| out.put_i64(version.0));
            put_mark(out, self.is_ringkeeper, self.member);
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeaderInfo {
    pub epoch: Epoch,
    pub is_ringkeeper: bool,
    pub member: Option<MemberState>,
}

impl LeaderInfo {
    pub fn decode(packet: &Packet<'_>) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(packet.data);
        input.i32()?;
        let (is_ringkeeper, member) = decode_mark(input);
        Ok(Self { epoch: epoch_from(packet.zxid.0 >> 32)?, is_ringkeeper, member })
    }

    pub fn put_packet(self, out: &mut Vec<u8>) {
        put_packet(out, PacketKind::LeaderInfo, Zxid::new(self.epoch, 0), |out| {
            out.put_i32(LEARNER_PROTOCOL);
            put_mark(out, self.is_ringkeeper, self.member);
        });
    }
}

/// A learner's answer to the leader's epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EpochAck {
    /// `None` if it had accepted this epoch before, so that it does not count.
    pub current_epoch: Option<Epoch>,
    pub last: Zxid,
    /// A ringkeeper cannot cut its history below here.
    pub oldest_state: Zxid,
    pub wants_snapshot: bool,
}

impl EpochAck {
    /// Sent in place of `oldest_state`.
    const WANTS_SNAPSHOT: i64 = i64::MAX;

    pub fn needs_snapshot(&self) -> bool {
        self.wants_snapshot || self.oldest_state > self.last
    }

    pub fn decode(packet: &Packet<'_>) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(packet.data);
        let current_epoch = u32::try_from(input.i32()?).ok().map(Epoch);
        let field =
            input.rest().strip_prefix(RINGKEEPER_MARK).map_or(Ok(0), |ours| Reader::new(ours).i64())?;
        let wants_snapshot = field == Self::WANTS_SNAPSHOT;
        let oldest_state = if wants_snapshot { Zxid::ZERO } else { Zxid(field) };
        Ok(Self { current_epoch, last: packet.zxid, oldest_state, wants_snapshot })
    }

    pub fn put_packet(self, out: &mut Vec<u8>) {
        put_packet(out, PacketKind::AckEpoch, self.last, |out| {
            out.put_i32(self.current_epoch.map_or(-1, |epoch| epoch.0 as i32));
            put_mark(out, true, None);
            out.put_i64(if self.wants_snapshot { Self::WANTS_SNAPSHOT } else { self.oldest_state.0 });
        });
    }
}

pub(super) fn put_mark(out: &mut Vec<u8>, is_ringkeeper: bool, member: Option<MemberState>) {
    if is_ringkeeper {
        out.put_slice(RINGKEEPER_MARK);
    }
    if let Some(MemberState { history, epoch, last, is_disputed }) = member {
        history.encode(out);
        out.put_u32(epoch.0);
        out.put_i64(last.0);
        out.put_bool(is_disputed);
    }
}

pub(super) fn decode_mark(input: &Reader<'_>) -> (bool, Option<MemberState>) {
    let ours = input.rest().strip_prefix(RINGKEEPER_MARK);
    (ours.is_some(), ours.and_then(|rest| MemberState::decode(&mut Reader::new(rest)).ok()))
}

/// An epoch must leave room for the next, within a zxid that stays positive.
fn epoch_from(number: i64) -> Result<Epoch, DecodeError> {
    let is_valid = (0..i64::from(i32::MAX)).contains(&number);
    if is_valid { Ok(Epoch(number as u32)) } else { Err(DecodeError::BadValue("an epoch", number)) }
}
