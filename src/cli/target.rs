//! The flags that say which API server a command talks to.

use std::path::PathBuf;
use std::sync::Arc;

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

impl Target {
    fn destination(&self) -> Destination {
        Destination {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            namespace: self.namespace.clone(),
            local: self.local,
        }
    }

    pub async fn endpoint(&self) -> Result<Endpoint> {
        self.destination().connect().await
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(&self.destination(), Arc::new(Terminal)).await
    }
}
