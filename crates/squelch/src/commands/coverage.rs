use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use serde_json::json;
use squelch_engine::coverage::{Coverage, Status, Tally, techniques};
use squelch_engine::source::supplied_controls;
use squelch_records::{Count, LogSource, shorten};
use squelch_rules::Rule;

use super::Outcome;
use super::inputs::load_rules;
use super::source::Source;
use crate::console::{BOLD, DIM, Format, GREEN, PLAIN, RED, YELLOW, paint};
use crate::settings::Settings;
use crate::table::{self, cell, number};

/// Show which rules fire, which are quiet and which are blind, by ATT&CK technique
#[derive(Args)]
pub struct CoverageCommand {
    /// A rule file or a folder of them; repeat for more
    #[arg(long, short, required = true, value_name = "PATH")]
    rules: Vec<PathBuf>,

    #[command(flatten)]
    source: Source,

    /// Control filters to use instead of the derived ones: copies of rules with some clauses deleted
    #[arg(long, value_name = "PATH")]
    controls: Vec<PathBuf>,

    /// Also write a layer for the ATT&CK Navigator
    #[arg(long, value_name = "FILE")]
    navigator: Option<PathBuf>,

    /// List every rule instead of every technique
    #[arg(long)]
    by_rule: bool,

    #[arg(long, value_enum, default_value = "table")]
    format: Format,
}

#[derive(Serialize)]
struct RuleFacts<'a> {
    rule: &'a str,
    title: &'a str,
    logsource: &'a LogSource,
    techniques: BTreeSet<String>,
    #[serde(flatten)]
    status: &'a Status,
}

impl CoverageCommand {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        let source = self.source.open(&mut settings)?;
        let set = load_rules(&self.rules, &settings)?;
        let supplied =
            (!self.controls.is_empty()).then(|| load_rules(&self.controls, &settings)).transpose()?.unwrap_or_default();
        let controls = supplied_controls(&set, &supplied.rules).map_err(anyhow::Error::msg)?;
        let window = self.source.window();
        let coverage = Coverage::measure(&set, controls, source.events(), window);
        let (unreadable, coverage) = (source.report_unreadable(), coverage?);
        if let Some(path) = &self.navigator {
            squelch_events::replace_file(path, format!("{:#}\n", coverage.navigator_layer()))
                .with_context(|| path.display().to_string())?;
        }
        let rules = Vec::from_iter(coverage.rules.iter().map(|(rule, status)| RuleFacts {
            rule: rule.key(),
            title: &rule.title,
            logsource: &rule.logsource,
            techniques: techniques(rule),
            status,
        }));
        let facts =
            json!({"window": window, "total": coverage.total(), "techniques": coverage.techniques(), "rules": rules});
        self.format.emit(&facts, |out| show(out, &coverage, self.by_rule))?;
        Ok(Outcome::findings_if(
            unreadable || coverage.total().unknown > 0 || set.errors().chain(supplied.errors()).next().is_some(),
        ))
    }
}

fn show(out: &mut dyn Write, coverage: &Coverage, by_rule: bool) -> io::Result<()> {
    if by_rule {
        let row = |(rule, status): &(&Rule, Status)| {
            let (style, name, detail) = describe(rule, status);
            [(style, name.to_owned()), cell(shorten(&rule.title, 70)), (DIM, detail)]
        };
        table::write(out, ["Status", "Rule", "Because"], coverage.rules.iter().map(row))?;
    } else {
        let row = |(technique, tally): (String, Tally)| {
            let style = if tally.firing + tally.quiet + tally.unknown == 0 { RED } else { PLAIN };
            [(style, technique), number(tally.firing), number(tally.quiet), number(tally.blind), number(tally.unknown)]
        };
        table::write(
            out,
            ["Technique", ">Firing", ">Quiet", ">Blind", ">Unknown"],
            coverage.techniques().into_iter().map(row),
        )?;
    }
    let Tally { firing, quiet, blind, unknown } = coverage.total();
    let [firing, quiet, blind, unknown] = [firing, quiet, blind, unknown].map(|rules| Count(rules, ""));
    let total = Count(coverage.rules.len(), "rule");
    writeln!(
        out,
        "\n{}",
        paint(BOLD, format!("{total}: {firing} firing, {quiet} quiet, {blind} blind, {unknown} unknown"))
    )?;
    let mut reasons = BTreeMap::<_, usize>::new();
    for (rule, status) in
        coverage.rules.iter().filter(|(_, status)| matches!(status, Status::Blind { .. } | Status::Unknown { .. }))
    {
        let (_, name, detail) = describe(rule, status);
        *reasons.entry((name, detail)).or_default() += 1;
    }
    let mut reasons = Vec::from_iter(reasons);
    reasons.sort_by_key(|((name, _), rules)| (*name, std::cmp::Reverse(*rules)));
    let mut commonest =
        reasons.chunk_by(|a, b| a.0.0 == b.0.0).flat_map(|reasons| reasons.iter().take(5)).filter(|_| !by_rule);
    commonest.try_for_each(|((name, detail), rules)| {
        writeln!(out, "{}", paint(PLAIN, format!("{:>7} {name}: {detail}", Count(*rules, ""))))
    })
}

fn describe(rule: &Rule, status: &Status) -> (anstyle::Style, &'static str, String) {
    let (style, name) = match status {
        Status::Firing { .. } => (GREEN, "firing"),
        Status::Quiet { .. } => (PLAIN, "quiet"),
        Status::Blind { .. } => (RED, "blind"),
        Status::Unknown { .. } => (YELLOW, "unknown"),
    };
    (style, name, status.reason(rule))
}
