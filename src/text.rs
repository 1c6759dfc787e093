//! Small pieces of wording that messages share.

/// Text from a user or a guest, made harmless to a terminal or a one-line log.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}

/// "1 GPU", "2 GPUs".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match (number.into(), noun.ends_with('x')) {
        (1, _) => format!("1 {noun}"),
        (number, true) => format!("{number} {noun}es"),
        (number, false) => format!("{number} {noun}s"),
    }
}

/// "a, b, c".
pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
