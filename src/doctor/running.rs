//! The state that a running server reports over its control socket.

use std::path::Path;
use std::time::Duration;

use super::diagnosis::{Diagnosis, Severity};
use crate::admin::ServerSummary;
use crate::tools::admin_client::control;

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn check(data_dir: &Path, diagnosis: &mut Diagnosis) {
    let asked = control::reach(data_dir).and_then(|server| server.map(|it| it.summary(TIMEOUT)).transpose());
    let (level, text) = match asked {
        Ok(None) => return,
        Ok(Some(summary)) => assess(summary),
        Err(error) => (Severity::Unknown, format!("{error:#}")),
    };
    diagnosis.add(level, "server", text);
}

fn assess(summary: ServerSummary) -> (Severity, String) {
    match (summary.trouble, summary.serving) {
        (Some(trouble), _) => (Severity::Problem, trouble),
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
        assert_eq!(assess(troubled), (Severity::Problem, "run this".into()));
        assert_eq!(assess(ServerSummary::default()).0, Severity::Advice);
    }
}
