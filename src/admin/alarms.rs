//! What is wrong right now, with its cause: for the status page, and for the log.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use proto::time::{Millis, Moment};
use replica::status::{LearnerStatus, Status};

use super::monitor::{DiskSpace, Monitor};
use crate::host::clock;
use crate::runtime::sequencer_io::Timings;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// An alarm that lasts, or comes and goes, is logged this often.
const REPEAT: Millis = Millis(60_000);
const SLOW_ACK: Millis = Millis(1000);
const FAR_BEHIND_TXNS: u64 = 100_000;
/// A disk is nearly full with less than a tenth left, within these bounds.
const MIN_LOW_SPACE: u64 = 128 << 20;
const MAX_LOW_SPACE: u64 = 10 << 30;

pub(super) struct Alarm {
    pub topic: &'static str,
    /// The topic and the subject identify an alarm, whose text may change.
    subject: String,
    pub text: String,
}

pub fn watch(monitor: Arc<Monitor>) -> io::Result<()> {
    let watch = move || {
        let mut logged: HashMap<(&str, String), Moment> = HashMap::new();
        while let Some((status, timings)) = monitor.sequencer.status().zip(monitor.sequencer.timings()) {
            let now = clock::now();
            monitor.absences.observe(&status, Millis(monitor.settings.tick_ms));
            logged.retain(|_, at| now - *at < REPEAT);
            for Alarm { topic, subject, text } in current(&monitor, &status, &timings) {
                logged.entry((topic, subject)).or_insert_with(|| {
                    tracing::warn!("{topic}: {text}");
                    now
                });
            }
            thread::sleep(CHECK_INTERVAL);
        }
    };
    thread::Builder::new().name("alarms".into()).spawn(watch).map(drop)
}

pub(super) fn current(monitor: &Monitor, status: &Status, timings: &Timings) -> Vec<Alarm> {
    let mut all = Vec::new();
    let mut raise = |topic, subject: &dyn ToString, text: Option<String>| {
        all.extend(text.map(|text| Alarm { topic, subject: subject.to_string(), text }));
    };
    // A new cause is a new alarm.
    raise("trouble", &status.trouble.as_deref().unwrap_or_default(), status.trouble.clone());
    let stalled =
        |age| format!("a write of the log has taken {age:.1?} so far; see the device of dataLogDir");
    raise("stalled flush", &"", timings.stalled_flush.map(stalled));
    // Within a tick the leader has pinged the learner. The answer distinguishes a slow disk from a
    // silent server.
    let threshold = SLOW_ACK.max(Millis(monitor.settings.tick_ms));
    for learner in status.leading.iter().flat_map(|leading| &leading.learners) {
        raise("slow follower", &learner.id, slow_learner_text(learner, threshold));
    }
    for (key, space) in monitor.disk_space() {
        raise("disk nearly full", &key, low_space_text(key, space));
    }
    let lost = monitor.audit.as_ref().map(|audit_log| audit_log.lost()).filter(|&lost| lost > 0);
    let gap = |lost| format!("{lost} events are missing since the start; its file was too slow, or full");
    raise("audit log", &"", lost.map(gap));
    all
}

fn slow_learner_text(learner: &LearnerStatus, threshold: Millis) -> Option<String> {
    if !learner.is_synced || learner.owing_for < threshold && learner.lag < FAR_BEHIND_TXNS {
        return None;
    }
    let cause = if learner.silent_for >= threshold {
        format!(
            "nothing has come from it for {} ms, so it is paused, starved or cut off",
            learner.silent_for.0
        )
    } else if learner.unsent_bytes > 0 {
        "it does not take what is sent; see the network, and its processor".into()
    } else {
        "it answers, but is slow to acknowledge; see the device of its dataLogDir".into()
    };
    Some(format!("server {} is {} txns behind: {cause}", learner.id, learner.lag))
}

fn low_space_text(key: &str, DiskSpace { free, size }: DiskSpace) -> Option<String> {
    (free < (size / 10).clamp(MIN_LOW_SPACE, MAX_LOW_SPACE)).then(|| {
        let remedy = "the server stops when its log finds no room. Make some, or set autopurge.purgeInterval";
        format!("{key} has {} MiB left of {}, and {remedy}", free >> 20, size >> 20)
    })
}

#[cfg(test)]
mod tests {
    use proto::ServerId;

    use super::*;

    #[test]
    fn a_slow_follower_gets_the_cause_that_fits() {
        let cause = |lag, owing_for, silent_for, unsent_bytes| {
            let learner = LearnerStatus {
                id: ServerId(2),
                is_observer: false,
                is_voter: true,
                is_synced: true,
                is_ringkeeper: true,
                lag,
                owing_for: Millis(owing_for),
                silent_for: Millis(silent_for),
                unsent_bytes,
            };
            slow_learner_text(&learner, SLOW_ACK).unwrap_or_default()
        };
        assert_eq!(cause(500, 999, 999, 10), "");
        assert!(cause(5, 1500, 1500, 10).contains("cut off"));
        assert!(cause(5, 1500, 20, 0).contains("dataLogDir"));
        assert!(cause(FAR_BEHIND_TXNS, 0, 0, 10).contains("network"));
    }

    #[test]
    fn a_disk_is_short_below_a_tenth_within_bounds() {
        let is_short = |free: u64, size: u64| {
            low_space_text("", DiskSpace { free: free << 20, size: size << 20 }).is_some()
        };
        let cases = [(999, 10_000), (1000, 10_000), (100, 200), (20_000, 4_000_000)];
        assert_eq!(cases.map(|(free, size)| is_short(free, size)), [true, false, true, false]);
    }
}
