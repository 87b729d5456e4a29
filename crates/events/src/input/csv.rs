//! CSV as people save it: any common separator, titles above the header, empty rows.

use std::cmp::Reverse;
use std::io::{self, Read};
use std::mem;
use std::sync::Arc;

use csv::{ByteRecord, ReaderBuilder};
use memchr::memchr_iter;

use super::batch::{Content, Visit};
use super::{BATCH_BYTES, MAX_RECORD_BYTES, Sink, too_long};
use crate::json::{lossy, write_string};

/// Read after the file. The CSV reader accepts a quote that is never closed; this shows up inside that cell.
const END_MARK: &[u8] = b"\n\0end\0";

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    separator: u8,
    rows_above_header: usize,
}

fn reader<R: Read>(separator: u8, text: R) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(text)
}

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

/// The separator under which the most rows line up below a plausible header.
pub(super) fn dialect(head: &[u8]) -> Option<Dialect> {
    let fit = |separator: u8| {
        let rows: Vec<_> = reader(separator, head).into_byte_records().take(50).flatten().collect();
        let as_wide_as = |row: &ByteRecord| rows.iter().filter(|other| other.len() == row.len()).count();
        let usual = rows.iter().filter(|row| filled(row) > 1).max_by_key(|row| (as_wide_as(row), row.len()))?;
        let fullest = rows.iter().filter(|row| row.len() == usual.len()).map(filled).max()?;
        let is_filled = |row: &ByteRecord, column| row.get(column).is_some_and(|cell| !cell.trim_ascii().is_empty());
        let is_in_use = |&column: &usize| rows.iter().filter(|row| is_filled(row, column)).count() * 2 > rows.len();
        let in_use: Vec<_> = (1..usual.len()).filter(is_in_use).collect();
        // A title fills fewer cells than the header, which may leave an index or a column of remarks unnamed.
        let rows_above_header = rows.iter().position(|row| {
            let named = filled(row) + usize::from(row.get(0) == Some(b""));
            let names_all_in_use =
                named * 2 >= fullest && row.len() == usual.len() && in_use.iter().all(|&column| is_filled(row, column));
            filled(row) > 1 && (named * 5 >= fullest * 4 || names_all_in_use)
        })?;
        let header = &rows[rows_above_header];
        let is_name = |cell: &[u8]| {
            cell.len() <= 128 && !cell.trim_ascii().iter().skip(1).rev().skip(1).any(|&b| b == b'"' || b == 0)
        };
        let score = (as_wide_as(header), Reverse(rows_above_header), header.len());
        header.iter().all(is_name).then_some((score, Dialect { separator, rows_above_header }))
    };
    b"|\t;,".iter().copied().filter_map(fit).max_by_key(|(score, _)| *score).map(|(_, dialect)| dialect)
}

pub(super) fn read(dialect: Dialect, text: &mut dyn Read, sink: &mut Sink) -> io::Result<()> {
    let text = text.chain(END_MARK).take(MAX_RECORD_BYTES as u64);
    let mut reader = reader(dialect.separator, Recorder { text, kept: Vec::new(), kept_from: 0, row_from: 0 });
    let mut row = ByteRecord::new();
    for _ in 0..=dialect.rows_above_header {
        reader.read_byte_record(&mut row)?;
    }
    reader.get_mut().row_from = reader.position().byte();
    let header = Arc::new(row.clone());
    let new_batch = || Rows { header: header.clone(), cells: ByteRecord::new(), rows: Vec::new() };
    let mut batch = new_batch();
    let ending = loop {
        reader.get_mut().text.set_limit(MAX_RECORD_BYTES as u64);
        match reader.read_byte_record(&mut row) {
            Ok(true) => {}
            other => break other.map(|_| None),
        }
        let end = reader.position().clone();
        let (text, line) = reader.get_mut().row(&end);
        let has_run_away = has_runaway_quote(text, dialect.separator);
        if reader.get_ref().text.limit() == 0 {
            break Ok(Some((line, format!("{}; is a quote left open? The rest of the file was not read", too_long()))));
        }
        if row.as_slice().ends_with(END_MARK) {
            break Ok(Some((line, "a quote is never closed, so the file is cut off or damaged from here on".into())));
        }
        if has_run_away {
            sink.send(Content::Rows(mem::replace(&mut batch, new_batch())))?;
            sink.problem(
                Some(line),
                "a quote is not closed on this line, so the rows up to the next quote were not read",
            )?;
        } else if filled(&row) > 0 && row.as_slice() != &END_MARK[1..] && row != *header {
            batch.cells.extend(&row);
            batch.rows.push((line, row.len()));
        }
        if batch.cells.as_slice().len() + batch.cells.len() * 8 > BATCH_BYTES {
            sink.send(Content::Rows(mem::replace(&mut batch, new_batch())))?;
        }
    };
    sink.send(Content::Rows(batch))?;
    ending?.map_or(Ok(()), |(line, message)| sink.problem(Some(line), message))
}

/// Keeps the text of the row being read, for what the CSV reader does not tell.
struct Recorder<R> {
    text: R,
    kept: Vec<u8>,
    /// The offsets in the file of `kept` and of the row.
    kept_from: u64,
    row_from: u64,
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.kept.drain(..(self.row_from - mem::replace(&mut self.kept_from, self.row_from)) as usize);
        self.kept.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

impl<R> Recorder<R> {
    /// The row that ends at `end`, without the line breaks before it, and its first line.
    fn row(&mut self, end: &csv::Position) -> (&[u8], u64) {
        let start = mem::replace(&mut self.row_from, end.byte());
        let text = &self.kept[(start - self.kept_from) as usize..(end.byte() - self.kept_from) as usize];
        let text = &text[text.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()..];
        (text, end.line() - memchr_iter(b'\n', text).count() as u64)
    }
}

/// Whether a quoted cell runs over a line break and has text after its closing quote. The CSV reader accepts
/// that, and so a stray quote would silently swallow the rows up to the next one.
fn has_runaway_quote(row: &[u8], separator: u8) -> bool {
    let mut quotes = memchr_iter(b'"', row).peekable();
    while let Some(open) = quotes.find(|&at| at == 0 || row[at - 1] == separator) {
        while let Some(close) = quotes.next() {
            if quotes.next_if_eq(&(close + 1)).is_none() {
                let is_followed = row.get(close + 1).is_some_and(|next| ![separator, b'\r', b'\n'].contains(next));
                if is_followed && row[open..close].contains(&b'\n') {
                    return true;
                }
                break;
            }
        }
    }
    false
}

/// Rows with their cells end to end.
pub(super) struct Rows {
    header: Arc<ByteRecord>,
    cells: ByteRecord,
    /// Each row's line and width.
    rows: Vec<(u64, usize)>,
}

impl Rows {
    /// An empty cell is a missing field: an export has a column for every field of every kind of event.
    pub(super) fn visit(self, visit: Visit) {
        let keys: Vec<_> = self.header.iter().map(|name| json_key(without_padding(name))).collect();
        let named = self.header.len() - self.header.iter().rev().take_while(|name| name.is_empty()).count();
        let is_spaced = self.header.iter().skip(1).all(|name| name.starts_with(b" "));
        let mut cells = self.cells.iter().map(|cell| if is_spaced { without_padding(cell) } else { cell });
        let mut json = Vec::new();
        for (line, width) in self.rows {
            let mut fits = width >= named;
            json.clear();
            json.push(b'{');
            for (column, cell) in cells.by_ref().take(width).enumerate().filter(|(_, cell)| !cell.is_empty()) {
                match keys.get(column) {
                    Some(key) => {
                        json.extend_from_slice(&key[usize::from(json.len() == 1)..]);
                        write_string(&mut json, &lossy(cell));
                    }
                    None => fits = false,
                }
            }
            json.push(b'}');
            if !fits {
                visit(line, Err(format!("the row has {width} cells and the header has {named}")));
            }
            // The cells of a short row are still under their own headings; those of a long row may not be.
            if fits || (2..named).contains(&width) {
                visit(line, Ok(&json));
            }
        }
    }
}

/// Where a space follows each separator, the CSV reader leaves it in the cell, and with it any quotes.
fn without_padding(cell: &[u8]) -> &[u8] {
    match cell {
        [b' ', b'"', inner @ .., b'"'] if !inner.contains(&b'"') => inner,
        _ => cell.trim_ascii(),
    }
}

fn json_key(name: &[u8]) -> Vec<u8> {
    let mut key = vec![b','];
    write_string(&mut key, &lossy(name));
    key.push(b':');
    key
}
