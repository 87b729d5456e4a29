//! Finds where JSON records begin and end, without parsing them: one a line, or the objects of a larger text.

use std::io::{self, Read};
use std::mem;

use memchr::{memchr, memchr2};

use super::batch::{Content, Visit};
use super::lines::Lines;
use super::{BATCH_BYTES, BOM, MAX_RECORD_BYTES, Sink, too_long};
use crate::json::escapes_next;

#[derive(Clone, Copy)]
pub(super) enum Layout {
    Lines,
    /// Arrays, CloudTrail's `Records`, and objects that are indented or run together.
    Document,
}

/// How the JSON that starts with `head` is laid out, if it is JSON.
pub(super) fn layout(head: &[u8]) -> Option<Layout> {
    let head = head.trim_ascii_start();
    if head.is_empty() || opens_list(head) {
        return Some(Layout::Document);
    }
    // The first line alone is not enough: it may be cut off, or a banner.
    let lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
    let is_record = |line: &[u8]| {
        line.starts_with(b"{") && !line.starts_with(b"{\"\"") && line.ends_with(b"}") && line.contains(&b':')
    };
    let whole_lines = memchr(b'\n', head).is_some();
    if whole_lines && lines.clone().next() != Some(b"{") && lines.take(5).any(is_record) {
        return Some(Layout::Lines);
    }
    head.starts_with(b"{").then_some(Layout::Document)
}

/// Whether `text` starts a list of records rather than one record.
fn opens_list(text: &[u8]) -> bool {
    let is_array = |rest: &[u8]| matches!(rest.trim_ascii_start().first(), None | Some(b'{' | b']'));
    text.strip_prefix(b"[").is_some_and(is_array) || after_records_key(text).is_some_and(|rest| rest.starts_with(b"["))
}

fn after_records_key(text: &[u8]) -> Option<&[u8]> {
    [&b"{"[..], b"\"Records\"", b":"]
        .into_iter()
        .try_fold(text, |rest, token| Some(rest.strip_prefix(token)?.trim_ascii_start()))
}

pub(super) fn visit_lines(lines: &Lines, visit: Visit) {
    let run_together = memchr::memmem::Finder::new(b"}{\"");
    for (number, line) in lines.iter() {
        // Joined files leave a byte order mark in the middle, and DOS tools an end-of-file mark.
        let line = line.strip_prefix(BOM).unwrap_or(line).trim_ascii();
        if (opens_list(line) && line != b"[") || run_together.find(line).is_some() {
            let mut splitter = Splitter::default();
            splitter.feed(line);
            splitter.finish();
            splitter.take().visit(&mut |_, json| visit(number, json));
        } else if !matches!(line, b"" | b"\x1a") {
            visit(number, Ok(line.strip_suffix(b",").unwrap_or(line)));
        }
    }
}

pub(super) fn read_document(stream: &mut dyn Read, sink: &mut Sink) -> io::Result<()> {
    let mut splitter = Splitter::default();
    let mut piece = Vec::with_capacity(BATCH_BYTES);
    loop {
        piece.clear();
        let read = stream.take(BATCH_BYTES as u64).read_to_end(&mut piece);
        let ended = !matches!(read, Ok(BATCH_BYTES));
        splitter.feed(&piece);
        if ended {
            splitter.finish();
        }
        sink.send(Content::Elements(splitter.take()))?;
        if ended {
            return read.map(drop);
        }
    }
}

/// Records cut out of a document.
#[derive(Default)]
pub(super) struct Elements {
    text: Vec<u8>,
    /// Where each record ends in `text`, or why it is not there.
    ends: Vec<Result<usize, String>>,
    earlier: u64,
}

impl Elements {
    pub(super) fn visit(self, visit: Visit) {
        let mut start = 0;
        for (position, end) in (self.earlier + 1..).zip(self.ends) {
            visit(position, end.map(|end| &self.text[mem::replace(&mut start, end)..end]));
        }
    }
}

/// Cuts objects out of a stream by counting brackets, and drops the space between their tokens.
///
/// A damaged record must not take the later ones with it. So a line break ends a string, which JSON forbids
/// inside one, and a `{` that starts a line no further in than the open record did starts a new record.
#[derive(Default)]
struct Splitter {
    done: Elements,
    record: Vec<u8>,
    depth: usize,
    /// Lists and wrappers that are open around the records.
    outer_depth: usize,
    in_string: bool,
    escaped: bool,
    in_stray_text: bool,
    too_long: bool,
    lines_before: u64,
    /// The indentation so far, while the line has had nothing else.
    indent: Option<usize>,
    record_indent: usize,
    record_line: u64,
}

impl Splitter {
    fn feed(&mut self, mut text: &[u8]) {
        while let Some((&byte, rest)) = text.split_first() {
            if self.in_string && byte != b'\n' {
                text = self.string(text);
                continue;
            }
            text = rest;
            match byte {
                b'\n' => {
                    if self.in_string {
                        self.record.push(byte);
                    }
                    (self.in_string, self.escaped, self.indent) = (false, false, Some(0));
                    self.lines_before += 1;
                }
                b' ' | b'\t' | b'\r' => self.indent = self.indent.map(|indent| indent + 1),
                _ => self.token(byte),
            }
        }
        if self.record.len() > MAX_RECORD_BYTES {
            self.record.clear();
            self.too_long = true;
        }
    }

    /// Copies the next stretch of a string and returns what follows it.
    fn string<'a>(&mut self, text: &'a [u8]) -> &'a [u8] {
        let mut end = 1;
        if !mem::take(&mut self.escaped) {
            end = memchr2(b'"', b'\n', text).unwrap_or(text.len());
            let escapes = escapes_next(&text[..end]);
            match text.get(end) {
                Some(b'"') => (end, self.in_string) = (end + 1, escapes),
                _ => self.escaped = escapes,
            }
        }
        self.record.extend_from_slice(&text[..end]);
        &text[end..]
    }

    fn token(&mut self, byte: u8) {
        let indent = self.indent.take();
        // Unindented arrays of objects also put `{` at the margin, but only where a value is due.
        let value_is_due =
            self.depth > 1 && matches!(self.record.last(), Some(b'[' | b',')) || self.record.ends_with(b":");
        if byte == b'{' && self.depth > 0 && !value_is_due && indent.is_some_and(|indent| indent <= self.record_indent)
        {
            self.fail("is never closed");
        }
        if self.depth == 0 {
            return self.between_records(byte, indent);
        }
        self.record.push(byte);
        match byte {
            b'"' => self.in_string = true,
            b'[' if self.record == b"{\"Records\":[" => {
                self.record.clear();
                (self.depth, self.outer_depth) = (0, self.outer_depth + 2);
            }
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        match (self.depth, byte) {
            (0, b'}' | b']') if self.too_long => self.fail(&format!("was passed over: {}", too_long())),
            (0, b'}' | b']') => {
                self.done.text.append(&mut self.record);
                self.done.ends.push(Ok(self.done.text.len()));
            }
            _ => {}
        }
    }

    fn between_records(&mut self, byte: u8, indent: Option<usize>) {
        match byte {
            b'{' => {
                self.record.push(byte);
                (self.depth, self.in_stray_text) = (1, false);
                (self.record_indent, self.record_line) = (indent.unwrap_or(0), self.lines_before + 1);
            }
            b'[' => self.outer_depth += 1,
            b']' | b'}' => self.outer_depth = self.outer_depth.saturating_sub(1),
            b',' | 0x1a => {}
            _ if BOM.contains(&byte) || mem::replace(&mut self.in_stray_text, true) => {}
            _ => self.done.ends.push(Err(format!("line {} has text that is not a JSON object", self.lines_before + 1))),
        }
    }

    fn fail(&mut self, fault: &str) {
        self.done.ends.push(Err(format!("the record that starts on line {} {fault}", self.record_line)));
        self.record.clear();
        (self.depth, self.too_long) = (0, false);
    }

    fn finish(&mut self) {
        if self.depth > 0 {
            self.fail("is cut off");
        } else if self.outer_depth > 0 {
            self.done.ends.push(Err("the list is cut off before its closing bracket".into()));
        }
    }

    fn take(&mut self) -> Elements {
        let earlier = self.done.earlier + self.done.ends.len() as u64;
        mem::replace(&mut self.done, Elements { earlier, ..Elements::default() })
    }
}
