//! Why a rule goes to the tuning lane, and what came of it. Writers take turns, so the daily limits hold across workers.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squelch_records::{Mode, NominationState, Proposal, TuningCandidate, shorten};

use crate::db::{Transaction, column};
use crate::{Error, Lease, Outcome, Result, Store, journal, queue, tunes};

/// The lane whose subjects are nomination ids.
pub const TUNING: &str = "tuning";
/// The reason of a rule that people keep closing. A verdict's reason is its category.
pub const KEEPS_CLOSING: &str = "people_keep_closing";
const REQUESTED: &str = "requested";
const MAX_NOTE: usize = 4_000;
const REASONS_A_DAY: usize = 3;
const DAY_MS: i64 = 86_400_000;

/// A rule that was put forward for tuning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nomination {
    /// Rises with time.
    pub id: i64,
    /// The rule's id, else its name.
    pub rule: String,
    /// `requested`, `people_keep_closing`, or a verdict's category.
    pub reason: String,
    /// The analyst who asked.
    pub requester: Option<String>,
    /// What the analyst or the verdict said, which may quote an attacker.
    pub note: String,
    /// When it was made.
    #[serde(deserialize_with = "column::time")]
    pub time: Timestamp,
    /// Where it stands.
    pub state: NominationState,
    /// Why there is no new proposal.
    pub detail: Option<String>,
    /// The proposal that answers it.
    pub proposal: Option<i64>,
}

/// How the tuning lane answers a nomination.
#[derive(Clone, Debug)]
pub enum Conclusion {
    /// With a tune.
    Tune(Proposal),
    /// Without one, for this reason.
    None(NominationState, String),
}

fn select(db: &mut Transaction, rest: &str, parameters: &[Value]) -> Result<Vec<Nomination>> {
    let columns = "id, rule, reason, requester, note, time, state, detail, proposal";
    db.rows(&format!("SELECT {columns} FROM nominations WHERE {rest}"), parameters)
}

fn get(db: &mut Transaction, id: i64) -> Result<Nomination> {
    select(db, "id = ?1", params![id])?.pop().ok_or_else(|| Error::NotFound(format!("nomination {id}")))
}

fn insert(db: &mut Transaction, [rule, reason, note]: [&str; 3], requester: Option<&str>, mode: Mode) -> Result<i64> {
    let state = if mode == Mode::On { NominationState::Queued } else { NominationState::Shadow };
    let id = db.number(
        "INSERT INTO nominations (rule, reason, requester, note, time, state) VALUES (?1, ?2, ?3, ?4, ?5, ?6) RETURNING id",
        params![rule, reason, requester, note, db.now, state],
    )?;
    if mode == Mode::On {
        queue::enqueue(db, TUNING, &id.to_string(), requester.is_some().into(), db.now)?;
    }
    Ok(id)
}

/// The rule's own nominations since `time` that were made in `mode`, so that what shadow recorded holds nothing back.
fn automatic(db: &mut Transaction, rule: &str, time: i64, mode: Mode) -> Result<Vec<Nomination>> {
    let mut found = select(db, "rule = ?1 AND time >= ?2 AND requester IS NULL ORDER BY id", params![rule, time])?;
    found.retain(|earlier| (earlier.state == NominationState::Shadow) == (mode == Mode::Shadow));
    Ok(found)
}

/// Fails the nomination of a job that has used up its retries.
pub(crate) fn give_up(db: &mut Transaction, subject: &str, why: &str) -> Result<()> {
    let sql = "UPDATE nominations SET state = 'failed', detail = ?2 WHERE CAST(id AS TEXT) = ?1";
    db.execute(sql, params![subject, why]).map(drop)
}

/// Undoes that, if `job` is such a one.
pub(crate) fn take_up(db: &mut Transaction, job: i64) -> Result<()> {
    let sql = "UPDATE nominations SET state = 'queued', detail = NULL
               WHERE CAST(id AS TEXT) IN (SELECT subject FROM jobs WHERE id = ?1 AND lane = ?2 AND state = 'dead')";
    db.execute(sql, params![job, TUNING]).map(drop)
}

/// `text` on one line, without the characters that a reviewer could not see and a model could.
fn visible(text: &str) -> String {
    let is_hidden = |c: &char| {
        c.is_control()
            || matches!(*c as u32, 0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x17b4 | 0x17b5 | 0x180b..=0x180f
                | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0
                | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
    };
    let words = text.split_whitespace().map(|word| String::from_iter(word.chars().filter(|c| !is_hidden(c))));
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

impl Store {
    /// Nominates a rule, once a UTC day for each reason and for three reasons at most. Returns the id if it did.
    pub fn nominate(&self, rule: &str, reason: &str, note: &str, mode: Mode) -> Result<Option<i64>> {
        self.write(|db| {
            let today = automatic(db, rule, db.now - db.now % DAY_MS, mode)?;
            if mode == Mode::Off || today.len() >= REASONS_A_DAY || today.iter().any(|made| made.reason == reason) {
                return Ok(None);
            }
            insert(db, [rule, reason, &shorten(&visible(note), MAX_NOTE)], None, mode).map(Some)
        })
    }

    /// Queues an analyst's request, which the daily limits do not hold back. While the same one waits, returns that.
    pub fn request_tuning(&self, rule: &str, requester: &str, note: &str) -> Result<Nomination> {
        let note = visible(note);
        if note.chars().count() > MAX_NOTE {
            return Err(Error::Invalid(format!("`note` is longer than {MAX_NOTE} characters")));
        }
        self.write(|db| {
            let same = "rule = ?1 AND requester = ?2 AND note = ?3 AND state = 'queued'";
            if let Some(waiting) = select(db, same, params![rule, requester, note])?.pop() {
                return Ok(waiting);
            }
            journal::write(db, requester, "requested tuning", rule)?;
            let id = insert(db, [rule, REQUESTED, &note], Some(requester), Mode::On)?;
            get(db, id)
        })
    }

    /// The nomination with this id.
    pub fn nomination(&self, id: i64) -> Result<Nomination> {
        self.read(|db| get(db, id))
    }

    /// A page of the nominations of one rule or of all, with ids below `before`, newest first.
    pub fn nominations(&self, rule: Option<&str>, before: i64, limit: usize) -> Result<Vec<Nomination>> {
        let wanted = if rule.is_some() { "rule = ?3" } else { "CAST(?3 AS TEXT) IS NULL" };
        self.read(|db| {
            select(db, &format!("{wanted} AND id < ?1 ORDER BY id DESC LIMIT ?2"), params![before, limit, rule])
        })
    }

    /// Stores the answer to nomination `id`, and ends its run and its job, all at once or not at all.
    pub fn conclude(&self, lease: &Lease, id: i64, conclusion: &Conclusion) -> Result<Nomination> {
        self.write(|db| {
            let run = lease.check(db)?;
            let (state, detail, proposal) = match conclusion {
                Conclusion::None(state, why) => (*state, Some(shorten(why, MAX_NOTE)), None),
                Conclusion::Tune(proposal) => {
                    let (stored, is_new) = tunes::propose(db, proposal)?;
                    let known =
                        (!is_new).then(|| format!("the same as proposal {}, which is {}", stored.id, stored.state));
                    (NominationState::Proposed, known, Some(stored.id))
                }
            };
            let sql = "UPDATE nominations SET state = ?2, detail = ?3, proposal = ?4 WHERE id = ?1";
            db.execute(sql, params![id, state, detail, proposal])?;
            db.execute("UPDATE runs SET finished = ?2 WHERE id = ?1", params![run, db.now])?;
            lease.complete(db)?;
            get(db, id)
        })
    }

    /// For each name that alerts give their rule, how many since `since` people closed as harmless.
    pub fn benign_closures(&self, since: Timestamp) -> Result<Vec<(String, usize)>> {
        let sql = format!("SELECT rule, COUNT(*) FROM alerts WHERE {} AND time >= ?1 GROUP BY rule", tunes::BENIGN);
        self.read(|db| db.rows(&sql, params![since.as_millisecond()]))
    }

    /// How many of those closures, under any of `names`, came after closures last nominated `rule` in `mode`.
    /// A nomination that failed does not count.
    pub fn fresh_closures(&self, rule: &str, names: &[String], since: Timestamp, mode: Mode) -> Result<usize> {
        let since = since.as_millisecond();
        let sql = format!(
            "SELECT COUNT(*) FROM alerts WHERE {} AND rule = ?1 AND time >= ?2 AND labelled_at > ?3",
            tunes::BENIGN
        );
        self.read(|db| {
            let last = automatic(db, rule, since, mode)?
                .into_iter()
                .rfind(|made| made.reason == KEEPS_CLOSING && made.state != NominationState::Failed);
            let last = last.map_or(0, |made| made.time.as_millisecond());
            names.iter().map(|name| Ok(db.number(&sql, params![name, since, last])? as usize)).sum()
        })
    }

    /// The tuning candidates of the last day's verdicts with ids above `after`, each with that id and its case's rule.
    pub fn tuning_candidates(&self, after: i64) -> Result<Vec<(i64, String, TuningCandidate)>> {
        // The sums keep the planner to one day's outcomes, however long ago the last candidate was.
        let sql = "SELECT outcomes.id, rule, outcomes.outcome FROM outcomes JOIN cases ON cases.id = case_id
                   WHERE outcomes.id + 0 > ?1 AND time >= ?2 AND outcomes.outcome LIKE '%tuning_candidate%'
                   ORDER BY outcomes.id + 0";
        let rows: Vec<(i64, String, String)> = self.read(|db| db.rows(sql, params![after, db.now - DAY_MS]))?;
        let candidate = |(id, rule, outcome): (i64, String, String)| match serde_json::from_str(&outcome).ok()? {
            Outcome::Verdict(verdict) => Some((id, rule, verdict.tuning_candidate?)),
            Outcome::HandOver { .. } => None,
        };
        Ok(rows.into_iter().filter_map(candidate).collect())
    }
}
