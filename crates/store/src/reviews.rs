//! Labels that are evidence, and what follows from them for the alerts that code closed.

use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use squelch_records::{Label, LabelledBy, ProposalState};

use crate::db::{Transaction, column};
use crate::spend::DAY_MS;
use crate::{Closure, EVOLVE, Result, StoredProposal, Target, closings, journal, labels, precedents, queue};

const PERIOD_MS: i64 = 600_000;

/// A closing that a label has put to the test.
#[derive(Deserialize)]
struct Checked {
    number: i64,
    id: String,
    rule: String,
    case: Option<i64>,
    closer: LabelledBy,
    precedent: Option<String>,
    #[serde(deserialize_with = "column::flag")]
    shadow: bool,
    time: i64,
    audit: Option<i64>,
    /// What an earlier label found.
    missed: Option<i64>,
}

/// Tells every gate that these alerts have taken a label that is evidence.
pub(crate) fn note(db: &mut Transaction, numbers: impl Iterator<Item = i64>) -> Result<()> {
    let now = db.now;
    db.execute_each("INSERT INTO reviews (alert, time) VALUES (?1, ?2)", numbers.map(|number| list![number, now]))
}

/// The same, for alerts that code may have closed.
pub(crate) fn review(db: &mut Transaction, numbers: &[i64], is_attack: bool) -> Result<()> {
    note(db, numbers.iter().copied())?;
    let sql = "SELECT number, id, rule, case_id, closer, precedent, shadow, closings.time, audit, missed
               FROM closings JOIN alerts ON number = alert WHERE alert = ?1";
    let checked: Vec<Checked> = db.all_rows(sql, numbers.iter().map(|number| list![number]))?;
    let sql = "UPDATE closings SET missed = ?2 WHERE alert = ?1";
    db.execute_each(sql, checked.iter().map(|closing| list![closing.number, is_attack]))?;
    count(db, &checked, is_attack)?;
    closings::withdraw_audits(db, checked.iter().filter_map(|closing| closing.audit))?;
    let (mut revoked, mut demoted) = (HashSet::default(), HashSet::default());
    for Checked { id, rule, case, closer, precedent, shadow, missed, .. } in checked.iter().filter(|_| is_attack) {
        // The gate revokes the other patterns that the attack fits, but it may be down, or have precedent switched off.
        if let Some(precedent) = precedent.as_ref().filter(|&precedent| revoked.insert(precedent)) {
            precedents::revoke(db, precedent, id)?;
        }
        if *missed != Some(1) && !shadow && *closer == LabelledBy::Agent && demoted.insert((rule, case)) {
            let sql = "INSERT INTO demotions VALUES (?1, ?2, ?3) ON CONFLICT (rule) DO NOTHING";
            if db.execute(sql, params![rule, id, db.now])? > 0 {
                journal::write(db, "squelch", "returned verdicts to shadow after a miss", rule)?;
            }
            case.iter().try_for_each(|&case| closings::reopen_case(db, case))?;
            queue::enqueue(db, EVOLVE, rule, 1, db.now)?;
        }
    }
    Ok(())
}

/// Adds to the record of each closer on each rule.
fn count(db: &mut Transaction, checked: &[Checked], is_attack: bool) -> Result<()> {
    let mut by_trial = HashMap::<_, (i64, i64)>::default();
    for Checked { rule, closer, shadow, time, missed, .. } in checked {
        let (checks, misses) = by_trial.entry((time / PERIOD_MS, rule, closer, shadow)).or_default();
        *checks += i64::from(missed.is_none());
        *misses += i64::from(is_attack) - missed.unwrap_or(0);
    }
    for ((period, rule, closer, shadow), (checks, misses)) in by_trial {
        let trial = params![period, rule, closer, shadow];
        let trials =
            db.execute("INSERT INTO closing_trials VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT DO NOTHING", trial)?;
        let sql = "UPDATE closing_trials SET missed = missed + ?5
                   WHERE period = ?1 AND rule = ?2 AND closer = ?3 AND shadow = ?4 RETURNING missed";
        let in_trial = db.number(sql, &[&trial[..], params![misses]].concat())?;
        let (day, missed_trials) = (period * PERIOD_MS / DAY_MS, in_trial.signum() - (in_trial - misses).signum());
        db.execute(
            "UPDATE closing_counts SET checked = checked + ?5, missed = missed + ?6, trials = trials + ?7,
                 missed_trials = missed_trials + ?8 WHERE day = ?1 AND rule = ?2 AND closer = ?3 AND shadow = ?4",
            params![day, rule, closer, shadow, checks, misses, trials, missed_trials],
        )?;
    }
    Ok(())
}

/// An approved audit confirms the closing's label as the auditor's, and a rejected one makes it a true positive.
pub(crate) fn settle_audit(db: &mut Transaction, audit: &StoredProposal) -> Result<()> {
    let label = match audit.state {
        ProposalState::Approved => {
            db.value("SELECT label FROM alerts WHERE id = ?1", params![audit.subject])?.flatten()
        }
        ProposalState::Rejected => Some(Label::TruePositive),
        ProposalState::Waiting | ProposalState::Withdrawn => return Ok(()),
    };
    let (analyst, note) = (audit.decided_by.clone(), audit.note.clone());
    let closure = Closure { label, by: LabelledBy::Person, analyst, note, time: None };
    labels::apply(db, &Target::Alert(audit.subject.clone()), &closure).map(drop)
}
