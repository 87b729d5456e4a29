//! What the reviewer must see, though it does not stop the edit.

use std::sync::Arc;

use squelch_engine::{Sample, clause_holds, test_holds};
use squelch_records::{Count, FlagKind, Severity, shorten};
use squelch_rules::{Clause, Condition, Part, Rule, Test, fold};

use super::{Before, Proposal, Spread, allowed};
use crate::evidence::{Observation, Verdict};

const ENOUGH_CLOSURES: usize = 10;
const ENOUGH_DAYS: usize = 3;
const ENOUGH_HOSTS: usize = 2;

/// The tests under a negation, each with its clause.
fn excluded(condition: &Condition) -> impl Iterator<Item = (&Arc<Clause>, &Test)> {
    condition
        .clauses()
        .filter(|(_, negated)| *negated)
        .flat_map(|(clause, _)| clause.tests.iter().map(move |test| (clause, test)))
}

pub(super) fn raise(
    context: &Before,
    before: &Condition,
    after: &Condition,
    silenced: &[&Observation],
    proposal: &mut Proposal,
) {
    let identity = |(clause, test): (&Arc<Clause>, &Test)| format!("{:?} {test:?}", clause.field);
    let old: foldhash::HashSet<_> = excluded(before).map(identity).collect();
    let added: Vec<_> = excluded(after).filter(|&pair| !old.contains(&identity(pair))).collect();
    let benign: Vec<_> =
        silenced.iter().copied().filter(|observation| observation.verdict == Verdict::Benign).collect();
    let Proposal { backtest, bypass, proof, tuned, .. } = proposal;

    if let Some(found) = &bypass.found {
        proof.flag(FlagKind::Bypassable, format!("it does not fire on {}", found.how));
    }
    let mut entities =
        context.evidence.attack_entities.iter().filter(|entity| !context.knowledge.is_system_account(entity));
    if let Some(entity) = entities.find(|entity| added.iter().any(|(_, test)| names(test, entity))) {
        proof.flag(
            FlagKind::ExcludesTpEntity,
            format!("it excludes {}, which is part of a true positive", shorten(entity, 100)),
        );
    }
    let notes: Vec<_> = context.own.notes.iter().map(|note| fold(note)).collect();
    for &(clause, test) in &added {
        let Some(text) =
            longest_text(test).filter(|text| text.len() >= 4 && notes.iter().any(|note| note.contains(text)))
        else {
            continue;
        };
        let alone = Clause {
            field: clause.field.clone(),
            tests: vec![test.clone()],
            label: String::new(),
            span: 0..0,
            role: clause.role,
        };
        let samples = benign
            .iter()
            .filter_map(|observation| observation.sample)
            .map(|sample| context.own.sample(sample as usize));
        if samples.filter(|sample: &&Sample| clause_holds(&alone, *sample)).nth(1).is_none() {
            proof.flag(
                FlagKind::PossibleInjection,
                format!("{} is in a note, and fewer than two benign closures back it", shorten(text, 100)),
            );
            break;
        }
    }
    if backtest.before.alerts > 0 && backtest.after.alerts == 0 {
        proof.flag(FlagKind::RegressionToZero, "none of the known alerts would still be raised");
    }
    if tuned.severity > context.rule.severity {
        proof.flag(FlagKind::SeverityRaise, severity_change(context.rule, tuned));
    }
    if let Some(detail) = weakening(context.rule, tuned) {
        proof.flag(FlagKind::WeakensRule, detail);
    }
    let was_listed = |clause: &Arc<Clause>| clause.tests.iter().any(|test| old.contains(&identity((clause, test))));
    if let Some((clause, _)) = added.iter().find(|(clause, _)| proposal.exclusions.is_empty() && was_listed(clause)) {
        proof.flag(
            FlagKind::AllowlistEdit,
            format!(
                "it adds to the values that the rule already excludes in {}",
                clause.field.as_deref().unwrap_or("its keywords")
            ),
        );
    }
    if backtest.before.true_positives == 0 && context.must_fire_cases.as_ref().is_ok_and(Vec::is_empty) {
        proof.flag(FlagKind::NoKnownAttack, "there is no true positive or must-fire case to check it against");
    }
    let spread = Spread::of(&benign);
    if !added.is_empty()
        && (benign.len() < ENOUGH_CLOSURES || spread.days_with_alerts < ENOUGH_DAYS || spread.hosts < ENOUGH_HOSTS)
    {
        let (closures, days, hosts) =
            (Count(benign.len(), "benign closure"), Count(spread.days_with_alerts, "day"), Count(spread.hosts, "host"));
        proof.flag(FlagKind::WeakEvidence, format!("it rests on {closures} from {days} and {hosts}"));
    }
    let unread = context.evidence.intake.unreadable.count;
    if unread > 0 {
        proof.flag(
            FlagKind::UnreadAlerts,
            format!("{} could not be read in full, and may hold a true positive", Count(unread, "record")),
        );
    }
}

/// Whether `test` matches the entity, or is a hash or account that ends in it.
fn names(test: &Test, entity: &str) -> bool {
    let folded = fold(entity);
    let ends_in_it = |text: &str| {
        text.strip_suffix(&folded).is_some_and(|before| before.ends_with(['=', '\\']) && !before.contains(':'))
    };
    !matches!(test, Test::Exists) && test_holds(test, entity, &folded) || longest_text(test).is_some_and(ends_in_it)
}

fn longest_text(test: &Test) -> Option<&str> {
    let Test::Text(pattern) = test else { return None };
    pattern
        .folded_parts()
        .iter()
        .filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None })
        .max_by_key(|text| text.len())
}

fn severity_change(before: &Rule, after: &Rule) -> String {
    let [before, after] = [before, after].map(|rule| rule.severity.map_or("none", Severity::name));
    format!("the severity goes from {before} to {after}")
}

fn weakening(before: &Rule, after: &Rule) -> Option<String> {
    const OFF: [&str; 6] = ["deprecated", "unsupported", "disabled", "inactive", "stopped", "removed"];
    let is_off = |rule: &Rule| rule.status.as_deref().is_some_and(|status| OFF.contains(&&*status.to_lowercase()));
    let seconds = |rule: &Rule, key: &str| {
        let (_, values) =
            allowed::values(rule).into_iter().find(|(path, _)| path.contains(key) && !path.ends_with("_on"))?;
        let span: jiff::Span = values.first()?.trim_start_matches("@every ").parse().ok()?;
        span.total((jiff::Unit::Second, jiff::SpanRelativeTo::days_are_24_hours())).ok()
    };
    let grows =
        |key, from: &Rule, to: &Rule| seconds(from, key).zip(seconds(to, key)).is_some_and(|(from, to)| to > from);
    if after.severity < before.severity {
        Some(severity_change(before, after))
    } else if is_off(after) && !is_off(before) {
        Some("the rule is switched off".into())
    } else if grows("schedule", before, after) {
        Some("the rule runs less often".into())
    } else {
        grows("lookback", after, before).then(|| "the rule looks back less far".into())
    }
}
