//! Alerts, cases, queues and runs, in SQLite or PostgreSQL, through one set of queries.
//!
//! Every call blocks, and every write is on disk when it returns. On both databases writers take turns, so a
//! transaction that reads and then writes cannot overwrite another's change.
//!
//! A worker [claims](Store::claim) a job and gets a [`Lease`]. With it, [`Store::begin_run`] starts or resumes the
//! job's [`Run`], [`Store::case_file`] gives what to investigate, [`Store::append`] and [`Store::reserve`] record
//! each step, and [`Store::finish`] stores the [`Outcome`]. Once another worker has the job, those writes fail with
//! [`Error::LeaseLost`].

#![warn(missing_docs)]

#[macro_use]
mod db;
mod accounts;
mod alerts;
mod backup;
mod cases;
mod closings;
mod error;
mod evolutions;
mod grouping;
mod journal;
mod lab;
mod labels;
mod nominations;
mod outcomes;
mod precedents;
mod proposals;
mod queue;
mod retention;
mod reviews;
mod rule_versions;
mod runs;
mod sessions;
mod similar;
mod skills;
mod spend;
mod standing;
mod tallies;
mod tokens;
mod traffic;
mod tunes;
mod worklist;

use std::fs::DirBuilder;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

pub use accounts::{Account, Invited, Role};
pub use alerts::{Accepted, AlertFilter, AlertState, NewAlert, StoredAlert};
pub use backup::{back_up, restore};
pub use cases::{ALERTS_IN_FULL, Case, CaseFile};
pub use closings::{CLOSING_SUBJECT, Closing, ClosingCounts, Demotion, Policy};
use db::{Database, Setup, Transaction};
pub use error::{Error, Result};
pub use evolutions::{CheckedVerdict, Evolution};
pub use grouping::{Coverage, Grouping};
pub use journal::JournalEntry;
pub use labels::{Closure, Target};
pub use nominations::{Conclusion, KEEPS_CLOSING, Nomination, TUNING};
pub use outcomes::{Outcome, StoredOutcome};
pub use precedents::StoredPrecedent;
pub use proposals::{ProposalFilter, StoredProposal};
pub use queue::{DeadLetter, EVOLVE, Lease, QueueDepth, RETRIES, TRIAGE};
pub use runs::{Run, RunRecord, Statistics};
pub use sessions::SESSION;
pub use similar::PastCase;
pub use skills::{Skill, triage_skill};
pub use spend::{Cap, Caps, DaySpend, Microdollars, Reservation};
pub use standing::Standing;
pub use tallies::Tally;
pub use tokens::{Scope, Token, random_secret};
pub use traffic::{
    Advance, Analysis, AnalysisState, BlockOrder, BlockSource, HostileOrigin, RequestClass, RequestFilter, StoredBlock,
    StoredRequest, TRAFFIC_ANALYST, TrafficHour,
};
pub use tunes::{Publication, StoredTune, TuneFilter};
pub use worklist::{CaseFilter, CaseSummary, Job, MAX_COUNT, MAX_SEARCHED, Place, Worklist, Workload};

/// The database's name in a data folder.
pub const DATABASE_FILE: &str = "squelch.db";

/// Only its owner may look inside.
fn create_folder(folder: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(|error| backup::about(folder, error))
}

/// A handle on the database. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    database: Arc<Database>,
    setup: Setup,
}

impl Store {
    /// Opens the SQLite database in `folder`, creating both if need be.
    pub fn open(folder: &Path) -> Result<Store> {
        create_folder(folder)?;
        Database::sqlite(Some(folder.join(DATABASE_FILE)))
            .map(Store::over)
            .map_err(|error| backup::about(folder, error))
    }

    /// A store that lasts as long as its handles.
    pub fn in_memory() -> Result<Store> {
        Database::sqlite(None).map(Store::over)
    }

    /// Connects to PostgreSQL. Neither this nor dropping the last handle may happen on an async thread.
    pub fn connect(url: &str) -> Result<Store> {
        Database::postgres(url).map(Store::over)
    }

    fn over(database: Database) -> Store {
        Store { database: Arc::new(database), setup: Setup::default() }
    }

    /// Takes the time from `clock`.
    pub fn with_clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Store {
        Store { setup: Setup { clock: Arc::new(clock), ..self.setup }, ..self }
    }

    /// Queues each outcome in these lanes, with its id as the job's subject.
    pub fn with_outbox(self, lanes: Vec<&'static str>) -> Store {
        Store { setup: Setup { outbox: lanes.into(), ..self.setup }, ..self }
    }

    /// Lets verdicts close alerts, and has closings audited, as `policy` says. Without one, verdicts close nothing.
    pub fn with_policy(self, policy: impl Policy + 'static) -> Store {
        Store { setup: Setup { policy: Some(Arc::new(policy)), ..self.setup }, ..self }
    }

    /// The time by the store's clock.
    pub fn now(&self) -> Timestamp {
        (self.setup.clock)()
    }

    /// The day in UTC, by that clock.
    pub fn today(&self) -> jiff::civil::Date {
        jiff::tz::Offset::UTC.to_datetime(self.now()).date()
    }

    /// A value kept by [`Store::set_mark`], such as how far a poll has come.
    pub fn mark(&self, name: &str) -> Result<Option<String>> {
        self.read(|db| db.value("SELECT value FROM marks WHERE name = ?1", params![name]))
    }

    /// Keeps a value under a name.
    pub fn set_mark(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO marks VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.write(|db| db.execute(sql, params![name, value]).map(drop))
    }

    fn read<T>(&self, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        self.database.read(&self.setup, work)
    }

    /// A write that may add or change many alerts.
    fn write_alerts<T>(&self, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        self.write(|db| work(db).and_then(|value| tallies::catch_up(db).map(|()| value)))
    }

    fn write<T>(&self, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        self.database.write(&self.setup, work)
    }
}
