//! Cases, and what a triage run is given.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squelch_records::{Alert, Severity, Verdict};

use crate::db::{Transaction, column};
use crate::{Error, Result, Run, Store, alerts, outcomes};

/// A case file holds this many new alerts and this many earlier ones at most, the most severe first.
const MAX_NEW_ALERTS: usize = 500;
const MAX_EARLIER_ALERTS: usize = 20;
/// A model is shown this many of the new ones with their events, and its verdict closes no others.
pub const ALERTS_IN_FULL: usize = 20;

/// Alerts that belong together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// Never used twice.
    pub id: i64,
    /// The sender's own name for it.
    pub sender_case: Option<String>,
    /// From its lead alert.
    pub title: String,
    /// The rule of its lead alert.
    pub rule: String,
    /// The highest among its alerts. An alert without one counts as medium.
    #[serde(deserialize_with = "column::severity")]
    pub severity: Severity,
    /// The number of the first alert with that severity.
    pub lead_alert: i64,
    /// How many alerts it has, duplicates included.
    pub alerts: i64,
    /// The time of its first alert.
    #[serde(deserialize_with = "column::time")]
    pub first_time: Timestamp,
    /// When it last changed.
    #[serde(deserialize_with = "column::time")]
    pub updated: Timestamp,
    /// When its latest triage began.
    #[serde(deserialize_with = "column::optional_time")]
    pub triaged: Option<Timestamp>,
    /// When its last open alert was closed.
    #[serde(deserialize_with = "column::optional_time")]
    pub closed: Option<Timestamp>,
    /// The id of its latest outcome.
    pub outcome: Option<i64>,
}

/// What one triage run is to look at. A resumed run gets the same new alerts.
#[derive(Clone, Debug)]
pub struct CaseFile {
    /// The case as it is now.
    pub case: Case,
    /// The alerts that this run decides: all that no verdict has, parked or handed over. Most severe first.
    pub new_alerts: Vec<Alert>,
    /// How many more new alerts there are than `new_alerts` holds.
    pub left_out: usize,
    /// Some of the alerts that earlier verdicts decided.
    pub earlier_alerts: Vec<Alert>,
    /// How many alerts the gate skipped as repeats of these.
    pub duplicates: usize,
    /// The latest verdict, which makes this run a re-triage.
    pub earlier_verdict: Option<Verdict>,
}

const SELECT: &str =
    "SELECT id, sender_case, title, rule, severity, lead_alert, alerts, first_time, updated, triaged, closed,
    outcome FROM cases";

fn select(db: &mut Transaction, rest: &str, parameters: &[Value]) -> Result<Vec<Case>> {
    db.rows(&format!("{SELECT} WHERE {rest}"), parameters)
}

/// Those of these cases that exist, in the same order.
pub(crate) fn with_ids(db: &mut Transaction, ids: impl IntoIterator<Item = i64>) -> Result<Vec<Case>> {
    db.all_rows(&format!("{SELECT} WHERE id = ?1"), ids.into_iter().map(|id| list![id]))
}

pub(crate) fn get(db: &mut Transaction, id: i64) -> Result<Case> {
    select(db, "id = ?1", params![id])?.pop().ok_or_else(|| Error::NotFound(format!("case {id}")))
}

/// The case that a triage job is about.
pub(crate) fn of_subject(subject: &str) -> Result<i64> {
    subject.parse().map_err(|_| Error::NotFound(format!("case {subject}")))
}

impl Store {
    /// The case with this id.
    pub fn case(&self, id: i64) -> Result<Case> {
        self.read(|db| get(db, id))
    }

    /// A page of cases with ids below `before`, newest first.
    pub fn cases(&self, before: i64, limit: usize) -> Result<Vec<Case>> {
        self.read(|db| select(db, "id < ?1 ORDER BY id DESC LIMIT ?2", params![before, limit]))
    }

    /// What the run of a triage job is to look at.
    pub fn case_file(&self, run: &Run) -> Result<CaseFile> {
        let id = of_subject(&run.subject)?;
        self.read(|db| {
            // The next verdict speaks for the alerts of a failed run too, so it must be given them in full.
            let (decided, earlier_verdict) = outcomes::latest_verdict(db, id)?.unzip();
            let decided = decided.unwrap_or(0);
            let mut taken_up = |comparison: &str, limit: usize| -> Result<Vec<Alert>> {
                let rest = format!(
                    "number IN (SELECT number FROM alerts WHERE case_id = ?1 AND state = 'triaged' AND run {comparison} ?2
                     ORDER BY severity DESC, number LIMIT ?3) ORDER BY severity DESC, number"
                );
                Ok(alerts::select(db, &rest, params![id, decided, limit])?.into_iter().map(|one| one.alert).collect())
            };
            let (new_alerts, earlier_alerts) = (taken_up(">", MAX_NEW_ALERTS)?, taken_up("<=", MAX_EARLIER_ALERTS)?);
            let count_new = "SELECT COUNT(*) FROM alerts WHERE case_id = ?1 AND state = 'triaged' AND run > ?2";
            let count_duplicates = "SELECT COUNT(*) FROM alerts WHERE case_id = ?1 AND state = 'duplicate'";
            Ok(CaseFile {
                case: get(db, id)?,
                left_out: db.number(count_new, params![id, decided])? as usize - new_alerts.len(),
                duplicates: db.number(count_duplicates, params![id])? as usize,
                earlier_verdict,
                new_alerts,
                earlier_alerts,
            })
        })
    }
}
