//! A tune may change how a rule detects and how loudly, and nothing else.

use std::collections::BTreeMap;

use squelch_records::GateStatus;
use squelch_rules::Rule;
use squelch_rules::yaml::{self, Node};

/// Keys, with everything below them, in any of the rule formats.
const MAY_CHANGE: [&str; 17] = [
    "detection",
    "filter",
    "correlation",
    "search",
    "lookback",
    "schedule",
    "operation.schedule",
    "trigger_mode",
    "level",
    "severity",
    "status",
    "tactic",
    "technique",
    "mitre_attack",
    "tags.mitre_attack_id",
    "modified",
    "version",
];
const MAY_ONLY_GROW: [&str; 5] = ["description", "notes", "falsepositives", "known_false_positives", "references"];

/// Every scalar of a rule's document, by its path of keys.
pub(super) fn values(rule: &Rule) -> BTreeMap<String, Vec<String>> {
    fn add(node: &Node, path: &str, values: &mut BTreeMap<String, Vec<String>>) {
        for item in node.items() {
            for (key, value) in item.entries() {
                add(value, format!("{path}.{}", key.text().unwrap_or_default()).trim_start_matches('.'), values);
            }
            item.text()
                .into_iter()
                .for_each(|text| values.entry(path.to_owned()).or_default().push(text.trim().to_owned()));
        }
    }
    let mut values = BTreeMap::new();
    yaml::document_at(&rule.file.text, rule.span.start).iter().for_each(|root| add(root, "", &mut values));
    values
}

pub(super) fn check(before: &Rule, after: &Rule) -> (GateStatus, String) {
    let (old, new) = (values(before), values(after));
    let mut changed: Vec<&str> = Vec::new();
    for path in old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path)) {
        let [old, new] = [&old, &new].map(|values| values.get(path).map_or(&[][..], Vec::as_slice));
        let is_under = |key: &&str| path.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let differing =
            || old.iter().filter(|value| !new.contains(value)).chain(new.iter().filter(|value| !old.contains(value)));
        let fault = if MAY_ONLY_GROW.iter().any(is_under) {
            (!old.iter().all(|note| new.iter().any(|grown| grown.contains(note)))).then_some("may only grow")
        } else if path == "tags" {
            differing().any(|tag| !tag.starts_with("attack.")).then_some("may change only in its ATT&CK tags")
        } else {
            (!MAY_CHANGE.iter().any(is_under) && !path.contains("review")).then_some("may not change in a tune")
        };
        if let Some(fault) = fault {
            return (GateStatus::Failed, format!("`{path}` {fault}"));
        }
        let top = path.split('.').next().unwrap_or(path);
        changed.extend((!changed.contains(&top)).then_some(top));
    }
    (
        GateStatus::Passed,
        if changed.is_empty() {
            "the rule's own fields are unchanged".into()
        } else {
            format!("it changes only {}", changed.join(", "))
        },
    )
}
