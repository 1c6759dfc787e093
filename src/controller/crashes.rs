//! Finding panics in a guest's console, and keeping them.

use kube::{Client, ResourceExt};

use super::leader::Leader;
use crate::api::{THROWAWAY_ANNOTATION, Time};
use crate::error::Result;
use crate::guest::console;
use crate::model::{Granted, GuestState};
use crate::runtime::crash_record::CrashRecord;

/// Reads a console only when its guest has been through something.
#[derive(Default)]
pub struct CrashWatch {
    /// How the guest was when its console last had no news.
    settled: Option<GuestState>,
}

impl CrashWatch {
    pub async fn look(&mut self, leader: &Leader, granted: &Granted<'_>) -> Result<()> {
        let sandbox = granted.sandbox;
        let Some(guest) = sandbox.state().guest() else {
            return Ok(());
        };
        let may_have_crashed = match guest {
            GuestState::Panicked(_) | GuestState::Off(_) => true,
            // It may have rebooted after a panic, by itself or by a reset.
            GuestState::Ready => self.settled.is_some(),
            _ => false,
        };
        let mut has_news = false;
        if may_have_crashed && self.settled.as_ref() != Some(guest) {
            let runtime = leader.runtimes.get(granted.booking.runtime)?;
            let log = runtime.console_tail(granted).await?;
            has_news = keep(leader.client(), granted, &log, sandbox.is_ready()).await?;
        }
        if !has_news && sandbox.is_running() {
            self.settled = Some(guest.clone());
        }
        Ok(())
    }
}

/// Returns whether `log` had news. A guest that `answers` has only printed what looks like a panic in its present boot.
pub async fn keep(
    client: &Client,
    granted: &Granted<'_>,
    log: &[u8],
    answers: bool,
) -> Result<bool> {
    let mut crashes = console::crashes_of(granted, log, Time::now());
    if answers && console::last_panic(log).is_some() {
        crashes.pop();
    }
    if crashes.is_empty()
        || granted
            .sandbox
            .annotations()
            .contains_key(THROWAWAY_ANNOTATION)
    {
        return Ok(false);
    }
    let record = CrashRecord {
        client,
        sandbox: &granted.lease.key,
        owner: &granted.sandbox.spec.owner,
    };
    record.add(crashes).await
}
