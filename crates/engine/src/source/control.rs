//! A control filter is a rule without its "is this bad?" clauses. If it finds nothing, the rule is blind.

use std::collections::{BTreeMap, BTreeSet};

use squelch_records::loose_name;
use squelch_rules::render::Native;
use squelch_rules::{Clause, Condition, Role, Rule, RuleSet};

use super::{Answer, Search};

/// Fields that say what kind of event it is, as loose names. One that names an action, such as `eventName`, is not
/// among them: that nobody did it is what quiet means.
const KIND_FIELDS: [&str; 17] = [
    "eventid",
    "eventcode",
    "channel",
    "logname",
    "providername",
    "eventsource",
    "eventsimplename",
    "eventplatform",
    "eventmodule",
    "eventdataset",
    "eventprovider",
    "eventcategory",
    "workload",
    "recordtype",
    "logtype",
    "sourcetype",
    "type",
];

/// The control that follows from the rule itself: its log source, and the clauses that choose a kind of event.
pub fn control(rule: &Rule) -> Answer<Search> {
    let search = Search::as_written(rule)?;
    let whole = search.condition.ignoring(Role::Time);
    let chooses_kind =
        |clause: &Clause| clause.field.as_deref().is_some_and(|field| KIND_FIELDS.contains(&&*loose_name(field)));
    // A rule such as `EventID: 1102` has nothing else to delete: there, the kind of event is what is bad.
    let keeps_kinds = whole.nodes().any(|(node, _)| match node {
        Condition::Clause(clause) => clause.role == Role::Detection && !chooses_kind(clause),
        Condition::Opaque(opaque) => opaque.role == Role::Detection,
        _ => false,
    });
    let stays = |leaf: &Condition| {
        leaf.role() == Role::Source || matches!(leaf, Condition::Clause(clause) if keeps_kinds && chooses_kind(clause))
    };
    let condition = whole.relaxing(&|leaf| !stays(leaf)).simplified();
    Ok(Search { condition, native: Native::narrowed_to(rule, &stays)?, ..search })
}

/// The controls for the rules of `set` that `supplied` has namesakes of, by position. One bad control fails them all.
pub fn supplied_controls(set: &RuleSet, supplied: &[Rule]) -> Result<BTreeMap<usize, Search>, String> {
    let check = |control: &Rule| match set.find(control.key()) {
        &[position] => Ok((position, supplied_control(&set.rules[position], control)?)),
        _ => Err(format!("it needs the id of exactly one rule, and has `{}`", control.key())),
    };
    let refused = |control: &Rule, why| format!("{}: the control is refused: {why}", control.location());
    supplied.iter().map(|control| check(control).map_err(|why| refused(control, why))).collect()
}

/// A control that a person or a model wrote. It is refused unless it is the rule with some clauses deleted, since
/// any other could find events while the rule is blind, or find none while the rule is only quiet.
pub fn supplied_control(rule: &Rule, supplied: &Rule) -> Result<Search, String> {
    let [own, search] = [rule, supplied].map(|rule| Search::of(rule).map_err(|why| why.to_string()));
    let (whole, search) = (own?.condition.simplified(), search?);
    let part = search.condition.simplified();
    if (rule.language, &rule.logsource) != (supplied.language, &supplied.logsource) {
        return Err("its language or log source is not the rule's".into());
    }
    let all = BTreeSet::from_iter(leaves(&whole).map(Condition::canonical));
    if let Some(extra) = leaves(&part).find(|leaf| !all.contains(&leaf.canonical())) {
        let label = extra.clauses().next().map_or("a part of it", |(clause, _)| &clause.label);
        return Err(format!("the rule does not have the clause `{label}`"));
    }
    if BTreeSet::from_iter(leaves(&part).map(Condition::canonical)) == all {
        return Err("it deletes none of the rule's clauses".into());
    }
    if !whole.implies(&part) {
        return Err("it would miss events that the rule fires on".into());
    }
    Ok(search)
}

fn leaves(condition: &Condition) -> impl Iterator<Item = &Condition> {
    condition.nodes().map(|(node, _)| node).filter(|node| matches!(node, Condition::Clause(_) | Condition::Opaque(_)))
}
