//! Which proxy the environment gives an API server, by the rules of Go and so of kubectl.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

pub fn for_server(server: &Uri, environment: impl Fn(&str) -> Option<String>) -> Option<String> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings
            .iter()
            .filter_map(|name| environment(name))
            .find(|value| !value.is_empty())
    };
    let is_plain = server.scheme_str() == Some("http");
    let proxy = variable(if is_plain {
        "HTTP_PROXY"
    } else {
        "HTTPS_PROXY"
    })?;
    let host = server.host()?.trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if is_plain { 80 } else { 443 });

    let is_loopback = host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback());
    let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_loopback
        || exceptions
            .split(',')
            .any(|entry| covers(entry.trim(), &host, port))
    {
        return None;
    }
    Some(if proxy.contains("://") {
        proxy
    } else {
        format!("http://{proxy}")
    })
}

/// Whether one entry of `NO_PROXY` covers a server. One that makes no sense covers nothing.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if entry == "*" {
        return true;
    } else if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, only_port)) if entry.parse::<IpAddr>().is_err() => {
            if only_port != port.to_string() {
                return false;
            }
            name.trim_matches(['[', ']'])
        }
        _ => entry,
    };
    if address.is_some() {
        return name.parse().ok() == address;
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        for_server(&server.parse().unwrap(), |wanted| {
            variables
                .iter()
                .find(|(name, _)| *name == wanted)
                .map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn no_proxy_means_what_it_does_to_kubectl() {
        for (no_proxy, server, is_direct) in [
            (
                "localhost,example.com,",
                "https://api.example.com:6443",
                true,
            ),
            (" Example.COM ", "https://example.com", true),
            ("example.com", "https://notexample.com", false),
            (".example.com", "https://api.example.com", true),
            (".example.com", "https://example.com", false),
            ("*.example.com", "https://api.example.com", true),
            ("example.com:6443", "https://example.com:6443", true),
            ("example.com:6443", "https://example.com", false),
            ("10.0.0.0/8", "https://10.1.2.3:6443", true),
            ("10.1.2.3:443", "https://10.1.2.3", true),
            ("2.3", "https://10.1.2.3", false),
            ("fd00::1", "https://[fd00::1]:6443", true),
            ("[fd00::1]:6443", "https://[fd00::1]:6443", true),
            ("other,*", "https://example.com", true),
            (",,<local>,10.*,:", "https://example.com", false),
            ("", "https://127.0.0.2:6443", true),
            ("", "https://localhost:6443", true),
        ] {
            let found = proxy(
                server,
                &[("HTTPS_PROXY", "http://proxy:3128"), ("NO_PROXY", no_proxy)],
            );
            assert_eq!(found.is_none(), is_direct, "{no_proxy:?} and {server}");
        }
    }

    #[test]
    fn each_scheme_has_its_variable_in_either_case() {
        let variables = [("HTTPS_PROXY", ""), ("https_proxy", "proxy:3128")];
        assert_eq!(
            proxy("https://example.com", &variables).as_deref(),
            Some("http://proxy:3128")
        );
        assert_eq!(proxy("http://example.com", &variables), None);
    }
}
