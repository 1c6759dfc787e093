//! The page as a person uses it.

use serde_json::json;

use super::scenes;
use crate::rig::browser::Browser;
use crate::rig::lab::lab;
use crate::rig::web::OwnServer;
use crate::rig::{seconds, until};

const ENTER: &str = "\u{e007}";
const BACKSPACE: &str = "\u{e003}";

#[test]
fn an_engineer_books_waits_types_on_the_console_extends_and_ends() {
    let lab = lab(
        "browser",
        1,
        2,
        json!({"defaults": {"driver": {"version": "none"}}}),
    );
    lab.script("mine", |script| script.real = true);
    lab.bob.ok("create ahead --gpus 2 --for 2h");
    let server = OwnServer::start(&lab.alice, "");
    let browser = Browser::start();
    browser.devtools(
        "Emulation.setTimezoneOverride",
        json!({"timezoneId": "Asia/Kathmandu"}),
    );
    browser.open(&server.link);
    assert_eq!(
        browser.address(),
        format!("{}/n/browser/pool", server.root())
    );
    browser.until_shown("#timeline-browser h2", "Asia/Kat");
    browser.until_shown(".supply", "0 of 2 free");
    browser.check_page();

    // The offer follows the form, and a change in the pool loses nothing of what is typed.
    browser.click("#timeline-browser a.gap");
    browser.until_shown("h1", "New sandbox");
    browser.back();
    browser.click("a.primary[href=new]");
    browser.fill("[name=name]", "mine");
    browser.fill("[name=length]", "300d");
    browser.until_shown("#offer", "This cannot be booked");
    browser.fill("[name=length]", "3h");
    browser.until_shown("#offer", "3h, from when");
    browser.until_shown(".command", "glovebox create mine --for 3h");
    let first_offer = browser.text("#offer h2");
    lab.bob.ok("extend ahead --by 1h");
    until("the offer is a later one", || {
        browser.text("#offer h2") != first_offer
    });
    assert_eq!(
        browser.run("return [document.activeElement.name, document.activeElement.value]"),
        json!(["length", "3h"])
    );
    browser.check_page();
    browser.run("document.getElementById('book').click(); document.getElementById('book').click()");
    browser.until_shown("#ahead", "ahead");
    assert_eq!(lab.api.list(&lab.path("sandboxes")).len(), 2);
    browser.check_page();

    lab.bob.ok("delete ahead");
    let end = seconds(&lab.alice.until_phase("mine", "Running")["expiresAt"]);
    browser.until_shown("#time-left", "left");
    browser.click("#open-console");
    browser.until_shown("#terminal [role=status]", "Connected");
    browser.type_in(
        "#terminal textarea",
        &format!("{ENTER}echo '<b>'$((6 * 7))-$USERR{BACKSPACE}{ENTER}"),
    );
    browser.until_shown("#terminal pre", "<b>42-dev");
    browser.check_page();

    browser.fill("#extend [name=by]", "30m");
    browser.click("#extend button");
    browser.until_shown("#outcome", "Extended by 30m");
    assert_eq!(seconds(&lab.alice.status("mine")["expiresAt"]), end + 1800);
    browser.until_shown("#terminal pre", "<b>42-dev");
    browser.click("#sharing summary");
    browser.fill("#share [name=user]", &format!("bob@example.com{ENTER}"));
    browser.until_shown("#sharing summary", "with 1");
    browser.click("#sharing summary");
    browser.click("#sharing form.row button");
    until("bob has gone from it", || {
        browser.text("#sharing summary").as_deref() == Some("Share it")
    });
    browser.click("#log");
    browser.until_shown("#output", "<b>42-dev");
    browser.check_page();
    browser.back();
    browser.click("#restarting summary");
    browser.click("#restart button");
    browser.until_shown("#outcome", "It is restarting");
    browser.click("#ending summary");
    browser.click("#end button");
    browser.until_shown("h1", "Ended");
    browser.check_page();
    browser.click("#repeat button");
    until("it is booked again", || {
        lab.alice.status("mine")["phase"] != "Ended"
    });

    drop(server);
    browser.until_shown("#connection", "is lost");
}

#[test]
fn an_administrator_reads_usage_looks_after_nodes_and_deletes_a_workspace() {
    let lab = lab("overseer", 2, 4, json!({}));
    scenes::add_history(&lab);
    let spec = json!({"owner": "<i>alice</i>", "size": "1Gi"});
    let workspace = json!({"apiVersion": "glovebox.dev/v1alpha1", "kind": "Workspace", "metadata": {"name": "old"}, "spec": spec});
    lab.api.create(&lab.path("workspaces"), workspace);
    lab.alice.ok("create box --no-workspace");
    let server = OwnServer::start(&lab.admin, "");
    let browser = Browser::start();
    browser.open(&server.link);

    browser.click("nav a[href$=nodes]");
    browser.click("#quarantine-overseer-2 summary");
    browser.fill(
        "#quarantine-overseer-2 [name=reason]",
        &format!("<script>x</script>{ENTER}"),
    );
    browser.until_shown("#node-overseer-2", "Quarantined");
    browser.until_shown("#node-overseer-2", "<script>x</script>");
    browser.click("#maintain-overseer-1 summary");
    browser.check_page();
    browser.click("#maintain-overseer-1 button");
    browser.until_shown("#node-overseer-1", "Call it off");
    browser.click("nav a[href$=pool]");
    until("the timeline has both", || {
        browser.run("return ['.maintenance', '.closed'].every((kind) => document.querySelector('.lanes ' + kind))") == true
    });
    browser.back();
    browser.click("#node-overseer-1 form.row button");
    browser.until_shown("#outcome", "called off");
    browser.click("#restore-overseer-2 button");
    lab.until_pool_says("2 of 2 node");

    browser.click("nav a[href$=usage]");
    browser.until_shown("#by-user", "engineer-3@example.com");
    browser.check_page();
    browser.click("nav a[href$=sandboxes]");
    browser.until_shown("#sandbox-box", "alice@example.com");
    browser.check_page();
    browser.click("nav a[href$=workspaces]");
    browser.until_shown("tbody", "<i>alice</i>");
    browser.click("tbody summary");
    browser.check_page();
    assert!(lab.get("workspaces/old").is_some());
    browser.click("tbody button");
    browser.until_shown("#all", "no workspaces yet");

    browser.devtools("Network.clearBrowserCookies", json!({}));
    lab.alice.ok("delete box");
    browser.until_shown("#connection", "login has expired");
}
