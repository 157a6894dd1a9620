//! From a connection's bytes to requests: framing, flow control, and where each request goes.

use std::mem;
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use bytes::Bytes;
use proto::read::{Auth, ReplyHeader};
use proto::time::Millis;
use proto::{DecodeError, ErrorCode, OpCode, Reader, Zxid};
use state::acl::AuthError;
use state::messages::{Request, ServingState, Submission};
use state::tree::{LookupHint, LookupHints};

use crate::connection::{Conn, ConnPhase, Pause, StopReason};
use crate::disconnect_reason::DisconnectReason;
use crate::limits::Load;
use crate::long_multi::MultiCheck;
use crate::request_queue::{QueuedRequest, RequestHead, Work};
use crate::route::{Route, route};
use crate::set_watches::WatchRestore;
use crate::shard::ShardState;
use crate::shard::slowing::Admission;
use crate::{limits, prefetch};

/// A large frame has made progress when another stretch of this length has arrived.
const PROGRESS_LEN: usize = 32 << 10;

impl ShardState {
    /// One turn of a connection, over the input it had left and `fresh`.
    pub fn serve(&mut self, conn: &mut Conn, fresh: &[u8], hint: LookupHint<'_>) {
        if !conn.waits_for_client() {
            conn.progress_at = self.now;
        }
        let mut kept = mem::take(&mut conn.input);
        if kept.is_empty() {
            let used = self.take_requests(conn, fresh, hint);
            kept = fresh[used..].to_vec();
        } else {
            if (kept.len() + fresh.len()) / PROGRESS_LEN > kept.len() / PROGRESS_LEN {
                conn.progress_at = self.now;
            }
            append(&mut kept, fresh, conn.reserved);
            kept = self.take_kept_requests(conn, kept, hint);
        }
        if !matches!(conn.phase, ConnPhase::Ending | ConnPhase::Word | ConnPhase::Closing | ConnPhase::Dead) {
            conn.input = kept;
        }
        self.update_accounting(conn);
        self.mark_dirty(conn);
    }

    /// Returns what is left of the input.
    fn take_kept_requests(&mut self, conn: &mut Conn, input: Vec<u8>, hint: LookupHint<'_>) -> Vec<u8> {
        if conn.reserved <= limits::UNCOPIED_FRAME || input.len() < 4 + conn.reserved {
            let used = self.take_requests(conn, &input, hint);
            return if used > 0 { input[used..].to_vec() } else { input };
        }
        let input = Bytes::from(input);
        self.arena.input = input.clone();
        let used = self.take_requests(conn, &input, hint);
        self.arena.input = Bytes::new();
        // With nothing taken, this is the only reference, and becomes a vector again without a copy.
        if used > 0 { input[used..].to_vec() } else { input.into() }
    }

    /// Returns how many bytes were used.
    fn take_requests(&mut self, conn: &mut Conn, input: &[u8], first: LookupHint<'_>) -> usize {
        let mut rest = input;
        let mut work_budget = limits::TURN;
        let view = self.view.clone();
        let mut hints = LookupHints::default();
        let mut hint = first;
        let stop = loop {
            if let Break(stop) = self.take_next(conn, &mut rest, &mut work_budget, hint) {
                break stop;
            }
            prefetch::fill_hints(&mut hints, view.as_deref(), conn, rest);
            hint = hints.take_next();
        };
        conn.pause = None;
        if rest.len() < input.len() {
            conn.progress_at = self.now;
        }
        match stop {
            _ if conn.is_closed() && conn.deferred.is_empty() => {}
            StopReason::NeedsBytes if conn.has_input_ended => self.close(conn, DisconnectReason::Finished),
            StopReason::NeedsBytes => {}
            StopReason::Close(cause) => self.close(conn, cause),
            StopReason::Pause(pause) => {
                conn.pause = Some(pause);
                match pause {
                    Pause::Turn => self.resume(conn),
                    Pause::Room => self.run_queues.add_wanting_room(conn.id, &mut conn.marks),
                    Pause::Capacity => self.run_queues.add_waiting(conn.id),
                    Pause::Rate => self.keep_slowed_alive(conn, rest),
                    Pause::Proof => self.proofs.wait(conn.id, conn.proof),
                    _ => {}
                }
                if pause != Pause::Output {
                    self.record_activity(conn);
                }
            }
        }
        input.len() - rest.len()
    }

    #[inline]
    fn take_next(
        &mut self,
        conn: &mut Conn,
        input: &mut &[u8],
        work_budget: &mut usize,
        hint: LookupHint<'_>,
    ) -> ControlFlow<StopReason> {
        match conn.phase {
            ConnPhase::Established | ConnPhase::Transferring | ConnPhase::Ending => {}
            ConnPhase::Closing if !conn.deferred.is_empty() => {}
            ConnPhase::New if !self.held.is_empty() => return Break(StopReason::Pause(Pause::Turn)),
            ConnPhase::New => return self.take_first_message(conn, input),
            ConnPhase::Connecting { .. } => return Break(StopReason::Pause(Pause::NotReady)),
            ConnPhase::Word | ConnPhase::Closing | ConnPhase::Dead => {
                return Break(StopReason::NeedsBytes);
            }
        }
        if self.is_suspended() {
            return Break(StopReason::Pause(Pause::NotReady));
        } else if conn.output.replies_len() >= self.memory.output_pause()
            && !conn.deferred.has_begun_long_multi()
        {
            return Break(StopReason::Pause(Pause::Output));
        } else if *work_budget == 0 || !self.held.is_empty() && conn.has_local_head() {
            return Break(StopReason::Pause(Pause::Turn));
        }
        let or_wait = |cost: Option<usize>| cost.map_or(Break(StopReason::Pause(Pause::Room)), Continue);
        let cost = if !conn.deferred.is_empty() {
            or_wait(self.advance_deferred(conn))?
        } else if conn.has_local_head() {
            or_wait(self.answer_head(conn, hint, false))?
        } else if matches!(conn.phase, ConnPhase::Ending) {
            return Break(StopReason::NeedsBytes);
        } else if matches!(conn.phase, ConnPhase::Transferring) {
            return Break(StopReason::Pause(Pause::NotReady));
        } else {
            let frame = self.next_frame(conn, input)?;
            let cost = self.take_request(conn, frame, hint)?;
            *input = &input[4 + frame.len()..];
            conn.multi_check = None;
            self.release_reservation(mem::take(&mut conn.reserved));
            cost
        };
        *work_budget = work_budget.saturating_sub(cost);
        Continue(())
    }

    /// The whole frame at the front of `input`.
    #[inline]
    fn next_frame<'a>(&mut self, conn: &mut Conn, input: &'a [u8]) -> ControlFlow<StopReason, &'a [u8]> {
        let Some((prefix, rest)) = input.split_first_chunk() else { return Break(StopReason::NeedsBytes) };
        let announced = i32::from_be_bytes(*prefix);
        let len = announced as u32 as usize;
        if len > self.config.settings.max_frame {
            self.check_oversized(announced, rest)?;
        }
        if let Some(frame) = rest.get(..len) {
            return Continue(frame);
        }
        if len > limits::LARGE_FRAME && conn.reserved == 0 {
            if conn.limited.is_some() {
                self.await_large_frame(conn, rest, len)?;
            }
            if !self.memory.can_reserve() {
                return Break(StopReason::Pause(Pause::Capacity));
            }
            self.memory.reserve(len);
            conn.reserved = len;
            conn.progress_at = self.now;
        }
        Break(StopReason::NeedsBytes)
    }

    /// Lets only a setWatches exceed `jute.maxbuffer`.
    #[cold]
    fn check_oversized(&self, len: i32, frame: &[u8]) -> ControlFlow<StopReason> {
        let limit = self.config.settings.max_frame;
        let header = &mut Reader::new(frame);
        let opcode = header.i32().and_then(|_xid| header.i32()).map(OpCode::from_code);
        let fits = len as u32 as usize <= limits::SET_WATCHES_FRAME_LIMIT;
        Break(match opcode {
            Ok(Some(OpCode::SetWatches | OpCode::SetWatches2)) if fits => return Continue(()),
            Ok(Some(OpCode::SetWatches | OpCode::SetWatches2)) => {
                StopReason::Close(DisconnectReason::FrameLength {
                    len,
                    limit: limit.max(limits::SET_WATCHES_FRAME_LIMIT),
                })
            }
            Err(_) if fits => StopReason::NeedsBytes,
            _ => StopReason::Close(DisconnectReason::FrameLength { len, limit }),
        })
    }

    /// Returns what the request cost.
    #[inline]
    fn take_request(
        &mut self,
        conn: &mut Conn,
        frame: &[u8],
        hint: LookupHint<'_>,
    ) -> ControlFlow<StopReason, usize> {
        let input = &mut Reader::new(frame);
        let (Ok(xid), Ok(code)) = (input.i32(), input.i32()) else {
            return Break(StopReason::Close(DecodeError::Truncated.into()));
        };
        let opcode = OpCode::from_code(code).unwrap_or(OpCode::Error);
        let body = input.rest();
        let route = route(opcode);
        if !self.proofs.is_given(conn.proof) && route == Route::Read && opcode != OpCode::Ping {
            return Break(match self.serving {
                ServingState::ReadOnly => StopReason::Close(DisconnectReason::NotServing),
                _ => StopReason::Pause(Pause::Proof),
            });
        }
        if !(self.held.is_empty()
            || conn.queue.is_empty() && self.held.leave_alone(self.view(), opcode, body))
        {
            return Break(StopReason::Pause(Pause::Turn));
        }
        if MultiCheck::is_needed_for(opcode, body) && !self.lacks_required_auth(conn) {
            self.check_long_multi(conn, body)?;
        }
        self.admit(conn, route, frame.len())?;
        let mut over_limit = None;
        if conn.limited.is_some() {
            match self.admit_limited(conn, opcode, frame)? {
                Admission::Taken => {}
                Admission::Refused(err) => over_limit = Some(err),
                Admission::Answered => return Continue(1),
            }
        }
        if opcode == OpCode::Sasl {
            return self.take_sasl(conn, xid, body);
        }
        self.counters.packets_received += 1;
        conn.traffic.packets_received += 1;
        if route == Route::Credential {
            self.sample_login(conn, opcode, frame.len());
            return self.take_credential(conn, xid, body).map_break(StopReason::Close);
        }
        if self.lacks_required_auth(conn) {
            self.reply_at_once(conn, xid, ErrorCode::SessionClosedRequireAuth, &[]);
            return Break(StopReason::Close(DisconnectReason::AuthRequired));
        }
        self.record_activity(conn);
        self.sample_request(conn, xid, opcode, body);

        let head = RequestHead { xid, opcode, received_at: conn.arrived.moment };
        let work = match (over_limit.or_else(|| self.refusal(conn, route, opcode, body)), route) {
            (Some(err), _) => {
                conn.limited.iter_mut().for_each(|limited| limited.reserved = None);
                Work::Refused(err)
            }
            (None, Route::Read) => {
                if conn.queue.is_empty()
                    && let Some(cost) = self.answer_read(conn, None, head, body, hint, false)
                {
                    return Continue(cost);
                }
                Work::Read { body: self.arena.keep_apart(body), identities: None }
            }
            (None, Route::SetWatches) => {
                let is_limited = conn.limited.is_some() && !conn.is_restoring(self.now);
                match WatchRestore::decode(opcode, &self.arena.keep_apart(body), is_limited) {
                    Ok(restore) => Work::WatchRestore(Box::new(restore)),
                    Err(_) => Work::Refused(ErrorCode::MarshallingError),
                }
            }
            (None, _) => self.submit_request(conn, xid, opcode, body),
        };
        if route == Route::Unknown || opcode == OpCode::CloseSession {
            conn.phase = ConnPhase::Ending;
        }
        let has_reservation = mem::take(&mut conn.reserved) > 0;
        self.in_flight.push(&mut conn.queue, QueuedRequest { head, len: frame.len(), has_reservation, work });
        Continue(1)
    }

    /// Whether there is capacity for the request now.
    #[inline]
    fn admit(&mut self, conn: &Conn, route: Route, len: usize) -> ControlFlow<StopReason> {
        let settings = &self.config.settings;
        let throttle = &settings.throttle;
        let Load { writes, bytes, large_bytes } = self.in_flight.on_server();
        // A connection with nothing in flight is always served, so a greedy one starves nobody.
        if !conn.queue.is_empty()
            && (writes >= settings.outstanding_limit
                || bytes >= settings.outstanding_bytes_limit
                || conn.queue.len() >= limits::QUEUE_LIMIT
                || conn.queue.local_bytes() >= limits::QUEUE_BYTES_LIMIT
                || !self.memory.has_input_room()
                || self.is_event_room_lacking
                || self.outbox.is_congested())
        {
            return Break(StopReason::Pause(Pause::Replies));
        }
        if throttle.max_requests > 0 && route == Route::Write {
            if throttle.drop_stale && self.now - conn.received_at > Millis::of_timeout(conn.timeout_ms) {
                self.counters.stale_requests_dropped += 1;
                return Break(StopReason::Close(DisconnectReason::Stale));
            }
            if writes >= throttle.max_requests {
                return Break(StopReason::Pause(Pause::Capacity));
            }
        }
        if self.in_flight.counts_as_large(len) && large_bytes + len > throttle.large_request_max_bytes {
            self.counters.large_requests_rejected += 1;
            return Break(StopReason::Close(DisconnectReason::LargeRequest));
        }
        Continue(())
    }

    fn submit_request(&mut self, conn: &mut Conn, xid: i32, opcode: OpCode, body: &[u8]) -> Work {
        self.log_session(conn);
        let body = self.arena.keep(body);
        let request = (opcode == OpCode::Sync || self.config.is_audited).then(|| body.clone());
        self.outbox.submit(Submission::Request(Request {
            conn: conn.id,
            session: conn.session,
            xid,
            opcode,
            body,
            identities: conn.identities.clone(),
            // Any read further back is already cut off by the write that follows it.
            follows_read: conn.queue.back().is_some_and(|last| !last.is_forwarded()),
        }));
        Work::Forwarded {
            request,
            _ephemerals: conn.limited.as_mut().and_then(|limited| limited.reserved.take()),
        }
    }

    fn take_credential(
        &mut self,
        conn: &mut Conn,
        xid: i32,
        body: &[u8],
    ) -> ControlFlow<DisconnectReason, usize> {
        const COST: usize = 64;
        let auth = match Auth::decode(body) {
            Ok(auth) => auth,
            Err(error) => return Break(error.into()),
        };
        let identities = conn.identities_mut();
        let Err(error) = self.config.policy.authenticate(&auth.scheme, auth.credential, identities) else {
            self.log_session(conn);
            self.apply_limits(conn);
            self.reply_at_once(conn, xid, ErrorCode::Ok, &[]);
            return Continue(COST);
        };
        self.counters.auth_failures += 1;
        self.counters.wrong_ensembles += u64::from(error == AuthError::WrongEnsemble);
        // A client that has reached the wrong ensemble is to try its next server, not give up.
        if error != AuthError::WrongEnsemble {
            self.reply_at_once(conn, xid, ErrorCode::AuthFailed, &[]);
        }
        Break(DisconnectReason::Auth(error))
    }

    pub fn reply_at_once(&mut self, conn: &mut Conn, xid: i32, err: ErrorCode, body: &[u8]) {
        let out = conn.output.borrow_from(&mut self.buffers);
        out.extend_from_slice(&ReplyHeader { xid, zxid: Zxid::ZERO, err }.framed(body.len()));
        out.extend_from_slice(body);
        self.count_packet(conn);
    }
}

/// Grows by doubling as bytes arrive, but not past the end of a large frame. A very large frame gets all its
/// room at once, with some for the receive that ends it: moving it would hold up the shard.
fn append(input: &mut Vec<u8>, bytes: &[u8], frame_len: usize) {
    let needed = input.len() + bytes.len();
    if needed > input.capacity() && frame_len > 0 {
        let room = match frame_len > limits::UNCOPIED_FRAME {
            true => 4 + frame_len + 2 * limits::RECEIVE_LEN,
            false => (2 * needed).min(4 + frame_len),
        };
        input.reserve_exact(room.max(needed) - input.len());
    }
    input.extend_from_slice(bytes);
}
