//! Finding etcd and kube-apiserver: on PATH, else from conda-forge, else from their projects' releases.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::download::download;
use crate::host::files::{self, Lock, cannot};
use crate::host::process;
use crate::host::progress::{Progress, Reporter};
use crate::host::web::Web;

const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.5.21";
const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";

/// Where those that we fetch are kept.
pub fn dir(dirs: &Dirs) -> PathBuf {
    dirs.cache.join("programs")
}

pub struct Programs {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
}

pub async fn find(dirs: &Dirs, sink: &Reporter) -> Result<Programs> {
    let dir = dir(dirs);
    files::private_dir(&dir)?;
    let _lock = Lock::take(&dir.join("lock")).await?;
    let conda = match process::find(ETCD).and(process::find(API_SERVER)) {
        Some(_) => None,
        None => from_conda(&dir, sink).await,
    };
    let at_hand = |program| process::find(program).or(conda.as_ref().map(|bin| bin.join(program)));
    let etcd = match at_hand(ETCD) {
        Some(etcd) => etcd,
        None => released_etcd(&dir, sink).await?,
    };
    let api_server = match at_hand(API_SERVER) {
        Some(api_server) => api_server,
        None => released_api_server(&dir, sink).await?,
    };
    Ok(Programs { etcd, api_server })
}

/// The directory that has both, unless there is no conda client or it fails.
async fn from_conda(dir: &Path, sink: &Reporter) -> Option<PathBuf> {
    let prefix = dir.join(format!("conda-{KUBERNETES_VERSION}"));
    let finished = prefix.join("finished");
    if !finished.exists() {
        let client = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(process::find)?;
        let install = async {
            let _progress = Progress::new(
                sink,
                "installing etcd and kube-apiserver from conda-forge, once; this takes a minute or two",
            );
            files::remove(&prefix)?;
            let mut create = Command::new(client);
            create
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                    "--prefix",
                ])
                .arg(&prefix);
            process::output(
                create.args([ETCD, &format!("kubernetes-server={KUBERNETES_VERSION}")]),
            )
            .await?;
            files::replace(&finished, "")
        };
        install
            .await
            .inspect_err(|error| {
                sink.warning(&format!(
                    "{}; trying the official releases",
                    error.explain()
                ))
            })
            .ok()?;
    }
    Some(prefix.join("bin"))
}

fn mirror(variable: &str, official: &str) -> String {
    std::env::var(variable)
        .ok()
        .filter(|url| !url.is_empty())
        .unwrap_or(official.into())
        .trim_end_matches('/')
        .into()
}

async fn released_api_server(dir: &Path, sink: &Reporter) -> Result<PathBuf> {
    let program = dir.join(format!("{API_SERVER}-{KUBERNETES_VERSION}"));
    if !program.exists() {
        let base = mirror("GLOVEBOX_KUBERNETES_MIRROR", "https://dl.k8s.io/release");
        let url = format!("{base}/v{KUBERNETES_VERSION}/bin/linux/amd64/{API_SERVER}");
        let staged = dir.join("staged");
        download(
            &Web::default(),
            &url,
            Some(&format!("{url}.sha256")),
            &staged,
            sink,
        )
        .await?;
        install(&staged, &program)?;
    }
    Ok(program)
}

async fn released_etcd(dir: &Path, sink: &Reporter) -> Result<PathBuf> {
    let program = dir.join(format!("{ETCD}-{ETCD_VERSION}"));
    if !program.exists() {
        let base = mirror(
            "GLOVEBOX_ETCD_MIRROR",
            "https://github.com/etcd-io/etcd/releases/download",
        );
        let base = format!("{base}/v{ETCD_VERSION}");
        let name = format!("etcd-v{ETCD_VERSION}-linux-amd64");
        let archive = dir.join("etcd.tar.gz");
        let staged = dir.join("staged");
        download(
            &Web::default(),
            &format!("{base}/{name}.tar.gz"),
            Some(&format!("{base}/SHA256SUMS")),
            &archive,
            sink,
        )
        .await?;
        if !extract(&archive, &Path::new(&name).join(ETCD), &staged)
            .context(cannot("unpack", &archive))?
        {
            return Err(Error::new(format!("{name}.tar.gz holds no etcd"))
                .hint("install etcd on PATH yourself"));
        }
        install(&staged, &program)?;
        files::remove(&archive)?;
    }
    Ok(program)
}

/// Returns whether the archive has `member`.
fn extract(archive: &Path, member: &Path, to: &Path) -> std::io::Result<bool> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        if entry.path()? == member {
            return std::io::copy(&mut entry, &mut File::create(to)?).map(|_| true);
        }
    }
    Ok(false)
}

fn install(staged: &Path, program: &Path) -> Result<()> {
    let made_runnable = fs::set_permissions(staged, fs::Permissions::from_mode(0o755));
    made_runnable
        .and_then(|()| fs::rename(staged, program))
        .context(cannot("write", program))
}
