//! Tries an exclusion as an attacker who has read it.
//!
//! The attacker has an ordinary account on the machine. He copies an event that the exclusion silences, gives up
//! whatever in it he cannot have, and makes it do his work. If the rule fires on that event without the exclusion
//! and not with it, he has a bypass.

mod stage;

use serde::Serialize;
use squelch_engine::{Sample, evaluate};
use squelch_records::Count;
use squelch_rules::Condition;

use crate::Knowledge;
use crate::roles::Roles;

pub(crate) const DROP_FOLDER: &str = r"C:\Users\Public\";
pub(crate) const UNIX_DROP_FOLDER: &str = "/tmp/";

/// An event that the attacker can bring about.
#[derive(Clone, Debug, Serialize)]
pub struct Bypass {
    pub how: &'static str,
    pub event: Sample,
}

/// Never "safe": only what was tried.
#[derive(Clone, Debug, Default, Serialize)]
pub struct BypassReport {
    /// Staged events that the untuned rule fires on.
    pub events_tried: usize,
    pub tried: Vec<&'static str>,
    pub found: Option<Bypass>,
}

impl std::fmt::Display for BypassReport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.found, self.events_tried) {
            (Some(found), _) => write!(f, "bypassed by {}", found.how),
            (None, 0) => write!(f, "no bypass found, but the rule fires on none of the events that could be staged"),
            (None, tried) => write!(f, "no bypass found in {}", Count(tried, "staged event")),
        }
    }
}

pub(crate) struct Attacker<'a> {
    pub knowledge: &'a Knowledge,
    pub roles: &'a Roles,
    /// The rule without the exclusion.
    pub rule: &'a Condition,
}

impl Attacker<'_> {
    fn fires(&self, event: &Sample) -> bool {
        evaluate(self.rule, event) != Some(false)
    }

    /// Stages events from each of `seeds` against the `tuned` rule. Also returns some that it still catches.
    pub fn check<'s>(
        &self,
        tuned: &Condition,
        seeds: impl IntoIterator<Item = &'s Sample>,
    ) -> (BypassReport, Vec<Bypass>) {
        let (mut report, mut caught) = (BypassReport::default(), Vec::new());
        for staged in seeds.into_iter().flat_map(|seed| self.stage(seed)) {
            report.events_tried += 1;
            let is_new = !report.tried.contains(&staged.how);
            report.tried.extend(is_new.then_some(staged.how));
            if evaluate(tuned, &staged.event) == Some(false) {
                report.found = Some(staged);
                break;
            }
            caught.extend(is_new.then_some(staged));
        }
        (report, caught)
    }

    /// The events that the attacker would model on `seed`, and that the rule fires on.
    pub fn stage(&self, seed: &Sample) -> Vec<Bypass> {
        stage::stage(self, seed)
    }
}
