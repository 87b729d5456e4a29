//! Text that a value must contain in order to pass a test.

use regex_syntax::hir::{Class, Hir, HirKind};
use squelch_rules::{Part, Pattern, Position, Test, fold};

/// A regular expression's alternatives are followed until there would be more than this many.
const MAX_ALTERNATIVES: usize = 24;

pub(super) enum Required {
    /// Finding the literal at this position settles the test.
    Exactly(String, Position),
    /// One of these must appear, and then the test still has to be run.
    OneOf(Vec<String>),
}

impl Required {
    /// Literals are folded and never empty.
    pub fn of(test: &Test) -> Option<Required> {
        match test {
            Test::Text(pattern) => match Pattern::trimmed(pattern.folded_parts()) {
                ([Part::Text(text)], position) if !pattern.is_cased() => {
                    Some(Required::Exactly(text.clone(), position))
                }
                (parts, _) => {
                    let texts =
                        parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(text) } else { None });
                    texts.max_by_key(|text| text.len()).map(|text| Required::OneOf(vec![text.clone()]))
                }
            },
            Test::Regex(regex) => contained(regex.tree()).map(Required::OneOf),
            _ => None,
        }
    }

    pub fn literals(&self) -> &[String] {
        match self {
            Required::Exactly(literal, _) => std::slice::from_ref(literal),
            Required::OneOf(literals) => literals,
        }
    }
}

/// A rough guess at how often one of `literals` turns up by chance.
pub(super) fn commonness(literals: &[String]) -> f64 {
    literals.iter().map(|literal| (literal.len().min(24) as f64).powi(-3)).sum()
}

/// Every text that `tree` can match, folded, if there are few.
fn spellings(tree: &Hir) -> Option<Vec<String>> {
    let mut all: Vec<String> = match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![String::new()],
        HirKind::Literal(literal) => vec![fold(str::from_utf8(&literal.0).ok()?)],
        HirKind::Class(Class::Unicode(class)) => {
            let chars: Vec<char> = class.iter().flat_map(|range| range.start()..=range.end()).take(6).collect();
            (chars.len() < 6).then(|| chars.iter().map(|c| fold(&c.to_string())).collect())?
        }
        HirKind::Capture(capture) => spellings(&capture.sub)?,
        HirKind::Concat(parts) => {
            parts.iter().try_fold(vec![String::new()], |starts, part| product(&starts, &spellings(part)?))?
        }
        HirKind::Alternation(parts) => parts.iter().map(spellings).collect::<Option<Vec<_>>>()?.concat(),
        HirKind::Class(Class::Bytes(_)) | HirKind::Repetition(_) => return None,
    };
    all.sort_unstable();
    all.dedup();
    (all.len() <= MAX_ALTERNATIVES).then_some(all)
}

fn product(starts: &[String], ends: &[String]) -> Option<Vec<String>> {
    let joined = || starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}"))).collect();
    (starts.len() * ends.len() <= MAX_ALTERNATIVES).then(joined)
}

/// Literals of which every match of `tree` contains one.
fn contained(tree: &Hir) -> Option<Vec<String>> {
    let usable = |literals: &Vec<String>| !literals.is_empty() && !literals.iter().any(String::is_empty);
    match tree.kind() {
        HirKind::Capture(capture) => contained(&capture.sub),
        HirKind::Repetition(repetition) => (repetition.min > 0).then(|| contained(&repetition.sub))?,
        HirKind::Alternation(parts) => Some(parts.iter().map(contained).collect::<Option<Vec<_>>>()?.concat()),
        HirKind::Concat(parts) => {
            let mut choices = Vec::new();
            let mut run = vec![String::new()];
            for part in parts {
                let own = spellings(part);
                if own.is_none() {
                    choices.extend(contained(part));
                }
                match own.as_ref().and_then(|own| product(&run, own)) {
                    Some(longer) => run = longer,
                    None => choices.push(std::mem::replace(&mut run, own.unwrap_or_else(|| vec![String::new()]))),
                }
            }
            choices.into_iter().chain([run]).filter(usable).min_by(|a, b| commonness(a).total_cmp(&commonness(b)))
        }
        _ => spellings(tree).filter(usable),
    }
}
