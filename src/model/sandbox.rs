//! A Sandbox as the rest of glovebox sees it. Its status is read as the object is parsed, and written as it changes.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::core::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::stored::{self, Previous};
use super::{EndReason, GuestState, State, Status};
use crate::api::{
    Booking, ChangeAnswer, DELETED_BY_ANNOTATION, FINALIZER, ObjectKey, Phase, SandboxResource,
    SandboxSpec, SandboxStatus, Span, Time,
};

/// The labels and annotations by which Argo CD, Flux, Helm, Fleet and Config Sync know their objects.
const TRACKING_MARKS: [&str; 8] = [
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "app.kubernetes.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
    "meta.helm.sh/release-name",
    "objectset.rio.cattle.io/hash",
    "config.k8s.io/owning-inventory",
];

/// No later version adds this many values to one object.
const MOST_UNREAD_FIELDS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    pub metadata: ObjectMeta,
    pub spec: SandboxSpec,
    status: Status,
    stored: Option<SandboxStatus>,
    unread_fields: Vec<String>,
}

impl Sandbox {
    pub fn new(name: &str, spec: SandboxSpec) -> Self {
        Self {
            metadata: ObjectMeta {
                name: Some(name.into()),
                ..ObjectMeta::default()
            },
            spec,
            status: Status::default(),
            stored: None,
            unread_fields: Vec::new(),
        }
    }

    /// The same sandbox with another status, ready to be stored.
    pub fn with_status(&self, status: Status, now: Time) -> Self {
        let has_new_terms = status.change != self.status.change
            && status
                .change
                .as_ref()
                .is_some_and(|answer| answer.refusal.is_none());
        let previous = Previous {
            name: &self.name_any(),
            generation: self.metadata.generation,
            first_promise: self.first_promise().filter(|_| !has_new_terms),
            first_duration: self.first_duration().filter(|_| !has_new_terms),
            conditions: self
                .stored
                .iter()
                .flat_map(|stored| stored.conditions.clone())
                .collect(),
        };
        Self {
            metadata: self.metadata.clone(),
            spec: self.spec.clone(),
            stored: Some(stored::write(&status, previous, now)),
            status,
            unread_fields: self.unread_fields.clone(),
        }
        .with_accepted_change()
    }

    /// A status and a spec cannot be stored at once, so the spec reads as changed from the moment of the answer.
    fn with_accepted_change(mut self) -> Self {
        if let Some(answer) = self
            .answer_to_change()
            .filter(|answer| answer.refusal.is_none())
        {
            self.spec = answer.asked.applied_to(self.spec.clone());
        }
        self
    }

    /// To the change that its spec still has.
    pub fn answer_to_change(&self) -> Option<&ChangeAnswer> {
        let asked = self.spec.change.as_ref()?;
        self.status
            .change
            .as_ref()
            .filter(|answer| answer.asked == *asked)
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    /// For passing on whole. Whatever looks inside takes [`Self::status`].
    pub fn stored_status(&self) -> Option<&SandboxStatus> {
        self.stored.as_ref()
    }

    /// The paths of the values that only a later version knows. They are left as they are stored.
    pub fn unread_fields(&self) -> &[String] {
        &self.unread_fields
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey::of(self)
    }

    pub fn state(&self) -> &State {
        &self.status.state
    }

    /// `None` until the controller has seen it.
    pub fn phase(&self) -> Option<Phase> {
        self.state().phase()
    }

    /// Whether it has its GPUs.
    pub fn holds(&self) -> bool {
        self.state().holds()
    }

    pub fn booking(&self) -> Option<&Booking> {
        self.state().booking()
    }

    /// The first release kept only the latest.
    pub fn first_promise(&self) -> Option<Time> {
        let stored = self.stored.as_ref()?;
        stored.first_promise.or(stored.promised_start)
    }

    /// The first release kept only the latest.
    pub fn first_duration(&self) -> Option<Span> {
        let latest = self.booking().map(|booking| booking.duration);
        self.stored.as_ref()?.first_duration.or(latest)
    }

    pub fn expires_at(&self) -> Option<Time> {
        self.state().grant().map(|grant| grant.expires_at)
    }

    /// Whether `user` owns it or shares it.
    pub fn admits(&self, user: &str) -> bool {
        self.spec.owner == user
            || self
                .spec
                .collaborators
                .iter()
                .any(|collaborator| collaborator.name == user)
    }

    pub fn is_running(&self) -> bool {
        self.phase() == Some(Phase::Running)
    }

    /// Whether SSH answers.
    pub fn is_ready(&self) -> bool {
        self.state().guest() == Some(&GuestState::Ready)
    }

    pub fn is_off(&self) -> bool {
        matches!(self.state().guest(), Some(GuestState::Off(_)))
    }

    pub fn has_panicked(&self) -> bool {
        matches!(self.state().guest(), Some(GuestState::Panicked(_)))
    }

    /// Whether its virtual machine has ever run.
    pub fn has_booted(&self) -> bool {
        self.state()
            .grant()
            .is_some_and(|grant| grant.booted_at.is_some())
    }

    pub fn was_refused(&self) -> bool {
        self.state()
            .end()
            .is_some_and(|end| matches!(end.reason, EndReason::Refused(_)))
    }

    /// Whether the lease is over, though its guest may still be shutting down.
    pub fn is_over(&self) -> bool {
        self.state().end().is_some()
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether a request that has not started never will.
    pub fn is_withdrawn(&self, now: Time) -> bool {
        self.is_deleted()
            || self
                .spec
                .end_request
                .as_ref()
                .is_some_and(|request| request.at <= now)
    }

    pub fn has_our_finalizer(&self) -> bool {
        self.finalizers().iter().any(|name| name == FINALIZER)
    }

    /// Known only of a deletion by `glovebox delete`, or by somebody who wrote the annotation as that does.
    pub fn deleted_by(&self) -> Option<&str> {
        let signed = self.annotations().get(DELETED_BY_ANNOTATION);
        signed.filter(|_| self.is_deleted()).map(String::as_str)
    }

    pub fn deleted_by_another(&self) -> Option<&str> {
        self.deleted_by().filter(|&user| user != self.spec.owner)
    }

    /// Whether it only stands for a guest whose own Sandbox is missing. All that the API server stores has a uid.
    pub fn is_orphan(&self) -> bool {
        self.metadata.uid.is_none()
    }

    /// Whether some tool keeps applying it, and would answer its removal with a new lease.
    pub fn is_tracked(&self) -> bool {
        let is_marked = |mark: &&str| {
            self.labels().contains_key(*mark) || self.annotations().contains_key(*mark)
        };
        TRACKING_MARKS.iter().any(is_marked)
            || self
                .owner_references()
                .iter()
                .any(|owner| owner.controller == Some(true))
    }
}

impl TryFrom<SandboxResource> for Sandbox {
    type Error = stored::Incomplete;

    fn try_from(resource: SandboxResource) -> Result<Self, Self::Error> {
        let mut sandbox = Self {
            metadata: resource.metadata,
            ..Self::new("", resource.spec)
        };
        if let Some(stored) = &resource.status {
            sandbox.status = stored::read(stored, sandbox.deleted_by_another())?;
        }
        Ok(Self {
            stored: resource.status,
            ..sandbox
        }
        .with_accepted_change())
    }
}

impl<'de> Deserialize<'de> for Sandbox {
    /// A value that does not parse is passed over, since the lease must keep its GPUs and end on time all the same.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Value::deserialize(deserializer)?;
        let mut unread_fields = Vec::new();
        let resource: SandboxResource = loop {
            let error = match serde_path_to_error::deserialize(&object) {
                Ok(resource) => break resource,
                Err(error) => error,
            };
            let path = error.path().to_string();
            if unread_fields.len() == MOST_UNREAD_FIELDS
                || remove_field(&mut object, &path).is_none()
            {
                return Err(D::Error::custom(error));
            }
            unread_fields.push(path);
        };
        Ok(Self {
            unread_fields,
            ..Self::try_from(resource).map_err(D::Error::custom)?
        })
    }
}

/// `path` is such as `spec.driver.flavor`. A list goes whole.
fn remove_field(object: &mut Value, path: &str) -> Option<Value> {
    let (parent, field) = path.split('[').next()?.rsplit_once('.')?;
    let parent = object.pointer_mut(&format!("/{}", parent.replace('.', "/")))?;
    parent.as_object_mut()?.remove(field)
}

impl Serialize for Sandbox {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let resource = SandboxResource {
            metadata: self.metadata.clone(),
            spec: self.spec.clone(),
            status: self.stored.clone(),
        };
        resource.serialize(serializer)
    }
}

impl Resource for Sandbox {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        SandboxResource::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        SandboxResource::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        SandboxResource::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        SandboxResource::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
