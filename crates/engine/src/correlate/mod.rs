//! Sigma correlations, on event time.
//!
//! Records arrive in any order, so matches are noted during the scan and sorted at its end. A note is 40 bytes;
//! the events themselves wait in a temporary file.

mod spool;
mod window;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;
use squelch_events::{Event, Reader, Schema};
use squelch_records::{Alert, Source, digest};
use squelch_rules::{Correlation, CorrelationKind, RuleSet, fold};

use crate::evaluate::number;
use spool::Spool;

/// The most matches that all correlations together keep. Past it, the one with the most is given up and reported.
pub const MAX_CORRELATED_MATCHES: usize = 2_000_000;
/// An alert holds the last of its events, up to this many and this size.
const MAX_ALERT_EVENTS: usize = 1000;
const MAX_ALERT_BYTES: usize = 16 << 20;

/// What one correlation had to work with.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CorrelationReport {
    #[serde(skip)]
    pub position: usize,
    pub rule: String,
    pub matches: usize,
    /// The highest count, sum or other measure of any window.
    pub peak: Option<f64>,
    pub without_time: usize,
    /// The first match without a usable time, and why.
    pub first_without_time: Option<(Source, String)>,
    /// Matches that lack a field which the correlation groups by or measures.
    pub without_field: usize,
    /// The correlation, or one that it rests on, went past [`MAX_CORRELATED_MATCHES`] and raised nothing.
    pub over_limit: bool,
}

impl CorrelationReport {
    pub fn is_incomplete(&self) -> bool {
        self.without_time > 0 || self.over_limit
    }
}

/// A match of one of a correlation's rules.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Occurrence {
    group: u64,
    microsecond: i64,
    member: u32,
    /// The event's place in the spool, or with [`FIRING`] set, a firing of another correlation.
    origin: u64,
    /// A number's bits, or a hash of the values that are counted.
    value: u64,
}

const FIRING: u64 = 1 << 63;

pub(crate) enum Skipped {
    NoTime(String),
    NoField,
}

/// A rule set's correlations, each after those that it rests on.
pub(crate) struct Correlations<'r> {
    set: &'r RuleSet,
    list: Vec<(usize, &'r Correlation)>,
    /// For each rule, the correlations that list it and where.
    listed_in: Vec<Vec<(usize, u32)>>,
    /// Keyed at random, so that nobody can craft two groups that collide. No output depends on it.
    hasher: RandomState,
}

impl<'r> Correlations<'r> {
    pub fn new(set: &'r RuleSet) -> Self {
        let mut list: Vec<_> =
            set.rules.iter().enumerate().filter_map(|(index, rule)| Some((index, rule.correlation()?))).collect();
        let mut height = vec![0; set.rules.len()];
        while list.iter().fold(false, |changed, (rule, correlation)| {
            let new = correlation.rules.iter().map(|&member| height[member] + 1).max().unwrap_or(0);
            changed | (std::mem::replace(&mut height[*rule], new) != new)
        }) {}
        list.sort_by_key(|(rule, _)| height[*rule]);
        let mut listed_in = vec![Vec::new(); set.rules.len()];
        for (index, (_, correlation)) in list.iter().enumerate() {
            correlation.rules.iter().zip(0..).for_each(|(&rule, member)| listed_in[rule].push((index, member)));
        }
        Correlations { set, list, listed_in, hasher: RandomState::new() }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'r str> {
        let fields = |&(_, correlation): &(usize, &'r Correlation)| {
            correlation
                .group_by
                .iter()
                .chain(&correlation.fields)
                .chain(correlation.aliases.values().flat_map(|fields| fields.values()))
        };
        self.list.iter().flat_map(fields).map(String::as_str)
    }

    /// What `event`, which the `matched` rules fire on, adds to each correlation. Origins are left to be filled in.
    pub fn occurrences(
        &self,
        matched: &[usize],
        schema: &Schema,
        event: Event,
    ) -> Vec<(usize, Result<Occurrence, Skipped>)> {
        let mut occurrences: Vec<(usize, _)> = Vec::new();
        for (rule, &(index, member)) in
            matched.iter().flat_map(|&rule| self.listed_in[rule].iter().map(move |listing| (rule, listing)))
        {
            let correlation = self.list[index].1;
            // An event counts once, however many of the rules it matches, unless it is the rules that are counted.
            let counts_rules = matches!(correlation.kind, CorrelationKind::Temporal | CorrelationKind::TemporalOrdered);
            if counts_rules || occurrences.iter().all(|(other, _)| *other != index) {
                occurrences.push((index, self.occurrence(correlation, member, rule, schema, event)));
            }
        }
        occurrences
    }

    fn occurrence(
        &self,
        correlation: &Correlation,
        member: u32,
        mut rule: usize,
        schema: &Schema,
        event: Event,
    ) -> Result<Occurrence, Skipped> {
        while let Some(inner) = self.set.rules[rule].correlation() {
            rule = inner.rules[0];
        }
        let source = schema.source_for(&self.set.rules[rule].logsource, event.sources());
        let texts = |names: &[String]| {
            let text = |name: &String| {
                event.text(&schema.field(correlation.field_for(name, member as usize), source)).map(|text| fold(&text))
            };
            names.iter().map(text).collect::<Option<Vec<_>>>().ok_or(Skipped::NoField)
        };
        let microsecond = event.time().map_err(Skipped::NoTime)?.as_microsecond();
        let measured = texts(&correlation.fields)?;
        let value = match correlation.kind {
            CorrelationKind::ValueSum | CorrelationKind::ValueAverage | CorrelationKind::ValuePercentile(_) => {
                number(&measured[0]).ok_or(Skipped::NoField)?.to_bits()
            }
            CorrelationKind::Temporal | CorrelationKind::TemporalOrdered => member.into(),
            _ => self.hasher.hash_one(measured),
        };
        Ok(Occurrence {
            group: self.hasher.hash_one(texts(&correlation.group_by)?),
            microsecond,
            member,
            origin: 0,
            value,
        })
    }
}

struct Firing {
    microsecond: i64,
    rule: usize,
    /// Its stretch of [`Correlator::fired_events`], in time order.
    events: Range<usize>,
}

pub(crate) struct Correlator<'a> {
    correlations: &'a Correlations<'a>,
    schema: &'a Schema,
    occurrences: Vec<Vec<Occurrence>>,
    reports: Vec<CorrelationReport>,
    spool: Spool,
    firings: Vec<Firing>,
    fired_events: Vec<u64>,
}

impl<'a> Correlator<'a> {
    pub fn new(correlations: &'a Correlations<'a>, schema: &'a Schema) -> Self {
        let report = |&(position, _): &(usize, _)| CorrelationReport {
            position,
            rule: correlations.set.rules[position].key().to_owned(),
            ..Default::default()
        };
        let reports: Vec<_> = correlations.list.iter().map(report).collect();
        let occurrences = vec![Vec::new(); reports.len()];
        Correlator {
            correlations,
            schema,
            occurrences,
            reports,
            spool: Spool::default(),
            firings: Vec::new(),
            fired_events: Vec::new(),
        }
    }

    /// Notes the `occurrences` of the event in `alert`.
    pub fn add(&mut self, alert: &Alert, occurrences: &[(usize, Result<Occurrence, Skipped>)]) -> io::Result<()> {
        let (Some(source), Some(event)) = (&alert.source, &alert.event) else { return Ok(()) };
        let is_kept =
            occurrences.iter().any(|(index, occurrence)| occurrence.is_ok() && !self.reports[*index].over_limit);
        let origin = if is_kept { self.spool.write(source, event)? } else { 0 };
        self.note(source, origin, occurrences);
        Ok(())
    }

    fn note(&mut self, source: &Source, origin: u64, occurrences: &[(usize, Result<Occurrence, Skipped>)]) {
        for (index, occurrence) in occurrences {
            let report = &mut self.reports[*index];
            report.matches += 1;
            match occurrence {
                Ok(_) if report.over_limit => {}
                Ok(occurrence) => self.occurrences[*index].push(Occurrence { origin, ..*occurrence }),
                Err(Skipped::NoField) => report.without_field += 1,
                Err(Skipped::NoTime(why)) => {
                    report.without_time += 1;
                    report.first_without_time.get_or_insert_with(|| (source.clone(), why.clone()));
                }
            }
        }
        if !occurrences.is_empty()
            && self.occurrences.iter().map(Vec::len).sum::<usize>() > MAX_CORRELATED_MATCHES
            && let Some((largest, report)) =
                self.occurrences.iter_mut().zip(&mut self.reports).max_by_key(|(kept, _)| kept.len())
        {
            (*largest, report.over_limit) = (Vec::new(), true);
        }
    }

    /// Gives `raise` each rule that fires, in time order, with the event's parts of its alert if those are wanted.
    pub fn finish(
        mut self,
        wants_alerts: bool,
        mut raise: impl FnMut(usize, Option<&Alert>) -> io::Result<()>,
    ) -> io::Result<Vec<CorrelationReport>> {
        let mut reader = Reader::new(self.schema);
        for index in 0..self.reports.len() {
            self.run(index, &mut reader)?;
        }
        let mut firings = std::mem::take(&mut self.firings);
        firings.retain(|firing| self.correlations.set.rules[firing.rule].raises_alerts);
        firings.sort_unstable_by_key(|firing| {
            (
                firing.microsecond,
                firing.rule,
                self.fired_events[firing.events.end - 1],
                self.fired_events[firing.events.start],
            )
        });
        for firing in firings {
            raise(firing.rule, wants_alerts.then(|| self.alert(&firing, &mut reader)).transpose()?.as_ref())?;
        }
        Ok(self.reports)
    }

    fn run(&mut self, index: usize, reader: &mut Reader) -> io::Result<()> {
        let (rule, correlation) = self.correlations.list[index];
        let mut occurrences = std::mem::take(&mut self.occurrences[index]);
        if self.reports[index].over_limit {
            for &(above, _) in &self.correlations.listed_in[rule] {
                self.reports[above].over_limit = true;
            }
            return Ok(());
        }
        occurrences.sort_unstable();
        let first_firing = self.firings.len();
        for group in occurrences.chunk_by(|a, b| a.group == b.group) {
            let peak = window::find(correlation, group, &mut |window| {
                let start = self.fired_events.len();
                for occurrence in &window[window.len().saturating_sub(MAX_ALERT_EVENTS)..] {
                    match occurrence.origin {
                        FIRING.. => self
                            .fired_events
                            .extend_from_within(self.firings[(occurrence.origin - FIRING) as usize].events.clone()),
                        event if self.fired_events[start..].last() != Some(&event) => self.fired_events.push(event),
                        _ => {}
                    }
                }
                self.fired_events.drain(start..start.max(self.fired_events.len().saturating_sub(MAX_ALERT_EVENTS)));
                self.firings.push(Firing {
                    microsecond: window[window.len() - 1].microsecond,
                    rule,
                    events: start..self.fired_events.len(),
                });
            });
            self.reports[index].peak = peak.into_iter().chain(self.reports[index].peak).reduce(f64::max);
        }
        drop(occurrences);
        // A firing is a match of its own rule, at the time and with the fields of its last event.
        self.firings[first_firing..].sort_unstable_by_key(|firing| self.fired_events[firing.events.end - 1]);
        for firing in (first_firing..self.firings.len()).filter(|_| !self.correlations.listed_in[rule].is_empty()) {
            let (source, record) = self.spool.read(self.fired_events[self.firings[firing].events.end - 1])?;
            let event = reader.read(record.get().as_bytes()).map_err(io::Error::other)?;
            self.note(&source, FIRING + firing as u64, &self.correlations.occurrences(&[rule], self.schema, event));
        }
        Ok(())
    }

    fn alert(&mut self, firing: &Firing, reader: &mut Reader) -> io::Result<Alert> {
        let mut alert = Alert { time: Timestamp::from_microsecond(firing.microsecond).ok(), ..Alert::default() };
        let mut bytes = 0;
        for &place in self.fired_events[firing.events.clone()].iter().rev() {
            let (source, record) = self.spool.read(place)?;
            for (kind, values) in reader.read(record.get().as_bytes()).map_err(io::Error::other)?.entities().iter() {
                values.iter().for_each(|value| alert.entities.add(kind, value));
            }
            bytes += record.get().len();
            alert.source.get_or_insert(source);
            alert.events.push(record.into());
            if bytes > MAX_ALERT_BYTES {
                break;
            }
        }
        alert.events.reverse();
        let record = alert.source.iter().map(|source| source.record.to_string()).collect::<String>();
        alert.id = Some(digest(alert.events.iter().map(|event| event.get()).chain([record.as_str()])));
        Ok(alert)
    }
}
