//! Which checks are run, and in which order.

use std::path::Path;
use std::time::Duration;

use super::diagnosis::{Diagnosis, Finding, Severity};
use super::running::RunningServer;
use super::{certificates, data, disks, machine, ports, running, settings};
use crate::config::{Config, ConfigError};
use crate::host::kernel_files::KernelFiles;
use crate::host::preflight::{Preflight, preflight};

/// With fewer descriptors than this, a modest fleet of clients is turned away.
const AMPLE_CLIENTS: usize = 10_000;

/// Runs all checks, for a running or a stopped server. `root` is the directory that holds `proc` and
/// `sys`.
pub fn examine(config: Result<&Config, &ConfigError>, root: &Path, with_data: bool) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    let config = match config {
        Ok(config) => config,
        Err(error) => {
            diagnosis.add(Severity::Problem, "config", error.to_string());
            return diagnosis;
        }
    };
    let hot_cores = match preflight(config) {
        Ok(Preflight { layout, drivers, descriptors }) => {
            let max_clients = descriptors.clients;
            match drivers.fallback() {
                Some(fallback) => diagnosis.add(Severity::Advice, "I/O driver", fallback),
                None => diagnosis.add(Severity::Ok, "I/O driver", format!("using {drivers}")),
            }
            let remedy = "raise `ulimit -n` or systemd's LimitNOFILE=";
            diagnosis.advise_unless(
                "open files",
                max_clients >= AMPLE_CLIENTS,
                format!("the limit leaves room for {max_clients} clients"),
                remedy,
            );
            layout.hot_cores()
        }
        Err(error) => {
            diagnosis.add(Severity::Problem, "start-up", error.to_string());
            Vec::new()
        }
    };
    diagnosis.findings.extend(quick_checks(config, config.purge_interval, root, &hot_cores));
    settings::check_log_files(config, &mut diagnosis);
    let running = running::check(config, &mut diagnosis);
    ports::check(config, &running, &mut diagnosis);
    if let RunningServer::Answers(summary) = &running {
        certificates::check_in_use(&config.tls, &summary.certificates, &mut diagnosis);
    }
    disks::check_writes(&config.storage, &mut diagnosis);
    if with_data {
        data::check(config, &mut diagnosis);
    } else {
        diagnosis.add(
            Severity::Unknown,
            "skipped",
            "the data was not loaded, so missing or damaged files go unnoticed",
        );
    }
    diagnosis
}

/// The checks that only read a few small files, which a running server can afford.
fn quick_checks(
    config: &Config,
    purge_interval: Option<Duration>,
    root: &Path,
    hot_cores: &[usize],
) -> Vec<Finding> {
    let mut diagnosis = Diagnosis::default();
    let kernel = KernelFiles(root);
    settings::check(config, purge_interval, &mut diagnosis);
    certificates::check(&config.tls, &mut diagnosis);
    machine::check(&kernel, hot_cores, &mut diagnosis);
    disks::check(&config.storage, &kernel, &mut diagnosis);
    diagnosis.findings
}

/// The advice and the problems among the quick checks, for the status page of a running server. A reload may
/// have changed its `purge_interval`.
pub fn advice(config: &Config, purge_interval: Option<Duration>, hot_cores: &[usize]) -> Vec<Finding> {
    let mut findings = quick_checks(config, purge_interval, Path::new("/"), hot_cores);
    findings.retain(|finding| finding.level >= Severity::Advice);
    findings
}
