//! OCI registries, with Docker's stored credentials and no Docker engine.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures::StreamExt;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::manifest::{self, OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::layer::{self, Layer};
use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::download::fingerprint;
use crate::host::files::{self, Lock, cannot};
use crate::host::progress::{Progress, Reporter};
use crate::host::web::Web;

pub struct Registry {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
}

impl Registry {
    /// An upload is one request, which is answered only at its end however long that takes.
    pub fn for_push(web: &Web, reference: &str) -> Result<Self> {
        Self::new(web, reference, None)
    }

    fn new(web: &Web, reference: &str, read_timeout: Option<Duration>) -> Result<Self> {
        let reference: Reference = reference
            .parse()
            .context(format!("{reference} is not an image reference"))
            .map_err(|error| {
                error.hint("write it like registry.example.com/team/name:tag, in lower case")
            })?;
        let host = reference.registry().split(':').next().unwrap_or_default();
        // As with Docker, only this machine is trusted without TLS.
        let is_loopback = host == "localhost"
            || host
                .parse()
                .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let proxy = web
            .proxy
            .as_ref()
            .filter(|_| !is_loopback)
            .map(ToString::to_string);
        let pem = |pem: &String| Certificate {
            encoding: CertificateEncoding::Pem,
            data: pem.clone().into(),
        };
        let config = ClientConfig {
            protocol: if is_loopback {
                ClientProtocol::Http
            } else {
                ClientProtocol::Https
            },
            extra_root_certificates: web.authorities.iter().map(pem).collect(),
            connect_timeout: Some(Duration::from_secs(10)),
            read_timeout,
            // ECR, Artifact Registry and Artifactory refuse a layer that comes in chunks.
            use_monolithic_push: true,
            https_proxy: proxy,
            no_proxy: Some(web.no_proxy.join(",")),
            // The image is for x86-64 Linux, whatever this machine is.
            platform_resolver: Some(Box::new(oci_client::client::linux_amd64_resolver)),
            ..ClientConfig::default()
        };
        let auth = credentials(reference.registry())?;
        Ok(Self {
            client: config.try_into().context("cannot set up HTTPS")?,
            reference,
            auth,
        })
    }

    fn failure(&self, verb: &str) -> impl Fn(oci_client::errors::OciDistributionError) -> Error {
        let attempt = format!("cannot {verb} {}", self.reference);
        let registry = self.reference.registry().to_owned();
        move |cause| {
            Error::caused(&attempt, cause).hint(format!(
                "check the reference; if it needs a login, run `docker login {registry}`"
            ))
        }
    }

    /// Fails where a push would for its reference or its login, and leaves nothing that a tag leads to.
    pub async fn try_out(&self) -> Result<()> {
        let failed = self.failure("push to");
        let login = self
            .client
            .auth(&self.reference, &self.auth, RegistryOperation::Push);
        login.await.map_err(&failed)?;
        let empty = "{}";
        let digest = layer::digest(empty.as_bytes());
        let pushed = self.client.push_blob(&self.reference, empty, &digest).await;
        pushed.map(drop).map_err(&failed)
    }

    /// Returns the reference by digest.
    pub async fn push(&self, layer: Layer, sink: &Reporter) -> Result<String> {
        let Self {
            client,
            reference,
            auth,
        } = self;
        let failed = self.failure("push to");
        client
            .auth(reference, auth, RegistryOperation::Push)
            .await
            .map_err(&failed)?;
        if !client
            .blob_exists(reference, &layer.digest)
            .await
            .unwrap_or(false)
        {
            let mut progress = Progress::new(sink, format!("pushing to {reference}"));
            let mut sent = 0;
            let size = layer.size;
            let file = tokio::fs::File::from_std(layer.file);
            let chunks = futures::stream::try_unfold(file, async |mut file| {
                let mut chunk = Vec::new();
                (&mut file).take(1 << 20).read_to_end(&mut chunk).await?;
                Ok((!chunk.is_empty()).then(|| (hyper::body::Bytes::from(chunk), file)))
            });
            let chunks = chunks.inspect(move |chunk| {
                sent += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
                progress.bytes(sent, Some(size));
            });
            client
                .push_blob_stream(reference, chunks, &layer.digest, Some(size))
                .await
                .map_err(&failed)?;
        }
        let config = json!({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [layer.diff_id]}}).to_string();
        let describe = |media_type: &str, digest, size: u64| OciDescriptor {
            media_type: media_type.into(),
            digest,
            size: size.cast_signed(),
            ..OciDescriptor::default()
        };
        let manifest = OciImageManifest {
            media_type: Some(manifest::OCI_IMAGE_MEDIA_TYPE.into()),
            config: describe(
                manifest::IMAGE_CONFIG_MEDIA_TYPE,
                layer::digest(config.as_bytes()),
                config.len() as u64,
            ),
            layers: vec![describe(
                manifest::IMAGE_LAYER_GZIP_MEDIA_TYPE,
                layer.digest,
                layer.size,
            )],
            ..OciImageManifest::default()
        };
        client
            .push_blob(reference, config, &manifest.config.digest)
            .await
            .map_err(&failed)?;
        client
            .push_manifest(reference, &manifest.into())
            .await
            .map_err(&failed)?;
        let digest = client
            .fetch_manifest_digest(reference, auth)
            .await
            .map_err(&failed)?;
        Ok(reference.clone_with_digest(digest).whole())
    }
}

fn credentials(registry: &str) -> Result<RegistryAuth> {
    let server = if registry == "docker.io" {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        // Azure's registry takes its refresh token as the password of this user.
        Ok(DockerCredential::IdentityToken(token)) => Ok(RegistryAuth::Basic(
            "00000000-0000-0000-0000-000000000000".into(),
            token,
        )),
        Err(CredentialRetrievalError::CredentialDecodingError) => Err(Error::new(format!(
            "Docker's stored login for {registry} cannot be read"
        ))
        .hint(format!("run `docker login {registry}` again"))),
        // A helper also fails when it merely has no entry.
        Err(_) => Ok(RegistryAuth::Anonymous),
    }
}

/// Names the directory that a reference last led to, since a tag can move.
fn pointer(dirs: &Dirs, reference: &str) -> PathBuf {
    dirs.cache
        .join("images")
        .join(format!("{}.reference", fingerprint(reference)))
}

/// The directory of the last pull.
pub fn pulled(dirs: &Dirs, reference: &str) -> Option<PathBuf> {
    let name = files::read_text(&pointer(dirs, reference)).ok()?;
    Some(dirs.cache.join("images").join(name)).filter(|dir| dir.exists())
}

/// Returns a directory with the image's `disk`, or its `kernel` and `initrd`.
pub async fn pull(dirs: &Dirs, web: &Web, name: &str, sink: &Reporter) -> Result<PathBuf> {
    let registry = Registry::new(web, name, Some(Duration::from_secs(300)))?;
    let Registry {
        client,
        reference,
        auth,
    } = &registry;
    let failed = registry.failure("pull");
    let (manifest, digest) = match client
        .pull_image_manifest(reference, auth)
        .await
        .map_err(&failed)
    {
        Ok(answer) => answer,
        Err(error) => {
            let copy = pulled(dirs, name);
            copy.as_ref()
                .inspect(|_| super::warn_of_old_copy(sink, &error));
            return copy.ok_or(error);
        }
    };
    let images = dirs.cache.join("images");
    let key = format!("oci-{}", fingerprint(digest));
    let dir = images.join(&key);
    files::private_dir(&images)?;
    let _lock = Lock::take(&dir.with_extension("lock")).await?;
    if !dir.exists() {
        let _progress = Progress::new(sink, format!("pulling {name}"));
        let partial = dir.with_extension("partial");
        files::remove(&partial)?;
        files::private_dir(&partial)?;
        for layer in &manifest.layers {
            let blob = tempfile::NamedTempFile::with_prefix_in("layer", &partial)
                .context(cannot("write", &partial))?;
            let mut file = tokio::fs::File::create(blob.path())
                .await
                .context(cannot("write", &partial))?;
            client
                .pull_blob(reference, layer, &mut file)
                .await
                .map_err(&failed)?;
            file.sync_all().await.context(cannot("write", &partial))?;
            let into = partial.clone();
            let unpacked = tokio::task::spawn_blocking(move || unpack(blob.path(), &into)).await;
            unpacked
                .map_err(io::Error::other)
                .flatten()
                .context(format!("cannot unpack {name}"))?;
        }
        std::fs::rename(&partial, &dir).context(cannot("write", &dir))?;
    }
    files::replace(&pointer(dirs, name), key).map(|()| dir)
}

/// Under names of our own, so that no path of the archive's is ever used.
fn unpack(blob: &Path, dir: &Path) -> io::Result<()> {
    let mut blob = BufReader::new(File::open(blob)?);
    let tar: Box<dyn Read> = match blob.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(blob)),
        _ => Box::new(blob),
    };
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry
            .path()?
            .to_string_lossy()
            .trim_start_matches(['.', '/'])
            .to_owned();
        let name = match path.as_str() {
            _ if !entry.header().entry_type().is_file() => continue,
            layer::KERNEL => "kernel",
            layer::INITRD => "initrd",
            _ if path.starts_with("disk/") && !path.starts_with("disk/.wh.") => "disk",
            _ => continue,
        };
        let mut file = File::create(dir.join(name))?;
        io::copy(&mut entry, &mut file)?;
        file.sync_all()?;
    }
    Ok(())
}
