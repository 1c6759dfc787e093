//! Fetching large files, checked against their publisher's sums.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use ring::digest;
use serde::{Deserialize, Serialize};

use super::files::{self, cannot};
use super::progress::{Progress, Reporter};
use super::web::Web;
use crate::error::{Context, Error, Result};

/// A short name for `content` that is safe in a path.
pub fn fingerprint(content: impl AsRef<[u8]>) -> String {
    hex::encode(&digest::digest(&digest::SHA256, content.as_ref()).as_ref()[..8])
}

/// Whether trying again could help.
pub fn is_transient(error: &reqwest::Error) -> bool {
    match error.status() {
        Some(status) => {
            status.is_server_error() || status == reqwest::StatusCode::TOO_MANY_REQUESTS
        }
        None => !error.is_builder(),
    }
}

/// How a server tells one version of a file from the next. It need not.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Version {
    etag: Option<String>,
    modified: Option<String>,
}

/// Downloads `url` to `file`, which appears only when it is whole and matches the list at `sums_url`.
/// The caller holds a lock on `file`.
pub async fn download(
    web: &Web,
    url: &str,
    sums_url: Option<&str>,
    file: &Path,
    sink: &Reporter,
) -> Result<()> {
    download_if_changed(web, url, sums_url, file, &Version::default(), sink)
        .await
        .map(drop)
}

/// As [`download`], but returns `None` and writes nothing if the server still has the version that is `known`.
pub async fn download_if_changed(
    web: &Web,
    url: &str,
    sums_url: Option<&str>,
    file: &Path,
    known: &Version,
    sink: &Reporter,
) -> Result<Option<Version>> {
    let name = url
        .split(['?', '#'])
        .next()
        .and_then(|path| path.rsplit('/').next())
        .unwrap_or(url);
    let client = web
        .client()?
        .connect_timeout(Duration::from_secs(10))
        .read_timeout(Duration::from_secs(60))
        .build()
        .context("cannot set up HTTPS")?;
    let partial = file.with_extension("partial");
    let attempt = || async {
        let expected = match sums_url {
            Some(sums_url) => Some(published_sum(&client, sums_url, name).await?),
            None => None,
        };
        fetch(&client, url, name, expected, &partial, known, sink).await
    };
    let fetched = attempt
        .retry(ExponentialBuilder::default().with_max_times(2))
        .when(|error: &Error| error.find().is_some_and(is_transient))
        .notify(|error, _| sink.step(&format!("{}; trying again", error.explain())))
        .await;
    match fetched {
        Ok(None) => Ok(None),
        Ok(version) => std::fs::rename(&partial, file)
            .map(|()| version)
            .context(cannot("write", file)),
        Err(error) => {
            files::remove(&partial)?;
            Err(error.hint("check the address, your connection and HTTPS_PROXY, then try again"))
        }
    }
}

async fn published_sum(client: &reqwest::Client, url: &str, name: &str) -> Result<String> {
    let list = async {
        client
            .get(url)
            .send()
            .await?
            .error_for_status()?
            .text()
            .await
    };
    let list = list
        .await
        .context(format!("cannot download the checksum of {name}"))?;
    sum_for(&list, name).ok_or_else(|| Error::new(format!("{url} has no checksum for {name}")))
}

/// Reads `sha256sum`'s or `sha512sum`'s output, or a lone sum.
fn sum_for(list: &str, name: &str) -> Option<String> {
    list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let sum = words
            .next()
            .filter(|sum| matches!(sum.len(), 64 | 128) && hex::decode(sum).is_ok())?;
        words
            .next()
            .is_none_or(|listed| listed.trim_start_matches('*') == name)
            .then(|| sum.to_lowercase())
    })
}

async fn fetch(
    client: &reqwest::Client,
    url: &str,
    name: &str,
    expected: Option<String>,
    to: &Path,
    known: &Version,
    sink: &Reporter,
) -> Result<Option<Version>> {
    let failed = format!("cannot download {name}");
    let request = match known {
        Version {
            etag: Some(etag), ..
        } => client.get(url).header(IF_NONE_MATCH, etag),
        Version {
            modified: Some(time),
            ..
        } => client.get(url).header(IF_MODIFIED_SINCE, time),
        _ => client.get(url),
    };
    let mut response = request
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
        .context(&failed)?;
    if response.status() == reqwest::StatusCode::NOT_MODIFIED {
        return Ok(None);
    }
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let version = Version {
        etag: header(ETAG),
        modified: header(LAST_MODIFIED),
    };
    let mut progress = Progress::new(sink, format!("downloading {name}"));
    let total = response.content_length();
    let long = expected.as_ref().is_some_and(|sum| sum.len() == 128);
    let mut hash = digest::Context::new(if long {
        &digest::SHA512
    } else {
        &digest::SHA256
    });
    let mut file = File::create(to).context(cannot("write", to))?;
    let mut done = 0;
    while let Some(chunk) = response.chunk().await.context(&failed)? {
        hash.update(&chunk);
        file.write_all(&chunk).context(cannot("write", to))?;
        done += chunk.len() as u64;
        progress.bytes(done, total);
    }
    file.sync_all().context(cannot("write", to))?;
    let actual = hex::encode(hash.finish());
    match expected {
        Some(expected) if expected != actual => Err(Error::new(format!(
            "{name} has the checksum {actual}, not the published {expected}"
        ))),
        _ => Ok(Some(version)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parser_tests::text_with;

    #[test]
    fn sums_are_found_in_each_publishers_format() {
        let a = "a".repeat(64);
        let b = "b".repeat(128);
        assert_eq!(sum_for(&a, "kube-apiserver"), Some(a.clone()));
        assert_eq!(
            sum_for(
                &format!("{a}  other.qcow2\n{b}  ours.qcow2\n"),
                "ours.qcow2"
            ),
            Some(b)
        );
        assert_eq!(
            sum_for(&format!("{a} *ours.img\r\n"), "ours.img"),
            Some(a.clone())
        );
        assert_eq!(
            sum_for(&format!("{a}  other.img\n<html>"), "ours.img"),
            None
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn only_the_sum_of_the_file_named_is_taken(others in text_with(&["\n", " ", "*", "other.img", "abcd"])) {
            let sum = "ab".repeat(32);
            assert_eq!(sum_for(&format!("{} *x{others}\n{sum}  disk.img\r\n", "cd".repeat(32)), "disk.img"), Some(sum));
        }
    }
}
