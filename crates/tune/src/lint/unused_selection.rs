//! A Sigma selection that the condition leaves out does nothing.

use std::sync::Arc;

use squelch_rules::{Condition, Diagnostic, Fault, RuleFile, Span, yaml};

use super::Subject;

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    let rule = subject.rule;
    let own = rule.query.is_none().then(|| unused(&rule.file, &rule.span, "detection", &subject.written));
    let filters = rule.filters.iter().map(|filter| unused(&filter.file, &filter.span, "filter", &filter.condition));
    own.into_iter().chain(filters).flatten().collect()
}

fn unused(file: &Arc<RuleFile>, document: &Span, section: &str, condition: &Condition) -> Vec<Diagnostic> {
    let root = yaml::document_at(&file.text, document.start);
    let keys = root.iter().filter_map(|root| root.get(section)).flat_map(|section| section.entries());
    let finding = |(key, _): &(yaml::Node, yaml::Node)| {
        let name = key.text().filter(|&name| name != "condition" && (name, section) != ("rules", "filter"))?;
        let is_used = condition.nodes().any(|(node, _)| matches!(node, Condition::Named(named) if named.name == name));
        let message = || format!("the condition does not use `{name}`");
        (!is_used)
            .then(|| Fault::new("unused-selection", &key.span, message(), "use it, or remove it").warning_in(file))
    };
    keys.filter_map(finding).collect()
}
