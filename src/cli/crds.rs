use super::cluster::ask;
use super::output::yaml;
use super::target::Target;
use crate::api;
use crate::error::Result;
use crate::host::terminal::{print, print_line};

/// Print the CustomResourceDefinitions, for `kubectl apply -f -`
#[derive(clap::Args)]
pub struct Args {
    /// Install or update them in the cluster instead
    #[arg(long)]
    apply: bool,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    if !args.apply {
        return api::crds()
            .iter()
            .try_for_each(|crd| yaml(crd).map(|document| print(format!("---\n{document}"))));
    }
    let endpoint = target.connect().await?;
    ask("cannot apply the CRDs", api::apply_crds(&endpoint.client)).await?;
    print_line(format!("the CRDs on {} are up to date", endpoint.description));
    Ok(())
}
