use super::output::yaml;
use super::target::Target;
use crate::api;
use crate::api::patience::ask;
use crate::error::{Error, Result};
use crate::host::terminal::{print, print_line};
use crate::runtime::children::unless_404;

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
    let apply = async { unless_404(api::apply_crds(&endpoint.client).await) };
    ask("cannot apply the CRDs", apply).await?.ok_or_else(|| {
        Error::new(format!("{} does not serve CustomResourceDefinitions", endpoint.description))
            .hint("check the server's address in your kubeconfig")
    })?;
    print_line(format!("the CRDs on {} are up to date", endpoint.description));
    Ok(())
}
