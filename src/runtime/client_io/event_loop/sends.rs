//! When a connection's output is sent, and how much of it, so that sending holds up no other client.

use std::mem;
use std::task::Poll;

use proto::time::{Millis, Moment};
use rustix::net::Shutdown;
use shard::Next;
use state::messages::ConnId;

use super::{Driver, EventLoop};

/// The longest that replies are corked, on a clock of whole milliseconds.
const CORK: Millis = Millis(2);
/// What one connection is sent before the others have a turn. The kernel would take megabytes, for a millisecond or more.
const SENT_PER_TURN: usize = 256 << 10;
/// So many sends take about a quarter of a millisecond. One write can have events for thousands of sockets.
const SOCKETS_PER_FLUSH: usize = 64;

impl EventLoop {
    /// New output goes ahead of what was postponed, so the reply to a read does not wait for a flood of events.
    pub(super) fn flush_dirty(&mut self) {
        let mut flushed = 0;
        while let Some(slot) = self.driver.shard.next_dirty() {
            if self.driver.shard.expects_more_output(slot) {
                self.sends.corked.push(slot);
            } else {
                self.flush_or_postpone(slot, &mut flushed);
            }
        }
        for _ in flushed..SOCKETS_PER_FLUSH {
            let Some(slot) = self.sends.postponed.pop_front() else { break };
            self.sockets[slot].iter_mut().for_each(|socket| socket.is_postponed = false);
            self.flush(slot);
        }
        if self.sends.postponed.is_empty()
            && let Some(published) = self.driver.bus.take_published_at()
        {
            self.driver.shard.record_reply_delay(published.elapsed());
        }
    }

    fn flush_or_postpone(&mut self, slot: usize, flushed: &mut usize) {
        if *flushed < SOCKETS_PER_FLUSH {
            *flushed += 1;
            self.flush(slot);
        } else if let Some(Some(socket)) = self.sockets.get_mut(slot) {
            self.sends.postponed.extend((!mem::replace(&mut socket.is_postponed, true)).then_some(slot));
        }
    }

    pub(super) fn has_more_to_send(&self) -> bool {
        !self.sends.unfinished.is_empty() || !self.sends.postponed.is_empty()
    }

    pub(super) fn flush_unfinished(&mut self) {
        for slot in mem::take(&mut self.sends.unfinished) {
            self.sockets[slot].iter_mut().for_each(|socket| socket.is_unfinished = false);
            self.flush(slot);
        }
    }

    pub(super) fn uncork_if_due(&mut self, now: Moment) {
        if !self.poller.expects_input() || now >= self.sends.uncork_at {
            self.sends.uncork_at = now + CORK;
            self.sends.corked.sort_unstable();
            self.sends.corked.dedup();
            let mut flushed = 0;
            while let Some(slot) = self.sends.corked.pop().or_else(|| self.driver.shard.next_dirty()) {
                self.flush_or_postpone(slot, &mut flushed);
            }
        }
    }

    fn flush(&mut self, slot: usize) {
        // A connection that is expected from another shard has no socket yet.
        let Some(Some(socket)) = self.sockets.get_mut(slot) else { return };
        let mut is_broken = false;
        let mut turn_left = if socket.is_unfinished { 0 } else { SENT_PER_TURN };
        let mut send = |bytes: &[u8]| {
            if turn_left == 0 {
                self.sends
                    .unfinished
                    .extend((!mem::replace(&mut socket.is_unfinished, true)).then_some(slot));
                return 0;
            }
            let sent = self.poller.send(&socket.stream, &bytes[..bytes.len().min(turn_left)]);
            is_broken |= matches!(sent, Poll::Ready(Err(_)));
            let len = if let Poll::Ready(Ok(len)) = sent { len } else { 0 };
            turn_left -= len;
            len
        };
        let Driver { shard, words, .. } = &mut self.driver;
        let next = loop {
            let next = match &mut socket.tls {
                None => shard.flush(slot, &mut send),
                Some(tls) => shard.flush(slot, |bytes| tls.send(bytes, &mut self.scratch, &mut send)),
            };
            if next != Next::WordChunk || !words.pass_chunk(shard, slot) {
                break next;
            }
        };
        if next == Next::Linger && socket.permit.end() {
            if let Some(tls) = &mut socket.tls {
                let _ = self.poller.send(&socket.stream, &tls.close_notify());
            }
            is_broken |= rustix::net::shutdown(&socket.stream, Shutdown::Write).is_err();
        }
        match next {
            Next::Drop(conn) => self.forget(conn),
            _ if is_broken => self.driver.shard.hang_up(slot),
            Next::Receive | Next::Linger => self.poller.listen(&socket.stream),
            Next::Wait | Next::WordChunk => {}
        }
    }

    fn forget(&mut self, conn: ConnId) {
        // A task that the connection has left must not meet the slot's next connection.
        self.carry_out_tasks();
        self.sockets[conn.slot as usize] = None;
        self.driver.words.forget(conn.slot as usize);
    }
}
