//! `squelch.toml`. Every key is optional, and an unknown one is refused.

use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::Deserialize;
use squelch_events::{AlertFormat, Mapping};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub logs: Mapping,
    pub alerts: AlertFormat,
    placeholders: IndexMap<String, Vec<String>>,
}

impl Settings {
    pub fn load(path: Option<&Path>) -> Result<Settings> {
        let Some(path) = path.or(Some(Path::new("squelch.toml")).filter(|path| path.exists())) else {
            return Ok(Settings::default());
        };
        let bytes = std::fs::read(path).with_context(|| path.display().to_string())?;
        toml::from_str(&encoding_rs::UTF_8.decode(&bytes).0).with_context(|| path.display().to_string())
    }

    pub fn rule_context(&self) -> squelch_rules::Context {
        squelch_rules::Context { placeholders: self.placeholders.clone() }
    }
}
