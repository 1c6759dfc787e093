//! Adding files and lines to a kernel's trace, with binutils, on the machine that has the build.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::builds::Build;
use super::guest_session::script_line;
use super::kernel::IMAGE_IN_TREE;
use super::ssh::Shell;
use super::transfer::Location;
use crate::error::{Error, Result};
use crate::host::process;
use crate::model::Crash;

/// Prints the first file called `$2` in `$1`, or beside a kernel image there, and when it was written.
const FIND: &str = r#"[ -e "$1" ] || exit 0
if [ "$2" = vmlinux ]; then
    for file in "$1" "$1/vmlinux" "$(dirname "$1")/vmlinux" "${1%"$3"}vmlinux" ''; do
        case ${file##*/} in vmlinux*) [ ! -f "$file" ] || break ;; esac
    done
else
    file=$(find -H "$1" -name "$2" -type f | head -n 1)
fi
[ -z "$file" ] || { date -r "$file" +%s && printf '%s' "$file"; }"#;

pub struct Symbolized {
    pub oops: String,
    /// Why a build that was given has not been used.
    pub failures: Vec<Error>,
}

/// "function+0x1a/0x50 [module]".
#[derive(Debug, PartialEq)]
struct Frame<'a> {
    function: &'a str,
    offset: u64,
    size: u64,
    module: Option<&'a str>,
    /// Whether it is where a call returns to, and so just after the line that matters.
    is_a_return: bool,
}

#[derive(Debug, PartialEq)]
struct Symbol<'a> {
    name: &'a str,
    section: &'a str,
    address: u64,
    size: u64,
}

/// `builds` are tried in order. Those in the guest take a `shell`.
pub async fn symbolize(crash: &Crash, builds: &[Build], shell: Option<&Shell>) -> Symbolized {
    let mut lines: Vec<String> = crash.oops.lines().map(Into::into).collect();
    let mut by_module = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (number, line) in crash.oops.lines().enumerate() {
        if let Some(frame) = frame_in(line) {
            by_module
                .entry(frame.module)
                .or_default()
                .insert(number, frame);
        }
    }
    let mut failures = Vec::new();
    for (module, frames) in by_module {
        let found = async {
            match object_file(module, crash, builds, shell).await? {
                Some(file) => file.places(&frames).await,
                None => Ok(BTreeMap::new()),
            }
        };
        match found.await {
            Ok(places) => places
                .into_iter()
                .for_each(|(number, place)| lines[number] += &format!("  {place}")),
            Err(error) => failures.push(error),
        }
    }
    Symbolized {
        oops: lines.into_iter().map(|line| line + "\n").collect(),
        failures,
    }
}

fn frame_in(line: &str) -> Option<Frame<'_>> {
    let (before, after) = line.split_once("+0x")?;
    let (offset, rest) = after.split_once("/0x")?;
    let mut rest = rest.split_whitespace();
    let size = u64::from_str_radix(rest.next()?, 16).ok()?;
    let module = rest
        .next()
        .and_then(|word| word.strip_prefix('['))
        .map(|name| name.trim_end_matches(']'));
    let is_a_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    module.is_none_or(is_a_name).then_some(Frame {
        function: before.rsplit([' ', ':']).next()?,
        offset: u64::from_str_radix(offset, 16).ok()?,
        size,
        module,
        is_a_return: !before.contains("RIP: "),
    })
}

/// The functions in what `objdump -t` prints, in order of their places.
fn functions_in(table: &str) -> Vec<Symbol<'_>> {
    let function = |line| {
        let (left, right) = str::split_once(line, '\t')?;
        let section = left.rsplit(' ').next()?;
        Some(Symbol {
            name: right.rsplit(' ').next()?,
            section,
            address: u64::from_str_radix(left.split(' ').next()?, 16).ok()?,
            size: u64::from_str_radix(right.split(' ').next()?, 16).ok()?,
        })
        .filter(|symbol| section.contains("text") && symbol.name != section)
    };
    let mut functions: Vec<_> = table.lines().filter_map(function).collect();
    functions.sort_by_key(|symbol| (symbol.section, symbol.address));
    functions
}

/// The one function of that name and size. A kernel counts the size up to the next symbol, or to its text's end.
fn function_of<'a>(frame: &Frame, functions: &'a [Symbol<'a>]) -> Option<&'a Symbol<'a>> {
    let fits = |&(index, symbol): &(usize, &Symbol)| {
        symbol.name == frame.function && {
            let next = functions[index..]
                .iter()
                .find(|next| next.section == symbol.section && next.address > symbol.address);
            symbol.size == frame.size
                || next.map_or(symbol.size < frame.size, |next| {
                    next.address - symbol.address == frame.size
                })
        }
    };
    match functions
        .iter()
        .enumerate()
        .filter(fits)
        .collect::<Vec<_>>()[..]
    {
        [(_, only)] => Some(only),
        _ => None,
    }
}

struct ObjectFile<'a> {
    path: String,
    /// `None`: it is on this machine.
    shell: Option<&'a Shell>,
    is_a_module: bool,
}

async fn run(shell: Option<&Shell>, script: &str, arguments: &[&str]) -> Result<String> {
    let mut command = match shell {
        Some(shell) => shell.scripted(&[]),
        None => {
            let mut sh = Command::new("sh");
            sh.arg("-c");
            sh
        }
    };
    process::output(
        command
            .arg(script_line(script, arguments))
            .stdin(Stdio::null()),
    )
    .await
}

async fn object_file<'a>(
    module: Option<&str>,
    crash: &Crash,
    builds: &[Build],
    shell: Option<&'a Shell>,
) -> Result<Option<ObjectFile<'a>>> {
    let name = module.map_or("vmlinux".into(), |name| {
        format!("{}.ko", name.replace('_', "[-_]"))
    });
    let mut other_kernel = None;
    // Nothing in an oops identifies a module's build, and a later lease may have the stock one.
    let may_be_it = |build: &&Build| {
        module.is_none()
            || build
                .lease_id
                .as_ref()
                .is_none_or(|id| *id == crash.lease_id)
    };
    for build in builds.iter().filter(may_be_it) {
        let (place, shell) = match &build.location {
            Location::Here(path) => (path.to_string_lossy(), None),
            Location::Guest(path) if shell.is_some() => (path.into(), shell),
            Location::Guest(_) => continue,
        };
        let found = run(shell, FIND, &[&place, &name, IMAGE_IN_TREE]).await?;
        let Some((written_at, path)) = found.split_once('\n') else {
            continue;
        };
        if build.given_at.is_some_and(|time| {
            written_at
                .parse()
                .is_ok_and(|written: i64| written > time.0)
        }) {
            return Err(Error::new(format!(
                "{path} has been built again since it was given"
            )));
        }
        if module.is_none() && !is_its_kernel(crash, path, shell).await {
            other_kernel
                .get_or_insert(Error::new(format!("{path} is not the kernel that crashed")));
            continue;
        }
        return Ok(Some(ObjectFile {
            path: path.into(),
            shell,
            is_a_module: module.is_some(),
        }));
    }
    other_kernel.map_or(Ok(None), Err)
}

/// By the release, and by the number that each build of a tree gets.
async fn is_its_kernel(crash: &Crash, vmlinux: &str, shell: Option<&Shell>) -> bool {
    let Some(release) = &crash.kernel else {
        return true;
    };
    let number = crash.oops.lines().find_map(|line| {
        line.split_once(" Comm: ")?
            .1
            .split_once(" #")?
            .1
            .split(' ')
            .next()
    });
    let number = number.map_or(String::new(), |number| format!(" #{number} "));
    let script = r#"export LC_ALL=C; grep -aF "$1" "$3" | grep -aqF "$2""#;
    run(
        shell,
        script,
        &[&format!("Linux version {release} "), &number, vmlinux],
    )
    .await
    .is_ok()
}

impl ObjectFile<'_> {
    async fn binutils(&self, command: &[&str]) -> Result<String> {
        let script = r#"command -v "$1" >/dev/null || { echo "$1 is missing; install binutils" >&2; exit 1; }; exec "$@""#;
        run(self.shell, script, command).await
    }

    /// Both go by the number of a frame's line.
    async fn places(&self, frames: &BTreeMap<usize, Frame<'_>>) -> Result<BTreeMap<usize, String>> {
        let table = self.binutils(&["objdump", "-t", &self.path]).await?;
        let functions = functions_in(&table);
        // A module's addresses count from the start of each section.
        let mut by_section = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (&number, frame) in frames {
            if let Some(function) = function_of(frame, &functions) {
                let offset = frame.offset.saturating_sub(frame.is_a_return.into());
                let address = format!("{:#x}", function.address.saturating_add(offset));
                let section = self.is_a_module.then_some(function.section);
                by_section
                    .entry(section)
                    .or_default()
                    .insert(number, address);
            }
        }
        let tree = Path::new(&self.path)
            .parent()
            .map(|dir| format!("{}/", dir.display()));
        let mut places = BTreeMap::new();
        for (section, addresses) in by_section {
            let mut command = vec!["addr2line", "-a", "-i", "-e", &self.path];
            command.extend(section.into_iter().flat_map(|section| ["-j", section]));
            command.extend(addresses.values().map(String::as_str));
            let answer = self.binutils(&command).await?;
            let found = addresses
                .keys()
                .copied()
                .zip(places_in(&answer, tree.as_deref().unwrap_or_default()));
            places.extend(found.filter(|(_, place)| !place.is_empty()));
        }
        if places.is_empty() {
            return Err(Error::new(format!(
                "{} has no debug information, or is of another build",
                self.path
            ))
            .hint("build it with CONFIG_DEBUG_INFO"));
        }
        Ok(places)
    }
}

/// For each address in what `addr2line -a -i` prints: its line, and those that it is inlined at.
fn places_in(answer: &str, tree: &str) -> Vec<String> {
    let mut places: Vec<Vec<&str>> = Vec::new();
    for line in answer.lines() {
        let place = line.split(" (discriminator").next().unwrap_or(line);
        match places.last_mut() {
            _ if line.starts_with("0x") => places.push(Vec::new()),
            Some(last) if !place.contains('?') => {
                last.push(place.trim_start_matches(tree).trim_start_matches("./"))
            }
            _ => {}
        }
    }
    places
        .iter()
        .map(|inlined| crate::text::printable(&inlined.join(", inlined at ")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Time;

    #[test]
    fn frames_are_read_as_the_kernel_prints_them() {
        let frame = frame_in("[  9.1] RIP: 0010:boom.cold+0x1a/0x50 [my_mod]").unwrap();
        assert_eq!(
            (frame.function, frame.offset, frame.size),
            ("boom.cold", 26, 80)
        );
        assert_eq!((frame.module, frame.is_a_return), (Some("my_mod"), false));
        let frame = frame_in("[  9.2]  ? vfs_write+0xc4/0x440").unwrap();
        assert_eq!(
            (frame.function, frame.module, frame.is_a_return),
            ("vfs_write", None, true)
        );
        assert_eq!(frame_in("f+0x1/0x2 [*]"), None);
    }

    #[tokio::test]
    async fn a_modules_frame_gets_its_line_unless_it_was_built_again_or_has_another_size() {
        let dir = tempfile::tempdir().unwrap();
        let source = "int first(void) { return 1; }\n\nint boom(int *p) { return *p; }\nint last(void) { return 2; }\n";
        std::fs::write(dir.path().join("my.c"), source).unwrap();
        let mut compile = Command::new("cc");
        compile
            .current_dir(&dir)
            .args(["-g", "-c", "my.c", "-o", "my-mod.ko"]);
        process::output(&mut compile).await.unwrap();
        let table = process::output(
            Command::new("objdump")
                .arg("-t")
                .arg(dir.path().join("my-mod.ko")),
        )
        .await
        .unwrap();
        let size = functions_in(&table)[1].size;
        let crash = Crash {
            id: String::new(),
            lease_id: "today".into(),
            at: Time::now(),
            kernel: None,
            headline: String::new(),
            oops: format!(
                "RIP: 0010:boom+0x4/{size:#x} [my_mod]\n boom+0x4/0x999 [my_mod]\n panic+0x1/0x2\n"
            ),
        };
        let given_at = |time| {
            [Build {
                location: Location::Here(dir.path().canonicalize().unwrap()),
                given_at: Some(time),
                lease_id: Some("today".into()),
            }]
        };
        let of_tomorrow = Crash {
            lease_id: "tomorrow".into(),
            ..crash.clone()
        };
        assert_eq!(
            symbolize(&of_tomorrow, &given_at(Time::now()), None)
                .await
                .oops,
            crash.oops
        );
        let found = symbolize(&crash, &given_at(Time::now()), None).await;
        assert_eq!(found.oops, crash.oops.replacen("]\n", "]  my.c:3\n", 1));
        let found = symbolize(&crash, &given_at(Time(0)), None).await;
        assert_eq!(found.oops, crash.oops);
        assert!(
            found.failures[0]
                .explain()
                .ends_with("has been built again since it was given")
        );
    }
}
