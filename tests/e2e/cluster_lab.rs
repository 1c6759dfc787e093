//! Kernels, crashes, workspaces, mounts and proxies on KubeVirt.

use std::fs;

use hyper_util::rt::TokioIo;
use serde_json::json;

use crate::rig::guest::FORWARDED;
use crate::rig::kubevirt::Stop;
use crate::rig::lab::lab;
use crate::rig::server::{Certificates, Request, respond, serve_http};
use crate::rig::{eventually, until};

#[test]
fn a_kernel_from_the_catalogue_becomes_kernel_boot_and_an_edit_holds_from_the_next_restart() {
    let kernels = json!([{"name": "next", "reference": "example.com/kernel:next", "args": ["root=/dev/vda4"]}]);
    let lab = lab("kernels", 1, 8, json!({"catalog": {"kernels": kernels}}));
    lab.alice
        .run("create --kernel prev")
        .fails(1, "no kernel called prev for this runtime; it has: next");
    let created = lab
        .alice
        .run(r#"create dev --gpus 2 --kernel next --kernel-arg 'nokaslr dyndbg="file a +p"'"#);
    assert!(created.stderr.contains("NVLink is off"), "{created:?}");
    let boot = || {
        lab.get("virtualmachineinstances/dev")
            .map(|mut vmi| vmi["spec"]["domain"]["firmware"]["kernelBoot"].take())
    };
    assert_eq!(
        boot().unwrap()["kernelArgs"],
        r#"console=ttyS0 root=/dev/vda1 root=/dev/vda4 nokaslr "dyndbg=file a +p""#
    );
    assert_eq!(
        boot().unwrap()["container"],
        json!({"image": "example.com/kernel:next", "kernelPath": "/boot/vmlinuz", "initrdPath": "/boot/initrd.img"})
    );
    lab.alice
        .run("kernel boot guest:linux")
        .fails(1, "was created with --kernel");

    // The log of a pod that has stopped outlives that pod.
    let first_log = lab.alice.ok("logs");
    lab.script("dev", |script| script.stop = Some(Stop::PowerOff));
    lab.alice.until_shown("dev", "powered off");
    lab.alice.ok("restart --no-wait");
    lab.alice.until_shown("dev", "ready on");
    assert!(lab.alice.ok("logs --previous") == first_log && lab.alice.ok("logs") != first_log);

    lab.api.patch(
        &lab.path("sandboxes/dev"),
        json!({"spec": {"kernel": {"name": null, "reference": "example.com/kernel:mine"}}}),
    );
    until("the VM has it", || {
        lab.get("virtualmachines/dev")
            .unwrap()
            .to_string()
            .contains("kernel:mine")
    });
    lab.alice.ok("restart --no-wait");
    until("it boots that", || {
        boot().is_some_and(|boot| boot["container"]["image"] == "example.com/kernel:mine")
    });
}

#[test]
fn a_workspace_is_a_claim_that_ties_its_sandboxes_to_a_node_and_goes_after_its_notice() {
    let lab = lab("disks", 2, 1, json!({}));
    assert!(
        lab.alice
            .run("create --dry-run")
            .stderr
            .contains("has no storage class, and so no workspaces")
    );
    lab.alice
        .run("create --workspace home")
        .fails(1, "an administrator can set a default storage class");
    let class = json!({"metadata": {"name": "disks"}, "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true});
    lab.api
        .create("/apis/storage.k8s.io/v1/storageclasses", class);
    let only_there = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["host-of-disks-1"]}]}]}});
    let volume = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "disks", "local": {"path": "/disks"}, "nodeAffinity": only_there});
    lab.api.create(
        "/api/v1/persistentvolumes",
        json!({"metadata": {"name": "disks"}, "spec": volume}),
    );
    lab.edit_pool(json!({"storage": {"className": "disks", "workspaceSize": "10Gi"}}));
    until("the pool has workspaces", || {
        lab.alice
            .run("create --dry-run")
            .stderr
            .contains("kept until you delete it")
    });

    assert!(
        lab.alice
            .ok("create")
            .contains("/workspace is kept after that")
    );
    assert_eq!(
        lab.get("virtualmachines/alice").unwrap()["spec"]["template"]["spec"]["domain"]["devices"]
            ["disks"][2]["serial"],
        "workspace"
    );
    until("it is known to be tied", || {
        lab.alice
            .ok("workspace list")
            .contains("disks-1  in use by alice")
    });
    lab.alice
        .run("workspace delete alice --yes")
        .fails(1, "is in use by alice");
    lab.bob
        .run("create --workspace alice")
        .fails(1, "belongs to alice@example.com");
    lab.submit(
        "thief",
        json!({"owner": "bob", "workspace": {"name": "alice"}}),
    )
    .unwrap();
    assert_eq!(lab.bob.until_phase("thief", "Ended")["reason"], "Refused");
    lab.alice.ok("delete");
    let claim = || lab.get("persistentvolumeclaims/alice.workspace");
    assert!(claim().unwrap()["metadata"]["ownerReferences"].is_null());
    until("it is unused", || {
        lab.alice.ok("workspace list").contains("unused for")
    });
    assert!(lab.get("workspaces/alice").unwrap()["status"]["deleteAfter"].is_null());

    lab.bob.ok("create --no-workspace");
    assert!(
        lab.alice
            .ok("create --no-wait --workspace-size 20Gi")
            .contains("on disks-1, since its workspace is tied to that node")
    );
    until("its claim asks for more", || {
        claim().unwrap()["spec"]["resources"]["requests"]["storage"] == "20Gi"
    });
    assert!(
        lab.api
            .request(
                "PATCH",
                &lab.path("workspaces/alice"),
                json!({"spec": {"size": "15Gi"}})
            )
            .unwrap_err()
            .1
            .contains("not shrink")
    );
    lab.edit_pool(
        json!({"recycle": {"namespace": "disks", "cronJob": "reboot"}, "storage": {"keepWorkspace": "6s"}}),
    );
    lab.admin.run("node recycle disks-1").fails(
        1,
        "these workspaces live on disks-1: disks/alice of alice@example.com",
    );
    lab.admin
        .ok("node recycle disks-1 --abandon-workspaces --dry-run");

    lab.alice.ok("delete");
    until("it goes with its claim", || {
        lab.get("workspaces/alice").is_none()
    });
    let notices = lab.api.list(&format!(
        "{}?fieldSelector=reason=WorkspaceExpiring",
        lab.path("events")
    ));
    assert!(
        claim().is_none()
            && notices[0]["message"]
                .as_str()
                .unwrap()
                .starts_with("will be deleted at")
    );
}

#[test]
fn a_mount_is_read_only_and_opens_the_way_to_its_server() {
    let lab = lab(
        "mounts",
        1,
        1,
        json!({"catalog": {"mounts": [{"name": "datasets", "server": "10.1.2.3", "path": "/export/data"}]}}),
    );
    lab.alice
        .run("create --mount models")
        .fails(1, "there are: datasets");
    lab.alice
        .run("create --with emacs")
        .fails(1, "there are: cuda, nsight, docker, kernel-dev");
    lab.alice.ok("create --mount datasets");
    let rule = json!({"to": [{"ipBlock": {"cidr": "10.1.2.3/32"}}], "ports": [{"protocol": "TCP", "port": 2049}]});
    assert!(
        lab.get("networkpolicies/alice.fence").unwrap()["spec"]["egress"]
            .as_array()
            .unwrap()
            .contains(&rule)
    );
    let seed = base64::Engine::decode(
        &base64::prelude::BASE64_STANDARD,
        lab.get("secrets/alice.seed").unwrap()["data"]["userdata"]
            .as_str()
            .unwrap(),
    );
    assert!(
        String::from_utf8(seed.unwrap())
            .unwrap()
            .contains("mount_nfs 10.1.2.3:/export/data /mnt/datasets ro")
    );
}

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
fn a_guest_installs_through_a_proxy_with_a_private_authority_and_comes_back_from_a_panic() {
    let script = "echo 'deb [trusted=yes] https://chat.test/ ./' >/etc/apt/sources.list\napt-get update\napt-get install -y greeting";
    let catalog = json!({"tools": [{"name": "greeting", "script": script}]});
    let lab = lab(
        "proxied",
        1,
        1,
        json!({"catalog": catalog, "proxy": {"secretRef": {"name": "proxy"}, "caBundle": {"configMap": "trust"}, "noProxy": [".corp"]}}),
    );
    let user = &lab.alice;
    let certificates = Certificates::new();
    let control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: says hello\n";
    fs::create_dir_all(user.home.join("package/DEBIAN")).unwrap();
    fs::write(user.home.join("package/DEBIAN/control"), control).unwrap();
    fs::write(user.home.join("package/greeting"), "hello").unwrap();
    user.run_line("dpkg-deb --root-owner-group --build package")
        .ok();
    let package = fs::read(user.home.join("package.deb")).unwrap();
    let index = format!(
        "{control}Filename: package.deb\nSize: {}\nSHA256: {:.64}\n",
        package.len(),
        user.run_line("sha256sum package.deb").ok()
    );
    let mirror = serve_http(Some(&certificates), move |request| {
        std::future::ready(match request.uri().path().rsplit('/').next().unwrap() {
            "Packages" => respond(200, index.clone()),
            "package.deb" => respond(200, package.clone()),
            _ => respond(404, ""),
        })
    });
    // It knows only chat.test, and wants the password `p$'w`.
    let proxy = serve_http(None, move |request: Request| async move {
        if request
            .headers()
            .get("Proxy-Authorization")
            .is_none_or(|sent| sent != "Basic dTpwJCd3")
            || request.uri() != "chat.test:443"
        {
            return respond(403, "");
        }
        tokio::spawn(async move {
            let mut client = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            tokio::io::copy_bidirectional(
                &mut client,
                &mut tokio::net::TcpStream::connect(("127.0.0.1", mirror))
                    .await
                    .unwrap(),
            )
            .await
            .ok();
        });
        respond(200, "")
    });
    lab.api.create(
        &lab.path("secrets"),
        json!({"metadata": {"name": "proxy"}, "stringData": {"url": format!("http://u:p$'w@{FORWARDED}")}}),
    );
    let bundle = format!("\u{feff}{}", certificates.authority.replace('\n', "\r\n"));
    lab.api.create(
        &lab.path("configmaps"),
        json!({"metadata": {"name": "trust"}, "data": {"ca-bundle.crt": bundle}}),
    );
    lab.script("dev", |script| {
        (script.real, script.extras.forward) = (true, Some(proxy))
    });

    let created = user
        .run("create dev --gpus 0 --with greeting,docker --driver 999")
        .fails(
            1,
            "https://nvidia.github.io/libnvidia-container cannot be read",
        )
        .fails(1, "no open driver 999 is on offer for debian 13");
    assert!(
        created.stderr.contains("dev: installing greeting") && created.stdout.contains("ready"),
        "{created:?}"
    );
    let seen = user.ssh("dev", "cat /greeting; echo; echo $no_proxy; sudo printenv https_proxy PIP_CERT; grep -c p%24 /var/log/glovebox-setup.log; true");
    assert_eq!(
        seen,
        format!(
            "hello\nlocalhost,127.0.0.1,::1,.corp\nhttp://u:p%24%27w@{FORWARDED}\n/etc/ssl/certs/ca-certificates.crt\n0"
        )
    );
    assert!(!(created.stderr + &user.ok("show -o json") + &user.ok("logs")).contains("u:p"));

    user.ssh(
        "dev",
        "echo kept >note; sync; sudo sh -c '(sleep 1; echo c >/proc/sysrq-trigger) >/dev/null 2>&1 &'",
    );
    user.until_shown("dev", "Kernel panic - not syncing: sysrq triggered crash");
    eventually("there is an Event", || {
        lab.events("dev").contains(&"Panicked".into()).then_some(())
    });
    user.ok("restart --hard");
    assert_eq!(user.ssh("dev", "cat note"), "kept");
    assert!(user.ok("logs --previous").contains("Kernel panic"));
    user.ok("delete");
}
