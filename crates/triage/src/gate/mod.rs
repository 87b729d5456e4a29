//! The gate: has precedent close what it may, puts each other alert in a case, and decides whether and when the case
//! is triaged for it.
//!
//! It runs after the alert is on disk, so no fault here can lose one.

mod decide;
mod fingerprint;
mod follow;
mod profile;

use std::sync::{Arc, Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use squelch_events::Mapping;
use squelch_records::Alert;
use squelch_rules::Rule;
use squelch_store::{AlertFilter, Case, Grouping, Result, Store, StoredAlert};
use squelch_tune::Describer;

use crate::precedent::{Citation, ClosingSettings, Guard, Precedents};
use decide::decide;
use fingerprint::{Fingerprinter, Fingerprints};
use follow::{Follower, Judged};
pub(crate) use profile::{Arrival, Profile};

/// Alerts are read a few at a time, since each may be large, and placed many at a time, since each commit is synced.
const PAGE: usize = 50;
const BATCH: usize = 2_000;
/// Senders wait while alerts are placed, so a gate that is keeping up takes short turns.
const SHORT_TURN: usize = 250;
/// Enough for the repeats of a flood, and little enough to keep in memory.
const PROFILES_KEPT: usize = 1_000;

/// The `[gate]` table of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSettings {
    /// An alert joins a case that had one of its entities this close to its time.
    pub window_minutes: u16,
    /// A case takes alerts by entity for this long, so that a busy host does not keep one case going for ever.
    pub case_hours: u16,
    /// How long a triaged alert covers its repeats.
    pub coverage_hours: u16,
    /// The least time between a case's triages, unless a new alert is high or critical.
    pub retriage_minutes: u16,
    /// This many repeats within `retriage_minutes` end the coverage.
    pub burst: u32,
    /// More entities, as `kind:value`, that are too common to join alerts.
    pub common_entities: Vec<String>,
    /// More fields to fingerprint, for alerts whose rule is not loaded.
    pub fields: Vec<String>,
}

impl Default for GateSettings {
    fn default() -> Self {
        let (common_entities, fields) = Default::default();
        Self {
            window_minutes: 60,
            case_hours: 24,
            coverage_hours: 24,
            retriage_minutes: 10,
            burst: 50,
            common_entities,
            fields,
        }
    }
}

/// What one [`Gate::step`] did.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// Alerts that a triage will look at.
    pub parked: usize,
    /// Alerts that were covered.
    pub duplicates: usize,
    /// Alerts that precedent closed, or that repeat what the agent closed.
    pub closed: usize,
    /// Why precedent stood aside, for each alert that it did not close.
    pub guards: Vec<Guard>,
    /// Why some alerts went to triage alone, without the gate's judgement.
    pub faults: Vec<String>,
    /// Whether more alerts were waiting than one step takes.
    pub is_behind: bool,
}

/// What became of an alert at the gate.
pub(crate) enum Fate {
    Closed,
    /// It is in this case, which is due for triage then unless the alert is a duplicate.
    Placed(i64, Option<Timestamp>),
}

/// Any number of gates may work on one store. A gate with precedent works on one store only.
pub struct Gate {
    settings: GateSettings,
    fingerprints: Fingerprints,
    describer: Option<Arc<Describer>>,
    follower: Option<Mutex<Follower>>,
}

impl Gate {
    /// `rules` say which values of an event matter to each rule.
    pub fn new(settings: GateSettings, mapping: &Mapping, rules: &[Rule]) -> Gate {
        Gate {
            fingerprints: Fingerprints::new(mapping, rules, &settings.fields),
            settings,
            describer: None,
            follower: None,
        }
    }

    /// Has precedent judge each alert first.
    pub fn with_precedent(self, settings: &ClosingSettings, describer: Arc<Describer>) -> Gate {
        let follower = Follower::new(Precedents::new(settings.clone(), describer.clone()));
        Gate { describer: Some(describer), follower: settings.uses_precedent().then(|| Mutex::new(follower)), ..self }
    }

    /// One thread's means of telling repeats as this gate does.
    pub(crate) fn fingerprinter(&self) -> Fingerprinter<'_> {
        self.fingerprints.reader()
    }

    /// Places the oldest new alerts. Returns `None` if there are none.
    pub fn step(&self, store: &Store) -> Result<Option<Step>> {
        self.stepper(store)()
    }

    /// One thread's means of taking step after step, which remembers what it has made of the latest alerts.
    pub fn stepper(&self, store: &Store) -> impl FnMut() -> Result<Option<Step>> {
        let describer = self.describer.as_deref().filter(|_| self.follower.is_some());
        let mut profiler = self.profiler_with(describer, PROFILES_KEPT);
        move || self.step_with(store, &mut profiler)
    }

    fn step_with(&self, store: &Store, mut profiler: impl FnMut(&Alert) -> Arc<Profile>) -> Result<Option<Step>> {
        let mut follower =
            self.follower.as_ref().map(|follower| follower.lock().unwrap_or_else(PoisonError::into_inner));
        let passed = follower.as_ref().map_or(i64::MAX, |follower| follower.position());
        let advanced = follower.as_mut().map(|follower| follower.advance(store, &mut profiler)).transpose()?;
        let (judged, is_behind) = advanced.unwrap_or_default();
        // What precedent has already passed was reopened, or could not be placed the first time.
        let mut arrivals: Vec<Judged> = Vec::new();
        while arrivals.len() < BATCH {
            let mut page =
                store.alerts(AlertFilter::NewUpTo(passed), arrivals.last().map_or(0, |(last, _)| last.number), PAGE)?;
            let is_last = page.len() < PAGE;
            arrivals.extend(page.drain(..).map(|stored| (arrival(&stored, &mut profiler), Err(Guard::Off))));
            if is_last {
                break;
            }
        }
        let mut total = Step { is_behind: is_behind || arrivals.len() >= BATCH, ..Step::default() };
        total.guards.extend(judged.iter().filter_map(|(_, ruling)| ruling.as_ref().err()));
        arrivals.extend(judged);
        if arrivals.is_empty() {
            return Ok(is_behind.then_some(total));
        }
        for some in arrivals.chunks(if total.is_behind { BATCH } else { SHORT_TURN }) {
            self.place_all(store, some, &mut total)?;
        }
        Ok(Some(total))
    }

    /// In one transaction, or if that fails one by one, so that a fault costs only its own alert the gate's judgement.
    fn place_all(&self, store: &Store, arrivals: &[Judged], total: &mut Step) -> Result<()> {
        let admit = |cases: &mut Grouping, new: &[&Judged]| {
            self.foresee(cases, new)?;
            new.iter().map(|(arrival, ruling)| self.admit(cases, arrival, ruling.as_ref().ok())).collect()
        };
        let mut fates = place(store, arrivals, admit);
        if fates.is_err() {
            let alone = |one| {
                place(store, one, admit).or_else(|fault| {
                    total.faults.push(fault.to_string());
                    place(store, one, |cases, new| {
                        new.iter().map(|(arrival, _)| triage_alone(cases, arrival)).collect()
                    })
                })
            };
            fates = arrivals
                .chunks(1)
                .map(alone)
                .collect::<Result<Vec<_>>>()
                .map(|fates| fates.into_iter().flatten().collect());
        }
        for fate in fates? {
            *match fate {
                Fate::Closed => &mut total.closed,
                Fate::Placed(_, None) => &mut total.duplicates,
                Fate::Placed(_, Some(_)) => &mut total.parked,
            } += 1;
        }
        Ok(())
    }

    /// Has the store read, many rows at a time, what admitting these alerts is likely to ask of it.
    fn foresee(&self, cases: &mut Grouping, new: &[&Judged]) -> Result<()> {
        let arrivals = || new.iter().map(|(arrival, _)| arrival);
        let cited = || new.iter().filter_map(|(arrival, ruling)| Some((arrival, ruling.as_ref().ok()?)));
        cases.foresee_closings(
            cited().map(|(arrival, _)| &arrival.number),
            cited().map(|(_, citation)| &*citation.pattern.id),
            cited().flat_map(|(arrival, _)| arrival.profile.subject.watched()),
        )?;
        cases.foresee_senders(arrivals().filter_map(|arrival| arrival.sender_case.as_deref()))?;
        let by_entity = arrivals().filter(|arrival| arrival.sender_case.is_none());
        cases.foresee_entities(by_entity.flat_map(|arrival| &arrival.profile.links).map(String::as_str))?;
        let mut joining = Vec::new();
        for arrival in arrivals() {
            let candidates = self.candidates(cases, arrival)?;
            joining.extend(candidates.into_iter().map(|id| (arrival.number, id, &*arrival.profile.fingerprint)));
        }
        cases.foresee_joining(&joining)
    }

    /// Closes the alert or puts it in a case.
    pub(crate) fn admit(&self, cases: &mut Grouping, arrival: &Arrival, citation: Option<&Citation>) -> Result<Fate> {
        let Arrival { number, received, profile, .. } = arrival;
        let Profile { subject, links, fingerprint, severity, .. } = &**profile;
        if let Some(Citation { pattern, trials, label, mode }) = citation
            && !self.has_escalated_case(cases, arrival)?
            && cases.close(*number, || pattern.to_stored(&subject.rule, *trials, *received), *label, *mode)?
        {
            return Ok(Fate::Closed);
        }
        let judge = |cases: &mut Grouping, id| -> Result<_> {
            Ok(decide(&self.settings, cases.coverage(id, fingerprint)?, cases.case(id)?.triaged, *severity, *received))
        };
        // Only a case that the agent closed still has coverage.
        let mut is_closed_with = None;
        let found = self.find_case(cases, arrival, |cases, id| {
            if cases.case(id)?.closed.is_some()
                && judge(cases, id)?.1.is_none()
                && cases.close_repeat(*number, &subject.rule, id)?
            {
                is_closed_with = Some(id);
            }
            Ok(cases.case(id)?.closed.is_none() || is_closed_with.is_some())
        })?;
        let id = match found {
            Some(id) => {
                let add = |case: &mut Case| {
                    arrival.add_to(case);
                    case.closed = case.closed.filter(|_| is_closed_with.is_some());
                };
                cases.change(id, add).map(|()| id)?
            }
            None => cases.open(arrival.as_case())?,
        };
        links.iter().try_for_each(|link| cases.note_entity(id, link, arrival.time))?;
        let (coverage, due) = judge(cases, id)?;
        cases.cover(id, fingerprint, coverage);
        cases.place(*number, id, due)?;
        Ok(if is_closed_with.is_some() { Fate::Closed } else { Fate::Placed(id, due) })
    }

    fn has_escalated_case(&self, cases: &mut Grouping, arrival: &Arrival) -> Result<bool> {
        let since = arrival.happened().checked_sub(SignedDuration::from_hours(self.settings.case_hours.into())).ok();
        for entity in arrival.profile.subject.watched() {
            if cases.is_escalated(entity, since.unwrap_or(Timestamp::MIN))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The sender's case whatever `takes` says, else the first case of the alert's entities that it accepts.
    fn find_case(
        &self,
        cases: &mut Grouping,
        arrival: &Arrival,
        mut takes: impl FnMut(&mut Grouping, i64) -> Result<bool>,
    ) -> Result<Option<i64>> {
        let hours = SignedDuration::from_hours(self.settings.case_hours.into());
        for id in self.candidates(cases, arrival)? {
            if arrival.sender_case.is_some() {
                return takes(cases, id).map(|_| Some(id));
            }
            if arrival.time.duration_since(cases.case(id)?.first_time).abs() <= hours && takes(cases, id)? {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The sender's case, or for an alert that names none the cases that had its entities at about its time.
    fn candidates(&self, cases: &mut Grouping, arrival: &Arrival) -> Result<Vec<i64>> {
        if let Some(name) = &arrival.sender_case {
            return cases.case_of_sender(name).map(Vec::from_iter);
        }
        let (window, mut ids) = (SignedDuration::from_mins(self.settings.window_minutes.into()), Vec::new());
        for link in &arrival.profile.links {
            for (id, seen) in cases.latest_cases_of(link)? {
                if arrival.time.duration_since(seen).abs() <= window && !ids.contains(&id) {
                    ids.push(id);
                }
            }
        }
        Ok(ids)
    }
}

fn arrival(stored: &StoredAlert, profiler: &mut impl FnMut(&Alert) -> Arc<Profile>) -> Arrival {
    let StoredAlert { number, received, sender_case, alert, .. } = stored;
    let (time, profile) = (alert.time.unwrap_or(*received), profiler(alert));
    Arrival { number: *number, received: *received, sender_case: sender_case.clone(), time, profile }
}

/// Has `admit` deal with the alerts that are still new, in one transaction.
fn place(
    store: &Store,
    arrivals: &[Judged],
    admit: impl Fn(&mut Grouping, &[&Judged]) -> Result<Vec<Fate>>,
) -> Result<Vec<Fate>> {
    let [first, last] = [arrivals.first(), arrivals.last()].map(|end| end.map_or(0, |(arrival, _)| arrival.number));
    store.group(|cases| {
        // Another gate may have placed some since they were read.
        let new = cases.still_new(first, last)?;
        admit(cases, &Vec::from_iter(arrivals.iter().filter(|(arrival, _)| new.contains(&arrival.number))))
    })
}

fn triage_alone(cases: &mut Grouping, arrival: &Arrival) -> Result<Fate> {
    let id = cases.open(Case { sender_case: None, ..arrival.as_case() })?;
    cases.place(arrival.number, id, Some(arrival.received)).map(|()| Fate::Placed(id, Some(arrival.received)))
}
