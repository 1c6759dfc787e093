//! What goes wrong, one thing after another, while the relays mistreat every request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{name, sandboxes};
use crate::rig::api::GLOVEBOX;
use crate::rig::cli::{Running, User};
use crate::rig::cluster::Cluster;
use crate::rig::lab::Lab;
use crate::rig::relay::{Dice, Relay};
use crate::rig::{signal, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillLeader,
    KillAfterGrant,
    FreezeLeader,
    FreezeAfterGrant,
    RestartApiServer,
    LoseNode,
    LingeringPod,
    DeleteChild,
    DeleteVm,
    OrphanVm,
    ForegroundDelete,
    DeletePool,
    WipeStatus,
    RestoreFromBackup,
}

const ALL: [Fault; 14] = {
    use Fault::*;
    [
        KillLeader,
        KillAfterGrant,
        FreezeLeader,
        FreezeAfterGrant,
        RestartApiServer,
        LoseNode,
        LingeringPod,
        DeleteChild,
        DeleteVm,
        OrphanVm,
        ForegroundDelete,
        DeletePool,
        WipeStatus,
        RestoreFromBackup,
    ]
};
const LOCK: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases/glovebox-controller";

struct Controller {
    relay: Arc<Relay>,
    user: User,
    process: Running,
}

impl Controller {
    /// One whose very first request is refused exits, for the kubelet to start again. No other may.
    fn keep_up(&mut self) {
        if self.process.has_exited() {
            assert!(
                !self.process.stderr().contains("starting"),
                "it crashed: {}",
                self.process.stderr()
            );
            self.process = self.user.start("controller");
        }
    }
}

pub struct Saboteur {
    controllers: [Controller; 2],
    dice: Dice,
    /// The uids of the VMs that we deleted ourselves.
    by_hand: BTreeSet<String>,
}

fn pause(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}

/// Whether the VM's copy of the grant has the Sandbox's end yet. It is written just after the status,
/// and a lease that loses its status in between rightly runs to the end that the copy has.
fn is_mirrored(lab: &Lab, sandbox: &Value) -> bool {
    let path = lab.path(&format!("virtualmachines/{}", name(sandbox)));
    let mirror = lab
        .api
        .request("GET", &path, Value::Null)
        .ok()
        .and_then(|vm| {
            let annotation = vm["metadata"]["annotations"]["glovebox.dev/grant"].as_str()?;
            serde_json::from_str::<Value>(annotation).ok()
        });
    mirror.is_some_and(|mirror| mirror["status"]["expiresAt"] == sandbox["status"]["expiresAt"])
}

impl Saboteur {
    pub fn new(cluster: &Cluster, seed: u64) -> Self {
        let start = |number: u64| {
            let (relay, user) =
                Relay::start(cluster, &format!("controller-{number}"), seed + number);
            Controller {
                relay,
                process: user.start("controller"),
                user,
            }
        };
        Self {
            controllers: [1, 2].map(start),
            dice: Dice::new(seed + 3),
            by_hand: BTreeSet::new(),
        }
    }

    pub fn injected(&self) -> u32 {
        self.controllers
            .iter()
            .map(|controller| controller.relay.injected.load(Relaxed))
            .sum()
    }

    pub fn stop(self) -> BTreeSet<String> {
        self.by_hand
    }

    /// Every kind once, in a shuffled order, again and again. `done` is set after the first round.
    pub fn run(
        &mut self,
        lab: &Lab,
        reaping: &Mutex<()>,
        done: &AtomicBool,
        over: &AtomicBool,
    ) -> BTreeMap<Fault, u32> {
        let mut tally = BTreeMap::new();
        let mut left = Vec::new();
        self.controllers
            .iter()
            .for_each(|controller| controller.relay.is_faulty.store(true, Relaxed));
        while !over.load(Relaxed) {
            pause(if done.load(Relaxed) { 10 } else { 3 });
            self.controllers.iter_mut().for_each(Controller::keep_up);
            if left.is_empty() {
                left = ALL.to_vec();
            }
            let index = self.dice.below(left.len() as u64) as usize;
            if self.strike(lab, left[index], reaping).is_some() {
                *tally.entry(left.remove(index)).or_default() += 1;
                done.fetch_or(left.is_empty(), Relaxed);
            }
        }
        tally
    }

    /// `None` if there was nothing to strike just then.
    fn strike(&mut self, lab: &Lab, fault: Fault, reaping: &Mutex<()>) -> Option<()> {
        let send = |method, path: &str, body| lab.api.request(method, path, body).ok();
        let is_running = |sandbox: &Value| {
            sandbox["status"]["phase"] == "Running"
                && sandbox["metadata"]["deletionTimestamp"].is_null()
        };
        let running = || {
            self.dice
                .pick(
                    &sandboxes(lab)?
                        .into_iter()
                        .filter(is_running)
                        .collect::<Vec<_>>(),
                )
                .cloned()
        };
        let of = |plural: &str, sandbox: &Value| lab.path(&format!("{plural}/{}", name(sandbox)));
        match fault {
            Fault::KillLeader
            | Fault::KillAfterGrant
            | Fault::FreezeLeader
            | Fault::FreezeAfterGrant => {
                return self.strike_leader(lab, fault);
            }
            Fault::RestartApiServer => lab.cluster.restart_api_server(""),
            Fault::LoseNode => {
                let number = 1 + self.dice.below(8) as usize;
                lab.set_node_ready(number, "Unknown");
                pause(6);
                lab.set_node_ready(number, "True");
            }
            Fault::LingeringPod => {
                let sandbox = running()?;
                lab.script(name(&sandbox), |script| script.lingers = true);
                pause(14);
                lab.script(name(&sandbox), |script| script.lingers = false);
            }
            Fault::DeleteChild => {
                let sandbox = running()?;
                for (plural, purpose) in [
                    ("secrets", "seed"),
                    ("roles", "access"),
                    ("networkpolicies", "fence"),
                ] {
                    send(
                        "DELETE",
                        &format!("{}.{purpose}", of(plural, &sandbox)),
                        Value::Null,
                    )?;
                }
            }
            Fault::DeleteVm | Fault::OrphanVm => {
                let path = of("virtualmachines", &running()?);
                let uid = send("GET", &path, Value::Null)?["metadata"]["uid"].take();
                self.by_hand.insert(uid.as_str()?.into());
                let policy = if fault == Fault::OrphanVm {
                    "Orphan"
                } else {
                    "Foreground"
                };
                send(
                    "DELETE",
                    &path,
                    json!({"propagationPolicy": policy, "preconditions": {"uid": uid}}),
                )?;
            }
            Fault::ForegroundDelete => drop(send(
                "DELETE",
                &of("sandboxes", &running()?),
                json!({"propagationPolicy": "Foreground"}),
            )?),
            Fault::DeletePool => {
                let path = format!("{GLOVEBOX}/sandboxpools");
                let pool = send("GET", &format!("{path}/chaos"), Value::Null)?;
                lab.api.delete(&format!("{path}/chaos"));
                pause(3);
                lab.api.create(&path, json!({"apiVersion": pool["apiVersion"], "kind": pool["kind"], "metadata": {"name": "chaos"}, "spec": pool["spec"]}));
            }
            Fault::WipeStatus => {
                let sandbox = running().filter(|sandbox| is_mirrored(lab, sandbox))?;
                let wipe = json!({"metadata": {"resourceVersion": sandbox["metadata"]["resourceVersion"]}, "status": null});
                send("PATCH", &(of("sandboxes", &sandbox) + "/status"), wipe)?;
            }
            Fault::RestoreFromBackup => return self.restore(lab, reaping),
        }
        Some(())
    }

    fn strike_leader(&mut self, lab: &Lab, fault: Fault) -> Option<()> {
        let holder =
            lab.api.request("GET", LOCK, Value::Null).ok()?["spec"]["holderIdentity"].take();
        let is_holder = |controller: &&mut Controller| {
            holder
                .as_str()
                .is_some_and(|holder| holder.contains(&format!("_{}_", controller.process.pid())))
        };
        let leader = self.controllers.iter_mut().find(is_holder)?;
        let pid = leader.process.pid();
        let freezes = matches!(fault, Fault::FreezeLeader | Fault::FreezeAfterGrant);
        let (struck, has_struck) = std::sync::mpsc::channel();
        let strike = move || {
            signal(pid, if freezes { Signal::STOP } else { Signal::KILL });
            struck.send(()).ok();
        };
        if matches!(fault, Fault::KillLeader | Fault::FreezeLeader) {
            strike();
        } else {
            *leader.relay.after_grant.lock().unwrap() = Some(Box::new(strike));
            has_struck
                .recv_timeout(Duration::from_secs(10))
                .or_else(|_| {
                    leader.relay.after_grant.lock().unwrap().take();
                    has_struck.recv()
                })
                .ok()?;
        }
        if freezes {
            // Long enough for the other to take over, and to make the frozen one's plan wrong.
            pause(20);
            signal(pid, Signal::CONT);
        } else {
            leader.process = leader.user.start("controller");
            pause(15);
        }
        Some(())
    }

    /// As the docs say to: with the controllers and the reaper stopped. The Sandboxes get new uids.
    fn restore(&mut self, lab: &Lab, reaping: &Mutex<()>) -> Option<()> {
        let _no_reaper = reaping.lock().unwrap();
        self.controllers
            .iter()
            .for_each(|controller| signal(controller.process.pid(), Signal::KILL));
        let backup: Vec<_> = sandboxes(lab)
            .unwrap()
            .into_iter()
            .filter(|sandbox| {
                sandbox["status"]["phase"] == "Running"
                    && sandbox["metadata"]["deletionTimestamp"].is_null()
                    && is_mirrored(lab, sandbox)
            })
            .take(5)
            .collect();
        for (index, sandbox) in backup.iter().enumerate() {
            let path = lab.path(&format!("sandboxes/{}", name(sandbox)));
            // A backup tool restores no owner references. Left to the garbage collector, orphaning can miss a VM
            // after the API server's restart, or lose a race with its user's own delete.
            let vm = lab.path(&format!("virtualmachines/{}", name(sandbox)));
            lab.api
                .request("PATCH", &vm, json!({"metadata": {"ownerReferences": null}}))
                .ok();
            lab.api
                .patch(&path, json!({"metadata": {"finalizers": null}}));
            lab.api
                .request("DELETE", &path, json!({"propagationPolicy": "Orphan"}))
                .ok();
            until("it has gone", || lab.api.get(&path).is_none());
            // The first is newer than the backup, so its guest is left with no Sandbox.
            if index > 0 {
                lab.submit(name(sandbox), sandbox["spec"].clone()).unwrap();
            }
        }
        lab.api.delete(LOCK);
        for controller in &mut self.controllers {
            controller.process = controller.user.start("controller");
        }
        (!backup.is_empty()).then_some(())
    }
}
