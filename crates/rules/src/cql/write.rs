//! Exclusions in CQL. They ignore letter case and take `*` literally, which only a regular expression can do.

use super::filter;
use crate::query::tokens::{listed, quote};
use crate::{Part, Pattern, Position, Regex, Test};

/// The step that leaves out events for which every field passes one of its tests, and keeps those that lack one.
pub(crate) fn negation(terms: &[(&str, Vec<Test>)]) -> Result<String, String> {
    let (mut filters, mut branches) = (Vec::new(), Vec::new());
    for (field, tests) in terms {
        let name = field_name(field);
        let range = |test: &Test| if let Test::Cidr(range) = test { Some(quote(&range.to_string())) } else { None };
        if let Some(ranges) = tests.iter().map(range).collect::<Option<Vec<_>>>() {
            branches.push(format!("!cidr({name}, subnet=[{}])", ranges.join(", ")));
            continue;
        }
        let each = tests.iter().map(|test| Ok(format!("{name}=/{}/i", source(test)?)));
        let any = each.collect::<Result<Vec<_>, &str>>()?.join(" or ");
        filters.push(if tests.len() > 1 && terms.len() > 1 { format!("({any})") } else { any });
    }
    branches.extend((!filters.is_empty()).then(|| format!("not ({})", filters.join(" and "))));
    // A function cannot be joined with `and`, so an event gets a branch for each way to differ.
    Ok(if branches.len() == 1 { branches.remove(0) } else { format!("case {{ {} }}", branches.join("; ")) })
}

/// `test` as it reads back. A regular expression changes its spelling, or turns out to be plain text.
pub(crate) fn restated(test: &Test) -> Test {
    let read = || filter::regex(&source(test).ok()?, "i");
    matches!(test, Test::Regex(_)).then(read).flatten().unwrap_or_else(|| test.clone())
}

/// What goes between the slashes.
fn source(test: &Test) -> Result<String, &'static str> {
    let source = match test {
        Test::Regex(regex) => regex.source().strip_prefix("(?i)").unwrap_or(regex.source()).to_owned(),
        Test::Text(pattern) => match Pattern::trimmed(pattern.parts()) {
            ([], Position::Whole) => "^$".into(),
            ([Part::Text(text)], Position::Whole) => format!("^{}$", Regex::escape(text)),
            ([Part::Text(text)], Position::Start) => format!("^{}", Regex::escape(text)),
            ([Part::Text(text)], Position::Anywhere) => Regex::escape(text),
            _ => String::new(),
        },
        _ => String::new(),
    };
    if source.is_empty() { Err("an empty value would match every event") } else { Ok(between_slashes(&source)) }
}

pub(crate) fn between_slashes(regex: &str) -> String {
    let pieces: Vec<_> = regex.split(r"\\").map(|piece| piece.replace(r"\/", "/").replace('/', r"\/")).collect();
    pieces.join(r"\\")
}

pub(crate) fn field_name(field: &str) -> String {
    let is_plain = field.starts_with(|c: char| c.is_ascii_alphabetic() || "_#@".contains(c))
        && field.chars().all(|c| c.is_ascii_alphanumeric() || "_.#@".contains(c))
        && !listed("and or not like case match true false", field);
    if is_plain { field.to_owned() } else { quote(field) }
}
