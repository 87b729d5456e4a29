//! How triage ended, and the outbox that tells the world.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squelch_records::Verdict;

use crate::db::{Transaction, column};
use crate::{Error, Result, Run, Standing, Store, cases, closings, queue, standing};

/// How a triage run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The agent's recommendation, checked.
    Verdict(Verdict),
    /// There is no verdict, and a person must look.
    HandOver {
        /// What stopped the run.
        reason: String,
        /// What it had found by then, which may be nothing.
        findings: String,
    },
}

/// An outcome as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredOutcome {
    /// Rises with time, so the highest of a case is its current one.
    pub id: i64,
    /// The case.
    pub case_id: i64,
    /// The run that reached it. A dead letter's hand-over has none.
    pub run: Option<i64>,
    /// When it was stored.
    #[serde(deserialize_with = "column::time")]
    pub time: Timestamp,
    /// The verdict or hand-over.
    #[serde(deserialize_with = "column::json")]
    pub outcome: Outcome,
}

pub(crate) fn record(db: &mut Transaction, case: i64, run: Option<i64>, outcome: &Outcome) -> Result<()> {
    let sql = "INSERT INTO outcomes (case_id, run, time, outcome) VALUES (?1, ?2, ?3, ?4) RETURNING id";
    let id = db.number(sql, params![case, run, db.now, serde_json::to_string(outcome)?])?;
    let standing = Standing::after(outcome).max(standing::least(db, case)?);
    let sql = "UPDATE cases SET outcome = ?2, updated = ?3, standing = ?4 WHERE id = ?1";
    db.execute(sql, params![case, id, db.now, standing as u8])?;
    let pages = matches!(outcome, Outcome::Verdict(verdict) if verdict.critical);
    queue::announce(db, std::iter::once(id.to_string()), pages.into())
}

fn select(db: &mut Transaction, condition: &str, parameters: &[Value]) -> Result<Vec<StoredOutcome>> {
    db.rows(&format!("SELECT id, case_id, run, time, outcome FROM outcomes WHERE {condition} ORDER BY id"), parameters)
}

/// With the run that reached it.
pub(crate) fn latest_verdict(db: &mut Transaction, case: i64) -> Result<Option<(i64, Verdict)>> {
    verdict_at(db, case, i64::MAX)
}

/// The verdict that was the latest at `time`.
pub(crate) fn verdict_at(db: &mut Transaction, case: i64, time: i64) -> Result<Option<(i64, Verdict)>> {
    let known = select(db, "case_id = ?1 AND time <= ?2", params![case, time])?;
    Ok(known.into_iter().rev().find_map(|stored| match stored.outcome {
        Outcome::Verdict(verdict) => Some((stored.run?, verdict)),
        Outcome::HandOver { .. } => None,
    }))
}

impl Store {
    /// Ends a triage run and its job, stores the outcome and queues it in the outbox, all at once or not at all.
    pub fn finish(&self, run: &Run, outcome: &Outcome) -> Result<()> {
        self.write(|db| {
            run.check(db)?;
            db.execute("UPDATE runs SET finished = ?2 WHERE id = ?1", params![run.id, db.now])?;
            // A lone run has no case to decide.
            let Some(lease) = &run.lease else { return Ok(()) };
            let case = cases::of_subject(&run.subject)?;
            let decided = latest_verdict(db, case)?.map_or(0, |(earlier, _)| earlier);
            record(db, case, Some(run.id), outcome)?;
            if let Outcome::Verdict(verdict) = outcome {
                closings::follow_verdict(db, case, run.id, decided, verdict)?;
            }
            lease.complete(db)
        })
    }

    /// The outcome with this id.
    pub fn outcome(&self, id: i64) -> Result<StoredOutcome> {
        self.read(|db| {
            select(db, "id = ?1", params![id])?.pop().ok_or_else(|| Error::NotFound(format!("outcome {id}")))
        })
    }

    /// A case's outcomes, oldest first.
    pub fn outcomes(&self, case: i64) -> Result<Vec<StoredOutcome>> {
        self.read(|db| select(db, "case_id = ?1", params![case]))
    }

    /// The ids of the alerts that an outcome speaks for: those that its run took up, then the newest of the rest.
    pub fn alerts_decided(&self, outcome: &StoredOutcome, limit: usize) -> Result<Vec<String>> {
        // A dead letter's hand-over has no run, and speaks for whatever was waiting too. A duplicate that came
        // after an alert which the run did not see may be a repeat of that one, so it is left to the next outcome.
        let sql = "SELECT id FROM alerts WHERE case_id = ?1 AND received <= ?2
                   AND (run <= ?3 OR (?3 IS NULL AND state <> 'history') OR (state = 'duplicate' AND number <= COALESCE(
                       (SELECT MIN(number) FROM alerts WHERE case_id = ?1 AND (state = 'waiting' OR run > ?3)), number)))
                   ORDER BY CASE WHEN run = ?3 THEN 0 ELSE 1 END, number DESC LIMIT ?4";
        self.read(|db| db.values(sql, params![outcome.case_id, outcome.time.as_millisecond(), outcome.run, limit]))
    }
}
