//! SSH public keys, read as people have them.

use base64::Engine;
use ssh_key::{Algorithm, PublicKey};

use crate::error::Result;
use crate::text::printable;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum KeyError {
    #[error("it is a private key, which must stay with you")]
    Private,
    #[error("line {0} is not an SSH public key")]
    Unreadable(usize),
    #[error("line {0} names a certificate authority, which a sandbox cannot take")]
    Authority(usize),
    #[error("line {0} limits its key with options, which a sandbox cannot keep")]
    Options(usize),
    #[error("it holds no key")]
    Empty,
}

/// The keys of a `.pub` or `authorized_keys` file or of PuTTY's export, one OpenSSH line each.
pub fn parse_public_keys(text: &str) -> Result<Vec<String>, KeyError> {
    if text.contains("PRIVATE KEY") || text.contains("PuTTY-User-Key-File") {
        return Err(KeyError::Private);
    }
    let mut keys = Vec::new();
    let mut lines = (1..).zip(text.lines().map(str::trim));
    while let Some((number, line)) = lines.next() {
        if line.contains("BEGIN SSH2 PUBLIC KEY") {
            let block = lines
                .by_ref()
                .map(|(_, line)| line)
                .take_while(|line| !line.starts_with("----"));
            keys.push(from_rfc_4716(block).ok_or(KeyError::Unreadable(number))?);
        } else if !line.is_empty() && !line.starts_with('#') {
            let words: Vec<_> = line.split_whitespace().collect();
            keys.push(
                match (0..words.len()).find_map(|start| Some((start, from_words(&words[start..])?)))
                {
                    Some((start, _)) if words[..start].concat().contains("cert-authority") => {
                        return Err(KeyError::Authority(number));
                    }
                    Some((0, key)) => key,
                    Some(_) => return Err(KeyError::Options(number)),
                    None => return Err(KeyError::Unreadable(number)),
                },
            );
        }
    }
    if keys.is_empty() {
        Err(KeyError::Empty)
    } else {
        Ok(keys)
    }
}

/// A key without its comment, for telling whether two lines are one key.
pub fn identity(key: &str) -> &str {
    key.match_indices(' ')
        .nth(1)
        .map_or(key, |(end, _)| &key[..end])
}

fn from_words(words: &[&str]) -> Option<String> {
    let [algorithm, data, comment @ ..] = words else {
        return None;
    };
    let line = supported(PublicKey::from_openssh(&format!("{algorithm} {data}")).ok()?)?;
    let comment: String = printable(&comment.join(" ")).chars().take(200).collect();
    Some(format!("{line} {comment}").trim_end().into())
}

fn from_rfc_4716<'a>(lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut data = String::new();
    let mut in_header = false;
    for line in lines {
        if in_header || line.contains(':') {
            in_header = line.ends_with('\\');
        } else {
            data += line;
        }
    }
    supported(PublicKey::from_bytes(&base64::prelude::BASE64_STANDARD.decode(data).ok()?).ok()?)
}

fn supported(key: PublicKey) -> Option<String> {
    key.to_openssh()
        .ok()
        .filter(|_| !matches!(key.algorithm(), Algorithm::Other(_)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::keys::KeyPair;

    #[test]
    fn keys_are_read_as_people_have_them() {
        let [a, b] = [(); 2].map(|()| KeyPair::generate().unwrap().public);
        let tabbed = b.replace(' ', "\t");
        let file = format!("# laptop\n{a} me@my  laptop\n\n  {tabbed}\n");
        assert_eq!(
            parse_public_keys(&file),
            Ok(vec![format!("{a} me@my laptop"), b])
        );
        assert_eq!(identity(&format!("{a} me@my laptop")), a);

        let limited = format!("command=\"a b\",no-pty {a}");
        assert_eq!(parse_public_keys(&limited), Err(KeyError::Options(1)));

        let field = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let blob = [
            field(b"sk-ssh-ed25519@openssh.com"),
            field(&[9; 32]),
            field(b"ssh:"),
        ]
        .concat();
        let security_key = format!(
            "sk-ssh-ed25519@openssh.com {} yubikey",
            base64::prelude::BASE64_STANDARD.encode(blob)
        );
        assert_eq!(
            parse_public_keys(&security_key),
            Ok(vec![security_key.clone()])
        );

        let (first, second) = a.split_once(' ').unwrap().1.split_at(40);
        let putty = format!(
            "---- BEGIN SSH2 PUBLIC KEY ----\nComment: \"long \\\nname\"\n{first}\n{second}\n---- END SSH2 PUBLIC KEY ----\n"
        );
        assert_eq!(parse_public_keys(&putty), Ok(vec![a]));
    }

    #[test]
    fn what_is_not_a_plain_public_key_is_refused() {
        let pair = KeyPair::generate().unwrap();
        assert_eq!(parse_public_keys(&pair.private), Err(KeyError::Private));
        assert_eq!(
            parse_public_keys(&format!("\n{}", &pair.public[..50])),
            Err(KeyError::Unreadable(2))
        );
        assert_eq!(
            parse_public_keys(&format!("cert-authority {}", pair.public)),
            Err(KeyError::Authority(1))
        );
        assert_eq!(parse_public_keys("# nothing\n"), Err(KeyError::Empty));
    }
}
