//! Ending leases and sweeping up after them. The controller and the reaper both do this, even at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::store::Store;
use super::{Leader, hand_over, orphans, user_data};
use crate::api::{Phase, Sandbox, SandboxPool, SandboxStatus, Span, Time, reason};
use crate::error::Result;
use crate::k8s::children;
use crate::k8s::failure::is_stale;
use crate::model::notice::Notice;
use crate::model::{Granted, Lease, Teardown};
use crate::policy::life;
use crate::runtime::{Runtimes, console_record};

/// A kubelet that is slower than this with the last of the console is asked again at the next step.
const CONSOLE_PATIENCE: Duration = Duration::from_secs(2);

/// Takes a sandbox that is overdue by `margin`, deleted or Ending as far towards gone as it can go now.
pub async fn advance(
    store: &Store,
    runtimes: &Runtimes,
    leader: Option<&Leader>,
    mut sandbox: Arc<Sandbox>,
    margin: Span,
) -> Result<Arc<Sandbox>> {
    if let Some(ending) = life::end_if_due(&sandbox, Time::now(), margin) {
        sandbox = store.set_status(&sandbox, ending).await?;
    }
    if sandbox.phase() == Some(Phase::Ending) {
        let granted = Granted::of(&sandbox)?;
        let (teardown, hand_over) = match (tear_down(store, runtimes, &granted).await?, leader) {
            (Teardown::Gone, Some(leader)) if granted.booking.gpus > 0 => {
                hand_over::check(leader, &granted).await?
            }
            (Teardown::Gone, None) if granted.booking.gpus > 0 => (
                hand_over::without_controller(&store.client, &granted).await?,
                granted.status.hand_over,
            ),
            (teardown, _) => (teardown, granted.status.hand_over),
        };
        let status = SandboxStatus {
            hand_over,
            ..life::torn_down(&sandbox, teardown, Time::now())
        };
        // The reaper has nothing to add to what the controller says of a check.
        if leader.is_some() || hand_over.is_none() {
            sandbox = store.set_status(&sandbox, status).await?;
        }
    }
    if sandbox.is_deleted() && !sandbox.phase().is_some_and(Phase::holds) {
        if let Some(lease) = Lease::of(&sandbox) {
            let removal = console_record::remove(&store.client, &lease);
            children::unless_namespace_goes(&store.client, &lease.key.namespace, removal).await?;
        }
        let removal = user_data::release(&store.client, &sandbox);
        children::unless_namespace_goes(&store.client, &sandbox.key().namespace, removal).await?;
        let was_withdrawn = sandbox.phase() == Some(Phase::Queued) && sandbox.has_our_finalizer();
        sandbox = store.remove_finalizer(&sandbox).await?;
        if was_withdrawn {
            tell_of_withdrawal(store, &sandbox);
        }
    }
    Ok(sandbox)
}

/// A request that is deleted gets no other status, so no notice would follow by itself.
fn tell_of_withdrawal(store: &Store, sandbox: &Sandbox) {
    let ended = Arc::new(Sandbox {
        status: Some(life::deleted(sandbox, Time::now())),
        ..sandbox.clone()
    });
    let notice = Notice::ended(&ended);
    if notice.is_by_another {
        store.notifier.send(&ended, notice);
    }
}

async fn tear_down(store: &Store, runtimes: &Runtimes, granted: &Granted<'_>) -> Result<Teardown> {
    let runtime = runtimes.get(granted.booking.runtime)?;
    // Side by side: a pod's log outlasts its shutdown, and one machine reads its file before anything can remove it.
    let read_console = async {
        let is_first_step = granted.sandbox.ready_reason() != reason::ENDING;
        let wanted = !granted.sandbox.is_deleted()
            && (is_first_step
                || console_record::run(&store.client, &granted.lease)
                    .await
                    .ok()?
                    .as_deref()
                    != Some(console_record::LAST));
        if wanted {
            runtime.console_tail(granted).await.ok()
        } else {
            None
        }
    };
    let kill = Time::now() >= life::kill_time(granted.status);
    let (console, teardown) = tokio::join!(
        biased;
        async { tokio::time::timeout(CONSOLE_PATIENCE, read_console).await.ok().flatten() },
        runtime.destroy(&granted.lease, Some(&granted.booking.node), kill)
    );
    if let Some(console) = console.filter(|console| !console.is_empty())
        && let Err(error) =
            console_record::save(&store.client, granted, console_record::LAST, console).await
        && !is_stale(&error)
    {
        tracing::warn!(sandbox = %granted.lease.key, error = error.explain(), "cannot keep the last of the console");
    }
    teardown
}

/// Whether what is left of `lease` is this sandbox's. One with no status may be about to adopt it.
pub fn claims(sandbox: &Sandbox, lease: &Lease) -> bool {
    sandbox
        .phase()
        .is_none_or(|phase| phase.holds() && Lease::of(sandbox).as_ref() == Some(lease))
}

/// Where something of ours may have been left.
pub fn namespaces<'a>(
    sandboxes: impl Iterator<Item = &'a Sandbox>,
    pools: impl Iterator<Item = &'a SandboxPool>,
) -> BTreeSet<String> {
    let granted = sandboxes
        .filter_map(Lease::of)
        .map(|lease| lease.key.namespace);
    pools
        .flat_map(|pool| pool.spec.namespaces.clone())
        .chain(granted)
        .collect()
}

/// Removes what belongs to ended or absent sandboxes, and returns whether all of that has gone.
/// `is_live` spares reads; only the API server's own word condemns anything. A guest whose Sandbox may
/// yet be restored is left to run, and handed to `spare`.
pub async fn sweep(
    store: &Store,
    runtimes: &Runtimes,
    namespaces: &BTreeSet<String>,
    is_live: impl Fn(&Lease) -> bool,
    spare: impl Fn(Sandbox),
) -> Result<bool> {
    let mut all_gone = true;
    for runtime in runtimes.all() {
        for lease in runtime
            .leases(namespaces)
            .await?
            .iter()
            .filter(|lease| !is_live(lease))
        {
            match store.read(&lease.key).await {
                Ok(sandbox)
                    if !sandbox
                        .as_ref()
                        .is_some_and(|sandbox| claims(sandbox, lease)) =>
                {
                    let has_ended =
                        sandbox.is_some_and(|sandbox| Lease::of(&sandbox).as_ref() == Some(lease));
                    let guest = if has_ended {
                        None
                    } else {
                        orphans::running_guest(runtime, &lease.key).await?
                    };
                    if let Some(orphan) =
                        guest.filter(|guest| Lease::of(guest).as_ref() == Some(lease))
                    {
                        spare(orphan);
                        continue;
                    }
                    tracing::info!(sandbox = %lease.key, "sweeping up");
                    all_gone &= runtime.destroy(lease, None, true).await? == Teardown::Gone;
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(error = error.explain(), "leaving its guest alone"),
            }
        }
    }
    console_record::sweep(&store.client, namespaces).await?;
    user_data::sweep(&store.client, namespaces).await?;
    Ok(all_gone)
}
