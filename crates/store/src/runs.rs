//! Runs of the agent loop, with their transcripts.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squelch_records::{Count, Dollars};

use crate::db::{Transaction, column};
use crate::{Error, Evolution, Lease, Microdollars, Result, Store, TRIAGE, cases, spend};

/// The right to add to a run.
#[derive(Clone, Debug)]
pub struct Run {
    /// Never used twice.
    pub id: i64,
    pub(crate) subject: String,
    pub(crate) lease: Option<Lease>,
    pub(crate) evolution: Option<Evolution>,
}

/// What a run has used so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Statistics {
    /// The model that answered last.
    pub model: String,
    /// Calls to a model.
    pub turns: u32,
    /// Input tokens that were neither read from the cache nor written to it.
    pub input_tokens: u64,
    /// Input tokens read from the cache.
    pub cache_read_tokens: u64,
    /// Input tokens written to the cache.
    pub cache_write_tokens: u64,
    /// Output tokens.
    pub output_tokens: u64,
    /// What the calls cost.
    pub cost: Microdollars,
    /// What they would have cost with no cache.
    pub cost_without_caching: Microdollars,
    /// Time spent working.
    pub milliseconds: u64,
    /// Calls, by tool.
    pub tools: BTreeMap<String, u32>,
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, {} in and {} out, {:.4} ({:.4} without caching), {:.1} s",
            Count(self.turns as usize, "turn"),
            Count((self.input_tokens + self.cache_read_tokens + self.cache_write_tokens) as usize, "token"),
            Count(self.output_tokens as usize, ""),
            Dollars(self.cost),
            Dollars(self.cost_without_caching),
            self.milliseconds as f64 / 1e3,
        )?;
        self.tools.iter().try_for_each(|(tool, calls)| write!(f, ", {tool} ({calls})"))
    }
}

/// A run as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    /// The run's id.
    pub id: i64,
    /// When it began.
    #[serde(deserialize_with = "column::time")]
    pub started: Timestamp,
    /// When it ended.
    #[serde(deserialize_with = "column::optional_time")]
    pub finished: Option<Timestamp>,
    /// What it last reported.
    #[serde(deserialize_with = "column::json")]
    pub statistics: Option<Statistics>,
}

impl Run {
    pub(crate) fn new(id: i64, subject: &str, lease: Option<&Lease>) -> Run {
        Run { id, subject: subject.into(), lease: lease.cloned(), evolution: None }
    }

    pub(crate) fn check(&self, db: &mut Transaction) -> Result<()> {
        self.evolution.iter().try_for_each(|evolution| evolution.check(db))?;
        self.lease.as_ref().map_or(Ok(()), |lease| lease.check(db).map(drop))
    }
}

pub(crate) fn insert(db: &mut Transaction, lane: &str, subject: &str) -> Result<i64> {
    let sql = "INSERT INTO runs (lane, subject, started) VALUES (?1, ?2, ?3) RETURNING id";
    db.number(sql, params![lane, subject, db.now])
}

impl Store {
    /// The job's unfinished run, else a new one. A new triage run takes up every parked alert of its case.
    pub fn begin_run(&self, lease: &Lease) -> Result<Run> {
        let id = self.write(|db| {
            if let Some(unfinished) = lease.check(db)? {
                return Ok(unfinished);
            }
            let id = insert(db, &lease.lane, &lease.subject)?;
            db.execute("UPDATE jobs SET run = ?2, again = NULL WHERE id = ?1", params![lease.job, id])?;
            if lease.lane == TRIAGE {
                let case = cases::of_subject(&lease.subject)?;
                let take_up = "UPDATE alerts SET state = 'triaged', run = ?2 WHERE case_id = ?1 AND state = 'waiting'";
                db.execute(take_up, params![case, id])?;
                db.execute("UPDATE cases SET triaged = ?2, updated = ?2 WHERE id = ?1", params![case, db.now])?;
            }
            Ok(id)
        })?;
        Ok(Run::new(id, &lease.subject, Some(lease)))
    }

    /// A run that belongs to no job, such as one in a terminal. Its spend counts towards the daily cap.
    pub fn begin_lone_run(&self, lane: &str) -> Result<Run> {
        Ok(Run::new(self.write(|db| insert(db, lane, ""))?, "", None))
    }

    /// Adds an entry to the end of a run's transcript. The store keeps its JSON text and never looks inside.
    pub fn append(&self, run: &Run, entry: &impl Serialize) -> Result<()> {
        let entry = serde_json::to_string(entry).map_err(|error| Error::Invalid(error.to_string()))?;
        self.write(|db| {
            run.check(db)?;
            let turn = db.number("SELECT COUNT(*) FROM transcripts WHERE run = ?1", params![run.id])?;
            db.execute("INSERT INTO transcripts VALUES (?1, ?2, ?3)", params![run.id, turn, entry]).map(drop)
        })
    }

    /// The entries of a run so far, in order.
    pub fn transcript<T: DeserializeOwned>(&self, run: i64) -> Result<Vec<T>> {
        let sql = "SELECT entry FROM transcripts WHERE run = ?1 ORDER BY turn";
        let entries: Vec<String> = self.read(|db| db.values(sql, params![run]))?;
        entries.iter().map(|entry| Ok(serde_json::from_str(entry)?)).collect()
    }

    /// Replaces a run's statistics.
    pub fn set_statistics(&self, run: &Run, statistics: &Statistics) -> Result<()> {
        let text = serde_json::to_string(statistics)?;
        self.write(|db| {
            run.check(db)?;
            spend::note_costs(db, run.id, statistics)?;
            db.execute("UPDATE runs SET statistics = ?2 WHERE id = ?1", params![run.id, text]).map(drop)
        })
    }

    /// The runs about one subject, oldest first.
    pub fn runs(&self, lane: &str, subject: &str) -> Result<Vec<RunRecord>> {
        let sql = "SELECT id, started, finished, statistics FROM runs WHERE lane = ?1 AND subject = ?2 ORDER BY id";
        self.read(|db| db.rows(sql, params![lane, subject]))
    }
}
