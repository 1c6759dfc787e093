use super::output::{self, Output, yaml};
use super::target::Target;
use super::terminal::print;
use crate::api;
use crate::error::{Error, Result};
use crate::k8s::deadline::with_timeout;
use crate::k8s::migration;

/// Print the CustomResourceDefinitions, for `kubectl apply -f -`
#[derive(clap::Args)]
pub struct Args {
    /// Install or update them in the cluster instead, and bring what an earlier version stored up to date
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let crds = output::list(&api::crds());
    if !args.apply && !args.output.is_for_people() {
        return args.output.print(&crds, String::new);
    } else if !args.apply {
        return api::crds()
            .iter()
            .try_for_each(|crd| yaml(crd).map(|document| print(format!("---\n{document}"))));
    }
    let endpoint = target.endpoint().await?;
    let upgraded = with_timeout(
        "cannot bring the cluster up to date",
        migration::upgrade(&endpoint.client),
    )
    .await;
    upgraded.map_err(|error| match error.find() {
        Some(kube::Error::Api(status)) if status.code == 404 => Error::new(format!(
            "{} does not serve CustomResourceDefinitions",
            endpoint.description
        ))
        .hint("check the server's address in your kubeconfig"),
        _ => error,
    })?;
    args.output.print(&crds, || {
        format!("the CRDs on {} are up to date", endpoint.description)
    })
}
