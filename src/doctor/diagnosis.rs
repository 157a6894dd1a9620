//! What the checks have found.

use std::fmt;

use crate::terminal::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// The check could not be made.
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
    pub findings: Vec<Finding>,
}

impl Diagnosis {
    pub fn worst(&self) -> Severity {
        self.findings.iter().map(|finding| finding.level).max().unwrap_or(Severity::Ok)
    }

    pub fn add(&mut self, level: Severity, topic: &'static str, text: impl Into<String>) {
        self.findings.push(Finding { level, topic, text: text.into() });
    }

    /// Adds `fact` as a passed check, or else as advice together with `remedy`.
    pub fn advise_unless(&mut self, topic: &'static str, is_good: bool, fact: String, remedy: &str) {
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
