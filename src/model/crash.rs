//! Kernel panics, as they are kept for the owner of a sandbox's name.

use serde::{Deserialize, Serialize};

use crate::api::{Span, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crash {
    /// The same whenever it is found again in its log.
    pub id: String,
    /// That of the lease whose guest it was.
    #[serde(default)]
    pub lease_id: String,
    /// When it was first seen.
    pub at: Time,
    /// The release, as `uname -r` prints it.
    pub kernel: Option<String>,
    /// The panic's own line.
    pub headline: String,
    #[serde(default)]
    pub oops: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CrashHistory {
    /// With those that are no longer kept.
    pub count: u32,
    /// Oldest first.
    pub crashes: Vec<Crash>,
    /// The ids of the latest that are no longer kept, which may still be in the log.
    #[serde(default)]
    pub dropped: Vec<String>,
}

impl CrashHistory {
    /// After the last crash.
    pub const KEPT_FOR: Span = Span::days(14);
    const MOST_KEPT: usize = 10;
    const MOST_DROPPED: usize = 500;
    /// So that all fit in one Secret.
    const LONGEST_OOPS: usize = 80 * 1024;

    /// Returns whether any of them is new, or longer than it was.
    pub fn add(&mut self, found: Vec<Crash>) -> bool {
        let before = self.clone();
        for mut crash in found {
            crash
                .oops
                .truncate(crash.oops.floor_char_boundary(Self::LONGEST_OOPS));
            match self.crashes.iter_mut().find(|known| known.id == crash.id) {
                // A slow console was still printing it.
                Some(known) if known.oops.len() < crash.oops.len() => {
                    known.oops = crash.oops;
                    known.kernel = crash.kernel.or(known.kernel.take());
                }
                Some(_) => {}
                None if self.dropped.contains(&crash.id) => {}
                None => {
                    self.count += 1;
                    self.crashes.push(crash);
                }
            }
        }
        let oldest = self
            .crashes
            .drain(..self.crashes.len().saturating_sub(Self::MOST_KEPT));
        self.dropped.extend(oldest.map(|crash| crash.id));
        self.dropped
            .drain(..self.dropped.len().saturating_sub(Self::MOST_DROPPED));
        *self != before
    }

    pub fn last(&self) -> Option<&Crash> {
        self.crashes.last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crash(number: i64, oops: &str) -> Crash {
        Crash {
            lease_id: String::new(),
            id: number.to_string(),
            at: Time(number),
            kernel: None,
            headline: "Kernel panic".into(),
            oops: oops.into(),
        }
    }

    #[test]
    fn a_crash_counts_once_however_often_its_log_is_read() {
        let log: Vec<_> = (1..=12).map(|number| crash(number, "oops")).collect();
        let mut history = CrashHistory::default();
        assert!(history.add(log.clone()) && !history.add(log));
        assert_eq!((history.count, history.crashes[0].at), (12, Time(3)));
    }

    #[test]
    fn the_rest_of_an_oops_is_added_up_to_a_bound_and_its_time_stays() {
        let mut history = CrashHistory::default();
        history.add(vec![crash(1, "the start")]);
        let whole = Crash {
            at: Time(9),
            ..crash(1, &"山".repeat(100_000))
        };
        assert!(history.add(vec![whole.clone()]) && !history.add(vec![whole]));
        let kept = history.last().unwrap();
        assert_eq!(
            (history.count, kept.at, kept.oops.len()),
            (1, Time(1), 81_918)
        );
    }
}
