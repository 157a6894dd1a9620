//! The bounds on what a client can make a shard hold, and the load that shards tell each other of.

use std::ops::{Add, Sub};

use proto::time::{Millis, Moment};

/// A connection with this much of unsent replies is not served further.
pub const OUTPUT_PAUSE: usize = 256 << 10;
/// The same, while the shard has no room for output.
pub const SHORT_OUTPUT_PAUSE: usize = 2 << 10;
/// A reply up to this long never waits for room, so that large replies hold up no other client.
pub const SMALL_REPLY: usize = 16 << 10;
/// So many connections at a time may have a reply beyond the budget, so that those who fill it stop nobody.
pub const OVER_BUDGET_REPLIES: usize = 4;
/// While a connection is behind with its output or waits for room, this much of its input is still received, for its pings.
pub const PAUSED_INPUT_LIMIT: usize = 16 << 10;
/// The same, while a limit of the operator's slows the connection.
pub const SLOWED_INPUT_LIMIT: usize = 64 << 10;
/// This much is worth a send of its own.
pub const CORK_LEN: usize = 16 << 10;
/// For the reply to a multiRead, which can be thousands of times as long as its request.
pub const REPLY_LIMIT: usize = 1 << 30;
/// Events are copied to a connection up to this much output. Further ones wait in the shard's log.
pub const EVENT_COPY_LIMIT: usize = 4 << 10;
/// However many shards there are, a watcher may have this much of unread events, if the server's budget is no less.
pub const EVENT_BACKLOG_MIN: usize = 128 << 20;
/// Requests of one connection that are taken and unanswered.
pub const QUEUE_LIMIT: usize = 4096;
/// The same, in bytes, for those that wait to be answered by the shard.
pub const QUEUE_BYTES_LIMIT: usize = 1 << 20;
/// Memory for one connection's watches: about four million with short paths.
pub const WATCH_BYTES_LIMIT: usize = 1 << 30;
/// Some clients restore all their watches in one frame, so that frame may exceed `jute.maxbuffer`.
pub const SET_WATCHES_FRAME_LIMIT: usize = 32 << 20;
/// A longer frame waits for memory before the rest of it is received. A handshake may not be longer.
pub const LARGE_FRAME: usize = 16 << 10;
/// A longer frame is received into an allocation of its own, and a write keeps that in place of a copy.
pub const UNCOPIED_FRAME: usize = 256 << 10;
/// With more than this held behind the events of a very large txn, a shard catches up in one step.
pub const HELD_BATCHES_LIMIT: usize = 64 << 20;
/// However many shards there are, each may buffer this much.
pub const SHARD_BUDGET_MIN: usize = 4 << 20;
pub const RECEIVE_LEN: usize = 64 << 10;
/// The length of a receive while there is little room for input.
pub const SMALL_RECEIVE_LEN: usize = 2 << 10;

/// A closing connection that stands still this long is dropped.
pub const LINGER: Millis = Millis(2000);
/// TCP shows a reader's progress only in steps of up to 128 KiB, so a slow reader looks stalled for long.
pub const WORD_UNREAD_TIMEOUT: Millis = Millis(120_000);
/// Work in one turn of a connection, in units of about one simple read.
pub const TURN: usize = 4096;
/// What setting or removing a watch costs, in those units.
pub const WATCH_COST: usize = 8;

/// Requests in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Writes and syncs.
    pub writes: usize,
    /// Their bytes.
    pub bytes: usize,
    /// The bytes of requests over `largeRequestThreshold`.
    pub large_bytes: usize,
}

impl Add for Load {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            writes: self.writes + other.writes,
            bytes: self.bytes + other.bytes,
            large_bytes: self.large_bytes + other.large_bytes,
        }
    }
}

impl Sub for Load {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            writes: self.writes - other.writes,
            bytes: self.bytes - other.bytes,
            large_bytes: self.large_bytes - other.large_bytes,
        }
    }
}

/// One shard's share of a rate limit on handshakes.
#[derive(Default)]
pub struct TokenBucket {
    spent: u64,
    filled_at: Moment,
}

impl TokenBucket {
    /// Each of `shards` buckets has the full size and rate, and charges that many tokens a time.
    pub fn take(&mut self, throttle: &crate::settings::Throttle, shards: u64, now: Moment) -> bool {
        let period = throttle.connection_fill_time.0.max(1);
        let periods = (now - self.filled_at).0 / period;
        self.filled_at = self.filled_at + Millis(periods * period);
        self.spent = self.spent.saturating_sub(periods.saturating_mul(throttle.connection_fill_count));
        let has_tokens = self.spent + shards <= throttle.connection_tokens.max(shards);
        if has_tokens {
            self.spent += shards;
        }
        has_tokens
    }
}
