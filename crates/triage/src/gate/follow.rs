//! Keeps precedent in step with the store. Every gate reads every alert and label, whichever gate places the alert.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use squelch_records::{Alert, Label, LabelledBy};
use squelch_store::{AlertFilter, AlertState, Result, Store, StoredAlert};

use super::profile::{Arrival, Profile};
use super::{BATCH, PAGE};
use crate::precedent::{Citation, Guard, Pattern, Precedents};

/// An alert to place, with what precedent says of it.
pub(super) type Judged = (Arrival, Result<Citation, Guard>);

pub(super) struct Follower {
    precedents: Precedents,
    /// The numbers of the last alert and label read. There is no last label before the first round.
    alert: i64,
    review: Option<i64>,
}

/// What one round has read from the store.
struct Round<'a, P> {
    store: &'a Store,
    profiler: P,
    in_force: HashMap<String, Vec<Pattern>>,
}

impl Follower {
    pub fn new(precedents: Precedents) -> Follower {
        Follower { precedents, alert: 0, review: None }
    }

    /// The number of the last alert that has had its chance to be judged.
    pub fn position(&self) -> i64 {
        self.alert
    }

    /// Reads on, and judges the new alerts among those read. Also says whether there is more to read.
    pub fn advance(
        &mut self,
        store: &Store,
        profiler: impl FnMut(&Alert) -> Arc<Profile>,
    ) -> Result<(Vec<Judged>, bool)> {
        let mut round = Round { store, profiler, in_force: HashMap::new() };
        let horizon = self.precedents.horizon(store.now());
        if self.read_labels(&mut round)? {
            return Ok((Vec::new(), true));
        }
        let mut judged = Vec::new();
        for _ in 0..BATCH / PAGE {
            let page = store.alerts(AlertFilter::NewOrSince(horizon), self.alert, PAGE)?;
            for stored in &page {
                let arrival = super::arrival(stored, &mut round.profiler);
                let subject = &arrival.profile.subject;
                match stored.state {
                    AlertState::New => judged
                        .push((arrival.clone(), self.precedents.judge(subject, arrival.happened(), arrival.received))),
                    AlertState::History => self.precedents.observe(subject, arrival.happened(), arrival.happened()),
                    _ => self.precedents.observe(subject, arrival.happened(), arrival.received),
                }
                self.learn(&mut round, stored, &arrival, false)?;
                self.alert = stored.number;
            }
            if page.len() < PAGE {
                return Ok((judged, false));
            }
        }
        Ok((judged, true))
    }

    /// Returns whether there may be more. Nothing is judged until every attack is known.
    fn read_labels<P: FnMut(&Alert) -> Arc<Profile>>(&mut self, round: &mut Round<P>) -> Result<bool> {
        let store = round.store;
        let mut learn = |follower: &mut Self, stored: &StoredAlert| {
            let arrival = super::arrival(stored, &mut round.profiler);
            let is_news = follower.review.is_some();
            follower.learn(round, stored, &arrival, is_news)
        };
        let Some(after) = self.review else {
            let last = store.last_review()?;
            store.each_alert(AlertFilter::Attacks).try_for_each(|attack| learn(self, &attack?))?;
            self.review = Some(last);
            return Ok(false);
        };
        let page = store.reviews(after, PAGE * 4)?;
        for (number, stored) in &page {
            // An alert that is yet to be read will bring its label along.
            let is_due =
                |stored: &&StoredAlert| stored.number <= self.alert || stored.alert.label == Some(Label::TruePositive);
            if let Some(stored) = stored.as_ref().filter(is_due) {
                learn(self, stored)?;
            }
            self.review = Some(*number);
        }
        Ok(page.len() == PAGE * 4)
    }

    /// `is_news` if the label has just been given, and is not being read again after a restart.
    fn learn<P>(&mut self, round: &mut Round<P>, stored: &StoredAlert, arrival: &Arrival, is_news: bool) -> Result<()> {
        let Alert { id, rule, label, labelled_by, .. } = &stored.alert;
        let is_evidence = |label: &Label| *label == Label::TruePositive || *labelled_by == Some(LabelledBy::Person);
        let Some(label) = label.filter(is_evidence) else { return Ok(()) };
        // A label that came with its alert, as in an import, was given long before it was stored.
        let given = stored.labelled_at.filter(|&given| given > stored.received).unwrap_or(arrival.happened());
        self.precedents.learn(&arrival.profile.subject, arrival.happened(), label, given);
        if label != Label::TruePositive {
            return Ok(());
        }
        let patterns = match round.in_force.entry(rule.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let stored = round.store.precedents_in_force(rule)?;
                unknown.insert(stored.into_iter().map(Pattern::from_stored).collect::<Result<_, _>>()?)
            }
        };
        let known = given.max(stored.received);
        for pattern in std::mem::take(patterns) {
            // An attack that says too little may have fitted any mined pattern, but not one that was learned after it.
            let is_missed = match self.precedents.revokes(&arrival.profile.subject, &pattern) {
                Some(is_missed) => is_missed,
                None => is_news || round.store.was_cited_by(&pattern.id, known)?,
            };
            match is_missed {
                true => round.store.revoke(&pattern.id, id.as_deref().unwrap_or_default())?,
                false => patterns.push(pattern),
            }
        }
        Ok(())
    }
}
