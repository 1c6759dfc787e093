//! Where the tests of `any_cluster` run: the cluster that `GLOVEBOX_TEST_KUBECONFIG` names, or else the
//! stand-in, with real guests.

use std::env::{var, var_os};

use serde_json::json;
use tempfile::TempDir;

use super::api::{Api, GLOVEBOX};
use super::cli::User;
use super::lab::{Lab, lab};

const KUBECONFIG: &str = "GLOVEBOX_TEST_KUBECONFIG";
/// Such as `--gpus 8 --image debian-13`: flags that both `create` and `verify` take.
const FLAGS: &str = "GLOVEBOX_TEST_FLAGS";

pub fn is_named() -> bool {
    var_os(KUBECONFIG).is_some()
}

pub struct Site {
    /// An administrator.
    pub user: User,
    pub api: Api,
    /// For this test's sandbox, which is deleted at the end however that comes.
    pub sandbox: String,
    pub namespace: String,
    pub flags: String,
    _lab: Option<Lab<'static>>,
    _home: Option<TempDir>,
}

impl Site {
    pub fn new(name: &str) -> Self {
        let sandbox = format!("test-{name}-{}", std::process::id());
        let Some(kubeconfig) = var_os(KUBECONFIG) else {
            let lab = lab(&format!("any-{name}"), 1, 1, json!({}));
            lab.cluster
                .kubevirt
                .script_all_in(&lab.name, |script| script.real = true);
            return Self {
                user: lab.admin.clone(),
                api: lab.api.clone(),
                sandbox,
                namespace: lab.name.clone(),
                // The stand-in has none to pass through.
                flags: "--gpus 0".into(),
                _lab: Some(lab),
                _home: None,
            };
        };
        let home = tempfile::tempdir().unwrap();
        let mut user = User::new(home.path())
            .with("KUBECONFIG", &kubeconfig)
            .with("GLOVEBOX_HOME", home.path());
        // A login plugin needs these as they are.
        user.env
            .extend(["HOME", "PATH"].map(|name| (name, var_os(name).unwrap_or_default())));
        let flags = var(FLAGS).unwrap_or_default();
        let namespace =
            user.json(&format!("create {sandbox} --dry-run {flags}"))["metadata"]["namespace"]
                .take();
        let namespace = namespace.as_str().unwrap().into();
        Self {
            user,
            api: Api::new(kubeconfig.as_ref()),
            sandbox,
            namespace,
            flags,
            _lab: None,
            _home: Some(home),
        }
    }

    pub fn create(&self, options: &str) -> serde_json::Value {
        self.user.json(&format!(
            "create {} --no-workspace {} {options}",
            self.sandbox, self.flags
        ))
    }

    /// As root in the guest, once the session that asks has ended.
    pub fn run_soon(&self, command: &str) {
        let script = format!("sudo setsid sh -c '(sleep 1; {command}) >/dev/null 2>&1 &'");
        self.user.ssh(&self.sandbox, &script);
    }

    pub fn sandboxes_path(&self) -> String {
        format!("{GLOVEBOX}/namespaces/{}/sandboxes", self.namespace)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.user.run(&format!("delete {} --no-wait", self.sandbox));
    }
}
