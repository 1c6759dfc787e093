use kube::ResourceExt;

use super::output::{self, Output, header, table};
use super::target::Target;
use super::terminal::note;
use crate::api::Preset;
use crate::error::Result;
use crate::model::wording::describe_gpus;
use crate::policy::terms;
use crate::text::{count, listed};

/// List the templates that `create --template` knows
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let pools = terms::pools_serving(&connection.namespace, &connection.pools)?;
    let templates: Vec<_> = pools
        .iter()
        .flat_map(|pool| &pool.spec.catalog.templates)
        .collect();
    args.output.print(&output::list(&templates), || {
        if templates.is_empty() {
            note("there are no templates; an administrator adds them to the pool's catalog.templates");
            return String::new();
        }
        let rows = pools.iter().flat_map(|pool| {
            pool.spec.catalog.templates.iter().map(|template| {
                vec![template.name.clone(), pool.name_any(), summary(&template.spec), template.description.clone()]
            })
        });
        table([header(&["NAME", "POOL", "GIVES", "DESCRIPTION"])].into_iter().chain(rows))
    })
}

fn summary(preset: &Preset) -> String {
    let model = preset.gpus.model.as_deref();
    let gpus = preset.gpus.count.or(model.map(|_| 1));
    let parts = [
        gpus.map(|gpus| describe_gpus(gpus, model.unwrap_or_default())),
        preset.cpus.map(|cpus| count(cpus, "CPU")),
        preset.memory.map(|memory| memory.to_string()),
        preset.image.as_ref().map(ToString::to_string),
        (!preset.tools.is_empty()).then(|| format!("with {}", preset.tools.join("+"))),
        (preset.workspace.keep_root == Some(true)).then(|| "a kept root".into()),
        preset
            .lease
            .duration
            .map(|duration| format!("for {duration}")),
    ];
    listed(parts.into_iter().flatten())
}
