//! Building an image from a recipe of `vm-images/`, which the binary carries.

use std::fs::{self, File};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::api::Image;
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::download::fingerprint;
use crate::host::files::{self, Lock, cannot};
use crate::host::process;
use crate::host::progress::{Progress, Reporter};
use crate::host::web::Web;
use crate::model::images;
use crate::text::listed;

pub struct Recipe {
    pub name: &'static str,
    pub summary: &'static str,
    /// Whether it makes a disk, rather than a container's files.
    pub boots: bool,
    /// Paths under `vm-images/`, and their text.
    files: &'static [(&'static str, &'static str)],
}

macro_rules! embed {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("../../vm-images/", $path)))),*] };
}

pub const RECIPES: [Recipe; 3] = [
    Recipe {
        name: "debian",
        summary: "Debian 13 with GRUB, systemd, cloud-init and a kernel fit for GPUs",
        boots: true,
        files: embed!("run.sh", "bootstrap.sh", "debian/build.sh"),
    },
    Recipe {
        name: "mini",
        summary: "sshd and sudo only; boots in seconds without KVM",
        boots: true,
        files: embed!(
            "run.sh",
            "bootstrap.sh",
            "mini/build.sh",
            "mini/init.sh",
            "mini/boot.sh",
            "mini/seed.jq"
        ),
    },
    Recipe {
        name: "kata",
        summary: "Debian 13 with sshd and sudo, as a container image for a Kata pool",
        boots: false,
        files: embed!("run.sh", "bootstrap.sh", "kata/build.sh"),
    },
];

/// Programs that the recipes run, and their Debian packages.
const TOOLS: [(&str, &str); 6] = [
    ("mmdebstrap", "mmdebstrap"),
    ("mke2fs", "e2fsprogs"),
    ("mkfs.vfat", "dosfstools"),
    ("mcopy", "mtools"),
    ("sfdisk", "fdisk"),
    ("qemu-img", "qemu-utils"),
];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const PASSED_TO_SUDO: &str =
    "--preserve-env=http_proxy,https_proxy,no_proxy,GLOVEBOX_DEBIAN_MIRROR";

impl Recipe {
    pub fn named(name: &str) -> Option<&'static Self> {
        RECIPES.iter().find(|recipe| recipe.name == name)
    }

    pub fn of(image: &Image) -> Option<&'static Self> {
        Self::named(images::recipe_of(image)?)
    }

    /// Its disk or archive, if it has been built with this `bake` script, which may be empty.
    pub fn built(&self, dirs: &Dirs, bake: &str) -> Option<PathBuf> {
        Some(
            self.dir(dirs, bake)
                .join(if self.boots { "disk" } else { "files.tar" }),
        )
        .filter(|file| file.exists())
    }

    /// Whether this machine has what building takes.
    pub fn check_buildable() -> Result<()> {
        let mut missing: Vec<_> = TOOLS
            .iter()
            .filter(|(tool, _)| process::find(tool).is_none())
            .map(|(_, package)| *package)
            .collect();
        missing.extend((!Path::new(KEYRING).exists()).then_some("debian-archive-keyring"));
        let otherwise = format!(
            "or use a ready-made image: `--image {}`, or a path or URL",
            crate::model::images::OFFICIAL_DEBIAN
        );
        if !missing.is_empty() {
            return Err(
                Error::new(format!("building an image needs {}", listed(&missing))).hint(format!(
                    "run `sudo apt-get install {}`, {otherwise}",
                    missing.join(" ")
                )),
            );
        }
        if !rustix::process::geteuid().is_root() && process::find("sudo").is_none() {
            return Err(Error::new("building an image needs root or sudo")
                .hint(format!("install sudo, {otherwise}")));
        }
        Ok(())
    }

    /// Builds the image unless the cache has it.
    pub async fn build(
        &self,
        dirs: &Dirs,
        web: &Web,
        bake: &str,
        sink: &Reporter,
    ) -> Result<PathBuf> {
        if let Some(image) = self.built(dirs, bake) {
            return Ok(image);
        }
        Self::check_buildable()?;
        let dir = self.dir(dirs, bake);
        files::private_dir(&dirs.cache.join("images"))?;
        let lock = dir.with_extension("lock");
        let _lock = match Lock::try_take(&lock)? {
            Some(lock) => lock,
            None => {
                let _progress =
                    Progress::new(sink, format!("waiting for another build of {}", self.name));
                Lock::take(&lock).await?
            }
        };
        if self.built(dirs, bake).is_none() {
            let work = dir.with_extension("build");
            self.unpack(&work)?;
            if !bake.is_empty() {
                files::replace(&work.join("bake.sh"), bake)?;
                files::replace(
                    &work.join("authorities.pem"),
                    web.authorities.join("\n") + "\n",
                )?;
            }
            self.run(&work, web, &dir.with_extension("log"), sink)
                .await?;
            files::remove(&dir)?;
            fs::rename(work.join("out"), &dir).context(cannot("write", &dir))?;
            files::remove(&work)?;
        }
        self.built(dirs, bake)
            .ok_or_else(|| Error::new(format!("the recipe of {} made no disk", self.name)))
    }

    /// Keyed by the recipe, so that a changed one is built anew.
    pub(super) fn dir(&self, dirs: &Dirs, bake: &str) -> PathBuf {
        let recipe: String = self
            .files
            .iter()
            .flat_map(|(path, text)| [*path, *text])
            .chain([bake])
            .collect();
        dirs.cache
            .join("images")
            .join(format!("{}-{}", self.name, fingerprint(recipe)))
    }

    fn unpack(&self, work: &Path) -> Result<()> {
        files::private_dir(&work.join(self.name))?;
        self.files
            .iter()
            .try_for_each(|(path, text)| files::replace(&work.join(path), text))
    }

    async fn run(&self, work: &Path, web: &Web, log_path: &Path, sink: &Reporter) -> Result<()> {
        let mut log = File::options()
            .create(true)
            .append(true)
            .open(log_path)
            .context(cannot("write", log_path))?;
        log.set_len(0).context(cannot("write", log_path))?;
        let proxy = web.proxy.iter().flat_map(|url| {
            [
                ("http_proxy", url.to_string()),
                ("https_proxy", url.to_string()),
                ("no_proxy", web.no_proxy.join(",")),
            ]
        });
        let mut child = root_shell(sink)
            .await?
            .args(["run.sh", self.name])
            .envs(proxy)
            .current_dir(work)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log.try_clone().context(cannot("write", log_path))?)
            .spawn()
            .context("cannot run the recipe")?;
        let mut progress = Progress::new(
            sink,
            format!(
                "building the {} image, once; this takes 1 to 5 minutes, and more with tools",
                self.name
            ),
        );
        if let Some(stdout) = child.stdout.take() {
            let mut lines = BufReader::new(stdout).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                let line = String::from_utf8_lossy(&line);
                writeln!(log, "{line}").ok();
                line.strip_prefix("step: ")
                    .inspect(|step| progress.step(format!("  {step}")));
            }
        }
        if child
            .wait()
            .await
            .context("cannot run the recipe")?
            .success()
        {
            return Ok(());
        }
        Err(Error::new(format!(
            "cannot build the {} image:\n{}",
            self.name,
            files::last_lines(log_path, 6)
        ))
        .hint(format!(
            "the whole log is {}; GLOVEBOX_DEBIAN_MIRROR names another mirror",
            log_path.display()
        )))
    }
}

async fn root_shell(sink: &Reporter) -> Result<Command> {
    if rustix::process::geteuid().is_root() {
        return Ok(Command::new("sh"));
    }
    sink.step("building an image takes root, so the recipe runs under sudo");
    // Any password is asked for now, before a spinner takes the line.
    let prompt = if std::io::stdin().is_terminal() {
        None
    } else {
        Some("--non-interactive")
    };
    if !Command::new("sudo")
        .args(prompt)
        .arg("true")
        .status()
        .await
        .context("cannot run sudo")?
        .success()
    {
        return Err(Error::new("sudo refused")
            .hint("run `glovebox image build` in a terminal, as a user with sudo"));
    }
    let mut sudo = Command::new("sudo");
    sudo.args(prompt).args([PASSED_TO_SUDO, "sh"]);
    Ok(sudo)
}
