//! Log files into the store, each line once.
//!
//! A file is known by its log and its first line, which stay the same when it is rotated or compressed. The store
//! keeps how far each has been read, and moves that mark in the transaction that adds the requests. So restarts,
//! rotation, a second process and a repeated import neither lose a line nor count one twice.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use squelch_events::{Batch, Problems};
use squelch_records::digest;
use squelch_store::Advance;

use crate::parse::{clean, is_remark};
use crate::{Receipt, Result, Site, about};

/// The most that one step reads, which keeps the writer's turn short.
const STEP_BYTES: u64 = 1 << 20;
const HEAD_BYTES: u64 = 64 << 10;

/// The name of the mark of the file at `log`, or rotated from it, that starts with `head`. None until it has a whole
/// line. The logs of two sites can start alike, as when a monitor visits both.
fn mark_of(log: &Path, head: &[u8]) -> Option<String> {
    let lines = head.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let first = lines.map(clean).find(|line| !line.is_empty() && !is_remark(line))?;
    let name = log.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c));
    let folder = folder_of(log).canonicalize().unwrap_or_default();
    Some(format!("traffic.read.{}", digest([&*folder.to_string_lossy(), name, &first])))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The mark of the file at `path`, if it exists and has one.
fn identify(log: &Path, path: &Path) -> io::Result<Option<(String, File)>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut head = Vec::new();
    (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
    // A first line that is longer is known by its start.
    head.extend((head.len() as u64 == HEAD_BYTES).then_some(b'\n'));
    Ok(mark_of(log, &head).map(|mark| (mark, file)))
}

/// The file beside `path`, such as `access.log.1`, that has this mark.
fn rotated(path: &Path, mark: &str) -> Option<File> {
    let stem = path.file_stem()?.as_encoded_bytes();
    let folder = folder_of(path);
    let names =
        folder.read_dir().ok()?.flatten().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(stem));
    let files = names.map(|entry| entry.path()).filter(|path| path.is_file());
    files.filter_map(|file| identify(path, &file).ok()?).find(|(own, _)| own == mark).map(|(_, file)| file)
}

impl Site {
    /// Takes some of the lines that `path` has gained. Returns None if there were none.
    pub fn follow(&self, path: &Path) -> Result<Option<Receipt>> {
        let following = format!("traffic.follows.{}", path.display());
        let (current, last) = (identify(path, path).map_err(|error| about(path, error))?, self.store.mark(&following)?);
        let is_same = current.as_ref().map(|(mark, _)| mark) == last.as_ref();
        // A server writes to the old file until it is told to open the new one.
        if let Some(last) = last.filter(|_| !is_same)
            && let Some(file) = rotated(path, &last)
            && let Some(receipt) = self.read_on(path, &last, file)?
        {
            return Ok(Some(receipt));
        }
        let Some((mark, file)) = current else {
            return if is_same { path.metadata().map(|_| None).map_err(|error| about(path, error)) } else { Ok(None) };
        };
        if !is_same {
            self.store.set_mark(&following, &mark)?;
        }
        self.read_on(path, &mark, file)
    }

    fn read_so_far(&self, mark: &str) -> Result<u64> {
        Ok(self.store.mark(mark)?.and_then(|offset| offset.parse().ok()).unwrap_or(0))
    }

    fn read_on(&self, path: &Path, mark: &str, mut file: File) -> Result<Option<Receipt>> {
        let (from, mut text) = (self.read_so_far(mark)?, Vec::new());
        let read = file.seek(SeekFrom::Start(from)).and_then(|_| file.take(STEP_BYTES).read_to_end(&mut text));
        read.map_err(|error| about(path, error))?;
        // The last line may be half written. One that fills the whole step is no line of a log, and is passed.
        let end =
            memchr::memrchr(b'\n', &text).map(|at| at + 1).or((text.len() as u64 == STEP_BYTES).then_some(text.len()));
        end.map(|end| self.take_once(&text[..end], Some(Advance { mark, from, to: from + end as u64 }))).transpose()
    }

    /// Takes the lines of files, folders or standard input that the store does not have yet.
    pub fn import(&self, paths: &[PathBuf]) -> Result<(Receipt, Problems)> {
        let new_worker = || {
            |batch: Batch| {
                let (file, span, mut text) = (batch.file().clone(), batch.span(), Vec::new());
                let problems = batch.for_each_line(|line| {
                    text.extend(line.iter().chain(b"\n"));
                    Ok(())
                });
                text.truncate(
                    span.as_ref().map_or(text.len().saturating_sub(1), |span| (span.end - span.start) as usize),
                );
                (file, span, text, problems)
            }
        };
        let (mut receipt, mut problems) = (Receipt::default(), Problems::default());
        let (mut name, mut mark, mut offset) = (Arc::<str>::default(), String::new(), 0);
        squelch_events::read_lines(paths, new_worker, |(file, span, text, unread)| {
            problems.merge(unread);
            if file != name {
                (name, mark, offset) = (file, String::new(), 0);
            }
            if mark.is_empty() {
                mark = mark_of(Path::new(&*name), &[&text[..], b"\n"].concat()).unwrap_or_default();
            }
            // A follower keeps its mark in bytes of the file, some of which never get here.
            let (from, start) =
                (self.read_so_far(&mark).map_err(io::Error::other)?, span.map_or(offset, |span| span.start));
            offset = start + text.len() as u64;
            if from < offset && !mark.is_empty() {
                let (new, advance) =
                    (&text[from.saturating_sub(start) as usize..], Advance { mark: &mark, from, to: offset });
                receipt += self.take_once(new, Some(advance)).map_err(io::Error::other)?;
            }
            Ok(())
        })?;
        Ok((receipt, problems))
    }
}
