//! A disk that outlives leases.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sandbox::PUBLIC_KEY;
use super::{
    Condition, DNS_LABEL, DNS_NAME, Driver, Image, Preset, RuntimeKind, Size, Span, Time, USER_NAME,
};

/// The condition that the volume has the size that the spec asks for.
pub const SIZED: &str = "Sized";

/// A disk that outlives leases, and that no Sandbox owns. It is made when a Sandbox first names it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "glovebox.dev",
    version = "v1alpha1",
    kind = "Workspace",
    doc = "A disk that outlives leases. Deleting it deletes its files, once no sandbox uses it.",
    namespaced,
    status = "WorkspaceStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Owner","type":"string","jsonPath":".spec.owner"}"#,
    printcolumn = r#"{"name":"Size","type":"string","jsonPath":".spec.size"}"#,
    printcolumn = r#"{"name":"In use by","type":"string","jsonPath":".status.inUseBy"}"#,
    printcolumn = r#"{"name":"Unused for","type":"date","jsonPath":".status.unusedSince"}"#,
    printcolumn = r#"{"name":"Delete after","type":"string","jsonPath":".status.deleteAfter"}"#,
    validation = Rule::new("self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')")
        .message("use up to 63 lower-case letters, digits and hyphens"),
    validation = Rule::new(
        "self.spec.owner == oldSelf.spec.owner || has(oldSelf.status) && has(oldSelf.status.owner) && \
         oldSelf.status.owner == oldSelf.spec.owner && !has(oldSelf.status.inUseBy)"
    ).message("owner cannot change while a sandbox uses it, or before the controller has seen it")
)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!quantity(self.size).isLessThan(quantity(oldSelf.size))", "message": "a workspace can grow, but not shrink"},
]))]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceSpec {
    /// The Kubernetes user whose sandboxes may use it. An administrator can change this while none does.
    #[schemars(length(min = 1, max = 320), regex(pattern = USER_NAME))]
    pub owner: String,
    /// It can be raised. A guest sees the new size from its next start.
    pub size: Size,
    /// The `status.root.id` of a kept root disk to delete, once no lease has the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub discard_root: Option<String>,
}

/// Where it is, who has it, and how long it stays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceStatus {
    /// The generation of the spec that this reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Whose its volumes are marked as. It follows `spec.owner`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 320))]
    pub owner: Option<String>,
    /// Present while it was made for a request and no guest is known to have run on it. It then goes with that request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blank: Option<Blank>,
    /// The size that it may have. That is `spec.size`, unless its owner would pass `limits.storagePerUser`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted_size: Option<Size>,
    /// The root disk that stays with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<KeptRoot>,
    /// What counts against `limits.storagePerUser` for a root disk that is kept, or is about to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_size: Option<Size>,
    /// The request that last had it, which `glovebox again` repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_request: Option<LastRequest>,
    /// The sandbox that has it, or else the first that waits for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_use_by: Option<String>,
    /// The one node that can reach its volume, if only one can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The nodes that can reach its volume. Empty: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Since when no sandbox has named it. Absent while one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused_since: Option<Time>,
    /// When it is deleted, unless a sandbox names it before. Present only where its pool has a `keepWorkspace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_after: Option<Time>,
    /// When its owner was told of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warned_at: Option<Time>,
    /// The pool that last served it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// That pool's `keepWorkspace`, as last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Span>,
    /// The runtime that its volume was made for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<RuntimeKind>,
    /// Sized: present once there is a volume, and false while that is smaller than the spec asks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Blank {
    /// The lease that has it, and may yet turn out never to have run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_id: Option<String>,
    /// Whether a volume has been made for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_volume: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeptRoot {
    /// No other root disk has this id.
    pub id: String,
    /// What it was made from.
    pub image: Image,
    /// Its size.
    pub size: Size,
    /// The driver that its last lease had, which later ones get unless they ask for another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Driver>,
    /// When it was made.
    pub since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastRequest {
    /// The sandbox's name.
    pub sandbox: String,
    /// When it was asked for.
    pub at: Time,
    /// What it asked for, without any extension.
    pub spec: Preset,
    /// Its owner's keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 4096), regex(pattern = PUBLIC_KEY)))]
    pub ssh_keys: Vec<String>,
    /// Whether it had user data, which goes with its Sandbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_user_data: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceRequest {
    /// A Workspace of the same namespace and owner.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// The size to make it, or to grow it to. Absent: as it is, or the pool's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// Whether to boot the root disk that is kept with the workspace, or else to keep this lease's. It can be switched
    /// on while the sandbox is Running. Otherwise the lease has a root disk of its own, and a kept one is left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_root: Option<bool>,
    /// With `keepRoot`: the Workspace's `status.root.id`, to delete that root disk when this lease starts and keep a fresh one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub replace_root: Option<String>,
}

impl WorkspaceRequest {
    pub fn keeps_root(&self) -> bool {
        self.keep_root == Some(true)
    }
}

impl Workspace {
    /// Its kept root disk, unless that is to be deleted.
    pub fn root(&self) -> Option<&KeptRoot> {
        let root = self.status.as_ref()?.root.as_ref();
        root.filter(|root| self.spec.discard_root.as_ref() != Some(&root.id))
    }

    /// What its root disk takes of its owner's limit.
    pub fn root_size(&self) -> Size {
        let status = self.status.as_ref();
        status
            .and_then(|status| status.root_size)
            .unwrap_or_default()
    }

    /// The owner that it had, until its volumes are marked as the new one's.
    pub fn former_owner(&self) -> Option<&str> {
        let marked = self.status.as_ref()?.owner.as_deref();
        marked.filter(|marked| *marked != self.spec.owner)
    }

    pub fn blank(&self) -> Option<&Blank> {
        self.status.as_ref()?.blank.as_ref()
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// `None` until the controller has decided. The first release had no limit, so what it has served has its whole size.
    pub fn granted_size(&self) -> Option<Size> {
        let status = self.status.as_ref()?;
        status
            .granted_size
            .or(status.runtime.map(|_| self.spec.size))
    }

    pub fn nodes(&self) -> &[String] {
        self.status.as_ref().map_or(&[], |status| &status.nodes)
    }
}
