//! What the server says of itself, if one is running.

use std::path::Path;
use std::time::Duration;

use super::{Diagnosis, Level};
use crate::admin::Summary;
use crate::tools::control;

const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn check(data_dir: &Path, found: &mut Diagnosis) {
    let asked = control::reach(data_dir).and_then(|server| server.map(|it| it.summary(PATIENCE)).transpose());
    let (level, text) = match asked {
        Ok(None) => return,
        Ok(Some(summary)) => judge(summary),
        Err(error) => (Level::Unknown, format!("{error:#}")),
    };
    found.add(level, "server", text);
}

fn judge(summary: Summary) -> (Level, String) {
    match (summary.trouble, summary.serving) {
        (Some(trouble), _) => (Level::Problem, trouble),
        (None, Some(serving)) => (Level::Ok, format!("it is running, and its mode is {}", serving.mode)),
        (None, None) => (
            Level::Advice,
            "it is running, but has no leader; `ringkeeper status` shows who is missing".into(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trouble_is_a_problem_and_a_missing_quorum_is_not() {
        let troubled = Summary { trouble: Some("run this".into()), ..Summary::default() };
        assert_eq!(judge(troubled), (Level::Problem, "run this".into()));
        assert_eq!(judge(Summary::default()).0, Level::Advice);
    }
}
