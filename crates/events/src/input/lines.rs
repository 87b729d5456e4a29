//! Cuts a stream into batches of whole lines.

use std::io::{self, Read};
use std::mem;
use std::ops::Range;

use crossbeam_channel::{Sender, bounded};
use memchr::memchr_iter;

use super::batch::Content;
use super::{BATCH_BYTES, MAX_RECORD_BYTES, Sink, too_long};

/// More than are ever in use on a few cores.
const SPARE_BUFFERS: usize = 16;

pub(super) struct Lines {
    /// Stale bytes may follow the last line.
    buffer: Vec<u8>,
    ends: Vec<u32>,
    first_number: u64,
    pub(super) span: Range<u64>,
    /// A buffer goes back to the reader, since a new one would have to be cleared.
    spares: Sender<Vec<u8>>,
}

impl Lines {
    /// Each line with its number, and without its line feed.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut start = 0;
        let line = move |&end: &u32| &self.buffer[mem::replace(&mut start, end as usize + 1)..end as usize];
        (self.first_number..).zip(self.ends.iter().map(line))
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        if self.buffer.len() <= 2 * BATCH_BYTES {
            // Without room or a reader it is simply freed.
            let _ = self.spares.try_send(mem::take(&mut self.buffer));
        }
    }
}

/// `position` is where in its file the stream starts.
pub(super) fn read(stream: &mut dyn Read, mut position: u64, sink: &mut Sink) -> io::Result<()> {
    let (spares, returned) = bounded::<Vec<u8>>(SPARE_BUFFERS);
    let (mut buffer, mut filled) = (Vec::new(), 0);
    let (mut first_number, mut is_skipping) = (1, false);
    loop {
        let carried = filled;
        let has_more = fill(stream, &mut buffer, &mut filled);
        position += (filled - carried) as u64;
        let has_ended = !matches!(has_more, Ok(true));
        let mut ends = Vec::from_iter(memchr_iter(b'\n', &buffer[carried..filled]).map(|at| (carried + at) as u32));
        ends.extend(has_ended.then_some(filled as u32));
        if let Some(&last) = ends.last() {
            if mem::take(&mut is_skipping) {
                // What is left of the long line stays as a blank one, so that later lines keep their numbers.
                buffer[..ends[0] as usize].fill(b' ');
            }
            let rest = buffer.get(last as usize + 1..filled).unwrap_or_default();
            let mut next = returned.try_recv().unwrap_or_default();
            next.resize(next.len().max(rest.len()), 0);
            next[..rest.len()].copy_from_slice(rest);
            let span = position - filled as u64..position - rest.len() as u64;
            filled = rest.len();
            let lines =
                Lines { buffer: mem::replace(&mut buffer, next), ends, first_number, span, spares: spares.clone() };
            first_number += lines.ends.len() as u64;
            sink.send(Content::Lines(lines))?;
        } else if is_skipping || filled > MAX_RECORD_BYTES {
            if !mem::replace(&mut is_skipping, true) {
                sink.problem(Some(first_number), too_long())?;
            }
            filled = 0;
        }
        if has_ended {
            return has_more.map(drop);
        }
    }
}

/// Reads up to a batch more. Returns whether the stream may go on.
fn fill(stream: &mut dyn Read, buffer: &mut Vec<u8>, filled: &mut usize) -> io::Result<bool> {
    let end = *filled + BATCH_BYTES;
    while *filled < end {
        if *filled == buffer.len() {
            // In steps, so that a small file clears little.
            buffer.resize(end.min(*filled + (64 << 10)), 0);
        }
        let room = end.min(buffer.len());
        match stream.read(&mut buffer[*filled..room]) {
            Ok(0) => return Ok(false),
            Ok(count) => *filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}
