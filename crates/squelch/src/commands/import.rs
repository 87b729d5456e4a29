use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use squelch_events::{Batch, Problems, UnknownSeverities};
use squelch_records::Count;
use squelch_server::{TheHiveSync, read_from_file};
use squelch_store::NewAlert;

use super::Outcome;
use super::data::Data;
use crate::console::{self, Format, some_of};
use crate::settings::Settings;

/// Put alerts and their labels in the store, from files or from TheHive's closed cases
///
/// An alert that is already there only takes its label, so importing twice is harmless.
#[derive(Args)]
pub struct Import {
    /// Alert records or senders' payloads as NDJSON, JSON or CSV, or - for standard input
    #[arg(required_unless_present = "from", conflicts_with = "from")]
    files: Vec<PathBuf>,

    /// Fetch closed cases and alerts from the service that the settings name
    #[arg(long, value_parser = ["thehive"])]
    from: Option<String>,

    /// With --from, how far back to go
    #[arg(long, default_value_t = 90, conflicts_with = "files")]
    days: u16,

    /// Have the server triage the alerts that no person has labelled, instead of keeping them as history
    #[arg(long, conflicts_with = "from")]
    triage: bool,

    #[command(flatten)]
    data: Data,

    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Totals {
    imported: usize,
    already_stored: usize,
    problems: Problems,
}

impl Import {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        if self.from.is_some() { self.fetch_closures(settings) } else { self.read_files(&settings) }
    }

    fn fetch_closures(self, settings: Settings) -> Result<Outcome> {
        let thehive = settings.thehive.as_ref().context("add a [thehive] table to squelch.toml")?;
        let store = self.data.open_or_create(&settings)?;
        let since = store.now() - Duration::from_secs(86_400 * u64::from(self.days));
        let imported = TheHiveSync::new(thehive, store, settings.alerts, settings.server)?.import_closed(since)?;
        if !imported.undecided.is_empty() {
            let statuses = some_of(imported.undecided.iter().map(|(status, count)| format!("{status} ({count})")), 10);
            console::warning(format!("these statuses give no label, unless [alerts.labels] maps them: {statuses}"));
        }
        let (closures, alerts) = (Count(imported.closures, "closure"), Count(imported.alerts, "new alert"));
        self.format.emit(&imported, |out| writeln!(out, "Read {closures}, with {alerts}"))?;
        Ok(Outcome::Done)
    }

    fn read_files(self, settings: &Settings) -> Result<Outcome> {
        let store = self.data.open_or_create(settings)?;
        let (mut totals, mut unknown) = (Totals::default(), UnknownSeverities::default());
        let inputs = squelch_events::read(
            &self.files,
            || |batch| self.parse(batch, settings),
            |(alerts, problems, severities)| {
                unknown.add(severities);
                let new = store.accept(&alerts).map_err(io::Error::other)?.iter().filter(|one| one.is_new).count();
                (totals.imported, totals.already_stored) =
                    (totals.imported + new, totals.already_stored + alerts.len() - new);
                totals.problems.merge(problems);
                Ok(())
            },
        )?;
        console::problems(&totals.problems);
        unknown.warning().into_iter().for_each(console::warning);
        ensure!(inputs.files > 0, "found no alerts that could be read");
        let (new, old) = (Count(totals.imported, "alert"), Count(totals.already_stored, ""));
        self.format.emit(&totals, |out| writeln!(out, "Imported {new}; {old} already stored"))?;
        Ok(Outcome::findings_if(totals.problems.count > 0))
    }

    /// An alert with a part that cannot be understood is reported, and stored without that part.
    fn parse(&self, batch: Batch, settings: &Settings) -> (Vec<NewAlert>, Problems, Vec<String>) {
        let (mut alerts, mut doubts, mut severities) = (Vec::new(), Problems::default(), Vec::new());
        let mut problems = batch.for_each(|source, record| {
            let mut read = read_from_file(record, (&settings.alerts, settings.logs.date_order), &settings.server)?;
            read.report_doubts(source, &mut doubts);
            severities.extend(read.unknown_severity);
            let alert = NewAlert::new(read.alert, read.case, read.analyst)?;
            alerts.push(if self.triage { alert } else { alert.into_history() });
            Ok(())
        });
        problems.merge(doubts);
        (alerts, problems, severities)
    }
}
