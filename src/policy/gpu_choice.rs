//! Which model of GPU a request means.

use kube::ResourceExt;

use crate::api::{NodeGpus, PoolNode, READY, SandboxPool, SandboxSpec, Slice};
use crate::model::{Refusal, Unsupported};
use crate::text::listed;

/// The models that `wanted` could mean. An exact name, PCI id or resource name beats a match of words.
pub fn matching<'a>(wanted: &str, models: &[&'a NodeGpus]) -> Vec<&'a NodeGpus> {
    let wanted_words = words(wanted);
    let exact = |gpus: &&NodeGpus| {
        gpus.resource.eq_ignore_ascii_case(wanted)
            || gpus
                .pci_ids
                .iter()
                .any(|id| id.eq_ignore_ascii_case(wanted))
            || words(&gpus.model) == wanted_words
    };
    let has_the_words = |gpus: &&NodeGpus| {
        let known = words(&format!("{} {}", gpus.model, gpus.resource));
        // "sxm" is a word of "SXM5", but "a10" is none of "A100".
        let stands_for = |word: &String, known: &String| {
            word == known
                || word == known.trim_end_matches(|c: char| c.is_ascii_digit()) && word.len() > 2
        };
        // "a10" never means a slice of one.
        let is_meant = |slice: &Slice| {
            words(&slice.type_name)
                .pop()
                .is_some_and(|size| wanted_words.contains(&size))
        };
        !wanted_words.is_empty()
            && gpus.slice.as_ref().is_none_or(is_meant)
            && wanted_words
                .iter()
                .all(|word| known.iter().any(|known| stands_for(word, known)))
    };
    let exact: Vec<_> = models.iter().copied().filter(exact).collect();
    if exact.is_empty() {
        models.iter().copied().filter(has_the_words).collect()
    } else {
        exact
    }
}

fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// The pool's models, from its status: one entry for each, with no counts.
pub fn models(pool: &SandboxPool) -> Vec<&NodeGpus> {
    let counts = pool.status.iter().flat_map(|status| &status.models);
    let all = || pool.nodes().iter().flat_map(|node| &node.gpus);
    counts
        .filter_map(|count| {
            all().find(|gpus| gpus.resource == count.resource && gpus.model == count.model)
        })
        .collect()
}

/// The models that the request does not mean, but that go by the resource name of one that it does.
pub fn lookalikes<'a>(spec: &SandboxSpec, pool: &'a SandboxPool) -> Vec<&'a NodeGpus> {
    let Some(wanted) = wanted_model(spec) else {
        return Vec::new();
    };
    let mut models = models(pool);
    let meant = matching(wanted, &models);
    models.retain(|other| {
        !meant.contains(other) && meant.iter().any(|model| model.resource == other.resource)
    });
    models
}

pub fn has_any(node: &PoolNode, models: &[&NodeGpus]) -> bool {
    node.gpus.iter().any(|own| {
        models
            .iter()
            .any(|model| own.resource == model.resource && own.model == model.model)
    })
}

pub fn wanted_model(spec: &SandboxSpec) -> Option<&str> {
    spec.gpus
        .as_ref()
        .filter(|gpus| gpus.count > 0)?
        .model
        .as_deref()
}

/// Present if the request names one.
pub fn slice<'a>(spec: &SandboxSpec, pool: &'a SandboxPool) -> Option<&'a Slice> {
    matching(wanted_model(spec)?, &models(pool))
        .first()?
        .slice
        .as_ref()
}

/// Whether the pool has GPUs at all, and just one model that the request could mean.
pub fn check(spec: &SandboxSpec, pool: &SandboxPool, gpus: u32) -> Result<(), Refusal> {
    let models = models(pool);
    if pool.nodes().is_empty() || gpus > 0 && models.is_empty() {
        let name = pool.name_any();
        return Err(match pool.condition(READY) {
            None => Refusal::PoolHasNoStatus { pool: name },
            Some(ready) if pool.nodes().is_empty() => Refusal::PoolHasNoNodes {
                pool: name,
                why: ready.message.clone(),
            },
            Some(_) => Refusal::PoolHasNoGpus { pool: name },
        });
    }
    let Some(wanted) = wanted_model(spec) else {
        let slices: Option<Vec<_>> = models
            .iter()
            .map(|gpus| Some(&gpus.slice.as_ref()?.type_name))
            .collect();
        return match slices {
            Some(names) if gpus > 0 => Err(Unsupported::OnlySlices(listed(names)).into()),
            _ => Ok(()),
        };
    };
    match &matching(wanted, &models)[..] {
        [] => Err(no_such_model(wanted, &[pool])),
        [_] => Ok(()),
        several => Err(Refusal::AmbiguousModel {
            wanted: wanted.into(),
            matching: several.iter().map(|gpus| gpus.model.clone()).collect(),
        }),
    }
}

pub fn no_such_model(wanted: &str, pools: &[&SandboxPool]) -> Refusal {
    let known = pools
        .iter()
        .flat_map(|pool| models(pool))
        .map(|gpus| gpus.model.clone());
    Refusal::NoSuchModel {
        wanted: wanted.into(),
        known: known.collect(),
    }
}
