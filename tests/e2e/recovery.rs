//! One machine after a kill, a full disk, an emptied cache or an interrupted download: the next command recovers.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::cli::User;
use crate::rig::local::{self, Plane};
use crate::rig::{guest, now, server, signal, until};

#[test]
#[ignore = "boots guests for minutes: `make test-guests`"]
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
        until("it is back", || {
            user.run("local status").code == Some(0) && user.run("list").code == Some(0)
        });
    }
    assert_eq!(
        user.ssh("kept", "cat /proc/sys/kernel/random/boot_id"),
        boot
    );
    // It may take the controller a moment to win its lock back, in which case the request stands.
    let asked = user.run("extend kept --by 1h");
    assert!(
        asked.code == Some(0) || asked.stderr.contains("the request stands"),
        "{asked:?}"
    );
    until("it is granted", || {
        user.status("kept")["booking"]["duration"] == "5h"
    });

    user.run_line("qemu-img create -f qcow2 disk 1G").ok();
    let disk = fs::read(user.home.join("disk")).unwrap();
    let stalls = Arc::new(AtomicBool::new(true));
    let stalling = stalls.clone();
    let port = server::listen(move |mut client| {
        let sent = if stalling.load(Ordering::Relaxed) {
            disk.len() / 2
        } else {
            disk.len()
        };
        let disk = disk.clone();
        async move {
            // A client hangs up on an answer that comes before its question has gone out.
            client.read_u8().await.ok();
            client
                .write_all(
                    format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", disk.len()).as_bytes(),
                )
                .await
                .ok();
            client.write_all(&disk[..sent]).await.ok();
            tokio::io::copy(&mut client, &mut tokio::io::sink())
                .await
                .ok();
        }
    });
    let own_cache = user.clone().with("GLOVEBOX_CACHE", user.home.join("cache"));
    let create =
        format!("create cut --no-wait --no-workspace --image http://127.0.0.1:{port}/disk");
    let mut interrupted = own_cache.start(&create);
    interrupted.until_printed("50%");
    drop(interrupted);
    stalls.store(false, Ordering::Relaxed);
    own_cache.ok(&format!("{create} --at 'tomorrow 9am'"));
    let sizes = fs::read_dir(user.home.join("cache/images"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|file| {
            file.extension()
                .is_none_or(|extension| extension != "download")
        })
        .map(|file| file.metadata().unwrap().len());
    assert_eq!(
        sizes.sum::<u64>(),
        fs::metadata(user.home.join("disk")).unwrap().len()
    );
}

#[test]
fn emptying_the_cache_harms_no_lease() {
    let plane = Plane::new();
    let own_cache = plane.user.home.join("cache");
    let user = plane.user.clone().with("GLOVEBOX_CACHE", &own_cache);
    fs::create_dir_all(own_cache.join("images")).unwrap();
    user.run_line(&format!(
        "cp -r '{}' cache/images",
        guest::mini(&plane.user).display()
    ))
    .ok();
    user.ok("local up --offline");
    plane.start();
    user.ok("create running --no-workspace");
    user.ssh("running", "echo kept >note; sync");
    let later = jiff::Timestamp::from_second(now() + 8).unwrap();
    user.ok(&format!("create booked --no-workspace --at {later}"));

    fs::remove_dir_all(own_cache).unwrap();
    signal(plane.qemu_pid("running"), Signal::KILL);
    user.until_shown("running", "the guest is off");
    user.ok("restart running");
    assert_eq!(user.ssh("running", "cat note"), "kept");
    user.until_shown("booked", "ready on");
}

#[test]
fn the_server_of_an_image_is_asked_each_time_and_the_copy_serves_when_it_is_away() {
    let plane = &local::SHARED;
    let user = User::new(&plane.user.home.join("by-url")).with("GLOVEBOX_HOME", plane.state());
    let user = user.clone().with("GLOVEBOX_CACHE", user.home.join("cache"));
    let file = user.home.join("disk");
    let served = file.clone();
    let port = server::serve_http(None, move |request| {
        let Ok(disk) = fs::read(&served) else {
            return std::future::ready(server::respond(404, ""));
        };
        let tag = format!("\"{}\"", disk.len());
        let is_known = request
            .headers()
            .get("If-None-Match")
            .is_some_and(|known| known == &tag);
        let mut response = if is_known {
            server::respond(304, "")
        } else {
            server::respond(200, disk)
        };
        response.headers_mut().insert("ETag", tag.parse().unwrap());
        std::future::ready(response)
    });
    // What it said, and the disk that it set aside to boot.
    let book = || {
        let booked = user.run(&format!(
            "create by-url --no-workspace --at 'tomorrow 9am' --image http://127.0.0.1:{port}/disk"
        ));
        let annotations = user.json("show by-url")["metadata"]["annotations"].take();
        let reservation = annotations["glovebox.dev/reservation"].as_str().unwrap();
        let disk = fs::read(
            plane
                .state()
                .join("reservations")
                .join(reservation)
                .join("disk"),
        )
        .unwrap();
        user.ok("delete by-url");
        (booked.stderr, disk)
    };
    for size in ["1G", "100G"] {
        user.run_line(&format!("qemu-img create -f qcow2 disk {size}"))
            .ok();
        for downloads in [true, false] {
            let (said, disk) = book();
            assert!(
                said.contains("downloading") == downloads && disk == fs::read(&file).unwrap(),
                "{said}"
            );
        }
    }
    let last = fs::read(&file).unwrap();
    fs::remove_file(file).unwrap();
    let (said, disk) = book();
    assert!(
        said.contains("using the copy in the cache, which may be out of date") && disk == last,
        "{said}"
    );
}

#[test]
#[ignore = "mounts a small file system, which takes root: `make test-confined`"]
fn a_full_disk_loses_nothing_once_there_is_room() {
    assert!(
        std::env::var_os("CONFINED").is_some(),
        "this mounts; use `make test-confined`"
    );
    let plane = Plane::new();
    let user = &plane.user;
    let state = plane.state();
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
    std::io::copy(
        &mut std::io::repeat(1),
        &mut fs::File::create(&ballast).unwrap(),
    )
    .unwrap_err();
    let writer =
        user.start("ssh kept -- 'head -c 8000000 /dev/urandom >/tmp/data; sync; wc -c </tmp/data'");
    user.until_shown("kept", "disk is full");
    user.run("create more").fails(1, "No space left on device");

    fs::remove_file(ballast).unwrap();
    assert_eq!(writer.finish().ok(), "8000000\n");
    user.ok("create more");
}
