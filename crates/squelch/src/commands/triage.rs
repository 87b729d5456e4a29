use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;
use squelch_agent::Entry;
use squelch_events::Batch;
use squelch_records::{Alert, Disposition, Verdict, shorten};
use squelch_rules::RuleSet;
use squelch_store::{Outcome as Conclusion, Store};
use squelch_triage::Triaged;

use super::Outcome;
use super::inputs::load_rules;
use crate::console::{self, BOLD, DIM, Format, GREEN, PLAIN, RED, YELLOW, paint};
use crate::settings::Settings;

/// Have a model investigate one alert
#[derive(Args)]
pub struct Triage {
    /// A file with one alert record or a sender's payload, or - for standard input
    file: PathBuf,

    /// Rule files or folders, so that the model can read the alert's rule
    #[arg(long, short, value_name = "PATH")]
    rules: Vec<PathBuf>,

    /// A service's data folder, to see its past cases and share its daily cap
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,

    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Triage {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        let alert = read_alert(&self.file, &settings)?;
        let rules = if self.rules.is_empty() { RuleSet::default() } else { load_rules(&self.rules, &settings)? };
        let investigator = settings.investigator(rules.into())?;
        let investigator = investigator.context("triage needs a model; add a [model] table to squelch.toml")?;
        let store = match &self.data {
            Some(folder) => super::data::open(folder, &settings)?,
            None => Store::in_memory()?,
        };
        let Triaged { run, outcome, statistics } = investigator.triage_alert(&store, &alert, show_step)?;

        let mut facts = json!(outcome);
        facts["statistics"] = json!(statistics);
        facts["transcript"] = store.transcript(run).map(serde_json::Value::Array)?;
        self.format.emit(&facts, |out| {
            match &outcome {
                Conclusion::Verdict(verdict) => show_verdict(out, verdict)?,
                Conclusion::HandOver { reason, findings } => {
                    writeln!(
                        out,
                        "{} {}",
                        paint(YELLOW.bold(), "No verdict; a person must look:"),
                        paint(PLAIN, reason)
                    )?;
                    section(out, "Found so far", [findings.clone()])?;
                }
            }
            writeln!(out, "\n{}", paint(DIM, &statistics))
        })?;
        match outcome {
            Conclusion::Verdict(_) => Ok(Outcome::Done),
            Conclusion::HandOver { .. } if statistics.turns == 0 => bail!("the investigation did not start"),
            Conclusion::HandOver { .. } => Ok(Outcome::Findings),
        }
    }
}

fn read_alert(path: &Path, settings: &Settings) -> Result<Alert> {
    let parse = |batch: Batch| {
        let mut alerts = Vec::new();
        let problems = batch.for_each(|_, record| {
            let read =
                squelch_server::read_from_file(record, (&settings.alerts, settings.logs.date_order), &settings.server)?;
            alerts.push((read.alert, read.complaints));
            Ok(())
        });
        (alerts, problems)
    };
    let mut found = Vec::new();
    squelch_events::read(
        &[path.to_owned()],
        || parse,
        |(alerts, problems)| {
            found.extend(alerts);
            match problems.first.first() {
                Some(problem) => Err(io::Error::other(problem.to_string())),
                None if found.len() > 1 => {
                    Err(io::Error::other("triage takes one alert; post more to `squelch serve`"))
                }
                None => Ok(()),
            }
        },
    )?;
    ensure!(!found.is_empty(), "{} holds no alert", path.display());
    let (alert, complaints) = found.remove(0);
    complaints.iter().for_each(console::warning);
    Ok(alert)
}

pub fn show_step(entry: &Entry) {
    match entry {
        Entry::Reply { reply, .. } => reply.calls.iter().for_each(|call| {
            console::say(shorten(&format!("> {} {}", call.name, call.arguments.clone().unwrap_or_default()), 110));
        }),
        Entry::Result { source, text, .. } => {
            let status = if source.failed { " failed" } else { "" };
            console::say(shorten(
                &format!("  {}{status}: {}", source.id, text.lines().nth(1).unwrap_or_default()),
                110,
            ));
        }
        Entry::Refusal { model, reason, .. } => console::warning(format!("{model} declined: {reason}")),
        Entry::Failure { error, .. } => console::warning(error),
        Entry::Opening { .. } | Entry::Nudge { .. } => {}
    }
}

fn show_verdict(out: &mut dyn Write, verdict: &Verdict) -> io::Result<()> {
    let headline = match (verdict.disposition, verdict.status) {
        (Disposition::Close, status) => {
            paint(GREEN.bold(), format!("Close as {}", json!(status).as_str().unwrap_or_default().replace('_', " ")))
        }
        _ => paint(RED.bold(), if verdict.critical { "Escalate now: critical" } else { "Escalate" }),
    };
    writeln!(out, "{headline} ({} confidence)", verdict.confidence)?;
    section(out, "Why", [verdict.justification.clone()])?;
    section(out, "Evidence", verdict.evidence.iter().map(|fact| format!("[{}] {}", fact.source, fact.finding)))?;
    section(out, "Next", verdict.recommendations.iter().map(|step| format!("- {step}")))?;
    section(out, "Tuning", verdict.tuning_candidate.iter().map(|tune| format!("{}: {}", tune.category, tune.reason)))
}

fn section(out: &mut dyn Write, heading: &str, texts: impl IntoIterator<Item = String>) -> io::Result<()> {
    let text = Vec::from_iter(texts).join("\n");
    if !text.is_empty() {
        writeln!(out, "\n{}", paint(BOLD, heading))?;
    }
    text.lines().try_for_each(|line| writeln!(out, "  {}", paint(PLAIN, line)))
}
