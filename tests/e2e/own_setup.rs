//! An engineer's own set-up: every kubeconfig that kubectl takes, and any arrangement of SSH keys.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::rig::cli::User;
use crate::rig::cluster::Cluster;
use crate::rig::lab::lab;
use crate::rig::server::{Certificates, Request, respond, serve_http};
use crate::rig::{Janitor, local, now, until};

fn edit_kubeconfig(user: &User, edit: impl FnOnce(&mut Value)) {
    let file = user.home.join("kubeconfig");
    let mut kubeconfig = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    edit(&mut kubeconfig);
    fs::write(file, kubeconfig.to_string()).unwrap();
}

fn write_program(user: &User, path: &str, script: &str) {
    let file = user.home.join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn an_exec_login_works_and_an_expired_one_says_what_to_do() {
    let lab = lab("login", 0, 0, json!({}));
    let mut token = Value::Null;
    edit_kubeconfig(&lab.alice, |kubeconfig| {
        token = kubeconfig["users"][0]["user"]["token"].take();
        let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", "interactiveMode": "Never"});
        kubeconfig["users"][0]["user"] = json!({"exec": plugin});
    });
    let credential = |token: &Value| {
        let status = json!({"token": token});
        format!(
            "echo '{}'",
            json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
        )
    };
    let with_plugin = |script: &str| {
        write_program(&lab.alice, "login", script);
        lab.alice.run("gpus")
    };
    with_plugin(&credential(&token)).ok();
    with_plugin(&credential(&json!("expired"))).fails(1, "log in to the cluster again");
    with_plugin("echo 'your session has ended' >&2; exit 1")
        .fails(1, "log in to the cluster again")
        .fails(1, "your session has ended");
}

#[test]
fn a_version_1_certificate_logs_in_and_may_act_as_anyone() {
    let dir = tempfile::tempdir().unwrap();
    let tools = User::new(dir.path());
    let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    tools
        .run_line(&format!(
            "openssl req -x509 {new_key} -subj /CN=ca -keyout ca.key -out ca.crt"
        ))
        .ok();
    tools
        .run_line(&format!(
            "openssl req {new_key} -subj /CN=old/O=system:masters -keyout key -out request"
        ))
        .ok();
    // From OpenSSL 3.2 on, only the first of these makes version 1. Before that, only the second runs.
    let signed = "-in request -CA ca.crt -CAkey ca.key -out crt";
    tools
        .run_line(&format!(
            "sh -c 'openssl req -x509v1 -config /dev/null {signed} || openssl x509 -req {signed}'"
        ))
        .ok();
    assert!(
        tools
            .run_line("openssl x509 -in crt -text")
            .ok()
            .contains("Version: 1 ")
    );

    let cluster = Cluster::start_with(&format!("--client-ca-file {}/ca.crt", dir.path().display()));
    let _controller = cluster.controller();
    let user = cluster.lab("lab", 1, 1, json!({})).alice;
    let owner = || user.json("create --dry-run")["spec"]["owner"].take();
    edit_kubeconfig(&user, |kubeconfig| {
        kubeconfig["users"][0]["user"] = json!({"client-certificate": dir.path().join("crt"), "client-key": dir.path().join("key")});
    });
    assert_eq!(owner(), "old");
    edit_kubeconfig(&user, |kubeconfig| {
        kubeconfig["users"][0]["user"]["as"] = json!("zoë");
        kubeconfig["users"][0]["user"]["as-groups"] = json!(["équipe", "engineers"]);
    });
    assert_eq!(owner(), "zoë");
}

/// An issuer that takes each refresh token once, and an API server that takes only its latest ID token.
fn serve_oidc(certificates: &Certificates, renewals: Arc<Mutex<u32>>) -> u16 {
    let id_token = |number: u32| {
        let claims = json!({"exp": now() / 3600 * 3600 + 7200, "number": number}).to_string();
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims))
    };
    let latest = Arc::new(Mutex::new(String::new()));
    serve_http(Some(certificates), move |request: Request| {
        let renewals = renewals.clone();
        let latest = latest.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let header = |name| {
                head.headers
                    .get(name)
                    .map_or("", |value| value.to_str().unwrap())
            };
            let mut renewals = renewals.lock().unwrap();
            let mut latest = latest.lock().unwrap();
            match head.uri.path() {
                "/.well-known/openid-configuration" => respond(
                    200,
                    json!({"token_endpoint": format!("https://{}/token", header("Host"))})
                        .to_string(),
                ),
                "/token"
                    if String::from_utf8_lossy(&body)
                        .contains(&format!("refresh_token=r{renewals}")) =>
                {
                    *renewals += 1;
                    *latest = id_token(*renewals);
                    let tokens = json!({"access_token": "a", "id_token": *latest, "refresh_token": format!("r{renewals}")});
                    respond(200, tokens.to_string())
                }
                "/token" => respond(400, r#"{"error": "invalid_grant"}"#),
                _ if header("Authorization") == format!("Bearer {latest}") => {
                    respond(200, r#"{"metadata": {}, "items": []}"#)
                }
                _ => respond(401, ""),
            }
        }
    })
}

#[test]
fn an_oidc_login_is_renewed_once_and_kubectl_goes_on_working() {
    let certificates = Certificates::new();
    let renewals = Arc::new(Mutex::new(0));
    let url = format!(
        "https://127.0.0.1:{}",
        serve_oidc(&certificates, renewals.clone())
    );
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("kubeconfig");
    let user = User::new(dir.path()).with("KUBECONFIG", &file);
    fs::write(dir.path().join("ca.crt"), &certificates.authority).unwrap();
    let expired = format!(
        "e30.{}.c2ln",
        BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#)
    );
    let settings = json!({
        "id-token": expired, "refresh-token": "r0", "client-id": "kubernetes",
        "idp-issuer-url": url, "idp-certificate-authority": dir.path().join("ca.crt"),
    });
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": "ca.crt"}}],
        "users": [{"name": "other", "user": {"token": "kept"}}, {"name": "u", "user": {"auth-provider": {"name": "oidc", "config": settings}}}],
    });
    fs::write(&file, kubeconfig.to_string()).unwrap();
    let expire = || {
        user.run_line(&format!(
            "kubectl config set-credentials u --auth-provider-arg id-token={expired}"
        ))
        .ok()
    };

    for running in [user.start("list"), user.start("list"), user.start("list")] {
        running.finish().ok();
    }
    assert_eq!(*renewals.lock().unwrap(), 1);
    let stored = fs::read_to_string(&file).unwrap();
    assert!(
        stored.contains("token: kept") && stored.contains("certificate-authority: ca.crt"),
        "{stored}"
    );
    expire();
    user.run_line("kubectl get --raw /api").ok();
    expire();
    user.ok("list");
    assert_eq!(*renewals.lock().unwrap(), 3);

    expire();
    *renewals.lock().unwrap() += 1;
    user.run("list")
        .fails(1, "your login has expired")
        .fails(1, "log in to the cluster again");
}

#[test]
fn no_proxy_with_a_trailing_comma_keeps_nobody_out() {
    let user = local::SHARED
        .user
        .clone()
        .with("HTTPS_PROXY", "127.0.0.1:1")
        .with("NO_PROXY", "localhost,example.com,");
    user.ok("list --local");
}

#[test]
fn the_right_key_is_sent_and_offered_first_whatever_the_agents_hold() {
    let plane = &local::SHARED;
    let home = plane.user.home.join("agents");
    let user = User::new(&home).with("GLOVEBOX_HOME", plane.state());
    let path = format!("{}/bin:/usr/bin:/bin", home.display());
    let user = user
        .with("PATH", path)
        .with("SSH_AUTH_SOCK", home.join("usual"));
    // ssh looks for its configuration in the account's home, whatever HOME says.
    write_program(
        &user,
        "bin/ssh",
        r#"exec /usr/bin/ssh -F "$HOME/config" "$@""#,
    );
    fs::write(home.join("config"), "").unwrap();
    let _agents = ["usual", "vault"]
        .map(|socket| Janitor::running(&home, "ssh-agent".as_ref(), &format!("-D -a {socket}")));
    until("the agents listen", || {
        home.join("usual").exists() && home.join("vault").exists()
    });
    let add_key = |agent: &str, name: &str| {
        let key = user.make_key(name, "-t ed25519");
        user.run_line(&format!("env SSH_AUTH_SOCK={agent} ssh-add {name}"))
            .ok();
        fs::remove_file(home.join(name)).unwrap();
        key
    };
    (0..7).for_each(|number| drop(add_key("usual", &format!("other-{number}"))));
    let in_the_vault = add_key("vault", "in-the-vault");
    user.make_key("eighth", "-t ed25519");

    user.ok("create crowded --no-workspace --ssh-key eighth.pub");
    let one_try = "sudo sed -i 's/^MaxAuthTries .*/MaxAuthTries 1/' /etc/ssh/sshd_config.d/*; sudo kill -HUP $(cat /run/sshd.pid)";
    assert!(
        user.ssh("crowded", "sudo /usr/sbin/sshd -G")
            .contains("maxauthtries 100")
    );
    user.ssh("crowded", one_try);
    until("it gets in at the first try", || {
        user.run("ssh crowded -- true").code == Some(0)
    });
    user.run_line("ssh-add eighth").ok();
    fs::remove_file(home.join("eighth")).unwrap();
    user.ssh("crowded", "true");
    user.ok("delete crowded");

    fs::write(
        home.join("config"),
        format!(
            "Host *\n  IdentityAgent {}/vault\n  IdentitiesOnly yes\n",
            home.display()
        ),
    )
    .unwrap();
    let keys = user.json("create vault --no-workspace")["spec"]["sshKeys"].to_string();
    assert!(
        keys.contains(&in_the_vault) && keys.matches("ssh-ed25519").count() <= 2,
        "{keys}"
    );
    assert_eq!(user.ssh("vault", "whoami"), "dev");
    user.ok("delete vault");
}
