//! The API server as `kubectl` sees it: paths and JSON, with none of the product's types.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::RUNTIME;

pub const GLOVEBOX: &str = "/apis/glovebox.dev/v1alpha1";
pub const KUBEVIRT: &str = "/apis/kubevirt.io/v1";
pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// The status code and the message.
pub type Refusal = (u16, String);

#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    pub fn new(kubeconfig: &Path) -> Self {
        Self(RUNTIME.block_on(async {
            let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await
                    .unwrap();
            config.proxy_url = None;
            config.default_retry = false;
            config.try_into().unwrap()
        }))
    }

    pub fn client(&self) -> kube::Client {
        self.0.clone()
    }

    /// A PATCH is a merge patch. Writes are validated strictly.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        let strictly = if method == "GET" || path.contains('?') {
            ""
        } else {
            "?fieldValidation=Strict"
        };
        let kind = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{path}{strictly}"))
            .header("Content-Type", kind);
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        match self.0.request_text(request.body(body).unwrap()).await {
            Ok(text) => Ok(serde_json::from_str(&text).unwrap_or(text.into())),
            Err(kube::Error::Api(status)) => Err((status.code, status.message)),
            Err(other) => Err((0, other.to_string())),
        }
    }

    pub fn request(&self, method: &str, path: &str, body: Value) -> Result<Value, Refusal> {
        RUNTIME.block_on(self.send(method, path, &body))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        match self.request("GET", path, Value::Null) {
            Err((404, _)) => None,
            answer => Some(answer.unwrap()),
        }
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).unwrap()["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.request("POST", path, object).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.request("PATCH", path, patch).unwrap()
    }

    /// Has a running lease end `seconds` from now, and returns that time. No test then has to race a short lease.
    pub fn move_end(&self, namespace: &str, name: &str, seconds: i64) -> i64 {
        let end = super::now() + seconds;
        let status = json!({"expiresAt": jiff::Timestamp::from_second(end).unwrap()});
        self.patch(
            &format!("{GLOVEBOX}/namespaces/{namespace}/sandboxes/{name}/status"),
            json!({"status": status}),
        );
        end
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.request("DELETE", path, Value::Null).unwrap();
    }
}
