//! Connections that begin with a four-letter word. The driver has the word answered, a chunk at a time.

use std::ops::ControlFlow;
use std::ops::ControlFlow::Break;

use proto::Reader;
use state::messages::ConnId;

use super::{Shard, ShardState};
use crate::connection::{Conn, ConnPhase, StopReason};
use crate::disconnect_reason::DisconnectReason;
use crate::limits;
use crate::outbox::{DriverTask, FourLetterWord};
use crate::shared::SharedValue;

impl Shard {
    /// More of a word's answer is ready, so the connection should be flushed.
    pub fn on_word_progress(&mut self, id: ConnId) {
        self.with(id, ShardState::mark_dirty);
    }

    pub fn on_word_chunk(&mut self, slot: usize, chunk: Vec<u8>) {
        let state = &mut self.state;
        let conn = &mut self.conns[slot];
        if !chunk.is_empty() {
            conn.output.splice(SharedValue::new(chunk.into(), &state.memory.shared_output_total()));
        }
        state.set_deadline(conn, Some(state.now + limits::WORD_UNREAD_TIMEOUT));
    }

    pub fn end_word(&mut self, slot: usize) {
        let conn = &mut self.conns[slot];
        self.state.count_packet(conn);
        self.state.close(conn, DisconnectReason::Finished);
    }
}

impl ShardState {
    pub fn take_word(&mut self, conn: &mut Conn, word: [u8; 4], rest: &[u8]) -> ControlFlow<StopReason> {
        let argument = match (&word, Reader::new(rest).i64()) {
            (b"stmk", Ok(mask)) => Some(mask),
            (b"stmk", Err(_)) if self.config.settings.allows_stmk => return Break(StopReason::NeedsBytes),
            _ => None,
        };
        self.counters.packets_received += 1;
        conn.traffic.packets_received += 1;
        conn.phase = ConnPhase::Word;
        self.outbox.ask_driver(DriverTask::Word(FourLetterWord {
            conn: conn.id,
            word,
            argument,
            listener: conn.listener,
        }));
        Break(StopReason::NeedsBytes)
    }
}
