use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use clap::{Args, ValueEnum};
use squelch_events::CsvAlerts;
use squelch_records::LabelledBy;
use squelch_store::AlertFilter;

use super::Outcome;
use super::data::Data;
use crate::settings::Settings;

/// Write the store's alerts, with their labels, to standard output
#[derive(Args)]
pub struct Export {
    #[arg(value_parser = ["alerts"])]
    what: String,

    #[command(flatten)]
    data: Data,

    #[arg(long, value_enum, default_value = "ndjson")]
    format: Layout,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Layout {
    /// One alert record a line
    Ndjson,
    /// One list
    Json,
    /// For a spreadsheet, with people's labels only
    Csv,
}

impl Export {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        let store = self.data.open(&settings)?;
        let alerts = store.each_alert(AlertFilter::All).map(|stored| stored.map(|stored| stored.alert));
        let mut out = BufWriter::new(stdout().lock());
        if self.format == Layout::Csv {
            let mut rows = CsvAlerts::new(&mut out)?;
            for alert in alerts {
                let mut alert = alert?;
                // The sheet has no column for the closer, so any label in it is read back as a person's.
                alert.label = alert.label.filter(|_| alert.labelled_by == Some(LabelledBy::Person));
                rows.write(&alert)?;
            }
            rows.finish()?;
        } else {
            let (start, comma, end) = if self.format == Layout::Json { ("[\n", ",", "]\n") } else { ("", "", "") };
            write!(out, "{start}")?;
            for (index, alert) in alerts.enumerate() {
                writeln!(out, "{}{}", if index > 0 { comma } else { "" }, serde_json::to_string(&alert?)?)?;
            }
            write!(out, "{end}")?;
        }
        out.flush()?;
        Ok(Outcome::Done)
    }
}
