//! What to do about a noisy rule where no exclusion is safe. Each comes with its numbers.

use foldhash::HashMap;
use serde::Serialize;
use squelch_records::{Count, Severity};
use squelch_rules::{Correlation, Rule};

use crate::evidence::{Counts, Observation, Verdict};

const HOUR: i64 = 3600;
const DAY: i64 = 86_400;

#[derive(Clone, Debug, Serialize)]
pub struct Alternative {
    /// `threshold`, `throttle` or `lower_severity`.
    pub kind: &'static str,
    pub change: String,
    pub alerts_before: usize,
    pub alerts_after: usize,
    /// True positives that would raise no alert of their own.
    pub true_positives_hidden: usize,
}

impl std::fmt::Display for Alternative {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (before, after) = (Count(self.alerts_before, "alert"), Count(self.alerts_after, ""));
        write!(
            f,
            "{}: {before} to {after}, hiding {}",
            self.change,
            Count(self.true_positives_hidden, "known true positive")
        )
    }
}

pub(crate) fn alternatives(rule: &Rule, observations: &[&Observation]) -> Vec<Alternative> {
    let counts = Counts::of(observations.iter().copied());
    let offer = |kind, change: String, (alerts_after, true_positives_hidden)| Alternative {
        kind,
        change,
        alerts_before: counts.alerts,
        alerts_after,
        true_positives_hidden,
    };
    let mut timed = observations.to_vec();
    timed.sort_by_key(|observation| observation.second);
    let mut offers = Vec::new();
    if let Some(correlation) = rule.correlation() {
        offers.extend(
            raised_threshold(correlation, observations).map(|(events, after)| {
                offer("threshold", format!("Raise the threshold to {events} events"), (after, 0))
            }),
        );
    }
    if timed.first().is_some_and(|first| first.second.is_some()) {
        let thresholds = [2, 3, 5, 10, 20].map(|count| (count, bursts(&timed, count)));
        // The lowest that halves the alerts, preferably without hiding an attack.
        let best = thresholds
            .into_iter()
            .filter(|(_, (after, _))| after * 2 <= counts.alerts)
            .min_by_key(|(count, (_, hidden))| (*hidden, *count));
        let threshold = best.filter(|_| rule.correlation().is_none());
        offers.extend(threshold.map(|(count, result)| {
            offer("threshold", format!("Alert once when a host has {count} matches in an hour"), result)
        }));
        offers.push(offer("throttle", "Alert once a day for each host".into(), throttled(&timed)));
    }
    offers.retain(|offer| offer.alerts_after < offer.alerts_before);
    if let Some(lower) = rule.severity.and_then(|severity| Severity::ALL.into_iter().rfind(|lower| *lower < severity)) {
        let change = format!(
            "Lower the severity to {}, since {}% were benign",
            lower.name(),
            100 * counts.benign / counts.alerts.max(1)
        );
        offers.push(offer("lower_severity", change, (counts.alerts, 0)));
    }
    offers
}

/// The alerts that remain, and the attacks that are part of none, if a host needs `needed` matches within an hour.
fn bursts(timed: &[&Observation], needed: usize) -> (usize, usize) {
    let mut windows = HashMap::<_, std::collections::VecDeque<&Observation>>::default();
    let mut quiet_until = HashMap::default();
    let (mut alerts, mut caught) = (0, 0);
    for &observation in timed {
        let (second, window) = (observation.second.unwrap_or_default(), windows.entry(observation.host).or_default());
        while window.front().is_some_and(|first| first.second < Some(second - HOUR)) {
            window.pop_front();
        }
        window.push_back(observation);
        let is_in_burst = quiet_until.get(&observation.host).is_some_and(|&until| second < until);
        if window.len() >= needed || is_in_burst {
            caught += Counts::of(window.drain(..)).true_positives;
            if !is_in_burst {
                alerts += 1;
                quiet_until.insert(observation.host, second + HOUR);
            }
        }
    }
    (alerts, Counts::of(timed.iter().copied()).true_positives - caught)
}

/// The alerts that remain, and the attacks that fall silent behind a harmless alert, at one a day for each host.
fn throttled(timed: &[&Observation]) -> (usize, usize) {
    let mut last = HashMap::<_, &Observation>::default();
    let (mut alerts, mut hidden) = (0, 0);
    for &observation in timed {
        match last.get(&observation.host).filter(|shown| observation.second < shown.second.map(|second| second + DAY)) {
            Some(shown) => {
                hidden += usize::from(observation.verdict == Verdict::Attack && shown.verdict != Verdict::Attack)
            }
            None => {
                alerts += 1;
                last.insert(observation.host, observation);
            }
        }
    }
    (alerts, hidden)
}

/// The count of events that leaves the fewest benign alerts and every attack, and the alerts that then remain.
pub(crate) fn raised_threshold(correlation: &Correlation, observations: &[&Observation]) -> Option<(u32, usize)> {
    correlation.threshold()?;
    let smallest_attack = observations.iter().filter(|alert| alert.verdict.must_fire()).map(|alert| alert.events).min();
    let benign = observations.iter().filter(|alert| alert.verdict == Verdict::Benign).map(|alert| alert.events);
    let threshold =
        benign.filter(|&events| events > 0 && smallest_attack.is_none_or(|attack| events < attack)).max()? + 1;
    Some((threshold, observations.iter().filter(|alert| alert.events == 0 || alert.events >= threshold).count()))
}
