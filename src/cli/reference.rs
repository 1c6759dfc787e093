//! The generated files, and the test that they have not drifted. `make generate` rewrites them.

use std::fmt::Write;

use clap_markdown::MarkdownOptions;
use serde_json::Value;

use super::Cli;
use super::output::yaml;

fn check(path: &str, generated: &str) {
    let file = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("GENERATE").is_some() {
        std::fs::write(&file, generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).is_ok_and(|stored| stored == generated),
        "{path} is out of date; run `make generate`"
    );
}

fn cell(text: &str) -> String {
    text.replace('|', "\\|").replace('\n', " ")
}

fn describe_fields(page: &mut String, path: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (inner, brackets) = if field["type"] == "array" {
            (&field["items"], "[]")
        } else {
            (field, "")
        };
        let mut kind = inner["type"].as_str().unwrap().to_owned();
        if let Some(values) = inner["enum"].as_array() {
            kind = values
                .iter()
                .filter_map(Value::as_str)
                .collect::<Vec<_>>()
                .join(", ");
        }
        let default = field
            .get("default")
            .filter(|default| !default.is_object())
            .map(|default| format!("`{default}`"));
        let most = |schema: &Value, key, unit| Some(format!("{}{unit}", schema[key].as_f64()?));
        let limits = [
            most(field, "maxItems", " items"),
            most(inner, "maxLength", " characters"),
            most(inner, "maximum", ""),
        ];
        let meaning = field["description"]
            .as_str()
            .unwrap_or_else(|| panic!("{path}{name} has no doc comment"));
        writeln!(
            page,
            "| `{path}{name}{brackets}` | {kind} | {} | {} | {} |",
            default.unwrap_or_default(),
            crate::text::listed(limits.into_iter().flatten()),
            cell(meaning)
        )
        .unwrap();
        // Kubernetes documents its own types.
        if !["conditions", "tolerations", "egress"].contains(&name.as_str()) {
            describe_fields(page, &format!("{path}{name}{brackets}."), inner);
        }
    }
}

#[test]
fn the_command_reference_is_current() {
    let options = MarkdownOptions::new().show_footer(false);
    let generated = clap_markdown::help_markdown_custom::<Cli>(&options);
    // Its own title and first sentence give way to ours.
    let commands = generated[generated.find("* [").unwrap()..].trim_end();
    let page = format!(
        "# Commands\n\nGenerated from `--help` by `make generate`. Results go to stdout, and progress and errors to stderr. The exit \
         status is 0, 1 for a failure, or 2 for a mistake in usage; `ssh`, `run` and `proxy` use 255 for a failure.\n\n{commands}\n",
    );
    check("docs/cli.md", &page);
}

#[test]
fn the_crds_and_their_reference_are_current() {
    let mut page = String::from(
        "# API: glovebox.dev/v1alpha1\n\nGenerated from `src/api` by `make generate`. A length of time is a string such as `90s`, \
         `1h30m` or `2d`; a size is one such as `512Mi`, `64Gi` or `1Ti`; a time is in RFC 3339.\n",
    );
    for crd in crate::api::crds() {
        check(
            &format!("crds/{}.yaml", crd.spec.names.plural),
            &yaml(&crd).unwrap(),
        );
        let schema =
            serde_json::to_value(&crd.spec.versions[0].schema).unwrap()["openAPIV3Schema"].take();
        let kind = crd.spec.names.kind;
        let about = schema["description"].as_str().unwrap();
        let scope = crd.spec.scope;
        writeln!(page, "\n## {kind}\n\n{about} Scope: {scope}.\n\n| Field | Type | Default | At most | Meaning |\n|---|---|---|---|---|").unwrap();
        for part in ["spec", "status"] {
            describe_fields(&mut page, &format!("{part}."), &schema["properties"][part]);
        }
    }
    check("docs/api.md", &page);
}
