//! What an operator should change about a configuration, its data and its machine.

mod data;
mod disks;
mod machine;
mod running;
mod settings;

use std::fmt;
use std::path::Path;

use self::machine::KernelFiles;
use super::text;
use crate::config::Config;
use crate::config::ConfigError;
use crate::server;

/// With fewer descriptors than this, a modest fleet of clients is turned away.
const AMPLE_CLIENTS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// This machine does not say.
    Unknown,
    Advice,
    /// The server would not start, would lose data, or stays out of its ensemble.
    Problem,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    pub level: Severity,
    pub topic: &'static str,
    pub text: String,
}

#[derive(Default, serde::Serialize)]
pub struct Diagnosis {
    findings: Vec<Finding>,
}

/// Everything, for a server that runs or is yet to start. `root` holds `proc` and `sys`.
pub fn examine(config: Result<&Config, &ConfigError>, root: &Path, with_data: bool) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    let config = match config {
        Ok(config) => config,
        Err(error) => {
            diagnosis.add(Severity::Problem, "config", error.to_string());
            return diagnosis;
        }
    };
    let hot_cores = match server::preflight(config) {
        Ok((hot_cores, room)) => {
            diagnosis.add(Severity::Ok, "io_uring", "it works, and the limit on locked memory suffices");
            let remedy = "raise `ulimit -n` or systemd's LimitNOFILE=";
            diagnosis.advise_unless(
                "open files",
                room >= AMPLE_CLIENTS,
                format!("the limit leaves room for {room} clients"),
                remedy,
            );
            hot_cores
        }
        Err(reason) => {
            diagnosis.add(Severity::Problem, "start-up", reason);
            Vec::new()
        }
    };
    diagnosis.findings.extend(quick_checks(config, root, &hot_cores));
    running::check(&config.storage.data_dir, &mut diagnosis);
    disks::check_writes(&config.storage, &mut diagnosis);
    if with_data {
        data::check(config, &mut diagnosis);
    }
    diagnosis
}

/// The checks that only read a few small files, which a running server can afford.
pub fn quick_checks(config: &Config, root: &Path, hot_cores: &[usize]) -> Vec<Finding> {
    let (mut diagnosis, kernel) = (Diagnosis::default(), KernelFiles(root));
    settings::check(config, &mut diagnosis);
    machine::check(&kernel, hot_cores, &mut diagnosis);
    disks::check(&config.storage, &kernel, &mut diagnosis);
    diagnosis.findings
}

impl Diagnosis {
    pub fn worst(&self) -> Severity {
        self.findings.iter().map(|finding| finding.level).max().unwrap_or(Severity::Ok)
    }

    fn add(&mut self, level: Severity, topic: &'static str, text: impl Into<String>) {
        self.findings.push(Finding { level, topic, text: text.into() });
    }

    /// States a fact and, unless it is good, what to do about it.
    fn advise_unless(&mut self, topic: &'static str, is_good: bool, fact: String, remedy: &str) {
        match is_good {
            true => self.add(Severity::Ok, topic, fact),
            false => self.add(Severity::Advice, topic, format!("{fact}; {remedy}")),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |finding: &Finding| {
            [format!("{:?}", finding.level).to_lowercase(), finding.topic.into(), finding.text.clone()]
        };
        writeln!(f, "{}\n", text::table(["RESULT", "TOPIC", "FINDING"], self.findings.iter().map(row)))?;
        f.write_str(match self.worst() {
            Severity::Problem => "ringkeeper will not work here until the problems are fixed.",
            Severity::Advice => "ringkeeper will work here, and better if the advice is followed.",
            _ => "ringkeeper will work here.",
        })
    }
}
