//! Which API server a client talks to.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use kube::config::Kubeconfig;
use kube::{Client, Config};

use crate::error::{Context, Error, Result};
use crate::host::dirs::Dirs;
use crate::host::files::cannot;
use crate::k8s::login::Login;
use crate::local::{Part, Plane};
use crate::text::listed;

/// What a user has said of where to connect. With nothing said, it is where kubectl would go, or else this machine.
#[derive(Clone, Default)]
pub struct Destination {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub local: bool,
    /// For a server that acts only with its visitors' tokens, and so takes no login from here.
    pub is_shared: bool,
}

/// An API server, and the way back to it.
#[derive(Clone)]
pub struct Endpoint {
    pub client: Client,
    /// Present if this machine is not its user's, so that its SSH keys and files are not theirs. It has no login.
    shared: Option<Box<Config>>,
    pub dirs: Dirs,
    pub is_local: bool,
    /// For people.
    pub description: String,
    /// The same for as long as the cluster is.
    pub identity: String,
    /// The variables and flags that lead another glovebox here, whatever the current context is by then.
    pub variables: Vec<OsString>,
    pub flags: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
#[error("the one-machine plane is not running")]
pub struct PlaneIsDown;

impl Endpoint {
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// A shared one, for one visitor.
    pub fn with_token(&self, token: &str) -> Result<Self> {
        let config = self.shared.as_deref().cloned();
        let mut config =
            config.ok_or_else(|| Error::new("this connection has a login of its own"))?;
        config.auth_info.token = Some(token.into());
        Ok(Self {
            client: Client::try_from(config).context("cannot use your login")?,
            ..self.clone()
        })
    }
}

impl Destination {
    pub async fn connect(&self) -> Result<Endpoint> {
        let dirs = Dirs::from_env()?;
        let plane = Plane::new(&dirs);
        let files = self.kubeconfig_files();
        let found = if self.local { None } else { self.read(&files)? };
        let in_a_pod = || Config::incluster().ok().filter(|_| !self.local);
        let (mut login, context) = match (found, in_a_pod()) {
            (Some(kubeconfig), _) => self.load(&kubeconfig, &files, &dirs)?,
            (None, Some(config)) => (config.into(), None),
            (None, None) => {
                self.check_running(&plane)?;
                let file = plane.kubeconfig();
                let kubeconfig = Kubeconfig::read_from(&file).context(cannot("read", &file))?;
                self.load(&kubeconfig, &[file], &dirs)?
            }
        };
        if self.is_shared {
            login = login.without_credentials();
        }
        let config = &mut login.config;
        let is_local = plane.is_at(config);
        if is_local {
            self.check_running(&plane)?;
        }
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(8));
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        let server = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        let shared = self.is_shared.then(|| config.clone().into());
        let client = login
            .client()
            .context(format!("cannot log in to {server}"))?;

        let mut variables = Vec::new();
        let mut flags = Vec::new();
        let (description, identity) = match context {
            _ if is_local => {
                flags.push("--local".into());
                ("this machine".into(), "local".into())
            }
            Some(context) => {
                let mut variable = OsString::from("KUBECONFIG=");
                variable.push(
                    std::env::join_paths(&files).context("cannot pass the kubeconfig's path on")?,
                );
                variables.push(variable);
                flags.push(format!("--context={context}").into());
                (format!("{context} ({server})"), server)
            }
            None => (server.clone(), server),
        };
        Ok(Endpoint {
            client,
            shared,
            dirs,
            is_local,
            description,
            identity,
            variables,
            flags,
        })
    }

    fn kubeconfig_files(&self) -> Vec<PathBuf> {
        let files = match (
            &self.kubeconfig,
            std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()),
        ) {
            (Some(file), _) => vec![file.clone()],
            (None, Some(list)) => std::env::split_paths(&list).collect(),
            (None, None) => etcetera::home_dir()
                .map(|home| home.join(".kube/config"))
                .into_iter()
                .collect(),
        };
        files
            .into_iter()
            .filter_map(|file| std::path::absolute(file).ok())
            .collect()
    }

    /// `None` where nothing was asked for and nothing is there.
    fn read(&self, files: &[PathBuf]) -> Result<Option<Kubeconfig>> {
        let named = self.kubeconfig.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|list| !list.is_empty());
        // As in kubectl, a list may name files that do not exist. If none does, that is a mistake.
        let any_exists = files.iter().any(|file| file.exists());
        let mut merged = Kubeconfig::default();
        for file in files
            .iter()
            .filter(|file| file.exists() || named && !any_exists)
        {
            let next = Kubeconfig::read_from(file).and_then(|next| merged.merge(next));
            merged = next
                .context(cannot("read the kubeconfig", file))
                .map_err(|error| error.hint("check that file, or use --local"))?;
        }
        Ok(
            (!merged.contexts.is_empty() || self.kubeconfig.is_some() || self.context.is_some())
                .then_some(merged),
        )
    }

    fn load(
        &self,
        kubeconfig: &Kubeconfig,
        files: &[PathBuf],
        dirs: &Dirs,
    ) -> Result<(Login, Option<String>)> {
        let context = self
            .context
            .clone()
            .or(kubeconfig.current_context.clone())
            .filter(|name| !name.is_empty());
        let known: Vec<_> = kubeconfig
            .contexts
            .iter()
            .map(|context| context.name.clone())
            .collect();
        if !context
            .as_ref()
            .is_some_and(|context| known.contains(context))
        {
            let problem = context.map_or("no current context".into(), |context| {
                format!("no context {context}")
            });
            let choices = if known.is_empty() {
                String::new()
            } else {
                format!("choose one with --context ({}), or ", listed(&known))
            };
            return Err(Error::new(format!("the kubeconfig has {problem}"))
                .hint(format!("{choices}use --local")));
        }
        let login = Login::new(
            kubeconfig,
            context.as_deref().unwrap_or_default(),
            files,
            dirs,
        );
        Ok((login.context("cannot use the kubeconfig")?, context))
    }

    fn check_running(&self, plane: &Plane) -> Result<()> {
        if plane.process(Part::ApiServer)?.is_some() {
            return Ok(());
        }
        let (attempt, otherwise) = if self.local || plane.kubeconfig().exists() {
            ("cannot connect", "")
        } else {
            (
                "there is no kubeconfig",
                ", or point KUBECONFIG at a cluster",
            )
        };
        Err(PlaneIsDown)
            .context(attempt)
            .map_err(|error| error.hint(format!("run `glovebox local up`{otherwise}")))
    }
}
