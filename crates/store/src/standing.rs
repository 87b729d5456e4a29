//! Where a case stands, which orders the analysts' queue.

use serde::{Deserialize, Serialize};
use squelch_records::{Disposition, Label};

use crate::db::Transaction;
use crate::{Outcome, Result};

/// What triage has made of a case, the least urgent first. Work that no verdict covers ranks above a harmless verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// The agent would close it.
    Harmless,
    /// It has alerts that triage has yet to judge.
    Unprocessed,
    /// A spending cap stopped its triage.
    Capped,
    /// Anything else stopped its triage.
    Failed,
    /// The agent wants a person to act, or someone found an attack in it.
    Escalated,
    /// The agent says that harm is under way.
    Critical,
}

impl Standing {
    /// The least urgent first.
    pub const ALL: [Standing; 6] =
        [Self::Harmless, Self::Unprocessed, Self::Capped, Self::Failed, Self::Escalated, Self::Critical];

    /// Where an outcome leaves its case.
    pub fn after(outcome: &Outcome) -> Standing {
        match outcome {
            Outcome::Verdict(verdict) if verdict.critical => Self::Critical,
            Outcome::Verdict(verdict) if verdict.disposition == Disposition::Escalate => Self::Escalated,
            Outcome::Verdict(verdict) if verdict.status == Some(Label::TruePositive) => Self::Escalated,
            Outcome::Verdict(_) => Self::Harmless,
            Outcome::HandOver { reason, .. } if reason.ends_with("spending cap") => Self::Capped,
            Outcome::HandOver { .. } => Self::Failed,
        }
    }
}

/// Where a case stands whatever a verdict says: it may hold a known attack, or alerts that came during the run.
pub(crate) fn least(db: &mut Transaction, case: i64) -> Result<Standing> {
    for (condition, standing) in
        [("label = 'true_positive'", Standing::Escalated), ("state = 'waiting'", Standing::Unprocessed)]
    {
        let sql = format!("SELECT number FROM alerts WHERE case_id = ?1 AND {condition} LIMIT 1");
        if db.value::<i64>(&sql, params![case])?.is_some() {
            return Ok(standing);
        }
    }
    Ok(Standing::Harmless)
}

pub(crate) const RAISE: &str = "UPDATE cases SET standing = ?2 WHERE id = ?1 AND standing < ?2";

/// Returns whether it stood lower.
pub(crate) fn raise(db: &mut Transaction, case: i64, to: Standing) -> Result<bool> {
    Ok(db.execute(RAISE, params![case, to as u8])? > 0)
}

impl std::fmt::Display for Standing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
