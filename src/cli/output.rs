//! Results on stdout: tables for people, API objects for programs.

use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::{Value, json};

use super::target::aimed;
use super::terminal::{print, print_line};
use crate::error::{Context, Result};
use crate::text::printable;

#[derive(Clone, Copy, clap::ValueEnum)]
enum OutputFormat {
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// Print the result for a program to read
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<OutputFormat>,
}

impl Output {
    pub fn is_for_people(&self) -> bool {
        self.output.is_none()
    }

    /// Prints `object` if a format was asked for, and otherwise `text`.
    pub fn print(&self, object: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self.output {
            Some(OutputFormat::Json) => print_line(format!("{:#}", as_kubectl_shows(object)?)),
            Some(OutputFormat::Yaml) => print(yaml(&as_kubectl_shows(object)?)?),
            None => Some(aimed(&text()))
                .filter(|text| !text.is_empty())
                .into_iter()
                .for_each(print_line),
        }
        Ok(())
    }
}

fn as_kubectl_shows(object: &impl Serialize) -> Result<Value> {
    fn tidy(value: &mut Value) {
        if let Some(Value::Object(metadata)) = value.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        if let Some(Value::Array(items)) = value.get_mut("items") {
            items.iter_mut().for_each(tidy);
        }
    }
    let mut value = serde_json::to_value(object).context("cannot write JSON")?;
    tidy(&mut value);
    Ok(value)
}

pub fn yaml(object: &impl Serialize) -> Result<String> {
    serde_saphyr::to_string(object).context("cannot write YAML")
}

/// As kubectl wraps several objects.
pub fn list(items: &[impl Serialize]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(
        rows.into_iter()
            .map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()),
    );
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

pub fn header(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}
