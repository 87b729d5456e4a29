//! Closures: who said what about an alert or a case.

use jiff::Timestamp;
use squelch_records::{Label, LabelledBy};

use crate::db::Transaction;
use crate::{Result, Standing, Store, TRIAGE, closings, reviews, standing};

/// A decision about alerts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Closure {
    /// `None` closes without deciding, as for a duplicate case.
    pub label: Option<Label>,
    /// Nothing but a person's label replaces a person's label or a true positive.
    pub by: LabelledBy,
    /// The person or account.
    pub analyst: Option<String>,
    /// What they wrote.
    pub note: Option<String>,
    /// When they decided, if not now. It then leaves later labels alone, so a late delivery undoes no correction.
    pub time: Option<Timestamp>,
}

impl Closure {
    /// Whether it is a person's label, or anyone's true positive.
    pub(crate) fn is_evidence(&self) -> bool {
        self.label.is_some_and(|label| label == Label::TruePositive || self.by == LabelledBy::Person)
    }
}

/// What a closure is about. One about a case leaves alone the alerts that a person labelled one by one.
#[derive(Clone, Debug)]
pub enum Target {
    /// An alert, by id.
    Alert(String),
    /// A case's alerts.
    Case {
        /// The case.
        id: i64,
        /// The number of the last alert that the closer saw. Later ones stay open.
        through: i64,
    },
    /// The alerts that came with this case id of their sender's, and happened before the closure.
    SenderCase(String),
    /// An alert, by id, that its sender has since put in the closed case, if it happened before the closure.
    Member(String),
}

impl Store {
    /// Labels alerts, ends their cases' coverage and closes the cases that have no open alert left.
    /// Returns how many alerts took the label.
    pub fn label(&self, target: &Target, closure: &Closure) -> Result<usize> {
        self.write_alerts(|db| apply(db, target, closure))
    }
}

pub(crate) fn apply(db: &mut Transaction, target: &Target, closure: &Closure) -> Result<usize> {
    let time = closure.time.map_or(db.now, Timestamp::as_millisecond);
    let until = closure.time.map_or(i64::MAX, Timestamp::as_millisecond);
    let (condition, keys) = match target {
        Target::Alert(id) => ("id = ?7", params![id].to_vec()),
        Target::Case { id, through } => ("case_id = ?7 AND number <= ?8", params![id, through].to_vec()),
        Target::SenderCase(case) => {
            ("sender_case = ?7 AND (time <= ?8 OR received <= ?8)", params![case, until].to_vec())
        }
        Target::Member(id) => ("id = ?7 AND (time <= ?8 OR received <= ?8)", params![id, until].to_vec()),
    };
    let with_case = !matches!(target, Target::Alert(_));
    let sql = format!(
        "UPDATE alerts SET label = ?1, labelled_by = ?2, analyst = ?3, note = ?4, labelled_at = ?5, labelled_with_case = ?6,
             state = CASE WHEN state = 'new' AND ?2 = 'person' THEN 'history' ELSE state END
         WHERE {condition} AND (labelled_by IS NULL
             OR (labelled_by <> 'person' AND (?2 = 'person' OR COALESCE(label, '') <> 'true_positive'))
             OR (?2 = 'person' AND labelled_at {} ?5 AND labelled_with_case >= ?6
                 AND (CAST(?1 AS TEXT) IS NOT NULL OR label IS NULL)))
         RETURNING number, case_id",
        if closure.time.is_some() { "<" } else { "<=" }
    );
    let values = params![closure.label, closure.by, closure.analyst, closure.note, time, with_case];
    let labelled: Vec<(i64, Option<i64>)> = db.rows(&sql, &[values, &keys[..]].concat())?;
    let is_attack = closure.label == Some(Label::TruePositive);
    if closure.is_evidence() {
        reviews::review(db, &Vec::from_iter(labelled.iter().map(|&(number, _)| number)), is_attack)?;
    }
    let cases: std::collections::BTreeSet<_> = labelled.iter().filter_map(|&(_, case)| case).collect();
    for &case in cases.iter().filter(|_| is_attack) {
        // The verdict was wrong about the case, even if this is not one of the alerts that it closed.
        if standing::raise(db, case, Standing::Escalated)? {
            closings::reopen_case(db, case)?;
        }
    }
    cases.into_iter().try_for_each(|case| settle_case(db, case))?;
    Ok(labelled.len())
}

pub(crate) fn close_if_decided(db: &mut Transaction, case: i64) -> Result<()> {
    let sql = "UPDATE cases SET closed = ?2, updated = ?2 WHERE id = ?1 AND closed IS NULL
               AND NOT EXISTS (SELECT 1 FROM alerts WHERE case_id = ?1 AND labelled_by IS NULL)";
    db.execute(sql, params![case, db.now]).map(drop)
}

fn settle_case(db: &mut Transaction, case: i64) -> Result<()> {
    db.execute("DELETE FROM coverage WHERE case_id = ?1", params![case])?;
    close_if_decided(db, case)?;
    // Triage that has not begun is not worth paying for once people have decided all that it would speak for.
    let cancelled = db.execute(
        "DELETE FROM jobs WHERE lane = ?1 AND subject = ?2 AND state <> 'leased' AND run IS NULL AND NOT EXISTS
         (SELECT 1 FROM alerts WHERE case_id = ?3 AND state IN ('waiting', 'duplicate')
          AND COALESCE(labelled_by, '') <> 'person')",
        params![TRIAGE, case.to_string(), case],
    )?;
    if cancelled > 0 {
        db.execute("UPDATE alerts SET state = 'history' WHERE case_id = ?1 AND state = 'waiting'", params![case])?;
    }
    Ok(())
}
