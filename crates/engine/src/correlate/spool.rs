//! Events that a correlation may need later, kept out of memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};

use serde_json::value::RawValue;
use squelch_records::Source;

/// All writing comes before any reading. The file has no name, and is made on the first write.
#[derive(Default)]
pub(super) struct Spool {
    writer: Option<BufWriter<File>>,
    reader: Option<BufReader<File>>,
    length: u64,
    line: Vec<u8>,
}

impl Spool {
    /// Returns the event's place.
    pub fn write(&mut self, source: &Source, event: &RawValue) -> io::Result<u64> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(BufWriter::with_capacity(1 << 18, tempfile::tempfile()?)),
        };
        self.line.clear();
        serde_json::to_writer(&mut self.line, &(source, event))?;
        self.line.push(b'\n');
        writer.write_all(&self.line)?;
        let place = self.length;
        self.length += self.line.len() as u64;
        Ok(place)
    }

    pub fn read(&mut self, place: u64) -> io::Result<(Source, Box<RawValue>)> {
        if let Some(writer) = self.writer.take() {
            self.reader = Some(BufReader::with_capacity(4096, writer.into_inner()?));
        }
        let reader = self.reader.as_mut().ok_or(io::ErrorKind::NotFound)?;
        reader.seek(SeekFrom::Start(place))?;
        self.line.clear();
        reader.read_until(b'\n', &mut self.line)?;
        Ok(serde_json::from_slice(&self.line)?)
    }
}
