//! One person's view of one namespace, which watches keep current.
//!
//! A view lapses when a watch fails. Opening the next then says why, be it the network or a login that has expired.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{ListParams, PostParams};
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::recent::RecentReads;
use super::{Connection, Endpoint, Observer};
use crate::api::{GpuNode, SandboxPool, Span, Time, Workspace};
use crate::error::Result;
use crate::k8s::deadline::with_timeout;
use crate::k8s::failure::status_code;
use crate::k8s::leader_lock;
use crate::model::Sandbox;
use crate::policy::terms::pools_serving;

/// A standby has taken over before then.
const CONTROLLER_PATIENCE: Span = Span(20);

/// Each by its name.
#[derive(Clone, Default)]
pub struct Objects {
    pub pools: BTreeMap<String, SandboxPool>,
    pub sandboxes: BTreeMap<String, Sandbox>,
    pub workspaces: BTreeMap<String, Workspace>,
    /// Empty for somebody who may not look after them.
    pub nodes: BTreeMap<String, GpuNode>,
    /// When the controller was last heard from, once that is too long ago.
    pub controller_silent_since: Option<Time>,
    pub has_lapsed: bool,
}

type Feed = watch::Sender<Arc<Objects>>;

/// What RBAC allows. The admission policies also ask who owns an object.
#[derive(Clone, Copy)]
pub struct Rights {
    pub leases: bool,
    pub manages_sandboxes: bool,
    pub manages_nodes: bool,
}

pub struct View {
    pub user: String,
    pub namespace: String,
    pub rights: Rights,
    /// Those of the pools in which this person may look.
    pub namespaces: Vec<String>,
    endpoint: Endpoint,
    objects: Feed,
    recent: Arc<RecentReads>,
    /// Dropping these stops them.
    _watches: JoinSet<()>,
}

impl View {
    pub async fn open(
        endpoint: Endpoint,
        namespace: &str,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let connection = Connection::through(endpoint, Some(namespace), observer).await?;
        pools_serving(namespace, &connection.pools)?;
        let here = Some(namespace);
        let (user, namespaces, leases, manages_sandboxes, manages_nodes) = tokio::try_join!(
            connection.user(),
            open_namespaces(&connection),
            may(&connection, "create", "sandboxes", here),
            may(&connection, "manage", "sandboxes", here),
            may(&connection, "patch", "gpunodes", None),
        )?;

        let Connection {
            endpoint,
            namespace,
            pools,
            ..
        } = connection;
        let client = &endpoint.client;
        let objects = Feed::default();
        let nodes = async {
            match manages_nodes {
                true => load(Api::all(client.clone()), &objects, |all| &mut all.nodes)
                    .await
                    .map(Some),
                false => Ok(None),
            }
        };
        let (pool_watch, sandbox_watch, workspace_watch, node_watch) = tokio::try_join!(
            load(Api::all(client.clone()), &objects, |all| &mut all.pools),
            load(
                Api::namespaced(client.clone(), &namespace),
                &objects,
                |all| &mut all.sandboxes
            ),
            load(
                Api::namespaced(client.clone(), &namespace),
                &objects,
                |all| &mut all.workspaces
            ),
            nodes,
        )?;
        let mut watches: JoinSet<()> = [pool_watch, sandbox_watch, workspace_watch]
            .into_iter()
            .chain(node_watch)
            .collect();
        let mut homes = pools
            .iter()
            .flat_map(|pool| &pool.status)
            .map(|status| &status.controller_namespace);
        if let Some(home) = homes.find(|home| !home.is_empty()) {
            watches.spawn(listen_for_the_controller(
                Api::namespaced(client.clone(), home),
                objects.clone(),
            ));
        }
        Ok(Self {
            user,
            namespace,
            rights: Rights {
                leases,
                manages_sandboxes,
                manages_nodes,
            },
            namespaces,
            endpoint,
            objects,
            recent: Arc::default(),
            _watches: watches,
        })
    }

    pub fn objects(&self) -> Arc<Objects> {
        self.objects.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Objects>> {
        self.objects.subscribe()
    }

    pub fn lapse(&self) {
        edit(&self.objects, |all| all.has_lapsed = true);
    }

    /// Whether the API server now refuses the login that this view was opened with.
    pub async fn is_logged_out(&self, observer: Arc<dyn Observer>) -> bool {
        let connection = Connection {
            known_user: None,
            ..self.for_changing(observer)
        };
        connection
            .user()
            .await
            .is_err_and(|error| status_code(&error) == Some(401))
    }

    /// It reads sandboxes and workspaces from this view, and so asks the API server little.
    pub fn for_looking(&self, observer: Arc<dyn Observer>) -> Connection {
        Connection {
            watched: Some(self.objects()),
            recent: Some(self.recent.clone()),
            ..self.for_changing(observer)
        }
    }

    pub fn for_changing(&self, observer: Arc<dyn Observer>) -> Connection {
        let mut pools: Vec<_> = self.objects().pools.values().cloned().collect();
        pools.sort_by_key(ResourceExt::creation_timestamp);
        Connection {
            endpoint: self.endpoint.clone(),
            namespace: self.namespace.clone(),
            pools,
            observer,
            known_user: Some(self.user.clone()),
            watched: None,
            recent: None,
        }
    }
}

/// The usual one, or else the first in which the person may look.
pub async fn home_namespace(endpoint: Endpoint, observer: Arc<dyn Observer>) -> Result<String> {
    let connection = Connection::through(endpoint, None, observer).await?;
    let open = open_namespaces(&connection).await?;
    Ok(match open.first() {
        Some(first) if !open.contains(&connection.namespace) => first.clone(),
        _ => connection.namespace,
    })
}

fn edit(objects: &Feed, change: impl FnOnce(&mut Objects)) {
    objects.send_modify(|all| change(Arc::make_mut(all)));
}

async fn may(
    connection: &Connection,
    verb: &str,
    resource: &str,
    namespace: Option<&str>,
) -> Result<bool> {
    let attributes = ResourceAttributes {
        group: Some("glovebox.dev".into()),
        resource: Some(resource.into()),
        verb: Some(verb.into()),
        namespace: namespace.map(Into::into),
        ..ResourceAttributes::default()
    };
    let question = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..SelfSubjectAccessReviewSpec::default()
        },
        ..SelfSubjectAccessReview::default()
    };
    let reviews = Api::all(connection.endpoint.client.clone());
    let answer = with_timeout(
        "cannot ask what you may do",
        reviews.create(&PostParams::default(), &question),
    )
    .await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

async fn open_namespaces(connection: &Connection) -> Result<Vec<String>> {
    let served: BTreeSet<_> = connection
        .pools
        .iter()
        .flat_map(|pool| &pool.spec.namespaces)
        .collect();
    let questions: Vec<_> = served
        .iter()
        .map(|namespace| may(connection, "list", "sandboxes", Some(namespace)))
        .collect();
    let answers = futures::future::try_join_all(questions).await?;
    Ok(served
        .into_iter()
        .zip(answers)
        .filter(|(_, may)| *may)
        .map(|(namespace, _)| namespace.clone())
        .collect())
}

/// Returns once the kind has been listed, with the work of following it.
async fn load<K>(
    api: Api<DeserializeGuard<K>>,
    objects: &Feed,
    part: fn(&mut Objects) -> &mut BTreeMap<String, K>,
) -> Result<futures::future::BoxFuture<'static, ()>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let in_one_page = watcher::Config {
        page_size: None,
        ..watcher::Config::default()
    };
    let mut events = Box::pin(watcher(api, in_one_page).modify(|object| {
        if let Ok(object) = &mut object.0 {
            object.meta_mut().managed_fields = None;
        }
    }));
    let mut listed = BTreeMap::new();
    let listing = async {
        while let Some(event) = events.try_next().await? {
            match event {
                watcher::Event::InitApply(DeserializeGuard(Ok(object))) => {
                    _ = listed.insert(object.name_any(), object)
                }
                watcher::Event::InitDone => break,
                _ => {}
            }
        }
        Ok::<_, watcher::Error>(())
    };
    with_timeout(format!("cannot list the {}", K::plural(&())), listing).await?;
    edit(objects, |all| *part(all) = listed);
    let objects = objects.clone();
    Ok(Box::pin(async move {
        while let Ok(Some(event)) = events.try_next().await {
            match event {
                watcher::Event::Apply(DeserializeGuard(Ok(object))) => edit(&objects, |all| {
                    _ = part(all).insert(object.name_any(), object)
                }),
                watcher::Event::Apply(gone) | watcher::Event::Delete(gone) => {
                    edit(&objects, |all| _ = part(all).remove(&gone.name_any()))
                }
                _ => break,
            }
        }
        edit(&objects, |all| all.has_lapsed = true);
    }))
}

/// It ends quietly where the person may not watch the leader lock.
async fn listen_for_the_controller(locks: Api<Lease>, objects: Feed) {
    let by_name = format!("metadata.name={}", leader_lock::NAME);
    let config = watcher::Config::default().fields(&by_name);
    let mut events = Box::pin(watcher(locks.clone(), config));
    let is_api_server_there = async || {
        let params = ListParams::default().fields(&by_name);
        with_timeout("cannot read the leader lock", locks.list(&params))
            .await
            .is_ok()
    };
    let mut heard_at = Time::now();
    loop {
        let is_silent = objects.borrow().controller_silent_since.is_some();
        let patience = if is_silent {
            Duration::MAX
        } else {
            (heard_at + CONTROLLER_PATIENCE).remaining()
        };
        match timeout(patience, events.try_next()).await {
            // A watch on a network that has gone is silent too.
            Err(_) if is_api_server_there().await => {
                edit(&objects, |all| all.controller_silent_since = Some(heard_at))
            }
            Ok(Ok(Some(watcher::Event::InitApply(lock)))) => {
                let renewed_at = lock.spec.and_then(|spec| spec.renew_time);
                heard_at = renewed_at.map_or(heard_at, |time| time.0.into());
            }
            Ok(Ok(Some(watcher::Event::Apply(_)))) => {
                heard_at = Time::now();
                if is_silent {
                    edit(&objects, |all| all.controller_silent_since = None);
                }
            }
            Ok(Ok(Some(_))) => {}
            Ok(Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
            )) if status.code == 403 => return,
            _ => return edit(&objects, |all| all.has_lapsed = true),
        }
    }
}
