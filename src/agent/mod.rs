//! Reports one node's GPUs in its GPUNode. It reads only what sysfs shows to any process, and opens no device.

mod devices;

use std::path::Path;
use std::time::Duration;

use kube::api::PostParams;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use tokio::sync::watch;

use crate::api::{Device, GpuNode, GpuNodeStatus, ReportedDevice, SandboxPool, Span, Time};
use crate::gpu::sysfs::PCI_DEVICES;
use crate::k8s::deadline::with_deadlines;
use crate::k8s::listing::readable;
use crate::k8s::watch::{Update, follow};

pub use devices::report as devices;

const LOOK_PERIOD: Duration = Duration::from_secs(10);
pub const HEARTBEAT: Span = Span::minutes(10);

/// Runs for ever. It waits for the controller to make the GPUNode, since it may not make one itself.
pub async fn run(client: Client, name: &str) {
    let client = with_deadlines(client);
    let (own, mut changes) = watch::channel(None::<GpuNode>);
    let named = watch::Sender::new(std::collections::BTreeMap::<String, Vec<Device>>::new());
    let api = Api::<GpuNode>::all(client.clone());
    let by_name = Config::default().fields(&format!("metadata.name={name}"));
    let watch_own = follow(api.clone(), by_name, std::convert::identity, |update| {
        own.send_replace(match update {
            Update::All(mut all) => all.pop(),
            Update::Put(node) => Some(node),
            Update::Remove(_) => None,
        });
    });
    let keep = |pool| {
        readable::<SandboxPool>(pool)
            .map(|pool| (pool.metadata.name.unwrap_or_default(), pool.spec.devices))
    };
    let watch_pools = follow(Api::all(client), Config::default(), keep, |update| {
        named.send_modify(|named| match update {
            Update::All(all) => *named = all.into_iter().flatten().collect(),
            Update::Put(pool) => named.extend(pool),
            Update::Remove(pool) => drop(pool.map(|(name, _)| named.remove(&name))),
        });
    });
    let report = async {
        loop {
            let node = changes.borrow_and_update().clone();
            let named: Vec<_> = named.borrow().values().flatten().cloned().collect();
            if let Some(node) = node {
                let old = node.status.clone().unwrap_or_default();
                // Reading a sleeping device's configuration wakes it, which can take a while.
                let looked = tokio::task::spawn_blocking(move || {
                    news(&old, look(&old, &named), Time::now())
                })
                .await;
                if let Ok(Some(status)) = looked {
                    match api
                        .replace_status(
                            name,
                            &PostParams::default(),
                            &GpuNode {
                                status: Some(status),
                                ..node
                            },
                        )
                        .await
                    {
                        Err(kube::Error::Api(status)) if status.is_conflict() => {}
                        Err(error) => tracing::warn!(%error, "cannot report"),
                        Ok(_) => {}
                    }
                }
            }
            tokio::time::timeout(LOOK_PERIOD, changes.changed())
                .await
                .ok();
        }
    };
    tokio::join!(watch_own, watch_pools, report);
}

fn look(old: &GpuNodeStatus, named: &[Device]) -> GpuNodeStatus {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let known: Vec<_> = old.baseline.iter().map(|base| &*base.address).collect();
    GpuNodeStatus {
        devices: devices(Path::new(PCI_DEVICES), named, &known),
        boot_id: read("/proc/sys/kernel/random/boot_id").trim().into(),
        acs_override: crate::gpu::sysfs::has_acs_override(),
        checks_done: old.checks_requested,
        ..old.clone()
    }
}

/// What to write, if anything has changed or the heartbeat is due.
fn news(old: &GpuNodeStatus, new: GpuNodeStatus, now: Time) -> Option<GpuNodeStatus> {
    let steady = |status: &GpuNodeStatus| {
        let devices = status.devices.iter().map(|device| ReportedDevice {
            correctable_errors: 0,
            ..device.clone()
        });
        GpuNodeStatus {
            devices: devices.collect(),
            ..status.clone()
        }
    };
    let is_due = old.reported_at.is_none_or(|last| now >= last + HEARTBEAT);
    (is_due || steady(old) != steady(&new)).then_some(GpuNodeStatus {
        reported_at: Some(now),
        ..new
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_writes_on_change_and_at_a_slow_heartbeat() {
        let with = |device| GpuNodeStatus {
            devices: vec![device],
            reported_at: Some(Time(0)),
            ..GpuNodeStatus::default()
        };
        let old = with(ReportedDevice::default());
        let writes = |new, now| news(&old, new, Time(now)).is_some();
        assert!(!writes(old.clone(), 599) && writes(old.clone(), 600));
        assert!(!writes(
            with(ReportedDevice {
                correctable_errors: 9,
                ..ReportedDevice::default()
            }),
            1
        ));
        assert!(writes(
            with(ReportedDevice {
                in_use: true,
                ..ReportedDevice::default()
            }),
            1
        ));
        assert!(writes(
            GpuNodeStatus {
                checks_done: 1,
                ..old.clone()
            },
            1
        ));
    }
}
