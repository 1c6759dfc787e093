//! What keeps a guest in, and keeps a drain from taking it: its NetworkPolicy and PodDisruptionBudget.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::api::{LEASE_LABEL, SandboxPool};
use crate::error::{Context, Error, Result};
use crate::guest::NFS_PORT;
use crate::k8s::children;
use crate::model::{Granted, Lease};
use crate::policy::catalog;
use crate::runtime::web::secret_url;

const PURPOSE: &str = "fence";
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
/// Private, shared, loopback and link-local: where the cluster, the company and metadata services are.
pub const NOT_PUBLIC: [&str; 6] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
];
const PUBLIC_IPV6: &str = "2000::/3";

/// Comes before the guest, so that none is ever unfenced. `role` is the label that tells its pod from the
/// lease's others, and `ingress` the policy's rules for what may come in.
pub async fn ensure(
    client: &Client,
    granted: &Granted<'_>,
    pool: Option<&SandboxPool>,
    role: (&str, &str),
    ingress: Value,
) -> Result<()> {
    let key = &granted.lease.key;
    let metadata = children::metadata(granted, children::name(key, PURPOSE));
    let guest = json!({"matchLabels": {LEASE_LABEL: granted.lease.id, role.0: role.1}});
    let (servers, all_found) = server_rules(client, granted, pool).await;
    let spec = json!({"podSelector": guest, "policyTypes": ["Ingress", "Egress"], "ingress": ingress, "egress": egress(servers, pool)});
    let policy: NetworkPolicy = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))
        .context("cannot make a NetworkPolicy")?;
    // Not `maxUnavailable: 0`, which needs the pod's owner to have a scale.
    let budget = json!({"metadata": metadata, "spec": {"minAvailable": 1, "selector": guest}});
    let budget: PodDisruptionBudget =
        serde_json::from_value(budget).context("cannot make a PodDisruptionBudget")?;
    let policies = Api::namespaced(client.clone(), &key.namespace);
    let budgets = Api::namespaced(client.clone(), &key.namespace);
    tokio::try_join!(
        // With its pool gone or a server not to be found, a guest keeps the rules that it has.
        children::ensure(&policies, policy, |found, wanted| !all_found
            || same_rules(found, wanted)),
        children::ensure(&budgets, budget, |found, wanted| found.spec == wanted.spec),
    )
    .map(drop)
}

pub async fn remove(client: &Client, lease: &Lease) -> Result<()> {
    let namespace = &lease.key.namespace;
    let name = children::name(&lease.key, PURPOSE);
    children::remove(
        &Api::<NetworkPolicy>::namespaced(client.clone(), namespace),
        &name,
        lease,
    )
    .await?;
    children::remove(
        &Api::<PodDisruptionBudget>::namespaced(client.clone(), namespace),
        &name,
        lease,
    )
    .await
}

pub fn namespace(name: &str) -> Value {
    json!({"matchLabels": {NAMESPACE_LABEL: name}})
}

fn egress(servers: Vec<Value>, pool: Option<&SandboxPool>) -> Vec<Value> {
    // OpenShift's DNS pods listen on 5353.
    let dns = [("kube-system", 53), ("openshift-dns", 5353)].map(|(name, port)| {
        json!({"to": [{"namespaceSelector": namespace(name)}], "ports": [{"protocol": "UDP", "port": port}, {"protocol": "TCP", "port": port}]})
    });
    let public = json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": NOT_PUBLIC}}, {"ipBlock": {"cidr": PUBLIC_IPV6}}]});
    let added = pool
        .into_iter()
        .flat_map(|pool| &pool.spec.network.egress)
        .map(|rule| json!(rule));
    dns.into_iter()
        .chain([public])
        .chain(servers)
        .chain(added)
        .collect()
}

/// The server fills in a port's protocol and drops empty lists, which is no reason to write again.
fn same_rules(a: &NetworkPolicy, b: &NetworkPolicy) -> bool {
    fn plain(value: Value) -> Value {
        let is_default = |key: &str, value: &Value| {
            key == "protocol" && value == "TCP"
                || *value == json!([])
                || key == "matchLabels" && *value == json!({})
        };
        match value {
            Value::Object(fields) => fields
                .into_iter()
                .filter(|(key, value)| !is_default(key, value))
                .map(|(key, value)| (key, plain(value)))
                .collect(),
            Value::Array(items) => items.into_iter().map(plain).collect(),
            other => other,
        }
    }
    plain(json!(a.spec)) == plain(json!(b.spec))
}

/// The ways to the pool's proxy and the sandbox's NFS servers, and whether none is missing.
async fn server_rules(
    client: &Client,
    granted: &Granted<'_>,
    pool: Option<&SandboxPool>,
) -> (Vec<Value>, bool) {
    let Some(pool) = pool else {
        return (Vec::new(), false);
    };
    let mut servers = Vec::new();
    if !pool.spec.proxy.secret_ref.name.is_empty() {
        let url = secret_url(
            client,
            pool.home_namespace(),
            &pool.spec.proxy.secret_ref.name,
        )
        .await;
        servers.push(url.map(|url| {
            (
                url.host_str()
                    .unwrap_or_default()
                    .trim_matches(['[', ']'])
                    .into(),
                url.port_or_known_default().unwrap_or(80),
            )
        }));
    }
    match catalog::mounts(&granted.sandbox.spec, &pool.spec) {
        Ok(mounts) => servers.extend(
            mounts
                .iter()
                .map(|mount| Ok((mount.server.clone(), NFS_PORT))),
        ),
        Err(refusal) => servers.push(Err(refusal.into())),
    }
    let wanted = servers.len();
    let mut rules = Vec::new();
    for server in servers {
        let rule = async {
            let (host, port) = server?;
            Ok::<_, Error>(
                json!({"to": peers(&host, port).await?, "ports": [{"protocol": "TCP", "port": port}]}),
            )
        };
        match rule.await {
            Ok(rule) => rules.push(rule),
            Err(error) => {
                tracing::warn!(sandbox = %granted.lease.key, error = error.explain(), "cannot open the way to a server")
            }
        }
    }
    let all_found = rules.len() == wanted;
    (rules, all_found)
}

/// A policy sees the pods behind a Service and not its address, so a Service is named by its namespace.
async fn peers(host: &str, port: u16) -> Result<Vec<Value>> {
    if let [_service, namespace, "svc", ..] = host.split('.').collect::<Vec<_>>()[..] {
        return Ok(vec![
            json!({"namespaceSelector": self::namespace(namespace)}),
        ]);
    }
    let failed = &format!("cannot look up {host}");
    let found = tokio::time::timeout(
        Duration::from_secs(3),
        tokio::net::lookup_host((host, port)),
    )
    .await
    .context(failed)?;
    let addresses: BTreeSet<IpAddr> = found.context(failed)?.map(|address| address.ip()).collect();
    // A rule with no peers would open that port to everywhere.
    if addresses.is_empty() {
        return Err(Error::new(failed));
    }
    Ok(addresses
        .iter()
        .map(|ip| json!({"ipBlock": {"cidr": format!("{ip}/{}", if ip.is_ipv4() { 32 } else { 128 })}}))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_proxy_is_named_by_its_address_or_its_services_namespace() {
        assert_eq!(
            peers("10.1.2.3", 3128).await.unwrap(),
            [json!({"ipBlock": {"cidr": "10.1.2.3/32"}})]
        );
        assert_eq!(
            peers("fd00::1", 3128).await.unwrap(),
            [json!({"ipBlock": {"cidr": "fd00::1/128"}})]
        );
        let service = peers("squid.egress.svc.cluster.local", 3128).await.unwrap();
        assert_eq!(
            service[0]["namespaceSelector"]["matchLabels"][NAMESPACE_LABEL],
            "egress"
        );
    }
}
