//! Swapping the user's own modules, or NVIDIA's installer, into a running guest.

use std::path::{Path, PathBuf};

use super::guest_session::GuestSession;
use super::transfer::{self, Location, Parcel};
use crate::error::{Context, Error, Result};
use crate::guest::scripts::{MODULES, UPLOADS};
use crate::text::printable;

/// What to send, and where all of it is in the guest then.
pub fn pack(locations: &[Location]) -> Result<(Parcel, Vec<String>)> {
    if locations.len() > 1
        && locations
            .iter()
            .any(|location| location.has_extension("run"))
    {
        return Err(
            Error::new("an installer goes alone").hint("give one .run file, or only modules")
        );
    }
    let is_wanted = |path: &Path| {
        path.is_file()
            && [".ko", ".ko.xz", ".ko.zst", ".ko.gz"]
                .iter()
                .any(|ending| path.to_string_lossy().ends_with(ending))
    };
    let mut parcel = Parcel::default();
    let mut paths = Vec::new();
    for (index, location) in locations.iter().enumerate() {
        match location {
            Location::Guest(path) => paths.push(path.clone()),
            Location::Here(path) => {
                let name = PathBuf::from(index.to_string())
                    .join(path.file_name().unwrap_or("modules".as_ref()));
                let mut own = Parcel::default();
                own.add_if(path, &name, &|file| {
                    is_wanted(file) || location.has_extension("run")
                })?;
                if own.is_empty() {
                    return Err(
                        Error::new(format!("{} holds no built module", path.display()))
                            .hint("give .ko files or a .run installer; run make first"),
                    );
                }
                parcel.append(own);
                paths.push(format!("{UPLOADS}/{}", name.display()));
            }
        }
    }
    Ok((parcel, paths))
}

/// Returns the name and version of each.
pub async fn load(
    session: &GuestSession<'_>,
    parcel: Parcel,
    paths: &[String],
) -> Result<Vec<String>> {
    let failed = format!("cannot load that in {}", session.name());
    session.until_set_up().await?;
    if !parcel.is_empty() {
        parcel.check_fits(
            session
                .as_root(MODULES, &["prepare"], |_, _| {})
                .await
                .context(&failed)?
                .get("free"),
        )?;
        transfer::send(session, parcel, UPLOADS, true).await?;
    }
    let tell = session.narrator();
    let arguments: Vec<_> = ["load"]
        .into_iter()
        .chain(paths.iter().map(String::as_str))
        .collect();
    let said = session
        .as_root(MODULES, &arguments, tell)
        .await
        .context(failed)?;
    Ok(said
        .all("loaded")
        .map(|module| printable(module.trim()))
        .collect())
}
