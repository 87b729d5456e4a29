use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Sigma's name for a kind of log. A rule asks for one; an event belongs to one or more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub product: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
}

impl LogSource {
    /// The attributes that are set, with their names.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [("product", &self.product), ("category", &self.category), ("service", &self.service)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }

    /// As [`FromStr`] reads it.
    pub fn as_argument(&self) -> String {
        Vec::from_iter(self.attributes().map(|(name, value)| format!("{name}={value}"))).join(",")
    }

    /// Whether nothing is asked for, so that a rule runs even on events that are not recognised.
    pub fn is_any(&self) -> bool {
        self.attributes().next().is_none()
    }

    /// Whether a rule that asks for `self` runs on events from `source`.
    pub fn accepts(&self, source: &LogSource) -> bool {
        self.attributes()
            .all(|(name, wanted)| source.attributes().any(|(n, value)| n == name && value.eq_ignore_ascii_case(wanted)))
    }
}

impl fmt::Display for LogSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<_> = self.attributes().map(|(_, value)| value).collect();
        f.pad(&if values.is_empty() { "any source".to_owned() } else { values.join("/") })
    }
}

impl FromStr for LogSource {
    type Err = String;

    /// Reads `product=windows,category=process_creation`.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut source = LogSource::default();
        for pair in text.split(',') {
            let (name, value) = pair.split_once('=').unwrap_or_default();
            let attribute = match name.trim() {
                "product" => &mut source.product,
                "category" => &mut source.category,
                "service" => &mut source.service,
                _ => return Err(format!("`{pair}` is not product=NAME, category=NAME or service=NAME")),
            };
            *attribute = Some(value.trim().to_lowercase());
        }
        Ok(source)
    }
}
