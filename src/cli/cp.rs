use std::ffi::{OsStr, OsString};

use super::target::Target;
use crate::client::names::sandbox_name;
use crate::error::{Error, Result};
use crate::host::process;
use crate::session::ssh::SshProcess;

/// Copy files or directories to or from a sandbox
///
/// Write NAME:PATH for a path in a sandbox, or :PATH for one in your only one. It counts from your home there.
#[derive(clap::Args)]
pub struct Args {
    /// What to copy, and last where to
    #[arg(required = true, num_args = 2.., value_name = "PATH")]
    paths: Vec<OsString>,
    /// Keep the files' times and modes
    #[arg(long, short)]
    preserve: bool,
    /// Directories are copied whole without this too
    #[arg(long, short, short_alias = 'R')]
    recursive: bool,
}

#[derive(Debug, PartialEq)]
struct Remote<'a> {
    /// `None`: the user's only one.
    sandbox: Option<String>,
    path: &'a str,
}

/// As for scp, a colon after a slash is part of a file's name.
fn remote(word: &OsStr) -> Result<Option<Remote<'_>>> {
    let split = word.to_str().and_then(|word| word.split_once(':'));
    let Some((host, path)) = split.filter(|(host, _)| !host.contains('/')) else {
        return Ok(None);
    };
    let sandbox = match host {
        "" | "guest" => None,
        host => Some(sandbox_name(host).map_err(|_| {
            Error::new(format!("{host:?} cannot be a sandbox's name"))
                .hint(format!("write ./{host}:{path} for a file here"))
        })?),
    };
    Ok(Some(Remote { sandbox, path }))
}

/// The one sandbox on exactly one side of the copy.
fn sandbox_of<'a>(paths: &'a [Option<Remote>]) -> Result<Option<&'a str>> {
    let one_side = match paths {
        [sources @ .., Some(only)] if sources.iter().all(Option::is_none) => Some(only),
        [Some(first), sources @ .., None] => {
            let is_of_the_same = |other: &Option<Remote>| {
                other
                    .as_ref()
                    .is_some_and(|other| other.sandbox == first.sandbox)
            };
            sources.iter().all(is_of_the_same).then_some(first)
        }
        _ => None,
    };
    one_side.map(|remote| remote.sandbox.as_deref()).ok_or_else(|| {
        Error::new("either all that is copied, or else where it goes, must be in one sandbox")
            .hint("`glovebox cp FILE :` copies into your home there, and `glovebox cp :FILE .` copies back")
    })
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let remotes: Vec<_> = args
        .paths
        .iter()
        .map(|path| remote(path))
        .collect::<Result<_>>()?;
    let name = sandbox_of(&remotes)?;
    process::require("scp", "openssh-client")?;
    let connection = target.connect().await?;
    let sandbox = connection.find(name).await?;
    let shell = connection.shell_when_started(sandbox.clone()).await?;
    let mut scp = shell.copy(["-r"].into_iter().chain(args.preserve.then_some("-p")));
    for (word, remote) in args.paths.iter().zip(&remotes) {
        match remote {
            Some(remote) => scp.arg(shell.remote(remote.path)),
            None => scp.arg(word),
        };
    }
    if SshProcess::start(&mut scp)?.wait().await?.success() {
        return Ok(());
    }
    connection.check_not_over(&sandbox).await?;
    Err(Error::new("not everything was copied"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sandbox_in(words: &[&str]) -> Option<Option<String>> {
        let remotes: Vec<_> = words
            .iter()
            .map(|word| remote(word.as_ref()).unwrap())
            .collect();
        sandbox_of(&remotes).ok().map(|name| name.map(Into::into))
    }

    #[test]
    fn exactly_one_side_is_in_one_sandbox() {
        assert_eq!(sandbox_in(&["./a:b", "c", ":"]), Some(None));
        assert_eq!(sandbox_in(&["guest:a", "."]), Some(None));
        assert_eq!(
            sandbox_in(&["x:a", "x.glovebox:b", "."]),
            Some(Some("x".into()))
        );
        for unclear in [
            &["a", "b"][..],
            &["x:a", "y:"],
            &["x:a", "y:b", "."],
            &["a", "x:b", "."],
        ] {
            assert_eq!(sandbox_in(unclear), None, "{unclear:?}");
        }
    }
}
