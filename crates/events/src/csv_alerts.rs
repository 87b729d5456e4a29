//! Alerts as CSV that is safe to open in a spreadsheet, and that can be labelled there and read back.

use std::io::{self, Write};

use squelch_records::{Alert, Entities};

/// A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

pub struct CsvAlerts<W: Write>(csv::Writer<W>);

impl<W: Write> CsvAlerts<W> {
    pub fn new(out: W) -> io::Result<Self> {
        // Quoting everything keeps a cell whole where the spreadsheet splits on another separator.
        let mut rows = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(out);
        let (before, after) = (
            ["id", "time", "rule", "title", "author", "severity"],
            ["file", "record", "label", "note", "event", "events"],
        );
        rows.write_record(before.into_iter().chain(Entities::KINDS).chain(after)).map_err(unwrap_io)?;
        Ok(CsvAlerts(rows))
    }

    pub fn write(&mut self, alert: &Alert) -> io::Result<()> {
        let mut cells = vec![
            alert.id.clone(),
            alert.time.map(|time| time.to_string()),
            Some(alert.rule.clone()),
            alert.title.clone(),
            alert.author.clone(),
            alert.severity.map(|severity| severity.name().to_owned()),
        ];
        for (_, values) in alert.entities.iter() {
            cells.push(if values.len() > 1 { Some(serde_json::to_string(values)?) } else { values.first().cloned() });
        }
        cells.extend([
            alert.source.as_ref().map(|source| source.file.to_string()),
            alert.source.as_ref().map(|source| source.record.to_string()),
            serde_json::to_value(alert.label)?.as_str().map(str::to_owned),
            alert.note.clone(),
            alert.event.as_ref().map(|event| event.get().to_owned()),
            (!alert.events.is_empty()).then(|| serde_json::to_string(&alert.events)).transpose()?,
        ]);
        let defuse = |cell: String| {
            if cell.trim_start_matches([' ', '\n']).starts_with(FORMULA_STARTS) { format!("'{cell}") } else { cell }
        };
        self.0.write_record(cells.into_iter().map(Option::unwrap_or_default).map(defuse)).map_err(unwrap_io)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A cell's text without the apostrophe that kept it from running.
pub(crate) fn as_written(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS)).unwrap_or(cell)
}

/// Keeps the kind of the error, by which a closed pipe is told from a failure.
fn unwrap_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
