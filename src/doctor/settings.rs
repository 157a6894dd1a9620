//! Settings that are allowed, but unwise.

use super::diagnosis::{Diagnosis, Severity};
use crate::config::Config;

pub(super) fn check(config: &Config, diagnosis: &mut Diagnosis) {
    diagnosis.add(Severity::Ok, "config", "ringkeeper accepts it");
    config.warnings.iter().for_each(|warning| diagnosis.add(Severity::Advice, "config", warning));
    let purging =
        config.purge_interval.map_or("old snapshots and logs are never removed".into(), |interval| {
            match interval.as_secs() {
                seconds if seconds % 3600 == 0 => format!("it runs every {} h", seconds / 3600),
                seconds => format!("it runs every {seconds} s"),
            }
        });
    diagnosis.advise_unless(
        "autopurge",
        config.purge_interval.is_some(),
        purging,
        "set autopurge.purgeInterval=1",
    );
    let Some(ensemble) = &config.ensemble else { return };
    let voters = ensemble.membership.voters().count();
    let remedy =
        "an even number survives no more failures than one fewer; add a voter, or make one an observer";
    diagnosis.advise_unless("voters", voters % 2 == 1, format!("the ensemble has {voters}"), remedy);
}
