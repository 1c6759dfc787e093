//! Amounts of CPU, memory and devices, as nodes offer them and pods ask for them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::api::quantity;

/// By resource name; CPU in thousandths.
pub type Amounts = BTreeMap<String, i64>;

pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    let amount = |(name, Quantity(text)): (&String, &Quantity)| {
        Some((
            name.clone(),
            quantity(text, if name == "cpu" { 1000 } else { 1 })?,
        ))
    };
    quantities
        .into_iter()
        .flatten()
        .filter_map(amount)
        .collect()
}

pub fn combine(mut a: Amounts, b: Amounts, how: fn(i64, i64) -> i64) -> Amounts {
    for (name, amount) in b {
        let entry = a.entry(name).or_default();
        *entry = how(*entry, amount);
    }
    a
}

pub fn amount(amounts: &Amounts, resource: &str) -> i64 {
    amounts.get(resource).copied().unwrap_or(0)
}
