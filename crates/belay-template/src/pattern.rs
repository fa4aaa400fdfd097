//! `AllowedPattern`, which CloudFormation reads as a Java regular expression.

use std::fmt::Write;

use fancy_regex::{Regex, RegexBuilder};

/// An automaton has a copy of what is repeated for each count, and one that is larger is slow to build.
const LARGEST_AUTOMATON: usize = 256 << 10;

/// A regular expression that matches a whole text or not at all.
pub(crate) fn compile(pattern: &str) -> Result<Regex, Box<fancy_regex::Error>> {
    let whole = format!(r"\A(?:{})\z", from_java(pattern));
    let small = RegexBuilder::new(&whole).delegate_size_limit(LARGEST_AUTOMATON).build();
    // The error is that of the pattern as it was written.
    Ok(small.or_else(|error| Regex::new(&with_counters(&whole)).map_err(|_| error))?)
}

/// Puts an empty lookahead in each `{m,n}`, so that the backtracking engine counts it instead of copying it.
/// `pattern` comes from [`from_java`], so every bracket that is not escaped belongs to a class.
fn with_counters(pattern: &str) -> String {
    let mut out = String::new();
    // Where in `out` the last atom starts, and each open group.
    let (mut atom, mut groups, mut class_depth) = (0, Vec::new(), 0_usize);
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            ']' if class_depth > 0 => class_depth -= 1,
            _ if class_depth > 0 => {}
            '{' if chars.peek().is_some_and(char::is_ascii_digit) => {
                out.insert_str(atom, "(?:");
                out.push_str("(?=))");
            }
            '(' => groups.push(out.len()),
            ')' => atom = groups.pop().unwrap_or(atom),
            _ => atom = out.len(),
        }
        class_depth += usize::from(c == '[');
        out.push(c);
        if c == '\\'
            && let Some(letter) = chars.next()
        {
            out.push(letter);
            let length = match (letter, chars.peek()) {
                ('p' | 'P' | 'x' | 'u', Some('{')) => {
                    chars.clone().position(|c| c == '}').map_or(0, |at| at + 1)
                }
                ('p' | 'P', _) => 1,
                ('x', _) => 2,
                ('u', _) => 4,
                _ => 0,
            };
            out.extend(chars.by_ref().take(length));
        }
    }
    out
}

/// Rewrites what the two dialects read differently: Java's classes are ASCII, any escaped
/// punctuation is itself, `\Q...\E` quotes, and in a class `--` and `~~` are not operators.
fn from_java(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    let mut class_depth = 0_usize;
    // Whether a `-` here would make a range, and whether the next character would end one.
    let (mut can_start_range, mut ends_range) = (false, false);
    while let Some(c) = rest.chars().next() {
        let after = &rest[c.len_utf8()..];
        let is_range = c == '-' && class_depth > 0 && can_start_range && !after.starts_with([']', '[']);
        can_start_range = !ends_range && !is_range;
        ends_range = is_range;
        if let Some((class, tail)) = named_class(rest) {
            out.push_str(&class);
            (rest, can_start_range) = (tail, false);
            continue;
        }
        rest = after;
        match c {
            '\\' => rest = escape(after, &mut out),
            '[' => {
                let opener = if after.starts_with('^') { "[^" } else { "[" };
                out.push_str(opener);
                (rest, can_start_range) = (&after[opener.len() - 1..], false);
                class_depth += 1;
                if let Some(tail) = rest.strip_prefix(']') {
                    literal(']', &mut out);
                    rest = tail;
                }
            }
            ']' if class_depth > 0 => {
                out.push(c);
                class_depth -= 1;
            }
            '-' | '~' | ':' if class_depth > 0 && !is_range => literal(c, &mut out),
            _ => out.push(c),
        }
    }
    out
}

/// Takes the text after a backslash, and returns what follows the escape.
fn escape<'a>(text: &'a str, out: &mut String) -> &'a str {
    let mut chars = text.chars();
    match chars.next() {
        Some('Q') => {
            let (quoted, tail) = chars.as_str().split_once(r"\E").unwrap_or((chars.as_str(), ""));
            quoted.chars().for_each(|c| literal(c, out));
            return tail;
        }
        Some(c) if !c.is_ascii_alphanumeric() => literal(c, out),
        other => out.extend(std::iter::once('\\').chain(other)),
    }
    chars.as_str()
}

fn literal(c: char, out: &mut String) {
    // Writing to a string cannot fail.
    let _ = write!(out, r"\x{{{:X}}}", u32::from(c));
}

/// An ASCII class such as `\d` or `\p{Alnum}` at the start of `text`, and what follows it.
fn named_class(text: &str) -> Option<(String, &str)> {
    const POSIX: [&str; 13] = [
        "Alnum", "Alpha", "ASCII", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct", "Space",
        "Upper", "XDigit",
    ];
    let mut chars = text.strip_prefix('\\')?.chars();
    let (letter, tail) = (chars.next()?, chars.as_str());
    let (name, tail) = match letter.to_ascii_lowercase() {
        'd' => ("digit", tail),
        's' => ("space", tail),
        'w' => ("word", tail),
        'p' => POSIX
            .into_iter()
            .find_map(|name| Some((name, tail.strip_prefix('{')?.strip_prefix(name)?.strip_prefix('}')?)))?,
        _ => return None,
    };
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    Some((format!("[{negation}[:{}:]]", name.to_ascii_lowercase()), tail))
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn a_large_count_is_accepted_and_enforced() {
        for (pattern, unit, most) in [
            (r"[\p{L}\p{Z}\p{N}_.:/=+\-@]{1,256}", "é", 256),
            (r"[\s\S]{1,16384}", "a", 16384),
            (r"\pL{1,300}", "é", 300),
            (r"^(\p{L}{2}|\.){1,400}$", "éa", 400),
            (r"(?i)\u00e9{1,50000}", "É", 50000),
        ] {
            let regex = compile(pattern).unwrap();
            let matches = [0, 1, most, most + 1].map(|count| regex.is_match(&unit.repeat(count)).unwrap());
            assert_eq!(matches, [false, true, true, false], "{pattern}");
        }
    }
}
