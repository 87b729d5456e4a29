//! What a grouping reads. Each question is put for many keys at once, and never twice for one.

use std::hash::Hash;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squelch_records::{Label, Mode};

use super::{CASES_BY_ENTITY, Coverage, Grouping};
use crate::closings::Unlabelled;
use crate::db::{Transaction, column};
use crate::{Outcome, Result, Standing, cases};

/// Answers that hold for as long as the transaction lasts.
#[derive(Default)]
pub(super) struct Stored {
    pub coverage: HashMap<(i64, String), Option<Coverage>>,
    /// When each entity was last in an open case that the agent escalated.
    pub escalated: HashMap<String, Option<i64>>,
    pub is_revoked: HashMap<String, bool>,
    pub unlabelled: HashMap<i64, Option<Unlabelled>>,
    /// The label and note with which the agent closed each case.
    pub verdicts: HashMap<i64, Option<(Label, Option<String>)>>,
    pub modes: HashMap<String, Mode>,
}

fn distinct<T: Ord>(keys: impl Iterator<Item = T>) -> Vec<T> {
    let mut keys = Vec::from_iter(keys);
    keys.sort_unstable();
    keys.dedup();
    keys
}

fn first<T>(rows: Vec<T>) -> Option<T> {
    rows.into_iter().next()
}

/// Adds to `known` the answer for each of `keys` that it lacks.
fn fill<'k, K, Row: DeserializeOwned, V>(
    db: &mut Option<&mut Transaction>,
    known: &mut HashMap<K::Owned, V>,
    keys: impl IntoIterator<Item = &'k K>,
    sql: impl FnOnce() -> String,
    answer: impl Fn(Vec<Row>) -> V,
) -> Result<()>
where
    K: Ord + Hash + Serialize + ToOwned<Owned: Eq + Hash> + ?Sized + 'k,
{
    let Some(db) = db else { return Ok(()) };
    let keys = distinct(keys.into_iter().filter(|&key| !known.contains_key(key)));
    if !keys.is_empty() {
        let rows = db.rows_for_each(&sql(), keys.iter().map(|key| list![key]))?;
        known.extend(keys.into_iter().map(K::to_owned).zip(rows.into_iter().map(answer)));
    }
    Ok(())
}

impl Grouping<'_> {
    /// Reads ahead for [`Grouping::case_of_sender`].
    pub fn foresee_senders<'k>(&mut self, names: impl IntoIterator<Item = &'k str>) -> Result<()> {
        let sql = || "SELECT id FROM cases WHERE sender_case = ?1".into();
        fill(&mut self.db, &mut self.senders, names, sql, |rows: Vec<(i64,)>| first(rows).map(|(id,)| id))
    }

    /// Reads ahead for [`Grouping::latest_cases_of`].
    pub fn foresee_entities<'k>(&mut self, entities: impl IntoIterator<Item = &'k str>) -> Result<()> {
        #[derive(Deserialize)]
        struct Seen(i64, #[serde(deserialize_with = "column::time")] Timestamp);

        let sql = || {
            format!(
                "SELECT case_id, seen FROM case_entities JOIN cases ON id = case_id
                 WHERE entity = ?1 AND sender_case IS NULL ORDER BY case_id DESC LIMIT {CASES_BY_ENTITY}"
            )
        };
        let by_case = |rows: Vec<Seen>| rows.into_iter().map(|Seen(case, time)| (case, time)).collect();
        fill(&mut self.db, &mut self.latest_by_entity, entities, sql, by_case)
    }

    /// Reads ahead for alerts that may join cases, each given as its number, the case and its fingerprint.
    pub fn foresee_joining(&mut self, alerts: &[(i64, i64, &str)]) -> Result<()> {
        self.read_cases(alerts.iter().map(|&(_, case, _)| case))?;
        self.read_coverage(alerts.iter().map(|&(_, case, fingerprint)| (case, fingerprint)))?;
        let may_be_closed = |&&(_, case, fingerprint): &&(i64, i64, &str)| {
            self.cases.get(&case).is_some_and(|case| case.closed.is_some())
                && matches!(self.stored.coverage.get(&(case, fingerprint.to_owned())), Some(Some(_)))
        };
        let repeats = Vec::from_iter(alerts.iter().filter(may_be_closed));
        self.read_verdicts(repeats.iter().map(|(_, case, _)| case))?;
        self.foresee_closings(repeats.iter().map(|(number, ..)| number), [], [])
    }

    /// Reads ahead for [`Grouping::close`], by alerts' numbers and precedents' ids, and for [`Grouping::is_escalated`].
    pub fn foresee_closings<'k>(
        &mut self,
        alerts: impl IntoIterator<Item = &'k i64>,
        precedents: impl IntoIterator<Item = &'k str>,
        entities: impl IntoIterator<Item = &'k str>,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Latest(i64, #[serde(deserialize_with = "column::json")] Outcome);

        let (db, stored) = (&mut self.db, &mut self.stored);
        fill(db, &mut stored.unlabelled, alerts, || Unlabelled::SELECT.into(), first)?;
        let sql = || "SELECT id FROM precedents WHERE id = ?1 AND revoked_by IS NOT NULL".into();
        fill(db, &mut stored.is_revoked, precedents, sql, |rows: Vec<(String,)>| !rows.is_empty())?;
        let sql = || {
            format!(
                "SELECT seen, outcomes.outcome
                 FROM (SELECT case_id, seen FROM case_entities WHERE entity = ?1 ORDER BY case_id DESC LIMIT 20) AS latest
                 JOIN cases ON cases.id = latest.case_id JOIN outcomes ON outcomes.id = cases.outcome
                 WHERE closed IS NULL AND standing + 0 >= {}",
                Standing::Escalated as u8
            )
        };
        // A true positive raises a case's standing too, but that is for precedent's own guard to weigh.
        let is_escalated = |Latest(_, outcome): &Latest| Standing::after(outcome) >= Standing::Escalated;
        let last_seen = |rows: Vec<Latest>| rows.into_iter().filter(is_escalated).map(|Latest(seen, _)| seen).max();
        fill(db, &mut stored.escalated, entities, sql, last_seen)
    }

    pub(super) fn read_cases(&mut self, ids: impl IntoIterator<Item = i64>) -> Result<()> {
        let Some(db) = &mut self.db else { return Ok(()) };
        let ids = distinct(ids.into_iter().filter(|id| !self.cases.contains_key(id)));
        if !ids.is_empty() {
            self.cases.extend(cases::with_ids(db, ids)?.into_iter().map(|case| (case.id, case)));
        }
        Ok(())
    }

    pub(super) fn read_coverage<'k>(&mut self, keys: impl IntoIterator<Item = (i64, &'k str)>) -> Result<()> {
        let Some(db) = &mut self.db else { return Ok(()) };
        let keys = keys.into_iter().map(|(case, fingerprint)| (case, fingerprint.to_owned()));
        let keys = distinct(keys.filter(|key| !self.stored.coverage.contains_key(key)));
        let sql = "SELECT since, counted_since, repeats FROM coverage WHERE case_id = ?1 AND fingerprint = ?2";
        let rows = db.rows_for_each(sql, keys.iter().map(|(case, fingerprint)| list![case, fingerprint]))?;
        self.stored.coverage.extend(keys.into_iter().zip(rows.into_iter().map(first)));
        Ok(())
    }

    pub(super) fn read_verdicts<'k>(&mut self, cases: impl IntoIterator<Item = &'k i64>) -> Result<()> {
        let sql =
            "SELECT label, note FROM alerts WHERE case_id = ?1 AND state = 'triaged' AND labelled_by = 'agent' LIMIT 1";
        fill(&mut self.db, &mut self.stored.verdicts, cases, || sql.into(), first)
    }
}
