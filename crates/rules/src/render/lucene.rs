//! Lucene's regular expressions, which match a whole value and have no anchors or flags.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look};

use super::{Result, refuse};
use crate::{Part, Regex, fold};

/// A class with more ranges comes from `\w` or `\d`, which in PCRE stop at ASCII.
const MAX_CLASS_RANGES: usize = 40;

/// A pattern's parts. Lucene ignores case only within ASCII, so other letters are spelled both ways unless `cased`.
pub(super) fn from_parts(parts: &[Part], cased: bool) -> String {
    let letter = |c: char| {
        let lower = fold(&c.to_string());
        let mut cases = ClassUnicode::new([ClassUnicodeRange::new(c, c)]);
        if !cased && !c.is_ascii() {
            cases.case_fold_simple();
        }
        let cases = cases.iter().flat_map(|range| range.start()..=range.end());
        match String::from_iter(cases.filter(|other| fold(&other.to_string()) == lower)) {
            several if several.chars().count() > 1 => format!("[{several}]"),
            _ => escape(c),
        }
    };
    let part = |part: &Part| match part {
        Part::Text(text) => text.chars().map(letter).collect(),
        Part::One => ".".to_owned(),
        Part::Any => ".*".to_owned(),
    };
    parts.iter().map(part).collect()
}

/// Matches the values in which `regex` finds a match.
pub(super) fn from_regex(regex: &Regex) -> Result<String> {
    let has_property =
        ["\\p{", "\\P{", "\\pL", "\\pN"].iter().any(|class| regex.source().replace("\\\\", "").contains(class));
    match search(regex.tree(), true, true).filter(|_| !has_property) {
        Some(text) => Ok(text),
        None => refuse(format!("Lucene has no word boundaries, inner anchors or \\p classes, as in {regex:?}")),
    }
}

/// `hir`, with any text allowed before it if it is `first` and after it if it is `last`, unless it is anchored there.
fn search(hir: &Hir, first: bool, last: bool) -> Option<String> {
    let open = |is_open: bool| if is_open { ".*" } else { "" };
    if hir.properties().look_set().is_empty() {
        return Some(format!("{}{}{}", open(first), plain(hir)?, open(last)));
    }
    match hir.kind() {
        HirKind::Look(Look::Start) if first => Some(format!("(){}", open(last))),
        HirKind::Look(Look::End) if last => Some(format!("{}()", open(first))),
        HirKind::Look(Look::StartLF) if first => Some(format!("(.*\n)?{}", open(last))),
        HirKind::Look(Look::EndLF) if last => Some(format!("{}(\n.*)?", open(first))),
        HirKind::Capture(capture) => search(&capture.sub, first, last),
        HirKind::Alternation(choices) => either(choices.iter().map(|choice| search(choice, first, last))),
        HirKind::Concat(parts) => {
            let each = |(at, part)| search(part, first && at == 0, last && at + 1 == parts.len());
            parts.iter().enumerate().map(each).collect()
        }
        _ => None,
    }
}

fn plain(hir: &Hir) -> Option<String> {
    Some(match hir.kind() {
        HirKind::Empty => "()".to_owned(),
        HirKind::Literal(literal) => str::from_utf8(&literal.0).ok()?.chars().map(escape).collect(),
        HirKind::Class(Class::Unicode(set)) => class(set),
        HirKind::Class(Class::Bytes(set)) => class(&set.to_unicode_class().filter(|set| !set.ranges().is_empty())?),
        HirKind::Look(_) => return None,
        HirKind::Capture(capture) => plain(&capture.sub)?,
        HirKind::Concat(parts) => parts.iter().map(plain).collect::<Option<_>>()?,
        HirKind::Alternation(choices) => either(choices.iter().map(plain))?,
        HirKind::Repetition(repetition) => {
            let most = repetition.max.map(|most| most.to_string()).unwrap_or_default();
            format!("({}){{{},{most}}}", plain(&repetition.sub)?, repetition.min)
        }
    })
}

fn either(choices: impl Iterator<Item = Option<String>>) -> Option<String> {
    Some(format!("({})", choices.collect::<Option<Vec<_>>>()?.join("|")))
}

fn class(set: &ClassUnicode) -> String {
    let mut set = set.clone();
    let negated = set.ranges().last().is_some_and(|range| range.end() == char::MAX);
    if negated {
        set.negate();
    }
    if set.ranges().len() > MAX_CLASS_RANGES {
        set.intersect(&ClassUnicode::new([ClassUnicodeRange::new('\0', '\x7f')]));
    }
    let range = |range: &ClassUnicodeRange| match (range.start(), range.end()) {
        (only, end) if only == end => escape(only),
        (start, end) => format!("{}-{}", escape(start), escape(end)),
    };
    match String::from_iter(set.iter().map(range)) {
        none if none.is_empty() => if negated { "." } else { "[^\0-\u{10ffff}]" }.to_owned(),
        ranges => format!("[{}{ranges}]", if negated { "^" } else { "" }),
    }
}

fn escape(c: char) -> String {
    if c.is_ascii_punctuation() { format!("\\{c}") } else { c.to_string() }
}
