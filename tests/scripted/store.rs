//! Objects, versions, finalizers and watches, as far as the controller relies on them.

use std::collections::BTreeMap;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use serde_json::{Value, json};

/// The object, or the HTTP status that it is refused with.
pub type Answer = Result<Value, u16>;

/// What a request's path names. A namespace or a name that it lacks is empty.
#[derive(Clone, Debug, Default)]
pub struct Address {
    pub plural: String,
    pub namespace: String,
    pub name: String,
    pub subresource: String,
}

impl Address {
    /// `path` is what follows the API version, such as `namespaces/lab/sandboxes/a/status`.
    pub fn parse(path: &str) -> Self {
        let parts: Vec<_> = path.split('/').collect();
        let (namespace, rest) = match &parts[..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        Self {
            plural: part(0),
            namespace: namespace.into(),
            name: part(1),
            subresource: part(2),
        }
    }

    fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

#[derive(Default)]
pub struct Store {
    /// By plural, and then by namespace and name.
    objects: BTreeMap<String, BTreeMap<String, Value>>,
    /// A change's version is its place here, counted from one.
    history: Vec<Change>,
    watchers: Vec<Watcher>,
}

struct Change {
    plural: String,
    line: String,
}

struct Watcher {
    plural: String,
    lines: UnboundedSender<String>,
}

impl Store {
    pub fn version(&self) -> usize {
        self.history.len()
    }

    pub fn get(&self, address: &Address) -> Answer {
        let found = self
            .objects
            .get(&address.plural)
            .and_then(|all| all.get(&address.key()));
        found.cloned().ok_or(404)
    }

    pub fn list(&self, address: &Address) -> impl Iterator<Item = &Value> {
        let all = self
            .objects
            .get(&address.plural)
            .into_iter()
            .flat_map(BTreeMap::values);
        all.filter(|object| {
            address.namespace.is_empty() || object["metadata"]["namespace"] == address.namespace
        })
    }

    /// Every change of a kind after `version`. No selector is applied.
    pub fn watch(&mut self, plural: &str, version: usize) -> UnboundedReceiver<String> {
        let (lines, receiver) = unbounded();
        for change in self.history[version..]
            .iter()
            .filter(|change| change.plural == plural)
        {
            lines.unbounded_send(change.line.clone()).unwrap();
        }
        self.watchers.push(Watcher {
            plural: plural.into(),
            lines,
        });
        receiver
    }

    pub fn create(&mut self, collection: &Address, mut object: Value) -> Answer {
        let metadata = &mut object["metadata"];
        let address = Address {
            name: metadata["name"].as_str().unwrap().into(),
            ..collection.clone()
        };
        if self.get(&address).is_ok() {
            return Err(409);
        }
        if !address.namespace.is_empty() {
            metadata["namespace"] = json!(address.namespace);
        }
        metadata["uid"] = json!(format!("uid-{}", self.version()));
        metadata["generation"] = json!(1);
        metadata["creationTimestamp"] = json!(crate::api::Time::now());
        Ok(self.record(&address, "ADDED", object))
    }

    pub fn replace(&mut self, address: &Address, mut new: Value) -> Answer {
        let old = self.get(address)?;
        let version = &new["metadata"]["resourceVersion"];
        if !version.is_null() && *version != old["metadata"]["resourceVersion"] {
            return Err(409);
        }
        if address.subresource == "status" {
            let status = new["status"].take();
            new = old.clone();
            new["status"] = status;
        } else if let Some(status) = old.get("status") {
            new["status"] = status.clone();
        }
        for field in ["uid", "creationTimestamp", "generation"] {
            new["metadata"][field] = old["metadata"][field].clone();
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                json!(old["metadata"]["generation"].as_i64().unwrap() + 1);
        }
        Ok(self.update(address, new))
    }

    pub fn patch(&mut self, address: &Address, patch: &Value) -> Answer {
        let mut object = self.get(address)?;
        merge(&mut object, patch);
        self.replace(address, object)
    }

    pub fn delete(&mut self, address: &Address) -> Answer {
        let mut object = self.get(address)?;
        object["metadata"]["deletionTimestamp"] = json!(crate::api::Time::now());
        Ok(self.update(address, object))
    }

    fn update(&mut self, address: &Address, object: Value) -> Value {
        let metadata = &object["metadata"];
        let is_gone =
            metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null();
        self.record(
            address,
            if is_gone { "DELETED" } else { "MODIFIED" },
            object,
        )
    }

    fn record(&mut self, address: &Address, kind: &str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = json!((self.version() + 1).to_string());
        let all = self.objects.entry(address.plural.clone()).or_default();
        if kind == "DELETED" {
            all.remove(&address.key());
        } else {
            all.insert(address.key(), object.clone());
        }
        let line = format!("{{\"type\": \"{kind}\", \"object\": {object}}}\n");
        self.watchers.retain(|watcher| {
            watcher.plural != address.plural || watcher.lines.unbounded_send(line.clone()).is_ok()
        });
        self.history.push(Change {
            plural: address.plural.clone(),
            line,
        });
        object
    }
}

pub fn merge(object: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        return *object = patch.clone();
    };
    if !object.is_object() {
        *object = json!({});
    }
    for (field, change) in changes {
        if change.is_null() {
            object.as_object_mut().unwrap().remove(field);
        } else {
            merge(&mut object[field], change);
        }
    }
}
