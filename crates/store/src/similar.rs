//! What was decided before about alerts like this one.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;
use squelch_records::{Alert, LabelledBy, Verdict};

use crate::{Result, Store, alerts, outcomes};

/// How many of the newest are weighed, for the rule and for each entity.
const CANDIDATES_BY_RULE: usize = 100;
const CANDIDATES_BY_ENTITY: usize = 10;

/// An earlier alert that was labelled, or whose case has a verdict.
#[derive(Clone, Debug)]
pub struct PastCase {
    /// Its case. An imported alert has none.
    pub case_id: Option<i64>,
    /// The alert, with its label, who gave it and their note.
    pub alert: Alert,
    /// The agent's latest verdict on the case, which is no evidence.
    pub verdict: Option<Verdict>,
    /// The entities that it shares with the alert asked about, as `kind:value`.
    pub shared_entities: Vec<String>,
}

impl Store {
    /// Decided alerts with the same rule or a shared entity, one per case. The most alike come first, then people's
    /// labels, then the newest. No alert, label or verdict is later than the store's clock, and none is from
    /// the case of the stored alert that has `alert`'s id.
    pub fn similar(&self, alert: &Alert, limit: usize) -> Result<Vec<PastCase>> {
        let entities: BTreeSet<String> = alert.entities.keys().collect();
        self.read(|db| {
            let (now, own) = (db.now, "SELECT case_id, sender_case FROM alerts WHERE id = ?1");
            let (own_case, sender_case): (Option<i64>, Option<String>) =
                db.row(own, params![alert.id])?.unwrap_or_default();

            let by_rule = params![alert.rule, CANDIDATES_BY_RULE, now];
            let labelled = "SELECT number FROM alerts WHERE rule = ?1 AND label IS NOT NULL AND time <= ?3
                            AND labelled_at <= ?3 ORDER BY time DESC LIMIT ?2";
            let decided = "SELECT lead_alert FROM cases WHERE rule = ?1 AND outcome IS NOT NULL AND first_time <= ?3
                           ORDER BY id DESC LIMIT ?2";
            let mut numbers: BTreeSet<i64> = db.values(labelled, by_rule)?.into_iter().collect();
            numbers.extend(db.values::<i64>(decided, by_rule)?);
            for entity in entities.iter().take(20) {
                numbers.extend(db.values::<i64>(
                    "SELECT lead_alert FROM case_entities JOIN cases ON id = case_id WHERE entity = ?1
                     AND (outcome IS NOT NULL OR closed IS NOT NULL) AND first_time <= ?3
                     ORDER BY case_id DESC LIMIT ?2",
                    params![entity, CANDIDATES_BY_ENTITY, now],
                )?);
            }
            let mut found = Vec::new();
            for mut past in alerts::numbered(db, numbers)?.into_iter().flatten() {
                let is_later = |time: Option<Timestamp>| time.is_some_and(|time| time.as_millisecond() > now);
                if is_later(past.alert.time)
                    || past.alert.id == alert.id
                    || (own_case.is_some() && past.case_id == own_case)
                    || (sender_case.is_some() && past.sender_case == sender_case)
                {
                    continue;
                }
                if is_later(past.labelled_at) {
                    (past.alert.label, past.alert.labelled_by, past.alert.note) = (None, None, None);
                }
                let shared_entities = past.alert.entities.keys().filter(|key| entities.contains(key)).collect();
                found.push(PastCase { case_id: past.case_id, alert: past.alert, verdict: None, shared_entities });
            }
            found.sort_by_key(|PastCase { alert: past, shared_entities, .. }| {
                let likeness = shared_entities.len() + if past.rule == alert.rule { 2 } else { 0 };
                Reverse((likeness, past.labelled_by == Some(LabelledBy::Person), past.time))
            });
            let (mut cases, mut best) = (BTreeSet::new(), Vec::new());
            for mut past in found.into_iter().filter(|past| past.case_id.is_none_or(|case| cases.insert(case))) {
                if best.len() == limit {
                    break;
                }
                let latest = past.case_id.map(|case| outcomes::verdict_at(db, case, now)).transpose()?.flatten();
                past.verdict = latest.map(|(_, verdict)| verdict);
                if past.verdict.is_some() || past.alert.label.is_some() {
                    best.push(past);
                }
            }
            Ok(best)
        })
    }
}
