//! The last step, which runs however the others went: deleting all that the trial made, and seeing it gone.

use std::time::{Duration, Instant};

use kube::Api;

use super::Trial;
use crate::api::{ObjectKey, Workspace};
use crate::client::delete;
use crate::error::{Error, Result};
use crate::host::process;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::unless_404;
use crate::model::Lease;
use crate::model::finding::Finding;
use crate::runtime;
use crate::text::listed;

/// Volumes go a little after their guests.
const LEFTOVER_PATIENCE: Duration = Duration::from_secs(60);

impl Trial<'_> {
    pub async fn clean_up(&mut self, was_interrupted: bool) {
        let why = match self.step_log.steps().last().filter(|_| !was_interrupted) {
            Some(last) => format!("not tried, since the step {} failed", last.finding.check),
            None => "not tried, since it was interrupted".into(),
        };
        self.step_log.skip_until("nothing-left", &why);
        let began = Instant::now();
        self.note_status().await;
        let outcome = match self.withdraw().await {
            Err(error) => Err(error),
            Ok(()) => tokio::select! {
                outcome = self.until_nothing_is_left() => outcome,
                () = process::termination() => Ok(Finding::skip("nothing-left", "all of it is being deleted")),
            },
        };
        self.conclude("nothing-left", began, outcome).await;
    }

    fn workspaces(&self) -> Api<Workspace> {
        Api::namespaced(
            self.connection.endpoint.client.clone(),
            &self.connection.namespace,
        )
    }

    fn sandbox_names(&self) -> [String; 2] {
        [self.name.clone(), format!("{}-brief", self.name)]
    }

    /// By name, since a request that was cut short may have been stored all the same.
    async fn withdraw(&self) -> Result<()> {
        let by_hand = |error: Error| {
            error.hint(format!(
                "`glovebox list` and `glovebox workspace list` show what to delete: all that starts with {}",
                self.name
            ))
        };
        for name in self.sandbox_names() {
            if let Some(sandbox) = self.connection.get(&name).await.map_err(by_hand)? {
                delete::delete(self.connection, &sandbox)
                    .await
                    .map_err(by_hand)?;
            }
        }
        self.delete_workspace().await.map(drop).map_err(by_hand)
    }

    /// Returns whether it was there.
    async fn delete_workspace(&self) -> Result<bool> {
        let deletion = async {
            unless_404(
                self.workspaces()
                    .delete(&self.name, &Default::default())
                    .await,
            )
        };
        Ok(with_timeout(
            format!("cannot delete the workspace {}", self.name),
            deletion,
        )
        .await?
        .is_some())
    }

    async fn until_nothing_is_left(&self) -> Result<Finding> {
        for name in self.sandbox_names() {
            if let Some(sandbox) = self.connection.get(&name).await? {
                delete::delete_and_wait(self.connection, &sandbox).await?;
            }
        }
        let endpoint = &self.connection.endpoint;
        let access = runtime::access(self.pool.spec.runtime, &endpoint.client, &endpoint.dirs);
        let leases: Vec<_> = self.sandboxes.iter().filter_map(Lease::of).collect();
        let workspace = ObjectKey {
            namespace: self.connection.namespace.clone(),
            name: self.name.clone(),
        };
        let deadline = Instant::now() + LEFTOVER_PATIENCE;
        loop {
            // Again, since the controller may have made it after the first deletion.
            let left = match self.delete_workspace().await? {
                true => Some(vec![format!("workspaces/{}", self.name)]),
                false => {
                    with_timeout(
                        "cannot look for leftovers",
                        access.leftovers(&leases, &workspace),
                    )
                    .await?
                }
            };
            match left {
                None => {
                    let why = "its sandboxes and workspace have gone; only an administrator may look for what was made for them";
                    return Ok(Finding::skip("nothing-left", why));
                }
                Some(left) if left.is_empty() => {
                    return Ok(Finding::pass("nothing-left", "all that was made has gone"));
                }
                Some(left) if Instant::now() >= deadline => {
                    return Err(Error::new(format!(
                        "these are still there: {}",
                        listed(left)
                    )));
                }
                Some(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }
}
