//! What a condition means for one event.

use std::cell::LazyCell;
use std::net::IpAddr;

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use squelch_events::parse_time;
use squelch_rules::{Clause, Condition, Pattern, Test, TimePart, fold, plainer_spelling};

use crate::Fields;

/// Whether `event` satisfies `condition`. `None` is unknown: the answer hangs on a part that was not understood,
/// or on a field that a partial event lacks. Such an event may stand for many, so it is also unknown if only some of
/// a field's values pass.
pub fn evaluate(condition: &Condition, event: &dyn Fields) -> Option<bool> {
    match condition {
        Condition::All(parts) => combine(true, parts.iter().map(|part| evaluate(part, event))),
        Condition::Any(parts) => combine(false, parts.iter().map(|part| evaluate(part, event))),
        Condition::Not(inner) => evaluate(inner, event).map(|holds| !holds),
        Condition::Named(named) => evaluate(&named.condition, event),
        Condition::Clause(clause) if event.is_partial() => {
            let holds = clause_holds(clause, event);
            let is_known = match &clause.field {
                Some(field) => {
                    let mut fails = |value: Option<&str>| !value_passes(clause, value, event);
                    clause.fields().all(|field| event.has(field))
                        && !(holds && event.any_value(Some(field), &mut fails) == Some(true))
                }
                // A keyword may be in any of the fields that are missing.
                None => holds,
            };
            is_known.then_some(holds)
        }
        Condition::Clause(clause) => Some(clause_holds(clause, event)),
        Condition::Opaque(_) => None,
    }
}

/// `and` when `all`, else `or`, in three-valued logic.
pub(crate) fn combine(all: bool, answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut combined = Some(all);
    for answer in answers {
        match answer {
            Some(answer) if answer != all => return Some(answer),
            Some(_) => {}
            None => combined = None,
        }
    }
    combined
}

pub fn clause_holds(clause: &Clause, event: &dyn Fields) -> bool {
    if let (Some(field), [Test::Exists]) = (&clause.field, &clause.tests[..]) {
        return event.has(field);
    }
    let answer = event.any_value(clause.field.as_deref(), &mut |value| value_passes(clause, value, event));
    answer.unwrap_or_else(|| clause.tests.iter().any(|test| matches!(test, Test::Null)))
}

fn value_passes(clause: &Clause, value: Option<&str>, event: &dyn Fields) -> bool {
    let passes = |text: &str| {
        let folded = LazyCell::new(|| fold(text));
        clause.tests.iter().any(|test| match test {
            Test::Field { other, position, cased } => {
                let mut matches = |other: Option<&str>| {
                    other.is_some_and(|other| Pattern::literal(other, *position, *cased).matches(text, &folded))
                };
                event.any_value(Some(other), &mut matches) == Some(true)
            }
            Test::Text(_) => test_holds(test, text, &folded),
            _ => test_holds(test, text, ""),
        })
    };
    match value {
        Some(text) => {
            passes(text) || (clause.field.is_some() && plainer_spelling(text).is_some_and(|plainer| passes(&plainer)))
        }
        None => clause.tests.iter().any(|test| matches!(test, Test::Null | Test::Exists)),
    }
}

/// Whether a value passes a test that needs nothing but that value. Only a text test reads `folded`.
pub fn test_holds(test: &Test, text: &str, folded: &str) -> bool {
    match test {
        Test::Text(pattern) => pattern.matches(text, folded),
        Test::Regex(regex) => regex.is_match(text),
        Test::Cidr(range) => {
            address(text).is_some_and(|address| range.contains(&address) || range.contains(&address.to_canonical()))
        }
        Test::Number(comparison, bound) => number(text).is_some_and(|number| comparison.holds(number, *bound)),
        Test::Time(part, comparison, bound) => {
            time_part(text, *part).is_some_and(|number| comparison.holds(number.into(), *bound))
        }
        Test::Exists => true,
        Test::Null | Test::Field { .. } => false,
    }
}

/// Windows appends the interface to a link-local address, as in `fe80::1%4`.
fn address(text: &str) -> Option<IpAddr> {
    text.split('%').next()?.trim_matches([' ', '[', ']']).parse().ok()
}

pub(crate) fn number(text: &str) -> Option<f64> {
    match text.trim().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|number| number as f64),
        None => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

/// Sigma reads the clock as it is written, with no conversion between zones.
fn time_part(text: &str, part: TimePart) -> Option<i16> {
    let written = Pieces::parse(text).ok().map(|pieces| pieces.date().to_datetime(pieces.time().unwrap_or_default()));
    let time = written.or_else(|| Some(Offset::UTC.to_datetime(parse_time(text, None).ok()?)))?;
    Some(match part {
        TimePart::Minute => time.minute().into(),
        TimePart::Hour => time.hour().into(),
        TimePart::Day => time.day().into(),
        TimePart::Week => time.date().iso_week_date().week().into(),
        TimePart::Month => time.month().into(),
        TimePart::Year => time.year(),
    })
}
