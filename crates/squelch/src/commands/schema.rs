use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use squelch_engine::notes::{Change, Drift, Entry, Notes};
use squelch_records::Count;

use super::Outcome;
use super::inputs::load_rules;
use super::source::Source;
use crate::console::{BOLD, DIM, Format, PLAIN, RED, YELLOW, paint, some_of};
use crate::settings::Settings;
use crate::table::{self, cell, number};

/// Write notes on each log source, and report how the sources have changed since the last time
#[derive(Args)]
pub struct Schema {
    #[command(flatten)]
    source: Source,

    /// The folder of notes
    #[arg(long, short, value_name = "DIR", default_value = "schema")]
    out: PathBuf,

    /// Rules to check against the changes; repeat for more
    #[arg(long, short, value_name = "PATH")]
    rules: Vec<PathBuf>,

    #[arg(long, value_enum, default_value = "table")]
    format: Format,
}

impl Schema {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        let source = self.source.open(&mut settings)?;
        let set = (!self.rules.is_empty()).then(|| load_rules(&self.rules, &settings)).transpose()?.unwrap_or_default();
        let notes =
            Notes::update(&self.out, source.events(), self.source.window(), &set.rules, squelch_forge::markdown::code);
        let (unreadable, notes) = (source.report_unreadable(), notes?);
        self.format.emit(&notes, |out| show(out, &notes, &self.out))?;
        let breaks_rules = notes.drift.iter().any(|drift| !drift.breaks.is_empty());
        Ok(Outcome::findings_if(unreadable || breaks_rules || set.errors().next().is_some()))
    }
}

fn show(out: &mut dyn Write, notes: &Notes, folder: &Path) -> io::Result<()> {
    let source =
        |Entry { logsource, profile }: &Entry| [cell(logsource), number(profile.events), number(profile.fields.len())];
    table::write(out, ["Source", ">Events", ">Fields"], notes.sources.iter().map(source))?;
    if !notes.drift.is_empty() {
        let row = |drift: &Drift| {
            [
                cell(&drift.logsource),
                drift.field.as_ref().map_or((DIM, "the whole source".into()), cell),
                (if drift.change == Change::New { PLAIN } else { YELLOW }, drift.change.to_string()),
                (RED, some_of(drift.breaks.iter().map(|rule| &rule.title), 3)),
            ]
        };
        writeln!(out)?;
        table::write(out, ["Source", "Field", "Change", "Breaks"], notes.drift.iter().map(row))?;
    }
    let (sources, changes) = (Count(notes.sources.len(), "source"), Count(notes.drift.len(), "change"));
    writeln!(out, "\n{}", paint(BOLD, format!("wrote notes on {sources} to {}; {changes}", folder.display())))
}
