//! Telling NVIDIA's slices by their names.

use crate::api::{NodeGpus, Slice, VgpuTerms};

/// "A10-12Q" from "nvidia.com/NVIDIA_A10-12Q", if it is the name of a type at all.
pub fn type_of(resource: &str) -> Option<String> {
    let name = resource.strip_prefix("nvidia.com/")?;
    let name = match name.strip_prefix("NVIDIA_").or(name.strip_prefix("GRID_")) {
        Some(unbranded) => unbranded.replace('_', "-"),
        None => name.into(),
    };
    gigabytes(&name).map(|_| name)
}

/// A type is called BOARD-GIGABYTES and the letter of its series.
fn gigabytes(type_name: &str) -> Option<u32> {
    let (_board, size) = type_name.rsplit_once('-')?;
    let (number, variant) = size.split_once(['A', 'B', 'C', 'Q'])?;
    number
        .parse()
        .ok()
        .filter(|_| ["", "ME", "NOME", "MEALL", "GFX"].contains(&variant))
}

/// With no counts filled in. `None` if it is no slice.
pub fn identify(resource: &str, terms: &VgpuTerms) -> Option<NodeGpus> {
    let stated = terms
        .profiles
        .iter()
        .find(|profile| profile.resource == resource);
    let last_word = || resource.rsplit('/').next().map(String::from);
    let type_name = match stated {
        Some(profile) => profile
            .type_name
            .clone()
            .or(type_of(resource))
            .or_else(last_word)?,
        None => type_of(resource)?,
    };
    let model = match gigabytes(&type_name) {
        Some(0) => format!("{type_name} 512MB slice"),
        Some(size) => format!("{type_name} {size}GB slice"),
        None => format!("{type_name} slice"),
    };
    let slice = Slice {
        type_name,
        per_card: stated.map_or(1, |profile| profile.per_card),
        several: stated.is_some_and(|profile| profile.several),
        profiling: terms.profiling,
    };
    Some(NodeGpus {
        model,
        resource: resource.into(),
        slice: Some(slice),
        ..NodeGpus::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_is_known_by_its_size_and_series() {
        for (name, expected) in [
            ("NVIDIA_A10-12Q", Some("A10-12Q 12GB slice")),
            ("NVIDIA_A10_12Q", Some("A10-12Q 12GB slice")),
            ("L40S-24Q", Some("L40S-24Q 24GB slice")),
            ("GRID_M10-0B", Some("M10-0B 512MB slice")),
            ("NVIDIA_H100XM-1-10CME", Some("H100XM-1-10CME 10GB slice")),
            ("GA100_A100-SXM4-80GB", None),
            ("mig-1g.10gb", None),
        ] {
            let found = identify(&format!("nvidia.com/{name}"), &VgpuTerms::default());
            assert_eq!(found.map(|gpus| gpus.model).as_deref(), expected);
        }
    }
}
