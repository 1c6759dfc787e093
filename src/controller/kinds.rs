//! What the store must know of each of our kinds: where it is, how its status is written, and what a change announces.

use std::fmt::Debug;

use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::notify::{Notifier, Subject};
use crate::api::{GpuNode, Phase, SandboxPool, Time, Workspace};
use crate::k8s::merge_patch;
use crate::model::{Notice, Sandbox};
use crate::policy::life;

pub trait OwnKind:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const NOUN: &str;

    fn api(client: Client, namespace: &str) -> Api<Self>;

    fn has_status_of(&self, other: &Self) -> bool;

    fn store_status(
        api: Api<Self>,
        _old: &Self,
        new: Self,
    ) -> impl Future<Output = kube::Result<Self>> + Send {
        async move {
            api.replace_status(&new.name_any(), &PostParams::default(), &new)
                .await
        }
    }

    fn subject(&self) -> Subject {
        Subject::new(self, "", None)
    }

    /// Sends the notices that follow from a write. `new` is `None` if the object has gone since.
    fn announce(_notifier: &Notifier, _old: &Self, _new: Option<&Self>) {}
}

impl OwnKind for Sandbox {
    const NOUN: &str = "sandbox";

    fn api(client: Client, namespace: &str) -> Api<Self> {
        Api::namespaced(client, namespace)
    }

    fn has_status_of(&self, other: &Self) -> bool {
        self.stored_status() == other.stored_status()
    }

    /// As a patch, since a sandbox that a later version has written must still end on time, and lose nothing by it.
    async fn store_status(api: Api<Self>, old: &Self, new: Self) -> kube::Result<Self> {
        let changes =
            merge_patch::between(&json!(old.stored_status()), &json!(new.stored_status()));
        let patch =
            json!({"metadata": {"resourceVersion": old.resource_version()}, "status": changes});
        api.patch_status(
            &old.name_any(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        )
        .await
    }

    fn subject(&self) -> Subject {
        let pool = self
            .booking()
            .map(|booking| &booking.pool)
            .or(self.spec.pool.as_ref());
        Subject::new(self, &self.spec.owner, pool.cloned())
    }

    fn announce(notifier: &Notifier, old: &Self, new: Option<&Self>) {
        let now = Time::now();
        // A request that is deleted gets no other status, so no notice would follow by itself.
        let is_withdrawn = old.phase() == Some(Phase::Queued)
            && old.deleted_by_another().is_some()
            && !new.is_some_and(Self::has_our_finalizer);
        let withdrawn = is_withdrawn.then(|| old.with_status(life::deleted(old, now), now));
        if let Some(new) = withdrawn.as_ref().or(new) {
            for notice in Notice::between(old, new, now) {
                notifier.send_about_lease(new, notice);
            }
        }
    }
}

impl OwnKind for Workspace {
    const NOUN: &str = "workspace";

    fn api(client: Client, namespace: &str) -> Api<Self> {
        Api::namespaced(client, namespace)
    }

    fn has_status_of(&self, other: &Self) -> bool {
        self.status == other.status
    }

    fn subject(&self) -> Subject {
        let pool = self.status.as_ref().and_then(|status| status.pool.clone());
        Subject::new(self, &self.spec.owner, pool)
    }

    fn announce(notifier: &Notifier, old: &Self, new: Option<&Self>) {
        let warned_of = |workspace: &Self| {
            workspace
                .status
                .as_ref()
                .filter(|status| status.warned_at.is_some())?
                .delete_after
        };
        if let Some(new) = new
            && let Some(at) = warned_of(new)
            && warned_of(old).is_none()
        {
            notifier.send(
                new.subject(),
                Notice::WorkspaceExpiring {
                    workspace: new.name_any(),
                    at,
                },
            );
        }
    }
}

impl OwnKind for GpuNode {
    const NOUN: &str = "GPUNode";

    fn api(client: Client, _namespace: &str) -> Api<Self> {
        Api::all(client)
    }

    fn has_status_of(&self, other: &Self) -> bool {
        self.status == other.status
    }

    fn announce(notifier: &Notifier, old: &Self, new: Option<&Self>) {
        let Some(new) = new else { return };
        let [was, is] = [old, new].map(|node| {
            node.status
                .as_ref()
                .map_or(&[][..], |status| &status.maintenance)
        });
        for notice in Notice::of_maintenance(was, is, Time::now()) {
            notifier.send(new.subject(), notice);
        }
        for (card, reason) in &new.spec.quarantined_cards {
            if !old.spec.quarantined_cards.contains_key(card) {
                notifier.send(
                    new.subject(),
                    Notice::CardQuarantined {
                        card: card.clone(),
                        reason: reason.clone(),
                    },
                );
            }
        }
        if let Some(quarantine) = &new.spec.quarantine
            && old.spec.quarantine.is_none()
        {
            notifier.send(
                new.subject(),
                Notice::NodeQuarantined {
                    reason: quarantine.reason.clone(),
                },
            );
        }
    }
}

impl OwnKind for SandboxPool {
    const NOUN: &str = "pool";

    fn api(client: Client, _namespace: &str) -> Api<Self> {
        Api::all(client)
    }

    fn has_status_of(&self, other: &Self) -> bool {
        self.status == other.status
    }

    fn subject(&self) -> Subject {
        Subject::new(self, "", Some(self.name_any()))
    }

    fn announce(notifier: &Notifier, old: &Self, new: Option<&Self>) {
        if let Some(new) = new
            && let Some(found) = new.open_network()
            && old.open_network().is_none()
        {
            notifier.send(
                new.subject(),
                Notice::NetworkUnenforced {
                    node: found.node.clone(),
                },
            );
        }
    }
}
