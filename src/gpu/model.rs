//! GPU models: from a PCI id or a resource name to a name, and from a user's words to a model.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use pci_ids::FromId;

use crate::api::{Device, NodeGpus};
use crate::model::ANY_MODEL;

pub const NVIDIA: u16 = 0x10de;
const NVIDIA_PREFIX: &str = "nvidia.com/";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
}

impl PciId {
    pub fn parse(text: &str) -> Option<Self> {
        let (vendor, device) = text.split_once(':')?;
        Some(Self {
            vendor: hex_id(vendor)?,
            device: hex_id(device)?,
        })
    }

    fn database_name(self) -> Option<&'static str> {
        pci_ids::Device::from_vid_pid(self.vendor, self.device).map(pci_ids::Device::name)
    }

    /// What NVIDIA's device plugin calls it; other vendors' devices go by number.
    fn resource(self) -> String {
        match (self.vendor, self.database_name()) {
            (NVIDIA, Some(name)) => plugin_name(name),
            (NVIDIA, None) => format!("{NVIDIA_PREFIX}{:04x}", self.device),
            _ => format!("glovebox.dev/{:04x}-{:04x}", self.vendor, self.device),
        }
    }

    /// "H100 SXM5 80GB" from "GH100 [H100 SXM5 80GB]".
    pub fn model_name(self) -> String {
        let Some(name) = self.database_name() else {
            return self.to_string();
        };
        let product = name
            .split_once('[')
            .and_then(|(_, rest)| rest.split_once(']'));
        product.map_or(name, |(product, _)| product).into()
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

fn hex_id(text: &str) -> Option<u16> {
    let four_digits = text.len() == 4 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    u16::from_str_radix(text, 16).ok().filter(|_| four_digits)
}

fn plugin_name(database_name: &str) -> String {
    let joined = database_name
        .to_uppercase()
        .replace(['/', '.'], "_")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join("_");
    format!(
        "{NVIDIA_PREFIX}{}",
        joined.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "")
    )
}

static IDS_BY_RESOURCE: LazyLock<BTreeMap<String, Vec<PciId>>> = LazyLock::new(|| {
    let mut ids = BTreeMap::<_, Vec<_>>::new();
    for device in pci_ids::Vendor::from_id(NVIDIA)
        .into_iter()
        .flat_map(pci_ids::Vendor::devices)
    {
        ids.entry(plugin_name(device.name()))
            .or_default()
            .push(PciId {
                vendor: NVIDIA,
                device: device.id(),
            });
    }
    ids
});

/// What a node's resource is.
#[derive(Debug, PartialEq)]
pub enum Resource {
    /// A whole GPU for passthrough, with no counts filled in.
    Gpu(NodeGpus),
    /// A bare device id, which may be a GPU or its audio function. Only the pool can say.
    Unidentified(PciId),
    Other,
}

pub fn classify(resource: &str, configured: &[Device]) -> Resource {
    if let Some(gpus) = configured
        .iter()
        .filter_map(from_config)
        .find(|gpus| gpus.resource == resource)
    {
        return Resource::Gpu(gpus);
    }
    let Some(name) = resource.strip_prefix(NVIDIA_PREFIX) else {
        return Resource::Other;
    };
    let gpu = |model, ids: &[PciId]| Resource::Gpu(named(model, resource.into(), ids));
    if resource == ANY_MODEL {
        return gpu("NVIDIA GPU".into(), &[]);
    }
    if let Some(id) = hex_id(name).map(|device| PciId {
        vendor: NVIDIA,
        device,
    }) {
        // The plugin's database lacks this id; ours may have it.
        return match id.database_name() {
            Some(name) if is_companion(name) => Resource::Other,
            Some(_) => gpu(id.model_name(), &[id]),
            None => Resource::Unidentified(id),
        };
    }
    // Containers' and MIG's names are in lower case; vGPU types mostly start with the brand.
    let is_plugin_name = name
        .chars()
        .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_' || c == '-');
    if !is_plugin_name
        || is_companion(name)
        || name.starts_with("GRID_")
        || name.starts_with("NVIDIA_")
        || super::vgpu::type_of(resource).is_some()
    {
        return Resource::Other;
    }
    // Kata's plugin keeps the hyphens that KubeVirt's drops.
    match IDS_BY_RESOURCE
        .get(&resource.replace('-', ""))
        .map(Vec::as_slice)
    {
        Some(ids @ [first, ..]) => gpu(first.model_name(), ids),
        _ => gpu(
            name.split_once('_')
                .map_or(name, |(_chip, product)| product)
                .replace('_', " "),
            &[],
        ),
    }
}

/// A device of this machine, with no counts filled in.
pub fn identify(id: PciId, configured: &[Device]) -> NodeGpus {
    let entry = configured
        .iter()
        .find(|device| PciId::parse(&device.pci_id) == Some(id));
    entry
        .and_then(from_config)
        .unwrap_or_else(|| named(id.model_name(), id.resource(), &[id]))
}

fn from_config(device: &Device) -> Option<NodeGpus> {
    let id = PciId::parse(&device.pci_id)?;
    let model = device.model.clone().unwrap_or_else(|| id.model_name());
    Some(named(
        model,
        device.resource.clone().unwrap_or_else(|| id.resource()),
        &[id],
    ))
}

fn named(model: String, resource: String, ids: &[PciId]) -> NodeGpus {
    NodeGpus {
        model,
        resource,
        pci_ids: ids.iter().map(PciId::to_string).collect(),
        ..NodeGpus::default()
    }
}

pub fn is_switch(resource: &str) -> bool {
    resource.starts_with(NVIDIA_PREFIX) && resource.to_uppercase().contains("NVSWITCH")
}

pub fn switch_id(resource: &str) -> Option<String> {
    Some(IDS_BY_RESOURCE.get(resource)?.first()?.to_string())
}

fn is_companion(name: &str) -> bool {
    let name = name.to_uppercase();
    ["AUDIO", "NVSWITCH", "USB", "UCSI"]
        .iter()
        .any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::gpu_choice::matching;

    fn gpu(name: &str) -> NodeGpus {
        match classify(&format!("nvidia.com/{name}"), &[]) {
            Resource::Gpu(gpus) => gpus,
            other => panic!("{name} is {other:?}"),
        }
    }

    #[test]
    fn only_whole_gpus_count() {
        assert_eq!(gpu("GH100_H100_SXM5_80GB").model, "H100 SXM5 80GB");
        assert_eq!(
            gpu("GA100_A100_PCIE_40GB").pci_ids,
            ["10de:20b1", "10de:20f1"]
        );
        assert_eq!(gpu("GR100_R200_SXM").model, "R200 SXM");
        assert_eq!(gpu("2330").model, "H100 SXM5 80GB");
        for name in [
            "AD102_HIGH_DEFINITION_AUDIO_CONTROLLER",
            "GH100_H100_NVSWITCH",
            "TU104_USB_TYPEC_UCSI_CONTROLLER",
            "22ba",
            "gpu",
            "gpu.shared",
            "mig-1g.10gb",
            "NVIDIA_A10_12Q",
            "L40S-24Q",
        ] {
            assert_eq!(
                classify(&format!("nvidia.com/{name}"), &[]),
                Resource::Other,
                "{name}"
            );
        }
    }

    #[test]
    fn an_unknown_id_counts_only_when_the_pool_names_it() {
        let id = PciId {
            vendor: NVIDIA,
            device: 0x3182,
        };
        assert_eq!(classify("nvidia.com/3182", &[]), Resource::Unidentified(id));
        let b300 = Device {
            pci_id: "10DE:3182".into(),
            resource: None,
            model: Some("B300".into()),
        };
        let expected = named("B300".into(), "nvidia.com/3182".into(), &[id]);
        assert_eq!(
            classify("nvidia.com/3182", &[b300]),
            Resource::Gpu(expected)
        );
    }

    #[test]
    fn models_match_by_whole_words() {
        let all = [
            "GH100_H100_SXM5_80GB",
            "GH100_H100_PCIE",
            "GA102GL_A10",
            "GA100_A100_SXM4_80GB",
        ]
        .map(gpu);
        let all: Vec<_> = all.iter().collect();
        let found = |wanted| {
            matching(wanted, &all)
                .iter()
                .map(|gpus| gpus.model.as_str())
                .collect::<Vec<_>>()
        };
        assert_eq!(found("H100"), ["H100 SXM5 80GB", "H100 PCIe"]);
        for wanted in [
            "h100-80gb",
            "h100 sxm",
            "10DE:2330",
            "nvidia.com/GH100_H100_SXM5_80GB",
        ] {
            assert_eq!(found(wanted), ["H100 SXM5 80GB"], "{wanted}");
        }
        assert_eq!(found("a10"), ["A10"]);
        assert!(found("h10").is_empty() && found("-").is_empty());
    }

    #[test]
    fn resource_names_agree_with_the_plugins_table() {
        let Some(file) = crate::shared::shared("nvidia/resource-names.tsv", "resource names")
        else {
            return;
        };
        let table = std::fs::read_to_string(file).unwrap();
        for line in table.lines().skip(1) {
            let [id, _, resource, kind] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            assert_eq!(PciId::parse(id).unwrap().resource(), resource);
            assert_eq!(
                matches!(classify(resource, &[]), Resource::Gpu(_)),
                kind == "gpu",
                "{resource}"
            );
        }
    }
}
