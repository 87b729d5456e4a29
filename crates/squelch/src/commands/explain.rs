use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use squelch_engine::{Example, Explanation, RecordChoice, Summary, explain};
use squelch_records::Count;
use squelch_rules::RuleSet;

use super::Outcome;
use super::inputs::{Logs, coverage_lines, load_rules, report_gaps};
use crate::console::{BOLD, DIM, Format, GREEN, PLAIN, RED, YELLOW, paint, some_of};
use crate::settings::Settings;
use crate::table::{self, cell, number};

/// Show, clause by clause, why a rule did or did not fire
#[derive(Args)]
pub struct Explain {
    /// The rule's file; repeat to add its filters, or the rules of a correlation
    #[arg(long, short, required = true, value_name = "FILE", alias = "rules")]
    rule: Vec<PathBuf>,

    #[command(flatten)]
    logs: Logs,

    /// Explain this record, in place of the first match and the nearest miss
    #[arg(long, value_name = "[FILE:]NUMBER", value_parser = record_choice)]
    record: Option<RecordChoice>,

    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn record_choice(text: &str) -> Result<RecordChoice, std::num::ParseIntError> {
    let (file, record) = text.rsplit_once(':').unwrap_or(("", text));
    Ok(RecordChoice { file: file.to_owned(), record: record.parse()? })
}

impl Explain {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        self.logs.assume_source(&mut settings);
        let set = load_rules(&self.rule, &settings)?;
        let (explanations, mut summary) =
            explain(&set, &settings.logs, &self.logs.or_standard_input()?, self.record.as_ref())?;
        // Unlike a scan, an explanation has room for "unknown".
        summary.opaque_rules.clear();
        report_gaps(&set, &summary)?;
        let has_example =
            |explanation: &Explanation| explanation.first_match.is_some() || explanation.nearest_miss.is_some();
        ensure!(
            self.record.is_none() || explanations.iter().any(has_example),
            "there is no such record from the rule's log source"
        );

        let facts = json!({
            "events": summary.events,
            "unrecognised_events": summary.unrecognised_events,
            "rules": explanations,
            "correlations": summary.correlations,
            "rule_findings": set.diagnostics,
            "unreadable": summary.problems,
        });
        self.format.emit(&facts, |out| {
            explanations.iter().try_for_each(|explanation| show(out, explanation, &summary))?;
            show_correlations(out, &set, &summary)?;
            coverage_lines(&set, &summary).iter().try_for_each(|line| writeln!(out, "{}", paint(DIM, line)))
        })?;
        Ok(Outcome::findings_if(summary.is_incomplete() || set.errors().next().is_some()))
    }
}

fn show(out: &mut dyn Write, explanation: &Explanation, summary: &Summary) -> io::Result<()> {
    let Explanation { title, author, logsource, events, matches, undecided, steps, first_match, nearest_miss, .. } =
        explanation;
    writeln!(
        out,
        "{}{}",
        paint(BOLD, title),
        paint(DIM, author.as_ref().map(|author| format!("  by {author}")).unwrap_or_default())
    )?;
    let (read, logsource) = (Count(summary.events, "event"), paint(PLAIN, logsource));
    if *events == 0 {
        let seen = some_of(summary.events_by_source.keys(), 8);
        let seen = if seen.is_empty() { "no known source" } else { &seen };
        return writeln!(out, "Did not run: none of the {read} is from {logsource}. They are from {seen}.\n");
    }
    write!(out, "Fires on {} of {} from {logsource} ({read} read)", Count(*matches, ""), Count(*events, "event"))?;
    writeln!(
        out,
        "{}.\n",
        if *undecided > 0 { format!("; unknown for {}", Count(*undecided, "")) } else { String::new() }
    )?;

    let mark = |example: &Option<Example>, step: usize| match example {
        None => cell(""),
        Some(example) if example.rejected_by.contains(&step) => {
            (RED.bold(), format!("{} <", if example.answers[step] == Some(true) { "yes" } else { "no" }))
        }
        Some(example) => match example.answers[step] {
            Some(true) => (GREEN, "yes".into()),
            Some(false) => (DIM, "no".into()),
            None => (YELLOW, "?".into()),
        },
    };
    let rows = steps.iter().enumerate().map(|(index, step)| {
        let absent = if step.without_field > 0 {
            format!("  (no such field in {})", Count(step.without_field, "event"))
        } else {
            String::new()
        };
        [
            number(step.passes),
            mark(first_match, index),
            mark(nearest_miss, index),
            cell(format!("{}{}{absent}", "  ".repeat(step.depth), step.text)),
        ]
    });
    let heading = |example: &Option<Example>, name| if example.is_some() { name } else { "" };
    table::write(out, [">Events", heading(first_match, "Match"), heading(nearest_miss, "Miss"), "Clause"], rows)?;

    let clause = |out: &mut dyn Write, example: &Example, step: usize| {
        writeln!(out, "  {}", paint(PLAIN, &steps[step].text))?;
        example.values[step].iter().try_for_each(|values| match values.is_empty() {
            true => writeln!(out, "    {}", paint(DIM, "the event has no value for this field")),
            false => writeln!(out, "    {} {}", paint(DIM, "the event has"), paint(PLAIN, values.join(", "))),
        })
    };
    if let Some(example) = first_match {
        let verb = if example.answers[0].is_some() { "fires on" } else { "passes what can be checked here" };
        writeln!(out, "\n{} {} {verb}:", paint(BOLD, "Match:"), paint(PLAIN, &example.source))?;
        let is_leaf = |step: usize| steps.get(step + 1).is_none_or(|next| next.depth <= steps[step].depth);
        (0..steps.len())
            .filter(|&step| is_leaf(step) && example.answers[step] == Some(true))
            .try_for_each(|step| clause(out, example, step))?;
    }
    if let Some(example) = nearest_miss {
        writeln!(out, "\n{} {} is rejected by:", paint(BOLD, "Nearest miss:"), paint(PLAIN, &example.source))?;
        example.rejected_by.iter().try_for_each(|&step| clause(out, example, step))?;
    }
    writeln!(out)
}

fn show_correlations(out: &mut dyn Write, set: &RuleSet, summary: &Summary) -> io::Result<()> {
    for report in &summary.correlations {
        let rule = &set.rules[report.position];
        let Some(correlation) = rule.correlation() else { continue };
        writeln!(out, "{}", paint(BOLD, &rule.title))?;
        let (alerts, matches) =
            (Count(summary.alerts_by_rule[report.position], "alert"), Count(report.matches, "event"));
        write!(out, "Raises {alerts} from {matches} that its rules match. It needs {}", paint(PLAIN, correlation))?;
        writeln!(out, "{}.\n", report.peak.map(|peak| format!("; the most seen is {peak}")).unwrap_or_default())?;
    }
    Ok(())
}
