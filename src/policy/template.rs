//! Filling a request in from a template of its pool's.

use kube::ResourceExt;

use super::terms;
use crate::api::{Preset, PresetWorkspace, SandboxPool, SandboxSpec, WorkspaceRequest};
use crate::model::Refusal;

/// The template of this name. Where several pools serve the namespace, it also chooses its own.
pub fn find(
    name: &str,
    pool: Option<&str>,
    namespace: &str,
    pools: &[SandboxPool],
) -> Result<Preset, Refusal> {
    let serving = terms::pools_serving(namespace, pools)?;
    let entries: Vec<_> = serving
        .iter()
        .filter(|serving| pool.is_none_or(|named| named == serving.name_any()))
        .flat_map(|pool| {
            pool.spec
                .catalog
                .templates
                .iter()
                .map(move |entry| (pool, entry))
        })
        .collect();
    let found = entries.iter().find(|(_, entry)| entry.name == name);
    let (pool, entry) = found.ok_or_else(|| Refusal::NoSuchTemplate {
        template: name.into(),
        known: entries
            .iter()
            .map(|(_, entry)| entry.name.clone())
            .collect(),
    })?;
    Ok(Preset {
        pool: (serving.len() > 1).then(|| pool.name_any()),
        ..entry.spec.clone()
    })
}

/// The spec of the sandbox `name` with `template` copied into it. What the sandbox itself says wins.
pub fn applied(mut spec: SandboxSpec, name: &str, template: Preset) -> SandboxSpec {
    if template.workspace != PresetWorkspace::default() {
        spec.workspace.get_or_insert(WorkspaceRequest {
            name: name.into(),
            ..WorkspaceRequest::default()
        });
    }
    spec.template_applied = true;
    Preset::of(&spec).or(template).applied_to(spec)
}
