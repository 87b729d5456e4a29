//! Any JSON as an alert, by a mapping from paths in it to the parts of the alert record.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use squelch_events::parse_time;
use squelch_records::{Alert, Entities, Severity, digest};

const MAX_ENTITIES_PER_PATH: usize = 32;

pub(super) static BUILT_IN: LazyLock<IndexMap<String, Format>> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/formats.toml")).expect("the tests load this file"));

/// Where a sender keeps the parts of an alert. Of several paths, the first that has a value counts.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Format {
    /// Paths that a payload must all have to be recognised. With none, the request has to name the format.
    when: Vec<String>,
    /// Paths that together make the id.
    id: Vec<String>,
    time: Vec<String>,
    rule: Vec<String>,
    title: Vec<String>,
    author: Vec<String>,
    severity: Vec<String>,
    /// The number at which each severity begins.
    levels: BTreeMap<Severity, i32>,
    case: Vec<String>,
    /// The part of the payload that is the event, if not all of it.
    event: Option<String>,
    entities: EntityPaths,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EntityPaths {
    host: Vec<String>,
    user: Vec<String>,
    ip: Vec<String>,
    hash: Vec<String>,
    resource: Vec<String>,
}

/// The values at a dotted path. A key may itself hold dots, and a list stands for each of its items.
fn find<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| find(item, path)).collect(),
        Value::Null => Vec::new(),
        _ if path.is_empty() => vec![value],
        _ => {
            let splits = path.match_indices('.').map(|(at, _)| (&path[..at], &path[at + 1..])).chain([(path, "")]);
            splits.filter_map(|(key, rest)| Some(find(value.get(key)?, rest))).flatten().collect()
        }
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn first(payload: &Value, paths: &[String]) -> Option<String> {
    paths.iter().flat_map(|path| find(payload, path)).find_map(text)
}

impl Format {
    pub(super) fn recognises(&self, payload: &Value) -> bool {
        !self.when.is_empty() && self.when.iter().all(|path| !find(payload, path).is_empty())
    }

    /// The alert, and the sender's name for its case. Both ids start with the format's `name`.
    ///
    /// A sender cannot mend its own payload, so a time or severity that cannot be read is left out.
    pub(super) fn read(&self, name: &str, payload: &Value) -> Result<(Alert, Option<String>), String> {
        let rule = first(payload, &self.rule).ok_or_else(|| {
            format!("`{}` is missing, which names the rule in the {name} format", self.rule.join("` or `"))
        })?;
        let part = |path: &String| {
            find(payload, path).first().map(|part| text(part).unwrap_or_else(|| digest([part.to_string()])))
        };
        let id: Option<Vec<_>> = self.id.iter().map(part).collect();
        let id =
            id.filter(|parts| !parts.is_empty()).map_or_else(|| digest([payload.to_string()]), |parts| parts.join(":"));
        let event =
            self.event.as_ref().and_then(|path| find(payload, path).into_iter().find(|event| event.is_object()));
        let mut entities = Entities::default();
        let EntityPaths { host, user, ip, hash, resource } = &self.entities;
        for (kind, paths) in Entities::KINDS.into_iter().zip([host, user, ip, hash, resource]) {
            for path in paths {
                let values = find(payload, path).into_iter().filter_map(text);
                values.take(MAX_ENTITIES_PER_PATH).for_each(|value| entities.add(kind, &value));
                // Later names for the host are often those of the collector.
                if kind == "host" && !entities.get(kind).is_empty() {
                    break;
                }
            }
        }
        let alert = Alert {
            id: Some(format!("{name}:{id}")),
            time: first(payload, &self.time).and_then(|time| parse_time(&time, None).ok()),
            title: first(payload, &self.title),
            author: first(payload, &self.author),
            severity: first(payload, &self.severity).and_then(|severity| self.severity(&severity)),
            event: serde_json::value::to_raw_value(event.unwrap_or(payload)).ok().map(Into::into),
            rule,
            entities,
            ..Alert::default()
        };
        Ok((alert, first(payload, &self.case).map(|case| format!("{name}:{case}"))))
    }

    fn severity(&self, text: &str) -> Option<Severity> {
        let Ok(number) = text.parse::<f64>() else { return Severity::from_spelling(text) };
        let reached = self.levels.iter().filter(|(_, start)| f64::from(**start) <= number);
        reached.max_by_key(|(_, start)| **start).map(|(severity, _)| *severity)
    }
}
