//! A rule that still has its template's index never sees an event.

use squelch_rules::{Condition, Diagnostic, Fault};

use super::Subject;

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    const SOURCE: &str = r#"(?ix-u) (?: ^ | [\s(|] ) (?: index | sourcetype | source | \#repo ) \s* (?: = | in \s* \( ) \s* "? (
            < [a-z_\ -]+ > | \{\{ [a-z_.\ -]+ \}\} | \$ \{? [a-z_]+ [}$] | (?:
                (?: your | insert | enter | replace ) (?: [_-] [a-z_-]* | your | the )? (?: index | repo | source | here | me ) [a-z_-]*
                | your [_-] [a-z_-]+ | my [_-]? (?: index | repo | sourcetype ) | (?: index | repo ) [_-]? (?: name | here )
                | change [_-]? me | placeholder [a-z_-]* | example (?: [_-]? index )? | todo | tbd | fixme | x{3,}
            ) (?: $ | ["\s),*] ) )"#;
    if subject.rule.query.is_none() {
        return Vec::new();
    }
    // Going by the tree leaves out comments; going by its text takes in what could not be parsed.
    let texts = subject.written.nodes().filter_map(|(node, negated)| match node {
        Condition::Clause(clause) if !negated => Some((&clause.label, &clause.span)),
        // `map` fills in each `$name$` from a row.
        Condition::Opaque(opaque) if !negated && !opaque.text.starts_with("map ") => Some((&opaque.text, &opaque.span)),
        _ => None,
    });
    let finding = |(text, span): (&String, _)| {
        let (_, [value]) = regex!(SOURCE).captures(text)?.extract();
        let value = value.trim_end_matches(|c: char| c.is_whitespace() || "\"),*".contains(c));
        let message = format!("`{value}` is a placeholder, so the rule finds no events there");
        let fault = Fault::new("placeholder", &subject.locate(value, span), message, "name where the events are kept");
        Some(subject.finding(true, fault))
    };
    texts.filter_map(finding).collect()
}
