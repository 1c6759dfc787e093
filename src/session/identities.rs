//! The user's SSH keys: the public ones to send, and where the private ones are. Those are never sent.

use std::path::{Path, PathBuf};

use super::ssh::Offer;
use super::ssh_settings::SshSettings;
use crate::error::{Error, Result};
use crate::guest::keys::KeyPair;
use crate::host::dirs::{Dirs, dot_ssh};
use crate::host::download::fingerprint;
use crate::host::files;
use crate::host::progress::Reporter;
use crate::model::ssh_key::{KeyError, identity, parse_public_keys};

/// The most that a Sandbox takes.
const MOST_KEYS: usize = 32;
const LARGEST_KEY_FILE: u64 = 1 << 20;
/// Lists the `.pub` files outside `~/.ssh` that sandboxes were made with.
const REMEMBERED: &str = "key-files.json";

/// The keys in `files`, or else those that `ssh` has for the sandbox `name`: its agent's, those that its
/// configuration names, those in `~/.ssh` and the one of our own making.
pub async fn public_keys(dirs: &Dirs, name: &str, files: &[PathBuf]) -> Result<Vec<String>> {
    let mut keys = read_key_files(files)?;
    if files.is_empty() {
        let settings = SshSettings::for_sandbox(name).await;
        keys.extend(settings.agent_keys().await);
        let found = settings
            .public_key_files()
            .into_iter()
            .chain(usual_key_files(dirs));
        keys.extend(found.flat_map(|file| read_key_file(&file).unwrap_or_default()));
    }
    let mut seen = std::collections::BTreeSet::new();
    keys.retain(|key| seen.insert(identity(key).to_owned()));
    if keys.len() > MOST_KEYS {
        return Err(Error::new(format!(
            "a sandbox takes up to {MOST_KEYS} keys, not {}",
            keys.len()
        ))
        .hint("choose some with --ssh-key"));
    }
    Ok(keys)
}

pub fn read_key_files(files: &[PathBuf]) -> Result<Vec<String>> {
    Ok(files
        .iter()
        .map(|file| read_key_file(file))
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// Makes a key pair for a user who has none, and returns its public half.
pub async fn generate(dirs: &Dirs, sink: &Reporter) -> Result<Vec<String>> {
    let _lock = super::ssh::lock(dirs).await?;
    let public = own_key(dirs);
    if !public.exists() {
        let pair = KeyPair::generate()?;
        let private = public.with_extension("");
        files::replace(&private, pair.private)?;
        files::replace(&public, pair.public + "\n")?;
        sink.step(&format!(
            "you have no SSH key, so one was made: {}",
            private.display()
        ));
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

/// Those of the user's keys that a sandbox has `authorized`.
pub async fn offer(dirs: &Dirs, name: &str, authorized: &[String]) -> Result<Offer> {
    let is_authorized = |key: &String| {
        authorized
            .iter()
            .any(|wanted| identity(wanted) == identity(key))
    };
    let settings = SshSettings::for_sandbox(name).await;
    let mut offered = Vec::new();
    for key in settings
        .agent_keys()
        .await
        .into_iter()
        .filter(is_authorized)
    {
        let file = dirs
            .ssh()
            .join(format!("agent-{}.pub", fingerprint(identity(&key))));
        if !file.exists() {
            files::private_dir(&dirs.ssh())?;
            files::replace(&file, key + "\n")?;
        }
        offered.push(file);
    }
    let agent_has_one = !offered.is_empty();
    let known = known_key_files(dirs).chain(settings.public_key_files());
    let matching = known.filter(|file| {
        read_key_file(file)
            .unwrap_or_default()
            .iter()
            .any(is_authorized)
    });
    offered.extend(matching.filter_map(|file| private_half(&file)));
    Ok(Offer {
        exclusive: !agent_has_one && !offered.is_empty(),
        files: offered,
    })
}

/// The private key files that we know of.
pub fn private_keys(dirs: &Dirs) -> Vec<PathBuf> {
    known_key_files(dirs)
        .filter_map(|file| private_half(&file))
        .collect()
}

fn known_key_files(dirs: &Dirs) -> impl Iterator<Item = PathBuf> {
    remembered(dirs).into_iter().chain(usual_key_files(dirs))
}

fn own_key(dirs: &Dirs) -> PathBuf {
    dirs.ssh().join("id_ed25519.pub")
}

fn remembered(dirs: &Dirs) -> Vec<PathBuf> {
    files::read_json(&dirs.ssh().join(REMEMBERED))
        .ok()
        .flatten()
        .unwrap_or_default()
}

/// Only with their private half: a lone `.pub` in `~/.ssh` may be a colleague's.
fn usual_key_files(dirs: &Dirs) -> Vec<PathBuf> {
    let in_dot_ssh = dot_ssh()
        .ok()
        .and_then(|dir| std::fs::read_dir(dir).ok())
        .into_iter()
        .flatten()
        .flatten();
    let mut found: Vec<_> = in_dot_ssh.map(|entry| entry.path()).collect();
    found.sort();
    found.push(own_key(dirs));
    found.retain(|file| private_half(file).is_some());
    found
}

fn private_half(public: &Path) -> Option<PathBuf> {
    Some(public.with_extension("")).filter(|private| {
        public.extension().is_some_and(|ending| ending == "pub") && private.is_file()
    })
}

fn read_key_file(file: &Path) -> Result<Vec<String>> {
    let unusable = |why: String| {
        Error::new(format!(
            "cannot use {} as an SSH key: {why}",
            file.display()
        ))
    };

    let text = files::read_text_up_to(file, LARGEST_KEY_FILE)
        .map_err(|error| error.hint("give a public key, such as ~/.ssh/id_ed25519.pub"))?;
    parse_public_keys(&text).map_err(|error| {
        unusable(error.to_string()).hint(match error {
            KeyError::Private => {
                format!(
                    "give its public half, usually {}.pub; nothing was sent",
                    file.display()
                )
            }
            KeyError::Authority(_) => "remove that line, or give the public keys themselves".into(),
            KeyError::Options(_) => "remove the options, if that key may have root there".into(),
            KeyError::Unreadable(_) | KeyError::Empty => {
                "give a file whose lines start like `ssh-ed25519 AAAA`".into()
            }
        })
    })
}
