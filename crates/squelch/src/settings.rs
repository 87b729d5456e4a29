//! `squelch.toml`. Every key is optional, and an unknown one is refused.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::Deserialize;
use squelch_connect::siem::{self, Siem, SiemSettings};
use squelch_events::{AlertFormat, Mapping};
use squelch_forge::client::ForgeSettings;
use squelch_forge::validator::ValidatorSettings;
use squelch_rules::render::Pipelines;
use squelch_tune::{Knowledge, KnowledgeSettings, TuneSettings};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub logs: Mapping,
    pub alerts: AlertFormat,
    pub tune: TuneSettings,
    knowledge: KnowledgeSettings,
    pub validator: Option<ValidatorSettings>,
    pub siem: IndexMap<String, SiemSettings>,
    pub forge: Option<ForgeSettings>,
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

    pub fn knowledge(&self) -> Result<Knowledge> {
        Knowledge::new(&self.knowledge).context("a pattern under [knowledge] is not valid")
    }

    pub fn base_branch(&self) -> Option<&str> {
        self.forge.as_ref()?.base_branch.as_deref()
    }

    /// The SIEM of `[siem.NAME]`. Call it before rules are loaded, since its pipelines may fill their placeholders.
    pub fn open_siem(&mut self, name: &str) -> Result<Box<dyn Siem>> {
        let known = || String::from_iter(self.siem.keys().map(|name| format!("; there is [siem.{name}]")));
        let own =
            self.siem.get(name).with_context(|| format!("the settings have no [siem.{name}]{}", known()))?.clone();
        let pipelines = self.use_pipelines(&own.pipelines)?;
        siem::connect(&own, pipelines, &self.logs, Default::default()).with_context(|| format!("[siem.{name}]"))
    }

    /// Reads pipeline files, and adds the placeholders that they fill and the settings do not.
    pub fn use_pipelines(&mut self, paths: &[PathBuf]) -> Result<Pipelines> {
        let pipelines = Pipelines::load(paths).map_err(anyhow::Error::msg)?;
        pipelines.add_placeholders(&mut self.placeholders);
        Ok(pipelines)
    }

    pub fn rule_context(&self) -> squelch_rules::Context {
        squelch_rules::Context { placeholders: self.placeholders.clone() }
    }
}
