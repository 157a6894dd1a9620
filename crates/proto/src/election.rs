//! What servers say to each other on the election port.

use std::borrow::Cow;

use bytes::BufMut;

use super::{DecodeError, Put, Reader, ServerId, Zxid};
use crate::quorum::{MemberState, decode_mark, put_mark};

const NOTIFICATION_VERSION: i32 = 2;
const NOTIFICATION_MAX: usize = 512 * 1024;
const GREETING_ONE_ADDRESS: i64 = -65536;
const GREETING_MANY_ADDRESSES: i64 = -65535;
const GREETING_ADDRESS_MAX: usize = 2048;
/// In the place of a notification's state.
const FETCH: i32 = 1001;
const TXNS: i32 = 1002;
const REPORT_OFFER: i32 = 1003;
const REPORT_ASK: i32 = 1004;
const REPORT_ANSWER: i32 = 1005;
pub const REPORT_BYTES_MAX: usize = 256 * 1024;

/// The first message from the server that connects to an election port.
#[derive(Clone, Debug, PartialEq)]
pub struct InitialMessage<'a> {
    pub id: ServerId,
    /// `host:port` of its own election port; several are joined by `|`. If empty, the message is a bare id,
    /// which every release takes.
    pub addresses: Cow<'a, str>,
}

impl<'a> InitialMessage<'a> {
    pub fn decode(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        match input.i64()? {
            GREETING_ONE_ADDRESS | GREETING_MANY_ADDRESSES => {
                let id = ServerId(input.i64()?);
                Ok(Self { id, addresses: String::from_utf8_lossy(take_frame(input, GREETING_ADDRESS_MAX)?) })
            }
            id @ 0.. => Ok(Self { id: ServerId(id), addresses: "".into() }),
            other => Err(DecodeError::BadValue("the election protocol's version", other)),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        if self.addresses.is_empty() {
            return out.put_i64(self.id.0);
        }
        out.put_i64(if self.addresses.contains('|') {
            GREETING_MANY_ADDRESSES
        } else {
            GREETING_ONE_ADDRESS
        });
        out.put_i64(self.id.0);
        out.put_text(&self.addresses);
    }
}

fn take_frame<'a>(input: &mut Reader<'a>, limit: usize) -> Result<&'a [u8], DecodeError> {
    match input.i32()? {
        len if len < 1 || len as usize > limit => Err(DecodeError::BadLength(len)),
        len => input.take(len as usize),
    }
}

super::codes::wire_enum! {
    /// A server's state in a notification. Only a ringkeeper sends `Suspecting`, while it still follows a leader
    ServerState {
        Looking = 0,
        Following = 1,
        Leading = 2,
        Observing = 3,
        Suspecting = 1000,
    }
}

/// A vote for `leader`. Field order matters: votes rank by epoch, then zxid, then id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vote {
    pub epoch: i64,
    pub zxid: Zxid,
    pub leader: ServerId,
}

impl Vote {
    /// What a server without a vote proposes.
    pub const NOBODY: Self = Self { epoch: i64::MIN, zxid: Zxid(i64::MIN), leader: ServerId(i64::MIN) };
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub state: ServerState,
    pub vote: Vote,
    pub round: i64,
    pub config: String,
    pub is_ringkeeper: bool,
    pub member: Option<MemberState>,
}

impl Notification {
    fn decode(state: i32, input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let state =
            ServerState::from_code(state).ok_or(DecodeError::BadValue("a peer's state", state.into()))?;
        let (leader, zxid, round) = (ServerId(input.i64()?), Zxid(input.i64()?), input.i64()?);
        let epoch = input.i64().unwrap_or(zxid.0 >> 32);
        let config = if input.i32().is_ok_and(|version| version > 1) {
            input.text()?.into_owned()
        } else {
            String::new()
        };
        let (is_ringkeeper, member) = decode_mark(input);
        Ok(Self { state, vote: Vote { epoch, zxid, leader }, round, config, is_ringkeeper, member })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_framed(|out| {
            out.put_i32(self.state as i32);
            for field in [self.vote.leader.0, self.vote.zxid.0, self.round, self.vote.epoch] {
                out.put_i64(field);
            }
            out.put_i32(NOTIFICATION_VERSION);
            out.put_text(&self.config);
            put_mark(out, self.is_ringkeeper, self.member);
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReportDetail {
    Counts,
    /// With paths and clients as well.
    Listings,
}

/// A report is what a member tells operators of itself. These go only on a link that has brought one
/// of them, or a notification with a [`MemberState`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReportMessage<'a> {
    /// Says that reports may be asked for, where the sender has had nothing else to say.
    Offer,
    Ask(ReportDetail),
    Answer(&'a [u8]),
}

/// Every message after the [`InitialMessage`].
#[derive(Clone, Debug, PartialEq)]
pub enum ElectionMessage<'a> {
    Notification(Notification),
    /// A member with a hole in its log asks for the txns after `after` that lead to `through`.
    Fetch {
        after: Zxid,
        through: Zxid,
    },
    /// The answer to `Fetch`: as many of its first txns as fit.
    Txns {
        after: Zxid,
        txns: Vec<&'a [u8]>,
    },
    Report(ReportMessage<'a>),
}

impl<'a> ElectionMessage<'a> {
    /// Takes one frame. What cannot be read inside it is `None`, and is skipped as Java skips it.
    /// The caller bounds the length of `Txns`.
    pub fn decode(input: &mut Reader<'a>) -> Result<Option<Self>, DecodeError> {
        let has_txns = input
            .rest()
            .get(4..)
            .is_some_and(|frame| TXNS.to_be_bytes().iter().zip(frame).all(|(a, b)| a == b));
        let frame = take_frame(input, if has_txns { usize::MAX } else { NOTIFICATION_MAX })?;
        Ok(Self::decode_body(&mut Reader::new(frame)).ok())
    }

    fn decode_body(input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match input.i32()? {
            FETCH => Self::Fetch { after: Zxid(input.i64()?), through: Zxid(input.i64()?) },
            TXNS => Self::Txns {
                after: Zxid(input.i64()?),
                txns: input.vector(|input| input.buffer()?.ok_or(DecodeError::Null))?.unwrap_or_default(),
            },
            REPORT_OFFER => Self::Report(ReportMessage::Offer),
            REPORT_ASK if input.bool()? => Self::Report(ReportMessage::Ask(ReportDetail::Listings)),
            REPORT_ASK => Self::Report(ReportMessage::Ask(ReportDetail::Counts)),
            REPORT_ANSWER => Self::Report(ReportMessage::Answer(input.rest())),
            state => Self::Notification(Notification::decode(state, input)?),
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Notification(notification) => notification.encode(out),
            Self::Fetch { after, through } => out.put_framed(|out| {
                out.put_i32(FETCH);
                out.put_i64(after.0);
                out.put_i64(through.0);
            }),
            Self::Txns { after, txns } => out.put_framed(|out| {
                out.put_i32(TXNS);
                out.put_i64(after.0);
                out.put_vector(txns, |txn, out| out.put_buffer(Some(txn)));
            }),
            Self::Report(message) => out.put_framed(|out| match message {
                ReportMessage::Offer => out.put_i32(REPORT_OFFER),
                ReportMessage::Ask(detail) => {
                    out.put_i32(REPORT_ASK);
                    out.put_bool(*detail == ReportDetail::Listings);
                }
                ReportMessage::Answer(report) => {
                    out.put_i32(REPORT_ANSWER);
                    out.put_slice(report);
                }
            }),
        }
    }
}
