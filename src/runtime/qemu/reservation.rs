//! What a request will boot from, set aside when it is made, so that a lease needs nothing from the cache.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;

use crate::api::Phase;
use crate::error::Result;
use crate::host::dirs::Dirs;
use crate::host::files;
use crate::host::process::unique_id;
use crate::image::{LocalImage, LocalKernel};
use crate::model::Sandbox;

/// On a Sandbox: the name of its reservation's directory.
const ANNOTATION: &str = "glovebox.dev/reservation";
/// A reservation is made before its Sandbox.
const UNCLAIMED_FOR: Duration = Duration::from_secs(120);

/// The files that a guest boots from. A part is `None` where it needs none, or none anew.
#[derive(Clone, Debug, Default)]
pub struct BootFiles {
    pub image: Option<LocalImage>,
    /// One that boots in place of the image's own.
    pub kernel: Option<LocalKernel>,
}

fn all(dirs: &Dirs) -> PathBuf {
    dirs.state.join("reservations")
}

fn dir_of(dirs: &Dirs, sandbox: &Sandbox) -> Option<PathBuf> {
    let id = sandbox
        .annotations()
        .get(ANNOTATION)
        .filter(|id| !id.is_empty() && hex::decode(id).is_ok())?;
    Some(all(dirs).join(id))
}

/// Named after its reference, which the owner can still change.
fn kernel_dir(dir: &Path, reference: &str) -> PathBuf {
    dir.join(crate::host::download::fingerprint(reference))
}

pub fn make(
    dirs: &Dirs,
    sandbox: &mut Sandbox,
    boot: &BootFiles,
    kernel: Option<&str>,
) -> Result<()> {
    let id = unique_id();
    let dir = all(dirs).join(&id);
    if let Some(image) = &boot.image {
        image.linked_into(&dir)?;
    }
    if let Some((files, reference)) = boot.kernel.as_ref().zip(kernel) {
        files.linked_into(&kernel_dir(&dir, reference))?;
    }
    sandbox.annotations_mut().insert(ANNOTATION.into(), id);
    Ok(())
}

pub fn find(dirs: &Dirs, sandbox: &Sandbox, kernel: Option<&str>) -> BootFiles {
    let Some(dir) = dir_of(dirs, sandbox) else {
        return BootFiles::default();
    };
    BootFiles {
        image: LocalImage::in_dir(&dir),
        kernel: kernel.and_then(|reference| LocalKernel::in_dir(&kernel_dir(&dir, reference))),
    }
}

pub fn remove(dirs: &Dirs, sandbox: &Sandbox) -> Result<()> {
    dir_of(dirs, sandbox).map_or(Ok(()), |dir| files::remove(&dir))
}

/// Removes those of requests that were withdrawn or refused.
pub fn sweep(dirs: &Dirs, sandboxes: &[Arc<Sandbox>]) -> Result<()> {
    let waiting = sandboxes
        .iter()
        .filter(|sandbox| sandbox.phase() <= Some(Phase::Starting));
    let claimed: BTreeSet<_> = waiting
        .filter_map(|sandbox| dir_of(dirs, sandbox))
        .collect();
    for entry in all(dirs).read_dir().into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .ok()
            .and_then(|dir| dir.modified().ok()?.elapsed().ok());
        if age > Some(UNCLAIMED_FOR) && !claimed.contains(&entry.path()) {
            files::remove(&entry.path())?;
        }
    }
    Ok(())
}
