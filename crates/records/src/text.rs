//! Small text helpers that several crates need to agree on.

use std::fmt;

use sha2::{Digest, Sha256};

/// A constant regular expression, compiled on first use. The caller depends on `regex`.
#[macro_export]
macro_rules! regex {
    ($source:expr) => {{
        static COMPILED: std::sync::LazyLock<::regex::Regex> =
            std::sync::LazyLock::new(|| ::regex::Regex::new($source).expect("the expression is a constant"));
        &*COMPILED
    }};
}

/// With a capital first letter.
pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// A name without its case, spaces and punctuation, so that `Rule ID` and `rule_id` are one name.
pub fn loose_name(name: &str) -> String {
    let mut loose = name.to_lowercase();
    loose.retain(char::is_alphanumeric);
    loose
}

/// 32 hex digits that identify `parts`, the same on every machine and in every release.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let half = hasher.finalize().iter().take(16).fold(0u128, |number, &byte| number << 8 | u128::from(byte));
    format!("{half:032x}")
}

/// `text` with control and text-direction characters spelled out, so that a log cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// At most `limit` characters of `text`, with an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The first few of `items`, and how many more there are.
pub fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>, shown: usize) -> String {
    let mut items = items.into_iter();
    let first: Vec<_> = items.by_ref().take(shown).map(|item| item.to_string()).collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_are_spelled_out() {
        assert_eq!(printable("C:\\é\u{1b}[2J\n\u{202e}"), "C:\\é\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn a_digest_depends_on_where_its_parts_divide() {
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }
}
