//! For working on the page.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::scenes;
use crate::rig::browser::Browser;
use crate::rig::cluster::Cluster;
use crate::rig::relay::Dice;
use crate::rig::web::OwnServer;

#[test]
#[ignore = "it serves until Ctrl-C: `make web-preview`"]
fn serve() {
    let cluster = Cluster::start();
    let _controller = cluster.controller();
    let lab = cluster.lab("gpu", 8, 8, scenes::generous_terms());
    scenes::usual_day(&lab);
    let mut engineers = OwnServer::start(&lab.alice, "");
    let administrators = OwnServer::start(&lab.admin, "");
    println!(
        "\nAs an engineer: {}\nAs an administrator: {}",
        engineers.link, administrators.link
    );
    let dice = Dice::new(2);
    for number in 100.. {
        assert!(
            !engineers.process.has_exited(),
            "{}",
            engineers.process.stderr()
        );
        scenes::request(&lab, &dice, number, "1m");
        std::thread::sleep(Duration::from_secs(15));
    }
}

#[test]
#[ignore = "for a person to look at: `make web-screenshots`"]
fn screenshots() {
    let dir = PathBuf::from(std::env::var_os("SCREENSHOTS").unwrap());
    std::fs::create_dir_all(&dir).unwrap();
    let cluster = Cluster::start();
    let _controller = cluster.controller();
    let lab = cluster.lab("gpu", 8, 8, scenes::generous_terms());
    let engineers = OwnServer::start(&lab.alice, "");
    let administrators = OwnServer::start(&lab.admin, "");
    let browser = Browser::start();
    browser.open(&engineers.link);
    browser.open(&administrators.link);
    let shoot = |scene: &str, pages: &[&str]| {
        for page in ["pool", "new", "sandboxes", "workspaces", "usage", "nodes"]
            .iter()
            .chain(pages)
        {
            let server = if *page == "nodes" {
                &administrators
            } else {
                &engineers
            };
            browser.open(&format!("{}/n/gpu/{page}", server.root()));
            for (look, scheme, width) in [
                ("light", "light", 1280),
                ("dark", "dark", 1280),
                ("phone", "light", 390),
            ] {
                browser.set_scheme(scheme);
                browser.screenshot(
                    width,
                    &dir.join(format!("{scene}-{}-{look}.png", page.replace('/', "-"))),
                );
                let overflow =
                    browser.run("return document.documentElement.scrollWidth - innerWidth");
                assert!(
                    overflow.as_i64() <= Some(0),
                    "{scene} {page} {look} is {overflow} pixels too wide"
                );
            }
        }
    };
    shoot("empty", &[]);
    lab.script("bisect-1", |script| {
        script.console = "[   41.2] probe: loading out-of-tree module\n[   41.3] BUG: kernel NULL pointer dereference, address: 0\n\
                          [   41.3] Kernel panic - not syncing: Fatal exception\n".into();
    });
    scenes::usual_day(&lab);
    lab.alice.until_phase("bisect-1", "Running");
    shoot(
        "usual",
        &[
            "sandboxes/bisect-1",
            "sandboxes/bisect-1/log",
            "sandboxes/uvm-21",
        ],
    );
    scenes::book(&lab, 24..100);
    shoot("crowded", &[]);
    assert_eq!(json!(browser.console_errors()), json!([]));
    println!("\nThey are in {}", dir.display());
}
