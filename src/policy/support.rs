//! Whether a runtime can give a request what it asks for.

use super::{kept_root, kernel};
use crate::api::{Booking, Image, PoolSpec, SandboxSpec, Size};
use crate::model::{Capabilities, KernelSource, Unsupported, hears_guests, images};

pub fn check(
    pool: &PoolSpec,
    spec: &SandboxSpec,
    booking: &Booking,
    memory: Size,
) -> Result<(), Unsupported> {
    let runtime = pool.runtime.capabilities();
    if spec.keeps_root() {
        kept_root::check_keepable(booking)?;
    }
    if spec.disk.is_some() && !booking.persistent_root {
        return Err(Unsupported::DiskSize);
    }
    if !spec.host_ports.is_empty() && !runtime.is_on_this_machine {
        return Err(Unsupported::HostPorts);
    }
    if spec.lease.auto_extend && !hears_guests(pool.runtime, Some(pool)) {
        return Err(Unsupported::KataAutoExtend);
    }
    check_image(runtime, booking)?;
    check_set_up(runtime, spec, &booking.image)?;
    if memory < runtime.least_memory {
        return Err(Unsupported::TooLittleMemory(runtime.least_memory));
    }
    match runtime.kernels {
        KernelSource::Any => kernel::external(spec, pool).map(drop),
        KernelSource::RuntimeClass => {
            kernel::runtime_class(spec, pool)?;
            kernel::allowed_arguments(spec, pool, booking).map(drop)
        }
    }
}

fn check_image(runtime: &Capabilities, booking: &Booking) -> Result<(), Unsupported> {
    let has_cdi = booking.persistent_root && !booking.own_importer;
    match &booking.image.url {
        _ if !runtime.boots_disks && booking.image.reference.is_none() => {
            Err(Unsupported::KataDisk)
        }
        _ if runtime.is_on_this_machine => Ok(()),
        Some(url) if url.starts_with("file:") => Err(Unsupported::LocalFile),
        Some(_) if !has_cdi => Err(Unsupported::UrlWithoutCdi),
        _ => Ok(()),
    }
}

fn check_set_up(
    runtime: &Capabilities,
    spec: &SandboxSpec,
    image: &Image,
) -> Result<(), Unsupported> {
    let driver = spec.driver.clone().unwrap_or_default();
    let changes_the_driver =
        driver.version.is_some() || driver.flavor.is_some() || !driver.module_options.is_empty();
    let is_mini = images::recipe_of(image) == Some(images::MINI);
    if changes_the_driver && !runtime.installs_drivers {
        Err(Unsupported::KataDriver)
    } else if let Some(what) = for_cloud_init(spec).filter(|_| !runtime.runs_cloud_init) {
        Err(Unsupported::KataSetup(what))
    } else if is_mini && spec.has_user_data() {
        Err(Unsupported::UserDataOnMini)
    } else if is_mini && driver.to_install().is_some() {
        Err(Unsupported::DriverOnMini)
    } else {
        Ok(())
    }
}

/// The first part of a request that takes cloud-init.
fn for_cloud_init(spec: &SandboxSpec) -> Option<&'static str> {
    if !spec.tools.is_empty() {
        Some("tools")
    } else if !spec.mounts.is_empty() {
        Some("mounts")
    } else {
        spec.has_user_data().then_some("user data")
    }
}
