//! The sources, fields and words that are known. The built-in ones are `data/lint.toml`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use squelch_events::Mapping;
use squelch_records::LogSource;
use squelch_rules::{Language, Rule};

/// The `[lint]` table of the settings, which has the same form as the built-in file and adds to it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LintSettings {
    /// Codes that are not reported.
    pub(super) ignore: Vec<String>,
    programs: Vec<String>,
    words: Vec<String>,
    /// For each product, services with no list of fields.
    services: BTreeMap<String, Vec<String>>,
    sources: Vec<Source>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Source {
    language: Language,
    product: Option<String>,
    category: Option<String>,
    service: Option<String>,
    /// Of a Splunk data model.
    dataset: Option<String>,
    /// Whether it has no other fields.
    complete: bool,
    fields: Vec<String>,
}

pub(super) struct Catalog {
    pub programs: BTreeSet<String>,
    pub words: BTreeSet<String>,
    pub logsources: Vec<LogSource>,
    /// Their log sources are the first of `logsources`.
    sources: Vec<Source>,
}

pub(super) struct KnownFields<'a> {
    pub names: Vec<&'a str>,
    pub complete: bool,
}

impl Catalog {
    pub fn new(own: &LintSettings, mapping: &Mapping) -> Catalog {
        let built_in: LintSettings =
            toml::from_str(include_str!("../../data/lint.toml")).expect("every test loads this file");
        let all = [own, &built_in];
        let sources: Vec<_> = all.iter().flat_map(|settings| settings.sources.clone()).collect();
        let with_fields = sources.iter().cloned().map(|Source { product, category, service, .. }| LogSource {
            product,
            category,
            service,
        });
        let services = all.iter().flat_map(|settings| &settings.services).flat_map(|(product, services)| {
            let services = services.iter().cloned().map(Some).chain([None]);
            services.map(|service| LogSource { product: Some(product.clone()), category: None, service })
        });
        let lower = |part: fn(&LintSettings) -> &Vec<String>| {
            all.into_iter().flat_map(part).map(|word| word.to_lowercase().replace(".exe", "")).collect()
        };
        Catalog {
            programs: lower(|settings| &settings.programs),
            words: lower(|settings| &settings.words),
            logsources: with_fields.chain(services).chain(mapping.logsources()).collect(),
            sources,
        }
    }

    /// The fields of `rule`'s events, or of one of the datasets that it reads.
    pub fn fields(&self, rule: &Rule, dataset: Option<&str>) -> KnownFields<'_> {
        let fitting = self.sources.iter().zip(&self.logsources).filter(|(source, logsource)| {
            source.language == rule.language
                && source.dataset.as_deref() == dataset
                && logsource.accepts(&rule.logsource)
        });
        KnownFields {
            complete: fitting.clone().any(|(source, _)| source.complete),
            names: fitting.flat_map(|(source, _)| &source.fields).map(String::as_str).collect(),
        }
    }

    /// Whether any source has this field.
    pub fn has_field(&self, language: Language, field: &str) -> bool {
        self.sources.iter().any(|source| source.language == language && source.fields.iter().any(|name| name == field))
    }
}
