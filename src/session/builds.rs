//! The kernels and modules that were given to a sandbox from this machine, whose files have a trace's lines.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::transfer::Location;
use crate::api::{ObjectKey, Time};
use crate::error::Result;
use crate::host::dirs::Dirs;
use crate::host::download::fingerprint;
use crate::host::files;
use crate::model::Lease;

const MOST_KEPT: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Build {
    /// A tree, a directory of modules, or a file.
    pub location: Location,
    /// `None` of one that the user vouches for.
    pub given_at: Option<Time>,
    /// That of the lease that it was given to, and `None` likewise.
    pub lease_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    sandbox: String,
    build: Build,
}

/// Those of one name in one cluster.
pub struct Builds {
    file: PathBuf,
    sandbox: String,
}

impl Builds {
    pub fn of(dirs: &Dirs, cluster: &str, sandbox: &ObjectKey) -> Self {
        Self {
            file: dirs.state.join("builds.json"),
            sandbox: fingerprint(format!("{cluster} {sandbox}")),
        }
    }

    pub fn remember(&self, lease: &Lease, locations: &[Location]) -> Result<()> {
        let mut entries = self.entries();
        entries.extend(locations.iter().map(|location| Entry {
            sandbox: self.sandbox.clone(),
            build: Build {
                location: match location {
                    Location::Here(path) => {
                        Location::Here(path.canonicalize().unwrap_or(path.clone()))
                    }
                    Location::Guest(_) => location.clone(),
                },
                given_at: Some(Time::now()),
                lease_id: Some(lease.id.clone()),
            },
        }));
        self.file.parent().map(files::private_dir).transpose()?;
        files::write_json(
            &self.file,
            &&entries[entries.len().saturating_sub(MOST_KEPT)..],
        )
    }

    /// The latest first, and each place once.
    pub fn before(&self, time: Time) -> Vec<Build> {
        let mut builds: Vec<Build> = Vec::new();
        for Entry { sandbox, build } in self.entries().into_iter().rev() {
            let is_known = builds.iter().any(|later| later.location == build.location);
            if sandbox == self.sandbox && build.given_at <= Some(time) && !is_known {
                builds.push(build);
            }
        }
        builds
    }

    /// A trace is worth showing without its lines, so a damaged file counts as none.
    fn entries(&self) -> Vec<Entry> {
        files::read_json(&self.file)
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}
