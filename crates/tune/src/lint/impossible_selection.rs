//! Two tests of one field that no value passes, usually an `and` where an `or` was meant.

use squelch_engine::test_holds;
use squelch_rules::{Body, Clause, Comparison, Condition, Diagnostic, Fault, Part, Pattern, Role, Test, fold};

use super::{Subject, as_clause, conjuncts};

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    let Subject { rule, catalog, .. } = subject;
    // Not as written: a later stage of a query may have given the field another value.
    let Body::Detection(condition) = &rule.body else { return Vec::new() };
    let mut findings = Vec::new();
    for (group, _) in condition.nodes().filter(|(node, _)| matches!(node, Condition::All(_))) {
        let clauses: Vec<_> = conjuncts(group).into_iter().filter_map(as_clause).collect();
        for (index, second) in clauses.iter().enumerate() {
            let Some(field) = &second.field else { continue };
            let Some(first) = clauses[..index].iter().find(|first| clash(first, second)) else { continue };
            // A field that is not known may hold a list, of which each test can match another element.
            let is_single =
                catalog.has_field(rule.language, field) && !["Data", "tag", "eventtype"].contains(&&**field);
            if is_single || second.role != Role::Source {
                let message = format!("no value of `{field}` passes both `{}` and `{}`", first.label, second.label);
                let hint = if is_single { "was `or` meant?" } else { "unless it holds a list, `or` was meant" };
                let fault = Fault::new("impossible-selection", &second.span, message, hint);
                findings.push(subject.finding(is_single, fault));
            }
        }
    }
    findings
}

fn clash(first: &Clause, second: &Clause) -> bool {
    first.field == second.field
        && first.tests.iter().all(|one| second.tests.iter().all(|other| excludes(one, other) || excludes(other, one)))
}

/// Whether a value that passes `one` is sure to fail `other`.
fn excludes(one: &Test, other: &Test) -> bool {
    match (one, other) {
        (Test::Null, Test::Text(_) | Test::Number(..) | Test::Cidr(_)) => true,
        (Test::Number(Comparison::Greater | Comparison::AtLeast, floor), Test::Number(comparison, ceiling)) => {
            matches!(comparison, Comparison::Less | Comparison::AtMost | Comparison::Equal) && ceiling < floor
        }
        (Test::Cidr(one), Test::Cidr(other)) => !one.contains(other) && !other.contains(one),
        (Test::Text(one), _) if let [Part::Text(value)] = one.parts() => {
            let is_case_sure = one.is_cased() || !value.contains(char::is_alphabetic);
            let is_decided = match other {
                Test::Text(other) => is_case_sure || !other.is_cased(),
                Test::Regex(_) => is_case_sure,
                _ => matches!(other, Test::Number(..) | Test::Cidr(_)),
            };
            is_decided && !test_holds(other, value, &fold(value))
        }
        (Test::Text(one), Test::Text(other)) => {
            let ([start, end], [other_start, other_end]) = (ends(one), ends(other));
            !(start.starts_with(other_start) || other_start.starts_with(start))
                || !(end.ends_with(other_end) || other_end.ends_with(end))
        }
        _ => false,
    }
}

/// The text that every match starts with, and that it ends with.
fn ends(pattern: &Pattern) -> [&str; 2] {
    let parts = pattern.folded_parts();
    [parts.first(), parts.last()].map(|part| if let Some(Part::Text(text)) = part { text.as_str() } else { "" })
}
