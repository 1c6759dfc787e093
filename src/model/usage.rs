//! One line of a pool's history, and how lines are packed into a UsageRecord.

use csv::{ReaderBuilder, WriterBuilder};
use serde::{Deserialize, Serialize};

use crate::api::{Share, Span, Time};
use crate::error::{Context, Result};

/// The reason of a request that was deleted while it waited.
pub const GAVE_UP: &str = "GaveUp";

/// The fields are a stored format, by position. A new one goes last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageRow {
    /// The lease's id, or the uid of a request that was never granted.
    pub id: String,
    pub pool: String,
    pub namespace: String,
    pub name: String,
    pub owner: String,
    pub node: String,
    pub model: String,
    /// Whether no other model would have done.
    pub is_model_named: bool,
    pub gpus: u32,
    pub duration: Span,
    pub asked_at: Time,
    pub not_before: Option<Time>,
    /// The first start that was promised.
    pub promised_start: Option<Time>,
    /// From when it held its GPUs.
    pub granted_at: Option<Time>,
    /// When its clock started.
    pub started_at: Option<Time>,
    pub ended_at: Time,
    /// Empty for a lease that still runs, which `ended_at` then counts up to.
    pub reason: String,
    pub busy: Span,
    pub idle: Span,
    pub unknown: Span,
    /// If its GPUs were slices: how many make one card.
    #[serde(default)]
    pub per_card: Option<u32>,
    /// With DRA: the PCI addresses of its cards, with spaces between them.
    #[serde(default)]
    pub cards: String,
}

impl UsageRow {
    pub fn share(&self) -> Share {
        Share::of(self.gpus, self.per_card)
    }

    /// With its line break.
    pub fn line(&self) -> Result<String> {
        let failed = "cannot write a usage row";
        let mut writer = WriterBuilder::new()
            .has_headers(false)
            .from_writer(Vec::new());
        writer.serialize(self).context(failed)?;
        String::from_utf8(writer.into_inner().context(failed)?).context(failed)
    }

    pub fn parse_all(lines: &str) -> impl Iterator<Item = csv::Result<Self>> {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true);
        builder.from_reader(lines.as_bytes()).into_deserialize()
    }

    pub fn is_among(&self, lines: &str) -> bool {
        lines
            .lines()
            .any(|line| line.split(',').next() == Some(&self.id))
    }

    /// A booking for next week has not waited a week.
    pub fn wait(&self) -> Option<Span> {
        let eligible = self.asked_at.max(self.not_before.unwrap_or_default());
        Some((self.granted_at? - eligible).max(Span(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "0123abcd,default,lab,dev,\"Doe, \"\"J\"\"\",n1,H100,true,2,4h,2027-01-04T09:00:00Z,,2027-01-04T11:00:00Z,\
                          2027-01-04T10:00:00Z,2027-01-04T10:02:00Z,2027-01-04T14:02:00Z,Expired,3h,1h,2m,,\n";

    #[test]
    fn a_stored_line_reads_back_whole_even_with_fewer_or_more_columns() {
        let row = UsageRow::parse_all(STORED).next().unwrap().unwrap();
        assert_eq!(
            (&*row.owner, row.wait()),
            ("Doe, \"J\"", Some(Span::hours(1)))
        );
        assert_eq!(row.line().unwrap(), STORED);
        assert!(row.is_among(STORED));

        let mixed = format!(
            "{}{},more\nbroken\n",
            STORED.replace(",,\n", "\n"),
            STORED.trim_end()
        );
        let read: Vec<_> = UsageRow::parse_all(&mixed).map(Result::ok).collect();
        assert_eq!(read, [Some(row.clone()), Some(row), None]);
    }
}
