//! What a pool allows one person or team.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DNS_LABEL, Size, SizeLimit};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    /// The GPUs that one user holds at any one time. A request beyond it waits for their other leases to end.
    #[schemars(range(max = 1_000_000))]
    pub gpus_per_user: u32,
    /// The same for sandboxes.
    #[schemars(range(max = 1_000_000))]
    pub sandboxes_per_user: u32,
    /// The same for the GPUs of all the users of one namespace. 0: no limit.
    #[schemars(range(max = 1_000_000))]
    pub gpus_per_namespace: u32,
    /// The requests that one user has waiting or booked ahead. One more is refused. 0: no limit.
    #[schemars(range(max = 1_000_000))]
    pub queued_per_user: u32,
    /// The GPU-hours that one user has used or booked in any seven days. A request beyond it is refused. 0: no limit.
    #[schemars(range(max = 100_000_000))]
    pub gpu_hours_per_week: u32,
    /// The size of all of one user's workspaces, such as `1Ti`. None is made or grown beyond it. Empty: no limit.
    pub storage_per_user: SizeLimit,
    /// The allowed numbers of GPUs in one sandbox. Empty: any.
    #[schemars(length(max = 65), inner(range(max = 64)))]
    pub gpu_counts: Vec<u32>,
    /// Other limits for some people or teams. For each limit, the first entry that applies and sets it counts.
    #[schemars(length(max = 256))]
    pub overrides: Vec<LimitOverride>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            gpus_per_user: 8,
            sandboxes_per_user: 4,
            gpus_per_namespace: 0,
            queued_per_user: 100,
            gpu_hours_per_week: 0,
            storage_per_user: SizeLimit::default(),
            gpu_counts: Vec::new(),
            overrides: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "size(self.users) + size(self.namespaces) > 0", "message": "name the users or the namespaces that it is for"},
    {"rule": "!has(self.gpusPerNamespace) || size(self.users) == 0", "message": "gpusPerNamespace is for a whole namespace; put it in an entry without users"},
]))]
pub struct LimitOverride {
    /// The Kubernetes users that it is for. Empty: all in `namespaces`.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(min = 1, max = 320)))]
    pub users: Vec<String>,
    /// The namespaces that it is for. Empty: all.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub namespaces: Vec<String>,
    /// In place of the pool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000))]
    pub gpus_per_user: Option<u32>,
    /// In place of the pool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000))]
    pub sandboxes_per_user: Option<u32>,
    /// In place of the pool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000))]
    pub gpus_per_namespace: Option<u32>,
    /// In place of the pool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000))]
    pub queued_per_user: Option<u32>,
    /// In place of the pool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100_000_000))]
    pub gpu_hours_per_week: Option<u32>,
    /// In place of the pool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_per_user: Option<SizeLimit>,
}

/// The limits of one user in one namespace. `None`: there is no such limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UserLimits {
    pub gpus: u32,
    pub sandboxes: u32,
    pub namespace_gpus: Option<u32>,
    pub queued: Option<u32>,
    pub weekly_hours: Option<u32>,
    pub storage: Option<Size>,
}

impl Limits {
    pub fn of(&self, user: &str, namespace: &str) -> UserLimits {
        let is_among = |names: &[String], name: &str| {
            names.is_empty() || names.iter().any(|listed| listed == name)
        };
        let applying: Vec<_> = self
            .overrides
            .iter()
            .filter(|entry| is_among(&entry.users, user) && is_among(&entry.namespaces, namespace))
            .collect();
        let number = |field: fn(&LimitOverride) -> Option<u32>, usual: u32| {
            applying
                .iter()
                .find_map(|entry| field(entry))
                .unwrap_or(usual)
        };
        let unless_zero = |limit: u32| (limit > 0).then_some(limit);
        let storage = applying.iter().find_map(|entry| entry.storage_per_user);
        UserLimits {
            gpus: number(|entry| entry.gpus_per_user, self.gpus_per_user),
            sandboxes: number(|entry| entry.sandboxes_per_user, self.sandboxes_per_user),
            namespace_gpus: unless_zero(number(
                |entry| entry.gpus_per_namespace,
                self.gpus_per_namespace,
            )),
            queued: unless_zero(number(|entry| entry.queued_per_user, self.queued_per_user)),
            weekly_hours: unless_zero(number(
                |entry| entry.gpu_hours_per_week,
                self.gpu_hours_per_week,
            )),
            storage: storage.unwrap_or(self.storage_per_user).0,
        }
    }

    /// Whether anybody's hours must be counted.
    pub fn counts_hours(&self) -> bool {
        self.gpu_hours_per_week > 0
            || self
                .overrides
                .iter()
                .any(|entry| entry.gpu_hours_per_week > Some(0))
    }
}
