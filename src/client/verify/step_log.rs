//! The steps of a trial, shown as each one ends.

use std::time::Duration;

use serde::Serialize;

use crate::model::finding::{Finding, Outcome};

pub const STEPS: [&str; 15] = [
    "granted",
    "disk",
    "boot",
    "ssh",
    "console",
    "logs",
    "workspace",
    "check",
    "gpus",
    "api-server",
    "extended",
    "restarted",
    "released",
    "expired",
    "nothing-left",
];

#[derive(Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub finding: Finding,
    /// Absent for a step that was never begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

pub struct StepLog {
    steps: Vec<Step>,
    show: fn(&Step),
}

impl StepLog {
    /// `show` is given each step as it ends.
    pub fn new(show: fn(&Step)) -> Self {
        Self {
            steps: Vec::new(),
            show,
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn record(&mut self, finding: Finding, took: Option<Duration>) {
        let seconds = took.map(|took| (took.as_secs_f64() * 10.0).round() / 10.0);
        let step = Step { finding, seconds };
        (self.show)(&step);
        self.steps.push(step);
    }

    /// Records each step before `next` that has not been tried.
    pub fn skip_until(&mut self, next: &str, why: &str) {
        for &step in STEPS
            .iter()
            .take_while(|&&step| step != next)
            .skip(self.steps.len())
        {
            self.record(Finding::skip(step, why), None);
        }
    }

    pub fn first_failure(&self) -> Option<&'static str> {
        self.findings(Outcome::Fail)
            .next()
            .map(|finding| finding.check)
    }

    pub fn summary(&self) -> String {
        let mut parts = vec![format!(
            "{} of {} steps passed",
            self.findings(Outcome::Pass).count(),
            STEPS.len()
        )];
        for (outcome, words) in [
            (Outcome::Fail, "failed"),
            (Outcome::Warn, "had a warning"),
            (Outcome::Skip, "could not be tried"),
        ] {
            let count = self.findings(outcome).count();
            parts.extend((count > 0).then(|| format!("{count} {words}")));
        }
        parts.join(", ")
    }

    fn findings(&self, outcome: Outcome) -> impl Iterator<Item = &Finding> {
        self.steps
            .iter()
            .map(|step| &step.finding)
            .filter(move |finding| finding.outcome == outcome)
    }
}
