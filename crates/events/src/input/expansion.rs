//! Tells a decompression bomb from a log that compresses well.
//!
//! Size cannot: zstd packs one line that repeats 10,000 to 1, and such a log is read in constant memory like any other.
//! A bomb either multiplies, by nesting or by overlapping a zip's members, or holds nothing but filler.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

/// Twice what deflate can reach, so that no one zip or gzip comes near it.
const MAX_RATIO: i64 = 2000;
const FREE_BYTES: i64 = 64 << 20;
const MAX_FILLER_BYTES: usize = 64 << 20;
/// Filler has fewer different bytes than this in its sample.
const FILLER_VARIETY: usize = 6;
const SAMPLE_BYTES: usize = 4096;
/// A run of one byte is passed over this much faster.
const HOLE_DISCOUNT: usize = 64;

/// Shows `watch` what is read. It may change that, or refuse it.
pub(super) fn watched(stream: impl Read, watch: impl FnMut(&mut [u8]) -> io::Result<()>) -> impl Read {
    struct Watched<R, F>(R, F);
    impl<R: Read, F: FnMut(&mut [u8]) -> io::Result<()>> Read for Watched<R, F> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let count = self.0.read(buffer)?;
            self.1(&mut buffer[..count]).map(|()| count)
        }
    }
    Watched(stream, watch)
}

fn bomb(why: String) -> io::Error {
    io::Error::other(format!(
        "{why}, like a decompression bomb, so the rest was not read; if it is a log, unpack it first"
    ))
}

/// How many more bytes the zips and inner layers of one file may give.
pub(super) struct Allowance(Cell<i64>);

impl Allowance {
    pub fn new() -> Allowance {
        Allowance(Cell::new(FREE_BYTES))
    }

    /// Counts bytes of the file itself.
    pub fn earn(&self, bytes: u64) {
        self.0.set(self.0.get().saturating_add((bytes as i64).saturating_mul(MAX_RATIO)));
    }

    pub fn spend(&self, bytes: usize) -> io::Result<()> {
        self.0.set(self.0.get() - bytes as i64);
        match self.0.get() {
            0.. => Ok(()),
            _ => Err(bomb(format!("it unpacks to more than {MAX_RATIO} times its size"))),
        }
    }
}

/// Fails once `text` has gone on too long with only a few different bytes.
pub(super) fn without_filler(text: impl Read) -> impl Read {
    let mut filler = 0;
    watched(text, move |bytes| {
        let mut seen = Vec::with_capacity(FILLER_VARIETY);
        for byte in bytes.iter().take(SAMPLE_BYTES) {
            if !seen.contains(byte) {
                seen.push(*byte);
            }
            if seen.len() == FILLER_VARIETY {
                filler = 0;
                return Ok(());
            }
        }
        filler += if seen.len() == 1 && seen != b"\n" { bytes.len() / HOLE_DISCOUNT } else { bytes.len() };
        if filler > MAX_FILLER_BYTES { Err(bomb("it unpacks to nothing but filler".into())) } else { Ok(()) }
    })
}

/// `log` without the NULs at its start, and their number. `copytruncate` leaves those when the writer keeps its place.
pub(super) fn after_hole(log: impl Read) -> io::Result<(impl Read, u64)> {
    let mut log = BufReader::with_capacity(64 << 10, log);
    let mut skipped = 0;
    loop {
        let piece = log.fill_buf()?;
        let length = piece.len();
        if piece.iter().fold(0, |bits, byte| bits | byte) != 0 {
            let hole = piece.iter().take_while(|&&byte| byte == 0).count();
            log.consume(hole);
            return Ok((log, skipped + hole as u64));
        }
        skipped += length as u64;
        if length == 0 || skipped >= MAX_FILLER_BYTES as u64 * HOLE_DISCOUNT as u64 {
            return Err(io::Error::other("it holds nothing but NUL bytes, or starts with 4 GB of them"));
        }
        log.consume(length);
    }
}
