//! Settings that are allowed, but unwise, or that do not fit this machine.

use std::time::Duration;

use super::diagnosis::{Diagnosis, Severity};
use crate::config::Config;
use crate::logging::file;

pub(super) fn check(config: &Config, purge_interval: Option<Duration>, diagnosis: &mut Diagnosis) {
    diagnosis.add(Severity::Ok, "config", "ringkeeper accepts it");
    config.warnings.iter().for_each(|warning| diagnosis.add(Severity::Advice, "config", warning));
    let purging = purge_interval.map_or(
        "old snapshots and logs stay until the disk is nearly full".into(),
        |interval| match interval.as_secs() {
            seconds if seconds % 3600 == 0 => format!("it runs every {} h", seconds / 3600),
            seconds => format!("it runs every {seconds} s"),
        },
    );
    diagnosis.advise_unless("autopurge", purge_interval.is_some(), purging, "set autopurge.purgeInterval=1");
    let Some(ensemble) = &config.ensemble else { return };
    let voters = ensemble.membership.voters().count();
    let remedy =
        "an even number survives no more failures than one fewer; add a voter, or make one an observer";
    diagnosis.advise_unless("voters", voters % 2 == 1, format!("the ensemble has {voters}"), remedy);
}

pub(super) fn check_log_files(config: &Config, diagnosis: &mut Diagnosis) {
    let mut targets = config.monitoring.logs.targets().to_vec();
    targets.dedup();
    for (key, path) in targets {
        if let Some(Err(error)) = path.map(file::check_usable) {
            diagnosis.add(
                Severity::Problem,
                "log files",
                format!("{key}: {error}. The server will not start"),
            );
        }
    }
}
