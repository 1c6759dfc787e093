//! Whether the API server will take the tokens of the web page's visitors.

use serde_json::Value;

use super::snapshot::{Snapshot, Unseen, text};
use super::{Check, Checked, fail};
use crate::text::printable;

pub const CHECKS: &[Check] = &[("web-login", login)];

fn login(snapshot: &Snapshot) -> Checked {
    let pods = snapshot.all("pods")?;
    let mut issuers = pods
        .iter()
        .map(|pod| text(pod, "/metadata/annotations/glovebox.dev~1issuer"));
    let Some(issuer) = issuers.find(|issuer| !issuer.is_empty()).map(printable) else {
        return Ok(Vec::new());
    };
    let is_api_server = |pod: &&Value| {
        text(pod, "/metadata/namespace") == "kube-system"
            && text(pod, "/metadata/labels/component") == "kube-apiserver"
    };
    let commands: Vec<_> = pods
        .iter()
        .filter(is_api_server)
        .map(command_line)
        .collect();
    let has_file = |command: &Vec<&str>| option(command, "--authentication-config").is_some();
    if commands.is_empty() || commands.iter().any(has_file) {
        return Err(Unseen(format!(
            "the API server must trust {issuer} for the web page to work, and its issuers cannot be seen from here"
        )));
    }
    let is_trusted = commands
        .iter()
        .all(|command| option(command, "--oidc-issuer-url") == Some(&issuer));
    Ok(Vec::from_iter((!is_trusted).then(|| {
        fail(
            format!("the API server does not trust {issuer}, so it refuses every visitor of the web page"),
            format!("start each kube-apiserver with --oidc-issuer-url={issuer} and your login proxy's --oidc-client-id"),
        )
    })))
}

fn command_line(pod: &Value) -> Vec<&str> {
    let lists = ["command", "args"].map(|field| pod["spec"]["containers"][0][field].as_array());
    let words = lists
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(Value::as_str);
    words.flat_map(|word| word.splitn(2, '=')).collect()
}

fn option<'a>(command: &[&'a str], name: &str) -> Option<&'a str> {
    command
        .iter()
        .skip_while(|word| **word != name)
        .nth(1)
        .copied()
}
