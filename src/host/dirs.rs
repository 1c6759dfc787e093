//! Where state and cached files live.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::error::{Context, Result};

#[derive(Clone, Debug)]
pub struct Dirs {
    /// What cannot be made again: `GLOVEBOX_HOME`.
    pub state: PathBuf,
    /// Images and programs: `GLOVEBOX_CACHE`.
    pub cache: PathBuf,
}

impl Dirs {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            state: dir("GLOVEBOX_HOME", |xdg| {
                xdg.state_dir().unwrap_or_else(|| xdg.data_dir())
            })?,
            cache: dir("GLOVEBOX_CACHE", Xdg::cache_dir)?,
        })
    }

    /// Under sudo, with the state where the calling user has it by default.
    pub async fn of_sudos_caller(&self) -> Option<Self> {
        let mut getent = tokio::process::Command::new("getent");
        let entry = super::process::output(getent.arg("passwd").arg(std::env::var_os("SUDO_UID")?))
            .await
            .ok()?;
        let home = PathBuf::from(entry.split(':').nth(5)?);
        Some(Self {
            state: home.join(".local/state/glovebox"),
            ..self.clone()
        })
    }

    /// The variables that lead another glovebox process here, whatever else its environment says.
    pub fn env(&self) -> [(&'static str, &PathBuf); 2] {
        [
            ("GLOVEBOX_HOME", &self.state),
            ("GLOVEBOX_CACHE", &self.cache),
        ]
    }

    pub fn plane(&self) -> PathBuf {
        self.state.join("plane")
    }

    pub fn guests(&self) -> PathBuf {
        self.state.join("guests")
    }

    /// Exists while this machine's guests are cut off from every network.
    pub fn offline_marker(&self) -> PathBuf {
        self.state.join("offline")
    }

    pub fn ssh(&self) -> PathBuf {
        self.state.join("ssh")
    }
}

/// Where a person's own defaults are, if they have any.
pub fn config_file() -> Result<PathBuf> {
    match std::env::var_os("GLOVEBOX_CONFIG").filter(|path| !path.is_empty()) {
        Some(path) => Ok(path.into()),
        None => Xdg::new()
            .map(|xdg| xdg.config_dir().join("glovebox/config.yaml"))
            .context("cannot find your home directory"),
    }
}

/// The user's `~/.ssh`.
pub fn dot_ssh() -> Result<PathBuf> {
    Ok(etcetera::home_dir()
        .context("cannot find your home directory")?
        .join(".ssh"))
}

fn dir(variable: &str, base: impl Fn(&Xdg) -> PathBuf) -> Result<PathBuf> {
    match std::env::var_os(variable).filter(|path| !path.is_empty()) {
        Some(path) => std::path::absolute(path).context(format!("cannot use {variable}")),
        None => Xdg::new()
            .map(|xdg| base(&xdg).join("glovebox"))
            .context("cannot find your home directory")
            .map_err(|error| error.hint(format!("set HOME or {variable}"))),
    }
}
