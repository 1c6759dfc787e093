//! Making `ssh NAME.glovebox` work, with one line in a file that is the user's.

use std::fs;
use std::path::{Path, PathBuf};

use super::identities;
use super::ssh::{self, HOST_SUFFIX, Route, identity_option, quoted};
use crate::error::{Error, Result};
use crate::host::dirs::Dirs;
use crate::host::files::{self, cannot};

fn identities_file(dirs: &Dirs) -> PathBuf {
    dirs.ssh().join("identities")
}

/// A file of its own, so that a key first used later works without running `ssh-config` again.
pub(super) fn write_identities(dirs: &Dirs) -> Result<()> {
    let lines = identities::private_keys(dirs)
        .into_iter()
        .filter_map(|key| identity_option(&key).ok());
    files::replace(
        &identities_file(dirs),
        lines.map(|line| line + "\n").collect::<String>(),
    )
}

/// Writes our entry and includes it from `user_config`. Returns whether that file changed.
pub async fn install(dirs: &Dirs, route: &Route, user_config: &Path) -> Result<bool> {
    let _lock = ssh::lock(dirs).await?;
    let mut options = route.options()?;
    options.push(include_line(&identities_file(dirs))?);
    let ours = dirs.ssh().join("config");
    write_identities(dirs)?;
    let entry = format!(
        "# `glovebox ssh-config` rewrites this file.\nHost *{HOST_SUFFIX}\n    {}\n",
        options.join("\n    ")
    );
    files::replace(&ours, entry)?;

    let line = include_line(&ours)?;
    include(user_config, &line).map_err(|error| {
        error.hint(format!(
            "add this as the first line of {}:\n{line}",
            user_config.display()
        ))
    })
}

fn include_line(file: &Path) -> Result<String> {
    // The path is a glob pattern there.
    let literal = |c: char| {
        if "*?[".contains(c) {
            format!("[{c}]")
        } else {
            c.to_string()
        }
    };
    Ok(format!(
        "Include {}",
        quoted(file)?.chars().map(literal).collect::<String>()
    ))
}

fn include(config: &Path, line: &str) -> Result<bool> {
    let target = follow_links(config);
    let Some(new) = with_line_on_top(&files::read(&target)?.unwrap_or_default(), line) else {
        return Ok(false);
    };
    // Replacing a file takes only its directory's permission, and root needs none; the mode is still a wish.
    if target
        .metadata()
        .is_ok_and(|file| file.permissions().readonly())
    {
        return Err(Error::new(format!(
            "{}: it is read-only",
            cannot("change", config)
        )));
    }
    target.parent().map(files::private_dir).transpose()?;
    files::replace(&target, new).map(|()| true)
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    std::iter::successors(Some(path.to_owned()), next)
        .take(40)
        .last()
        .unwrap_or_default()
}

/// `None` if `line` is already above every `Host` and `Match`. Anywhere else it is moved up.
fn with_line_on_top(config: &[u8], line: &str) -> Option<Vec<u8>> {
    let lines = || config.split_inclusive(|&byte| byte == b'\n');
    let is_ours = |other: &[u8]| other.trim_ascii() == line.as_bytes();
    let opens_a_block = |other: &[u8]| {
        let keyword = other
            .trim_ascii()
            .split(|byte| b" \t=".contains(byte))
            .next()
            .unwrap_or_default();
        keyword.eq_ignore_ascii_case(b"host") || keyword.eq_ignore_ascii_case(b"match")
    };
    if lines()
        .take_while(|other| !opens_a_block(other))
        .any(is_ours)
    {
        return None;
    }
    Some(
        [line.as_bytes(), b"\n"]
            .into_iter()
            .chain(lines().filter(|other| !is_ours(other)))
            .flatten()
            .copied()
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parser_tests::text_with;

    #[test]
    fn the_line_goes_above_every_block_and_all_else_is_kept() {
        let added = |config: &[u8]| with_line_on_top(config, "Include x");
        assert_eq!(added(b""), Some(b"Include x\n".into()));
        assert_eq!(
            added(b"# \xff\r\nHost *\r\n  User bob"),
            Some(b"Include x\n# \xff\r\nHost *\r\n  User bob".into())
        );
        assert_eq!(
            added(b"host=*\n  Include x\n  User bob\n"),
            Some(b"Include x\nhost=*\n  User bob\n".into())
        );
        assert_eq!(added(b"HostName y\nInclude x\nHost *\n"), None);
    }

    proptest::proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn adding_the_line_keeps_every_byte_and_is_done_once(config in text_with(&["Host *", "\n", "\r\n", "Match ", "=", " "])) {
            let added = with_line_on_top(config.as_bytes(), "Include ours").unwrap();
            assert!(added.ends_with(config.as_bytes()) && with_line_on_top(&added, "Include ours").is_none());
        }
    }
}
