//! The patterns that alerts were closed by, and the labels that they are learned from.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::db::{Transaction, column};
use crate::{Result, Store, StoredAlert, alerts, closings, journal};

/// A pattern that has closed an alert, or in shadow would have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredPrecedent {
    /// A digest of the rule and the pattern.
    pub id: String,
    /// The rule whose alerts it closes.
    pub rule: String,
    /// The pattern in words.
    pub summary: String,
    /// The pattern, in the form that the gate defines.
    #[serde(deserialize_with = "column::json")]
    pub pattern: Value,
    /// The trials behind it when it was last used.
    pub trials: u64,
    /// When that was.
    #[serde(deserialize_with = "column::time")]
    pub used: Timestamp,
    /// The id of the attack that revoked it.
    pub revoked_by: Option<String>,
}

const SELECT: &str = "SELECT id, rule, summary, pattern, trials, used, revoked_by FROM precedents";

/// Notes that these have been used.
pub(crate) fn cite<'a>(db: &mut Transaction, precedents: impl Iterator<Item = &'a StoredPrecedent>) -> Result<()> {
    let sql = "INSERT INTO precedents (id, rule, summary, pattern, trials, used, first_used) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)
               ON CONFLICT (id) DO UPDATE SET trials = excluded.trials, used = excluded.used";
    let now = db.now;
    db.execute_each(
        sql,
        precedents.map(|one| list![one.id, one.rule, one.summary, one.pattern.to_string(), one.trials, now]),
    )
}

pub(crate) fn revoke(db: &mut Transaction, precedent: &str, attack: &str) -> Result<()> {
    let sql = "UPDATE precedents SET revoked_by = ?2 WHERE id = ?1 AND revoked_by IS NULL";
    if db.execute(sql, params![precedent, attack])? == 0 {
        return Ok(());
    }
    journal::write(db, "squelch", &format!("revoked precedent {precedent} after a true positive"), attack)?;
    closings::reopen(db, "precedent = ?1", precedent.into())
}

impl Store {
    /// The number of the latest label that is evidence.
    pub fn last_review(&self) -> Result<i64> {
        self.read(|db| db.number("SELECT COALESCE(MAX(id), 0) FROM reviews", &[]))
    }

    /// A page of the labels that are evidence with numbers above `after`, each with its alert as it is now.
    pub fn reviews(&self, after: i64, limit: usize) -> Result<Vec<(i64, Option<StoredAlert>)>> {
        self.read(|db| {
            let sql = "SELECT id, alert FROM reviews WHERE id > ?1 ORDER BY id LIMIT ?2";
            let rows: Vec<(i64, i64)> = db.rows(sql, params![after, limit])?;
            let alerts = alerts::numbered(db, rows.iter().map(|&(_, alert)| alert))?;
            Ok(rows.into_iter().map(|(id, _)| id).zip(alerts).collect())
        })
    }

    /// The precedents of one rule that are not revoked.
    pub fn precedents_in_force(&self, rule: &str) -> Result<Vec<StoredPrecedent>> {
        self.read(|db| db.rows(&format!("{SELECT} WHERE rule = ?1 AND revoked_by IS NULL"), params![rule]))
    }

    /// Whether the precedent had been used by that time.
    pub fn was_cited_by(&self, precedent: &str, time: Timestamp) -> Result<bool> {
        let sql = "SELECT COUNT(*) FROM precedents WHERE id = ?1 AND first_used <= ?2";
        Ok(self.read(|db| db.number(sql, params![precedent, time.as_millisecond()]))? > 0)
    }

    /// The precedents that were used since then, the latest first.
    pub fn precedents(&self, since: Timestamp) -> Result<Vec<StoredPrecedent>> {
        self.read(|db| {
            db.rows(&format!("{SELECT} WHERE used >= ?1 ORDER BY used DESC, id"), params![since.as_millisecond()])
        })
    }

    /// Revokes a precedent that fits the attack with this id, and sends what it closed back to the gate.
    pub fn revoke(&self, precedent: &str, attack: &str) -> Result<()> {
        self.write(|db| revoke(db, precedent, attack))
    }
}
