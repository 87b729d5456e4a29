//! Text with wildcards.

use std::fmt;

use crate::Position;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Text(String),
    /// Exactly one character.
    One,
    /// Any run of characters, or none.
    Any,
}

/// Matches a whole value.
#[derive(Clone)]
pub struct Pattern {
    parts: Vec<Part>,
    folded: Vec<Part>,
    cased: bool,
}

/// `text` in lower case, character for character. Nothing outside ASCII folds into it, so the Kelvin sign
/// cannot stand in for the `k` of an excluded path.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let lower = |c: char| if c == 'ς' { Some('σ') } else { c.to_lowercase().next() };
    text.chars().map(|c| lower(c).filter(|lower| lower.is_ascii() == c.is_ascii()).unwrap_or(c)).collect()
}

/// `0x1038` for `0x00001038`. Exporters pad a mask with zeros; it is the same mask.
pub fn unpadded_hex(text: &str) -> Option<String> {
    let digits = text
        .strip_prefix("0x0")
        .filter(|digits| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_hexdigit()))?;
    let significant = digits.trim_start_matches('0');
    Some(format!("0x{}", if significant.is_empty() { "0" } else { significant }))
}

/// What an event's value also matches as: a mask without its padding, or an integer that a spreadsheet wrote as `3.0`.
pub fn plainer_spelling(text: &str) -> Option<String> {
    unpadded_hex(text).or_else(|| whole_number(text).map(str::to_owned))
}

pub(crate) fn whole_number(text: &str) -> Option<&str> {
    text.strip_suffix(".0").filter(|digits| digits.parse::<i64>().is_ok())
}

impl Pattern {
    /// Matches values that have `parts` at `position`.
    pub fn new(parts: impl IntoIterator<Item = Part>, position: Position, cased: bool) -> Pattern {
        let before = matches!(position, Position::End | Position::Anywhere).then_some(Part::Any);
        let after = matches!(position, Position::Start | Position::Anywhere).then_some(Part::Any);
        let mut joined = Vec::with_capacity(3);
        for part in before.into_iter().chain(parts).chain(after) {
            match (joined.last_mut(), part) {
                (Some(Part::Any), Part::Any) => {}
                (Some(Part::Text(last)), Part::Text(text)) => last.push_str(&text),
                (_, Part::Text(text)) if text.is_empty() => {}
                (_, part) => joined.push(part),
            }
        }
        let folded =
            joined.iter().map(|part| if let Part::Text(text) = part { Part::Text(fold(text)) } else { part.clone() });
        Pattern { folded: folded.collect(), parts: joined, cased }
    }

    pub fn literal(text: &str, position: Position, cased: bool) -> Pattern {
        Pattern::new([Part::Text(text.to_owned())], position, cased)
    }

    /// The parts in the rule's own letter case.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn folded_parts(&self) -> &[Part] {
        &self.folded
    }

    pub fn is_cased(&self) -> bool {
        self.cased
    }

    /// The pattern without its outer wildcards, and where that leaves the rest.
    pub fn trimmed(parts: &[Part]) -> (&[Part], Position) {
        match parts {
            [Part::Any, inner @ .., Part::Any] => (inner, Position::Anywhere),
            [Part::Any, inner @ ..] if !inner.is_empty() => (inner, Position::End),
            [inner @ .., Part::Any] if !inner.is_empty() => (inner, Position::Start),
            _ => (parts, Position::Whole),
        }
    }

    /// `folded` must be [`fold`] of `text`; callers make it once for many patterns.
    pub fn matches(&self, text: &str, folded: &str) -> bool {
        let (parts, text) = if self.cased { (&self.parts, text) } else { (&self.folded, folded) };
        match &parts[..] {
            // By far the commonest forms.
            [Part::Any, Part::Text(inner), Part::Any] => return text.contains(inner.as_str()),
            [Part::Any, Part::Text(end)] => return text.ends_with(end.as_str()),
            _ => {}
        }
        // Between two `*`, the leftmost match is always as good as any other, so nothing backtracks.
        let mut stretches = parts.split(|part| *part == Part::Any);
        let first = stretches.next().unwrap_or_default();
        let Some(rest) = strip_start(first, text) else { return false };
        let Some(last) = stretches.next_back() else { return rest.is_empty() };
        strip_end(last, rest)
            .and_then(|rest| stretches.try_fold(rest, |rest, stretch| after_first(stretch, rest)))
            .is_some()
    }
}

/// Shows what decides a match, so that patterns which differ only in an ignored letter case look the same.
impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.cased { write!(f, "cased {:?}", self.parts) } else { self.folded.fmt(f) }
    }
}

fn strip_start<'a>(stretch: &[Part], text: &'a str) -> Option<&'a str> {
    stretch.iter().try_fold(text, |rest, part| match part {
        Part::Text(text) => rest.strip_prefix(text.as_str()),
        _ => rest.strip_prefix(|_| true),
    })
}

fn strip_end<'a>(stretch: &[Part], text: &'a str) -> Option<&'a str> {
    stretch.iter().try_rfold(text, |rest, part| match part {
        Part::Text(text) => rest.strip_suffix(text.as_str()),
        _ => rest.strip_suffix(|_| true),
    })
}

fn after_first<'a>(stretch: &[Part], mut text: &'a str) -> Option<&'a str> {
    loop {
        if let Some(Part::Text(first)) = stretch.first() {
            text = &text[memchr::memmem::find(text.as_bytes(), first.as_bytes())?..];
        }
        match strip_start(stretch, text) {
            Some(rest) => return Some(rest),
            None => text = text.strip_prefix(|_| true)?,
        }
    }
}
