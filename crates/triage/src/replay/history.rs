//! A labelled file, in time order.

use std::hash::BuildHasher;
use std::io;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use squelch_events::{AlertFormat, Batch, DateOrder, Problems, ReadAlert, UnknownSeverities};
use squelch_records::{Alert, Count, Label, LabelledBy};

use crate::gate::{Arrival, Gate, Profile};
use crate::leaks::Leaks;

const MAX_REMEMBERED: usize = 50_000;

pub(super) struct Row {
    pub id: Box<str>,
    /// Stands for its id and rule, if the file gives an id.
    identity: Option<NonZeroU64>,
    pub arrival: Arrival,
    /// A person's label, or anyone's true positive.
    pub truth: Option<Label>,
    /// Kept only for a model or another gate to read, without what tells its label but for the note.
    pub alert: Option<Box<Alert>>,
}

/// The alerts to replay.
pub struct History {
    pub(super) rows: Vec<Row>,
    /// What could not be read or understood.
    pub problems: Problems,
    /// What was read, but perhaps not as it was meant.
    pub warnings: Vec<String>,
}

/// Profiles alerts as they were before they were closed. Else a field such as `resolution` makes every attack look new.
fn blind_profiler(gate: &Gate, leaks: &Leaks) -> impl FnMut(&Alert) -> Arc<Profile> {
    let mut profiler = gate.profiler();
    // By the address of a profile, which is held so that no other can have it.
    let mut cleaned = HashMap::<usize, [Arc<Profile>; 2]>::default();
    move |alert| {
        let profile = profiler(alert);
        // Cleaning is slow, and a description has only fields that a sensor wrote.
        if profile.subject.description.is_some() && !leaks.hides_title() {
            return profile;
        }
        if cleaned.len() > MAX_REMEMBERED {
            cleaned.clear();
        }
        let pair = cleaned.entry(Arc::as_ptr(&profile).addr());
        pair.or_insert_with(|| [profile, profiler(&leaks.remove(alert.clone()))])[1].clone()
    }
}

impl History {
    pub(super) fn read(
        paths: &[PathBuf],
        (format, date_order): (&AlertFormat, Option<DateOrder>),
        gate: &Gate,
        leaks: &Leaks,
        keeps_alerts: bool,
    ) -> io::Result<History> {
        let hasher = &foldhash::quality::RandomState::default();
        let new_worker = || {
            let mut profiler = blind_profiler(gate, leaks);
            move |batch: Batch| {
                let (mut rows, mut severities) = (Vec::new(), Vec::new());
                let problems = format.read_batch(batch, date_order, |source, read| {
                    let ReadAlert { mut alert, case, unknown_severity, .. } = read;
                    severities.extend(unknown_severity);
                    let time = alert.time.ok_or("the alert has no time, so it cannot be put in order")?;
                    let is_persons = alert.labelled_by == Some(LabelledBy::Person);
                    let profile = profiler(&alert);
                    rows.push(Row {
                        identity: alert.id.as_ref().and_then(|id| NonZeroU64::new(hasher.hash_one((id, &alert.rule)))),
                        id: alert.id.take().unwrap_or_else(|| source.to_string()).into(),
                        arrival: Arrival { number: 0, time, received: time, sender_case: case, profile },
                        truth: alert.label.filter(|&label| is_persons || label == Label::TruePositive),
                        alert: keeps_alerts
                            .then(|| Box::new(Alert { note: alert.note.clone(), ..leaks.remove(alert) })),
                    });
                    Ok(())
                });
                (rows, problems, severities)
            }
        };
        let mut history = History { rows: Vec::new(), problems: Problems::default(), warnings: Vec::new() };
        let mut unknown = UnknownSeverities::default();
        squelch_events::read(paths, new_worker, |(rows, problems, severities)| {
            unknown.add(severities);
            history.rows.extend(rows);
            history.problems.merge(problems);
            Ok(())
        })?;
        // An export that lists the newest first does so within a second too.
        if history.span().is_some_and(|(first, last)| first > last) {
            history.rows.reverse();
        }
        history.rows.sort_by_key(|row| row.arrival.time);
        history.warnings.extend(unknown.warning());
        history.drop_repeats();
        Ok(history)
    }

    /// Exports that overlap list an alert twice, and each copy would count as a trial. An attack's label prevails.
    fn drop_repeats(&mut self) {
        let (mut first_of, mut is_repeat) = (HashMap::default(), Vec::with_capacity(self.rows.len()));
        for at_once in self.rows.chunk_by_mut(|one, next| one.arrival.time == next.arrival.time) {
            first_of.clear();
            first_of.shrink_to(64);
            for index in 0..at_once.len() {
                let first =
                    at_once[index].identity.map_or(index, |identity| *first_of.entry(identity).or_insert(index));
                let truth = at_once[index].truth;
                if truth == Some(Label::TruePositive) || at_once[first].truth.is_none() {
                    at_once[first].truth = truth;
                }
                is_repeat.push(first != index);
            }
        }
        let mut marks = is_repeat.iter();
        self.rows.retain(|_| marks.next() == Some(&false));
        if let repeats @ 1.. = is_repeat.len() - self.rows.len() {
            let repeats = Count(repeats, "record");
            self.warnings.push(format!("left out {repeats} with the id, rule and time of an earlier one"));
        }
    }

    /// Has another gate say what each alert is, if they were kept.
    pub(super) fn profile_by(&mut self, gate: &Gate) {
        let mut profiler = gate.profiler();
        for Row { arrival, alert, .. } in &mut self.rows {
            alert.iter().for_each(|alert| arrival.profile = profiler(alert));
        }
    }

    /// The times of the first and last alerts, if there are any.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        Some((self.rows.first()?.arrival.time, self.rows.last()?.arrival.time))
    }
}
