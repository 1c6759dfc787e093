//! The flags that say which API server a command talks to.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::terminal::Terminal;
use crate::client::{Connection, Destination, Endpoint};
use crate::error::Result;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The kubeconfig to use, in place of KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default: the context's if a pool serves it, else the pool's own]
    #[arg(long, short, global = true, value_name = "NAME", value_parser = crate::client::names::name)]
    namespace: Option<String>,
    /// Use the one-machine plane, which is also the default when there is no kubeconfig
    #[arg(long, global = true, conflicts_with_all = ["kubeconfig", "context"])]
    local: bool,
}

/// As they were given, each with a space after it.
static FLAGS: OnceLock<String> = OnceLock::new();

/// `text`, with each command in it aimed where this one is. Without its flags, a hint could act on another cluster.
pub fn aimed(text: &str) -> String {
    text.replace("`glovebox ", &format!("`{}", program()))
}

/// How a command line for the same place begins.
pub fn program() -> String {
    format!("glovebox {}", FLAGS.get().map_or("", String::as_str))
}

impl Target {
    pub fn remember_for_hints(&self) {
        let flags = [
            (
                "--kubeconfig",
                self.kubeconfig
                    .as_ref()
                    .map(|path| path.to_string_lossy().into_owned()),
            ),
            ("--context", self.context.clone()),
            ("-n", self.namespace.clone()),
        ];
        let given = flags.into_iter().filter_map(|(flag, value)| {
            Some(format!("{flag} {} ", shlex::try_quote(&value?).ok()?))
        });
        FLAGS.get_or_init(|| given.chain(self.local.then(|| "--local ".into())).collect());
    }

    pub fn destination(&self) -> Destination {
        Destination {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            namespace: self.namespace.clone(),
            local: self.local,
            is_shared: false,
        }
    }

    pub async fn endpoint(&self) -> Result<Endpoint> {
        self.destination().connect().await
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(&self.destination(), Arc::new(Terminal)).await
    }
}
