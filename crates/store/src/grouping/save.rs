//! What a grouping writes, with one statement for each kind of change.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use jiff::Timestamp;
use squelch_records::Severity;

use super::{Coverage, Grouping};
use crate::closings::{self, Grounds, Unlabelled};
use crate::db::Transaction;
use crate::{AlertState, Case, Error, Result, Standing, StoredPrecedent, TRIAGE, precedents, queue, standing};

/// The maps are in the order of the tables' keys, so that neighbours on a page are written together.
#[derive(Default)]
pub(super) struct Changes {
    /// The ids of the new cases. All but the first are in `unsaved`.
    opened: Range<i64>,
    unsaved: Vec<Case>,
    /// Each changed case as it was.
    pub before: BTreeMap<i64, Case>,
    pub seen: BTreeMap<(String, i64), Timestamp>,
    pub placed: Vec<(i64, i64, AlertState)>,
    pub due: BTreeMap<i64, Timestamp>,
    pub cited: HashMap<String, StoredPrecedent>,
    pub closings: Vec<(Unlabelled, Grounds)>,
}

fn insert(db: &mut Transaction, cases: &[Case]) -> Result<Vec<i64>> {
    let row = |Case { sender_case, title, rule, severity, lead_alert, alerts, first_time, updated, .. }: &Case| {
        let (first_time, updated) = (first_time.as_millisecond(), updated.as_millisecond());
        list![sender_case, title, rule, *severity as u8, lead_alert, alerts, first_time, updated]
    };
    let sql = "INSERT INTO cases (sender_case, title, rule, severity, lead_alert, alerts, first_time, updated)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) RETURNING id";
    Ok(db.all_rows(sql, cases.iter().map(row))?.into_iter().map(|(id,)| id).collect())
}

impl Changes {
    /// Writers take turns, so the id of the first new case tells those of the rest.
    pub fn open(&mut self, db: &mut Transaction, case: &Case) -> Result<i64> {
        if self.opened.is_empty() {
            let id = insert(db, std::slice::from_ref(case))?[0];
            self.opened = id..id;
        } else {
            self.unsaved.push(case.clone());
        }
        self.opened.end += 1;
        Ok(self.opened.end - 1)
    }

    pub fn has_opened(&self, case: i64) -> bool {
        self.opened.contains(&case)
    }
}

impl Grouping<'_> {
    pub(super) fn save(self) -> Result<()> {
        let Grouping { db: Some(db), cases, coverage, changes, .. } = self else { return Ok(()) };
        let Changes { opened, unsaved, before, seen, placed, due, cited, closings } = changes;
        if !insert(db, &unsaved)?.into_iter().eq(opened.clone().skip(1)) {
            return Err(Error::Database("new cases were not given consecutive ids".into()));
        }
        // Most cases have only grown, which leaves their entries in the indexes alone.
        let (now, mut grown, mut changed) = (db.now, Vec::new(), Vec::new());
        for (id, before) in before {
            let case = &cases[&id];
            if *case == (Case { alerts: case.alerts, ..before }) { &mut grown } else { &mut changed }.push(case);
        }
        let sql = "UPDATE cases SET alerts = ?2, updated = ?3 WHERE id = ?1";
        db.execute_each(sql, grown.into_iter().map(|case| list![case.id, case.alerts, now]))?;
        db.execute_each(
            "UPDATE cases SET title = ?2, rule = ?3, severity = ?4, lead_alert = ?5, alerts = ?6, updated = ?7,
                 closed = ?8 WHERE id = ?1",
            changed.into_iter().map(|Case { id, title, rule, severity, lead_alert, alerts, closed, .. }| {
                list![id, title, rule, *severity as u8, lead_alert, alerts, now, closed.map(Timestamp::as_millisecond)]
            }),
        )?;
        db.execute_each(
            "INSERT INTO case_entities VALUES (?1, ?2, ?3)
             ON CONFLICT (entity, case_id) DO UPDATE SET seen = excluded.seen WHERE case_entities.seen < excluded.seen",
            seen.into_iter().map(|((entity, case), time)| list![entity, case, time.as_millisecond()]),
        )?;
        db.execute_each(
            "INSERT INTO coverage VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (case_id, fingerprint)
             DO UPDATE SET since = excluded.since, counted_since = excluded.counted_since, repeats = excluded.repeats",
            BTreeMap::from_iter(coverage).into_iter().flat_map(|(case, covered)| {
                covered.into_iter().map(move |(fingerprint, Coverage { since, counted_since, repeats })| {
                    list![case, fingerprint, since.as_millisecond(), counted_since.as_millisecond(), repeats]
                })
            }),
        )?;
        precedents::cite(db, cited.values())?;
        closings::close(db, closings)?;
        let sql = "UPDATE alerts SET case_id = ?2, state = ?3 WHERE number = ?1";
        db.execute_each(sql, placed.into_iter().map(|(number, case, state)| list![number, case, state]))?;
        let older = due.keys().filter(|case| !opened.contains(*case));
        db.execute_each(standing::RAISE, older.map(|case| list![case, Standing::Unprocessed as u8]))?;
        let job = |(case, due): (i64, Timestamp)| {
            let severity = cases.get(&case).map_or(Severity::Medium, |case| case.severity);
            (case.to_string(), severity as u8, due.as_millisecond())
        };
        queue::enqueue_each(db, TRIAGE, due.into_iter().map(job))
    }
}
