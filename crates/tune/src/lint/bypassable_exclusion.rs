//! Puts each exclusion that a rule already has through the bypass check, on events built from its own clauses.

use squelch_records::shorten;
use squelch_rules::{Condition, Diagnostic, Excluded, Fault, Part, Test};

use super::{Subject, name_of, selections};
use crate::bypass::{Attacker, DROP_FOLDER, UNIX_DROP_FOLDER};
use crate::roles::{Role, Roles};
use crate::witness::witnesses;

const SEEDS: usize = 3;

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    let Subject { rule, knowledge, .. } = subject;
    let exclusions = rule.exclusions();
    let Some(whole) = rule.alert_condition().filter(|_| !exclusions.is_empty()) else { return Vec::new() };
    let (wanted, roles) = (selections(&whole), knowledge.roles(rule));
    let attacker = Attacker { knowledge, roles: &roles, rule: &wanted };
    let finding = |Excluded { condition, file, span, .. }: Excluded| {
        let mut seeds = witnesses(&Condition::All(vec![wanted.clone(), condition.clone()]), &roles, SEEDS);
        // A process with a parent has a program too, even where the rule does not test it.
        let program = roles.fields().find(|field| roles.role_of(field) == Some(Role::Program))?;
        for seed in &mut seeds {
            let facts = roles.facts(seed);
            if let (None, Some(parent)) = (facts.value(Role::Program), facts.value(Role::Parent)) {
                let folder = if parent.starts_with('/') { UNIX_DROP_FOLDER } else { DROP_FOLDER };
                seed.set(program, format!("{folder}tool"));
            }
        }
        let found = attacker.check(&!condition.clone(), &seeds).0.found?;
        let shown = found.event.iter().filter(|(field, _)| condition.fields().any(|tested| tested == *field));
        let shown: Vec<_> = shown.map(|(field, value)| format!("{field} = {}", shorten(value, 80))).collect();
        let message = format!("{} also hides {}", name_of(&condition), found.how);
        Some(Fault::new("bypassable-exclusion", &span, message, format!("try {}", shown.join(", "))).warning_in(&file))
    };
    exclusions.into_iter().filter(|excluded| can_be_judged(&excluded.condition, &roles)).filter_map(finding).collect()
}

/// Whether it says who acted, in fields of which it is known what an attacker can do with them.
fn can_be_judged(exclusion: &Condition, roles: &Roles) -> bool {
    let is_whole = |test: &Test| matches!(test, Test::Text(pattern) if matches!(pattern.parts(), [Part::Text(_)]));
    let role = |(node, negated): (&Condition, bool)| match node {
        Condition::Opaque(_) => Some(None),
        Condition::Clause(clause) => {
            let role = clause.field.as_ref().and_then(|field| roles.role_of(field));
            // Part of an account's name does not show whose it is, and nobody chooses that a field is missing.
            let is_clear = |test| match test {
                &Test::Null => false,
                _ => role != Some(Role::Account) || is_whole(test),
            };
            Some(role.filter(|_| !negated && clause.tests.iter().all(is_clear)))
        }
        _ => None,
    };
    let tested: Option<Vec<_>> = exclusion.nodes().filter_map(role).collect();
    tested.is_some_and(|roles| roles.iter().any(|role| !role.is_deed()))
}
