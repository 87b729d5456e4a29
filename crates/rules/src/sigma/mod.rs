//! Sigma 2.1: detections, filters and correlations.

mod correlation;
mod edit;
mod expression;
mod modifiers;
mod remove;
mod selection;
mod values;
mod widen;

use std::sync::Arc;

use squelch_records::{LogSource, Severity};

pub(crate) use edit::exclude;
pub use edit::{filter_file, retire, uuid};
pub(crate) use remove::{exclusions, remove};
pub(crate) use selection::selection;
pub use widen::{ListValue, ValueList};

use crate::diagnostic::suggest;
use crate::yaml::Node;
use crate::{Body, Context, Diagnostic, Fault, Filter, Language, Rule, RuleFile};

pub(crate) enum Document {
    Rule(Box<Rule>),
    Filter(Filter),
}

pub(crate) fn parse(root: &Node, file: &Arc<RuleFile>, context: &Context) -> Result<Document, Diagnostic> {
    const SIGNS: [&str; 6] = ["title", "id", "logsource", "detection", "correlation", "filter"];
    let has_sign = |(key, _): &(Node, Node)| key.text().is_some_and(|key| SIGNS.contains(&&*key.to_lowercase()));
    if root.is_map() && !root.entries().iter().any(has_sign) {
        return Err(
            Fault::new("not-a-rule", &root.span, "this YAML is not a rule", "it is passed over").warning_in(file)
        );
    }
    document(root, file, context).map_err(|fault| fault.error_in(file))
}

fn document(root: &Node, file: &Arc<RuleFile>, context: &Context) -> Result<Document, Fault> {
    if let Some((key, _)) = root.entry("action") {
        return Err(Fault::new(
            "obsolete",
            &key.span,
            "rule collections were dropped in Sigma 2",
            "write each rule out in full",
        ));
    }
    let (id, name) = (root.string("id"), root.string("name"));
    let title =
        root.string("title").or_else(|| name.clone()).or_else(|| id.clone()).ok_or_else(|| missing(root, "title"))?;
    let (file, span) = (file.clone(), root.span.clone());
    let (logsource, body) = if let Some(correlation) = root.get("correlation") {
        (LogSource::default(), Body::Correlation(correlation::parse(correlation, root)?))
    } else if let Some(detection) = root.get("detection") {
        (logsource(root)?, Body::Detection(selection::detection(detection, &["condition"], &file.text, context)?))
    } else if let Some(filter) = root.get("filter") {
        let (_, listed) = filter.entry("rules").ok_or_else(|| missing(filter, "rules"))?;
        let rules = if listed.text() == Some("any") { Vec::new() } else { references(filter)? };
        let condition = selection::detection(filter, &["condition", "rules"], &file.text, context)?;
        return Ok(Document::Filter(Filter { title, logsource: logsource(root)?, rules, condition, file, span }));
    } else {
        return Err(missing(root, "detection"));
    };
    let severity = root.get("level").map(|level| {
        let text = level.text().unwrap_or_default();
        Severity::from_spelling(text).ok_or_else(|| {
            let hint =
                suggest(text, Severity::ALL.map(Severity::name), "use informational, low, medium, high or critical");
            Fault::new("unknown-level", &level.span, format!("`{text}` is not a Sigma level"), hint)
        })
    });
    Ok(Document::Rule(Box::new(Rule {
        id,
        name,
        title,
        author: Some(root.strings("author").join(", ")).filter(|author| !author.is_empty()),
        severity: severity.transpose()?,
        status: root.string("status"),
        tags: root.strings("tags"),
        notes: ["description", "notes", "falsepositives"].iter().flat_map(|key| root.strings(key)).collect(),
        language: Language::Sigma,
        query: None,
        logsource,
        body,
        filters: Vec::new(),
        raises_alerts: true,
        file,
        span,
    })))
}

fn logsource(root: &Node) -> Result<LogSource, Fault> {
    const KEYS: [&str; 3] = ["product", "category", "service"];
    let node = root.get("logsource").filter(|node| node.is_map()).ok_or_else(|| missing(root, "logsource"))?;
    for (key, value) in node.entries() {
        let name = key.text().unwrap_or_default();
        // Either slip would silently widen the rule to other logs.
        match crate::nearest(name, KEYS) {
            Some(meant) if meant != name => {
                return Err(Fault::new(
                    "unknown-key",
                    &key.span,
                    format!("`{name}` is not part of a logsource"),
                    format!("did you mean `{meant}`?"),
                ));
            }
            Some(_) if value.text().is_none() && !value.is_null() => {
                return Err(Fault::new(
                    "bad-value",
                    &value.span,
                    format!("`{name}` takes one name"),
                    "write a rule for each source",
                ));
            }
            _ => {}
        }
    }
    let [product, category, service] =
        KEYS.map(|key| node.string(key).filter(|name| !name.is_empty()).map(|name| name.to_lowercase()));
    Ok(LogSource { product, category, service })
}

/// The ids or names under `rules`.
fn references(node: &Node) -> Result<Vec<(String, crate::Span)>, Fault> {
    let listed =
        node.get("rules").map(Node::items).filter(|items| !items.is_empty()).ok_or_else(|| missing(node, "rules"))?;
    let reference = |item: &Node| match item.text() {
        Some(name) => Ok((name.to_owned(), item.span.clone())),
        None => Err(Fault::new("bad-value", &item.span, "this is not a rule's id or name", "list one on each line")),
    };
    listed.iter().map(reference).collect()
}

/// Points at a misspelling of `key` if there is one, else at the map that lacks it.
pub(crate) fn missing(map: &Node, key: &str) -> Fault {
    let keys = || map.entries().iter().map(|(name, _)| name).filter(|name| name.text() != Some(key));
    let slip = crate::nearest(key, keys().filter_map(Node::text)).and_then(|slip| map.entry(slip));
    let (span, hint) = slip
        .map_or((&map.span, format!("add `{key}:` here")), |(name, _)| (&name.span, format!("did you mean `{key}`?")));
    Fault::new("missing-key", span, format!("`{key}` is missing or empty"), hint)
}
