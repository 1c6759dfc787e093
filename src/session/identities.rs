//! The user's SSH keys: the public ones to send, and where the private ones are. Those are never sent.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::error::{Error, Result};
use crate::guest::keys::{KeyError, KeyPair, has_options, identity, parse_public_keys};
use crate::host::dirs::{Dirs, dot_ssh};
use crate::host::files;
use crate::host::process;
use crate::host::terminal::note;

/// The most that a Sandbox takes.
const MOST_KEYS: usize = 32;
const LARGEST_KEY_FILE: u64 = 1 << 20;
/// Lists the `.pub` files outside `~/.ssh` that sandboxes were made with.
const REMEMBERED: &str = "key-files.json";

/// The keys in `files`, or else those of the SSH agent, of `~/.ssh` and of our own making.
pub async fn public_keys(dirs: &Dirs, files: &[PathBuf]) -> Result<Vec<String>> {
    let mut keys = read_key_files(files)?;
    if files.is_empty() {
        let mut ask_agent = Command::new("ssh-add");
        let from_agent =
            tokio::time::timeout(std::time::Duration::from_secs(5), process::output(ask_agent.arg("-L")))
                .await;
        // Line by line, since an agent lists certificates among its keys.
        for line in from_agent.ok().and_then(Result::ok).unwrap_or_default().lines() {
            keys.extend(parse_public_keys(line).unwrap_or_default());
        }
        keys.extend(usual_key_files(dirs).iter().flat_map(|file| read_key_file(file).unwrap_or_default()));
    }
    let mut seen = std::collections::BTreeSet::new();
    keys.retain(|key| seen.insert(identity(key).to_owned()));
    if keys.len() > MOST_KEYS {
        return Err(Error::new(format!("a sandbox takes up to {MOST_KEYS} keys, not {}", keys.len()))
            .hint("choose some with --ssh-key"));
    }
    Ok(keys)
}

pub fn read_key_files(files: &[PathBuf]) -> Result<Vec<String>> {
    Ok(files.iter().map(|file| read_key_file(file)).collect::<Result<Vec<_>>>()?.concat())
}

/// Makes a key pair for a user who has none, and returns its public half.
pub async fn generate(dirs: &Dirs) -> Result<Vec<String>> {
    let _lock = super::ssh::lock(dirs).await?;
    let public = own_key(dirs);
    if !public.exists() {
        let (pair, private) = (KeyPair::generate()?, public.with_extension(""));
        files::replace(&private, pair.private)?;
        files::replace(&public, pair.public + "\n")?;
        note(format!("you have no SSH key, so one was made: {}", private.display()));
    }
    read_key_file(&public)
}

/// Notes where keys came from, so that `ssh` finds their private halves.
pub async fn remember(dirs: &Dirs, key_files: &[PathBuf]) -> Result<()> {
    let _lock = super::ssh::lock(dirs).await?;
    let mut all = remembered(dirs);
    // Earlier ones stay even if they are missing now, as on a drive that is not mounted.
    let own = key_files.iter().filter(|file| private_half(file).is_some());
    all.extend(own.filter_map(|file| std::path::absolute(file).ok()));
    all.sort();
    all.dedup();
    files::write_json(&dirs.ssh().join(REMEMBERED), &all)?;
    super::ssh_config::write_identities(dirs)
}

/// The private key files that we know of, or only those of `wanted`.
pub fn private_keys(dirs: &Dirs, wanted: Option<&[String]>) -> Vec<PathBuf> {
    let is_wanted = |file: &PathBuf| {
        let held = read_key_file(file).unwrap_or_default();
        held.iter().any(|key| {
            wanted.is_none_or(|wanted| wanted.iter().any(|wanted| identity(wanted) == identity(key)))
        })
    };
    remembered(dirs)
        .into_iter()
        .chain(usual_key_files(dirs))
        .filter(is_wanted)
        .filter_map(|file| private_half(&file))
        .collect()
}

fn own_key(dirs: &Dirs) -> PathBuf {
    dirs.ssh().join("id_ed25519.pub")
}

fn remembered(dirs: &Dirs) -> Vec<PathBuf> {
    files::read_json(&dirs.ssh().join(REMEMBERED)).ok().flatten().unwrap_or_default()
}

/// Only with their private half: a lone `.pub` in `~/.ssh` may be a colleague's.
fn usual_key_files(dirs: &Dirs) -> Vec<PathBuf> {
    let in_dot_ssh =
        dot_ssh().ok().and_then(|dir| std::fs::read_dir(dir).ok()).into_iter().flatten().flatten();
    let mut found: Vec<_> = in_dot_ssh.map(|entry| entry.path()).collect();
    found.sort();
    found.push(own_key(dirs));
    found.retain(|file| private_half(file).is_some());
    found
}

fn private_half(public: &Path) -> Option<PathBuf> {
    Some(public.with_extension(""))
        .filter(|private| public.extension().is_some_and(|ending| ending == "pub") && private.is_file())
}

fn read_key_file(file: &Path) -> Result<Vec<String>> {
    let unusable = |why: String| Error::new(format!("cannot use {} as an SSH key: {why}", file.display()));

    let text = files::read_text_up_to(file, LARGEST_KEY_FILE)
        .map_err(|error| error.hint("give a public key, such as ~/.ssh/id_ed25519.pub"))?;
    if has_options(&text) {
        note(format!(
            "warning: the options in {} are left out, so its keys can log in freely",
            file.display()
        ));
    }
    parse_public_keys(&text).map_err(|error| {
        unusable(error.to_string()).hint(match error {
            KeyError::Private => {
                format!("give its public half, usually {}.pub; nothing was sent", file.display())
            }
            KeyError::Authority(_) => "remove that line, or give the public keys themselves".into(),
            KeyError::Unreadable(_) | KeyError::Empty => {
                "give a file whose lines start like `ssh-ed25519 AAAA`".into()
            }
        })
    })
}
