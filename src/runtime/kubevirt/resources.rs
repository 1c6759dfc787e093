//! What a VM takes of its namespace, and the limits that it states.
//!
//! It states none unless the namespace wants them, since a limit can throttle or kill a guest's hypervisor.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::api::{Booking, MEBIBYTE, SandboxPool, Size, VolumeMode};
use crate::k8s::namespace_limits::{
    CPU, EPHEMERAL_STORAGE, MEMORY, NamespaceDemand, NamespaceLimits,
};

/// The least that any of KubeVirt's helper containers requests, unless `supportContainerResources` says more.
pub const HELPER_REQUESTS: [(&str, i64); 2] = [(CPU, 5), (MEMORY, 35_000_000)];
/// The part of a volume with a file system that CDI sets aside for it, in per cent.
const FILESYSTEM_OVERHEAD: i64 = 6;

struct Headroom {
    resource: &'static str,
    least: i64,
    /// By how much the limits of the helper containers exceed their requests, at most.
    helpers: i64,
}

const CPU_HEADROOM: Headroom = Headroom {
    resource: CPU,
    least: 1000,
    helpers: 100,
};
const MEMORY_HEADROOM: Headroom = Headroom {
    resource: MEMORY,
    least: 1024 * MEBIBYTE,
    helpers: 128 * MEBIBYTE,
};

impl Headroom {
    /// How far the limit is above the request: an eighth, as far as the namespace allows. `None`: no limit.
    fn within(&self, namespace: &NamespaceLimits, pod: &NamespaceDemand) -> Option<i64> {
        let request = *pod
            .requests
            .get(self.resource)
            .filter(|_| namespace.wants_a_limit(self.resource))?;
        let highest = namespace
            .highest_limit(self.resource, request)
            .unwrap_or(i64::MAX);
        Some(
            (request / 8)
                .max(self.least)
                .min(highest - request - self.helpers)
                .max(0),
        )
    }
}

/// The volume that holds a disk of this size as a file.
pub fn with_filesystem(disk: Size) -> Size {
    Size(disk.0 * (100 + FILESYSTEM_OVERHEAD) / 100)
}

/// With `maxGuest` set, KubeVirt wants a multiple of 2Mi.
pub fn guest_memory(booking: &Booking) -> Size {
    Size(booking.memory.0 / 2 * 2)
}

/// The VM's `resources`. KubeVirt adds its own overhead to both the request and the limit of memory.
pub fn of_vm(
    booking: &Booking,
    pool: Option<&SandboxPool>,
    namespace: &NamespaceLimits,
) -> ResourceRequirements {
    let pod = NamespaceDemand::of_pod(booking, pool);
    let memory = guest_memory(booking);
    // Spelt out, or a cluster that overcommits would reserve less than VFIO pins.
    let requests = [
        (CPU.into(), Quantity(booking.cpus.to_string())),
        (MEMORY.into(), Quantity(memory.to_string())),
    ];
    let mut limits = BTreeMap::new();
    if let Some(headroom) = CPU_HEADROOM.within(namespace, &pod) {
        let milli_cpus = i64::from(booking.cpus) * 1000 + headroom;
        limits.insert(CPU.into(), Quantity(format!("{milli_cpus}m")));
    }
    if let Some(headroom) = MEMORY_HEADROOM.within(namespace, &pod) {
        let limit = Size(memory.0 + headroom / MEBIBYTE);
        limits.insert(MEMORY.into(), Quantity(limit.to_string()));
    }
    // A root disk that is no volume is the pod's own storage, and a default limit would evict the guest.
    if namespace.wants_a_limit(EPHEMERAL_STORAGE) && !booking.persistent_root {
        let disk = booking.disk.0 * MEBIBYTE;
        let most = namespace
            .highest_limit(EPHEMERAL_STORAGE, disk)
            .map_or(disk, |most| most / 2);
        limits.insert(
            EPHEMERAL_STORAGE.into(),
            Quantity(disk.min(most).to_string()),
        );
    }
    ResourceRequirements {
        requests: Some(requests.into()),
        limits: (!limits.is_empty()).then_some(limits),
        ..ResourceRequirements::default()
    }
}

pub fn demand(
    booking: &Booking,
    pool: Option<&SandboxPool>,
    namespace: &NamespaceLimits,
) -> NamespaceDemand {
    let mut demand = NamespaceDemand::of_pod(booking, pool);
    for headroom in [CPU_HEADROOM, MEMORY_HEADROOM] {
        if let Some(above) = headroom.within(namespace, &demand) {
            let limit = demand.requests[headroom.resource] + above + headroom.helpers;
            demand.limits.insert(headroom.resource.into(), limit);
        }
    }
    if booking.persistent_root {
        let is_block = pool.is_some_and(|pool| pool.spec.storage.volume_mode == VolumeMode::Block);
        let size = if is_block && !booking.own_importer {
            booking.disk
        } else {
            with_filesystem(booking.disk)
        };
        let claim = size.0 * MEBIBYTE;
        // CDI downloads an image from a URL to a scratch volume of the same size.
        demand.claims = vec![claim; if booking.image.url.is_some() { 2 } else { 1 }];
    }
    demand
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::api::{Overhead, PoolSpec, PoolStatus};
    use crate::k8s::namespace_limits::Objection;

    fn booking() -> Booking {
        Booking {
            gpus: 2,
            resource: "nvidia.com/H100".into(),
            cpus: 16,
            memory: Size::gibibytes(63),
            disk: Size::gibibytes(100),
            persistent_root: true,
            ..Booking::default()
        }
    }

    fn pool() -> SandboxPool {
        let overhead = Overhead {
            milli_cpus_per_cpu: 1000,
            memory: Size(1024),
            ..Overhead::default()
        };
        let status = Some(PoolStatus {
            overhead,
            ..PoolStatus::default()
        });
        SandboxPool {
            status,
            ..SandboxPool::new("default", PoolSpec::default())
        }
    }

    fn range(item: Value) -> NamespaceLimits {
        let range = json!({"metadata": {"name": "range"}, "spec": {"limits": [item]}});
        NamespaceLimits {
            ranges: vec![from_value(range).unwrap()],
            quotas: Vec::new(),
        }
    }

    fn quota(spec: Value, used: Value) -> NamespaceLimits {
        let quota = json!({"metadata": {"name": "quota"}, "spec": spec, "status": {"used": used}});
        NamespaceLimits {
            ranges: Vec::new(),
            quotas: vec![from_value(quota).unwrap()],
        }
    }

    #[test]
    fn limits_are_stated_only_where_they_are_wanted_and_as_far_above_the_requests_as_is_allowed() {
        for (namespace, expected) in [
            (NamespaceLimits::default(), Value::Null),
            (
                range(json!({"type": "Container", "defaultRequest": {"cpu": "100m"}})),
                Value::Null,
            ),
            (
                range(json!({"type": "Container", "default": {"cpu": "500m", "memory": "512Mi"}})),
                json!({"cpu": "18000m", "memory": "71Gi"}),
            ),
            (
                range(json!({"type": "Pod", "max": {"cpu": "17"}})),
                json!({"cpu": "16900m"}),
            ),
            (
                range(json!({"type": "Container", "maxLimitRequestRatio": {"memory": "1"}})),
                json!({"memory": "63Gi"}),
            ),
            (
                quota(json!({"hard": {"limits.memory": "1Ti"}}), json!({})),
                json!({"memory": "71Gi"}),
            ),
        ] {
            assert_eq!(
                json!(of_vm(&booking(), Some(&pool()), &namespace).limits),
                expected,
                "{namespace:?}"
            );
            assert_eq!(
                namespace.objection(&demand(&booking(), Some(&pool()), &namespace)),
                None
            );
        }
    }

    #[test]
    fn an_objection_names_its_object_and_says_whether_waiting_helps() {
        let never = |words: &str| Some(Objection::Never(words.into()));
        let gpus = "requests.nvidia.com/H100";
        for (namespace, expected) in [
            (
                range(json!({"type": "Container", "max": {"cpu": "4"}})),
                never("the LimitRange range gives a pod at most 4 of cpu, and this needs 16"),
            ),
            (
                range(json!({"type": "PersistentVolumeClaim", "max": {"storage": "100Gi"}})),
                never(
                    "the LimitRange range gives a volume at most 100Gi of storage, and this needs 106Gi",
                ),
            ),
            (
                quota(
                    json!({"hard": {"memory": "8Gi", "pods": "1"}}),
                    json!({"pods": "1"}),
                ),
                never("the ResourceQuota quota allows 8Gi of memory, and this needs 64Gi"),
            ),
            (
                quota(json!({"hard": {gpus: "8"}}), json!({gpus: "7"})),
                Some(Objection::NotNow(format!(
                    "the ResourceQuota quota has 1 of {gpus} left, and this needs 2"
                ))),
            ),
            (
                quota(
                    json!({"hard": {"pods": "0"}, "scopes": ["BestEffort"]}),
                    json!({}),
                ),
                None,
            ),
        ] {
            assert_eq!(
                namespace.objection(&demand(&booking(), Some(&pool()), &namespace)),
                expected
            );
        }
    }
}
