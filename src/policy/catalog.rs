//! Looking up the images, tools and mounts that a request names.

use kube::ResourceExt;

use crate::api::{CatalogMount, CatalogTool, Image, PoolSpec, SandboxPool, SandboxSpec};
use crate::model::images::{DISK_RECIPES, STOCK};
use crate::model::{Capabilities, Refusal};

/// Each is the function `install_NAME` of `guest/scripts/packages.sh`.
const BUILT_IN_TOOLS: [&str; 4] = ["cuda", "nsight", "docker", "kernel-dev"];

/// The images that a pool knows by name: its own, then the built-in ones that its runtime can boot.
pub fn images(pool: &SandboxPool) -> Vec<Image> {
    let own = pool.spec.catalog.images.iter().cloned();
    let mut images: Vec<_> = own
        .map(|entry| Image {
            name: Some(entry.name),
            reference: entry.reference,
            url: entry.url,
        })
        .collect();
    for image in built_in_images(pool.spec.runtime.capabilities()) {
        if images.iter().all(|own| own.name != image.name) {
            images.push(image);
        }
    }
    images
}

fn built_in_images(runtime: &Capabilities) -> Vec<Image> {
    let named = |name: &str| Image {
        name: Some(name.into()),
        ..Image::default()
    };
    if !runtime.boots_disks {
        Vec::new()
    } else if runtime.is_on_this_machine {
        let downloads = STOCK.iter().filter_map(|stock| {
            Some(Image {
                url: Some(stock.download?.0.into()),
                ..named(stock.name)
            })
        });
        DISK_RECIPES
            .map(named)
            .into_iter()
            .chain(downloads)
            .collect()
    } else {
        STOCK
            .iter()
            .map(|stock| Image {
                reference: Some(stock.reference.into()),
                ..named(stock.name)
            })
            .collect()
    }
}

/// What a sandbox boots, with a name's source filled in.
pub fn image(spec: &SandboxSpec, pool: &SandboxPool) -> Result<Image, Refusal> {
    let name = match &spec.image {
        Some(image @ Image { name: None, .. }) => return Ok(image.clone()),
        Some(Image {
            name: Some(name), ..
        }) => name,
        None => &pool.spec.defaults.image,
    };
    let known = images(pool);
    let found = known.iter().find(|image| image.name.as_ref() == Some(name));
    found.cloned().ok_or_else(|| Refusal::NoSuchImage {
        pool: pool.name_any(),
        image: name.clone(),
        known: known.iter().map(Image::to_string).collect(),
    })
}

/// The pool's entry of this name, which replaces a built-in one. `None` for a built-in one.
pub fn tool<'a>(
    name: &str,
    catalog: &'a [CatalogTool],
) -> Result<Option<&'a CatalogTool>, Refusal> {
    let own = catalog.iter().find(|entry| entry.name == name);
    if own.is_some() || BUILT_IN_TOOLS.contains(&name) {
        return Ok(own);
    }
    Err(Refusal::NoSuchTool {
        tool: name.into(),
        known: tool_names(catalog).map(Into::into).collect(),
    })
}

pub fn tool_names(catalog: &[CatalogTool]) -> impl Iterator<Item = &str> {
    let own = catalog.iter().map(|entry| entry.name.as_str());
    BUILT_IN_TOOLS
        .into_iter()
        .chain(own.filter(|name| !BUILT_IN_TOOLS.contains(name)))
}

pub fn check_tools(names: &[String], pool: &PoolSpec) -> Result<(), Refusal> {
    names
        .iter()
        .try_for_each(|name| tool(name, &pool.catalog.tools).map(drop))
}

pub fn mounts<'a>(
    spec: &SandboxSpec,
    pool: &'a PoolSpec,
) -> Result<Vec<&'a CatalogMount>, Refusal> {
    let catalog = &pool.catalog.mounts;
    let find = |name: &String| {
        let found = catalog.iter().find(|entry| entry.name == *name);
        found.ok_or_else(|| Refusal::NoSuchMount {
            mount: name.clone(),
            known: catalog.iter().map(|entry| entry.name.clone()).collect(),
        })
    };
    spec.mounts.iter().map(find).collect()
}
