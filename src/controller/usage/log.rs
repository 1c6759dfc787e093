//! Writing UsageRecords. None is watched.
//!
//! A row goes in the first part of its day that is not full, by a write that carries that part's version. A part that
//! is full takes no more rows. So whoever tries again, after a lost reply or a crash, finds the row and leaves it at one.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use jiff::ToSpan;
use jiff::civil::Date;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::sync::Mutex;

use crate::api::{Capacity, DAY_LABEL, Span, Time, UsageRecord, UsageRecordSpec};
use crate::error::{Context, Result};
use crate::host::download::fingerprint;
use crate::k8s::failure::{status_code, unless_404};
use crate::model::UsageRow;
use crate::policy::usage::{day_number, day_of};

/// Each append stores the whole part again.
const FULL: usize = 256 * 1024;
/// Beyond this many changes in a day, each takes the place of the last.
const MOST_CAPACITIES: usize = 200;
/// With room for the day and the part, in an object's name of 253 characters.
const LONGEST_POOL_NAME: usize = 230;

pub struct UsageLog {
    api: Api<UsageRecord>,
    /// Many leases can end in one second, and would otherwise spoil each other's writes.
    turn: Mutex<()>,
}

impl UsageLog {
    pub fn new(client: &Client) -> Self {
        Self {
            api: Api::all(client.clone()),
            turn: Mutex::default(),
        }
    }

    /// Does nothing if the row is there.
    pub async fn append(&self, row: &UsageRow) -> Result<()> {
        if self.has_on_an_earlier_day(row).await? {
            return Ok(());
        }
        let line = row.line()?;
        self.in_turn(async || {
            for number in 0.. {
                let mut part = self.part(&row.pool, day_of(row.ended_at), number).await?;
                if row.is_among(&part.spec.rows) {
                    break;
                } else if part.spec.rows.len() < FULL {
                    part.spec.rows += &line;
                    return self.store(&part).await;
                }
            }
            Ok(())
        })
        .await
    }

    /// A lease that was given back, and then restored from a backup, ends a second time.
    async fn has_on_an_earlier_day(&self, row: &UsageRow) -> Result<bool> {
        let days = day_of(row.granted_at.unwrap_or(row.ended_at)).series(1.day());
        for day in days.take_while(|&day| day < day_of(row.ended_at)) {
            for number in 0.. {
                let rows = self.part(&row.pool, day, number).await?.spec.rows;
                if row.is_among(&rows) {
                    return Ok(true);
                } else if rows.len() < FULL {
                    break;
                }
            }
        }
        Ok(false)
    }

    /// Does nothing if it is the latest that its day has, or if there are no GPUs to tell of.
    pub async fn note_capacity(&self, pool: &str, capacity: &Capacity) -> Result<()> {
        self.in_turn(async || {
            let mut part = self.part(pool, day_of(capacity.from), 0).await?;
            let known = &mut part.spec.capacity;
            if known.last().map_or(capacity.gpus.is_empty(), |last| {
                last.gpus == capacity.gpus && last.per_card == capacity.per_card
            }) {
                return Ok(());
            }
            known.truncate(MOST_CAPACITIES - 1);
            known.push(capacity.clone());
            self.store(&part).await
        })
        .await
    }

    /// A pool's leases that have ended since `time`. A row that cannot be read is left out.
    pub async fn read(&self, pool: &str, time: Time) -> Result<Vec<UsageRow>> {
        let day_before = day_number(day_of(time - Span::days(1)));
        let recent = ListParams::default()
            .fields(&format!("spec.pool={pool}"))
            .labels(&format!("{DAY_LABEL}>{day_before}"));
        let records = self
            .api
            .list(&recent)
            .await
            .context("cannot list the UsageRecords")?;
        let rows = records
            .iter()
            .flat_map(|record| UsageRow::parse_all(&record.spec.rows))
            .flatten();
        Ok(rows
            .filter(|row| row.started_at.is_some() && row.ended_at > time)
            .collect())
    }

    /// Removes a pool's records of the days that had ended by `time`.
    pub async fn forget(&self, pool: &str, time: Time) -> Result<()> {
        let failed = "cannot remove old UsageRecords";
        let old = ListParams::default()
            .fields(&format!("spec.pool={pool}"))
            .labels(&format!(
                "{DAY_LABEL}<{}",
                day_number(day_of(time.max(Time(0))))
            ));
        for record in self.api.list_metadata(&old).await.context(failed)? {
            unless_404(
                self.api
                    .delete(&record.name_any(), &Default::default())
                    .await,
            )
            .context(failed)?;
        }
        Ok(())
    }

    /// Tries again at once where the reaper or another leader has written first.
    async fn in_turn<F: Future<Output = Result<()>>>(&self, edit: impl FnMut() -> F) -> Result<()> {
        let _turn = self.turn.lock().await;
        let briefly = ExponentialBuilder::default().with_min_delay(Duration::from_millis(20));
        edit.retry(briefly)
            .when(|error| status_code(error) == Some(409))
            .await
    }

    /// As stored, or else empty.
    async fn part(&self, pool: &str, day: Date, number: u32) -> Result<UsageRecord> {
        let stem = if pool.len() <= LONGEST_POOL_NAME {
            pool.into()
        } else {
            fingerprint(pool)
        };
        let name = format!("{stem}.{day}.{number}");
        let found = unless_404(self.api.get(&name).await);
        let found = found.context(format!("cannot read the UsageRecord {name}"))?;
        Ok(found.unwrap_or_else(|| {
            let spec = UsageRecordSpec {
                pool: pool.into(),
                ..UsageRecordSpec::default()
            };
            let mut part = UsageRecord::new(&name, spec);
            part.labels_mut()
                .insert(DAY_LABEL.into(), day_number(day).to_string());
            part
        }))
    }

    async fn store(&self, part: &UsageRecord) -> Result<()> {
        let name = part.name_any();
        let params = PostParams::default();
        let stored = match part.resource_version() {
            Some(_) => self.api.replace(&name, &params, part).await,
            None => self.api.create(&params, part).await,
        };
        stored
            .map(drop)
            .context(format!("cannot write the UsageRecord {name}"))
    }
}
