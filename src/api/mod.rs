//! The custom resources of `glovebox.dev/v1alpha1`. Doc comments here become `kubectl explain`.

mod activity;
mod catalog;
mod change;
mod condition;
mod gpu_node;
mod guest;
mod limits;
mod orders;
mod pool;
mod pool_status;
mod preset;
mod sandbox;
mod sandbox_status;
mod start_hours;
mod units;
mod usage_record;
mod vgpu;
mod workspace;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use activity::*;
pub use catalog::*;
pub use change::*;
pub use condition::*;
pub use gpu_node::*;
pub use guest::*;
pub use limits::*;
pub use orders::*;
pub use pool::*;
pub use pool_status::*;
pub use preset::*;
pub use sandbox::*;
pub use sandbox_status::*;
pub use start_hours::*;
pub use units::*;
pub use usage_record::*;
pub use vgpu::*;
pub use workspace::*;

/// Keeps a Sandbox or a Workspace until everything made for it is gone.
pub const FINALIZER: &str = "glovebox.dev/cleanup";
/// On everything made for a sandbox: its name.
pub const SANDBOX_LABEL: &str = "glovebox.dev/sandbox";
/// On everything made for a sandbox: its `status.leaseId`.
pub const LEASE_LABEL: &str = "glovebox.dev/lease";
/// On a workspace's claim and on a Secret with user data: whose it is.
pub const OWNER_ANNOTATION: &str = "glovebox.dev/owner";
/// On a Sandbox, just before it is deleted: by whom. The chart lets nobody write another's name there.
pub const DELETED_BY_ANNOTATION: &str = "glovebox.dev/deleted-by";

/// On a Sandbox whose name is never used again, so that its crashes are not kept.
pub const THROWAWAY_ANNOTATION: &str = "glovebox.dev/throwaway";
/// On a Sandbox: when its lease ends or did end. A backup keeps this, even one that drops the status.
pub const ENDS_AT_ANNOTATION: &str = "glovebox.dev/ends-at";

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";
const DNS_NAME: &str = "^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$";

const USER_NAME: &str = r"^[^\x00-\x1f\x7f]+$";
const IMAGE_URL: &str = r"^(https?|file)://[^\x00-\x20\x7f]+$";
const OCI_REFERENCE: &str = "^[a-zA-Z0-9][-a-zA-Z0-9._/:@]*$";
/// Printable ASCII but for quotes and the backslash, which boot loaders and the kernel each read their own way.
const KERNEL_ARGUMENT: &str = r"^[A-Za-z0-9_][ !#-&(-\[\]-~]*$";

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        SandboxResource::crd(),
        SandboxPool::crd(),
        Workspace::crd(),
        GpuNode::crd(),
        UsageRecord::crd(),
    ]
}

/// For parts of a status, whose fields default only so that an older object still reads.
fn without_defaults(schema: &mut schemars::Schema) {
    let properties = schema
        .get_mut("properties")
        .and_then(|properties| properties.as_object_mut());
    for property in properties
        .into_iter()
        .flat_map(|properties| properties.values_mut())
    {
        property
            .as_object_mut()
            .map(|property| property.remove("default"));
    }
}
