//! A real API server, controller manager and scheduler, with fake nodes and the KubeVirt stand-in.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use base64::prelude::*;
use serde_json::{Value, json};

use super::api::{Api, GLOVEBOX, KUBEVIRT, RBAC};
use super::cli::{self, Running, User};
use super::kubevirt::KubeVirt;
use super::lab::Lab;
use super::server::Certificates;
use super::supply::Supply;
use super::{Janitor, free_port, program, shared, until, virt_api};

pub const H100: &str = "nvidia.com/GH100_H100_SXM5_80GB";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// The name of each kubeconfig, its user and their group.
const USERS: [(&str, &str, &str); 8] = [
    ("carol", "carol@example.com", "engineers"),
    ("dana", "dana@example.com", "gpu-admins"),
    (
        "kubevirt",
        "system:serviceaccount:kubevirt:kubevirt-controller",
        "kubevirt",
    ),
    ("alice", "alice@example.com", "engineers"),
    ("bob", "bob@example.com", "engineers"),
    ("admin", "admin", "system:masters"),
    ("manager", "system:kube-controller-manager", ""),
    ("scheduler", "system:kube-scheduler", ""),
];

/// With a controller that no test disturbs.
pub static SHARED: LazyLock<(Cluster, Janitor)> = LazyLock::new(|| {
    let cluster = Cluster::start();
    let controller = Janitor::running(
        &cluster.dir,
        cli::GLOVEBOX.as_ref(),
        "controller --kubeconfig admin",
    );
    (cluster, controller)
});

pub struct Cluster {
    pub admin: Api,
    pub kubevirt: KubeVirt,
    pub dir: PathBuf,
    pub port: u16,
    pub(super) kubelet_port: u16,
    /// With its arguments.
    api_server: Mutex<(Option<Janitor>, String)>,
    _janitors: Vec<Janitor>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// `options` are more for the API server.
    pub fn start_with(options: &str) -> Self {
        let cluster = Self::bare(
            SocketAddr::from(([127, 0, 0, 1], free_port())),
            &format!("--endpoint-reconciler-type none {options}"),
        );
        let crds: Vec<Value> =
            serde_saphyr::from_multiple(&cluster.user("admin", "installer").ok("crds")).unwrap();
        crds.into_iter()
            .for_each(|crd| install_crd(&cluster.admin, crd));
        let see_pools = json!({"apiGroups": ["glovebox.dev"], "resources": ["sandboxpools", "usagerecords"], "verbs": ["get", "list", "watch"]});
        allow(&cluster.admin, "engineers", None, see_pools);
        cluster
    }

    /// With nothing of glovebox's in it. `options` are more for the API server.
    pub fn bare(address: SocketAddr, options: &str) -> Self {
        let dir = tempfile::Builder::new()
            .prefix("glovebox-test-")
            .tempdir()
            .unwrap()
            .keep();
        let ip = address.ip();
        let port = address.port();
        write_credentials(&dir, address);
        let run = |name, arguments: &str| Janitor::running(&dir, &program(name), arguments);
        let mut janitors = vec![
            run(
                "etcd",
                "--data-dir etcd --listen-client-urls unix://etcd.sock:0 --advertise-client-urls unix://etcd.sock:0
                 --listen-peer-urls unix://peer.sock:0 --initial-advertise-peer-urls unix://peer.sock:0
                 --initial-cluster default=unix://peer.sock:0 --enable-grpc-gateway=false --heartbeat-interval 10 --election-timeout 100",
            ),
        ];
        let arguments = format!(
                    "--etcd-servers unix://etcd.sock:0 --bind-address {ip} --secure-port {port} --advertise-address {ip}
                     {options} --service-cluster-ip-range 10.96.0.0/24 --tls-cert-file tls.crt
                     --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC
                     --service-account-issuer https://kubernetes.default.svc --service-account-key-file tls.crt
                     --service-account-signing-key-file tls.key --kubelet-preferred-address-types InternalIP"
                );
        let api_server = Mutex::new((Some(run("kube-apiserver", &arguments)), arguments));
        let admin = Api::new(&dir.join("admin"));
        until("the API server is ready", || {
            ["/readyz", "/api/v1/namespaces/default"]
                .iter()
                .all(|path| admin.request("GET", path, Value::Null).is_ok())
        });
        install_kubevirts_crds(&admin);
        let groups = ["", "kubevirt.io"];
        let resources = [
            "pods",
            "pods/status",
            "secrets",
            "virtualmachines",
            "virtualmachines/status",
            "virtualmachineinstances",
        ];
        allow(
            &admin,
            "kubevirt",
            None,
            json!({"apiGroups": groups, "resources": resources, "verbs": ["*"]}),
        );
        let as_kubevirt = Api::new(&dir.join("kubevirt"));
        until("its role applies", || {
            as_kubevirt
                .request("GET", "/api/v1/pods", Value::Null)
                .is_ok()
        });
        let kubevirt = KubeVirt::start(as_kubevirt, dir.clone());
        let kubelet_port = virt_api::serve(kubevirt.clone());
        register_virt_api(&admin, kubelet_port);
        janitors.extend([
            // Fake nodes send no heartbeats, and are Ready until a test says otherwise.
            run(
                "kube-controller-manager",
                "--kubeconfig manager --leader-elect=false --secure-port 0 --use-service-account-credentials --root-ca-file ca.crt
                 --service-account-private-key-file tls.key --flex-volume-plugin-dir flex --node-monitor-grace-period 10h
                 --kube-api-qps 500 --kube-api-burst 500",
            ),
            run("kube-scheduler", "--kubeconfig scheduler --leader-elect=false --secure-port 0"),
            Janitor::removing(&dir),
        ]);
        Self {
            admin,
            kubevirt,
            dir,
            port,
            kubelet_port,
            api_server,
            _janitors: janitors,
        }
    }

    /// Kills it, and waits for the next.
    pub fn restart_api_server(&self, options: &str) {
        let (process, arguments) = &mut *self.api_server.lock().unwrap();
        *process = None;
        *process = Some(Janitor::running(
            &self.dir,
            &program("kube-apiserver"),
            &format!("{arguments} {options}"),
        ));
        let paths = [
            "/readyz".into(),
            format!("{GLOVEBOX}/sandboxpools"),
            format!("{KUBEVIRT}/virtualmachines"),
        ];
        until("the API server is back", || {
            paths
                .iter()
                .all(|path| self.admin.request("GET", path, Value::Null).is_ok())
        });
    }

    /// Only its kind, and a default storage class with a few volumes to hand out.
    pub fn install_cdi(&self) {
        let crd = schemaless_crd(
            "cdi.kubevirt.io",
            "v1beta1",
            "datavolumes",
            "DataVolume",
            "Namespaced",
            json!({}),
        );
        install_crd(&self.admin, crd);
        let metadata = json!({"name": "usual", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
        let class = json!({"metadata": metadata, "provisioner": "kubernetes.io/no-provisioner"});
        self.admin
            .create("/apis/storage.k8s.io/v1/storageclasses", class);
        for number in 1..=4 {
            let spec = json!({
                "storageClassName": "usual", "capacity": {"storage": "1Ti"},
                "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nowhere"},
            });
            let volume = json!({"metadata": {"name": format!("usual-{number}")}, "spec": spec});
            self.admin.create("/api/v1/persistentvolumes", volume);
        }
    }

    pub fn token(&self, user: &str) -> String {
        let kubeconfig: Value =
            serde_json::from_slice(&fs::read(self.dir.join(user)).unwrap()).unwrap();
        kubeconfig["users"][0]["user"]["token"]
            .as_str()
            .unwrap()
            .into()
    }

    pub fn controller(&self) -> Running {
        self.user("admin", "controllers").start("controller")
    }

    pub fn user(&self, name: &str, lab: &str) -> User {
        User::new(&self.dir.join(format!("{lab}-{name}"))).with("KUBECONFIG", self.dir.join(name))
    }

    /// The users of a namespace, which is their contexts'.
    pub fn enter(&self, name: &str) -> Lab<'_> {
        let user = |user| {
            let mut kubeconfig: Value =
                serde_json::from_slice(&fs::read(self.dir.join(user)).unwrap()).unwrap();
            kubeconfig["contexts"][0]["context"]["namespace"] = json!(name);
            let user = self.user(user, name);
            fs::write(user.home.join("kubeconfig"), kubeconfig.to_string()).unwrap();
            user.clone()
                .with("KUBECONFIG", user.home.join("kubeconfig"))
        };
        Lab {
            cluster: self,
            api: &self.admin,
            name: name.into(),
            alice: user("alice"),
            bob: user("bob"),
            admin: user("admin"),
            _lodger: None,
        }
    }

    /// A kubeconfig with a real token of one of the chart's service accounts.
    pub fn service_account(&self, name: &str, bound_to: Value) -> User {
        let token = self.admin.create(
            &format!("/api/v1/namespaces/glovebox/serviceaccounts/{name}/token"),
            json!({"spec": {"boundObjectRef": bound_to}}),
        );
        let mut kubeconfig: Value =
            serde_json::from_slice(&fs::read(self.dir.join("admin")).unwrap()).unwrap();
        kubeconfig["users"][0]["user"]["token"] = token["status"]["token"].clone();
        kubeconfig["contexts"][0]["context"]["namespace"] = json!("glovebox");
        fs::write(self.dir.join(name), kubeconfig.to_string()).unwrap();
        self.user(name, "chart")
    }

    /// Runs Helm as an administrator, for the release `glovebox`. CHART stands for the chart's path.
    pub fn helm(&self, arguments: &str) -> cli::Outcome {
        let chart = format!("'{}/chart'", env!("CARGO_MANIFEST_DIR"));
        self.user("admin", "helm").run_line(&format!(
            "helm --namespace glovebox {}",
            arguments.replace("CHART", &chart)
        ))
    }

    /// `nodes` nodes with `gpus` H100s each, called NAME-1 and so on. `pool` is merged into the pool's spec.
    pub fn lab(&self, name: &str, nodes: usize, gpus: u32, pool: Value) -> Lab<'_> {
        let lab = self.lab_with(Supply::of_this_run(), name, nodes, gpus, pool);
        if let Some(model) = Supply::of_this_run().model() {
            for user in [&lab.alice, &lab.bob] {
                let dir = user.home.join(".config/glovebox");
                fs::create_dir_all(&dir).unwrap();
                fs::write(
                    dir.join("config.yaml"),
                    json!({"spec": {"gpus": {"model": model}}}).to_string(),
                )
                .unwrap();
            }
        }
        lab
    }

    pub fn lab_with(
        &self,
        supply: Supply,
        name: &str,
        nodes: usize,
        gpus: u32,
        pool: Value,
    ) -> Lab<'_> {
        self.admin
            .create("/api/v1/namespaces", json!({"metadata": {"name": name}}));
        let use_sandboxes = json!({"apiGroups": ["glovebox.dev"], "resources": ["sandboxes", "workspaces"], "verbs": ["*"]});
        allow(&self.admin, "engineers", Some(name), use_sandboxes);
        self.furnish(supply, name, nodes, gpus, pool)
    }

    /// As [`Self::lab`], in a namespace that is there and that engineers may use.
    pub fn furnish(
        &self,
        supply: Supply,
        name: &str,
        nodes: usize,
        gpus: u32,
        pool: Value,
    ) -> Lab<'_> {
        let lab = self.enter(name);
        for number in 1..=nodes {
            supply.add_node(&lab, number, gpus);
        }
        let spec = json!({"namespaces": [name], "nodeSelector": {"lab": name}, "lease": {"shutdownGrace": "5s"}, "storage": {"prefetch": "None"}});
        let object = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "SandboxPool", "metadata": {"name": name}, "spec": spec});
        self.admin
            .create(&format!("{GLOVEBOX}/sandboxpools"), object);
        lab.edit_pool(supply.pool_settings());
        lab.edit_pool(pool);
        until("the namespace can have pods", || {
            self.admin
                .get(&lab.path("serviceaccounts/default"))
                .is_some()
        });
        lab.until_pool_says(&format!("{nodes} of {nodes} node"));
        lab
    }
}

fn write_credentials(dir: &Path, address: SocketAddr) {
    let certificates = Certificates::new();
    let cluster = json!({"server": format!("https://{address}"), "certificate-authority-data": BASE64_STANDARD.encode(&certificates.authority)});
    let mut tokens = String::new();
    for (file, user, group) in USERS {
        let token = hex::encode(
            ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new())
                .unwrap()
                .expose(),
        );
        tokens += &format!("{token},{user},{file},{group}\n");
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "rig",
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": file}}],
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": file, "user": {"token": token}}],
        });
        fs::write(dir.join(file), kubeconfig.to_string()).unwrap();
    }
    for (file, content) in [
        ("tokens.csv", tokens),
        ("ca.crt", certificates.authority),
        ("tls.crt", certificates.server),
        ("tls.key", certificates.key),
    ] {
        fs::write(dir.join(file), content).unwrap();
    }
}

fn install_kubevirts_crds(admin: &Api) {
    let mut crds = Vec::new();
    for (plural, kind, subresources) in [
        ("virtualmachines", "VirtualMachine", json!({"status": {}})),
        (
            "virtualmachineinstances",
            "VirtualMachineInstance",
            json!({}),
        ),
    ] {
        crds.push(
            match shared(
                &format!("kubevirt/crds/{plural}.kubevirt.io.json"),
                "manifests against KubeVirt's schema",
            ) {
                Some(real) => serde_json::from_slice(&fs::read(real).unwrap()).unwrap(),
                None => schemaless_crd(
                    "kubevirt.io",
                    "v1",
                    plural,
                    kind,
                    "Namespaced",
                    subresources,
                ),
            },
        );
    }
    crds.into_iter().for_each(|crd| install_crd(admin, crd));
}

pub fn schemaless_crd(
    group: &str,
    version: &str,
    plural: &str,
    kind: &str,
    scope: &str,
    subresources: Value,
) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources});
    let spec = json!({"group": group, "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": [version]});
    json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})
}

pub fn install_crd(admin: &Api, crd: Value) {
    let spec = admin.create(CRDS, crd)["spec"].take();
    let path = ["/group", "/versions/0/name", "/names/plural"]
        .map(|field| spec.pointer(field).unwrap().as_str().unwrap())
        .join("/");
    until("a new kind is served", || {
        admin
            .request("GET", &format!("/apis/{path}"), Value::Null)
            .is_ok()
    });
}

fn register_virt_api(admin: &Api, port: u16) {
    admin.create("/api/v1/namespaces/default/services", json!({"metadata": {"name": "virt-api"}, "spec": {"type": "ExternalName", "externalName": "localhost"}}));
    let spec = json!({
        "group": "subresources.kubevirt.io", "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 15,
        "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "virt-api", "port": port},
    });
    admin.create(
        "/apis/apiregistration.k8s.io/v1/apiservices",
        json!({"metadata": {"name": "v1.subresources.kubevirt.io"}, "spec": spec}),
    );
    until("virt-api is available", || {
        admin
            .request("GET", "/apis/subresources.kubevirt.io/v1", Value::Null)
            .is_ok()
    });
}

pub fn allow(admin: &Api, group: &str, namespace: Option<&str>, rule: Value) {
    let (base, kind) = namespace.map_or((format!("{RBAC}/cluster"), "ClusterRole"), |namespace| {
        (format!("{RBAC}/namespaces/{namespace}/"), "Role")
    });
    let metadata = json!({"name": group});
    admin.create(
        &format!("{base}roles"),
        json!({"metadata": metadata, "rules": [rule]}),
    );
    let binding = json!({"metadata": metadata, "roleRef": {"kind": kind, "name": group}, "subjects": [{"kind": "Group", "name": group}]});
    admin.create(&format!("{base}rolebindings"), binding);
}

/// The annotations of a VM, with the grant in them ending at `end`.
pub fn annotations_ending_at(vm: &Value, end: i64) -> Value {
    let mut annotations = vm["metadata"]["annotations"].clone();
    let stored = &mut annotations["glovebox.dev/grant"];
    let mut grant: Value = serde_json::from_str(stored.as_str().unwrap()).unwrap();
    grant["status"]["expiresAt"] = json!(jiff::Timestamp::from_second(end).unwrap());
    *stored = json!(grant.to_string());
    annotations
}
