//! The gate's view of the store: one transaction, in which each row is read once and written once.
//!
//! What the gate foresees is read many rows at a time, and anything else when it is asked for. All is written at the end.

mod read;
mod save;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::Deserialize;
use squelch_records::{Label, Mode};

use crate::closings::{self, Grounds, Unlabelled};
use crate::db::{Transaction, column};
use crate::{AlertState, Case, Error, Result, Store, StoredPrecedent};

/// More than one, so that a late backlog or a skewed clock does not cut live alerts off from their case.
const CASES_BY_ENTITY: usize = 4;

/// That a case's triage has seen, or is about to see, an alert with some fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Coverage {
    /// When that alert arrived.
    #[serde(deserialize_with = "column::time")]
    pub since: Timestamp,
    /// When the count of repeats began.
    #[serde(deserialize_with = "column::time")]
    pub counted_since: Timestamp,
    /// How many repeats have been skipped since.
    pub repeats: u32,
}

/// Changes to cases, which are stored together or not at all. The default one has no store behind it and keeps
/// everything in memory, which is how a long history is replayed quickly.
#[derive(Default)]
pub struct Grouping<'a> {
    db: Option<&'a mut Transaction>,
    cases: HashMap<i64, Case>,
    senders: HashMap<String, Option<i64>>,
    latest_by_entity: HashMap<String, BTreeMap<i64, Timestamp>>,
    coverage: HashMap<i64, HashMap<String, Coverage>>,
    stored: read::Stored,
    changes: save::Changes,
}

impl Store {
    /// Runs `work` while no other writer runs, on any machine.
    pub fn group<T>(&self, work: impl FnOnce(&mut Grouping) -> Result<T>) -> Result<T> {
        self.write_alerts(|db| {
            let mut grouping = Grouping { db: Some(db), ..Grouping::default() };
            let value = work(&mut grouping)?;
            grouping.save().map(|()| value)
        })
    }
}

impl Grouping<'_> {
    /// The numbers, from `first` to `last`, of the alerts that no gate has placed.
    pub fn still_new(&mut self, first: i64, last: i64) -> Result<HashSet<i64>> {
        let Some(db) = &mut self.db else { return Ok(HashSet::default()) };
        let sql = "SELECT number FROM alerts WHERE state = 'new' AND number >= ?1 AND number <= ?2";
        Ok(db.values::<i64>(sql, params![first, last])?.into_iter().collect())
    }

    /// The case with this id, as changed so far.
    pub fn case(&mut self, id: i64) -> Result<&Case> {
        self.read_cases([id])?;
        self.cases.get(&id).ok_or_else(|| Error::NotFound(format!("case {id}")))
    }

    /// The case that its sender knows by this name.
    pub fn case_of_sender(&mut self, name: &str) -> Result<Option<i64>> {
        self.foresee_senders([name])?;
        Ok(self.senders.get(name).copied().flatten())
    }

    /// The newest few cases that have this entity and that no sender named, with the entity's latest time in each.
    pub fn latest_cases_of(&mut self, entity: &str) -> Result<Vec<(i64, Timestamp)>> {
        Ok(self.cases_of(entity)?.iter().rev().take(CASES_BY_ENTITY).map(|(&case, &time)| (case, time)).collect())
    }

    fn cases_of(&mut self, entity: &str) -> Result<&mut BTreeMap<i64, Timestamp>> {
        if !self.latest_by_entity.contains_key(entity) {
            self.foresee_entities([entity])?;
            self.latest_by_entity.entry(entity.into()).or_default();
        }
        Ok(self.latest_by_entity.get_mut(entity).expect("it was just put there"))
    }

    /// Whether the entity was in a case since then that the agent has escalated and nobody has closed.
    pub fn is_escalated(&mut self, entity: &str, since: Timestamp) -> Result<bool> {
        self.foresee_closings([], [], [entity])?;
        Ok(self.stored.escalated.get(entity).copied().flatten().is_some_and(|seen| seen >= since.as_millisecond()))
    }

    /// Adds a case and returns the id that it was given.
    pub fn open(&mut self, case: Case) -> Result<i64> {
        let id = match &mut self.db {
            Some(db) => self.changes.open(db, &case)?,
            None => self.cases.len() as i64 + 1,
        };
        self.senders.extend(case.sender_case.clone().map(|name| (name, Some(id))));
        self.cases.insert(id, Case { id, ..case });
        Ok(id)
    }

    /// Changes a case's title, lead, count and closure.
    pub fn change(&mut self, id: i64, change: impl FnOnce(&mut Case)) -> Result<()> {
        self.case(id)?;
        if self.db.is_some() {
            self.changes.before.entry(id).or_insert_with(|| self.cases[&id].clone());
        }
        self.cases.entry(id).and_modify(change);
        Ok(())
    }

    /// Notes that an alert of the case had this entity at this time.
    pub fn note_entity(&mut self, id: i64, entity: &str, time: Timestamp) -> Result<()> {
        if self.case(id)?.sender_case.is_none() {
            self.cases_of(entity)?.entry(id).and_modify(|seen| *seen = time.max(*seen)).or_insert(time);
        }
        if self.db.is_some() {
            let seen = self.changes.seen.entry((entity.to_owned(), id)).or_insert(time);
            *seen = time.max(*seen);
        }
        Ok(())
    }

    /// The coverage of a fingerprint in a case.
    pub fn coverage(&mut self, id: i64, fingerprint: &str) -> Result<Option<Coverage>> {
        let known = self.coverage.get(&id).and_then(|covered| covered.get(fingerprint)).copied();
        if known.is_some() || self.db.is_none() || self.changes.has_opened(id) {
            return Ok(known);
        }
        self.read_coverage([(id, fingerprint)])?;
        Ok(self.stored.coverage[&(id, fingerprint.to_owned())])
    }

    /// Sets the coverage of a fingerprint in a case.
    pub fn cover(&mut self, id: i64, fingerprint: &str, coverage: Coverage) {
        self.coverage.entry(id).or_default().insert(fingerprint.to_owned(), coverage);
    }

    /// Does in memory what a person's label does to a case in a store.
    pub fn end_coverage(&mut self, id: i64) {
        self.coverage.remove(&id);
    }

    /// Puts an alert in a case: parked for a triage at `due` at the latest, or with none as a duplicate.
    pub fn place(&mut self, number: i64, id: i64, due: Option<Timestamp>) -> Result<()> {
        if self.db.is_some() {
            if let Some(due) = due {
                self.changes.due.entry(id).and_modify(|known| *known = due.min(*known)).or_insert(due);
            }
            let state = if due.is_some() { AlertState::Waiting } else { AlertState::Duplicate };
            self.changes.placed.push((number, id, state));
        }
        Ok(())
    }

    /// Closes a new alert by a precedent, or in shadow notes that it would. Returns whether it is closed.
    pub fn close(
        &mut self,
        number: i64,
        precedent: impl FnOnce() -> StoredPrecedent,
        label: Label,
        mode: Mode,
    ) -> Result<bool> {
        if self.db.is_none() {
            return Ok(mode == Mode::On);
        }
        let precedent = precedent();
        let StoredPrecedent { id, summary, trials, .. } = &precedent;
        self.foresee_closings([], [id.as_str()], [])?;
        // Another gate may have done so a moment ago.
        if self.stored.is_revoked[id] {
            return Ok(false);
        }
        let note = format!("Precedent {id}: {summary}; {trials} trials without a true positive");
        let grounds = Grounds { precedent: Some(id.clone()), label, note, mode };
        self.changes.cited.entry(id.clone()).or_insert(precedent);
        self.close_on(number, grounds)
    }

    /// Closes a new alert as a repeat in a case that the agent closed, if it may. Returns whether it did.
    pub fn close_repeat(&mut self, number: i64, rule: &str, id: i64) -> Result<bool> {
        self.read_verdicts([&id])?;
        let (Some((label, note)), Some(db)) = (self.stored.verdicts.get(&id).cloned().flatten(), &mut self.db) else {
            return Ok(false);
        };
        let mode = closings::verdict_mode(db, &mut self.stored.modes, rule)?;
        Ok(mode == Mode::On
            && self.close_on(number, Grounds { precedent: None, label, note: note.unwrap_or_default(), mode })?)
    }

    fn close_on(&mut self, number: i64, grounds: Grounds) -> Result<bool> {
        self.foresee_closings([&number], [], [])?;
        let alert: Option<Unlabelled> =
            self.stored.unlabelled[&number].clone().filter(|alert| alert.takes(grounds.mode));
        let is_closed = alert.is_some() && grounds.mode == Mode::On;
        self.changes.closings.extend(alert.map(|alert| (alert, grounds)));
        Ok(is_closed)
    }
}
