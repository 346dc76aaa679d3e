//! Suggests what a misspelt name was meant to be.

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    known.max_by(|a, b| strsim::jaro_winkler(word, a).total_cmp(&strsim::jaro_winkler(word, b)))
}

/// A few of the `known` names, those most like `word` first.
pub fn most_alike(word: &str, mut known: Vec<String>) -> String {
    let likeness = |name: &String| (name.contains(word), strsim::sorensen_dice(word, name).to_bits());
    known.sort_by_cached_key(|name| (std::cmp::Reverse(likeness(name)), name.clone()));
    known.dedup();
    known.iter().take(6).map(|name| format!("`{name:.80}`")).collect::<Vec<_>>().join(", ")
}
