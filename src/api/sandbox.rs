//! What an engineer asks for.

use std::fmt;

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Change, DNS_LABEL, DNS_NAME, Driver, EndRequest, IMAGE_URL, Kernel, OCI_REFERENCE, Promotion,
    SandboxStatus, Size, Span, StartHours, Time, USER_NAME, WorkspaceRequest,
};

pub(super) const PUBLIC_KEY: &str =
    r"^(ssh|ecdsa|sk)-[-a-z0-9@.]+ [A-Za-z0-9+/=]+( [^\x00-\x1f\x7f]*)?$";

/// A virtual machine with whole GPUs and its own kernel, leased for a time.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "glovebox.dev",
    version = "v1alpha1",
    kind = "Sandbox",
    root = "SandboxResource",
    plural = "sandboxes",
    shortname = "gbx",
    doc = "A virtual machine with whole GPUs and its own kernel, leased for a time.",
    namespaced,
    status = "SandboxStatus",
    derive = "PartialEq",
    selectable = ".spec.owner",
    selectable = ".status.phase",
    printcolumn = r#"{"name":"Owner","type":"string","jsonPath":".spec.owner"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name":"GPUs","type":"integer","jsonPath":".status.booking.gpus"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.booking.node"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.expiresAt"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.reason"}"#,
    validation = Rule::new("self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')")
        .message("the name becomes a host name: use up to 63 lower-case letters, digits and hyphens"),
    validation = Rule::new(
        "oldSelf.?status.?phase.orValue('Queued') == 'Queued' || self.spec.?lease.?notBefore == oldSelf.spec.?lease.?notBefore || \
         has(oldSelf.spec.change) && !has(self.spec.change)"
    ).message("lease.notBefore can change only while the sandbox is Queued"),
    validation = Rule::new(
        "has(oldSelf.spec.template) && !oldSelf.spec.?templateApplied.orValue(false) || \
         !has(self.spec.workspace) || !has(oldSelf.spec.workspace) || \
         self.spec.workspace.?keepRoot.orValue(false) == oldSelf.spec.workspace.?keepRoot.orValue(false) && \
         has(self.spec.workspace.replaceRoot) == has(oldSelf.spec.workspace.replaceRoot) && \
         (!has(self.spec.workspace.replaceRoot) || self.spec.workspace.replaceRoot == oldSelf.spec.workspace.replaceRoot) || \
         oldSelf.?status.?phase.orValue('') == 'Running' && self.spec.?workspace.?keepRoot.orValue(false)"
    ).message("workspace.keepRoot can only be switched on, and only while the sandbox is Running")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = what_cannot_change()))]
pub struct SandboxSpec {
    /// The Kubernetes user who holds the lease.
    #[schemars(length(min = 1, max = 320), regex(pattern = USER_NAME))]
    pub owner: String,
    /// OpenSSH public keys that may log in. A guest reads them at its first boot.
    #[serde(default)]
    #[schemars(
        length(max = 32),
        inner(
            length(max = 4096),
            regex(pattern = PUBLIC_KEY)
        )
    )]
    pub ssh_keys: Vec<String>,
    /// Who else may enter and restart it, though not extend or delete it. `glovebox share` edits this, and
    /// also the keys in a guest that is running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub collaborators: Vec<Collaborator>,
    /// An entry of the pool's catalogue. The controller copies from it what the sandbox itself leaves open.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub template: Option<String>,
    /// Set once the template has been copied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub template_applied: bool,
    /// The pool to lease from. Optional where only one can serve the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub pool: Option<String>,
    /// The one node that it may run on. Absent: wherever it starts soonest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub node: Option<String>,
    /// The GPUs, all on one node. Absent: one, or none where the pool has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<GpuRequest>,
    /// Virtual CPUs. Absent: the pool's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4096))]
    pub cpus: Option<u32>,
    /// The guest's memory, such as `64Gi`. Absent: the pool's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    /// The size of the root disk, in a pool whose root disks are volumes. Absent: the pool's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
    /// What to boot. Absent: the pool's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = exactly_one(&["name", "reference", "url"])))]
    pub image: Option<Image>,
    /// The kernel and its arguments. A change holds from the next `glovebox restart`. Absent: the image's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Kernel>,
    /// The NVIDIA driver. What it leaves out is the pool's default, which a sandbox without GPUs does not get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Driver>,
    /// Tools to install at the first boot: `cuda`, `nsight`, `docker`, `kernel-dev`, or the pool's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub tools: Vec<String>,
    /// NFS exports from the pool's catalogue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub mounts: Vec<String>,
    /// The disk at `/workspace`, with the user's home on it. It is made on first use. Absent: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspaceRequest>,
    /// cloud-init user data, merged with glovebox's. The controller moves it into a Secret at once, and sets
    /// `userDataSecret`. To keep it out of sight in that moment too, create that Secret yourself.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 65536))]
    pub user_data: String,
    /// A Secret of the type `glovebox.dev/user-data`, with user data under the key `userdata` and the owner's name in
    /// the annotation `glovebox.dev/owner`. A guest reads it at its first boot. It goes with the last Sandbox that names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub user_data_secret: Option<String>,
    /// On one machine: the TCP ports of its loopback that the guest may reach, at `10.0.2.2`. A change holds at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(range(min = 1, max = 65535)))]
    pub host_ports: Vec<u16>,
    /// When, and for how long.
    #[serde(default)]
    pub lease: LeaseRequest,
    /// Asks for another size, time or length while it is Queued. The controller answers in `status.change`, and
    /// then removes this, having copied it into the spec if it was accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// Puts it before all who wait, and ends nobody. Only an administrator may set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted: Option<Promotion>,
    /// Ends it early, or before it has started, and keeps its record. Without it again, the lease gets `lease.duration` back if there is room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_request: Option<EndRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Collaborator {
    /// The Kubernetes user.
    #[schemars(length(min = 1, max = 320), regex(pattern = USER_NAME))]
    pub name: String,
    /// Their OpenSSH public keys. With none, they have the console but not SSH.
    #[serde(default)]
    #[schemars(length(max = 8), inner(length(max = 4096), regex(pattern = PUBLIC_KEY)))]
    pub ssh_keys: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuRequest {
    /// How many; 0 is allowed.
    #[serde(default = "one")]
    #[schemars(range(max = 64))]
    pub count: u32,
    /// Words of the model's name (`h100`), a PCI id (`10de:2330`) or a resource name. Absent: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub model: Option<String>,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// An entry of the pool's catalogue.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub name: Option<String>,
    /// An OCI image that holds a disk, as KubeVirt's containerDisk does; for Kata, a container image.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), regex(pattern = OCI_REFERENCE))]
    pub reference: Option<String>,
    /// A qcow2 or raw cloud image: `http`, `https` or, on one machine, `file`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), regex(pattern = IMAGE_URL))]
    pub url: Option<String>,
}

impl Image {
    /// Without the source that a catalogue's name was resolved to.
    pub fn as_asked_for(&self) -> Self {
        match &self.name {
            Some(name) => Self {
                name: Some(name.clone()),
                ..Self::default()
            },
            None => self.clone(),
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            self.name
                .as_ref()
                .or(self.reference.as_ref())
                .or(self.url.as_ref())
                .map_or("", |text| text),
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeaseRequest {
    /// Counted from when SSH first answers. Raising it asks for more time. Lowering it withdraws what
    /// is not yet granted, and never shortens a lease that has begun. Absent: the pool's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Span>,
    /// The earliest start, for booking ahead. It can change only while the sandbox is Queued.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    /// The hours in which it may start. It may run on beyond them. Absent: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_between: Option<StartHours>,
    /// Until then it gets no idle notice and is not reclaimed. This does not extend the lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_until: Option<Time>,
    /// Extends the lease by an hour at a time, while it is busy and nobody waits, up to the pool's `max`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auto_extend: bool,
}

/// Rules on the parent, since one on an optional field does not stop its removal.
fn what_cannot_change() -> Value {
    let awaits_template = "has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false)";
    // Comparing optionals would be shorter, but the API server cannot bound what that costs.
    let same = |field: &str| {
        format!(
            "has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})"
        )
    };
    // An empty list is left out when it is written back, which is no change.
    let same_list = |field: &str| {
        format!(
            "has(self.{field}) && size(self.{field}) > 0 ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field}) || size(oldSelf.{field}) == 0"
        )
    };
    let rule = |field: &str, rule: String| json!({"rule": rule, "message": format!("{field} cannot change; create another sandbox")});
    let once_filled_in =
        |field, test: String| rule(field, format!("{awaits_template} || ({test})"));

    let mut rules = vec![
        rule("owner", "self.owner == oldSelf.owner".into()),
        rule("template", same("template")),
        rule(
            "templateApplied",
            "self.?templateApplied.orValue(false) || !oldSelf.?templateApplied.orValue(false)"
                .into(),
        ),
        once_filled_in(
            "workspace",
            format!(
                "has(self.workspace) == has(oldSelf.workspace) && (!has(self.workspace) || {} && {})",
                same("workspace.name"),
                same("workspace.size")
            ),
        ),
    ];
    rules.extend(["gpus", "cpus", "memory"].map(|field| {
        let rule = format!("{awaits_template} || has(oldSelf.change) && !has(self.change) || ({})", same(field));
        json!({"rule": rule, "message": format!("{field} cannot change; spec.change asks for that while the sandbox is Queued")})
    }));
    let values = ["pool", "node", "disk", "image", "driver"];
    rules.extend(values.map(|field| once_filled_in(field, same(field))));
    rules.extend(["tools", "mounts"].map(|field| once_filled_in(field, same_list(field))));
    rules.into()
}

pub(super) fn exactly_one(fields: &[&str]) -> Value {
    let present: Vec<_> = fields
        .iter()
        .map(|field| format!("has(self.{field})"))
        .collect();
    json!([{
        "rule": format!("[{}].exists_one(set, set)", present.join(", ")),
        "message": format!("set exactly one of {}", fields.join(", ")),
    }])
}

/// An object's namespace, which is empty for a pool, and its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    /// Of a pool or a node.
    pub fn cluster_wide(name: &str) -> Self {
        Self {
            namespace: String::new(),
            name: name.into(),
        }
    }

    pub fn of(object: &impl ResourceExt) -> Self {
        Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
        }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

impl SandboxSpec {
    pub fn keeps_root(&self) -> bool {
        self.workspace
            .as_ref()
            .is_some_and(WorkspaceRequest::keeps_root)
    }

    /// The template that has yet to be copied.
    pub fn pending_template(&self) -> Option<&str> {
        self.template.as_deref().filter(|_| !self.template_applied)
    }

    pub fn has_user_data(&self) -> bool {
        !self.user_data.is_empty() || self.user_data_secret.is_some()
    }
}
