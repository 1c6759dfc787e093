//! The generated files, and the test that they have not drifted. `make generate` rewrites them.

use std::fmt::Write;

use clap::CommandFactory;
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

fn describe_command(page: &mut String, command: &mut clap::Command) {
    let is_root = command.get_name() == "glovebox";
    if is_root || !command.has_subcommands() {
        let about = command
            .get_long_about()
            .or(command.get_about())
            .unwrap()
            .to_string();
        let usage = command.render_usage().to_string().replace("Usage: ", "");
        writeln!(
            page,
            "\n## {}\n\n{about}\n\n```text\n{usage}\n```",
            command.get_bin_name().unwrap_or("glovebox")
        )
        .unwrap();
        let own = |argument: &&clap::Arg| {
            argument.is_global_set() == is_root
                && !["help", "version"].contains(&argument.get_id().as_str())
        };
        for (index, argument) in command.get_arguments().filter(own).enumerate() {
            let mut help = argument.get_help().unwrap().to_string();
            if argument.get_action().takes_values() {
                let values: Vec<_> = argument
                    .get_possible_values()
                    .iter()
                    .map(|value| value.get_name().to_owned())
                    .collect();
                help.extend((!values.is_empty()).then(|| format!(": {}", values.join(", "))));
                help.extend(
                    argument
                        .get_default_values()
                        .iter()
                        .map(|default| format!(" [default: {}]", default.display())),
                );
            }
            let short = argument
                .get_short()
                .map(|short| format!("-{short}, "))
                .unwrap_or_default();
            let head = if index == 0 {
                "\n| Argument | Meaning |\n|---|---|\n"
            } else {
                ""
            };
            writeln!(page, "{head}| `{short}{argument}` | {} |", cell(&help)).unwrap();
        }
    }
    for subcommand in command
        .get_subcommands_mut()
        .filter(|command| !command.is_hide_set() && command.get_name() != "help")
    {
        describe_command(page, subcommand);
    }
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
    let mut page = String::from(
        "# Commands\n\nGenerated from `--help` by `make generate`. Results go to stdout, and progress and errors to stderr. The exit \
         status is 0, 1 for a failure, or 2 for a mistake in usage; `ssh`, `run` and `proxy` use 255 for a failure.\n",
    );
    let mut command = Cli::command();
    command.build();
    describe_command(&mut page, &mut command);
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
