//! The result of one check, as `check` and `doctor` both report it.

use serde::Serialize;

use crate::error::{Error, Result};
use crate::text::{count, printable};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Pass,
    Skip,
    Warn,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub outcome: Outcome,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

impl Finding {
    pub fn pass(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            check,
            outcome: Outcome::Pass,
            message: message.into(),
            fix: String::new(),
        }
    }

    pub fn skip(check: &'static str, why: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Skip,
            ..Self::pass(check, why)
        }
    }

    pub fn warn(check: &'static str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            check,
            outcome: Outcome::Warn,
            message: cause.into(),
            fix: fix.into(),
        }
    }

    pub fn fail(check: &'static str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Fail,
            ..Self::warn(check, cause, fix)
        }
    }

    /// One line with `title` in place of the check's name, and the fix beneath it.
    pub fn render_as(&self, title: &str) -> String {
        let mark = match self.outcome {
            Outcome::Pass => "ok",
            Outcome::Skip => "skip",
            Outcome::Warn => "WARN",
            Outcome::Fail => "FAIL",
        };
        let head = format!("{mark:4}  {title}  {}", printable(&self.message))
            .trim_end()
            .to_owned();
        let fix = (0..).zip(self.fix.lines()).map(|(index, line)| {
            format!(
                "\n      {:4} {}",
                if index == 0 { "fix:" } else { "" },
                printable(line)
            )
        });
        head + &fix.collect::<String>()
    }
}

pub fn failures(findings: &[Finding]) -> usize {
    findings
        .iter()
        .filter(|finding| finding.outcome == Outcome::Fail)
        .count()
}

pub fn render(findings: &[Finding]) -> String {
    let width = findings
        .iter()
        .map(|finding| finding.check.len())
        .max()
        .unwrap_or(0);
    let lines = |finding: &Finding| finding.render_as(&format!("{:width$}", finding.check));
    findings.iter().map(lines).collect::<Vec<_>>().join("\n")
}

pub fn verdict(subject: &str, findings: &[Finding]) -> Result<()> {
    match failures(findings) {
        0 => Ok(()),
        failures => Err(Error::new(format!(
            "{subject} fails {}",
            count(failures as u64, "check")
        ))),
    }
}
