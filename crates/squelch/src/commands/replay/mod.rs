mod show;
mod tuner;

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;
use squelch_events::Draft;
use squelch_events::Problems;
use squelch_rules::RuleSet;
use squelch_triage::Investigator;
use squelch_triage::gate::Gate;
use squelch_triage::replay::{self, Difference, History, Replayed, Report};

use super::Outcome;
use super::inputs::load_rules;
use crate::console::{self, Format};
use crate::settings::Settings;

/// Measure what precedent and the agent would have closed in a labelled history, and what they would have missed
#[derive(Args)]
pub struct Replay {
    /// Alert records with times and labels, as NDJSON, JSON or CSV, or - for standard input
    #[arg(required_unless_present = "tuner")]
    files: Vec<PathBuf>,

    /// Rule files or folders, which say what each rule reads
    #[arg(long, short, value_name = "PATH")]
    rules: Vec<PathBuf>,

    /// Write what became of each alert to this file, as NDJSON
    #[arg(long, value_name = "OUT")]
    decisions: Option<PathBuf>,

    /// Give the model this triage skill
    #[arg(long, value_name = "FILE")]
    skill: Option<PathBuf>,

    /// Replay again with other settings (.toml) or another skill (.md), and set the two side by side
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,

    /// Score the tuner instead, against the tunes of --rules that people merged, edited or rejected
    #[arg(long, requires = "rules", conflicts_with_all = ["files", "decisions", "skill", "compare"])]
    tuner: bool,

    /// With --tuner, the service's data folder
    #[arg(long, value_name = "DIR", default_value = "squelch-data", conflicts_with = "files")]
    data: PathBuf,

    /// Leave out the model that the settings name
    #[arg(long, conflicts_with = "skill")]
    no_model: bool,

    #[arg(long, value_enum, default_value = "table")]
    format: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    /// For people
    #[value(alias = "text")]
    Table,
    /// One document, for programs
    Json,
    /// One web page
    Html,
}

#[derive(Serialize)]
struct Results<'a> {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    compared: Option<Compared>,
    problems: &'a Problems,
}

#[derive(Serialize)]
struct Compared {
    #[serde(flatten)]
    report: Report,
    #[serde(flatten)]
    difference: Difference,
}

struct Side {
    replay: replay::Replay,
    investigator: Option<Investigator>,
}

impl Side {
    fn run(self, history: &History) -> Result<(Replayed, Report)> {
        Ok(match &self.investigator {
            Some(investigator) => self.replay.run_as_service(history, Some(investigator))?,
            None => self.replay.run(history)?,
        })
    }
}

impl Replay {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        let format = if self.format == Output::Json { Format::Json } else { Format::Table };
        if self.tuner {
            ensure!(self.format != Output::Html, "--tuner has no web page; use --format table or json");
            return tuner::run(&self.data, &self.rules, self.no_model, format, settings);
        }
        let rules =
            Arc::new(if self.rules.is_empty() { RuleSet::default() } else { load_rules(&self.rules, &settings)? });
        let first = self.side(&settings, self.skill.as_deref(), &rules)?;
        let second =
            self.compare.as_deref().map(|other| match other.extension().is_some_and(|ending| ending == "toml") {
                true => self.side(&Settings::load(Some(other))?, self.skill.as_deref(), &rules),
                false => self.side(&settings, Some(other), &rules),
            });
        let second = second.transpose()?;
        let keeps_alerts = first.investigator.is_some() || second.is_some();
        let reading = (&settings.alerts, settings.logs.date_order);
        let mut history = first.replay.read(&self.files, reading, &settings.evolve.hide_fields, keeps_alerts)?;
        console::problems(&history.problems);
        history.warnings.iter().for_each(console::warning);
        ensure!(history.span().is_some(), "found no alert with a time");
        let out = self.decisions.as_deref().map(|path| self.create(path)).transpose()?;

        let (replayed, report) = first.run(&history)?;
        if let Some(out) = out {
            let written = replayed.write_decisions(&history, BufWriter::new(out.file()));
            written.and_then(|()| out.finish()).context("cannot write the decisions")?;
        }
        second.iter().for_each(|second| second.replay.adopt(&mut history));
        let compared = second.map(|second| second.run(&history)).transpose()?;
        let compared = compared
            .map(|(other, report)| Compared { report, difference: Difference::new(&history, &replayed, &other) });
        if report.total.benign + report.total.attacks == 0 {
            console::warning("no alert has a person's label, so there is nothing to learn from or to measure by");
        }
        let results = Results { report, compared, problems: &history.problems };
        if self.format == Output::Html {
            let compared = results.compared.as_ref().map(|other| (&other.report, &other.difference));
            console::html(|gaps| squelch_server::console::report::replay(&results.report, &rules, compared, gaps))?;
        } else {
            format.emit(&results, |out| match &results.compared {
                None => show::report(out, &results.report),
                Some(compared) => show::comparison(out, &results.report, compared),
            })?;
        }
        Ok(Outcome::findings_if(history.problems.count > 0))
    }

    fn side(&self, settings: &Settings, skill: Option<&Path>, rules: &Arc<RuleSet>) -> Result<Side> {
        let skill = skill
            .map(|path| squelch_records::read_text(path).with_context(|| path.display().to_string()))
            .transpose()?;
        let investigator = if self.no_model { None } else { settings.investigator(rules.clone())? };
        ensure!(
            skill.is_none() || investigator.is_some(),
            "a skill needs a model; add a [model] table to squelch.toml"
        );
        let gate = Gate::new(settings.gate.clone(), &settings.logs, &rules.rules);
        Ok(Side {
            replay: replay::Replay::new(
                gate,
                settings.closing.clone(),
                settings.describer(rules)?,
                settings.replay.clone(),
            ),
            investigator: investigator.map(|investigator| investigator.with_skill(skill)),
        })
    }

    /// Before any money is spent, and never over the history itself.
    fn create(&self, path: &Path) -> Result<Draft> {
        let is_input =
            |file: &PathBuf| file.canonicalize().is_ok_and(|file| path.canonicalize().is_ok_and(|path| path == file));
        ensure!(!self.files.iter().any(is_input), "--decisions would overwrite {}", path.display());
        Draft::new(path).with_context(|| path.display().to_string())
    }
}
