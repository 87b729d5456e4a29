use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;
use serde_json::value::RawValue;
use squelch_agent::{Agent, Toolbox};
use squelch_author::draft::{Brief, Drafted, Hunt};
use squelch_engine::coverage::Status;
use squelch_events::Batch;
use squelch_records::{Count, LogSource, shorten};
use squelch_rules::RuleSet;
use squelch_store::Store;

use super::improve::{in_workshop, show_spend};
use super::tune::show;
use super::{Outcome, repository};
use crate::console::{self, BOLD, DIM, Format, GREEN, PLAIN, RED, YELLOW, paint};
use crate::settings::Settings;

const MAX_RECORDED_BYTES: usize = 256 << 20;

/// Have a model write a new rule with its tests, backtest and control, or hunt
#[derive(Args)]
pub struct Draft {
    /// The behaviour to detect, in your words
    #[arg(required_unless_present_any = ["report", "attack_logs"])]
    description: Option<String>,

    /// A threat report, as text
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Events recorded during an attack: the rule must fire on at least one
    #[arg(long, value_name = "PATH", num_args = 1..)]
    attack_logs: Vec<PathBuf>,

    /// The logs to backtest on, or to hunt in [default: those under [tools] in the settings]
    #[arg(long, visible_alias = "logs", value_name = "PATH", num_args = 1..)]
    benign_logs: Vec<PathBuf>,

    /// In their place, the SIEM of [siem.NAME] in the settings
    #[arg(long, value_name = "NAME", conflicts_with = "benign_logs")]
    siem: Option<String>,

    /// How far to look back [default: 7 on a SIEM, everything in files]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    days: Option<u16>,

    /// What to take unrecognised events for, such as product=windows,category=process_creation
    #[arg(long, value_name = "SOURCE")]
    logsource: Option<LogSource>,

    /// Return searches and what they found instead of a rule
    #[arg(long, conflicts_with_all = ["write", "rules"])]
    hunt: bool,

    /// The folder that the rule is for
    #[arg(long, short, value_name = "DIR")]
    rules: Option<PathBuf>,

    /// Write the rule, its cases and its control there, if every gate passes
    #[arg(long, requires = "rules")]
    write: bool,

    /// A service's data folder, to share its daily cap
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,

    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Draft {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        settings.logs.assumed = self.logsource;
        ensure!(
            !self.benign_logs.iter().any(|path| path == Path::new("-")),
            "the logs are read many times; save them to a file"
        );
        for path in &self.benign_logs {
            path.metadata().with_context(|| path.display().to_string())?;
        }
        ensure!(
            !self.rules.as_ref().is_some_and(|path| path.is_file()),
            "--rules names a file, and must name a folder"
        );
        let (events, is_all_read) = read_events(&self.attack_logs)?;
        settings.search_in(self.benign_logs, self.siem);
        let brief = Brief {
            description: self.description.unwrap_or_default(),
            report: self
                .report
                .map(|path| read_report(&path).with_context(|| path.display().to_string()))
                .transpose()?,
            events,
            days: self.days,
            folder: self.rules.unwrap_or_default(),
        };
        let store =
            self.data.map_or_else(|| Ok(Store::in_memory()?), |folder| super::data::open(&folder, &settings))?;
        if !self.hunt {
            let outcome = run_brief(&settings, &store, &brief, self.write, self.format)?;
            return Ok(if is_all_read { outcome } else { Outcome::findings_if(true) });
        }
        let (agent, toolbox) = model_and_tools(&settings)?;
        let hunt = in_workshop(&settings, (Some(&agent), &store), None, |workshop| workshop.hunt(&toolbox, &brief))?;
        self.format.emit(&hunt, |out| show_hunt(out, &hunt))?;
        let is_partial = hunt.searches.iter().any(|search| matches!(search.status, Status::Unknown { .. }));
        Ok(Outcome::findings_if(is_partial || !is_all_read))
    }
}

fn model_and_tools(settings: &Settings) -> Result<(Agent, Toolbox)> {
    let agent = settings.agent()?.context("draft needs a model; add a [model] table to squelch.toml")?;
    Ok((agent, settings.toolbox(RuleSet::default().into())?))
}

/// Drafts a rule and shows it. With `write`, one that passes every gate goes into the brief's folder.
pub fn run_brief(settings: &Settings, store: &Store, brief: &Brief, write: bool, format: Format) -> Result<Outcome> {
    let (agent, toolbox) = model_and_tools(settings)?;
    let folder = Some(&*brief.folder).filter(|folder| !folder.as_os_str().is_empty());
    let drafted = in_workshop(settings, (Some(&agent), store), folder, |workshop| workshop.draft(&toolbox, brief))?;
    let proved = match &drafted {
        Drafted::Rule(draft) if draft.proof.stopped_by().is_none() => &draft.files[..],
        Drafted::Failed { reason } => bail!("there is no draft, because {reason}"),
        _ => &[],
    };
    let write_all = || match proved.iter().map(|file| &file.after.path).find(|path| path.symlink_metadata().is_ok()) {
        Some(taken) => bail!("{} exists, so nothing was written", taken.display()),
        None => repository::write(proved),
    };
    let written = if write { write_all() } else { Ok(()) };
    let is_written = write && !proved.is_empty() && written.is_ok();
    let mut facts = json!(drafted);
    facts["written"] = is_written.into();
    format.emit(&facts, |out| {
        show_draft(out, &drafted)?;
        match is_written {
            true => writeln!(out, "Wrote {}.", Count(proved.len(), "file")),
            false if proved.is_empty() || write => Ok(()),
            false => writeln!(out, "Nothing was written. Add --rules DIR --write to keep the rule."),
        }
    })?;
    // After the draft is shown, so that it is not lost.
    written.map(|()| Outcome::findings_if(proved.is_empty()))
}

fn read_report(path: &Path) -> Result<String> {
    let text = squelch_records::read_text(path)?;
    ensure!(!text.starts_with("%PDF") && !text.contains('\0'), "the report is not text; export it as text or Markdown");
    ensure!(!text.trim().is_empty(), "the report is empty");
    Ok(text)
}

/// Also says whether every record could be read.
fn read_events(paths: &[PathBuf]) -> Result<(Vec<Arc<RawValue>>, bool)> {
    let parse = |batch: Batch| {
        let mut events = Vec::new();
        let problems = batch.for_each(|_, record| squelch_events::to_raw(record).map(|event| events.push(event)));
        (events, problems)
    };
    let (mut all, mut bytes, mut is_all_read) = (Vec::new(), 0, true);
    let inputs = squelch_events::read(
        paths,
        || parse,
        |(events, problems)| {
            console::problems(&problems);
            is_all_read &= problems.count == 0;
            bytes += events.iter().map(|event| event.get().len()).sum::<usize>();
            all.extend(events);
            if bytes > MAX_RECORDED_BYTES {
                Err(io::Error::other("the attack logs hold more than 256 MB of events"))
            } else {
                Ok(())
            }
        },
    )?;
    super::inputs::report_skipped(&inputs.skipped_files);
    ensure!(paths.is_empty() || !all.is_empty(), "the attack logs hold no event that could be read");
    Ok((all, is_all_read))
}

fn paragraph(out: &mut dyn Write, text: &str) -> io::Result<()> {
    text.lines().try_for_each(|line| writeln!(out, "  {}", paint(PLAIN, line)))
}

fn examples<T: ToString>(out: &mut dyn Write, events: &[T]) -> io::Result<()> {
    events.iter().try_for_each(|event| writeln!(out, "  {}", paint(DIM, shorten(&event.to_string(), 400))))
}

fn show_draft(out: &mut dyn Write, drafted: &Drafted) -> io::Result<()> {
    let draft = match drafted {
        Drafted::Rule(draft) => draft,
        Drafted::Failed { reason } => return show::line(out, RED, "Failed", reason),
        Drafted::Declined { missing, reason } => {
            show::line(out, YELLOW, "Declined", reason)?;
            return missing.iter().try_for_each(|what| show::line(out, PLAIN, "Missing", what));
        }
    };
    match draft.proof.stopped_by() {
        None => show::line(out, GREEN, "Draft", &draft.title)?,
        Some(_) => show::line(out, RED, "Stopped by a gate", &draft.title)?,
    }
    paragraph(out, &draft.reasoning)?;
    draft.files.iter().try_for_each(|file| show::diff(out, &file.diff()))?;
    let backtest = &draft.backtest;
    if backtest.recorded > 0 {
        let recorded = Count(backtest.recorded, "event");
        show::line(out, PLAIN, "Recorded attack", &format!("fires on {} of {recorded}", backtest.recorded_matches))?;
    }
    if let Some(matches) = backtest.benign_matches {
        let (alerts, host_days) = (Count(matches, "benign alert"), Count(backtest.host_days, "host-day"));
        show::line(out, PLAIN, "Backtest", &format!("{alerts} in {host_days}"))?;
        examples(out, &backtest.examples)?;
    }
    draft
        .control_matches
        .iter()
        .try_for_each(|&count| show::line(out, PLAIN, "Control", &format!("finds {}", Count(count, "event"))))?;
    draft.warnings.iter().try_for_each(|warning| show::line(out, YELLOW, "Lint", warning))?;
    show::gates(out, &draft.proof)?;
    show_spend(out, draft.spend)
}

fn show_hunt(out: &mut dyn Write, hunt: &Hunt) -> io::Result<()> {
    for search in &hunt.searches {
        let (style, result) = match &search.status {
            Status::Firing { matches } => (RED, Count(*matches, "event").to_string()),
            Status::Quiet { control_matches } => (GREEN, format!("Nothing among {}", Count(*control_matches, "event"))),
            Status::Blind { missing_fields } if missing_fields.is_empty() => (YELLOW, "No events to search".into()),
            Status::Blind { missing_fields } => (YELLOW, format!("No event has {}", missing_fields.join(" or "))),
            Status::Unknown { reason } => (YELLOW, format!("Unknown ({reason})")),
        };
        show::line(out, style, &result, &format!("{} ({})", search.title, search.logsource))?;
        paragraph(out, &search.detection)?;
        examples(out, &search.examples)?;
        writeln!(out)?;
    }
    hunt.missing_telemetry.iter().try_for_each(|what| show::line(out, YELLOW, "Missing", what))?;
    writeln!(out, "{}", paint(BOLD, "The model's summary"))?;
    paragraph(out, &hunt.summary)?;
    show_spend(out, hunt.spend)
}
