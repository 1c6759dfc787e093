//! A Sandbox manifest as a request of whoever gives it to `create`.

use std::path::Path;

use serde_json::json;

use super::yaml_file;
use crate::api::{Preset, SandboxSpec, Time};
use crate::client::names::{self, short_user_name};
use crate::client::request::{Request, WorkspaceChoice};
use crate::error::{Error, Result};

pub struct Manifest {
    name: Option<String>,
    spec: SandboxSpec,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path == Path::new("-") {
            Path::new("/dev/stdin")
        } else {
            path
        };
        let object = yaml_file::read_value(path)?;
        if object["kind"] != "Sandbox" || object["apiVersion"] != "glovebox.dev/v1alpha1" {
            return Err(Error::new(format!(
                "{} is not a Sandbox of glovebox.dev/v1alpha1",
                path.display()
            ))
            .hint("`glovebox create --dry-run -o yaml` writes one"));
        }
        let mut spec = object["spec"].as_object().cloned().unwrap_or_default();
        // One that is kept in a repository belongs to nobody.
        spec.entry("owner").or_insert(json!(""));
        #[derive(serde::Deserialize)]
        struct Object {
            spec: SandboxSpec,
        }
        let Object { spec } = yaml_file::parse(json!({"spec": spec}), path)?;
        let name = object["metadata"]["name"]
            .as_str()
            .map(names::name)
            .transpose();
        let name = name.map_err(|rule| {
            Error::new(format!("the name in {} cannot be used", path.display())).hint(rule)
        })?;
        Ok(Self { name, spec })
    }

    fn is_a_colleagues(&self, user: &str) -> bool {
        !self.spec.owner.is_empty() && self.spec.owner != user
    }

    /// A colleague's name is theirs, and one that `create` chose while the usual one was taken was for that day.
    pub fn name_for(&self, user: &str) -> Option<String> {
        let usual = short_user_name(&self.spec.owner);
        let is_a_stopgap = |name: &str| name != usual && name.trim_end_matches("-next") == usual;
        self.name
            .clone()
            .filter(|name| !self.is_a_colleagues(user) && !is_a_stopgap(name))
    }

    /// Of a colleague's, it leaves out what would let them in, or is theirs alone.
    pub fn request_for(&self, user: &str, defaults: Request) -> Request {
        let spec = self.spec.clone();
        let mut rest = SandboxSpec {
            user_data: spec.user_data,
            ..SandboxSpec::default()
        };
        rest.lease.not_before = spec.lease.not_before.filter(|&start| start > Time::now());
        if spec.owner == user {
            rest.ssh_keys = spec.ssh_keys;
            rest.collaborators = spec.collaborators;
            rest.user_data_secret = spec.user_data_secret;
        }
        let workspace = match spec.workspace {
            Some(workspace) if Some(&workspace.name) == self.name.as_ref() => {
                WorkspaceChoice::Usual
            }
            Some(_) if self.is_a_colleagues(user) => WorkspaceChoice::Usual,
            // One that was written by hand says nothing by leaving it out.
            None if spec.owner.is_empty() => WorkspaceChoice::Usual,
            Some(workspace) => WorkspaceChoice::Named(workspace.name),
            None => WorkspaceChoice::None,
        };
        Request {
            asked: Preset::of(&self.spec),
            template: self.spec.pending_template().map(Into::into),
            defaults: defaults.defaults,
            workspace,
            rest,
        }
    }
}
