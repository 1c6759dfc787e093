//! Making a Sandbox's spec of all that has a say in it.

use kube::ResourceExt;

use super::Connection;
use crate::api::{KeptRoot, Preset, PresetWorkspace, SandboxSpec, Workspace, WorkspaceRequest};
use crate::error::Result;
use crate::image::saved;
use crate::model::Refusal;
use crate::policy::{template, terms};

/// What is asked for wins over the template, and that over the defaults.
#[derive(Clone, Default)]
pub struct Request {
    pub asked: Preset,
    pub template: Option<String>,
    /// The user's own.
    pub defaults: Preset,
    pub workspace: WorkspaceChoice,
    /// What no [`Preset`] has, such as keys, user data and a start.
    pub rest: SandboxSpec,
}

#[derive(Clone, Default, PartialEq)]
pub enum WorkspaceChoice {
    /// One of the sandbox's own name, where the pool can make one.
    #[default]
    Usual,
    Named(String),
    None,
}

impl Request {
    /// `rest.owner` must be set.
    pub fn spec(
        &self,
        connection: &Connection,
        name: &str,
        workspaces: &[Workspace],
    ) -> Result<SandboxSpec, Refusal> {
        let Connection {
            namespace, pools, ..
        } = connection;
        let mut preset = self.asked.clone();
        if let Some(entry) = &self.template {
            let found = template::find(entry, preset.pool.as_deref(), namespace, pools)?;
            preset = preset.or(found);
        }
        let mut defaults = self.defaults.clone();
        let mut spec = self.rest.clone();
        spec.template = self.template.clone();
        spec.template_applied = spec.template.is_some();

        let for_the_pool = preset.clone().or(defaults.clone()).applied_to(spec.clone());
        let pool = terms::choose_pool(&for_the_pool, namespace, pools)?;
        let has_workspaces = pool.status.as_ref().is_some_and(|status| status.workspaces);
        let workspace = match &self.workspace {
            WorkspaceChoice::Named(workspace) => Some(workspace.as_str()),
            WorkspaceChoice::Usual
                if has_workspaces || preset.workspace != PresetWorkspace::default() =>
            {
                Some(name)
            }
            WorkspaceChoice::Usual | WorkspaceChoice::None => None,
        };
        spec.workspace = workspace.map(|name| WorkspaceRequest {
            name: name.into(),
            ..WorkspaceRequest::default()
        });

        let has_root = kept_root(&spec, workspaces).is_some();
        if has_root && *preset.workspace.keep_root.get_or_insert(true) {
            // The kept disk is what its owner has made of these since.
            defaults = Preset {
                image: None,
                disk: None,
                driver: None,
                ..defaults
            };
        }
        let mut preset = preset.or(defaults);
        let image_name = preset
            .image
            .as_ref()
            .and_then(|image| image.name.as_deref());
        if let Some(saved) = image_name
            .filter(|_| connection.endpoint.is_local)
            .and_then(|name| saved::find(&connection.endpoint.dirs, name))
        {
            preset.image = Some(saved);
        }
        Ok(preset.applied_to(spec))
    }
}

/// The root disk of the workspace that `spec` names, whether or not it would boot that.
pub fn kept_root<'a>(spec: &SandboxSpec, workspaces: &'a [Workspace]) -> Option<&'a KeptRoot> {
    let name = &spec.workspace.as_ref()?.name;
    let is_it = |found: &&Workspace| found.name_any() == *name && found.spec.owner == spec.owner;
    workspaces.iter().find(is_it)?.root()
}
