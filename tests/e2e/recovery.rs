//! One machine after a kill, a full disk or an interrupted download: the next command recovers.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::local::Plane;
use crate::rig::{server, signal, until};

#[test]
fn any_process_can_be_killed_and_a_download_cut_short() {
    let plane = Plane::up();
    let user = &plane.user;
    user.ok("create kept --no-workspace");
    let boot = user.ssh("kept", "cat /proc/sys/kernel/random/boot_id");
    for part in ["etcd", "kube-apiserver", "supervisor"] {
        let pid = plane.pid(part).unwrap();
        signal(pid, Signal::KILL);
        // Nothing looks after the supervisor but the next `local up`.
        until("it has gone", || plane.pid(part) != Some(pid));
        if part == "supervisor" {
            user.ok("local up");
        }
        until("it is back", || user.run("local status").code == Some(0) && user.run("list").code == Some(0));
    }
    assert_eq!(user.ssh("kept", "cat /proc/sys/kernel/random/boot_id"), boot);
    // It may take the controller a moment to win its lock back, in which case the request stands.
    let asked = user.run("extend kept --by 1h");
    assert!(asked.code == Some(0) || asked.stderr.contains("the request stands"), "{asked:?}");
    until("it is granted", || user.status("kept")["booking"]["duration"] == "5h");

    user.run_line("qemu-img create -f qcow2 disk 1G").ok();
    let (disk, stalls) = (fs::read(user.home.join("disk")).unwrap(), Arc::new(AtomicBool::new(true)));
    let stalling = stalls.clone();
    let port = server::listen(move |mut client| {
        let (disk, sent) =
            (disk.clone(), if stalling.load(Ordering::Relaxed) { disk.len() / 2 } else { disk.len() });
        async move {
            // A client hangs up on an answer that comes before its question has gone out.
            client.read_u8().await.ok();
            client
                .write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", disk.len()).as_bytes())
                .await
                .ok();
            client.write_all(&disk[..sent]).await.ok();
            tokio::io::copy(&mut client, &mut tokio::io::sink()).await.ok();
        }
    });
    let (own_cache, create) = (
        user.clone().with("GLOVEBOX_CACHE", user.home.join("cache")),
        format!("create cut --no-wait --no-workspace --image http://127.0.0.1:{port}/disk"),
    );
    let mut interrupted = own_cache.start(&create);
    interrupted.until_printed("50%");
    drop(interrupted);
    stalls.store(false, Ordering::Relaxed);
    own_cache.ok(&format!("{create} --at 'tomorrow 9am'"));
    let sizes = fs::read_dir(user.home.join("cache/images"))
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len());
    assert_eq!(sizes.sum::<u64>(), fs::metadata(user.home.join("disk")).unwrap().len());
}

#[test]
#[ignore = "mounts a small file system, which takes root: `make test-chart`"]
fn a_full_disk_loses_nothing_once_there_is_room() {
    assert!(std::env::var_os("CONFINED").is_some(), "this mounts; use `make test-chart`");
    let plane = Plane::new();
    let (user, state) = (&plane.user, plane.state());
    fs::create_dir_all(&state).unwrap();
    assert!(
        user.command("mount")
            .args(["-t", "tmpfs", "-o", "size=600M", "small"])
            .arg(&state)
            .status()
            .unwrap()
            .success()
    );
    plane.start();
    user.ok("create kept");

    let ballast = state.join("ballast");
    std::io::copy(&mut std::io::repeat(1), &mut fs::File::create(&ballast).unwrap()).unwrap_err();
    let writer = user.start("ssh kept -- 'head -c 8000000 /dev/urandom >/tmp/data; sync; wc -c </tmp/data'");
    user.until_shown("kept", "disk is full");
    user.run("create more").fails(1, "No space left on device");

    fs::remove_file(ballast).unwrap();
    assert_eq!(writer.finish().ok(), "8000000\n");
    user.ok("create more");
}
