//! Builds [`Evidence`] from alert files, from logs, or from alerts given one by one.

use std::hash::BuildHasher;
use std::io;
use std::path::PathBuf;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use squelch_engine::{Sample, Scanner, evaluate};
use squelch_events::{AlertFormat, Mapping, Problem, ReadAlert};
use squelch_records::{Alert, Entities, Label, LabelledBy, Source, shorten};
use squelch_rules::{Condition, RuleSet};

use super::join::{Closure, Joiner};
use super::{Evidence, Intake, Observation, Projector, RuleEvidence, Verdict, Views};
use crate::Knowledge;

const MAX_NOTES: usize = 2000;
/// How many different unknown names are listed.
const MAX_NAMES: usize = 1000;

/// An alert, cut down on a worker's thread.
struct Entry {
    /// Several only if the alert's name for its rule is ambiguous.
    rules: Vec<usize>,
    name: String,
    verdict: Verdict,
    is_labelled: bool,
    unknown_label: Option<String>,
    reference: Box<str>,
    second: Option<i64>,
    entities: Entities,
    note: Option<String>,
    /// Each event, for the detection that it matched.
    samples: Vec<(usize, Sample)>,
    events: usize,
}

pub struct Gatherer<'a> {
    set: &'a RuleSet,
    mapping: &'a Mapping,
    views: Views<'a>,
    pile: Pile<'a>,
}

struct Pile<'a> {
    set: &'a RuleSet,
    evidence: Evidence,
    hosts: IndexSet<String, RandomState>,
    without_events: Vec<Closure>,
}

impl<'a> Gatherer<'a> {
    /// `also` has further conditions for some rules, such as their earlier versions, that the evidence must serve.
    pub fn new(set: &'a RuleSet, also: &[(usize, Condition)], knowledge: &Knowledge, mapping: &'a Mapping) -> Self {
        let rules = set.rules.iter().map(|_| RuleEvidence::default()).collect();
        let evidence = Evidence { rules, intake: Intake::default(), attack_entities: IndexSet::default() };
        let pile = Pile { set, evidence, hosts: IndexSet::default(), without_events: Vec::new() };
        Gatherer { set, mapping, views: Views::new(set, also, knowledge, mapping), pile }
    }

    pub fn read_alerts(&mut self, paths: &[PathBuf], format: &AlertFormat) -> io::Result<()> {
        let (set, views, order) = (self.set, &self.views, self.mapping.date_order);
        let (hasher, mut seen) = (&foldhash::quality::RandomState::default(), foldhash::HashSet::default());
        let new_worker = || {
            let mut projector = views.projector();
            move |batch: squelch_events::Batch| {
                let (mut entries, mut complaints) = (Vec::new(), Vec::new());
                let mut problems = batch.for_each(|place, record| {
                    let ReadAlert { alert, unknown_label, complaints: own, .. } = format.read(record, order)?;
                    complaints.extend(own.into_iter().map(|message| Problem {
                        file: place.file.clone(),
                        record: Some(place.record),
                        message,
                    }));
                    let identity = alert.id.is_some().then(|| identity(hasher, &alert, unknown_label.as_deref()));
                    entries.push((identity, entry(set, &mut projector, alert, unknown_label, Some(place))?));
                    Ok(())
                });
                complaints.into_iter().for_each(|complaint| problems.add(complaint));
                (entries, problems)
            }
        };
        let inputs = squelch_events::read(paths, new_worker, |(entries, problems)| {
            for (identity, entry) in entries {
                // Exports that overlap list an alert twice, and each copy would count as support for an exclusion.
                if identity.is_none_or(|identity| seen.insert(identity)) {
                    self.pile.add(entry);
                } else {
                    self.pile.evidence.intake.repeats += 1;
                }
            }
            self.pile.evidence.intake.unreadable.merge(problems);
            Ok(())
        })?;
        self.found_something(inputs.files, paths)
    }

    /// Takes alerts that are already records, such as those of a store.
    pub fn add_alerts(&mut self, alerts: impl IntoIterator<Item = Alert>) -> Result<(), String> {
        let mut projector = self.views.projector();
        alerts.into_iter().try_for_each(|alert| {
            // An event that cannot be read must not hold up every rule. Its alert counts as one without an event.
            let bare = Alert { event: None, events: Vec::new(), ..alert.clone() };
            let mut read = |alert| entry(self.set, &mut projector, alert, None, None);
            read(alert).or_else(|_| read(bare)).map(|entry| self.pile.add(entry))
        })
    }

    /// Takes every alert that the rules raise on these logs as one that a person gave `label`.
    pub fn scan_logs(&mut self, paths: &[PathBuf], label: Label) -> io::Result<()> {
        self.scan(paths, |set, projector, pile, alert| {
            let alert = Alert { id: None, label: Some(label), labelled_by: Some(LabelledBy::Person), ..alert.clone() };
            entry(set, projector, alert, None, None).map(|entry| pile.add(entry))
        })
    }

    /// Looks in these logs for the events of closures that came without one.
    pub fn join_logs(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        let mut joiner = Joiner::new(std::mem::take(&mut self.pile.without_events));
        self.scan(paths, |set, projector, _, alert| match (set.find(&alert.rule), &alert.event) {
            (&[rule], Some(event)) => joiner.offer(rule, alert, || projector.sample(rule, event.get().as_bytes())),
            _ => Ok(()),
        })?;
        for (closure, samples) in joiner.finish() {
            let evidence = &mut self.pile.evidence.rules[closure.rule];
            self.pile.evidence.intake.joined += 1;
            for (nth, sample) in samples.into_iter().enumerate() {
                let sample = Some(insert(evidence, sample, &closure.reference));
                match nth {
                    0 => evidence.observations[closure.observation].sample = sample,
                    _ => {
                        evidence.observations.push(Observation { sample, ..evidence.observations[closure.observation] })
                    }
                }
            }
        }
        Ok(())
    }

    fn scan(
        &mut self,
        paths: &[PathBuf],
        mut take: impl FnMut(&RuleSet, &mut Projector, &mut Pile, &Alert) -> Result<(), String>,
    ) -> io::Result<()> {
        let mut projector = self.views.projector();
        let mut on_alert =
            |alert: &Alert| take(self.set, &mut projector, &mut self.pile, alert).map_err(io::Error::other);
        let summary = Scanner::new(self.set, self.mapping).scan(paths, Some(&mut on_alert), |_| ())?;
        self.pile.evidence.intake.unreadable.merge(summary.problems);
        if summary.events > 0
            && summary.unrecognised_events == summary.events
            && summary.alerts_by_rule.iter().all(|&alerts| alerts == 0)
        {
            return Err(io::Error::other(format!(
                "no event in {} has a recognised source; name it with --logsource",
                paths[0].display()
            )));
        }
        self.found_something(summary.inputs.files, paths)
    }

    fn found_something(&self, files: usize, paths: &[PathBuf]) -> io::Result<()> {
        let Some(path) = paths.first().filter(|_| files == 0) else { return Ok(()) };
        let problem = self.pile.evidence.intake.unreadable.first.last();
        Err(io::Error::other(
            problem.map_or_else(|| format!("{} holds nothing that could be read", path.display()), Problem::to_string),
        ))
    }

    pub fn finish(self) -> Evidence {
        self.pile.evidence
    }
}

/// The detections that `rule` rests on: itself, unless it is a correlation.
pub fn detections(set: &RuleSet, rule: usize) -> Vec<usize> {
    let Some(correlation) = set.rules[rule].correlation() else { return vec![rule] };
    IndexSet::<usize>::from_iter(correlation.rules.iter().flat_map(|&member| detections(set, member)))
        .into_iter()
        .collect()
}

/// Takes in the label and the events, so that no copy which says anything new is lost.
fn identity(hasher: &impl BuildHasher, alert: &Alert, unknown_label: Option<&str>) -> u64 {
    let events = Vec::from_iter(alert.event.iter().chain(&alert.events).map(|event| event.get()));
    let label = (alert.label.map(|label| label as u8), alert.labelled_by.map(|by| by as u8), unknown_label);
    hasher.hash_one((&alert.id, &alert.rule, alert.time, label, events))
}

fn entry(
    set: &RuleSet,
    projector: &mut Projector,
    alert: Alert,
    unknown_label: Option<String>,
    place: Option<&Source>,
) -> Result<Entry, String> {
    let mut rules = set.find(&alert.rule).to_vec();
    if rules.len() > 1 && rules.iter().any(|&rule| Some(&set.rules[rule].title) == alert.title.as_ref()) {
        rules.retain(|&rule| Some(&set.rules[rule].title) == alert.title.as_ref());
    }
    let verdict = match (alert.label, alert.labelled_by) {
        (Some(Label::TruePositive), _) => Verdict::Attack,
        _ if unknown_label.is_some() => Verdict::Unclear,
        (Some(_), Some(LabelledBy::Person)) if rules.len() == 1 => Verdict::Benign,
        _ => Verdict::Open,
    };
    let mut samples = Vec::new();
    for detection in rules.iter().flat_map(|&rule| detections(set, rule)) {
        for event in alert.event.iter().chain(&alert.events) {
            let mut sample = projector.sample(detection, event.get().as_bytes())?;
            let matches = || {
                set.rules[detection]
                    .local_condition()
                    .is_some_and(|condition| evaluate(&condition, &sample) != Some(false))
            };
            if rules.contains(&detection) || matches() {
                // An export may have dropped the very field that would put an attack under an exclusion.
                sample.is_partial |= verdict.must_fire();
                samples.push((detection, sample));
            }
        }
    }
    // An export whose other columns are the case's, not the event's, has no event.
    samples.retain(|(_, sample)| sample.iter().next().is_some());
    let reference = alert.id.or_else(|| place.or(alert.source.as_ref()).map(Source::to_string)).unwrap_or_default();
    Ok(Entry {
        name: if rules.len() == 1 { String::new() } else { shorten(&alert.rule, 200) },
        rules,
        verdict,
        is_labelled: alert.label.is_some() || unknown_label.is_some(),
        unknown_label,
        reference: shorten(&reference, 200).into(),
        second: alert.time.map(|time| time.as_second()),
        entities: alert.entities,
        note: alert.note,
        samples,
        events: alert.events.len(),
    })
}

fn insert(evidence: &mut RuleEvidence, sample: Sample, reference: &str) -> u32 {
    let entry = evidence.samples.entry(sample);
    let position = entry.index() as u32;
    entry.or_insert_with(|| reference.into());
    position
}

impl Pile<'_> {
    fn add(&mut self, entry: Entry) {
        let Entry {
            rules,
            name,
            verdict,
            is_labelled,
            unknown_label,
            reference,
            second,
            entities,
            note,
            samples,
            events,
        } = entry;
        let intake = &mut self.evidence.intake;
        intake.alerts += 1;
        intake.labelled += usize::from(is_labelled);
        intake.true_positives_of_unknown_rules += usize::from(rules.is_empty() && verdict == Verdict::Attack);
        let names = if rules.is_empty() { &mut intake.unknown_rules } else { &mut intake.ambiguous_rules };
        for (counts, name) in [(names, (rules.len() != 1).then_some(name)), (&mut intake.unknown_labels, unknown_label)]
        {
            let Some(name) = name else { continue };
            let name = if counts.len() < MAX_NAMES || counts.contains_key(&name) { name } else { "(others)".into() };
            *counts.entry(name).or_default() += 1;
        }
        if verdict == Verdict::Attack {
            self.evidence.attack_entities.extend(entities.iter().flat_map(|(_, values)| values).cloned());
        }
        let host = entities.get("host").first().map(|host| self.hosts.insert_full(host.to_lowercase()).0 as u32);
        let observation = Observation { verdict, sample: None, second, host, events: events as u32 };
        for &rule in &rules {
            let evidence = &mut self.evidence.rules[rule];
            evidence
                .notes
                .extend(note.as_deref().filter(|_| evidence.notes.len() < MAX_NOTES).map(|note| shorten(note, 4000)));
            if self.set.rules[rule].correlation().is_some() {
                evidence.observations.push(observation);
                continue;
            }
            let own = samples.iter().find(|(detection, _)| *detection == rule).map(|(_, sample)| sample);
            if own.is_some_and(|sample| !is_bare(sample, &entities)) {
                continue;
            }
            if verdict != Verdict::Open {
                intake.without_event += 1;
                let (observation, entities, reference) =
                    (evidence.observations.len(), entities.clone(), reference.clone());
                self.without_events.push(Closure {
                    rule,
                    observation,
                    second,
                    entities,
                    reference,
                    must_fire: verdict.must_fire(),
                });
            }
            evidence.observations.push(observation);
        }
        for (rule, sample) in samples.into_iter().filter(|(_, sample)| !is_bare(sample, &entities)) {
            let evidence = &mut self.evidence.rules[rule];
            let sample = Some(insert(evidence, sample, &reference));
            evidence.observations.push(Observation { sample, ..observation });
        }
    }
}

/// Whether `sample` says nothing but who the alert is about, in columns such as `User`.
fn is_bare(sample: &Sample, entities: &Entities) -> bool {
    let kind = |field: &str| Entities::KINDS.into_iter().find(|kind| kind.eq_ignore_ascii_case(field));
    sample.iter().all(|(field, _)| kind(field).is_some_and(|kind| !entities.get(kind).is_empty()))
}
