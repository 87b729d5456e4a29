use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::ser::{SerializeMap, Serializer};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::{Label, LabelledBy, digest, loose_name};

/// One alert, whatever raised it. Only `rule` is required.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Alert {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// The rule's id, else its name.
    pub rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    #[serde(default, skip_serializing_if = "Entities::is_empty")]
    pub entities: Entities,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Shared, because one event often raises several alerts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Arc<RawValue>>,
    /// The events behind a correlation's alert.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Arc<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labelled_by: Option<LabelledBy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// Where a record was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub file: Arc<str>,
    /// From 1: the line in line formats, else the position.
    pub record: u64,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.record)
    }
}

/// The hosts, users, addresses, hashes and cloud resources that an alert is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entities([Vec<String>; 5]);

impl Entities {
    pub const KINDS: [&'static str; 5] = ["host", "user", "ip", "hash", "resource"];

    /// Adds `value` once. Placeholders for "none" and kinds outside [`Self::KINDS`] are ignored.
    pub fn add(&mut self, kind: &str, value: &str) {
        if let Some(index) = Self::KINDS.iter().position(|&k| k == kind)
            && !matches!(value, "" | "-")
            && !self.0[index].iter().any(|known| known == value)
        {
            self.0[index].push(value.to_owned());
        }
    }

    /// Every kind with its values, which may be none.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &[String])> {
        Self::KINDS.into_iter().zip(self.0.iter().map(Vec::as_slice))
    }

    pub fn get(&self, kind: &str) -> &[String] {
        self.iter().find(|&(k, _)| k == kind).map_or(&[], |(_, values)| values)
    }

    /// Each entity as `kind:value` in lower case, short enough for an index. Equal keys mean the same entity.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        let key = |kind: &str, value: &str| match value.to_lowercase() {
            value if value.len() > 256 => format!("{kind}:{}", digest([value])),
            value => format!("{kind}:{value}"),
        };
        self.iter().flat_map(move |(kind, values)| values.iter().map(move |value| key(kind, value)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }
}

impl Serialize for Entities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (kind, values) in self.iter() {
            match values {
                [] => {}
                [one] => map.serialize_entry(kind, one)?,
                several => map.serialize_entry(kind, several)?,
            }
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Entities {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "text or a list of texts")]
        enum Values {
            One(String),
            Several(Vec<String>),
        }

        let mut entities = Entities::default();
        for (kind, values) in BTreeMap::<String, Values>::deserialize(deserializer)? {
            match values {
                Values::One(value) => entities.add(&kind, &value),
                Values::Several(values) => values.iter().for_each(|value| entities.add(&kind, value)),
            }
        }
        Ok(entities)
    }
}

/// Sigma's levels, least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Informational,
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    pub const ALL: [Severity; 5] = [Self::Informational, Self::Low, Self::Medium, Self::High, Self::Critical];

    pub fn name(self) -> &'static str {
        ["informational", "low", "medium", "high", "critical"][self as usize]
    }

    pub fn from_spelling(text: &str) -> Option<Severity> {
        // Case managers write `3 - High` and `High (3)`.
        match loose_name(text).trim_matches(|c: char| c.is_ascii_digit()) {
            "info" | "information" => Some(Self::Informational),
            "med" | "moderate" => Some(Self::Medium),
            "crit" => Some(Self::Critical),
            name => Self::ALL.into_iter().find(|severity| severity.name() == name),
        }
    }
}
