//! CSV as people save it: any common separator, titles above the header, empty rows.

use std::cmp::Reverse;
use std::io::{self, Read, Write};
use std::mem;
use std::sync::Arc;

use csv::{ByteRecord, ReaderBuilder};

use super::batch::{Content, Visit};
use super::{BATCH_BYTES, MAX_RECORD_BYTES, Sink, too_long};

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
        // A title fills fewer cells than the header, which may leave an index column unnamed.
        let rows_above_header = rows.iter().position(|row| {
            let named = filled(row) + usize::from(row.get(0) == Some(b""));
            filled(row) > 1 && named * 5 >= fullest * 4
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
    let mut reader = reader(dialect.separator, LastByte { text, buffered: Vec::new(), start: 0 });
    let mut row = ByteRecord::new();
    for _ in 0..=dialect.rows_above_header {
        reader.read_byte_record(&mut row)?;
    }
    let header = Arc::new(row.clone());
    let new_batch = || Rows { header: header.clone(), cells: ByteRecord::new(), rows: Vec::new() };
    let mut batch = new_batch();
    let ending = loop {
        reader.get_mut().text.set_limit(MAX_RECORD_BYTES as u64);
        match reader.read_byte_record(&mut row) {
            Ok(true) => {}
            other => break other.map(|_| None),
        }
        let line = first_line(&reader, &row);
        if reader.get_ref().text.limit() == 0 {
            break Ok(Some((line, format!("{}; is a quote left open? The rest of the file was not read", too_long()))));
        }
        if row.as_slice().ends_with(END_MARK) {
            break Ok(Some((line, "a quote is never closed, so the file is cut off or damaged from here on".into())));
        }
        if filled(&row) > 0 && row.as_slice() != &END_MARK[1..] && row != *header {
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

/// Lets a row's first line be counted back from its end. The reader's own start position is no use: it lies
/// before any empty lines, and before the second half of the last row's CRLF.
struct LastByte<R> {
    text: R,
    buffered: Vec<u8>,
    start: u64,
}

impl<R: Read> Read for LastByte<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.start += self.buffered.len() as u64;
        buffer[..count].clone_into(&mut self.buffered);
        Ok(count)
    }
}

fn first_line<R: Read>(reader: &csv::Reader<LastByte<R>>, row: &ByteRecord) -> u64 {
    let (end, text) = (reader.position(), reader.get_ref());
    let last_byte = (end.byte() - text.start).checked_sub(1).and_then(|at| text.buffered.get(at as usize));
    end.line() - u64::from(last_byte == Some(&b'\n')) - memchr::memchr_iter(b'\n', row.as_slice()).count() as u64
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
                        write_string(&mut json, cell);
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
    write_string(&mut key, name);
    key.push(b':');
    key
}

fn write_string(json: &mut impl Write, cell: &[u8]) {
    let text = str::from_utf8(cell).map_or_else(|_| String::from_utf8_lossy(cell), Into::into);
    serde_json::to_writer(json, &text).expect("writing to memory cannot fail");
}
