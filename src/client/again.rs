//! Finding what a user asked for last time.

use kube::ResourceExt;

use super::names::ME;
use super::request::{Request, WorkspaceChoice};
use super::{Connection, Event, Failure};
use crate::api::{LastRequest, Workspace};
use crate::error::Result;
use crate::k8s::deadline::with_timeout;
use crate::model::Sandbox;
use crate::policy::workspace::last_request;
use crate::runtime::user_data;
use crate::session::identities;

pub struct Repetition {
    /// The last one's if that is free, and else one like it.
    pub name: String,
    pub request: Request,
}

struct Earlier<'a> {
    request: LastRequest,
    workspace: Option<String>,
    record: Option<&'a Sandbox>,
}

/// What the caller is going to ask for otherwise than last time.
#[derive(Clone, Copy, Default)]
pub struct Overrides {
    pub user_data: bool,
    /// A new root disk, in place of the one that is kept.
    pub root: bool,
}

/// `wanted` is a sandbox or a workspace.
pub async fn repeat(
    connection: &Connection,
    wanted: Option<&str>,
    overrides: Overrides,
) -> Result<Repetition> {
    let (user, sandboxes, workspaces) = tokio::try_join!(
        connection.user(),
        connection.sandboxes(),
        connection.workspaces()
    )?;
    let is_known = |name: &&str| latest(&user, Some(name), &sandboxes, &workspaces).is_some();
    let wanted = wanted.filter(|name| *name != ME || is_known(name));
    let earlier =
        latest(&user, wanted, &sandboxes, &workspaces).ok_or_else(|| Failure::NothingToRepeat {
            name: wanted.map(Into::into),
            namespace: connection.namespace.clone(),
        })?;
    let last = &earlier.request;
    let base = wanted.unwrap_or(first_name(&last.sandbox, earlier.workspace.as_deref()));
    let name = free_name(base, &user, &sandboxes);
    connection.tell(Event::Repeating { name: &name, last });

    let mut request = Request {
        asked: last.spec.clone(),
        workspace: earlier
            .workspace
            .clone()
            .map_or(WorkspaceChoice::None, WorkspaceChoice::Named),
        ..Request::default()
    };
    let workspace = workspaces
        .iter()
        .find(|workspace| Some(workspace.name_any()) == earlier.workspace);
    let has_root = workspace.is_some_and(|workspace| workspace.root().is_some());
    // Leaving the disk alone holds for one lease, and what that one installed is not for the kept disk.
    let returns_to_root =
        has_root && !overrides.root && last.spec.workspace.keep_root != Some(true);
    if returns_to_root {
        request.asked.driver = None;
        request.asked.kernel = None;
        request.asked.tools.clear();
    }
    if has_root {
        request.asked.workspace.keep_root = None;
        // A kept root disk has these already, even if it was another lease's.
        request.defaults.image = request.asked.image.take();
        request.defaults.disk = request.asked.disk.take();
    }
    request.rest.owner = user;
    request.rest.ssh_keys = usable_keys(connection, &name, &last.ssh_keys).await?;
    match earlier.record {
        _ if overrides.user_data || !last.had_user_data || returns_to_root => {}
        Some(record) => {
            let read = user_data::read(&connection.endpoint.client, record);
            request.rest.user_data =
                with_timeout("cannot read the last one's user data", read).await?;
        }
        None => connection.tell(Event::UserDataGone {
            name: &last.sandbox,
        }),
    }
    Ok(Repetition { name, request })
}

/// What [`repeat`] would repeat.
pub fn last(user: &str, sandboxes: &[Sandbox], workspaces: &[Workspace]) -> Option<LastRequest> {
    latest(user, None, sandboxes, workspaces).map(|earlier| earlier.request)
}

/// Empty where none of them would let the user in from here, so that their usual ones are taken.
pub async fn usable_keys(
    connection: &Connection,
    name: &str,
    keys: &[String],
) -> Result<Vec<String>> {
    if connection.endpoint.is_shared() {
        return Ok(keys.to_vec());
    }
    let offer = identities::offer(&connection.endpoint.dirs, name, keys).await?;
    Ok(if offer.files.is_empty() {
        Vec::new()
    } else {
        keys.to_vec()
    })
}

fn latest<'a>(
    user: &str,
    wanted: Option<&str>,
    sandboxes: &'a [Sandbox],
    workspaces: &[Workspace],
) -> Option<Earlier<'a>> {
    let of_workspaces = workspaces
        .iter()
        .filter(|workspace| workspace.spec.owner == user)
        .filter_map(|workspace| {
            Some(Earlier {
                request: workspace.status.as_ref()?.last_request.clone()?,
                workspace: Some(workspace.name_any()),
                record: None,
            })
        });
    let of_records = sandboxes
        .iter()
        .filter(|sandbox| sandbox.spec.owner == user && !sandbox.was_refused())
        .map(|sandbox| Earlier {
            request: last_request(sandbox),
            workspace: sandbox
                .spec
                .workspace
                .as_ref()
                .map(|workspace| workspace.name.clone()),
            record: Some(sandbox).filter(|sandbox| !sandbox.is_deleted()),
        });
    let is_meant = |earlier: &Earlier| match wanted {
        Some(name) => earlier.request.sandbox == name || earlier.workspace.as_deref() == Some(name),
        // Not one that `run` has made for a moment.
        None => earlier.workspace.is_some() || !earlier.request.sandbox.starts_with("run-"),
    };
    // A sandbox of that name comes before another that has used a workspace of that name.
    let is_named = |earlier: &Earlier| wanted == Some(&earlier.request.sandbox);
    // Of equals the last wins, and a record has the user data too.
    of_workspaces
        .chain(of_records)
        .filter(is_meant)
        .max_by_key(|earlier| (is_named(earlier), earlier.request.at))
}

/// "alice" for the "alice-2" that was booked while "alice" ran.
fn first_name<'a>(name: &'a str, workspace: Option<&str>) -> &'a str {
    match name.rsplit_once('-') {
        Some((first, number)) if Some(first) == workspace && number.parse::<u16>().is_ok() => first,
        _ => name,
    }
}

/// `base`, or that with a number if it is taken.
pub fn free_name(base: &str, user: &str, sandboxes: &[Sandbox]) -> String {
    let is_free = |name: &String| {
        let taken = sandboxes.iter().find(|sandbox| sandbox.name_any() == *name);
        taken.is_none_or(|taken| {
            taken.spec.owner == user
                && (taken.is_deleted() || taken.is_over() && !taken.is_tracked())
        })
    };
    let numbered = (2..).map(|number| format!("{base:.57}-{number}"));
    std::iter::once(base.into())
        .chain(numbered)
        .find(is_free)
        .unwrap_or_default()
}
