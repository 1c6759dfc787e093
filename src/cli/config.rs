//! A person's own defaults.

use std::path::PathBuf;

use serde::Deserialize;

use super::yaml_file;
use crate::api::Preset;
use crate::client::request::Request;
use crate::error::{Context, Result};
use crate::host::dirs;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Config {
    template: Option<String>,
    ssh_key_files: Vec<PathBuf>,
    spec: Preset,
}

impl Config {
    pub fn read() -> Result<Self> {
        let path = dirs::config_file()?;
        if !path.exists() {
            return Ok(Self::default());
        }
        let mut config = yaml_file::read::<Option<Self>>(&path)?.unwrap_or_default();
        for file in &mut config.ssh_key_files {
            *file = match file.strip_prefix("~") {
                Ok(in_home) => etcetera::home_dir()
                    .context("cannot find your home directory")?
                    .join(in_home),
                Err(_) => path.with_file_name(&file),
            };
        }
        Ok(config)
    }

    /// What is asked for when nothing else is said.
    pub fn request(&self) -> Request {
        Request {
            template: self.template.clone(),
            defaults: self.spec.clone(),
            ..Request::default()
        }
    }

    pub fn key_files(&self, given: &[PathBuf]) -> Vec<PathBuf> {
        if given.is_empty() {
            &self.ssh_key_files
        } else {
            given
        }
        .to_vec()
    }
}
