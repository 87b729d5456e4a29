//! Forgetting what is old. People's labels and true positives are evidence, and stay.

use jiff::Timestamp;

use crate::db::Transaction;
use crate::{EVOLVE, Result, Store, TRAFFIC_ANALYST, TRIAGE, TUNING};

/// Rows per transaction, so that intake never waits long for its turn.
const STEP: usize = 200;
const NO_EVIDENCE: &str = "(label IS NULL OR (labelled_by <> 'person' AND label <> 'true_positive'))";
const FORGET_RUN: [&str; 3] =
    ["DELETE FROM transcripts WHERE run = ?1", "DELETE FROM spend WHERE run = ?1", "DELETE FROM runs WHERE id = ?1"];

impl Store {
    /// Removes the cases that last changed before `cutoff`, with their runs, jobs and alerts, and the older alerts and
    /// runs that have no case. Between its transactions it asks whether to `go_on`.
    pub fn forget(&self, cutoff: Timestamp, mut go_on: impl FnMut() -> bool) -> Result<()> {
        let cutoff = cutoff.as_millisecond();
        let idle_cases = format!(
            "SELECT id FROM cases WHERE id > ?1 AND updated < ?2 AND NOT EXISTS (SELECT 1 FROM jobs
                 WHERE lane = '{TRIAGE}' AND subject = CAST(cases.id AS TEXT) AND state = 'leased') ORDER BY id LIMIT {STEP}"
        );
        // No index but the key's fits this, so none has to be read again for each step.
        let loose_alerts = format!(
            "SELECT number FROM alerts WHERE number > ?1 AND COALESCE(case_id, 0) = 0 AND state <> 'new' AND received < ?2
             AND {NO_EVIDENCE} ORDER BY number LIMIT {}",
            STEP * 10
        );
        // Every gate has long since read these.
        let reviews = format!("SELECT id FROM reviews WHERE id > ?1 AND time < ?2 ORDER BY id LIMIT {}", STEP * 100);
        let sweeps: [(String, Forget); 3] =
            [(idle_cases, forget_cases), (loose_alerts, forget_alerts), (reviews, forget_reviews)];
        self.write(|db| forget_the_rest(db, cutoff))?;
        for (search, forget) in sweeps {
            let mut after = 0;
            // The search may be long, so it runs outside the writer's turn.
            while let keys @ [.., last] = &self.read(|db| db.values::<i64>(&search, params![after, cutoff]))?[..] {
                after = *last;
                self.write(|db| crate::tallies::fold(db).and_then(|()| forget(db, keys, cutoff)))?;
                if !go_on() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// Removes the rows with these keys, unless they have changed since the cutoff.
type Forget = fn(&mut Transaction, &[i64], i64) -> Result<()>;

/// Runs each statement with each key.
fn for_each_key(db: &mut Transaction, keys: &[(i64,)], statements: &[&str]) -> Result<()> {
    statements.iter().try_for_each(|sql| db.execute_each(sql, keys.iter().map(|(key,)| list![key])))
}

/// Their alerts lose their case, which leaves them to the next sweep.
fn forget_cases(db: &mut Transaction, cases: &[i64], cutoff: i64) -> Result<()> {
    let sql = "DELETE FROM cases WHERE id = ?1 AND updated < ?2 RETURNING id";
    let cases: Vec<(i64,)> = db.all_rows(sql, cases.iter().map(|case| list![case, cutoff]))?;
    let jobs = || cases.iter().map(|(case,)| list![TRIAGE, case.to_string()]);
    let runs = db.all_rows("SELECT id FROM runs WHERE lane = ?1 AND subject = ?2", jobs())?;
    for_each_key(db, &runs, &FORGET_RUN)?;
    db.execute_each("DELETE FROM jobs WHERE lane = ?1 AND subject = ?2", jobs())?;
    let statements = [
        "UPDATE alerts SET case_id = NULL, run = NULL, state = 'history' WHERE case_id = ?1",
        "DELETE FROM outcomes WHERE case_id = ?1",
        "DELETE FROM coverage WHERE case_id = ?1",
        "DELETE FROM case_entities WHERE case_id = ?1",
    ];
    for_each_key(db, &cases, &statements)
}

fn forget_alerts(db: &mut Transaction, alerts: &[i64], _: i64) -> Result<()> {
    let sql = format!("DELETE FROM alerts WHERE number = ?1 AND {NO_EVIDENCE} RETURNING number");
    let alerts: Vec<(i64,)> = db.all_rows(&sql, alerts.iter().map(|number| list![number]))?;
    let sql = "SELECT audit FROM closings WHERE alert = ?1 AND audit IS NOT NULL";
    let audits = db.all_rows(sql, alerts.iter().map(|(number,)| list![number]))?;
    for_each_key(db, &audits, &["DELETE FROM proposals WHERE id = ?1"])?;
    for_each_key(db, &alerts, &["DELETE FROM records WHERE alert = ?1", "DELETE FROM closings WHERE alert = ?1"])
}

fn forget_reviews(db: &mut Transaction, reviews: &[i64], cutoff: i64) -> Result<()> {
    let sql = "DELETE FROM reviews WHERE id >= ?1 AND id <= ?2 AND time < ?3";
    db.execute(sql, params![reviews.first(), reviews.last(), cutoff]).map(drop)
}

/// The tables that stay small.
fn forget_the_rest(db: &mut Transaction, cutoff: i64) -> Result<()> {
    forget_runs(db, "subject = '' AND started < ?1", params![cutoff])?;
    db.execute("DELETE FROM nominations WHERE time < ?1 AND state <> 'queued'", params![cutoff])?;
    let orphans = "DELETE FROM jobs WHERE lane = ?1 AND subject NOT IN (SELECT CAST(id AS TEXT) FROM nominations)";
    db.execute(orphans, params![TUNING])?;
    let idle = "lane = ?2 AND COALESCE(finished, started) < ?1
                AND id NOT IN (SELECT run FROM jobs WHERE lane = ?2 AND run IS NOT NULL)";
    forget_runs(db, idle, params![cutoff, TUNING])?;
    forget_runs(db, "lane = ?1 AND started < ?2", params![EVOLVE, cutoff])?;
    db.execute("DELETE FROM evolutions WHERE started < ?1", params![cutoff])?;
    crate::lab::forget(db, cutoff)?;
    crate::traffic::forget(db, cutoff)?;
    forget_runs(db, "lane = ?2 AND finished < ?1", params![cutoff, TRAFFIC_ANALYST])
}

fn forget_runs(db: &mut Transaction, condition: &str, parameters: &[serde_json::Value]) -> Result<()> {
    let runs = db.rows(&format!("SELECT id FROM runs WHERE {condition}"), parameters)?;
    for_each_key(db, &runs, &FORGET_RUN)
}
