//! Rules over files, to alerts and a summary.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use squelch_events::{Batch, Event, Inputs, Mapping, Problems, Reader, Schema, SourceId};
use squelch_records::{Alert, LogSource, Source, digest};
use squelch_rules::{Condition, Rule, RuleSet};

use crate::CorrelationReport;
use crate::correlate::{Correlations, Correlator, Occurrence};
use crate::fast::{Groups, Matcher};

/// What a scan read and found.
#[derive(Debug, Default)]
pub struct Summary {
    pub inputs: Inputs,
    pub events: usize,
    pub bytes: usize,
    /// Events that belong to no known log source, so that only rules without one ran on them.
    pub unrecognised_events: usize,
    pub first_unrecognised: Option<Source>,
    pub events_with_repeated_keys: usize,
    pub events_by_source: BTreeMap<LogSource, usize>,
    pub problems: Problems,
    /// The next two go by position in the rule set.
    pub alerts_by_rule: Vec<usize>,
    pub had_events: Vec<bool>,
    /// Rules that cannot run on files, because part of them is not understood.
    pub opaque_rules: Vec<usize>,
    pub correlations: Vec<CorrelationReport>,
}

impl Summary {
    pub fn alerts(&self) -> usize {
        self.alerts_by_rule.iter().sum()
    }

    /// Whether anything that was asked for could not be read or run.
    pub fn is_incomplete(&self) -> bool {
        self.problems.count > 0
            || !self.opaque_rules.is_empty()
            || self.correlations.iter().any(CorrelationReport::is_incomplete)
    }
}

/// An event that matched.
struct Hit {
    /// The parts that come from the event. Absent when only counts are wanted.
    alert: Option<Box<Alert>>,
    rules: Vec<usize>,
    occurrences: Vec<(usize, Result<Occurrence, crate::correlate::Skipped>)>,
}

#[derive(Default)]
struct Found<T> {
    /// By [`Event::kind`]: its sources, its number of events and the first of them.
    kinds: Vec<Option<(Vec<SourceId>, usize, Source)>>,
    bytes: usize,
    repeated_keys: usize,
    problems: Problems,
    hits: Vec<Hit>,
    observed: T,
}

type OnAlert<'a> = Option<&'a mut dyn FnMut(&Alert) -> io::Result<()>>;

pub struct Scanner<'r> {
    set: &'r RuleSet,
    pub(crate) schema: Schema,
    groups: Groups,
    correlations: Correlations<'r>,
    opaque_rules: Vec<usize>,
}

impl<'r> Scanner<'r> {
    pub fn new(set: &'r RuleSet, mapping: &Mapping) -> Self {
        let detections: Vec<_> =
            set.rules.iter().enumerate().filter_map(|(index, rule)| Some((index, rule.local_condition()?))).collect();
        let correlations = Correlations::new(set);
        let schema = Schema::new(
            mapping,
            detections.iter().flat_map(|(_, condition)| condition.fields()).chain(correlations.fields()),
        );
        let (opaque, clear): (Vec<_>, Vec<_>) = detections
            .into_iter()
            .partition(|(_, condition)| condition.nodes().any(|(node, _)| matches!(node, Condition::Opaque(_))));
        let groups = Groups::new(
            clear.into_iter().map(|(index, condition)| (index, set.rules[index].logsource.clone(), condition)),
        );
        Scanner {
            set,
            schema,
            groups,
            correlations,
            opaque_rules: opaque.into_iter().map(|(index, _)| index).collect(),
        }
    }

    /// Gives `on_alert` the alerts in input order and then rule order, and those of correlations last, in time
    /// order. `on_progress` hears of the summary so far.
    pub fn scan(
        &self,
        paths: &[PathBuf],
        on_alert: OnAlert,
        mut on_progress: impl FnMut(&Summary),
    ) -> io::Result<Summary> {
        self.observe(paths, on_alert, || |_: &mut (), _: &Source, _: Event| (), |(), summary| on_progress(summary))
    }

    /// A scan that also shows every event to an observer on its thread, and merges their notes in input order.
    pub(crate) fn observe<T: Default + Send, O: FnMut(&mut T, &Source, Event)>(
        &self,
        paths: &[PathBuf],
        mut on_alert: OnAlert,
        new_observer: impl Fn() -> O + Sync,
        mut merge: impl FnMut(T, &Summary),
    ) -> io::Result<Summary> {
        let rules = &self.set.rules;
        let wants_alerts = on_alert.is_some();
        let new_worker = || {
            let (mut reader, mut matcher) = (Reader::new(&self.schema), Matcher::new(&self.groups, &self.schema));
            let mut observer = new_observer();
            move |batch| self.work(batch, &mut reader, &mut matcher, &mut observer, wants_alerts)
        };
        let mut summary = Summary {
            alerts_by_rule: vec![0; rules.len()],
            opaque_rules: self.opaque_rules.clone(),
            ..Summary::default()
        };
        let mut correlator = Correlator::new(&self.correlations, &self.schema);
        let mut raise = |summary: &mut Summary, rule: usize, base: Option<&Alert>| {
            summary.alerts_by_rule[rule] += 1;
            on_alert.as_mut().zip(base).map_or(Ok(()), |(on_alert, base)| on_alert(&alert_of(&rules[rule], base)))
        };
        summary.inputs = squelch_events::read(paths, new_worker, |found: Found<T>| {
            for (sources, events, first) in found.kinds.into_iter().flatten() {
                self.count(&mut summary, &sources, events, first);
            }
            summary.bytes += found.bytes;
            summary.events_with_repeated_keys += found.repeated_keys;
            summary.problems.merge(found.problems);
            for hit in found.hits {
                hit.rules.iter().try_for_each(|&rule| raise(&mut summary, rule, hit.alert.as_deref()))?;
                hit.alert.iter().try_for_each(|alert| correlator.add(alert, &hit.occurrences))?;
            }
            merge(found.observed, &summary);
            Ok(())
        })?;
        summary.correlations = correlator.finish(wants_alerts, |rule, base| raise(&mut summary, rule, base))?;
        summary.had_events = (0..rules.len()).map(|rule| self.had_events(rule, &summary)).collect();
        Ok(summary)
    }

    fn work<T: Default>(
        &self,
        batch: Batch,
        reader: &mut Reader,
        matcher: &mut Matcher,
        observer: &mut impl FnMut(&mut T, &Source, Event),
        wants_alerts: bool,
    ) -> Found<T> {
        let mut found = Found::<T>::default();
        let mut matched = Vec::new();
        found.problems = batch.for_each(|source, record| {
            let event = reader.read(record)?;
            if found.kinds.len() <= event.kind() {
                found.kinds.resize(event.kind() + 1, None);
            }
            found.kinds[event.kind()].get_or_insert_with(|| (event.sources().to_vec(), 0, source.clone())).1 += 1;
            found.bytes += record.len();
            found.repeated_keys += usize::from(event.repeats_a_key());
            observer(&mut found.observed, source, event);
            matcher.find(event, &mut matched);
            if !matched.is_empty() {
                let occurrences = self.correlations.occurrences(&matched, &self.schema, event);
                let alert = (wants_alerts || !occurrences.is_empty())
                    .then(|| alert_from(source, event).map(Box::new))
                    .transpose()?;
                let rules = matched.iter().copied().filter(|&rule| self.set.rules[rule].raises_alerts).collect();
                found.hits.push(Hit { alert, rules, occurrences });
            }
            Ok(())
        });
        found
    }

    fn count(&self, summary: &mut Summary, sources: &[SourceId], events: usize, first: Source) {
        summary.events += events;
        if sources.is_empty() {
            summary.unrecognised_events += events;
            summary.first_unrecognised.get_or_insert(first);
        }
        let distinct: std::collections::BTreeSet<_> =
            sources.iter().map(|&source| self.schema.logsource(source)).collect();
        distinct.into_iter().for_each(|source| *summary.events_by_source.entry(source.clone()).or_default() += events);
    }

    fn had_events(&self, rule: usize, summary: &Summary) -> bool {
        let rule = &self.set.rules[rule];
        match rule.correlation() {
            Some(correlation) => correlation.rules.iter().any(|&member| self.had_events(member, summary)),
            None if rule.logsource.is_any() => summary.events > 0,
            None => summary.events_by_source.keys().any(|source| rule.logsource.accepts(source)),
        }
    }
}

/// The parts of an alert that come from its event. The id leaves out the folder, so a file keeps its ids when moved.
fn alert_from(source: &Source, event: Event) -> Result<Alert, String> {
    let file_name = source.file.rsplit(['/', '\\']).next().unwrap_or_default();
    Ok(Alert {
        id: Some(digest([file_name.as_bytes(), &source.record.to_le_bytes(), event.record()])),
        time: event.time().ok(),
        entities: event.entities(),
        source: Some(source.clone()),
        event: Some(event.to_raw()?),
        ..Alert::default()
    })
}

fn alert_of(rule: &Rule, base: &Alert) -> Alert {
    Alert {
        id: base.id.as_deref().map(|id| digest([rule.key(), &rule.title, id])),
        rule: rule.key().to_owned(),
        title: Some(rule.title.clone()),
        author: rule.author.clone(),
        severity: rule.severity,
        ..base.clone()
    }
}
