//! The fields of an OpenSearch or Elasticsearch index, from its `_field_caps` and `_mapping`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use squelch_events::{Layout, Mapping};
use squelch_rules::render::Storage;

const KEYWORDS: &[&str] = &["keyword", "constant_keyword", "wildcard"];
const NUMBERS: &[&str] =
    &["long", "integer", "short", "byte", "double", "float", "half_float", "scaled_float", "unsigned_long"];
/// A plain query on a field inside one of these finds nothing, and raises no error.
const CLOSED_OBJECTS: &[&str] = &["nested", "flat_object", "flattened"];

#[derive(Deserialize)]
pub(super) struct Capabilities {
    /// For each path, its types across the indices.
    fields: BTreeMap<String, BTreeMap<String, serde::de::IgnoredAny>>,
    /// Elasticsearch answers for the other indices.
    #[serde(default)]
    pub failures: Vec<serde::de::IgnoredAny>,
}

pub(super) struct Index {
    types: BTreeMap<String, Vec<String>>,
    pub layout: Layout,
}

impl Index {
    pub fn new(capabilities: Capabilities, mapping: &Mapping) -> Index {
        let is_value = |kind: &String| kind != "object" && !kind.starts_with('_');
        let types = capabilities
            .fields
            .into_iter()
            .map(|(path, kinds)| (path, Vec::from_iter(kinds.into_keys().filter(is_value))));
        let types: BTreeMap<_, _> = types.filter(|(_, kinds)| !kinds.is_empty()).collect();
        Index { layout: Layout::new(mapping, &Vec::from_iter(types.keys().map(String::as_str))), types }
    }

    /// Whether `path` has one of `kinds` in every index that has it.
    pub fn is(&self, path: &str, kinds: &[&str]) -> bool {
        self.types.get(path).is_some_and(|own| own.iter().all(|kind| kinds.contains(&kind.as_str())))
    }

    /// The field itself, or else the first of its multi-fields, for each kind of test.
    pub fn storage(&self, field: &str) -> Option<Storage> {
        if field.match_indices('.').any(|(at, _)| self.is(&field[..at], CLOSED_OBJECTS)) {
            return Some(Storage::default());
        }
        self.types.get(field)?;
        // A path can be a value in one index and an object in another, so only the usual names count as multi-fields.
        let names = ["", ".keyword", ".raw", ".wildcard", ".ip", ".number"].map(|suffix| format!("{field}{suffix}"));
        let find = |kinds| names.iter().find(|name| self.is(name, kinds)).cloned();
        Some(Storage {
            keyword: find(KEYWORDS),
            number: find(NUMBERS),
            address: find(&["ip"]),
            boolean: find(&["boolean"]),
        })
    }
}

/// The paths that have an `ignore_above` in any index of a `_mapping` reply.
pub(super) fn limited_fields(reply: &Value) -> BTreeSet<String> {
    let indices = reply.as_object().into_iter().flat_map(|indices| indices.values());
    let mut open: Vec<_> = indices.map(|index| (String::new(), &index["mappings"])).collect();
    let mut limited = BTreeSet::new();
    while let Some((prefix, parent)) = open.pop() {
        for (name, mapping) in ["properties", "fields"].iter().filter_map(|key| parent[key].as_object()).flatten() {
            limited.extend(mapping.get("ignore_above").map(|_| format!("{prefix}{name}")));
            open.push((format!("{prefix}{name}."), mapping));
        }
    }
    limited
}
