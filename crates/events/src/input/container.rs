//! Folders, archives and compression, peeled off until a log format shows. Content decides, not the name.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use walkdir::WalkDir;

use super::expansion::{Allowance, after_hole, watched, without_filler};
use super::{BOM, Batch, Inputs, Sink, Wanted, csv, evtx, foreign, json_text, lines};

/// Layers of compression and archives. The limit stops an archive that contains itself.
const MAX_LAYERS: usize = 4;
/// How much of a file is looked at to tell its format.
const HEAD_BYTES: usize = 256 << 10;
/// 128 MB, which is what `zstd -d` takes unasked.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;
/// The most of a zip that is copied to a temporary file.
const MAX_SPOOL_BYTES: u64 = 4 << 30;
/// Between two members of a tar. Its library holds a name of any length in memory.
const MAX_TAR_HEADER_BYTES: usize = 4 << 20;
const TAR_BLOCK_BYTES: usize = 512;
/// What opening a member is counted as, so that empty ones cannot be multiplied without end.
const MEMBER_BYTES: usize = 4096;

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

pub(super) fn read_paths(paths: &[PathBuf], wanted: Wanted, send: &mut dyn FnMut(Batch) -> bool) -> Inputs {
    let mut walk = Walk { send, wanted, inputs: Inputs::default() };
    // An error here only says that no more batches are wanted.
    let _ = paths.iter().try_for_each(|path| walk.path(path));
    walk.inputs
}

struct Walk<'a> {
    send: &'a mut dyn FnMut(Batch) -> bool,
    wanted: Wanted,
    inputs: Inputs,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    name: &'a str,
    /// Whether the user named it, rather than a folder or archive that holds it.
    named: bool,
    layers: usize,
    allowance: &'a Allowance,
}

impl<'a> Entry<'a> {
    fn outermost(name: &'a str, named: bool, allowance: &'a Allowance) -> Self {
        Entry { name, named, layers: 0, allowance }
    }

    fn must_be_a_log(self) -> bool {
        self.named || has_log_extension(self.name)
    }

    /// The bytes that a decoder takes.
    fn packed(self, stream: impl Read) -> impl Read {
        watched(stream, move |bytes| {
            self.allowance.earn(if self.layers == 0 { bytes.len() as u64 } else { 0 });
            Ok(())
        })
    }

    /// The bytes that it gives. Those of an outermost gzip or zstd are bounded by its format.
    fn unpacked(self, stream: impl Read) -> impl Read {
        watched(stream, move |bytes| if self.layers == 0 { Ok(()) } else { self.allowance.spend(bytes.len()) })
    }
}

impl Walk<'_> {
    fn path(&mut self, path: &Path) -> io::Result<()> {
        if path == Path::new("-") {
            let read = self.stream(&mut io::stdin().lock(), Entry::outermost("-", true, &Allowance::new()));
            return self.report("-", read);
        }
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in
            entries.filter_entry(|entry| entry.depth() == 0 || !is_hidden(&entry.file_name().to_string_lossy()))
        {
            match entry {
                Ok(entry) if entry.file_type().is_file() || (entry.depth() == 0 && !entry.path().is_dir()) => {
                    let name = entry.path().to_string_lossy();
                    let read = self.file(entry.path(), Entry::outermost(&name, entry.depth() == 0, &Allowance::new()));
                    self.report(&name, read)?;
                }
                Ok(_) => {}
                Err(error) => self.sink(&error.path().unwrap_or(path).to_string_lossy()).problem(None, &error)?,
            }
        }
        Ok(())
    }

    fn sink(&mut self, name: &str) -> Sink<'_> {
        Sink { file: name.into(), send: self.send }
    }

    fn report(&mut self, name: &str, read: io::Result<()>) -> io::Result<()> {
        read.or_else(|error| self.sink(name).problem(None, error))
    }

    fn file(&mut self, path: &Path, entry: Entry) -> io::Result<()> {
        let mut file = File::open(path)?;
        let (magic, rest) = peek(&mut file, ZIP_MAGIC.len());
        if magic == ZIP_MAGIC && path.is_file() {
            drop(rest);
            entry.allowance.earn(file.metadata()?.len());
            return self.zip(file, entry);
        }
        self.stream(&mut Cursor::new(magic).chain(rest), entry)
    }

    fn stream(&mut self, stream: &mut dyn Read, entry: Entry) -> io::Result<()> {
        if entry.layers > MAX_LAYERS {
            return Err(io::Error::other(format!("more than {MAX_LAYERS} layers of compression")));
        }
        let inner = Entry { layers: entry.layers + 1, ..entry };
        let (magic, rest) = peek(stream, TAR_BLOCK_BYTES);
        let mut stream = magic.as_slice().chain(rest);
        match magic.as_slice() {
            [0x1f, 0x8b, ..] => self.stream(&mut entry.unpacked(MultiGzDecoder::new(entry.packed(stream))), inner),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let mut decoder = zstd::Decoder::new(entry.packed(stream))?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                self.stream(&mut entry.unpacked(decoder), inner).map_err(explain_window)
            }
            magic if magic.starts_with(ZIP_MAGIC) => {
                // A zip's index is at its end, so it cannot be read as a stream.
                let mut spool = tempfile::tempfile()?;
                if io::copy(&mut entry.packed(stream).take(MAX_SPOOL_BYTES), &mut spool)? == MAX_SPOOL_BYTES {
                    return Err(io::Error::other("a zip over 4 GB must be named as a file of its own"));
                }
                self.zip(spool, entry)
            }
            magic if magic.starts_with(evtx::MAGIC) => {
                self.inputs.files += 1;
                evtx::read(&mut stream, &mut self.sink(entry.name))
            }
            magic if is_tar(magic) => self.tar(&mut entry.packed(stream), entry),
            [0, 0, ..] if entry.must_be_a_log() => {
                after_hole(stream).and_then(|(mut log, hole)| self.text(&mut log, hole, entry))
            }
            magic => self.text(&mut stream, if magic.starts_with(BOM) { BOM.len() as u64 } else { 0 }, entry),
        }
    }

    fn zip(&mut self, file: impl Read + Seek, entry: Entry) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(io::BufReader::new(file))?;
        if entry.named && ["xl/workbook.xml", "content.xml"].iter().any(|name| archive.index_for_name(name).is_some()) {
            return Err(io::Error::other(foreign::WORKBOOK));
        }
        for index in 0..archive.len() {
            let name = archive.name_for_index(index).transpose()?.unwrap_or_default().into_owned();
            let spend = |bytes: &mut [u8]| entry.allowance.spend(bytes.len());
            let mut content = archive.by_index(index).map(|content| watched(content, spend));
            self.member(&name, content.as_mut().map_err(|error| io::Error::other(error.to_string())), entry)?;
        }
        Ok(())
    }

    fn tar(&mut self, stream: &mut dyn Read, entry: Entry) -> io::Result<()> {
        let header_bytes = Cell::new(Some(0));
        let mut archive = tar::Archive::new(watched(stream, |bytes| {
            header_bytes.set(header_bytes.get().map(|count| count + bytes.len()));
            match header_bytes.get() > Some(MAX_TAR_HEADER_BYTES) {
                true => Err(io::Error::other("a header of the tar is longer than the limit of 4 MB")),
                false => Ok(()),
            }
        }));
        // Archives may have been joined, and a compressed one has its checksum after the padding.
        archive.set_ignore_zeros(true);
        for content in archive.entries()? {
            let mut content = content?;
            header_bytes.set(None);
            let name = String::from_utf8_lossy(&content.path_bytes()).into_owned();
            let kind = content.header().entry_type();
            if kind.is_gnu_sparse() {
                return Err(io::Error::other(format!("{name} is stored as a sparse file; unpack the tar first")));
            }
            let size = content.size();
            let mut content = (&mut content).take(size);
            if kind.is_file() {
                self.member(name.trim_start_matches("./"), Ok(&mut content), entry)?;
            }
            io::copy(&mut content, &mut io::sink())?;
            if content.limit() > 0 {
                return Err(io::Error::other(format!("the tar is cut off in {name}")));
            }
            header_bytes.set(Some(0));
        }
        Ok(())
    }

    /// A member that cannot be read costs only itself, unless it shows the archive to be a bomb.
    fn member(&mut self, name: &str, content: io::Result<&mut impl Read>, archive: Entry) -> io::Result<()> {
        if name.ends_with('/') || name.split('/').any(is_hidden) {
            return Ok(());
        }
        let name = format!("{}/{name}", archive.name);
        let entry = Entry { name: &name, named: false, layers: archive.layers + 1, ..archive };
        let read = content.and_then(|content| self.stream(content, entry));
        archive.allowance.spend(MEMBER_BYTES)?;
        self.report(&name, read)
    }

    /// `start` is where in the file its first line is.
    fn text(&mut self, stream: &mut dyn Read, start: u64, entry: Entry) -> io::Result<()> {
        let mut decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream);
        let (mut head, mut rest) = peek(&mut decoded, HEAD_BYTES);
        let must_be_a_log = entry.must_be_a_log();
        if let Some(advice) = foreign::advice(&head).filter(|_| must_be_a_log) {
            return Err(io::Error::other(advice));
        }
        if entry.layers > 0 {
            rest = Box::new(without_filler(rest));
        }
        let json = json_text::layout(&head);
        // JSON needs no line breaks, and may have a raw CR in a value.
        if breaks_with_cr(&head) && (json.is_none() || self.wanted == Wanted::Lines) {
            cr_to_lf(&mut head)?;
            rest = Box::new(watched(rest, cr_to_lf));
        }
        let mut text = head.as_slice().chain(rest);
        let is_spread = matches!(head.trim_ascii_start(), [b'[', ..] | [b'{', b'\r' | b'\n', ..]);
        let layout = match (self.wanted, json) {
            (Wanted::Records, _) => json,
            (Wanted::Lines, Some(json_text::Layout::Document)) if is_spread => json,
            (Wanted::Lines, _) => (must_be_a_log || !head.contains(&0)).then_some(json_text::Layout::Lines),
        };
        if let Some(layout) = layout {
            self.inputs.files += 1;
            match layout {
                json_text::Layout::Lines => lines::read(&mut text, start, &mut self.sink(entry.name)),
                json_text::Layout::Document => json_text::read_document(&mut text, &mut self.sink(entry.name)),
            }
        } else if !must_be_a_log {
            self.inputs.skipped_files.push(entry.name.to_owned());
            Ok(())
        } else if let Some(dialect) = csv::dialect(&head) {
            self.inputs.files += 1;
            csv::read(dialect, &mut text, &mut self.sink(entry.name))
        } else {
            Err(io::Error::other("not JSON, CSV with a header row, or EVTX"))
        }
    }
}

/// The first `count` bytes and the rest. If reading fails, what came before is kept and the rest repeats the error.
fn peek<'a>(stream: &'a mut dyn Read, count: usize) -> (Vec<u8>, Box<dyn Read + 'a>) {
    struct Failed(io::Error);
    impl Read for Failed {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::new(self.0.kind(), self.0.to_string()))
        }
    }
    let mut head = Vec::with_capacity(count);
    match stream.take(count as u64).read_to_end(&mut head) {
        Ok(_) => (head, Box::new(stream)),
        Err(error) => (head, Box::new(Failed(error))),
    }
}

/// Text from an attacker may have the word at that place, but not the NUL as well.
fn is_tar(block: &[u8]) -> bool {
    matches!(block.get(257..265), Some(b"ustar\x0000" | b"ustar  \0"))
}

fn explain_window(error: io::Error) -> io::Error {
    match error.to_string().contains("too much memory") {
        true => io::Error::other("its zstd window is over the limit of 128 MB; pipe it through `zstd -dc --long=31`"),
        false => error,
    }
}

fn breaks_with_cr(head: &[u8]) -> bool {
    let head = head.trim_ascii_end();
    !head.contains(&b'\n') && head.contains(&b'\r')
}

fn cr_to_lf(text: &mut [u8]) -> io::Result<()> {
    text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    Ok(())
}

fn is_hidden(name: &str) -> bool {
    name == "__MACOSX" || (name.starts_with('.') && !matches!(name, "." | ".."))
}

/// Looks at every extension, because compression and rotation add theirs: `day.csv.1.gz`.
fn has_log_extension(name: &str) -> bool {
    let file_name = name.rsplit(['/', '\\']).next().unwrap_or(name).to_ascii_lowercase();
    file_name
        .split('.')
        .skip(1)
        .any(|extension| matches!(extension, "json" | "ndjson" | "jsonl" | "csv" | "tsv" | "evtx" | "log"))
}
