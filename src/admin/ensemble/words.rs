//! Parts of sentences.

pub(super) fn span(ms: u64) -> String {
    match ms {
        0 => "under 1 ms".into(),
        1..1000 => format!("{ms} ms"),
        1000..10_000 => format!("{:.1} s", ms as f64 / 1000.0),
        10_000..120_000 => format!("{} s", ms / 1000),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        _ => format!("{} h", ms / 3_600_000),
    }
}

/// Such as `servers 1, 2 and 3`.
pub(super) fn servers(ids: &[i64]) -> String {
    match ids {
        [] => "no other server".into(),
        [only] => format!("server {only}"),
        [first @ .., last] => {
            format!("servers {} and {last}", Vec::from_iter(first.iter().map(i64::to_string)).join(", "))
        }
    }
}

/// Such as `servers 1 and 2 are down`. `None` of nobody.
pub(super) fn servers_are(ids: &[i64], state: &str) -> Option<String> {
    let verb = if ids.len() == 1 { "is" } else { "are" };
    (!ids.is_empty()).then(|| format!("{} {verb} {state}", servers(ids)))
}

pub(super) fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
