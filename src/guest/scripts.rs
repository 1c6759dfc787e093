//! The shell scripts that run in a guest. Any text of a user's or a pool's goes in through `quote`.

use serde::Serialize;
use tera::{Kwargs, State, Tera};

use super::keys::KeyPair;
use super::{Profile, SHARED_MARK, Software, UID, USER, endpoint, shared_keys};
use crate::api::SandboxSpec;
use crate::error::{Context, Result};

/// Sent with each command that uses them, so that a guest never holds an older version than the client's.
pub const DISCONNECT: &str = include_str!("scripts/disconnect.sh");
pub const KERNEL: &str = include_str!("scripts/kernel.sh");
pub const MODULES: &str = include_str!("scripts/modules.sh");
pub const REPORT: &str = include_str!("scripts/report.sh");
pub const RENEW: &str = include_str!("scripts/renew.sh");
pub const SAVE: &str = include_str!("scripts/save.sh");
pub const VERIFY: &str = include_str!("scripts/verify.sh");
/// Where [`KERNEL`] and [`MODULES`] expect files from the user's machine.
pub const UPLOADS: &str = "/var/lib/glovebox/upload";

macro_rules! templates {
    ($($name:literal),*) => { [$((concat!($name, ".sh.tera"), include_str!(concat!("scripts/", $name, ".sh.tera")))),*] };
}

/// One of those by which a guest knows its lease and reports its activity.
#[derive(Serialize)]
struct LeaseScript {
    name: &'static str,
    text: &'static str,
}

macro_rules! lease_scripts {
    ($($name:literal),*) => { [$(LeaseScript { name: $name, text: include_str!(concat!("scripts/lease/", $name)) }),*] };
}

const LEASE_SCRIPTS: [LeaseScript; 6] = lease_scripts!(
    "answer.sh",
    "command.sh",
    "common.sh",
    "signals.sh",
    "stop.sh",
    "watch.sh"
);

pub fn boot(profile: &Profile, host_key: &KeyPair) -> Result<String> {
    let setup = profile.needs_setup().then(|| setup(profile)).transpose()?;
    render(
        "boot",
        profile,
        &[
            ("endpoint_token", &endpoint::token(&host_key.private)),
            ("renew_script", RENEW),
            ("setup_script", &setup.unwrap_or_default()),
        ],
    )
}

pub fn setup(profile: &Profile) -> Result<String> {
    render("setup", profile, &[])
}

/// Installs `software` in an image's tree, when it is run there with the argument `bake`.
pub fn bake(software: Software) -> Result<String> {
    setup(&Profile {
        software,
        ..Profile::default()
    })
}

pub fn container(profile: &Profile, host_key: &KeyPair) -> Result<String> {
    render(
        "container",
        profile,
        &[
            ("host_key", &host_key.private),
            ("renew_script", ""),
            ("endpoint_token", &endpoint::token(&host_key.private)),
            ("keys", &profile.authorized_keys.join("\n")),
        ],
    )
}

/// For the guest's user: makes the collaborators' keys those of `spec`, and touches no other line.
pub fn share(spec: &SandboxSpec) -> Result<String> {
    let lines: String = shared_keys(spec).map(|key| key + "\n").collect();
    render("share", &Profile::default(), &[("lines", &lines)])
}

/// One word for a POSIX shell, which cannot hold a NUL.
pub fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', ""))
        .expect("only a NUL cannot be quoted")
        .into_owned()
}

fn render(name: &str, values: &impl Serialize, more: &[(&'static str, &str)]) -> Result<String> {
    let render = || {
        let mut tera = Tera::default();
        tera.register_filter("quote", |text: &str, _: Kwargs, _: &State| quote(text));
        tera.add_raw_templates(templates!(
            "access",
            "boot",
            "common",
            "container",
            "lease",
            "root",
            "settings",
            "setup",
            "share",
            "web",
            "workspace"
        ))?;
        let mut context = tera::Context::from_serialize(values)?;
        let constants = [
            ("user", USER),
            ("uid", &UID.to_string()),
            ("endpoint_port", &endpoint::PORT.to_string()),
            ("sshd_starts", super::console::SSHD_STARTS),
            ("workspace_serial", super::WORKSPACE_SERIAL),
            ("shared_mark", SHARED_MARK),
            ("kernel_script", KERNEL),
            ("packages_script", include_str!("scripts/packages.sh")),
        ];
        constants
            .iter()
            .chain(more)
            .for_each(|(key, value)| context.insert(*key, value));
        context.insert("lease_scripts", &LEASE_SCRIPTS);
        tera.render(&format!("{name}.sh.tera"), &context)
    };
    render().context("cannot render a guest script")
}
