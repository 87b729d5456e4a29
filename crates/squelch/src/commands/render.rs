use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Deserialize;
use serde::de::{IntoDeserializer, value::Error};
use serde_json::json;
use squelch_connect::siem::{self, Kind};
use squelch_engine::source::{Answer, Incomplete, Search};
use squelch_rules::Rule;

use super::Outcome;
use super::inputs::load_rules;
use crate::console::{self, DIM, Format, PLAIN, paint};
use crate::settings::Settings;

/// Write rules as a SIEM's queries
#[derive(Args)]
pub struct Render {
    /// A rule file or a folder of them; repeat for more
    #[arg(long, short, required = true, value_name = "PATH")]
    rules: Vec<PathBuf>,

    /// A SIEM in the settings, or else opensearch, elasticsearch, splunk or logscale
    #[arg(long, value_name = "NAME")]
    to: String,

    /// A pySigma pipeline, for a SIEM that is not in the settings; repeat for more
    #[arg(long, short, value_name = "FILE")]
    pipeline: Vec<PathBuf>,

    #[arg(long, value_enum, default_value = "table")]
    format: Format,
}

type Renderer = Box<dyn Fn(&Search) -> Answer<String>>;

impl Render {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        let kind: Result<_, Error> = Kind::deserialize(self.to.as_str().into_deserializer());
        let query: Renderer = match kind {
            Ok(kind) if !settings.siem.contains_key(&self.to) => {
                let pipelines = settings.use_pipelines(&self.pipeline)?;
                Box::new(move |search| siem::query_for(kind, &pipelines, search))
            }
            _ => {
                let siem = settings.open_siem(&self.to)?;
                ensure!(self.pipeline.is_empty(), "list pipelines under [siem.{}] in the settings instead", self.to);
                Box::new(move |search| siem.query(search))
            }
        };
        let set = load_rules(&self.rules, &settings)?;
        let mut rendered: Vec<(&Rule, String)> = Vec::new();
        for rule in &set.rules {
            match Search::as_written(rule).and_then(|search| query(&search)) {
                Ok(text) => rendered.push((rule, text)),
                Err(outage @ Incomplete::Unavailable(_)) => return Err(outage.into()),
                Err(why) => console::error(format!("{}: {why}", rule.location())),
            }
        }
        let facts =
            rendered.iter().map(|(rule, query)| json!({"rule": rule.key(), "title": rule.title, "query": query}));
        self.format.emit(&json!({"rules": Vec::from_iter(facts)}), |out| {
            for (rule, query) in &rendered {
                // One rule gives nothing but its query, ready for a pipe.
                if set.rules.len() > 1 {
                    writeln!(out, "{}", paint(DIM, format!("# {}", rule.title)))?;
                }
                query.lines().try_for_each(|line| writeln!(out, "{}", paint(PLAIN, line)))?;
            }
            Ok(())
        })?;
        Ok(Outcome::findings_if(rendered.len() < set.rules.len() || set.errors().next().is_some()))
    }
}
