//! What a form's preview needs and no watch shows. It is read once a minute, however often pages are drawn.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Result;
use crate::k8s::namespace_limits::NamespaceLimits;
use crate::model::UsageRow;

const GOOD_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct RecentReads {
    pub namespace_limits: Recent<NamespaceLimits>,
    pub last_weeks_usage: Recent<Vec<UsageRow>>,
}

#[derive(Default)]
pub(super) struct Recent<T>(Mutex<Option<Reading<T>>>);

struct Reading<T> {
    value: T,
    at: Instant,
}

impl<T: Clone> Recent<T> {
    pub async fn or_read(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let mut last = self.0.lock().await;
        if let Some(last) = last.as_ref().filter(|last| last.at.elapsed() < GOOD_FOR) {
            return Ok(last.value.clone());
        }
        let value = read.await?;
        *last = Some(Reading {
            value: value.clone(),
            at: Instant::now(),
        });
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reading_is_good_for_a_minute() {
        let recent = Recent::default();
        let get = async |value: u8| recent.or_read(async { Ok(value) }).await.unwrap();
        assert_eq!([get(1).await, get(2).await], [1, 1]);
        tokio::time::advance(GOOD_FOR).await;
        assert_eq!(get(3).await, 3);
    }
}
