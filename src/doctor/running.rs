//! Whether a server runs on the configuration's files, and what it reports.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use storage::{Disk, StorageError};

use super::diagnosis::{Diagnosis, Severity};
use super::source;
use crate::admin::ServerSummary;
use crate::config::Config;
use crate::disk::RealDisk;
use crate::tools::admin_client::control;

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum RunningServer {
    None,
    /// A ZooKeeper has the client port, or a ringkeeper that does not answer has the directory.
    Presumed,
    Answers(Box<ServerSummary>),
}

pub(super) fn check(config: &Config, diagnosis: &mut Diagnosis) -> RunningServer {
    let storage = &config.storage;
    let server = control::reach(&storage.data_dir);
    match server.and_then(|server| server.map(|it| it.summary(TIMEOUT)).transpose()) {
        Ok(Some(summary)) => {
            let (level, text) = assess(&summary);
            diagnosis.add(level, "server", text);
            RunningServer::Answers(summary.into())
        }
        Err(error) => {
            diagnosis.add(Severity::Unknown, "server", format!("{error:#}"));
            RunningServer::Presumed
        }
        Ok(None) if is_locked(&storage.data_dir) => {
            diagnosis.add(
                Severity::Unknown,
                "server",
                "a ringkeeper has dataDir, but no control socket so far",
            );
            RunningServer::Presumed
        }
        Ok(None) => {
            if is_locked(&storage.log_dir) {
                let in_use = StorageError::InUse(storage.log_dir.clone());
                diagnosis.add(Severity::Problem, "directories", format!("{in_use}; change dataLogDir"));
            }
            if source::is_zookeeper_running(config) { RunningServer::Presumed } else { RunningServer::None }
        }
    }
}

/// A server that starts just then tries again.
fn is_locked(dir: &Path) -> bool {
    RealDisk.lock_dir(&dir.join("version-2")).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn assess(summary: &ServerSummary) -> (Severity, String) {
    match (&summary.trouble, &summary.serving) {
        (Some(trouble), _) => (Severity::Problem, trouble.clone()),
        (None, Some(serving)) => (Severity::Ok, format!("it is running, and its mode is {}", serving.mode)),
        (None, None) => (
            Severity::Advice,
            "it is running, but has no leader; `ringkeeper status` shows who is missing".into(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trouble_is_a_problem_and_a_missing_quorum_is_not() {
        let troubled = ServerSummary { trouble: Some("run this".into()), ..ServerSummary::default() };
        assert_eq!(assess(&troubled), (Severity::Problem, "run this".into()));
        assert_eq!(assess(&ServerSummary::default()).0, Severity::Advice);
    }
}
