//! The `detection` section: named selections, joined by a condition.

use std::sync::Arc;

use squelch_records::shorten;

use super::modifiers::Modifiers;
use super::{expression, missing, values};
use crate::yaml::Node;
use crate::{Clause, Condition, Context, Fault, Named, Role, Span};

/// Every key of `node` but the `reserved` ones is a selection.
pub(super) fn detection(node: &Node, reserved: &[&str], text: &str, context: &Context) -> Result<Condition, Fault> {
    let conditions = node
        .get("condition")
        .map(Node::items)
        .filter(|items| !items.is_empty())
        .ok_or_else(|| missing(node, "condition"))?;
    let mut selections = Vec::new();
    for (key, value) in node.entries() {
        let name = key.text().unwrap_or_default();
        if name == "timeframe" {
            return Err(Fault::new(
                "obsolete",
                &key.span,
                "`timeframe` was dropped in Sigma 2",
                "write a correlation rule with a `timespan`",
            ));
        } else if !reserved.contains(&name) {
            let condition = selection(value, &key.span, context)?;
            selections.push(Arc::new(Named {
                name: name.to_owned(),
                span: key.span.start..value.span.end.max(key.span.end),
                condition,
            }));
        }
    }
    conditions
        .iter()
        .map(|condition| expression::parse(condition, &selections, text))
        .collect::<Result<_, _>>()
        .map(Condition::any)
}

pub(crate) fn selection(node: &Node, name: &Span, context: &Context) -> Result<Condition, Fault> {
    let empty = || {
        Fault::new(
            "empty-selection",
            name,
            "the selection, or an item of it, is empty",
            "indent its fields below it, or remove it",
        )
    };
    let mut alternatives = Vec::new();
    let mut keywords = Vec::new();
    for item in node.items() {
        if item.is_null() || (item.is_map() && item.entries().is_empty()) {
            return Err(empty());
        } else if item.is_map() {
            let clauses = item.entries().iter().map(|(key, value)| {
                let span = key.span.start..value.span.end.max(key.span.end);
                field(key.text().unwrap_or_default(), &value.items().iter().collect::<Vec<_>>(), &span, context)
            });
            alternatives.push(Condition::all(clauses.collect::<Result<_, _>>()?));
        } else {
            keywords.push(item);
        }
    }
    if !keywords.is_empty() {
        alternatives.push(field("", &keywords, &node.span, context)?);
    }
    if alternatives.is_empty() { Err(empty()) } else { Ok(Condition::any(alternatives)) }
}

/// One `Field|modifiers: values` entry. With no field, the values are keywords.
fn field(key: &str, items: &[&Node], span: &Span, context: &Context) -> Result<Condition, Fault> {
    let (name, modifiers) = Modifiers::parse(key, span)?;
    if items.is_empty() {
        return Err(Fault::new(
            "empty-list",
            span,
            "the list of values is empty",
            "add a value, or write `null` to match a missing field",
        ));
    }
    let clause = |items: &[&Node], span: &Span| -> Result<Condition, Fault> {
        let mut tests = Vec::with_capacity(items.len());
        for item in items {
            values::add_tests(item, &modifiers, context, &mut tests)?;
        }
        let clause = Condition::from(Clause {
            field: name.map(str::to_owned),
            tests,
            label: label(key, items),
            span: span.clone(),
            role: Role::Detection,
        });
        Ok(if modifiers.is_exists() && items[0].boolean() == Some(false) { !clause } else { clause })
    };
    let condition = if modifiers.all {
        Condition::all(items.iter().map(|item| clause(&[item], &item.span)).collect::<Result<_, _>>()?)
    } else {
        clause(items, span)?
    };
    Ok(if modifiers.negated { !condition } else { condition })
}

/// Says what the clause itself tests; `neq` and `exists: false` become a `not` above it.
fn label(key: &str, items: &[&Node]) -> String {
    const SHOWN: usize = 3;
    if key.ends_with("|exists") {
        return key.to_owned();
    }
    let shown: Vec<_> = items
        .iter()
        .take(SHOWN)
        .map(|item| item.text().map_or("null".into(), |text| format!("'{}'", shorten(text, 50))))
        .collect();
    let more = if items.len() > SHOWN { format!(" and {} more", items.len() - SHOWN) } else { String::new() };
    let keywords = if key.is_empty() || key.starts_with('|') { "keywords" } else { "" };
    format!("{keywords}{}: {}{more}", key.replace("|neq", ""), shown.join(", "))
}
