//! The `correlation` section.

use std::time::Duration;

use super::{missing, references};
use crate::diagnostic::suggest;
use crate::yaml::Node;
use crate::{Comparison, Correlation, CorrelationKind as Kind, Fault};

const KINDS: [(&str, Kind); 8] = [
    ("event_count", Kind::EventCount),
    ("value_count", Kind::ValueCount),
    ("temporal", Kind::Temporal),
    ("temporal_ordered", Kind::TemporalOrdered),
    ("value_sum", Kind::ValueSum),
    ("value_avg", Kind::ValueAverage),
    ("value_percentile", Kind::ValueShare),
    ("value_median", Kind::ValuePercentile(50.0)),
];

const COMPARISONS: [(&str, Comparison); 6] = [
    ("lt", Comparison::Less),
    ("lte", Comparison::AtMost),
    ("eq", Comparison::Equal),
    ("neq", Comparison::NotEqual),
    ("gte", Comparison::AtLeast),
    ("gt", Comparison::Greater),
];

const KEYS: [&str; 8] = ["type", "rules", "group-by", "aliases", "timespan", "condition", "generate", "field"];

fn choose<T: Copy>(node: &Node, what: &str, choices: &[(&str, T)]) -> Result<T, Fault> {
    let word = node.text().unwrap_or_default();
    choices.iter().find(|(name, _)| *name == word).map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let hint = suggest(word, names.iter().copied(), &format!("use one of {}", names.join(", ")));
        Fault::new("bad-correlation", &node.span, format!("`{word}` is not {what}"), hint)
    })
}

fn number(node: &Node) -> Result<f64, Fault> {
    let number = node.text().and_then(|text| text.parse().ok()).filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| Fault::new("bad-correlation", &node.span, "this is not a number", "write one, such as 10"))
}

pub(super) fn parse(node: &Node, root: &Node) -> Result<Correlation, Fault> {
    for (key, _) in node.entries() {
        choose(key, "part of a correlation", &KEYS.map(|key| (key, ())))?;
    }
    let required = |key| node.get(key).ok_or_else(|| missing(node, key));
    let mut kind = choose(required("type")?, "a correlation type", &KINDS)?;
    let references = references(node)?;
    let is_temporal = matches!(kind, Kind::Temporal | Kind::TemporalOrdered);

    let mut bounds = Vec::new();
    let mut fields = node.strings("field");
    if is_temporal && node.get("condition").is_none() {
        bounds.push((Comparison::AtLeast, references.len() as f64));
    } else {
        let condition = required("condition")?;
        fields.extend(condition.strings("field"));
        for (key, value) in condition.entries() {
            match key.text() {
                Some("field") => {}
                Some("percentile") if kind == Kind::ValueShare => {
                    kind = Kind::ValuePercentile(number(value)?.clamp(0.0, 100.0))
                }
                _ => bounds.push((choose(key, "a comparison", &COMPARISONS)?, number(value)?)),
            }
        }
        if bounds.is_empty() {
            return Err(Fault::new(
                "bad-correlation",
                &condition.span,
                "the condition has no comparison",
                "add one, such as `gte: 10`",
            ));
        }
        if is_temporal || kind == Kind::EventCount {
            fields.clear();
        } else if fields.is_empty() {
            return Err(missing(condition, "field"));
        } else if fields.len() > 1 && !matches!(kind, Kind::ValueCount | Kind::ValueShare) {
            return Err(Fault::new(
                "bad-correlation",
                &condition.span,
                "this type measures one field",
                "name only one",
            ));
        }
    }

    let mut aliases = indexmap::IndexMap::new();
    for (alias, by_rule) in node.get("aliases").map(Node::entries).unwrap_or_default() {
        let listed: Vec<_> = references.iter().map(|(name, _)| (name.as_str(), name)).collect();
        let field = |(rule, field): &(Node, Node)| {
            Ok((choose(rule, "listed under `rules`", &listed)?.clone(), field.text().unwrap_or_default().to_owned()))
        };
        aliases.insert(
            alias.text().unwrap_or_default().to_owned(),
            by_rule.entries().iter().map(field).collect::<Result<_, Fault>>()?,
        );
    }
    Ok(Correlation {
        kind,
        references,
        rules: Vec::new(),
        group_by: node.strings("group-by"),
        aliases,
        timespan: timespan(required("timespan")?)?,
        bounds,
        fields,
        generate: [node, root].iter().any(|map| map.get("generate").and_then(Node::boolean) == Some(true)),
    })
}

fn timespan(node: &Node) -> Result<Duration, Fault> {
    let text = node.text().unwrap_or_default();
    let mut units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 604_800)].into_iter();
    let seconds =
        units.find_map(|(unit, seconds)| Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds));
    let fault = || {
        Fault::new(
            "bad-correlation",
            &node.span,
            format!("`{text}` is not a timespan"),
            "write a number and s, m, h or d, such as 90m",
        )
    };
    seconds.map(Duration::from_secs).ok_or_else(fault)
}
