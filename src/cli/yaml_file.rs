//! Files that people write by hand, in YAML or JSON.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::host::files::{self, cannot};
use crate::text::listed;

const LARGEST: u64 = 1 << 20;

/// A field that is not known is an error, since it is most likely mistyped.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(read_value(path)?, path)
}

pub fn read_value(path: &Path) -> Result<Value> {
    let text = files::read_text_up_to(path, LARGEST)?;
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple(&text).context(cannot("read", path))?;
    if documents.len() > 1 {
        return Err(Error::new(format!(
            "{} has {} documents",
            path.display(),
            documents.len()
        ))
        .hint("give a file with one"));
    }
    Ok(documents.pop().unwrap_or_default())
}

pub fn parse<T: DeserializeOwned>(value: Value, path: &Path) -> Result<T> {
    let reference = "docs/api.md has each field and its form";
    let mut unknown = Vec::new();
    let mut note = |field: serde_ignored::Path| unknown.push(field.to_string().replace("?.", ""));
    let parsed =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
    let parsed =
        parsed.map_err(|error| Error::caused(cannot("read", path), error).hint(reference))?;
    if unknown.is_empty() {
        return Ok(parsed);
    }
    Err(Error::new(format!(
        "{} has what glovebox does not know: {}",
        path.display(),
        listed(unknown)
    ))
    .hint(reference))
}
