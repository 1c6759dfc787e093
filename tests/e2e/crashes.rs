//! What a kernel panic leaves behind, and who learns of it.

use std::fs;

use rustix::process::Signal;

use crate::rig::local::SHARED;
use crate::rig::{signal, throughout, until};

const PANIC: &str = "sudo sh -c 'echo c >/proc/sysrq-trigger'";

#[test]
fn a_panic_ends_the_sessions_and_is_kept_for_tomorrows_sandbox_but_a_pause_ends_nothing() {
    let user = &SHARED.user;
    user.ok("create crashy");
    let release = user.ssh("crashy", "uname -r");
    user.run("logs crashy --crash")
        .fails(1, "no crash of crashy is on record");
    let mut shell = user.start("ssh crashy -- 'echo logged in; cat'");
    shell.until_printed("logged in");

    // As a debugger stops it.
    let qemu = SHARED.qemu_pid("crashy");
    signal(qemu, Signal::STOP);
    throughout(12, "the session stays", || !shell.has_exited());
    signal(qemu, Signal::CONT);
    shell.type_in("still here\n");
    shell.until_printed("still here");

    let headline = "Kernel panic - not syncing: sysrq triggered crash";
    user.run(&format!("ssh crashy -- \"{PANIC}\""))
        .fails(255, headline);
    shell
        .finish_by_itself()
        .fails(255, headline)
        .fails(255, "logs crashy --crash");
    let oops = user.ok("logs crashy --crash");
    assert!(
        oops.contains("sysrq_handle_crash") && !oops.contains("Linux version"),
        "{oops}"
    );
    assert_eq!(user.ok("logs crashy --tail 3").lines().count(), 3);

    user.ok("restart crashy --no-wait");
    until("it is on its way", || {
        !user
            .ok("show crashy")
            .lines()
            .next()
            .unwrap()
            .contains(headline)
    });
    user.ok("wait crashy");
    user.run(&format!("ssh crashy -- \"{PANIC}\""))
        .fails(255, headline);
    user.ok("delete crashy");
    assert_eq!(
        user.ok("logs crashy --crash --all")
            .matches("Call Trace:")
            .count(),
        2
    );
    user.ok("again crashy");
    let shown = user.ok("show crashy");
    assert!(
        shown.contains(&format!("on {release}: {headline}")) && shown.contains("2 in all"),
        "{shown}"
    );

    // Habits, while there is a guest.
    assert_eq!(user.ok("ssh crashy uname -r").trim(), release);
    assert_eq!(user.ok("ssh crashy echo -t -- a").trim(), "-t -- a");
    let port = crate::rig::free_port();
    assert_eq!(
        user.ok(&format!("ssh crashy -L{port}:localhost:22 echo -n joined")),
        "joined"
    );
    assert!(user.ok("ssh crashy -tt tty").starts_with("/dev/pts/"));
    let port = crate::rig::free_port();
    let _forward = user.start(&format!("ssh -N -L 127.0.0.1:{port}:localhost:22 crashy"));
    until("the port leads to the guest", || {
        let mut greeting = [0; 4];
        let stream = std::net::TcpStream::connect(("127.0.0.1", port));
        stream
            .and_then(|mut stream| std::io::Read::read_exact(&mut stream, &mut greeting))
            .is_ok()
            && greeting == *b"SSH-"
    });
    fs::create_dir(user.home.join("sent")).unwrap();
    fs::write(user.home.join("sent/a $b:c"), "there and back").unwrap();
    user.ok("cp sent crashy:");
    user.ok("cp 'crashy:sent/a $b:c' ./fetched");
    assert_eq!(
        fs::read_to_string(user.home.join("fetched")).unwrap(),
        "there and back"
    );
    user.run("cp crashy:missing .").fails(1, "No such file");
    user.ok("rm crashy");
}
