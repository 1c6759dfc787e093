//! The steps that work in the guest.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures::TryStreamExt;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::api::SandboxPool;
use crate::client::Endpoint;
use crate::error::{Context, Error, Result};
use crate::guest::scripts::VERIFY;
use crate::k8s::deadline::with_timeout;
use crate::model::Experiment;
use crate::model::finding::{Finding, Outcome};
use crate::runtime::cluster::isolation::NOT_PUBLIC;
use crate::runtime::{Reach, qemu};
use crate::session::check;
use crate::session::guest_session::{GuestSession, ScriptOutput, script_line};
use crate::text::{count, listed};

/// Only a shell makes the second of the first, so an echo of our own typing proves nothing.
const TYPED: &str = "echo glovebox-verify-$((6 * 7))";
const ANSWER: &str = "glovebox-verify-42";
/// The one metadata address that is not link-local.
const IPV6_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

pub struct Inside<'a> {
    session: GuestSession<'a>,
}

impl<'a> Inside<'a> {
    pub fn new(session: GuestSession<'a>) -> Self {
        Self { session }
    }

    async fn ask(&self, arguments: &[&str]) -> Result<ScriptOutput> {
        let mut ssh = self.session.shell.scripted(&["BatchMode yes"]);
        ssh.arg(script_line(VERIFY, arguments))
            .stdin(std::process::Stdio::null());
        self.session.run(&mut ssh, |_, _| {}).await
    }

    pub async fn ssh(&self) -> Result<Finding> {
        let said = self.ask(&["describe"]).await?;
        let kernel = said
            .get("kernel")
            .ok_or_else(|| Error::new("the guest's answer is cut short"))?;
        Ok(Finding::pass(
            "ssh",
            format!("in, with the pinned host key, on the kernel {kernel}"),
        ))
    }

    pub async fn console(&self) -> Result<Finding> {
        let GuestSession {
            access, granted, ..
        } = &self.session;
        if granted.booking.runtime.allows(Experiment::Console).is_err() {
            return Ok(Finding::skip("console", "this runtime has none"));
        }
        let mut console = access.console(granted).await?;
        let mut heard = Vec::new();
        while !String::from_utf8_lossy(&heard).contains(ANSWER) {
            // What is typed before the console has logged in is lost, so it is typed again after a silence.
            match timeout(Duration::from_secs(1), console.read_buf(&mut heard)).await {
                Ok(Ok(1..)) => {}
                Ok(_) => return Err(Error::new("the console closed before it answered")),
                Err(_) => console
                    .write_all(format!("\r{TYPED}\r").as_bytes())
                    .await
                    .context("cannot type")?,
            }
        }
        Ok(Finding::pass("console", "a shell answers there"))
    }

    pub async fn logs(&self, was_typed_on: bool) -> Result<Finding> {
        loop {
            let log = self
                .session
                .access
                .logs(&self.session.granted, Reach::Tail)
                .await?
                .try_concat()
                .await?;
            if String::from_utf8_lossy(&log).contains(ANSWER) {
                return Ok(Finding::pass(
                    "logs",
                    "they have what the console has just shown",
                ));
            } else if !was_typed_on && !log.is_empty() {
                return Ok(Finding::pass("logs", "they have the guest's output"));
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    pub async fn workspace(&self) -> Result<Finding> {
        if self.session.granted.booking.workspace.is_none() {
            return Ok(Finding::skip(
                "workspace",
                "the pool has no storage class, and so no workspaces",
            ));
        }
        self.ask(&["write", self.session.name()]).await?;
        Ok(Finding::pass("workspace", "written and synced"))
    }

    /// Leaves its findings in `checks`.
    pub async fn check(&self, pool: &SandboxPool, checks: &mut Vec<Finding>) -> Result<Finding> {
        *checks = check::run(&self.session, Some(pool), true).await?;
        let others = || checks.iter().filter(|finding| finding.check != "gpus");
        for outcome in [Outcome::Fail, Outcome::Warn] {
            let found: Vec<_> = others()
                .filter(|finding| finding.outcome == outcome)
                .collect();
            let causes: Vec<_> = found
                .iter()
                .map(|finding| format!("{}: {}", finding.check, finding.message))
                .collect();
            let fixes: Vec<_> = found.iter().map(|finding| finding.fix.as_str()).collect();
            if !found.is_empty() {
                return Ok(Finding {
                    check: "check",
                    outcome,
                    message: causes.join("; "),
                    fix: fixes.join("\n"),
                });
            }
        }
        Ok(Finding::pass(
            "check",
            listed(others().map(|finding| finding.check)),
        ))
    }

    pub fn gpus(&self, checks: &[Finding]) -> Finding {
        match checks.iter().find(|finding| finding.check == "gpus") {
            _ if self.session.granted.booking.gpus == 0 => {
                Finding::skip("gpus", "this sandbox has none")
            }
            Some(finding) => finding.clone(),
            None => Finding::skip("gpus", "not tried, since the guest could not be checked"),
        }
    }

    pub async fn api_server(&self, endpoint: &Endpoint) -> Result<Finding> {
        let addresses = api_server_addresses(endpoint).await?;
        if addresses.is_empty() {
            return Ok(Finding::skip(
                "api-server",
                "it gives no address at which a guest could reach it",
            ));
        }
        let mut reached = Vec::new();
        for address in &addresses {
            let said = self
                .ask(&[
                    "connect",
                    &address.ip().to_string(),
                    &address.port().to_string(),
                ])
                .await?;
            match said.get("connection") {
                Some("open") => reached.push(address),
                Some("closed") => {}
                _ => {
                    return Ok(Finding::skip(
                        "api-server",
                        "the image has no bash and timeout to try it with",
                    ));
                }
            }
        }
        let cause = format!("the guest can connect to it at {}", listed(&reached));
        Ok(if reached.is_empty() {
            Finding::pass(
                "api-server",
                format!("the guest cannot connect to {}", listed(addresses)),
            )
        } else if endpoint.is_local {
            Finding::fail(
                "api-server",
                cause,
                "report this as a bug; `glovebox local up --offline` cuts guests off meanwhile",
            )
        } else if reached.iter().all(|address| is_public(address.ip())) {
            let fix = "guests may reach public addresses; put a firewall in front of it if that is not meant";
            Finding::warn("api-server", cause, fix)
        } else {
            let fix = "use a network plugin that enforces NetworkPolicies, such as Calico or Cilium, also towards the \
                       guest's own node; and see that no other policy, or the pool's network.egress, opens the way";
            Finding::fail("api-server", cause, fix)
        })
    }

    pub async fn restart(&self) -> Result<Finding> {
        let session = &self.session;
        let before = self.ask(&["describe"]).await?;
        let mark = session.mark().await;
        session.restart(false).await?;
        tokio::select! {
            () = session.until_ssh(true) => {}
            words = session.until_panic_since(&mark) => return Err(session.panicked(&words).await),
        }
        compare(&before, &self.ask(&["describe"]).await?)
    }
}

fn compare(before: &ScriptOutput, after: &ScriptOutput) -> Result<Finding> {
    let all = |said: &ScriptOutput, key| {
        let mut values: Vec<_> = said.all(key).map(str::to_owned).collect();
        values.sort();
        values
    };
    if before.get("boot") == after.get("boot") {
        return Err(Error::new("the guest is still in the same boot"));
    }
    for (key, what) in [
        ("gpu", "GPUs"),
        ("uuid", "GPUs' UUIDs"),
        ("mark", "words in the workspace"),
    ] {
        if all(before, key) != all(after, key) {
            let [was, is] = [before, after].map(|said| listed(all(said, key)));
            return Err(Error::new(format!(
                "the {what} were [{was}], and are now [{is}]"
            )));
        }
    }
    let gpus = count(after.all("gpu").count() as u64, "GPU");
    let mut kept = vec!["host key".to_owned()];
    kept.extend(after.get("mark").map(|_| "workspace".into()));
    kept.extend(after.get("gpu").map(|_| match after.get("uuid") {
        Some(_) => gpus,
        None => format!("model of its {gpus}, with no driver to tell one card from another"),
    }));
    Ok(Finding::pass(
        "restarted",
        format!("with the same {}", listed(kept)),
    ))
}

/// As a guest would address it: what the server advertises, and its Service if we may read that.
async fn api_server_addresses(endpoint: &Endpoint) -> Result<BTreeSet<SocketAddr>> {
    let client = &endpoint.client;
    let versions = with_timeout(
        "cannot ask the API server for its address",
        client.list_core_api_versions(),
    )
    .await?;
    let advertised = versions.server_address_by_client_cidrs.iter();
    let mut addresses: BTreeSet<SocketAddr> = advertised
        .filter_map(|entry| entry.server_address.parse().ok())
        .collect();
    if endpoint.is_local {
        return Ok(addresses
            .iter()
            .map(|address| (qemu::HOST_LOOPBACK, address.port()).into())
            .collect());
    }
    let services = Api::<Service>::namespaced(client.clone(), "default");
    let service = with_timeout(
        "cannot read the API server's Service",
        services.get("kubernetes"),
    )
    .await;
    let service_address = service
        .ok()
        .and_then(|service| service.spec?.cluster_ip?.parse::<IpAddr>().ok());
    addresses.extend(service_address.map(|address| SocketAddr::new(address, 443)));
    addresses.retain(|address| may_be_probed(address.ip()));
    Ok(addresses)
}

/// A guest's loopback is its own, and a cloud's metadata service is never probed, whoever names it.
fn may_be_probed(address: IpAddr) -> bool {
    match address.to_canonical() {
        address if address.is_loopback() || address.is_unspecified() => false,
        IpAddr::V4(address) => !address.is_link_local(),
        IpAddr::V6(address) => !address.is_unicast_link_local() && address != IPV6_METADATA,
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(_) => !NOT_PUBLIC.iter().any(|range| {
            range
                .parse()
                .is_ok_and(|range: IpNet| range.contains(&address))
        }),
        IpAddr::V6(address) => !address.is_unique_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_metadata_address_is_probed() {
        let probed = |address: &&str| may_be_probed(address.parse().unwrap());
        assert!(["10.96.0.1", "203.0.113.7", "fd12::1"].iter().all(probed));
        assert!(
            ![
                "169.254.169.254",
                "::ffff:169.254.169.254",
                "fd00:ec2::254",
                "127.0.0.1"
            ]
            .iter()
            .any(probed)
        );
    }

    #[test]
    fn a_restart_must_be_another_boot_with_the_same_gpus_and_files() {
        let first = "boot: 1\ngpu: 10de:2330\ngpu: 10de:2330\nuuid: a\nuuid: b\nmark: x";
        let after = |from, to| {
            compare(
                &ScriptOutput::parse(first),
                &ScriptOutput::parse(&first.replace("t: 1", "t: 2").replace(from, to)),
            )
        };
        assert_eq!(
            after("a\nuuid: b", "b\nuuid: a").unwrap().message,
            "with the same host key, workspace, 2 GPUs"
        );
        for (from, to, saying) in [
            ("boot: 2", "boot: 1", "still in the same boot"),
            (
                "uuid: b",
                "uuid: c",
                "UUIDs were [a, b], and are now [a, c]",
            ),
            ("mark: x", "", "workspace were [x], and are now []"),
        ] {
            assert!(
                after(from, to).unwrap_err().explain().contains(saying),
                "{saying}"
            );
        }
    }
}
