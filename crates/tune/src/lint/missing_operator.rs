//! `EventCode 4688` is a search for two words, and Sigma's `- Image|endswith '\x.exe'` for one long one.

use squelch_rules::{Diagnostic, Fault, Language, Part, Test};

use super::Subject;

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    let field_and_rest = regex!(r"(?s)^([#@]?[A-Za-z][A-Za-z_.]*)(.*)");
    let with_modifier = regex!(r"^[A-Za-z0-9_.-]+\|(contains|startswith|endswith|re|cidr)(?-u:\b)");
    let file_or_site = regex!(r"\.[a-z]{2,3}$");
    let Subject { rule, written, catalog, .. } = subject;
    let clauses: Vec<_> = written.clauses().map(|(clause, _)| clause).collect();
    let mut findings = Vec::new();
    for (index, clause) in clauses.iter().enumerate().filter(|(_, clause)| clause.field.is_none()) {
        let mut report = |text: &str, is_error, hint: String| {
            let message = format!("`{text}` is searched for as text in the whole event, not compared as a field");
            let span = subject.locate(text, &clause.span);
            findings.push(subject.finding(is_error, Fault::new("missing-operator", &span, message, hint)));
        };
        if rule.language == Language::Sigma {
            for test in &clause.tests {
                let Test::Text(pattern) = test else { continue };
                let [Part::Any, Part::Text(text), ..] = pattern.parts() else { continue };
                let has_modifier = with_modifier.is_match(text);
                let field = text.split_once([':', '=']).map(|(field, _)| field.trim_end());
                if has_modifier || field.is_some_and(|field| catalog.fields(rule, None).names.contains(&field)) {
                    report(text, has_modifier, "put a colon and a space between the field and its value".into());
                }
            }
            continue;
        }
        let Some((_, [word, rest])) = field_and_rest.captures(&clause.label).map(|found| found.extract()) else {
            continue;
        };
        let name = word.split_once('.').map_or(word, |(_, name)| name);
        let is_known = word.starts_with(['#', '@'])
            || [word, name].iter().any(|name| catalog.has_field(rule.language, name))
            || written.fields().any(|field| field == word);
        let has_value = clauses.get(index + 1).is_some_and(|next| next.field.is_none());
        // An everyday word, as in `user admin`, may be meant as text.
        let is_jargon = ["index", "sourcetype"].contains(&word) || word[1..].contains(|c: char| !c.is_lowercase());
        let words = rule.query.iter().flat_map(|query| query.text.split([' ', '\n', ',', '(', ')', '[', ']']));
        let looks_like_field = || {
            words.filter(|other| *other == word).count() > 1
                || is_jargon && word.contains(char::is_lowercase) && !file_or_site.is_match(word)
        };
        if is_known && (has_value || !rest.is_empty()) {
            report(&clause.label, is_jargon, format!("write `{word}=` before the value"));
        } else if has_value && rest.is_empty() && looks_like_field() {
            report(&clause.label, false, format!("if it is a field, write `{word}=` before the value"));
        }
    }
    findings
}
