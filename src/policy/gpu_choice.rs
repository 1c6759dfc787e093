//! Which model of GPU a request means.

use crate::api::NodeGpus;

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
        !wanted_words.is_empty()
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
