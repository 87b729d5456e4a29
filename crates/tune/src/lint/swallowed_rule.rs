//! An exclusion that covers all that the rule, or one of its selections, looks for.

use squelch_rules::{Clause, Condition, Diagnostic, Excluded, Fault, Part, Test, fold};

use super::{Subject, name_of, selections};

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    let Some(whole) = subject.rule.alert_condition() else { return Vec::new() };
    let wanted = selections(&whole);
    let finding = |Excluded { condition, file, span, .. }: Excluded| {
        // Otherwise the two have nothing to compare.
        condition.clauses().find(|(own, _)| wanted.clauses().any(|(clause, _)| clause.field == own.field))?;
        // A later stage of a query may give the field another value, which is then the one that is looked for.
        if subject.rule.query.is_some() && !whole.implies(&!condition.clone()) {
            return None;
        }
        let (spelled_out, name) = (with_covered_tests(&condition, &wanted), name_of(&condition));
        let hint = "narrow the exclusion, or remove what it leaves unreachable";
        if wanted.implies(&spelled_out) {
            let message = format!("{name} covers every event that `{}` looks for", subject.rule.title);
            return Some(Fault::new("swallowed-rule", &span, message, hint).error_in(&file));
        }
        let (lost, _) = wanted
            .nodes()
            .find(|(node, negated)| !negated && matches!(node, Condition::Named(_)) && node.implies(&spelled_out))?;
        let message = format!("{name} covers every event that {} looks for", name_of(lost));
        Some(Fault::new("swallowed-selection", &span, message, hint).warning_in(&file))
    };
    subject.rule.exclusions().into_iter().filter_map(finding).collect()
}

/// `exclusion`, in which a test such as `*.exe` also lists the tests of `wanted` that it covers, such as `*\sh.exe`.
/// That changes nothing, but lets a comparison of structure see it.
fn with_covered_tests(exclusion: &Condition, wanted: &Condition) -> Condition {
    exclusion.rewrite(&|node| match node {
        Condition::Not(_) => Some(node.clone()),
        Condition::Clause(wide) => {
            let same_field = wanted.clauses().filter(|(clause, _)| clause.field == wide.field);
            let covered = same_field
                .flat_map(|(clause, _)| &clause.tests)
                .filter(|narrow| wide.tests.iter().any(|wide| covers(wide, narrow)));
            let tests = wide.tests.iter().chain(covered).cloned().collect();
            Some(Clause { field: wide.field.clone(), tests, label: String::new(), span: 0..0, role: wide.role }.into())
        }
        _ => None,
    })
}

fn covers(wide: &Test, narrow: &Test) -> bool {
    match (wide, narrow) {
        (Test::Exists, _) => !matches!(narrow, Test::Null),
        (Test::Cidr(wide), Test::Cidr(narrow)) => wide.contains(narrow),
        (Test::Text(wide), Test::Text(narrow)) if !wide.parts().contains(&Part::One) => {
            // Only a `*` of the wide pattern matches what stands in for the narrow one's wildcards.
            let parts = narrow.parts().iter().map(|part| if let Part::Text(text) = part { text } else { "\0" });
            let text: String = parts.collect();
            (narrow.is_cased() || !wide.is_cased()) && wide.matches(&text, &fold(&text))
        }
        _ => false,
    }
}
