//! `get_rule`: a detection rule as its authors wrote it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use squelch_rules::{Rule, RuleSet};

use super::{Signature, Tool};

pub(super) const NAME: &str = "get_rule";
const MAX_RULES: usize = 3;
const MAX_TITLES: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The rule's id, name or title, or some words of its title.
    #[schemars(length(min = 1, max = 500))]
    rule: String,
}

pub(super) fn tool(set: Arc<RuleSet>) -> Tool {
    let description = "Read a detection rule: its logic, filters, description and known false positives.";
    Tool::new(Signature::of::<Arguments>(NAME, description), move |Arguments { rule: name }| {
        let found = set.find(&name);
        if !found.is_empty() {
            let rules = Vec::from_iter(found.iter().take(MAX_RULES).map(|&rule| describe(&set.rules[rule])));
            return Ok(json!({"found": found.len(), "rules": rules}));
        }
        let words = name.to_lowercase();
        let titles = set.rules.iter().map(|rule| &rule.title);
        let similar = titles.filter(|title| words.split_whitespace().all(|word| title.to_lowercase().contains(word)));
        Err(match Vec::from_iter(similar.take(MAX_TITLES)).as_slice() {
            [] => "no loaded rule has that id, name or title".to_owned(),
            similar => format!("no loaded rule has exactly that name; some titles with those words: {similar:?}"),
        })
    })
}

fn describe(rule: &Rule) -> Value {
    let filters = Vec::from_iter(rule.filters.iter().map(|filter| &filter.file.text[filter.span.clone()]));
    json!({"text": rule.file.text[rule.span.clone()], "filters": filters})
}
