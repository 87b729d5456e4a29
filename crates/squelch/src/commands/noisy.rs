use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use squelch_records::{Count, shorten};
use squelch_tune::{Noise, rank};

use super::Outcome;
use super::evidence::Sources;
use super::inputs::load_rules;
use super::repository;
use crate::console::{self, BOLD, DIM, Format, paint};
use crate::settings::Settings;
use crate::table::{self, cell, number};

/// Rank rules by the benign alerts that they still raise
#[derive(Args)]
pub struct Noisy {
    /// The rules folder
    #[arg(long, short, value_name = "DIR")]
    rules: PathBuf,

    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    sources: Sources,
}

impl Noisy {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        let set = load_rules(std::slice::from_ref(&self.rules), &settings)?;
        let mut evidence = self.sources.gather(&set, &[], &settings.knowledge()?, &settings)?;
        let checkout = repository::checkout(&self.rules, &settings)?;
        let is_split = self.sources.is_split(checkout.as_ref())?;
        let changes =
            checkout.map(|checkout| repository::last_changes(&checkout, &set, &mut evidence, is_split, &settings));
        let changes = changes.transpose()?.unwrap_or_default();
        let ranked = rank(&set, &evidence);

        let with_change = |noise: &Noise| {
            let mut facts = json!(noise);
            facts["last_change"] = json!(changes.get(&noise.position));
            facts
        };
        let facts = json!({"rules": Vec::from_iter(ranked.iter().map(with_change)), "input": evidence.intake, "rule_findings": set.diagnostics});
        self.format.emit(&facts, |out| {
            let rows = ranked.iter().map(|noise| {
                [
                    number(noise.counts.benign),
                    cell(noise.benign_per_day.map_or("-".into(), |rate| format!("{rate:.1}"))),
                    number(noise.counts.true_positives),
                    number(noise.counts.other),
                    number(noise.already_fixed),
                    number(noise.hosts),
                    console::severity(noise.severity),
                    cell(changes.get(&noise.position).map_or("-".into(), |time| time.strftime("%F").to_string())),
                    cell(shorten(&noise.title, 70)),
                    (DIM, noise.rule.clone()),
                ]
            });
            table::write(
                out,
                [">Benign", ">A day", ">Attacks", ">Other", ">Fixed", ">Hosts", "Severity", "Changed", "Rule", "Id"],
                rows,
            )?;
            let benign = Count(ranked.iter().map(|noise| noise.counts.benign).sum(), "benign alert");
            writeln!(
                out,
                "\n{}",
                paint(
                    BOLD,
                    format!(
                        "{benign} from {}, of {} read",
                        Count(ranked.len(), "rule"),
                        Count(evidence.intake.alerts, "alert")
                    )
                )
            )
        })?;
        Ok(Outcome::findings_if(evidence.intake.is_incomplete() || set.errors().next().is_some()))
    }
}
