use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use indexmap::IndexSet;
use serde_json::json;
use squelch_author::improve::{Attempt, Improvement, Improvements, Logs, Outcome as Ending, Score};
use squelch_author::{Spend, Workshop};
use squelch_forge::Checkout;
use squelch_records::{Count, LogSource, shorten};
use squelch_rules::Rule;
use squelch_store::Store;
use squelch_tune::{Report, Request};

use super::Outcome;
use super::data::Data;
use super::repository::{self, Rules};
use super::tune::show;
use crate::console::{self, BOLD, DIM, Format, GREEN, PLAIN, YELLOW, paint, some_of};
use crate::settings::Settings;
use crate::table::{self, cell};

/// Make rules detect the attack captures that they miss, within a budget of benign alerts
#[derive(Args)]
pub struct Improve {
    /// The rules folder
    #[arg(long, short, value_name = "DIR")]
    rules: PathBuf,

    /// Only this rule, by id, exact name or path; repeat for more
    #[arg(long, value_name = "ID")]
    rule: Vec<String>,

    /// Captures of attacks, one to a file: a rule must fire at least once in each
    #[arg(long, value_name = "PATH", num_args = 1.., required = true)]
    attack_logs: Vec<PathBuf>,

    /// Logs with no attack in them: every alert on them is a false positive
    #[arg(long, value_name = "PATH", num_args = 1.., required = true)]
    benign_logs: Vec<PathBuf>,

    /// What to take unrecognised events for, such as product=windows,category=process_creation
    #[arg(long, value_name = "SOURCE")]
    logsource: Option<LogSource>,

    /// Edit the rule files in place, where every gate passes
    #[arg(long)]
    write: bool,

    /// Try only the near misses, even if the settings name a model
    #[arg(long)]
    no_model: bool,

    #[command(flatten)]
    data: Data,

    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// Gives `work` the workshop for the rules in `folder`.
pub fn in_workshop<T>(
    settings: &Settings,
    (agent, store): (Option<&squelch_agent::Agent>, &Store),
    folder: Option<&Path>,
    work: impl FnOnce(Workshop) -> Result<T, squelch_author::Error>,
) -> Result<T> {
    let validated = folder.filter(|_| settings.validator.is_some());
    let checkout = validated.map(|folder| repository::checkout(folder, settings)).transpose()?.flatten();
    let validate = |request: &Request, report: &mut Report| {
        if let Some(validator) = validated.and(settings.validator.as_ref()) {
            Checkout::validate(
                checkout.as_ref(),
                validator,
                std::slice::from_ref(request),
                std::slice::from_mut(report),
            );
        }
    };
    Ok(work(Workshop {
        agent,
        store,
        knowledge: &settings.knowledge()?,
        mapping: &settings.logs,
        context: &settings.rule_context(),
        settings: &settings.improve,
        validate: Some(&validate),
    })?)
}

impl Improve {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        settings.logs.assumed.clone_from(&self.logsource);
        let rules = Rules::in_work_tree(&self.rules, &settings)?;
        let named: Vec<_> = self.rule.iter().map(|name| rules.named(name, &self.rules)).collect::<Result<_>>()?;
        let set = &rules.set;
        let unloaded = if named.is_empty() { set.errors().count() } else { 0 };
        let mut chosen: IndexSet<_> =
            if named.is_empty() { (0..set.rules.len()).collect() } else { named.into_iter().flatten().collect() };
        let candidates = chosen.len() + unloaded;
        let foreign = Vec::from_iter(settings.tune.not_owned.iter().map(|folder| self.rules.join(folder)));
        chosen.retain(|&rule| !foreign.iter().any(|folder| set.rules[rule].file.path.starts_with(folder)));
        ensure!(!chosen.is_empty(), "the rules are all under `not_owned` in the settings, so none may be edited");

        let agent = if self.no_model { None } else { settings.agent()? };
        let store = if agent.is_some() { self.data.open_or_create(&settings)? } else { Store::in_memory()? };
        let logs = Logs { attack: self.attack_logs.clone(), benign: self.benign_logs.clone() };
        let watch = |rule: &Rule, attempt: &Attempt| {
            agent.iter().for_each(|_| console::say(shorten(&format!("{}: {}", rule.title, told(attempt)), 200)));
        };
        let found = in_workshop(&settings, (agent.as_ref(), &store), Some(&self.rules), |workshop| {
            workshop.improve(set, &Vec::from_iter(chosen.iter().copied()), candidates - chosen.len(), &logs, watch)
        })?;
        console::problems(&found.unreadable);
        super::inputs::report_skipped(&found.skipped_files);
        if found.empty_files > 0 {
            console::warning(format!("passed over {} with no event", Count(found.empty_files, "log file")));
        }
        // A file that cannot be written must not cost the others, or the report.
        let edits = found.rules.iter().filter_map(Improvement::proved_edit).filter(|_| self.write);
        let failures = Vec::from_iter(edits.filter_map(|edit| repository::write([edit]).err()));

        let mut facts = json!(found);
        (facts["written"], facts["rule_findings"]) = (json!(self.write && failures.is_empty()), json!(set.diagnostics));
        self.format.emit(&facts, |out| {
            found.rules.iter().try_for_each(|rule| show_rule(out, rule))?;
            self.totals(out, &found, failures.len())
        })?;
        ensure!(failures.is_empty(), Vec::from_iter(failures.iter().map(|why| format!("{why:#}"))).join("; "));
        Ok(Outcome::findings_if(found.unreadable.count > 0 || set.errors().next().is_some()))
    }

    fn totals(&self, out: &mut dyn Write, found: &Improvements, unwritten: usize) -> io::Result<()> {
        if !found.unclaimed_captures.is_empty() {
            let names = some_of(&found.unclaimed_captures, 3);
            let hint = "name its rule with --rule, or put it in a folder named after that rule";
            writeln!(out, "{}", paint(YELLOW, format!("No rule fires, or nearly fires, in {names}; {hint}.")))?;
        }
        let count = |is: fn(&Ending) -> bool| found.rules.iter().filter(|rule| is(&rule.outcome)).count();
        let totals = format!(
            "{} improved; {} escalated; {} needing no change",
            Count(count(|ending| *ending == Ending::Improved), "rule"),
            count(|ending| matches!(ending, Ending::Escalated { .. })),
            count(|ending| *ending == Ending::NoChangeNeeded)
        );
        writeln!(out, "{}", paint(BOLD, totals))?;
        if let weak @ 1.. = found.rules.iter().filter(|rule| rule.is_weakly_proved()).count() {
            let warning = format!("The evidence for {} is weak: read the flags before you merge.", Count(weak, "edit"));
            writeln!(out, "{}", paint(YELLOW, warning))?;
        }
        match found.rules.iter().filter_map(Improvement::proved_edit).count() {
            0 => Ok(()),
            edits if self.write => writeln!(out, "Wrote {}.", Count(edits - unwritten, "edit")),
            _ => writeln!(out, "Nothing was changed. Add --write to edit the rules."),
        }
    }
}

fn told(Attempt { idea, score, reverted, .. }: &Attempt) -> String {
    format!("{idea}: {score}; {}", reverted.as_ref().map_or("kept".into(), |why| format!("reverted, since {why}")))
}

fn show_rule(out: &mut dyn Write, rule: &Improvement) -> io::Result<()> {
    let (style, heading, reason) = match &rule.outcome {
        Ending::Improved if rule.is_weakly_proved() => (YELLOW, "Improved, on weak evidence:", None),
        Ending::Improved => (GREEN, "Improved:", None),
        Ending::NoChangeNeeded => (DIM, "No change needed:", None),
        Ending::Escalated { reason } => (YELLOW, "Escalated:", Some(reason)),
        Ending::Skipped { reason } => (DIM, "Skipped:", Some(reason)),
    };
    let by = rule.author.as_ref().map(|author| format!(", by {author}")).unwrap_or_default();
    let credit = paint(DIM, format!("{}{by}", rule.rule));
    writeln!(out, "{} {}  {credit}", paint(style.bold(), heading), paint(BOLD, &rule.title))?;
    reason.iter().try_for_each(|reason| writeln!(out, "{}", show::sentence(reason)))?;
    rule.change.iter().try_for_each(|change| show::diff(out, &change.edit.diff()))?;
    if let Some(scores) = rule.scores {
        let row = |what, show: fn(Score) -> String| [cell(what), cell(show(scores[0])), cell(show(scores[1]))];
        let rows = [
            row("Captures detected", |score| format!("{} of {}", score.detected, score.captures)),
            row("False positives", |score| Count(score.false_positives, "").to_string()),
            row("  per host-day", |score| format!("{:.2}", score.false_positives_per_host_day)),
            row("Precision", |score| format!("{:.2}", score.precision)),
            row("Recall", |score| format!("{:.2}", score.recall)),
            row("F1", |score| format!("{:.2}", score.f1)),
        ];
        table::write(out, ["", ">Before", ">After"], rows)?;
    }
    if let Some([before, after]) = rule.held_apart {
        show::line(out, PLAIN, "Held apart", &format!("before, {before}; after, {after}"))?;
    }
    if !rule.missed.is_empty() {
        show::line(out, YELLOW, "Missed", &some_of(&rule.missed, 5))?;
    }
    for miss in &rule.added {
        show::line(out, PLAIN, "Added", &format!("`{}` to {}, from {}", miss.value, miss.list, miss.source))?;
        miss.reasons.iter().try_for_each(|reason| writeln!(out, "  {}", paint(DIM, reason)))?;
    }
    for miss in &rule.runners_up {
        show::line(
            out,
            DIM,
            "Not added",
            &format!("`{}` to {}, from {}", shorten(&miss.value, 80), miss.list, miss.source),
        )?;
    }
    if rule.spend.turns > 0 {
        rule.attempts.iter().try_for_each(|attempt| show::line(out, PLAIN, "Attempt", &told(attempt)))?;
    }
    rule.change.iter().try_for_each(|change| show::gates(out, &change.proof))?;
    show_spend(out, rule.spend)?;
    writeln!(out)
}

pub fn show_spend(out: &mut dyn Write, Spend { turns, cost }: Spend) -> io::Result<()> {
    match turns {
        0 => Ok(()),
        _ => writeln!(out, "{}", paint(DIM, format!("{}, ${cost:.4}", Count(turns as usize, "turn")))),
    }
}
