//! A user at a shell, with a home of their own.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{cache, eventually, until};

pub const GLOVEBOX: &str = env!("CARGO_BIN_EXE_glovebox");

#[derive(Clone)]
pub struct User {
    pub home: PathBuf,
    pub env: Vec<(&'static str, OsString)>,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(saying),
            "expected {code} and {saying:?}: {self:#?}"
        );
        self
    }
}

impl User {
    /// With no SSH key, no agent and no kubeconfig.
    pub fn new(home: &Path) -> Self {
        fs::create_dir_all(home.join(".ssh")).unwrap();
        let path = format!(
            "{}:/usr/bin:/bin",
            super::cache().join("test-programs/bin").display()
        );
        let env = vec![
            ("HOME", home.into()),
            ("USER", "tester".into()),
            ("TZ", "UTC".into()),
            ("PATH", path.into()),
            ("GLOVEBOX_CACHE", cache().into()),
        ];
        Self {
            home: home.into(),
            env,
        }
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((variable, value.into()));
        self
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.env.clone())
            .current_dir(&self.home);
        command
    }

    /// Starts a command line, split as a shell would. `glovebox` is the one under test.
    pub fn start_line(&self, line: &str) -> Running {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let words = shlex::split(line).unwrap();
        let log = self
            .home
            .join(format!("output-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        let stdout = log.with_extension("out");
        let stderr = log.with_extension("err");
        let mut command = self.command(if words[0] == "glovebox" {
            GLOVEBOX
        } else {
            &words[0]
        });
        command
            .args(&words[1..])
            .stdin(Stdio::piped())
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap());
        Running {
            child: command.spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.start_line(&format!("glovebox {arguments}"))
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        self.start(arguments).finish()
    }

    pub fn run_line(&self, line: &str) -> Outcome {
        self.start_line(line).finish()
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        self.run(arguments).ok()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} -o json"))).unwrap()
    }

    #[track_caller]
    pub fn status(&self, sandbox: &str) -> Value {
        self.json(&format!("show {sandbox}"))["status"].take()
    }

    /// Waits until the first line of `show` says `words`, and returns the status.
    #[track_caller]
    pub fn until_shown(&self, sandbox: &str, words: &str) -> Value {
        until(&format!("{sandbox} shows {words:?}"), || {
            self.run(&format!("show {sandbox}"))
                .stdout
                .lines()
                .next()
                .is_some_and(|line| line.contains(words))
        });
        self.status(sandbox)
    }

    #[track_caller]
    pub fn until_phase(&self, sandbox: &str, phase: &str) -> Value {
        eventually(&format!("{sandbox} is {phase}"), || {
            Some(self.status(sandbox)).filter(|status| status["phase"] == phase)
        })
    }

    #[track_caller]
    pub fn until_activity(&self, sandbox: &str, state: &str) {
        until(&format!("{sandbox} is {state}"), || {
            std::thread::sleep(Duration::from_millis(500));
            self.status(sandbox)["activity"]["state"] == state
        });
    }

    /// What a script prints in the guest.
    #[track_caller]
    pub fn ssh(&self, sandbox: &str, script: &str) -> String {
        self.ok(&format!(
            "ssh {sandbox} -- {}",
            shlex::try_quote(script).unwrap()
        ))
        .trim()
        .into()
    }

    /// Makes a key pair at `file` in the home, and returns its public line.
    pub fn make_key(&self, file: &str, options: &str) -> String {
        self.run_line(&format!("ssh-keygen -q -N '' -f {file} {options}"))
            .ok();
        fs::read_to_string(self.home.join(format!("{file}.pub")))
            .unwrap()
            .trim()
            .into()
    }
}

pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    pub fn pid(&self) -> i64 {
        self.child.id().into()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn type_in(&mut self, keys: &str) {
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(keys.as_bytes())
            .unwrap();
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    #[track_caller]
    pub fn until_printed(&mut self, text: &str) {
        until(&format!("{text:?} is printed"), || {
            let exited = self.has_exited();
            let printed = self.stdout() + &self.stderr();
            assert!(
                printed.contains(text) || !exited,
                "exited without printing {text:?}: {printed}"
            );
            printed.contains(text)
        });
    }

    /// Ends its input, and waits for it.
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + Duration::from_secs(1800);
        while !self.has_exited() {
            assert!(
                Instant::now() < deadline,
                "it hangs, after saying: {}",
                self.stderr()
            );
            std::thread::sleep(Duration::from_millis(5));
        }
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// Waits for it with its input still open.
    pub fn finish_by_itself(mut self) -> Outcome {
        let _input = self.child.stdin.take();
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
