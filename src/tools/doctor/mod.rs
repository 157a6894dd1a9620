//! What an operator should change about a configuration, its data and its machine.

mod data;
mod disks;
mod machine;
mod running;
mod settings;

use std::fmt;
use std::path::Path;

use self::machine::Kernel;
use super::text;
use crate::config::{Config, ConfigError};
use crate::server;

/// With fewer descriptors than this, a modest fleet of clients is turned away.
const AMPLE_CLIENTS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// This machine does not say.
    Unknown,
    Advice,
    /// The server would not start, would lose data, or stays out of its ensemble.
    Problem,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    pub level: Level,
    pub topic: &'static str,
    pub text: String,
}

#[derive(Default, serde::Serialize)]
pub struct Diagnosis {
    findings: Vec<Finding>,
}

/// Everything, for a server that runs or is yet to start. `root` holds `proc` and `sys`.
pub fn examine(config: Result<&Config, &ConfigError>, root: &Path, with_data: bool) -> Diagnosis {
    let mut found = Diagnosis::default();
    let config = match config {
        Ok(config) => config,
        Err(error) => {
            found.add(Level::Problem, "config", error.to_string());
            return found;
        }
    };
    let hot_cores = match server::rehearse(config) {
        Ok((hot_cores, room)) => {
            found.add(Level::Ok, "io_uring", "it works, and the limit on locked memory suffices");
            let remedy = "raise `ulimit -n` or systemd's LimitNOFILE=";
            found.judge(
                "open files",
                room >= AMPLE_CLIENTS,
                format!("the limit leaves room for {room} clients"),
                remedy,
            );
            hot_cores
        }
        Err(reason) => {
            found.add(Level::Problem, "start-up", reason);
            Vec::new()
        }
    };
    found.findings.extend(glance(config, root, &hot_cores));
    running::check(&config.storage.data_dir, &mut found);
    disks::try_out(&config.storage, &mut found);
    if with_data {
        data::check(config, &mut found);
    }
    found
}

/// The checks that only read a few small files, which a running server can afford.
pub fn glance(config: &Config, root: &Path, hot_cores: &[usize]) -> Vec<Finding> {
    let (mut found, kernel) = (Diagnosis::default(), Kernel(root));
    settings::check(config, &mut found);
    machine::check(&kernel, hot_cores, &mut found);
    disks::check(&config.storage, &kernel, &mut found);
    found.findings
}

impl Diagnosis {
    pub fn worst(&self) -> Level {
        self.findings.iter().map(|finding| finding.level).max().unwrap_or(Level::Ok)
    }

    fn add(&mut self, level: Level, topic: &'static str, text: impl Into<String>) {
        self.findings.push(Finding { level, topic, text: text.into() });
    }

    /// States a fact and, unless it is good, what to do about it.
    fn judge(&mut self, topic: &'static str, is_good: bool, fact: String, remedy: &str) {
        match is_good {
            true => self.add(Level::Ok, topic, fact),
            false => self.add(Level::Advice, topic, format!("{fact}; {remedy}")),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |found: &Finding| {
            [format!("{:?}", found.level).to_lowercase(), found.topic.into(), found.text.clone()]
        };
        writeln!(f, "{}\n", text::table(["RESULT", "TOPIC", "FINDING"], self.findings.iter().map(row)))?;
        f.write_str(match self.worst() {
            Level::Problem => "ringkeeper will not work here until the problems are fixed.",
            Level::Advice => "ringkeeper will work here, and better if the advice is followed.",
            _ => "ringkeeper will work here.",
        })
    }
}
