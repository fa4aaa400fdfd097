//! Lists and suggestions for messages.

use std::fmt::Display;

const LONGEST_LIST: usize = 24;

/// "a, b or c"
pub fn either(items: impl IntoIterator<Item: Display>) -> String {
    list(items, "or")
}

/// "a, b and c"
pub fn all(items: impl IntoIterator<Item: Display>) -> String {
    list(items, "and")
}

pub fn quoted(names: impl IntoIterator<Item: Display>) -> impl Iterator<Item = String> {
    names.into_iter().map(|name| format!("`{name}`"))
}

fn list(items: impl IntoIterator<Item: Display>, conjunction: &str) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > LONGEST_LIST {
        let rest = items.drain(LONGEST_LIST - 1..).count();
        items.push(format!("{rest} more"));
    }
    match items.pop() {
        Some(last) if items.is_empty() => last,
        Some(last) => format!("{} {conjunction} {last}", items.join(", ")),
        None => "nothing".to_owned(),
    }
}

/// The hint for a name that is not among the known ones.
pub fn suggest<'a>(name: &str, known: impl Iterator<Item = &'a String> + Clone) -> String {
    let name = name.to_lowercase();
    let nearest = known
        .clone()
        .filter_map(|candidate| {
            let tolerance = candidate.len().div_ceil(3);
            let in_reach = name.len().abs_diff(candidate.len()) <= tolerance;
            let distance = in_reach.then(|| strsim::osa_distance(&name, &candidate.to_lowercase()))?;
            (distance <= tolerance).then_some((distance, candidate))
        })
        .min();
    match nearest {
        Some((_, candidate)) => format!("did you mean `{candidate}`?"),
        None => format!("expected {} here", either(quoted(known))),
    }
}
