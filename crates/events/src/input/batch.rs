use std::ops::Range;
use std::sync::Arc;

use squelch_records::Source;

use super::{Problem, Problems, csv, evtx, json_text, lines};

/// Some records of one file, not yet parsed.
pub struct Batch {
    pub(super) file: Arc<str>,
    pub(super) content: Content,
}

pub(super) enum Content {
    Lines(lines::Lines),
    Elements(json_text::Elements),
    Rows(csv::Rows),
    Chunks(evtx::Chunks),
    Problem { record: Option<u64>, message: String },
}

/// Takes a record's number and its JSON text, or the reason why there is none.
pub(super) type Visit<'a> = &'a mut dyn FnMut(u64, Result<&[u8], String>);

impl Batch {
    /// The file that the records are from.
    pub fn file(&self) -> &Arc<str> {
        &self.file
    }

    /// The bytes of the unpacked file that these lines are, line feeds included. UTF-16 counts as UTF-8.
    pub fn span(&self) -> Option<Range<u64>> {
        if let Content::Lines(lines) = &self.content { Some(lines.span.clone()) } else { None }
    }

    /// Gives `visit` each line as it stands. Returns the lines that could not be read or that `visit` refused.
    pub fn for_each_line(self, mut visit: impl FnMut(&[u8]) -> Result<(), String>) -> Problems {
        let Content::Lines(lines) = &self.content else { return self.for_each(|_, json| visit(json)) };
        let mut problems = Problems::default();
        for (number, line) in lines.iter() {
            if let Err(message) = visit(line) {
                problems.add(Problem { file: self.file.clone(), record: Some(number), message });
            }
        }
        problems
    }

    /// Gives `visit` each record as JSON text. Returns the records that were broken or that `visit` refused.
    pub fn for_each(self, mut visit: impl FnMut(&Source, &[u8]) -> Result<(), String>) -> Problems {
        let mut problems = Problems::default();
        let mut source = Source { file: self.file, record: 0 };
        let mut record = |number: u64, json: Result<&[u8], String>| {
            source.record = number;
            if let Err(message) = json.and_then(|json| visit(&source, json)) {
                problems.add(Problem { file: source.file.clone(), record: Some(number), message });
            }
        };
        match self.content {
            Content::Lines(lines) => json_text::visit_lines(&lines, &mut record),
            Content::Elements(elements) => elements.visit(&mut record),
            Content::Rows(rows) => rows.visit(&mut record),
            Content::Chunks(chunks) => chunks.visit(&mut record),
            Content::Problem { record, message } => problems.add(Problem { file: source.file, record, message }),
        }
        problems
    }
}
