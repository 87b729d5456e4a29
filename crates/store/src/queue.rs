//! A durable queue per lane.
//!
//! A lane has one job per subject, so one subject is worked by one worker at a time. Each claim raises the job's
//! epoch, and every write for the job checks it: a worker that stalled past its lease can change nothing, whatever
//! the clocks say.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use squelch_records::shorten;

use crate::db::{Transaction, column};
use crate::{Error, Outcome, Result, Store, TUNING, cases, nominations, outcomes};

/// The lane whose subjects are case ids.
pub const TRIAGE: &str = "triage";
/// The lane whose subjects are rules that need a new triage skill.
pub const EVOLVE: &str = "evolve";
/// How often a job is tried again before it is a dead letter.
pub const RETRIES: i64 = 5;
/// Each later pause is four times as long, so the last retry comes after about half an hour.
const FIRST_PAUSE_MS: i64 = 5_000;

/// The right to work on a job until another worker claims it.
#[derive(Clone, Debug, Deserialize)]
pub struct Lease {
    /// The job's id.
    pub job: i64,
    /// Its lane.
    pub lane: String,
    /// What it is about: for triage the case's id.
    pub subject: String,
    /// Counts from 1.
    pub attempt: i64,
    epoch: i64,
}

/// A job that has used up its retries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    /// The job's id.
    pub id: i64,
    /// Its lane.
    pub lane: String,
    /// What it is about.
    pub subject: String,
    /// The last failure.
    pub error: String,
    /// When it was given up.
    #[serde(deserialize_with = "column::time")]
    pub time: Timestamp,
}

/// How many jobs a lane has in one state.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct QueueDepth {
    /// The lane.
    pub lane: String,
    /// `queued`, `leased`, `waiting` (for a person) or `dead`.
    pub state: String,
    /// The number of jobs.
    pub jobs: i64,
}

/// Adds a job, or has the subject's job come round again by `due`. New work revives a dead job.
pub(crate) fn enqueue(db: &mut Transaction, lane: &str, subject: &str, priority: u8, due: i64) -> Result<()> {
    enqueue_each(db, lane, [(subject.to_owned(), priority, due)])
}

/// The same for many subjects, no two alike, each with its priority and when it is due.
pub(crate) fn enqueue_each(
    db: &mut Transaction,
    lane: &str,
    jobs: impl IntoIterator<Item = (String, u8, i64)>,
) -> Result<()> {
    db.execute_each(
        "INSERT INTO jobs (lane, subject, state, priority, due) VALUES (?1, ?2, 'queued', ?3, ?4)
         ON CONFLICT (lane, subject) DO UPDATE SET priority = excluded.priority,
             again = CASE WHEN jobs.again < excluded.due THEN jobs.again ELSE excluded.due END,
             due = CASE WHEN jobs.state = 'dead' OR (jobs.attempts = 0 AND jobs.due > excluded.due)
                 THEN excluded.due ELSE jobs.due END,
             attempts = CASE WHEN jobs.state = 'dead' THEN 0 ELSE jobs.attempts END,
             state = CASE WHEN jobs.state = 'dead' THEN 'queued' ELSE jobs.state END
         WHERE jobs.state = 'dead' OR jobs.priority <> excluded.priority OR jobs.due > excluded.due
             OR jobs.again IS NULL OR jobs.again > excluded.due",
        jobs.into_iter().map(|(subject, priority, due)| list![lane, subject, priority, due]),
    )
}

/// Queues news in each lane of the outbox.
pub(crate) fn announce(
    db: &mut Transaction,
    subjects: impl Iterator<Item = String> + Clone,
    priority: u8,
) -> Result<()> {
    let (now, lanes) = (db.now, db.setup.outbox.clone());
    lanes.iter().try_for_each(|lane| enqueue_each(db, lane, subjects.clone().map(|subject| (subject, priority, now))))
}

impl Lease {
    /// Fails unless the job is still this worker's. Returns the job's run.
    pub(crate) fn check(&self, db: &mut Transaction) -> Result<Option<i64>> {
        let sql = "SELECT run FROM jobs WHERE id = ?1 AND epoch = ?2 AND state = 'leased'";
        db.value(sql, params![self.job, self.epoch])?.ok_or(Error::LeaseLost)
    }

    pub(crate) fn complete(&self, db: &mut Transaction) -> Result<()> {
        db.execute("DELETE FROM jobs WHERE id = ?1 AND again IS NULL", params![self.job])?;
        let again =
            "UPDATE jobs SET state = 'queued', due = again, again = NULL, attempts = 0, run = NULL, error = NULL
                     WHERE id = ?1";
        db.execute(again, params![self.job]).map(drop)
    }
}

impl Store {
    /// Takes the most urgent job that is due, or whose last worker has let its lease run out.
    pub fn claim(&self, lane: &str, term: Duration) -> Result<Option<Lease>> {
        self.claim_about(lane, None, term)
    }

    /// The same, but given a subject it takes no other job than that one's.
    pub fn claim_about(&self, lane: &str, subject: Option<&str>, term: Duration) -> Result<Option<Lease>> {
        self.write(|db| {
            let next = "SELECT id, lane, subject, attempts + 1, epoch + 1 FROM jobs
                        WHERE lane = ?1 AND state <> 'dead' AND due <= ?2 AND subject = COALESCE(?3, subject)
                        ORDER BY priority DESC, due LIMIT 1";
            while let Some(lease) = db.row::<Lease>(next, params![lane, db.now, subject])? {
                // A job that kills its worker never reports a failure, so attempts are counted here.
                if lease.attempt > RETRIES + 1 {
                    self.bury(db, &lease, "its worker stopped answering")?;
                    continue;
                }
                db.execute(
                    "UPDATE jobs SET state = 'leased', attempts = ?2, epoch = ?3, due = ?4 WHERE id = ?1",
                    params![lease.job, lease.attempt, lease.epoch, db.now + term.as_millis() as i64],
                )?;
                return Ok(Some(lease));
            }
            Ok(None)
        })
    }

    /// When the first job of a lane is due.
    pub fn next_due(&self, lane: &str) -> Result<Option<Timestamp>> {
        let sql = "SELECT MIN(due) FROM jobs WHERE lane = ?1 AND state <> 'dead'";
        let due: Option<Option<i64>> = self.read(|db| db.value(sql, params![lane]))?;
        Ok(due.flatten().and_then(|due| Timestamp::from_millisecond(due).ok()))
    }

    /// Why the job's last attempt failed, if it did.
    pub fn job_error(&self, lease: &Lease) -> Result<Option<String>> {
        self.read(|db| Ok(db.value("SELECT error FROM jobs WHERE id = ?1", params![lease.job])?.flatten()))
    }

    /// Extends a lease to `term` from now.
    pub fn renew(&self, lease: &Lease, term: Duration) -> Result<()> {
        self.with_lease(lease, |db| {
            let until = db.now + term.as_millis() as i64;
            db.execute("UPDATE jobs SET due = ?2 WHERE id = ?1", params![lease.job, until]).map(drop)
        })
    }

    /// Ends a job that has no outcome to store. A triage job ends with [`Store::finish`].
    pub fn complete(&self, lease: &Lease) -> Result<()> {
        self.with_lease(lease, |db| lease.complete(db))
    }

    /// Gives a job back without counting the attempt, as when the worker shuts down.
    pub fn release(&self, lease: &Lease) -> Result<()> {
        self.postpone(lease, Duration::ZERO)
    }

    /// Gives a job back without counting the attempt, to be due after `pause`.
    pub fn postpone(&self, lease: &Lease, pause: Duration) -> Result<()> {
        let sql = "UPDATE jobs SET state = 'queued', due = ?2, attempts = attempts - 1 WHERE id = ?1";
        self.with_lease(lease, |db| db.execute(sql, params![lease.job, db.now + pause.as_millis() as i64]).map(drop))
    }

    /// Sets a job aside, with its run, until the next decision on one of that run's proposals.
    pub fn park(&self, lease: &Lease) -> Result<()> {
        self.with_lease(lease, |db| {
            // The decision may have come already.
            let waiting = "SELECT COUNT(*) FROM proposals JOIN jobs ON jobs.run = proposals.run
                           WHERE jobs.id = ?1 AND proposals.state = 'waiting'";
            let (state, due) =
                if db.number(waiting, params![lease.job])? > 0 { ("waiting", i64::MAX) } else { ("queued", db.now) };
            let sql = "UPDATE jobs SET state = ?2, due = ?3, attempts = 0 WHERE id = ?1";
            db.execute(sql, params![lease.job, state, due]).map(drop)
        })
    }

    /// Has the job tried again after a pause. After the last retry it is a dead letter, and a case goes to a person.
    pub fn fail(&self, lease: &Lease, error: &str) -> Result<()> {
        let error = shorten(error, 2_000);
        self.with_lease(lease, |db| {
            if lease.attempt > RETRIES {
                return self.bury(db, lease, &error);
            }
            let due = db.now + FIRST_PAUSE_MS * 4i64.pow(lease.attempt as u32 - 1);
            let sql = "UPDATE jobs SET state = 'queued', due = ?2, error = ?3 WHERE id = ?1";
            db.execute(sql, params![lease.job, due, error]).map(drop)
        })
    }

    /// The job keeps its run, so a later retry resumes it.
    fn bury(&self, db: &mut Transaction, lease: &Lease, error: &str) -> Result<()> {
        db.execute(
            "UPDATE jobs SET state = 'dead', due = ?2, error = ?3 WHERE id = ?1",
            params![lease.job, db.now, error],
        )?;
        if lease.lane == TUNING {
            nominations::give_up(db, &lease.subject, &format!("it was tried {} times: {error}", RETRIES + 1))?;
        } else if lease.lane == TRIAGE {
            let reason = format!("triage was tried {} times: {error}", RETRIES + 1);
            let outcome = Outcome::HandOver { reason, findings: String::new() };
            outcomes::record(db, cases::of_subject(&lease.subject)?, None, &outcome)?;
        }
        Ok(())
    }

    fn with_lease(&self, lease: &Lease, work: impl FnOnce(&mut Transaction) -> Result<()>) -> Result<()> {
        self.write(|db| lease.check(db).and_then(|_| work(db)))
    }

    /// A page of the jobs that were given up, with ids below `before`, newest first.
    pub fn dead_letters(&self, before: i64, limit: usize) -> Result<Vec<DeadLetter>> {
        let sql =
            "SELECT id, lane, subject, error, due FROM jobs WHERE state = 'dead' AND id < ?1 ORDER BY id DESC LIMIT ?2";
        self.read(|db| db.rows(sql, params![before, limit]))
    }

    /// Gives a dead letter a fresh set of attempts.
    pub fn revive(&self, job: i64) -> Result<()> {
        let sql = "UPDATE jobs SET state = 'queued', attempts = 0, due = ?2 WHERE id = ?1 AND state = 'dead'";
        match self.write(|db| nominations::take_up(db, job).and_then(|()| db.execute(sql, params![job, db.now])))? {
            0 => Err(Error::NotFound(format!("dead letter {job}"))),
            _ => Ok(()),
        }
    }

    /// The size of every queue.
    pub fn queue_depths(&self) -> Result<Vec<QueueDepth>> {
        // With no model, every case has a queued job. Those are the rest, which is far quicker than to group them.
        let sql = "WITH others AS (SELECT lane, state, COUNT(*) AS size FROM (
                       SELECT lane, state FROM jobs WHERE state <> 'queued'
                       UNION ALL SELECT lane, state FROM jobs WHERE lane < ?1 AND state = 'queued'
                       UNION ALL SELECT lane, state FROM jobs WHERE lane > ?1 AND state = 'queued') AS few GROUP BY lane, state)
                   SELECT * FROM others UNION ALL SELECT ?1, 'queued',
                       (SELECT COUNT(*) FROM jobs) - (SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM others) ORDER BY 1, 2";
        let depths: Vec<QueueDepth> = self.read(|db| db.rows(sql, params![TRIAGE]))?;
        Ok(depths.into_iter().filter(|depth| depth.jobs > 0).collect())
    }
}
