//! Names the valid word that a mistyped one is closest to.

/// ` Did you mean "x"?`, or nothing if there are no candidates.
pub fn suggest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let score = |name: &str| {
        strsim::jaro_winkler(&typed, name) + strsim::normalized_damerau_levenshtein(&typed, name)
    };
    let nearest = candidates
        .into_iter()
        .min_by(|a, b| score(b).total_cmp(&score(a)));
    nearest.map_or_else(String::new, |name| format!(" Did you mean \"{name}\"?"))
}
