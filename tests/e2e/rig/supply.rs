//! The ways in which a fake node has its GPUs.

use serde_json::{Value, json};

use super::cluster::H100;
use super::lab::Lab;

pub const DRA: &str = "/apis/resource.k8s.io/v1";
pub const SLICE: &str = "nvidia.com/NVIDIA_A10-12Q";
pub const DEVICE_CLASS: &str = "vfio.gpu.nvidia.com";

#[derive(Clone, Copy, PartialEq)]
pub enum Supply {
    DevicePlugin,
    Vgpu,
    Dra,
}

/// Of a node's card with DRA, counted from 0.
pub fn address(card: u32) -> String {
    format!("0000:{:02x}:00.0", card + 1)
}

impl Supply {
    /// `make test-supplies` runs the tests of leases, and the fault run, with each.
    pub fn of_this_run() -> Self {
        match std::env::var("TEST_SUPPLY").as_deref() {
            Err(_) => Self::DevicePlugin,
            Ok("vgpu") => Self::Vgpu,
            Ok("dra") => Self::Dra,
            Ok(other) => panic!("TEST_SUPPLY is vgpu or dra, not {other}"),
        }
    }

    /// What a request must name to get any.
    pub fn model(self) -> Option<&'static str> {
        (self == Self::Vgpu).then_some(SLICE)
    }

    pub fn per_card(self) -> u64 {
        if self == Self::Vgpu { 2 } else { 1 }
    }

    pub fn pool_settings(self) -> Value {
        match self {
            Self::DevicePlugin => json!({}),
            Self::Vgpu => {
                json!({"vgpu": {"enabled": true, "profiles": [{"resource": SLICE, "perCard": self.per_card(), "several": true}]}})
            }
            Self::Dra => json!({"allocation": "DRA"}),
        }
    }

    pub fn gpu_in_a_vm(self, name: &str) -> Value {
        match self {
            Self::DevicePlugin => json!({"name": name, "deviceName": H100}),
            Self::Vgpu => {
                json!({"name": name, "deviceName": SLICE, "virtualGPUOptions": {"display": {"enabled": false}}})
            }
            Self::Dra => json!({"name": name, "claimName": "gpus", "requestName": name}),
        }
    }

    pub fn add_node(self, lab: &Lab, number: usize, gpus: u32) {
        let label = |workload: Value| {
            let labels = json!({"nvidia.com/gpu.workload.config": workload});
            lab.api.patch(
                &lab.node_path(number),
                json!({"metadata": {"labels": labels}}),
            );
        };
        match self {
            Self::DevicePlugin => lab.add_node(number, json!({H100: gpus.to_string()})),
            Self::Vgpu => {
                lab.add_node(number, json!({SLICE: gpus.to_string()}));
                label(json!("vm-vgpu"));
            }
            Self::Dra => {
                lab.add_node(number, json!({}));
                label(Value::Null);
                publish_cards(lab, &format!("{}-{number}", lab.name), gpus);
            }
        }
    }
}

/// As NVIDIA's driver does, each twice. There are two under a PCIe root, and four on a NUMA node.
fn publish_cards(lab: &Lab, node: &str, cards: u32) {
    let expression =
        "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'vfio'";
    let class = json!({"metadata": {"name": DEVICE_CLASS}, "spec": {"selectors": [{"cel": {"expression": expression}}]}});
    let made = lab
        .api
        .request("POST", &format!("{DRA}/deviceclasses"), class);
    assert!(matches!(made, Ok(_) | Err((409, _))), "{made:?}");
    let entries = |card: u32| {
        [
            ("gpu", format!("gpu-{card}")),
            ("vfio", format!("gpu-vfio-{card}")),
        ]
        .map(|(kind, name)| {
            let attributes = json!({
                "type": {"string": kind},
                "vendorID": {"string": "0x10de"},
                "deviceID": {"string": "0x2330"},
                "resource.kubernetes.io/pciBusID": {"string": address(card)},
                "resource.kubernetes.io/pcieRoot": {"string": format!("pci0000:{:02x}", card / 2)},
                "resource.kubernetes.io/numaNode": {"int": card / 4},
            });
            json!({"name": name, "attributes": attributes})
        })
    };
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": Vec::from_iter((0..cards).flat_map(entries))});
    lab.api.create(
        &format!("{DRA}/resourceslices"),
        json!({"metadata": {"name": node}, "spec": spec}),
    );
}
