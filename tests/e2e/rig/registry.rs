//! Debian's docker-registry on loopback, behind a password.

use std::fs;
use std::path::Path;

use base64::prelude::*;
use serde_json::json;

use super::cli::User;
use super::{Janitor, cache, free_port, until};

/// bcrypt of "secret".
const PASSWORD_HASH: &str = "$2b$04$glovebox.test.salt.abuncJYdH6OR5FypGVfgh39SYR01w0A.kK";

pub struct Registry {
    pub address: String,
    _process: Janitor,
}

impl Registry {
    pub fn start(dir: &Path, with_password: bool) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": dir.join("registry")}}, "http": {"addr": address}});
        if with_password {
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": "htpasswd"}});
        }
        fs::write(dir.join("htpasswd"), format!("tester:{PASSWORD_HASH}\n")).unwrap();
        fs::write(dir.join("registry.yml"), config.to_string()).unwrap();
        let process = Janitor::running(
            dir,
            &cache().join("test-programs/debian/usr/bin/docker-registry"),
            "serve registry.yml",
        );
        until("the registry listens", || {
            std::net::TcpStream::connect(&address).is_ok()
        });
        Self {
            address,
            _process: process,
        }
    }

    /// As `docker login` leaves it.
    pub fn log_in(&self, user: &User) {
        fs::create_dir_all(user.home.join(".docker")).unwrap();
        let config =
            json!({"auths": {&self.address: {"auth": BASE64_STANDARD.encode("tester:secret")}}});
        fs::write(user.home.join(".docker/config.json"), config.to_string()).unwrap();
    }
}
