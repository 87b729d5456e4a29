//! What has been going on: how often each rule fires, and on which hosts and users something is afoot.

use std::collections::BTreeMap;

use super::subject::Key;
use super::{Subject, TRIAL_SECONDS};

const WINDOW_MINUTES: i64 = TRIAL_SECONDS / 60;
/// Past this many pairs of an entity and a rule with fresh activity, the older half is forgotten.
const MAX_FRESH: usize = 200_000;

/// A rule's alerts in ten minutes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rate {
    pub here: u32,
    pub everywhere: u32,
}

impl Rate {
    pub fn max(self, other: Rate) -> Rate {
        Rate { here: self.here.max(other.here), everywhere: self.everywhere.max(other.everywhere) }
    }
}

/// One rule's true positives on one host or user, with no long pause between them.
#[derive(Clone, Copy)]
struct Incident {
    confirmed: i64,
    latest: i64,
}

/// Times are seconds. `fresh` and `incidents` are by entity, then by rule.
#[derive(Default)]
pub(super) struct Activity {
    by_minute: BTreeMap<(Key, i64), u32>,
    /// When the latest arrived, and when it happened.
    fresh: BTreeMap<(Key, Key), (i64, i64)>,
    incidents: BTreeMap<(Key, Key), Incident>,
    /// Any entity may have had fresh activity that arrived up to then.
    forgotten_until: Option<i64>,
}

fn about<'a, T>(map: &'a BTreeMap<(Key, Key), T>, subject: &'a Subject) -> impl Iterator<Item = &'a T> {
    subject.watched.iter().flat_map(|&(entity, _)| map.range((entity, 0)..=(entity, Key::MAX)).map(|(_, value)| value))
}

impl Activity {
    pub fn count(&mut self, subject: &Subject, second: i64) {
        for key in [subject.place_key, subject.rule_key] {
            *self.by_minute.entry((key, second.div_euclid(60))).or_default() += 1;
        }
    }

    /// In the ten minutes up to `second`, or if more in the ten from there on, as when alerts come newest first.
    pub fn rate(&self, subject: &Subject, second: i64, looks_ahead: bool) -> Rate {
        let minute = second.div_euclid(60);
        let sum = |key, from| {
            self.by_minute.range((key, from)..(key, from + WINDOW_MINUTES)).map(|(_, count)| count).sum::<u32>()
        };
        let count = |key| sum(key, minute + 1 - WINDOW_MINUTES).max(if looks_ahead { sum(key, minute) } else { 0 });
        Rate { here: count(subject.place_key), everywhere: count(subject.rule_key) }
    }

    /// It is fresh from its arrival, so that a source whose clock is behind still counts.
    pub fn mark_fresh(&mut self, subject: &Subject, second: i64, arrived: i64) {
        for &(entity, _) in &subject.watched {
            let latest = self.fresh.entry((entity, subject.rule_key)).or_insert((arrived, second));
            *latest = (arrived, second).max(*latest);
        }
        if self.fresh.len() > MAX_FRESH {
            let mut arrivals = Vec::from_iter(self.fresh.values().map(|&(arrived, _)| arrived));
            let middle = *arrivals.select_nth_unstable(MAX_FRESH / 2).1;
            self.fresh.retain(|_, (arrived, _)| *arrived > middle);
            self.forgotten_until = self.forgotten_until.max(Some(middle));
        }
    }

    /// What a person has found harmless is no longer a reason to look.
    pub fn clear_fresh(&mut self, subject: &Subject, second: i64) {
        for &(entity, _) in &subject.watched {
            if self.fresh.get(&(entity, subject.rule_key)).is_some_and(|&(_, happened)| happened == second) {
                self.fresh.remove(&(entity, subject.rule_key));
            }
        }
    }

    pub fn has_fresh(&self, subject: &Subject, since: i64) -> bool {
        self.forgotten_until > Some(since) || about(&self.fresh, subject).any(|&(arrived, _)| arrived > since)
    }

    pub fn confirm_attack(&mut self, subject: &Subject, now: i64, lasts: i64) {
        for &(entity, _) in &subject.watched {
            let new = Incident { confirmed: now, latest: now };
            let incident = self.incidents.entry((entity, subject.rule_key)).or_insert(new);
            *incident = if now - incident.latest > lasts {
                new
            } else {
                Incident { latest: now.max(incident.latest), ..*incident }
            };
        }
    }

    /// When the newest of the subject's incidents that have gone on since then was confirmed.
    pub fn incident(&self, subject: &Subject, since: i64) -> Option<i64> {
        about(&self.incidents, subject)
            .filter(|incident| incident.latest > since)
            .map(|incident| incident.confirmed)
            .max()
    }

    /// Whether the subject is more of an attack that people already know to be going on.
    pub fn is_known_attack(&self, subject: &Subject, since: i64) -> bool {
        let is_open = |&(entity, _): &(Key, _)| {
            self.incidents.get(&(entity, subject.rule_key)).is_some_and(|incident| incident.latest > since)
        };
        subject.watched.iter().all(is_open)
    }

    pub fn forget_before(&mut self, second: i64) {
        self.by_minute.retain(|&(_, minute), _| minute * 60 >= second);
        self.fresh.retain(|_, (arrived, _)| *arrived >= second);
        self.incidents.retain(|_, incident| incident.latest >= second);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_host(host: Key) -> Subject {
        let (rule, rule_key, place, place_key, is_critical, is_doubtful, marks, description) = Default::default();
        let watched = vec![(host, String::new())];
        Subject { rule, rule_key, place, place_key, watched, is_critical, is_doubtful, marks, description }
    }

    #[test]
    fn what_is_forgotten_to_save_memory_still_counts_as_fresh() {
        let (mut activity, last) = (Activity::default(), MAX_FRESH as i64);
        (0..=last).for_each(|second| activity.mark_fresh(&on_host(second as Key), second, second));
        assert_eq!(activity.fresh.len(), MAX_FRESH / 2);
        assert!(activity.has_fresh(&on_host(7), 6) && activity.has_fresh(&on_host(last as Key), last - 1));
        assert!(!activity.has_fresh(&on_host(7), last - 600));
    }
}
