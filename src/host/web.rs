//! The way out to the web: a proxy, and the authorities to trust beside the system's.

use crate::error::{Context, Result};

/// Without a proxy of its own, a client takes the environment's.
#[derive(Clone, Default, PartialEq)]
pub struct Web {
    /// May hold a password, so this has no `Debug`.
    pub proxy: Option<reqwest::Url>,
    pub no_proxy: Vec<String>,
    /// One PEM certificate each.
    pub authorities: Vec<String>,
}

impl Web {
    pub fn client(&self) -> Result<reqwest::ClientBuilder> {
        let mut builder =
            reqwest::Client::builder().user_agent(concat!("glovebox/", env!("CARGO_PKG_VERSION")));
        if let Some(url) = &self.proxy {
            let proxy = reqwest::Proxy::all(url.clone()).map_err(reqwest::Error::without_url);
            let direct = reqwest::NoProxy::from_string(&self.no_proxy.join(","));
            builder = builder.proxy(
                proxy
                    .context("cannot use the pool's proxy")?
                    .no_proxy(direct),
            );
        }
        let authorities =
            reqwest::Certificate::from_pem_bundle(self.authorities.join("\n").as_bytes());
        Ok(builder.tls_certs_merge(authorities.context("cannot use the pool's CA bundle")?))
    }
}

/// The certificates of a bundle, without its comments, carriage returns or byte-order mark.
pub fn certificates(bundle: &str) -> Vec<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = bundle
        .split(BEGIN)
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(END)?.0));
    bodies
        .map(|body| {
            format!(
                "{BEGIN}\n{}\n{END}",
                body.split_whitespace().collect::<Vec<_>>().join("\n")
            )
        })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bundle_from_windows_reads_as_a_clean_one() {
        let one = "-----BEGIN CERTIFICATE-----\nAAAA\nBBBB\n-----END CERTIFICATE-----";
        let saved = format!("\u{feff}# Root CA\n{one}\n\n{one}").replace('\n', "\r\n");
        assert_eq!(super::certificates(&saved), [one, one]);
    }
}
