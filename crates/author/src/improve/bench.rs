//! One rule with its captures: what any version of it scores there, and whether an edit is proved.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use rayon::prelude::*;
use serde::Serialize;
use squelch_engine::{Sample, evaluate, test_holds};
use squelch_records::{Alert, Count, FlagKind, GateKind, GateStatus, Label, LabelledBy, Source, digest};
use squelch_rules::{Rule, RuleFile, fold};
use squelch_tune::Report;

use crate::Result;
use crate::captures::{Captures, Events, Logs, Sighting, View, condition_of};
use crate::workshop::{Workshop, prove, set_gate};

/// One capture in this many is held apart.
const HELD_APART: usize = 3;

/// Some captures, by their positions.
#[derive(Clone, Debug, Default)]
pub(super) struct Scope {
    pub attack: BTreeSet<usize>,
    pub benign: BTreeSet<usize>,
}

impl Scope {
    /// The captures to work on, and those held apart. The choice goes by file name, so it is the same in every run.
    pub fn split(&self, captures: &Captures) -> [Scope; 2] {
        let held = |all: &BTreeSet<usize>| {
            let mut all = Vec::from_iter(all.iter().copied());
            all.sort_by_cached_key(|&capture| digest(captures.names[capture].rsplit(['/', '\\']).next()));
            BTreeSet::from_iter(all[..all.len() / HELD_APART].iter().copied())
        };
        let held = Scope { attack: held(&self.attack), benign: held(&self.benign) };
        [Scope { attack: &self.attack - &held.attack, benign: &self.benign - &held.benign }, held]
    }
}

/// How a rule does on some captures. An attack capture counts once, however often the rule fires in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Score {
    /// The attack captures.
    pub captures: usize,
    /// Those in which it fires on an event that the benign logs do not have too.
    pub detected: usize,
    /// Its alerts on the benign captures.
    pub false_positives: usize,
    /// Pairs of a host and a day on which those have events of its log source.
    pub host_days: usize,
    /// Detected captures, out of those and the false positives.
    pub precision: f64,
    /// Detected captures, out of all.
    pub recall: f64,
    /// The harmonic mean of the two.
    pub f1: f64,
    /// The false positives over the host-days.
    pub false_positives_per_host_day: f64,
}

impl Score {
    fn new(captures: usize, detected: usize, false_positives: usize, host_days: usize) -> Score {
        let share = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
        Score {
            captures,
            detected,
            false_positives,
            host_days,
            precision: share(detected, detected + false_positives),
            recall: share(detected, captures),
            f1: share(2 * detected, detected + false_positives + captures),
            false_positives_per_host_day: share(false_positives, host_days),
        }
    }

    pub(super) fn beats(&self, other: &Score) -> bool {
        (self.detected, other.false_positives) > (other.detected, self.false_positives)
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (captures, alerts) = (Count(self.captures, "capture"), Count(self.false_positives, "false positive"));
        write!(f, "{} of {captures} detected, with {alerts}", self.detected)
    }
}

pub(super) type Hit<'a> = (&'a Sample, &'a Sighting);

/// What one version of a rule fires on.
pub(super) struct Firing<'a> {
    pub true_positives: Vec<Hit<'a>>,
    /// In attack captures, but nothing tells them from an event of the benign logs.
    pub routine: Vec<Hit<'a>>,
    pub false_positives: Vec<Hit<'a>>,
    pub score: Score,
}

impl Firing<'_> {
    pub fn detected(&self) -> BTreeSet<usize> {
        self.true_positives.iter().map(|(_, sighting)| sighting.capture).collect()
    }
}

pub(super) struct Bench<'a> {
    pub workshop: Workshop<'a>,
    pub logs: &'a Logs,
    pub original: &'a Rule,
    pub captures: Arc<Captures>,
}

impl Bench<'_> {
    pub fn events(&self) -> &Events {
        &self.captures.sources[&self.original.logsource]
    }

    pub fn place(&self, sighting: &Sighting) -> Source {
        Source { file: self.captures.names[sighting.capture].clone(), record: sighting.record }
    }

    /// Reads the logs again if `rule` needs a field that was not kept.
    pub fn prepare_for(&mut self, rule: &Rule) -> Result<()> {
        let mut view = View::of(rule, self.workshop.knowledge);
        if !self.events().view.covers(&view) {
            view.add(self.events().view.clone());
            self.captures =
                Captures::read(self.logs, [(rule.logsource.clone(), view)].into(), self.workshop.mapping)?.into();
        }
        Ok(())
    }

    pub fn run(&self, rule: &Rule, scope: &Scope) -> Firing<'_> {
        let (condition, events) = (condition_of(rule), self.events());
        let fired: Vec<_> = Vec::from_iter(&events.distinct)
            .into_par_iter()
            .filter(|(sample, _)| evaluate(&condition, *sample) == Some(true))
            .collect();
        let hits = |captures: &BTreeSet<usize>| {
            let all = fired.iter().flat_map(|&(sample, sightings)| sightings.iter().map(move |seen| (sample, seen)));
            Vec::from_iter(all.filter(|(_, sighting)| captures.contains(&sighting.capture)))
        };
        // More fields may have been kept for other rules, and must make no difference to this one.
        let (own, hasher) = (View::of(rule, self.workshop.knowledge).fields, foldhash::quality::RandomState::default());
        let keywords = condition.clauses().filter(|(clause, _)| clause.field.is_none());
        let keywords = Vec::from_iter(keywords.flat_map(|(clause, _)| &clause.tests));
        let looks = |sample: &Sample| {
            let values = sample.iter().map(|(field, value)| (field, value, fold(value)));
            let read = values.filter(|(field, value, folded)| {
                own.contains(*field) || keywords.iter().any(|test| test_holds(test, value, folded))
            });
            hasher.hash_one(Vec::from_iter(read.map(|(field, _, folded)| (field, folded))))
        };
        let is_benign = |sighting: &Sighting| sighting.capture >= self.captures.attacks;
        let benign = fired.iter().filter(|(_, sightings)| sightings.iter().any(is_benign));
        let benign = HashSet::from_iter(benign.map(|(sample, _)| looks(sample)));
        let (routine, true_positives) =
            hits(&scope.attack).into_iter().partition(|(sample, _)| benign.contains(&looks(sample)));
        let mut firing =
            Firing { true_positives, routine, false_positives: hits(&scope.benign), score: Score::new(0, 0, 0, 0) };
        let false_positives = firing.false_positives.iter().map(|(_, sighting)| sighting.count).sum();
        firing.score =
            Score::new(scope.attack.len(), firing.detected().len(), false_positives, events.host_days(&scope.benign));
        firing
    }

    /// Whether every attack capture is detected within the budget.
    pub fn is_met(&self, score: &Score) -> bool {
        score.detected == score.captures && score.false_positives <= self.workshop.settings.budget(score.host_days)
    }

    /// The gates and flags of the edit from the original to `edited`.
    pub fn prove(&self, edited: &Rule, scope: &Scope) -> Result<Report> {
        let (before, after) = (self.run(self.original, scope), self.run(edited, scope));
        let labelled = [(&before.true_positives, Label::TruePositive), (&before.false_positives, Label::FalsePositive)];
        let alerts = labelled.into_iter().flat_map(|(hits, label)| {
            hits.iter().flat_map(move |hit| std::iter::repeat_n(self.alert(*hit, label), hit.1.count))
        });
        let cases = |path: &std::path::Path| RuleFile::read(path).ok();
        let Workshop { knowledge, mapping, context, settings, .. } = self.workshop;
        prove((knowledge, mapping, context), [self.original, edited], alerts, &cases, |proof| {
            let Score { false_positives, host_days, detected, .. } = after.score;
            settings.judge_volume(proof, before.score.false_positives, false_positives, host_days);
            if let Some(detail) = self.loss(&before, &after, edited) {
                set_gate(proof, GateKind::TruePositives, GateStatus::Failed, detail);
            }
            // Those two look only at the alerts from before the edit.
            let is_answered = |name| matches!(name, FlagKind::NoKnownAttack | FlagKind::RegressionToZero);
            proof.flags.retain(|flag| detected == 0 || !is_answered(flag.name));
            if host_days == 0 {
                proof.flag(FlagKind::WeakEvidence, format!("the benign logs have no event of {}", edited.logsource));
            }
            if let count @ 1.. = self.captures.unreadable.count {
                proof.flag(FlagKind::UnreadAlerts, format!("{} of the logs could not be read", Count(count, "record")));
            }
        })
    }

    /// Whole events are at hand here, so a missing field earns no benefit of the doubt as it does in an export.
    fn loss(&self, before: &Firing, after: &Firing, edited: &Rule) -> Option<String> {
        let condition = condition_of(edited);
        let lost = before.true_positives.iter().find(|(sample, _)| evaluate(&condition, *sample) != Some(true));
        let firing =
            BTreeSet::from_iter(after.true_positives.iter().chain(&after.routine).map(|(_, seen)| seen.capture));
        let silenced = before.routine.iter().find(|(_, sighting)| !firing.contains(&sighting.capture));
        let lost = lost.map(|(_, sighting)| format!("the true positive at {} would be lost", self.place(sighting)));
        lost.or_else(|| Some(format!("it would no longer fire in {}", self.captures.names[silenced?.1.capture])))
    }

    fn alert(&self, (sample, sighting): Hit, label: Label) -> Alert {
        let mut alert = Alert {
            time: sighting.time,
            source: Some(self.place(sighting)),
            event: serde_json::value::to_raw_value(sample).ok().map(Arc::from),
            label: Some(label),
            labelled_by: Some(LabelledBy::Person),
            ..Alert::default()
        };
        sighting.host.iter().for_each(|host| alert.entities.add("host", host));
        alert
    }
}
