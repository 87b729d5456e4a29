//! Files, folders and standard input, read by one thread and worked on by all.

mod batch;
mod container;
mod csv;
mod evtx;
mod expansion;
mod foreign;
mod json_text;
mod lines;

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io, thread};

use crossbeam_channel::{TrySendError, bounded};
use serde::Serialize;

pub use batch::Batch;
use batch::Content;

/// A longer record is reported and passed over.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

/// Large enough to amortise a hand-over between threads, small enough to stay in the cache.
const BATCH_BYTES: usize = 512 << 10;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// Something that could not be read. Reading goes on after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: Arc<str>,
    /// Absent when the problem is with the file as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<u64>,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.record {
            Some(record) => write!(f, "{}:{record}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// How many problems there were, and the first of them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Problems {
    pub count: usize,
    pub first: Vec<Problem>,
}

impl Problems {
    const KEPT: usize = 1000;

    pub fn add(&mut self, problem: Problem) {
        self.count += 1;
        if self.first.len() < Self::KEPT {
            self.first.push(problem);
        }
    }

    pub fn merge(&mut self, later: Problems) {
        self.count += later.count - later.first.len();
        later.first.into_iter().for_each(|problem| self.add(problem));
    }
}

/// The files that were read, and those in a folder or archive that were passed over as not being logs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Inputs {
    pub files: usize,
    pub skipped_files: Vec<String>,
}

/// Reads `paths` (`-` is standard input) in order. Every core makes a worker with `new_worker` and gives it
/// batches; `consume` gets their results in input order. Only a few batches are in memory at a time.
///
/// Fails when a path does not exist or `consume` fails. Anything else is a [`Problem`] inside a batch.
pub fn read<T: Send, W: FnMut(Batch) -> T>(
    paths: &[PathBuf],
    new_worker: impl Fn() -> W + Sync,
    consume: impl FnMut(T) -> io::Result<()>,
) -> io::Result<Inputs> {
    read_as(Wanted::Records, paths, new_worker, consume)
}

/// The same for logs of plain text, whose batches are for [`Batch::for_each_line`].
pub fn read_lines<T: Send, W: FnMut(Batch) -> T>(
    paths: &[PathBuf],
    new_worker: impl Fn() -> W + Sync,
    consume: impl FnMut(T) -> io::Result<()>,
) -> io::Result<Inputs> {
    read_as(Wanted::Lines, paths, new_worker, consume)
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Records,
    Lines,
}

fn read_as<T: Send, W: FnMut(Batch) -> T>(
    wanted: Wanted,
    paths: &[PathBuf],
    new_worker: impl Fn() -> W + Sync,
    mut consume: impl FnMut(T) -> io::Result<()>,
) -> io::Result<Inputs> {
    for path in paths.iter().filter(|path| *path != Path::new("-")) {
        path.metadata().map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
    }
    let workers = thread::available_parallelism().map_or(1, usize::from).min(16);
    thread::scope(|scope| {
        let (send_job, jobs) = bounded::<(Batch, crossbeam_channel::Sender<T>)>(2 * (workers - 1));
        let (send_turn, turns) = bounded(3 * workers + 4);
        for _ in 1..workers {
            let (jobs, new_worker) = (jobs.clone(), &new_worker);
            scope.spawn(move || {
                let mut work = new_worker();
                for (batch, done) in jobs {
                    // Nobody waits for the result once `consume` has failed.
                    let _ = done.send(work(batch));
                }
            });
        }
        drop(jobs);
        let new_worker = &new_worker;
        let reader = scope.spawn(move || {
            let mut work = LazyCell::new(new_worker);
            container::read_paths(paths, wanted, &mut |batch| {
                let (done, result) = bounded(1);
                // While the others are busy the reader works too, on bytes that are still in its cache.
                let mut hand_over = |job| match send_job.try_send(job).map_err(TrySendError::into_inner) {
                    Ok(()) => true,
                    Err((batch, done)) => done.send(LazyCell::force_mut(&mut work)(batch)).is_ok(),
                };
                send_turn.send(result).is_ok() && hand_over((batch, done))
            })
        });
        for turn in turns {
            consume(turn.recv().map_err(io::Error::other)?)?;
        }
        Ok(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Where the batches of one file go.
struct Sink<'a> {
    file: Arc<str>,
    /// Returns false when no more batches are wanted.
    send: &'a mut dyn FnMut(Batch) -> bool,
}

impl Sink<'_> {
    fn send(&mut self, content: Content) -> io::Result<()> {
        let wanted = (self.send)(Batch { file: self.file.clone(), content });
        if wanted { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }

    fn problem(&mut self, record: Option<u64>, message: impl ToString) -> io::Result<()> {
        self.send(Content::Problem { record, message: message.to_string() })
    }
}

fn too_long() -> String {
    format!("the record is longer than the limit of {} MB", MAX_RECORD_BYTES >> 20)
}
