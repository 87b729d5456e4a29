//! Rules in order of the benign alerts that they raise.

use std::cmp::Reverse;

use rayon::prelude::*;
use serde::Serialize;
use squelch_records::Severity;
use squelch_rules::RuleSet;

use crate::evidence::{Counts, Evidence};
use crate::prove::{Current, Spread};

#[derive(Debug, Serialize)]
pub struct Noise {
    #[serde(skip)]
    pub position: usize,
    pub rule: String,
    pub title: String,
    pub author: Option<String>,
    pub severity: Option<Severity>,
    /// Of the alerts that today's rule still fires on.
    #[serde(flatten)]
    pub counts: Counts,
    pub benign_per_day: Option<f64>,
    pub hosts: usize,
    /// Alerts that today's rule would not raise, or that are older than its last real change.
    pub already_fixed: usize,
}

pub fn rank(set: &RuleSet, evidence: &Evidence) -> Vec<Noise> {
    let noise = |(position, (rule, evidence))| {
        let rule: &squelch_rules::Rule = rule;
        let current = Current::of(rule, evidence);
        let (counts, spread) = (Counts::of(current.observations.iter().copied()), Spread::of(&current.observations));
        Noise {
            position,
            rule: rule.key().to_owned(),
            title: rule.title.clone(),
            author: rule.author.clone(),
            severity: rule.severity,
            counts,
            benign_per_day: spread.per_day(counts.benign),
            hosts: spread.hosts,
            already_fixed: current.already_fixed,
        }
    };
    let with_alerts = set
        .rules
        .par_iter()
        .zip(&evidence.rules)
        .enumerate()
        .filter(|(_, (rule, evidence))| rule.raises_alerts && !evidence.is_empty());
    let mut ranked: Vec<_> = with_alerts.map(noise).collect();
    ranked.sort_by_key(|noise| (Reverse(noise.counts.benign), Reverse(noise.counts.alerts), noise.position));
    ranked
}
