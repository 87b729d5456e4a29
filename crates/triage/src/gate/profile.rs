//! The little that the gate and precedent need of an alert. Alerts that differ only in time share one profile.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use squelch_engine::Sample;
use squelch_records::{Alert, Entities, Severity, printable, shorten};
use squelch_store::Case;
use squelch_tune::{Describer, Outlines};

use super::Gate;
use super::fingerprint::Print;
use crate::precedent::Subject;

const MAX_SHARED: usize = 50_000;

/// Every machine has these, so sharing one says nothing.
const COMMON_ENTITIES: [&str; 14] = [
    "user:root",
    "user:system",
    "user:administrator",
    "user:local service",
    "user:network service",
    "user:nt authority\\system",
    "user:nt authority\\local service",
    "user:nt authority\\network service",
    "host:localhost",
    "ip:127.0.0.1",
    "ip:0.0.0.0",
    "ip:255.255.255.255",
    "ip:::1",
    "ip:::",
];

pub(crate) struct Profile {
    pub title: String,
    pub severity: Severity,
    /// What can join it to a case, most telling first.
    pub links: Vec<String>,
    pub fingerprint: String,
    pub subject: Arc<Subject>,
}

/// An alert at the gate.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub number: i64,
    pub time: Timestamp,
    pub received: Timestamp,
    pub sender_case: Option<String>,
    pub profile: Arc<Profile>,
}

impl Gate {
    /// One thread's means of making profiles.
    pub(crate) fn profiler(&self) -> impl FnMut(&Alert) -> Arc<Profile> {
        self.profiler_with(self.describer.as_deref(), MAX_SHARED)
    }

    /// Only precedent needs a `describer`. It remembers so many profiles at most.
    pub(super) fn profiler_with(
        &self,
        describer: Option<&Describer>,
        kept: usize,
    ) -> impl FnMut(&Alert) -> Arc<Profile> {
        let mut fingerprinter = self.fingerprints.reader();
        let (mut describe, mut outlines) = (describer.map(Describer::reader), Outlines::default());
        let mut shared = HashMap::<(String, BTreeSet<String>, Option<String>, Option<Sample>), Arc<Profile>>::default();
        move |alert| {
            // A description is of one event, and would vouch for the others unseen.
            let description =
                describe.as_mut().filter(|_| alert.events.is_empty()).and_then(|describe| describe(alert));
            let Print { entities, values, details, fingerprint } =
                fingerprinter.read(alert, describe.is_some() && description.is_none());
            if shared.len() > kept {
                shared.clear();
            }
            let key = (fingerprint, details, alert.title.clone(), description.as_ref().map(|one| one.sample.clone()));
            let profile = shared.entry(key).or_insert_with_key(|(fingerprint, details, ..)| {
                let links = self.links(alert, &entities);
                let subject = Subject::new(
                    alert,
                    &entities,
                    &links,
                    [&values, details],
                    describer.zip(description),
                    &mut outlines,
                );
                Arc::new(Profile {
                    title: title(alert, &entities),
                    severity: alert.severity.unwrap_or(Severity::Medium),
                    fingerprint: fingerprint.clone(),
                    subject: Arc::new(subject),
                    links,
                })
            });
            profile.clone()
        }
    }

    fn links(&self, alert: &Alert, entities: &Entities) -> Vec<String> {
        let is_common = |key: &String| {
            COMMON_ENTITIES.contains(&&**key)
                || self.settings.common_entities.iter().any(|own| own.eq_ignore_ascii_case(key))
        };
        // One hash of a system program is on every host, so a hash links only the alerts of one rule.
        let link = |key: String| if key.starts_with("hash:") { format!("{key} {}", alert.rule) } else { key };
        let links: Vec<_> = entities.keys().filter(|key| !is_common(key)).map(link).take(32).collect();
        if links.is_empty() { vec![format!("rule:{}", alert.rule)] } else { links }
    }
}

fn title(alert: &Alert, entities: &Entities) -> String {
    let name = shorten(alert.title.as_deref().unwrap_or(&alert.rule), 120);
    let places = [("host", "on"), ("resource", "on"), ("user", "for"), ("ip", "at")];
    printable(&match places.into_iter().find_map(|(kind, word)| Some((word, entities.get(kind).first()?))) {
        Some((word, place)) if !name.contains(place) => format!("{name} {word} {}", shorten(place, 80)),
        _ => name,
    })
}

impl Arrival {
    /// A sender's clock cannot put an alert in the future, where no other would count against it.
    pub fn happened(&self) -> Timestamp {
        self.time.min(self.received)
    }

    pub fn as_case(&self) -> Case {
        Case {
            id: 0,
            sender_case: self.sender_case.clone(),
            title: self.profile.title.clone(),
            rule: self.profile.subject.rule.clone(),
            severity: self.profile.severity,
            lead_alert: self.number,
            alerts: 1,
            first_time: self.time,
            updated: self.received,
            triaged: None,
            closed: None,
            outcome: None,
        }
    }

    /// The title changes only for a more severe alert, so it never grows and seldom moves.
    pub fn add_to(&self, case: &mut Case) {
        let Profile { title, severity, subject, .. } = &*self.profile;
        case.alerts += 1;
        if *severity > case.severity {
            (case.title, case.rule) = (title.clone(), subject.rule.clone());
            (case.severity, case.lead_alert) = (*severity, self.number);
        }
    }
}
