//! An online guest on one machine. Its "internet" is an address of a network namespace that has no route out.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::api::GLOVEBOX;
use crate::rig::local::Plane;
use crate::rig::server::{respond, serve_http};
use crate::rig::{Janitor, cache, signal, until};

/// `confine.sh` gives the namespace this address.
const ELSEWHERE: &str = "10.97.0.1";

fn online_plane() -> Plane {
    assert!(
        std::env::var_os("CONFINED").is_some(),
        "its guest is online; use `make test-confined`"
    );
    let plane = Plane::up();
    plane.user.ok("local up --online");
    plane
}

#[test]
#[ignore = "needs a network namespace of its own: `make test-confined`"]
fn the_loopback_is_out_of_reach_but_for_the_ports_that_the_owner_opens() {
    let plane = online_plane();
    let user = &plane.user;
    let [closed, opened] =
        [(); 2].map(|()| serve_http(None, |_| std::future::ready(respond(200, "hello"))));
    let outside = TcpListener::bind((ELSEWHERE, 0)).unwrap();
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    user.ok(&format!("create dev --no-workspace --host-port {opened}"));
    let connects = |address: &str, port: u16| {
        let script = format!("timeout 5 bash -c '</dev/tcp/{address}/{port}' && echo yes; true");
        user.ssh("dev", &script) == "yes"
    };
    assert!(connects(ELSEWHERE, outside.local_addr().unwrap().port()));
    assert_eq!(
        user.ssh("dev", &format!("wget -qO- http://10.0.2.2:{opened}")),
        "hello"
    );
    user.ssh(
        "dev",
        &format!(
            "bash -c 'echo leak >/dev/udp/10.0.2.2/{}'",
            datagrams.local_addr().unwrap().port()
        ),
    );
    assert!(!connects("10.0.2.2", closed) && !connects("10.0.2.3", closed));
    datagrams.set_nonblocking(true).unwrap();
    assert!(datagrams.recv(&mut [0; 16]).is_err());

    let sandbox = format!("{GLOVEBOX}/namespaces/sandboxes/sandboxes/dev");
    plane
        .api()
        .patch(&sandbox, json!({"spec": {"hostPorts": [closed]}}));
    until("the change holds", || connects("10.0.2.2", closed));

    let firewall = || {
        let record = fs::read(plane.guest_dir("dev").join("firewall.json")).unwrap();
        serde_json::from_slice::<Value>(&record).unwrap()["pid"]
            .as_i64()
            .unwrap()
    };
    let killed = firewall();
    signal(killed, Signal::KILL);
    until("its firewall is back", || firewall() != killed);
    assert!(connects("10.0.2.2", closed) && !connects("10.0.2.2", opened));
    assert_eq!(
        user.ssh("dev", "head -c 20000000 /dev/zero | tr '\\0' x")
            .len(),
        20_000_000
    );
}

#[test]
#[ignore = "needs a network namespace of its own: `make test-confined`"]
fn an_export_is_offered_as_read_only_only_if_its_server_refuses_writes() {
    let plane = online_plane();
    let user = &plane.user;
    let _server = serve_nfs(&user.home);
    let entry = |name: &str, path: &str, writable: bool| json!({"name": name, "server": ELSEWHERE, "path": path, "writable": writable});
    let mounts = [
        entry("datasets", "/RO", false),
        entry("mistaken", "/RW", false),
        entry("scratch", "/RW", true),
    ];
    plane.api().patch(
        &format!("{GLOVEBOX}/sandboxpools/default"),
        json!({"spec": {"catalog": {"mounts": mounts}}}),
    );

    // `mini` has the kernel's client but not its helper, and no mirror to get that from.
    user.run("create dev --no-workspace --mount datasets,mistaken,scratch")
        .fails(1, "mounting datasets failed");
    let helper = format!(
        "#!/bin/sh\nexec mount -i -t nfs4 \"$1\" \"$2\" -o \"$4,vers=4.1,addr={ELSEWHERE}\""
    );
    user.ssh(
        "dev",
        &format!("echo '{helper}' | sudo install /dev/stdin /usr/sbin/mount.nfs"),
    );
    user.run("ssh dev -- sudo glovebox-setup")
        .fails(1, "/RW is not exported read-only, so it is not mounted");
    assert_eq!(
        user.ssh("dev", "grep -o ' /mnt/[a-z]*' /proc/mounts | xargs"),
        "/mnt/datasets /mnt/scratch"
    );
    user.ssh(
        "dev",
        "sudo touch /mnt/scratch/file; sudo mount -i -o remount,rw /mnt/datasets",
    );
    user.run("ssh dev -- sudo mkdir /mnt/datasets/forced")
        .fails(1, "Read-only file system");
}

/// NFS-Ganesha, with the exports /RO and /RW in memory.
fn serve_nfs(dir: &std::path::Path) -> Janitor {
    let debian = cache().join("test-programs/debian");
    let libraries = [
        "usr/lib/x86_64-linux-gnu",
        "lib/x86_64-linux-gnu",
        "usr/lib/ganesha",
    ]
    .map(|path| debian.join(path).display().to_string());
    let export = |id: u8, access: &str| {
        format!(
            "EXPORT {{ Export_Id = {id}; Path = /{access}; Pseudo = /{access}; Access_Type = {access};
                Squash = None; SecType = sys; FSAL {{ Name = MEM; }} }}"
        )
    };
    let config = format!(
        "NFS_CORE_PARAM {{ Protocols = 4; Enable_UDP = false; Enable_RQUOTA = false;
            Bind_addr = {ELSEWHERE}; Plugins_Dir = \"{}/ganesha\"; }}
        NFSv4 {{ Graceless = true; UseGetpwnam = true; RecoveryRoot = \"{}\"; Only_Numeric_Owners = true; }}
        {} {}",
        libraries[0],
        dir.display(),
        export(1, "RO"),
        export(2, "RW"),
    );
    fs::write(dir.join("ganesha.conf"), config).unwrap();
    let arguments = format!(
        "LD_LIBRARY_PATH={} {}/usr/bin/ganesha.nfsd -F -L STDERR -f ganesha.conf -p ganesha.pid",
        libraries.join(":"),
        debian.display()
    );
    let server = Janitor::running(dir, "env".as_ref(), &arguments);
    until("the NFS server listens", || {
        TcpStream::connect((ELSEWHERE, 2049)).is_ok()
    });
    server
}
