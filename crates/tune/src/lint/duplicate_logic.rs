//! Two rules that fire on the same events raise every alert twice.

use foldhash::HashMap;
use rayon::prelude::*;
use squelch_rules::{Diagnostic, Fault, Rule, RuleSet};

pub(super) fn check(set: &RuleSet) -> Vec<Diagnostic> {
    let logic = |rule: &Rule| {
        let filters: Vec<_> = rule.filters.iter().map(|filter| filter.condition.canonical()).collect();
        (rule.logic(), filters)
    };
    let logics: Vec<_> = set.rules.par_iter().map(logic).collect();
    let mut firsts = HashMap::default();
    let finding = |(position, (rule, logic)): (usize, (&Rule, _))| {
        let first = Some(*firsts.entry(logic).or_insert(position)).filter(|&first| first != position)?;
        let first = &set.rules[first];
        let message = format!("it fires on the same events as `{}` in {}", first.title, first.location());
        Some(Fault::new("duplicate-logic", &rule.span, message, "keep one of them").warning_in(&rule.file))
    };
    set.rules.iter().zip(&logics).enumerate().filter_map(finding).collect()
}
