use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use indicatif::{HumanBytes, ProgressBar};
use serde_json::json;
use squelch_engine::{Scanner, Summary};
use squelch_events::CsvAlerts;
use squelch_records::{Alert, Count, Severity, shorten};
use squelch_rules::{Rule, RuleSet};
use squelch_server::console::report;

use super::Outcome;
use super::inputs::{Logs, coverage_lines, idle_rules, load_rules, report_gaps};
use crate::console::{self, BOLD, DIM, Format, PLAIN, paint};
use crate::settings::Settings;
use crate::table::{self, cell, number};

/// Run rules over logs
#[derive(Args)]
pub struct Scan {
    /// A rule file or a folder of them; repeat for more
    #[arg(long, short, required = true, value_name = "PATH")]
    rules: Vec<PathBuf>,

    #[command(flatten)]
    logs: Logs,

    #[arg(long, value_enum, default_value = "table")]
    format: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    /// A summary by rule and severity
    #[value(alias = "text")]
    Table,
    /// The same summary, for programs
    Json,
    /// Every alert, one a line
    Ndjson,
    /// Every alert, with an empty label column to fill in
    Csv,
    /// The summary as one web page
    Html,
}

impl Scan {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        self.logs.assume_source(&mut settings);
        let paths = self.logs.or_standard_input()?;
        // The process is about to end, and freeing thousands of rules takes a tenth as long as loading them.
        let set = ManuallyDrop::new(load_rules(&self.rules, &settings)?);
        let scanner = ManuallyDrop::new(Scanner::new(&set, &settings.logs));

        let lists_alerts = matches!(self.format, Output::Ndjson | Output::Csv);
        let shares_terminal = lists_alerts && io::IsTerminal::is_terminal(&io::stdout());
        let spinner = if shares_terminal { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        let progress = |so_far: &Summary| {
            spinner.set_message(format!("{}, {}", Count(so_far.events, "event"), HumanBytes(so_far.bytes as u64)))
        };
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
        let summary = match self.format {
            Output::Table | Output::Json | Output::Html => scanner.scan(&paths, None, progress),
            Output::Ndjson => {
                let mut write = |alert: &Alert| {
                    serde_json::to_writer(&mut out, alert).map_err(io::Error::from).and_then(|()| out.write_all(b"\n"))
                };
                scanner.scan(&paths, Some(&mut write), progress)
            }
            Output::Csv => {
                let mut rows = CsvAlerts::new(&mut out)?;
                scanner
                    .scan(&paths, Some(&mut |alert| rows.write(alert)), progress)
                    .and_then(|summary| rows.finish().map(|()| summary))
            }
        };
        spinner.finish_and_clear();
        let summary = summary?;
        out.flush()?;

        report_gaps(&set, &summary)?;
        match self.format {
            Output::Ndjson | Output::Csv => closing_lines(&set, &summary).iter().for_each(console::say),
            Output::Html => {
                let (fired, coverage) = (fired(&set, &summary), coverage_lines(&set, &summary));
                console::html(|gaps| report::scan(&summary, &fired, &by_severity(&fired), &coverage, gaps))?;
            }
            output => {
                let format = if output == Output::Json { Format::Json } else { Format::Table };
                format.emit(&facts(&set, &summary), |out| show(out, &set, &summary))?;
            }
        }
        Ok(Outcome::findings_if(summary.is_incomplete() || set.errors().next().is_some()))
    }
}

/// The rules that fired, most severe and then busiest first.
fn fired<'a>(set: &'a RuleSet, summary: &Summary) -> Vec<(&'a Rule, usize)> {
    let mut fired: Vec<_> =
        set.rules.iter().zip(summary.alerts_by_rule.iter().copied()).filter(|(_, alerts)| *alerts > 0).collect();
    fired.sort_by_key(|&(rule, alerts)| (Reverse(rule.severity), Reverse(alerts), &rule.title));
    fired
}

fn by_severity(fired: &[(&Rule, usize)]) -> Vec<(&'static str, usize)> {
    let total = |rules: &[(&Rule, usize)]| {
        (rules[0].0.severity.map_or("none", Severity::name), rules.iter().map(|(_, alerts)| alerts).sum())
    };
    fired.chunk_by(|a, b| a.0.severity == b.0.severity).map(total).collect()
}

fn closing_lines(set: &RuleSet, summary: &Summary) -> Vec<String> {
    let fired = fired(set, summary);
    let (alerts, events, files) =
        (Count(summary.alerts(), "alert"), Count(summary.events, "event"), Count(summary.inputs.files, "file"));
    let mut lines = vec![format!("{alerts} from {} on {events} in {files}", Count(fired.len(), "rule"))];
    if !fired.is_empty() {
        lines.push(
            by_severity(&fired)
                .iter()
                .map(|(severity, alerts)| format!("{} {severity}", Count(*alerts, "")))
                .collect::<Vec<_>>()
                .join(", "),
        );
    }
    lines.extend(coverage_lines(set, summary));
    for (count, what) in [(set.errors().count(), "broken rule"), (summary.problems.count, "unreadable record")] {
        lines.extend((count > 0).then(|| format!("{}; see the errors above", Count(count, what))));
    }
    lines
}

fn show(out: &mut dyn Write, set: &RuleSet, summary: &Summary) -> io::Result<()> {
    let fired = fired(set, summary);
    if !fired.is_empty() {
        let row = |&(rule, alerts): &(&Rule, usize)| {
            [
                console::severity(rule.severity),
                number(alerts),
                cell(shorten(&rule.title, 80)),
                (DIM, rule.author.clone().unwrap_or_default()),
            ]
        };
        table::write(out, ["Severity", ">Alerts", "Rule", "Author"], fired.iter().map(row))?;
        writeln!(out)?;
    }
    let style = |index| if index == 0 { BOLD } else { PLAIN };
    closing_lines(set, summary)
        .iter()
        .enumerate()
        .try_for_each(|(index, line)| writeln!(out, "{}", paint(style(index), line)))
}

fn facts(set: &RuleSet, summary: &Summary) -> serde_json::Value {
    let fired = fired(set, summary);
    let rule = |&(rule, alerts): &(&Rule, usize)| json!({"rule": rule.key(), "title": rule.title, "author": rule.author, "severity": rule.severity, "alerts": alerts});
    json!({
        "alerts": summary.alerts(),
        "events": summary.events,
        "files": summary.inputs.files,
        "skipped_files": summary.inputs.skipped_files,
        "by_severity": indexmap::IndexMap::<_, _>::from_iter(by_severity(&fired)),
        "rules": Vec::from_iter(fired.iter().map(rule)),
        "rules_loaded": set.rules.len(),
        "rules_without_events": idle_rules(set, summary).count(),
        "unrecognised_events": summary.unrecognised_events,
        "first_unrecognised": summary.first_unrecognised,
        "events_with_duplicate_keys": summary.events_with_repeated_keys,
        "events_by_source": indexmap::IndexMap::<_, _>::from_iter(summary.events_by_source.iter().map(|(source, events)| (source.to_string(), events))),
        "correlations": summary.correlations,
        "rule_findings": set.diagnostics,
        "unreadable": summary.problems,
    })
}
