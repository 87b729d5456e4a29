//! What is known about each rule's alerts, cut down to the fields that tuning reads.

mod gather;
mod join;
mod project;
mod values;

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use serde::Serialize;
use squelch_engine::Sample;
use squelch_events::Problems;

pub use gather::{Gatherer, detections};
pub(crate) use project::{Projector, Views};

/// What an alert's label amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// A person closed it as a false positive or as expected.
    Benign,
    /// Labelled a true positive by anyone: a rule that keeps firing needs no proof.
    Attack,
    /// Its disposition is not known, so it is kept firing too.
    Unclear,
    /// Not closed, or closed by software.
    Open,
}

impl Verdict {
    pub fn must_fire(self) -> bool {
        matches!(self, Verdict::Attack | Verdict::Unclear)
    }
}

/// One alert.
#[derive(Clone, Copy)]
pub(crate) struct Observation {
    pub verdict: Verdict,
    /// A position in [`RuleEvidence::samples`]; none if the alert came without its event.
    pub sample: Option<u32>,
    pub second: Option<i64>,
    /// The same number for the same host.
    pub host: Option<u32>,
    /// For a correlation's alert, how many events it held.
    pub events: u32,
}

impl Observation {
    pub fn day(&self) -> Option<i64> {
        self.second.map(|second| second.div_euclid(86_400))
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub alerts: usize,
    /// Closed by a person as a false positive or as expected.
    pub benign: usize,
    pub true_positives: usize,
    /// Still open, closed by software, or with a disposition that is not known.
    pub other: usize,
}

impl Counts {
    pub(crate) fn of<'a>(observations: impl IntoIterator<Item = &'a Observation>) -> Counts {
        let mut counts = Counts::default();
        for observation in observations {
            counts.alerts += 1;
            *match observation.verdict {
                Verdict::Benign => &mut counts.benign,
                Verdict::Attack => &mut counts.true_positives,
                Verdict::Unclear | Verdict::Open => &mut counts.other,
            } += 1;
        }
        counts
    }
}

#[derive(Default)]
pub struct RuleEvidence {
    /// The distinct events, each with the id or place of its first alert.
    pub(crate) samples: IndexMap<Sample, Box<str>, RandomState>,
    pub(crate) observations: Vec<Observation>,
    /// What analysts wrote, which may quote an attacker.
    pub(crate) notes: IndexSet<String, RandomState>,
    /// Alerts from before the rule's last real change, which were left out.
    pub(crate) before_change: usize,
}

impl RuleEvidence {
    pub fn is_empty(&self) -> bool {
        self.observations.is_empty() && self.before_change == 0
    }

    pub(crate) fn sample(&self, position: usize) -> &Sample {
        self.samples.get_index(position).expect("observations hold positions in `samples`").0
    }

    /// Forgets the alerts from before `time`, except those that must keep firing.
    pub fn keep_since(&mut self, time: Timestamp) {
        let count = self.observations.len();
        self.observations.retain(|observation| {
            observation.verdict.must_fire() || observation.second.is_none_or(|second| second >= time.as_second())
        });
        self.before_change += count - self.observations.len();
    }
}

/// What became of the input.
#[derive(Debug, Default, Serialize)]
pub struct Intake {
    pub alerts: usize,
    pub labelled: usize,
    /// Records that were left out as copies of an earlier one.
    pub repeats: usize,
    pub unreadable: Problems,
    /// Dispositions that are not known, with their alerts.
    pub unknown_labels: BTreeMap<String, usize>,
    /// Names that fit no loaded rule, with their alerts.
    pub unknown_rules: BTreeMap<String, usize>,
    pub true_positives_of_unknown_rules: usize,
    /// Names that fit several.
    pub ambiguous_rules: BTreeMap<String, usize>,
    /// Closures that came without their events, and how many of them were found in the logs.
    pub without_event: usize,
    pub joined: usize,
}

impl Intake {
    /// Whether some of the input could not be understood.
    pub fn is_incomplete(&self) -> bool {
        self.unreadable.count > 0 || !self.unknown_labels.is_empty() || !self.ambiguous_rules.is_empty()
    }
}

pub struct Evidence {
    /// By position in the rule set.
    pub rules: Vec<RuleEvidence>,
    pub intake: Intake,
    /// The hosts, users, addresses and hashes of all true positives.
    pub(crate) attack_entities: IndexSet<String, RandomState>,
}
