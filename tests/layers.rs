//! The layout that docs/architecture.md draws, held against the source.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may name only those after it.
const LAYERS: [&str; 22] = [
    "cli",
    "web",
    "client",
    "local",
    "controller",
    "doctor",
    "agent",
    "session",
    "simulation",
    "runtime",
    "guest",
    "image",
    "gpu",
    "k8s",
    "policy",
    "plan",
    "model",
    "api",
    "host",
    "text",
    "sync",
    "error",
];
const NO_LAYER: [&str; 3] = ["lib", "main", "parser_tests"];

struct Source {
    path: PathBuf,
    layer: String,
    /// Without its comments and its tests.
    code: String,
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Vec::new();
    for file in files(&root) {
        let path = file.strip_prefix(&root).unwrap().to_owned();
        let layer = path
            .with_extension("")
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        let is_rust = path.extension().is_some_and(|extension| extension == "rs");
        if !is_rust || path.to_str().unwrap().contains("tests") || NO_LAYER.contains(&&*layer) {
            continue;
        }
        let text = fs::read_to_string(file).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let code = lines
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect::<Vec<_>>()
            .join("\n");
        sources.push(Source { path, layer, code });
    }
    assert!(sources.len() > LAYERS.len());
    sources
}

fn height(layer: &str) -> usize {
    let index = LAYERS.iter().rev().position(|known| *known == layer);
    index.unwrap_or_else(|| panic!("{layer} has no place among the layers"))
}

fn those_with(words: &[&str], may: impl Fn(&Source) -> bool) -> Vec<String> {
    let sources = sources();
    let others = sources.iter().filter(|source| !may(source));
    let found = others.flat_map(|source| {
        words
            .iter()
            .filter(|word| source.code.contains(*word))
            .map(|word| format!("{}: {word}", source.path.display()))
    });
    found.collect()
}

#[test]
fn each_layer_names_only_those_below_it() {
    let mut upward = Vec::new();
    for source in sources() {
        for rest in source.code.split("crate::").skip(1) {
            let path = rest.split(';').next().unwrap();
            // As in `use crate::{guest, image};`.
            let group = path
                .strip_prefix('{')
                .map_or(vec![path], |group| group.split(',').collect());
            for named in group.iter().filter_map(|path| {
                path.trim()
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
            }) {
                if height(named) > height(&source.layer) {
                    upward.push(format!("{} names {named}", source.path.display()));
                }
            }
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn only_the_command_line_writes_to_the_terminal() {
    let writing = [
        "print!(",
        "println!(",
        "dbg!(",
        "io::stdout()",
        "io::stderr()",
        "ProgressBar",
    ];
    // That file only asks whether there is a terminal.
    let found = those_with(&writing, |source| {
        source.layer == "cli" || source.path == Path::new("host/process.rs")
    });
    assert_eq!(found, [""; 0]);
}

#[test]
fn the_rules_do_no_io_read_no_clock_and_name_no_flag() {
    let words = ["Api<", "Api::", ".await", "::now()", "std::fs", " --"];
    assert_eq!(
        those_with(&words, |source| !["policy", "plan"]
            .contains(&&*source.layer)),
        [""; 0]
    );
}

#[test]
fn the_rules_and_the_controller_ask_what_a_runtime_can_do_and_never_which_it_is() {
    let may = |source: &Source| {
        !["policy", "controller", "client", "cli", "session"].contains(&&*source.layer)
    };
    assert_eq!(those_with(&["RuntimeKind::"], may), [""; 0]);
}
