//! Images that are saved from running guests.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::api::GLOVEBOX;
use crate::rig::cli::User;
use crate::rig::local::Plane;
use crate::rig::registry::Registry;
use crate::rig::{signal, until};

const PROXY_PASSWORD: &str = "hunter2-of-the-proxy";

fn plane_behind_a_proxy() -> Plane {
    let plane = Plane::up();
    let secret = json!({"metadata": {"name": "proxy"}, "stringData": {"url": format!("http://me:{PROXY_PASSWORD}@localhost:9")}});
    plane
        .api()
        .create("/api/v1/namespaces/sandboxes/secrets", secret);
    let proxy = json!({"spec": {"proxy": {"secretRef": {"name": "proxy"}}}});
    plane
        .api()
        .patch(&format!("{GLOVEBOX}/sandboxpools/default"), proxy);
    plane
}

/// Leaves secrets where people and programs do, and returns a text of each that must not be saved.
fn plant_secrets(user: &User, sandbox: &str) -> Vec<String> {
    let script = r#"set -e
        echo saved-with-it >/installed
        echo secret-of-the-$((1))st-workspace >/workspace/file
        echo secret-of-a-$((2))nd-deleted-file >/deleted; sync; rm /deleted
        mkdir -p /root/.ssh; echo secret-of-the-$((3))rd-key >/root/.ssh/authorized_keys
        [ -s /etc/machine-id ] || echo 0123456789abcdef0123456789abcdef >/etc/machine-id
        grep -q hunter2 /etc/profile.d/glovebox-web.sh
        cat /workspace/file /root/.ssh/authorized_keys /etc/machine-id
        echo secret-of-a-$((2))nd-deleted-file
        # Its name stays in the journal alone.
        mkdir /gone; : >/gone/secret-of-the-$((4))th-name; sync; rm -r /gone
        echo secret-of-the-$((4))th-name
        sed -n 4p /etc/ssh/ssh_host_ed25519_key
        cut -d' ' -f2 /etc/ssh/glovebox-keys/dev"#;
    let line = format!("sudo sh -c {}", shlex::try_quote(script).unwrap());
    let planted = user.ssh(sandbox, &line);
    planted
        .lines()
        .chain([PROXY_PASSWORD])
        .map(Into::into)
        .collect()
}

fn assert_clean(user: &User, disk: &Path, secrets: &[String]) {
    fs::write(user.home.join("secrets"), secrets.join("\n")).unwrap();
    let disk = shlex::try_quote(disk.to_str().unwrap()).unwrap();
    let search = |what: &str| user.run_line(&format!("grep -aoF {what} {disk}")).stdout;
    assert_eq!(search("-e saved-with-it"), "saved-with-it\n");
    assert_eq!(search("-f secrets"), "");
}

fn saved_disk(user: &User, name: &str) -> std::path::PathBuf {
    let images = user.json("image list")["items"].take();
    let image = images
        .as_array()
        .unwrap()
        .iter()
        .find(|image| image["name"] == name)
        .unwrap();
    reqwest::Url::parse(image["url"].as_str().unwrap())
        .unwrap()
        .to_file_path()
        .unwrap()
}

/// Boots `image` with another key, which alone gets in.
fn assert_boots_for_another(user: &User, image: &str, options: &str) {
    user.make_key("colleague", "-t ed25519");
    user.ok(&format!(
        "create copy --image {image} --ssh-key colleague.pub --no-workspace {options}"
    ));
    assert_eq!(
        user.ssh("copy", "cat /installed; hostname"),
        "saved-with-it\ncopy"
    );
    assert_ne!(
        user.ssh("copy", "cat /etc/machine-id || true"),
        user.ssh("first", "cat /etc/machine-id")
    );
    let only_the_first_key = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o IdentitiesOnly=yes -i .ssh/id_ed25519";
    let enter = |name: &str| {
        let proxy = format!(
            "-o 'ProxyCommand={} proxy {name}'",
            crate::rig::cli::GLOVEBOX
        );
        user.run_line(&format!("ssh {only_the_first_key} {proxy} dev@{name} true"))
    };
    enter("first").ok();
    enter("copy").fails(255, "Permission denied");
}

#[test]
fn a_saved_image_has_no_secret_and_boots_for_a_colleague_and_its_guest_is_never_left_frozen() {
    let plane = plane_behind_a_proxy();
    let user = &plane.user;
    let name = format!("test-{}", std::process::id());
    user.make_key(".ssh/id_ed25519", "-t ed25519");
    user.ok("create first");
    let secrets = plant_secrets(user, "first");

    user.run("image save mini")
        .fails(1, "has an image called mini");
    let registry = Registry::start(&user.home, true);
    let reference = format!("{}/team/saved:1", registry.address);
    user.run(&format!("image save {reference}"))
        .fails(1, "docker login");

    let mut watcher = user.start("console first");
    watcher.type_in("echo looks-$((1)); until [ -s /run/glovebox/saving/frozen ]; do sleep 0.1; done; echo frozen-$((1))\n");
    until("the console looks", || watcher.stdout().contains("looks-1"));
    let mut killed = user.start(&format!("image save {name}"));
    until("it is frozen", || {
        assert!(!killed.has_exited(), "{}", killed.stderr());
        watcher.stdout().contains("frozen-1")
    });
    signal(killed.pid(), Signal::KILL);
    user.ssh(
        "first",
        "sudo touch /thawed; while [ -e /run/glovebox/saving ]; do sleep 1; done",
    );
    assert!(!user.ok("image list").contains(&name));

    let saved = user.run(&format!("image save {name}"));
    assert!(
        saved
            .stderr
            .contains("every other file on the root disk goes with the image"),
        "{saved:?}"
    );
    assert_eq!(saved.ok().trim(), name);
    let disk = saved_disk(user, &name);
    assert!(fs::metadata(&disk).unwrap().len() < 250 << 20);
    assert_clean(user, &disk, &secrets);
    user.run_line(&format!("qemu-img convert -O raw '{}' raw", disk.display()))
        .ok();
    user.run_line("/usr/sbin/e2fsck -fn raw").ok();
    user.run(&format!("image save {name}"))
        .fails(1, "add --yes");

    assert_boots_for_another(user, &name, "");
    user.ok(&format!("image delete {name} --yes"));
    user.ok("restart copy");
    assert_eq!(user.ssh("copy", "cat /installed"), "saved-with-it");
}

#[test]
#[ignore = "it boots Debian twice: `make test-guests`"]
fn debian_is_saved_to_a_registry_without_its_user_data() {
    let plane = plane_behind_a_proxy();
    let user = &plane.user;
    user.make_key(".ssh/id_ed25519", "-t ed25519");
    fs::write(
        user.home.join("own"),
        "#!/bin/sh\ntrue secret-of-the-user-data\n",
    )
    .unwrap();
    user.ok("create first --image debian --memory 1Gi --disk 6Gi --user-data own");
    let mut secrets = plant_secrets(user, "first");
    secrets.push("secret-of-the-user-data".into());
    // As Ubuntu has for /boot, in the gap before the first partition.
    let script = r#"{ sfdisk -d /dev/vda | sed 's/^first-lba.*/first-lba: 34/'; echo '/dev/vda2 : start=64, size=1984'; } >/run/table
        sfdisk -q --force --no-tell-kernel /dev/vda </run/table && partx -a -n 2 /dev/vda
        mkfs.ext4 -q /dev/vda2 && mount /dev/vda2 /mnt
        setsid -f sh -c 'until grep -qsx /mnt /run/glovebox/saving/frozen; do sleep 1; done; sleep 2; fsfreeze -f /mnt' >/run/second-freeze 2>&1"#;
    let script = shlex::try_quote(script).unwrap();
    user.ssh("first", &format!("sudo sh -c {script}"));

    let registry = Registry::start(&user.home, true);
    registry.log_in(user);
    let pushed = user.ok(&format!("image save {}/team/saved:1", registry.address));
    assert_boots_for_another(user, pushed.trim(), "--memory 1Gi --disk 6Gi");
    assert_clean(user, &plane.guest_dir("copy").join("image/disk"), &secrets);
    user.ssh(
        "first",
        "sudo touch /mnt/thawed; test -d /var/log/journal/$(cat /etc/machine-id)",
    );
    assert!(user.ssh("first", "cat /run/second-freeze").contains("busy"));
    assert_eq!(user.ssh("copy", "systemctl --failed --no-legend"), "");
}
