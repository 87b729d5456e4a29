use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use squelch_records::{Percent, shorten};
use squelch_store::ClosingCounts;
use squelch_triage::bound::miss_bound;

use super::Outcome;
use super::data::Data;
use crate::console::{DIM, Format, PLAIN, RED};
use crate::settings::Settings;
use crate::table::{self, cell, number};

/// Show what precedent and the agent have closed, or in shadow would have, and what people found
#[derive(Args)]
pub struct Closures {
    /// How far back to look
    #[arg(long, default_value_t = 30)]
    days: u16,

    /// Let verdicts close this rule's alerts again, after a miss returned it to shadow
    #[arg(long, value_name = "RULE")]
    restore: Option<String>,

    /// Whose decision that is, for the audit log
    #[arg(long, env = "USER", default_value = "command line", hide_env_values = true)]
    by: String,

    #[command(flatten)]
    data: Data,

    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Closures {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        let store = self.data.open(&settings)?;
        if let Some(rule) = &self.restore {
            store.restore(rule, &self.by)?;
        }
        let since = store.now() - Duration::from_secs(86_400 * u64::from(self.days));
        let (counts, precedents, demotions) =
            (store.closing_counts(since)?, store.precedents(since)?, store.demotions()?);
        let bound = |one: &ClosingCounts| miss_bound(one.missed_trials, one.trials, settings.closing.confidence.into());
        let mut facts = json!({"rules": counts, "precedents": precedents, "demotions": demotions});
        counts
            .iter()
            .enumerate()
            .for_each(|(position, one)| facts["rules"][position]["miss_bound"] = bound(one).into());
        self.format.emit(&facts, |out| {
            if counts.is_empty() {
                writeln!(out, "Code has closed nothing in {} days, not even in shadow", self.days)?;
            } else {
                let row = |one: &ClosingCounts| {
                    let by = format!(
                        "{}{}",
                        json!(one.closer).as_str().unwrap_or_default(),
                        if one.shadow { " in shadow" } else { "" }
                    );
                    let bound =
                        if one.trials == 0 { "-".into() } else { format!("{:.1}", Percent::at_most(bound(one))) };
                    let [closed, checked, missed] =
                        [one.closed, one.checked, one.missed].map(|count| number(count as usize));
                    [
                        cell(shorten(&one.rule, 50)),
                        cell(by),
                        closed,
                        checked,
                        (if one.missed > 0 { RED } else { PLAIN }, missed.1),
                        cell(bound),
                    ]
                };
                table::write(
                    out,
                    ["Rule", "By", ">Closed", ">Checked", ">Missed", ">Miss bound"],
                    counts.iter().map(row),
                )?;
            }
            if !precedents.is_empty() {
                writeln!(out)?;
                let rows = precedents.iter().map(|one| {
                    let revoked = one.revoked_by.as_ref().map(|attack| (RED, format!("revoked by {attack}")));
                    let state = revoked.unwrap_or((DIM, format!("{} trials", one.trials)));
                    [cell(&one.id), cell(shorten(&one.rule, 40)), state, cell(shorten(&one.summary, 100))]
                });
                table::write(out, ["Precedent", "Rule", "Standing", "Pattern"], rows)?;
            }
            if !demotions.is_empty() {
                writeln!(out)?;
                let rows =
                    demotions.iter().map(|one| [cell(&one.rule), cell(&one.alert), cell(format!("{:.0}", one.time))]);
                table::write(out, ["Back in shadow", "For missing", "Since"], rows)?;
            }
            Ok(())
        })?;
        Ok(Outcome::Done)
    }
}
