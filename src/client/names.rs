//! The names of sandboxes and workspaces.

use crate::host::download::fingerprint;
use crate::session::ssh::HOST_SUFFIX;

/// Stands for the user's own sandbox, unless one is called so.
pub const ME: &str = "me";

pub fn name(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=63).contains(&text.len())
        && text.chars().all(plain)
        && !text.starts_with('-')
        && !text.ends_with('-')
    {
        return Ok(text.into());
    }
    Err("use up to 63 lower-case letters, digits and hyphens, with no hyphen at either end".into())
}

/// Also takes the host name that `ssh` knows a sandbox by.
pub fn sandbox_name(text: &str) -> Result<String, String> {
    name(text.strip_suffix(HOST_SUFFIX).unwrap_or(text))
}

/// "alice" from "alice@example.com" or "oidc:Alice".
pub fn short_user_name(user: &str) -> String {
    let local_part = user
        .rsplit([':', '#', '/', '\\'])
        .next()
        .and_then(|name| name.split('@').next())
        .unwrap_or(user);
    let words: Vec<_> = local_part
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let short = format!("{:.24}", words.join("-").to_lowercase());
    name(short.trim_end_matches('-')).unwrap_or_else(|_| format!("box-{:.6}", fingerprint(user)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_user_name_gives_a_sandbox_name() {
        let users = [
            "Alice.Ng@Example.com",
            "oidc:bob",
            "https://login.example.com#carol",
            "CORP\\Dan",
        ];
        assert_eq!(
            users.map(short_user_name),
            ["alice-ng", "bob", "carol", "dan"]
        );
        let [one, other] = ["山田", "Ольга"].map(short_user_name);
        assert!(one != other && name(&one).is_ok());
    }

    proptest::proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn a_short_name_is_always_one_that_can_be_created(user in crate::parser_tests::text_with(&["@", ":", "#", "-", "A", "山"])) {
            assert!(name(&short_user_name(&user)).is_ok());
        }
    }
}
