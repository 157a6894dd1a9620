//! The virtual clock, and what is due when.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use proto::time::{Moment, Time};

use crate::ids::{ServerIndex, SimSocket};

pub type Micros = u64;
pub const MS: Micros = 1000;

const WALL_MS_AT_START: i64 = 1_700_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Start(ServerIndex),
    Wake(ServerIndex),
    /// The number tells a server's processes apart.
    Disk(ServerIndex, u32, DiskTask),
    Connect(SimSocket),
    Deliver(SimSocket),
    /// Of one of a server's shards.
    Round(ServerIndex, usize),
    /// Of a client.
    Turn(usize),
    /// The next step of the transfer that is under way.
    Transfer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskTask {
    Write,
    Job(usize),
    SaveMembers,
}

#[derive(Default)]
pub struct EventQueue {
    pub now: Micros,
    /// Also orders the events of one instant.
    pub planned: u64,
    due: BinaryHeap<Reverse<(Micros, u64, Event)>>,
}

impl EventQueue {
    pub fn at(&mut self, time: Micros, event: Event) {
        self.planned += 1;
        self.due.push(Reverse((time.max(self.now), self.planned, event)));
    }

    pub fn after(&mut self, delay: Micros, event: Event) {
        self.at(self.now + delay, event);
    }

    /// Moves the clock to the next event, or else to `end`.
    pub fn next_until(&mut self, end: Micros) -> Option<Event> {
        if self.due.peek().is_none_or(|Reverse((time, ..))| *time > end) {
            self.now = end;
            return None;
        }
        let Reverse((time, _, event)) = self.due.pop()?;
        self.now = time;
        Some(event)
    }

    pub fn time(&self) -> Time {
        let ms = self.now / MS;
        Time { now: Moment(ms), wall_ms: WALL_MS_AT_START + ms as i64 }
    }
}
