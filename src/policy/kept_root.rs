//! Which root disk a lease boots, and whether its own may stay.

use super::storage;
use crate::api::{Booking, Image, KeptRoot, ObjectKey, SandboxPool, SandboxSpec, Workspace};
use crate::model::{Refusal, Unsupported};

/// Whether a request has asked that this root disk make way for a fresh one.
pub fn is_replaced(root: &KeptRoot, spec: &SandboxSpec) -> bool {
    let wanted = spec.workspace.as_ref();
    wanted.is_some_and(|wanted| wanted.replace_root.as_ref() == Some(&root.id))
}

/// The kept root disk that a request would boot.
pub fn to_boot<'a>(spec: &SandboxSpec, workspace: Option<&'a Workspace>) -> Option<&'a KeptRoot> {
    workspace?
        .root()
        .filter(|root| spec.keeps_root() && !is_replaced(root, spec))
}

/// A request that says nothing of image and size takes those of the kept disk.
pub fn check_suits(root: &KeptRoot, spec: &SandboxSpec) -> Result<(), Refusal> {
    let workspace = || spec.workspace.clone().unwrap_or_default().name;
    let other_image = spec
        .image
        .as_ref()
        .filter(|asked| !is_made_from(root, asked));
    if let Some(asked) = other_image {
        return Err(Refusal::RootOfAnotherImage {
            workspace: workspace(),
            has: root.image.to_string(),
            asked: asked.to_string(),
        });
    }
    match spec.disk {
        Some(asked) if asked > root.size => Err(Refusal::RootTooSmall {
            workspace: workspace(),
            has: root.size,
            asked,
        }),
        _ => Ok(()),
    }
}

/// A name counts, whatever its catalogue entry has become since.
fn is_made_from(root: &KeptRoot, asked: &Image) -> bool {
    match asked.name {
        Some(_) => asked.name == root.image.name,
        None => asked.reference == root.image.reference && asked.url == root.image.url,
    }
}

pub fn check_keepable(booking: &Booking) -> Result<(), Unsupported> {
    if !booking.runtime.capabilities().boots_disks {
        Err(Unsupported::KataRoot)
    } else if !booking.persistent_root {
        Err(Unsupported::KeepRoot)
    } else {
        Ok(())
    }
}

/// Whether a lease that is under way may keep the root disk that it has. `workspace` is among `all`.
pub fn check_switching_on<'a>(
    spec: &SandboxSpec,
    booking: &Booking,
    pool: Option<&SandboxPool>,
    workspace: Option<&Workspace>,
    all: impl Iterator<Item = &'a Workspace>,
) -> Result<(), Refusal> {
    check_keepable(booking)?;
    let workspace = workspace.ok_or(Refusal::RootNeedsWorkspace)?;
    let key = ObjectKey::of(workspace);
    if workspace
        .root()
        .is_some_and(|root| !is_replaced(root, spec))
    {
        return Err(Refusal::AnotherRootIsKept {
            workspace: key.name,
        });
    }
    let need = storage::Need {
        size: workspace.granted_size().unwrap_or(workspace.spec.size),
        root: booking.disk,
    };
    pool.map_or(Ok(()), |pool| {
        storage::check(pool, &spec.owner, &key, need, all)
    })
}
