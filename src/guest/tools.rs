//! The tools that `--with` knows by name.

use serde::Serialize;

use crate::api::CatalogTool;
use crate::error::Result;
use crate::policy::catalog;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Tool {
    name: String,
    built_in: Option<String>,
    packages: Vec<String>,
    script: String,
}

pub fn find(name: &str, entries: &[CatalogTool]) -> Result<Tool> {
    let tool = Tool {
        name: name.into(),
        ..Tool::default()
    };
    Ok(match catalog::tool(name, entries)?.cloned() {
        Some(CatalogTool {
            packages, script, ..
        }) => Tool {
            packages,
            script,
            ..tool
        },
        None => Tool {
            built_in: Some(name.replace('-', "_")),
            ..tool
        },
    })
}
