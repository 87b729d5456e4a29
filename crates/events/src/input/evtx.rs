//! Windows event logs. Their 64 KiB chunks stand alone, so workers decode them side by side.

use std::io::{self, Read};
use std::sync::Arc;

use evtx::{EvtxChunkData, EvtxFileHeader, ParserSettings};

use super::batch::{Content, Visit};
use super::{BATCH_BYTES, Sink};

pub(super) const MAGIC: &[u8] = b"ElfFile\0";
const HEADER_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 65536;

pub(super) fn read(file: &mut dyn Read, sink: &mut Sink) -> io::Result<()> {
    let mut header = [0; HEADER_BYTES];
    file.read_exact(&mut header).map_err(|_| io::Error::other("the EVTX header is cut off"))?;
    let promised = EvtxFileHeader::from_bytes(&header).map_or(0, |header| usize::from(header.chunk_count));
    let mut batch = Chunks(Vec::new());
    let mut position = 1;
    // A log that was copied while open has more chunks than its header says, so read to the end.
    for index in 0.. {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        let read = file.take(CHUNK_BYTES as u64).read_to_end(&mut bytes);
        let length = bytes.len();
        if bytes.iter().any(|&byte| byte != 0) {
            bytes.resize(CHUNK_BYTES, 0);
            let chunk = EvtxChunkData::new(bytes, false).map_err(|error| format!("chunk {index} is damaged: {error}"));
            let records = chunk.as_ref().map_or(0, record_count);
            batch.0.push((position, chunk));
            position += records;
        }
        if length < CHUNK_BYTES || batch.0.len() * CHUNK_BYTES * 2 >= BATCH_BYTES {
            sink.send(Content::Chunks(Chunks(std::mem::take(&mut batch.0))))?;
        }
        read?;
        if length == 0 && index >= promised {
            break;
        } else if length < CHUNK_BYTES {
            return Err(io::Error::other(format!("the file is cut off in chunk {index}")));
        }
    }
    Ok(())
}

fn record_count(chunk: &EvtxChunkData) -> u64 {
    let header = &chunk.header;
    header.last_event_record_number.saturating_sub(header.first_event_record_number).min(CHUNK_BYTES as u64) + 1
}

/// Chunks, each with the position of its first record.
pub(super) struct Chunks(Vec<(u64, Result<EvtxChunkData, String>)>);

impl Chunks {
    pub(super) fn visit(self, visit: Visit) {
        let settings = Arc::new(ParserSettings::new().indent(false));
        for (first, chunk) in self.0 {
            let visited = chunk.and_then(|mut data| {
                let mut chunk = data.parse(settings.clone()).map_err(|error| format!("a chunk is damaged: {error}"))?;
                for (position, record) in (first..).zip(chunk.iter()) {
                    match record.and_then(|record| record.into_json_bytes()) {
                        Ok(json) => visit(position, Ok(&json.data)),
                        Err(error) => visit(position, Err(error.to_string())),
                    }
                }
                Ok(())
            });
            if let Err(message) = visited {
                visit(first, Err(message));
            }
        }
    }
}
