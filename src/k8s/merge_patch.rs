//! Writing only what has changed, so that fields which only a later version knows stay as they are.

use serde_json::Value;

/// The JSON merge patch that turns `old` into `new`.
pub fn between(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let removed = old
        .keys()
        .filter(|key| !new.contains_key(*key))
        .map(|key| (key.clone(), Value::Null));
    let changed = new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (
            key.clone(),
            between(old.get(key).unwrap_or(&Value::Null), value),
        )
    });
    removed.chain(changed).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn it_names_what_went_and_what_changed_and_nothing_else() {
        let old = json!({"same": 1, "gone": 2, "inner": {"same": 3, "list": [1]}});
        let new = json!({"same": 1, "new": {"a": 4}, "inner": {"same": 3, "list": [1, 2]}});
        assert_eq!(
            super::between(&old, &new),
            json!({"gone": null, "new": {"a": 4}, "inner": {"list": [1, 2]}})
        );
    }
}
