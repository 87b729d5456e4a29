//! A test of a field that the source does not have never holds.

use squelch_rules::{Body, Diagnostic, Fault, Language, Span, nearest};

use super::catalog::KnownFields;
use super::{Subject, slip_for};

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    let of_dataset = regex!(r"(?-u)[\s(,]([A-Z][A-Za-z_]+)\.([a-z]\w+)");
    let Subject { rule, catalog, .. } = subject;
    let mut findings = Vec::new();
    // A dataset's fields also stand outside the filters, as after `by`.
    for query in rule.query.iter().filter(|_| rule.language == Language::Spl) {
        for (_, [dataset, field]) in of_dataset.captures_iter(&query.text).map(|found| found.extract()) {
            let span = subject.locate(&format!("{dataset}.{field}"), &rule.span);
            let is_looked_up = ["_bunit", "_category", "_priority"].iter().any(|ending| field.ends_with(ending));
            findings.extend(
                finding(subject, field, &span, &catalog.fields(rule, Some(dataset)), dataset).filter(|_| !is_looked_up),
            );
        }
    }
    let Body::Detection(on_events) = &rule.body else { return findings };
    let known = catalog.fields(rule, None);
    let source = if rule.query.is_some() { "its events".into() } else { rule.logsource.to_string() };
    for (clause, _) in on_events.clauses() {
        let own = clause.fields().filter(|field| rule.query.is_none() || clause.label.starts_with(field));
        findings.extend(own.filter_map(|field| finding(subject, field, &clause.span, &known, &source)));
    }
    findings
}

fn finding(subject: &Subject, field: &str, span: &Span, known: &KnownFields, source: &str) -> Option<Diagnostic> {
    let names = || known.names.iter().copied();
    if known.names.contains(&field) {
        return None;
    }
    let meant = slip_for(field, names(), if known.complete { 2 } else { 1 }).filter(|_| field.len() > 3);
    // Agents add fields of one kind of event to others, and some back ends ignore letter case.
    let is_elsewhere = subject.catalog.has_field(subject.rule.language, field);
    if !known.complete && (meant.is_none() || is_elsewhere) {
        return None;
    }
    let is_error = known.complete && !is_elsewhere && meant.is_some_and(|meant| !meant.eq_ignore_ascii_case(field));
    let hint = meant.or_else(|| nearest(field, names())).map_or_else(
        || "if your events have it, add it under [[lint.sources]] in squelch.toml".into(),
        |meant| format!("did you mean `{meant}`?"),
    );
    let message = format!("`{field}` is not a known field of {source}");
    Some(subject.finding(is_error, Fault::new("unknown-field", &subject.locate(field, span), message, hint)))
}
