//! Alerts that code closed, the audits that check it, and what follows from a miss.

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use squelch_records::{
    Confidence, Disposition, Label, LabelledBy, Mode, Proof, Proposal, ProposalKind, Severity, Verdict, shorten,
};

use crate::db::{Transaction, column};
use crate::spend::DAY_MS;
use crate::{ALERTS_IN_FULL, Error, Result, Store, alerts, journal, labels, proposals, queue};

/// An outbox job with this prefix is about the closing of the alert whose id follows.
pub const CLOSING_SUBJECT: &str = "closing:";

/// What the settings let code close.
pub trait Policy: Send + Sync {
    /// How far the agent's verdicts on a rule are trusted.
    fn verdict_mode(&self, rule: &str) -> Mode;
    /// Draws whether a person is to check the next closing.
    fn draws_audit(&self) -> bool;
}

/// Why an alert may be closed.
pub(crate) struct Grounds {
    pub precedent: Option<String>,
    pub label: Label,
    pub note: String,
    pub mode: Mode,
}

impl Grounds {
    fn closer(&self) -> LabelledBy {
        if self.precedent.is_some() { LabelledBy::Precedent } else { LabelledBy::Agent }
    }
}

/// An alert that has no label.
#[derive(Clone, Deserialize)]
pub(crate) struct Unlabelled {
    number: i64,
    id: String,
    rule: String,
    /// Of its closing, if it ever had one.
    shadow: Option<i64>,
}

impl Unlabelled {
    /// Reads one by its number.
    pub const SELECT: &str = "SELECT number, id, rule, shadow FROM alerts LEFT JOIN closings ON alert = number
        WHERE number = ?1 AND labelled_by IS NULL";

    /// One that was ever closed before is left alone. A real closing replaces one in shadow, so that a precedent on
    /// trial does not hold up the agent.
    pub fn takes(&self, mode: Mode) -> bool {
        match mode {
            Mode::Off => false,
            Mode::Shadow => self.shadow.is_none(),
            Mode::On => self.shadow != Some(0),
        }
    }
}

/// That code closed an alert, or would have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Closing {
    /// Precedent or the agent.
    pub closer: LabelledBy,
    /// The id of the precedent.
    pub precedent: Option<String>,
    /// The alert was left open.
    #[serde(deserialize_with = "column::flag")]
    pub shadow: bool,
    /// The proposal that asks a person to check it.
    pub audit: Option<i64>,
    /// When a miss undid it.
    #[serde(deserialize_with = "column::optional_time")]
    pub reopened: Option<Timestamp>,
}

/// The record of one closer on one rule. The trials are periods of ten minutes in which a person checked a closing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say what is counted")]
pub struct ClosingCounts {
    pub rule: String,
    pub closer: LabelledBy,
    #[serde(deserialize_with = "column::flag")]
    pub shadow: bool,
    pub closed: u64,
    pub checked: u64,
    pub missed: u64,
    pub trials: u64,
    pub missed_trials: u64,
}

/// A rule whose verdicts are back in shadow, whatever the settings say.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Demotion {
    /// The rule.
    pub rule: String,
    /// The attack that the agent closed.
    pub alert: String,
    /// When a person found it.
    #[serde(deserialize_with = "column::time")]
    pub time: Timestamp,
}

/// Closes alerts on grounds that they [take](Unlabelled::takes), or in shadow notes that it would.
pub(crate) fn close(db: &mut Transaction, closings: Vec<(Unlabelled, Grounds)>) -> Result<()> {
    let (now, (real, shadows)): (_, (Vec<_>, _)) =
        (db.now, closings.into_iter().partition(|(_, why)| why.mode == Mode::On));
    for (shadow, closings) in [(true, &shadows), (false, &real)] {
        db.execute_each(
            "INSERT INTO closings (alert, closer, precedent, shadow, time) VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (alert)
             DO UPDATE SET closer = excluded.closer, precedent = excluded.precedent, shadow = excluded.shadow, time = excluded.time",
            closings.iter().map(|(alert, why)| list![alert.number, why.closer(), why.precedent, shadow, now]),
        )?;
        let mut counts = HashMap::<_, u64>::default();
        closings.iter().for_each(|(alert, why)| *counts.entry((&alert.rule, why.closer())).or_default() += 1);
        db.execute_each(
            "INSERT INTO closing_counts (day, rule, closer, shadow, closed) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (day, rule, closer, shadow) DO UPDATE SET closed = closing_counts.closed + excluded.closed",
            counts.into_iter().map(|((rule, closer), count)| list![now / DAY_MS, rule, closer, shadow, count]),
        )?;
    }
    db.execute_each(
        "UPDATE alerts SET label = ?2, labelled_by = ?3, note = ?4, labelled_at = ?5,
             state = CASE WHEN state = 'new' THEN 'closed' ELSE state END WHERE number = ?1",
        real.iter().map(|(alert, why)| list![alert.number, why.label, why.closer(), why.note, now]),
    )?;
    let drawn =
        Vec::from_iter(real.iter().filter(|_| db.setup.policy.as_ref().is_some_and(|policy| policy.draws_audit())));
    let stored = alerts::numbered(db, drawn.iter().map(|(alert, _)| alert.number))?;
    for ((Unlabelled { number, id, rule, .. }, why), stored) in drawn.into_iter().zip(stored) {
        let named = stored.and_then(|stored| stored.alert.title);
        let title = format!("Was this alert of {} harmless?", shorten(named.as_ref().unwrap_or(rule), 200));
        let body = json!({"rule": rule, "closed_by": why.closer(), "precedent": why.precedent, "why": why.note});
        let (kind, proof) = (ProposalKind::Audit, Proof::default());
        let audit = proposals::insert(db, &Proposal { kind, subject: id.clone(), title, body, proof, run: None })?;
        db.execute("UPDATE closings SET audit = ?2 WHERE alert = ?1", params![number, audit])?;
    }
    announce(db, real.iter().map(|(alert, _)| &alert.id))
}

fn announce<'a>(db: &mut Transaction, ids: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
    queue::announce(db, ids.map(|id| format!("{CLOSING_SUBJECT}{id}")), 0)
}

/// The mode of the agent's verdicts on a rule.
pub(crate) fn verdict_mode(db: &mut Transaction, known: &mut HashMap<String, Mode>, rule: &str) -> Result<Mode> {
    if !known.contains_key(rule) {
        let mode = db.setup.policy.as_ref().map_or(Mode::Off, |policy| policy.verdict_mode(rule));
        let is_demoted =
            mode == Mode::On && db.number("SELECT COUNT(*) FROM demotions WHERE rule = ?1", params![rule])? > 0;
        known.insert(rule.into(), if is_demoted { Mode::Shadow } else { mode });
    }
    Ok(known[rule])
}

/// Closes the alerts that a run was shown in full and their repeats, or reopens those that earlier verdicts closed.
/// `decided` is the run of the verdict before it.
pub(crate) fn follow_verdict(db: &mut Transaction, case: i64, run: i64, decided: i64, verdict: &Verdict) -> Result<()> {
    let harmless =
        verdict.status.filter(|&label| verdict.disposition == Disposition::Close && label != Label::TruePositive);
    let Some(label) = harmless else { return reopen_case(db, case) };
    let has_attack = "SELECT COUNT(*) FROM alerts WHERE case_id = ?1 AND (label = 'true_positive' OR severity = ?2)";
    if verdict.confidence == Confidence::Low || db.number(has_attack, params![case, Severity::Critical as u8])? > 0 {
        return Ok(());
    }
    // A duplicate that came after an alert which stays open may be a repeat of that one.
    let spoken_for: Vec<i64> = db.values(
        "WITH shown AS (SELECT number FROM alerts WHERE case_id = ?1 AND state = 'triaged' AND run > ?2
                        ORDER BY severity DESC, number LIMIT ?3),
         unjudged AS (SELECT number FROM alerts WHERE case_id = ?1 AND (state = 'waiting' OR (state = 'triaged'
             AND labelled_by IS NULL AND number NOT IN (SELECT number FROM shown) AND NOT EXISTS
             (SELECT 1 FROM closings WHERE alert = number AND closer = 'agent' AND reopened IS NULL))))
         SELECT number FROM alerts WHERE case_id = ?1 AND labelled_by IS NULL AND (number IN (SELECT number FROM shown)
             OR (state = 'duplicate' AND number <= COALESCE((SELECT MIN(number) FROM unjudged), number)))",
        params![case, decided, ALERTS_IN_FULL],
    )?;
    let (mut modes, mut closings) = (HashMap::default(), Vec::new());
    for alert in db.all_rows::<Unlabelled, _>(Unlabelled::SELECT, spoken_for.iter().map(|number| list![number]))? {
        let (mode, note) = (verdict_mode(db, &mut modes, &alert.rule)?, format!("Closed on the verdict of run {run}"));
        if alert.takes(mode) {
            closings.push((alert, Grounds { precedent: None, label, note, mode }));
        }
    }
    close(db, closings)?;
    // The case keeps its coverage, so that repeats are closed with it and cost no further run.
    labels::close_if_decided(db, case)
}

/// Undoes the closings for which `condition` holds, unless a person has since decided.
pub(crate) fn reopen(db: &mut Transaction, condition: &str, key: serde_json::Value) -> Result<()> {
    let closed: Vec<(i64, String, Option<i64>)> = db.rows(
        &format!(
            "SELECT number, id, audit FROM alerts JOIN closings ON alert = number
             WHERE {condition} AND shadow = 0 AND labelled_by = closer"
        ),
        params![key],
    )?;
    let sql = "UPDATE alerts SET label = NULL, labelled_by = NULL, note = NULL, labelled_at = NULL,
               state = CASE WHEN state = 'closed' THEN 'new' ELSE state END WHERE number = ?1";
    db.execute_each(sql, closed.iter().map(|(number, ..)| list![number]))?;
    let (sql, now) = ("UPDATE closings SET reopened = ?2 WHERE alert = ?1", db.now);
    db.execute_each(sql, closed.iter().map(|(number, ..)| list![number, now]))?;
    withdraw_audits(db, closed.iter().filter_map(|&(.., audit)| audit))?;
    announce(db, closed.iter().map(|(_, id, _)| id))
}

pub(crate) fn reopen_case(db: &mut Transaction, case: i64) -> Result<()> {
    reopen(db, "case_id = ?1", case.into())?;
    let sql = "UPDATE cases SET closed = NULL, updated = ?2 WHERE id = ?1
               AND EXISTS (SELECT 1 FROM alerts WHERE case_id = ?1 AND labelled_by IS NULL)";
    db.execute(sql, params![case, db.now]).map(drop)
}

pub(crate) fn withdraw_audits(db: &mut Transaction, audits: impl Iterator<Item = i64>) -> Result<()> {
    let sql = "UPDATE proposals SET state = 'withdrawn', decided = ?2, decided_by = 'squelch' WHERE id = ?1 AND decided IS NULL";
    let now = db.now;
    db.execute_each(sql, audits.map(|audit| list![audit, now]))
}

impl Store {
    /// How code closed the alert with this id, if it did or in shadow would have.
    pub fn closing(&self, id: &str) -> Result<Option<Closing>> {
        let sql = "SELECT closer, precedent, shadow, audit, reopened FROM closings JOIN alerts ON number = alert WHERE id = ?1";
        self.read(|db| db.row(sql, params![id]))
    }

    /// The ids of the alerts that were reopened at this time or later.
    pub fn reopened_since(&self, time: Timestamp) -> Result<Vec<String>> {
        let sql = "SELECT id FROM closings JOIN alerts ON number = alert WHERE reopened >= ?1 ORDER BY number";
        self.read(|db| db.values(sql, params![time.as_millisecond()]))
    }

    /// What was closed from that day on, and what people found.
    pub fn closing_counts(&self, since: Timestamp) -> Result<Vec<ClosingCounts>> {
        let sql = "SELECT rule, closer, shadow, CAST(SUM(closed) AS BIGINT), CAST(SUM(checked) AS BIGINT),
                       CAST(SUM(missed) AS BIGINT), CAST(SUM(trials) AS BIGINT), CAST(SUM(missed_trials) AS BIGINT)
                   FROM closing_counts WHERE day >= ?1 GROUP BY rule, closer, shadow ORDER BY 4 DESC, rule";
        self.read(|db| db.rows(sql, params![since.as_millisecond() / DAY_MS]))
    }

    /// The rules that a miss has returned to shadow.
    pub fn demotions(&self) -> Result<Vec<Demotion>> {
        self.read(|db| db.rows("SELECT rule, alert, time FROM demotions ORDER BY time", &[]))
    }

    /// Lets the settings decide again whether verdicts close this rule's alerts.
    pub fn restore(&self, rule: &str, by: &str) -> Result<()> {
        self.write(|db| match db.execute("DELETE FROM demotions WHERE rule = ?1", params![rule])? {
            0 => Err(Error::NotFound(format!("rule `{rule}` that a miss has returned to shadow"))),
            _ => journal::write(db, by, "trusted verdicts again", rule),
        })
    }
}
