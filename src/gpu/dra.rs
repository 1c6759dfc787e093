//! What NVIDIA's DRA driver publishes, and what Kubernetes has allocated of that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::holders::DRA_DRIVER;
use super::model::{PciId, identify};
use crate::api::{Card, Device, NodeGpus};

pub const DEVICE_CLASS: &str = "vfio.gpu.nvidia.com";

/// A ResourceSlice. A card is in it twice, for containers and for passthrough, until one of the two is prepared.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub node: String,
    /// The driver's, not ours.
    pub pool: String,
    pub generation: i64,
    /// How many listings make up that generation.
    pub parts: usize,
    pub devices: Vec<Listed>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    name: String,
    card: Card,
    /// Present on the entry for passthrough.
    pub id: Option<PciId>,
}

/// A device as an allocation names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocated {
    pool: String,
    device: String,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Listing {
    pub fn of(slice: &Value) -> Self {
        let spec = &slice["spec"];
        let devices = spec["devices"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|_| spec["driver"] == DRA_DRIVER);
        Self {
            node: text(&spec["nodeName"]),
            pool: text(&spec["pool"]["name"]),
            generation: spec["pool"]["generation"].as_i64().unwrap_or(0),
            parts: spec["pool"]["resourceSliceCount"].as_u64().unwrap_or(1) as usize,
            devices: devices.filter_map(Listed::of).collect(),
        }
    }
}

impl Listed {
    fn of(device: &Value) -> Option<Self> {
        let attribute = |name: &str| &device["attributes"][name];
        let standard = |name: &str| attribute(&format!("resource.kubernetes.io/{name}"));
        // It becomes part of an expression.
        let is_address = |text: &&str| {
            text.chars()
                .all(|c| c.is_ascii_hexdigit() || ":.".contains(c))
        };
        let address = standard("pciBusID")["string"].as_str().filter(is_address)?;
        let numa = [
            &standard("numaNode")["int"],
            &standard("numaNode")["ints"][0],
            &attribute("numa")["int"],
        ];
        let id =
            ["vendorID", "deviceID"].map(|name| text(&attribute(name)["string"]).replace("0x", ""));
        Some(Self {
            name: text(&device["name"]),
            card: Card {
                address: address.into(),
                numa_node: numa.into_iter().find_map(Value::as_i64),
                pcie_root: standard("pcieRoot")["string"].as_str().map(Into::into),
            },
            id: PciId::parse(&id.join(":")).filter(|_| attribute("type")["string"] == "vfio"),
        })
    }
}

/// An administrator's access, as for monitoring, takes nothing away.
pub fn allocated(claim: &Value) -> Vec<Allocated> {
    let results = claim["status"]["allocation"]["devices"]["results"]
        .as_array()
        .into_iter()
        .flatten();
    let taken =
        results.filter(|result| result["driver"] == DRA_DRIVER && result["adminAccess"] != true);
    taken
        .map(|result| Allocated {
            pool: text(&result["pool"]),
            device: text(&result["device"]),
        })
        .collect()
}

/// The newest generation of one pool's listings, joined. `None` until all its parts are there.
pub fn whole(listings: &[&Listing]) -> Option<Listing> {
    let newest = *listings.iter().max_by_key(|listing| listing.generation)?;
    let parts = Vec::from_iter(
        listings
            .iter()
            .filter(|listing| listing.generation == newest.generation),
    );
    let devices = parts.iter().flat_map(|part| part.devices.clone()).collect();
    (parts.len() >= newest.parts).then(|| Listing {
        devices,
        ..newest.clone()
    })
}

/// By model. A card that is listed only for containers is in one, and is taken to be of the node's first model.
pub fn gpus(
    listing: &Listing,
    foreign: &BTreeSet<&Allocated>,
    configured: &[Device],
) -> Vec<NodeGpus> {
    let mut entries = BTreeMap::<_, Vec<_>>::new();
    for device in &listing.devices {
        entries
            .entry(&device.card.address)
            .or_default()
            .push(device);
    }
    let is_foreign = |device: &&Listed| {
        foreign.contains(&Allocated {
            pool: listing.pool.clone(),
            device: device.name.clone(),
        })
    };
    let first_id = listing.devices.iter().find_map(|device| device.id);
    let mut models = BTreeMap::new();
    for entries in entries.values() {
        let for_passthrough = entries.iter().find(|device| device.id.is_some());
        let Some(id) = for_passthrough.map_or(first_id, |device| device.id) else {
            continue;
        };
        let model = identify(id, configured);
        let gpus: &mut NodeGpus = models.entry(model.resource.clone()).or_insert(model);
        gpus.total += 1;
        gpus.offered += 1;
        match for_passthrough.filter(|_| !entries.iter().any(is_foreign)) {
            Some(device) => gpus.cards.push(device.card.clone()),
            None => gpus.foreign += 1,
        }
    }
    models.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listing(generation: i64, parts: usize, devices: &[(&str, u8)]) -> Listing {
        let device = |&(kind, bus): &(&str, u8)| {
            let attributes = json!({
                "type": {"string": kind}, "vendorID": {"string": "0x10de"}, "deviceID": {"string": "0x2330"},
                "resource.kubernetes.io/pciBusID": {"string": format!("0000:{bus:02x}:00.0")},
                "resource.kubernetes.io/numaNode": {"ints": [1]},
            });
            json!({"name": format!("{kind}-{bus}"), "attributes": attributes})
        };
        let pool = json!({"name": "n1", "generation": generation, "resourceSliceCount": parts});
        Listing::of(
            &json!({"spec": {"driver": DRA_DRIVER, "pool": pool, "devices": Vec::from_iter(devices.iter().map(device))}}),
        )
    }

    #[test]
    fn a_card_counts_once_and_is_foreign_by_either_of_its_names() {
        let listed = listing(
            1,
            1,
            &[
                ("gpu", 1),
                ("vfio", 1),
                ("gpu", 2),
                ("vfio", 2),
                ("gpu", 3),
                ("vfio", 4),
            ],
        );
        let result = |device, is_admin| json!({"driver": DRA_DRIVER, "pool": "n1", "device": device, "adminAccess": is_admin});
        let taken = allocated(
            &json!({"status": {"allocation": {"devices": {"results": [result("gpu-1", true), result("gpu-2", false)]}}}}),
        );
        let [model] = &gpus(&listed, &taken.iter().collect(), &[])[..] else {
            panic!()
        };
        assert_eq!(
            (&*model.model, model.total, model.foreign),
            ("H100 SXM5 80GB", 4, 2)
        );
        let cards = Vec::from_iter(
            model
                .cards
                .iter()
                .map(|card| (&*card.address, card.numa_node)),
        );
        assert_eq!(
            cards,
            [("0000:01:00.0", Some(1)), ("0000:04:00.0", Some(1))]
        );
    }

    #[test]
    fn a_generation_counts_once_all_its_parts_are_there() {
        let old = listing(1, 1, &[("vfio", 1)]);
        let new = [listing(2, 2, &[("vfio", 2)]), listing(2, 2, &[("vfio", 3)])];
        assert_eq!(whole(&[&old, &new[0]]), None);
        assert_eq!(whole(&[&old, &new[0], &new[1]]).unwrap().devices.len(), 2);
    }
}
