//! A rule file's text, and edits to it that leave every other byte alone.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use squelch_records::{MAX_FILE_BYTES, check_size, decode};

/// Bytes of a [`RuleFile`]'s text.
pub type Span = Range<usize>;

#[derive(Debug)]
pub struct RuleFile {
    pub path: PathBuf,
    pub text: String,
    pub bytes: Vec<u8>,
}

/// Text to put in place of a span, which is empty for an insertion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Splice {
    pub span: Span,
    pub text: String,
}

impl Splice {
    pub fn insert(at: usize, text: impl Into<String>) -> Splice {
        Splice { span: at..at, text: text.into() }
    }
}

impl RuleFile {
    pub fn new(path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Arc<RuleFile> {
        let bytes = bytes.into();
        Arc::new(RuleFile { path: path.into(), text: decode(&bytes), bytes })
    }

    /// Of a file that is too large it keeps enough to show that, so that one file need not stop a whole folder.
    pub fn read(path: &Path) -> io::Result<Arc<RuleFile>> {
        let mut bytes = Vec::with_capacity(4096);
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map(|_| RuleFile::new(path, bytes))
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    /// Fails if this may be only the start of a file.
    pub fn check_size(&self) -> io::Result<()> {
        check_size(&self.bytes)
    }

    /// The line, from 1, that holds the byte at `offset`.
    pub fn line_of(&self, offset: usize) -> usize {
        memchr::memchr_iter(b'\n', &self.text.as_bytes()[..offset.min(self.text.len())]).count() + 1
    }

    pub fn line_start(&self, offset: usize) -> usize {
        self.text[..offset].rfind('\n').map_or(0, |at| at + 1)
    }

    /// Where the line that holds `offset` ends, before its line break.
    pub fn line_end(&self, offset: usize) -> usize {
        self.text[offset..].find(['\r', '\n']).map_or(self.text.len(), |at| offset + at)
    }

    /// The line break in use at `offset`.
    pub fn line_break(&self, offset: usize) -> &'static str {
        let before = &self.text[..self.line_start(offset)];
        if before.ends_with("\r\n") || self.text[self.line_end(offset)..].starts_with("\r\n") { "\r\n" } else { "\n" }
    }

    /// The file with `splices`, which must not overlap, applied in its own encoding.
    pub fn edited(&self, splices: &[Splice]) -> Arc<RuleFile> {
        let (encoding, bom) = Encoding::for_bom(&self.bytes).unwrap_or((UTF_8, 0));
        let offset_in_bytes = |offset: usize| {
            if encoding != UTF_8 {
                return bom + 2 * self.text[..offset].encode_utf16().count();
            }
            // Each run of bad bytes became one replacement character in the text.
            let (mut in_text, mut in_bytes) = (0, bom);
            for chunk in self.bytes[bom..].utf8_chunks() {
                if offset <= in_text + chunk.valid().len() {
                    break;
                }
                in_text += chunk.valid().len() + char::REPLACEMENT_CHARACTER.len_utf8();
                in_bytes += chunk.valid().len() + chunk.invalid().len();
            }
            in_bytes + offset - in_text
        };
        let mut ordered: Vec<_> = splices.iter().collect();
        ordered.sort_by_key(|splice| splice.span.start);
        let mut bytes = self.bytes.clone();
        let breaks_with_cr = bytes.contains(&b'\r') && !bytes.contains(&b'\n');
        for Splice { span, text } in ordered.into_iter().rev() {
            let text = if breaks_with_cr { text.replace('\n', "\r") } else { text.clone() };
            let encoded: Vec<u8> = match encoding {
                _ if encoding == UTF_8 => text.bytes().collect(),
                _ if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                _ => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            };
            bytes.splice(offset_in_bytes(span.start)..offset_in_bytes(span.end).min(bytes.len()), encoded);
        }
        RuleFile::new(&self.path, bytes)
    }
}
