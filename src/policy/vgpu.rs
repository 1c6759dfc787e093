//! What a slice of a GPU can and cannot do.

use crate::api::{Driver, Image, SandboxSpec, Slice};
use crate::model::{Unsupported, images};

/// With no version, which stands for the one that suits the pool's hosts.
pub fn driver(spec: &SandboxSpec, slice: &Slice, image: &Image) -> Driver {
    let asked = spec.driver.clone().unwrap_or_default();
    let is_mini = images::recipe_of(image) == Some(images::MINI);
    Driver {
        version: asked.version.or(is_mini.then(|| Driver::NONE.into())),
        profiling: asked.profiling.or((!slice.profiling).then_some(false)),
        ..asked
    }
}

pub fn check(spec: &SandboxSpec, slice: &Slice, gpus: u32) -> Result<(), Unsupported> {
    let driver = spec.driver.clone().unwrap_or_default();
    if driver.to_install().is_some() || driver.flavor.is_some() {
        Err(Unsupported::DriverOnSlice)
    } else if driver.profiling == Some(true) && !slice.profiling {
        Err(Unsupported::ProfilingOnSlice)
    } else if gpus > 1 && !slice.several {
        Err(Unsupported::SeveralSlices(slice.type_name.clone()))
    } else {
        Ok(())
    }
}
