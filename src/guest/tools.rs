//! The tools that `--with` knows by name.

use serde::Serialize;

use crate::api::CatalogTool;
use crate::error::{Error, Result};
use crate::text::listed;

/// Each is the function `install_NAME` of `scripts/packages.sh`.
const BUILT_IN: [&str; 4] = ["cuda", "nsight", "docker", "kernel-dev"];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Tool {
    name: String,
    built_in: Option<String>,
    packages: Vec<String>,
    script: String,
}

/// A pool's entry replaces a built-in one of its name.
pub fn find(name: &str, catalog: &[CatalogTool]) -> Result<Tool> {
    let tool = Tool {
        name: name.into(),
        ..Tool::default()
    };
    match catalog.iter().find(|entry| entry.name == name).cloned() {
        Some(CatalogTool {
            packages, script, ..
        }) => Ok(Tool {
            packages,
            script,
            ..tool
        }),
        None if BUILT_IN.contains(&name) => Ok(Tool {
            built_in: Some(name.replace('-', "_")),
            ..tool
        }),
        None => {
            let own = catalog
                .iter()
                .map(|entry| &*entry.name)
                .filter(|name| !BUILT_IN.contains(name));
            Err(
                Error::new(format!("there is no tool called {name}")).hint(format!(
                    "there are: {}",
                    listed(BUILT_IN.into_iter().chain(own))
                )),
            )
        }
    }
}
