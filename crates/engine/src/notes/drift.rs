//! How the sources changed since the last profile, and which rules that breaks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use squelch_records::LogSource;
use squelch_rules::{Condition, Rule};

use super::{Entry, Error};
use crate::source::{Counts, EventSource, Profile, Search, Shape, Window};

/// A field that a sample was expected to show less often than this may be missing from it by chance.
const MIN_EXPECTED_IN_SAMPLE: f64 = 10.0;

/// One change to a source.
#[derive(Debug, Serialize)]
pub struct Drift {
    /// The source that changed.
    pub logsource: LogSource,
    /// The field, unless the change is to the source as a whole.
    pub field: Option<String>,
    /// What happened.
    #[serde(flatten)]
    pub change: Change,
    /// The rules that read what is gone or different.
    pub breaks: Vec<BrokenRule>,
}

/// A rule's key and title.
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct BrokenRule {
    pub rule: String,
    pub title: String,
}

/// What happened to a source or a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Change {
    /// It was not there before.
    New,
    /// No event has it, or none fills it.
    Gone,
    /// Its fill rate, in percent, fell by half and by at least 25 points.
    Emptier { from: usize, to: usize },
    /// Most of its values have another shape.
    Reshaped { from: Shape, to: Shape },
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Change::New => write!(f, "new"),
            Change::Gone => write!(f, "gone"),
            Change::Emptier { from, to } => write!(f, "filled in {to}%, was {from}%"),
            Change::Reshaped { from, to } => write!(f, "now {to}, was {from}"),
        }
    }
}

pub(super) fn find(
    before: &BTreeMap<&LogSource, &Profile>,
    entries: &[Entry],
    rules: &[Rule],
    source: &dyn EventSource,
    window: Option<Window>,
) -> Result<Vec<Drift>, Error> {
    let detections: Vec<_> = rules.iter().filter_map(|rule| Some((rule, rule.condition()?))).collect();
    let (mut counts, mut found, none) = (Counts::new(source, window), Vec::new(), Profile::default());
    for Entry { logsource, profile } in entries {
        let earlier = before.get(logsource).copied().unwrap_or(&none);
        let changes = changes(earlier, profile);
        if changes.is_empty() {
            continue;
        }
        // A rule for a broad source belongs with that source's entry, if there is one.
        let has_entry = |wanted: &LogSource| entries.iter().any(|entry| entry.logsource == *wanted);
        let reads_it = |wanted: &LogSource| wanted == logsource || (wanted.accepts(logsource) && !has_entry(wanted));
        let readers: Vec<_> = detections.iter().filter(|(rule, _)| reads_it(&rule.logsource)).collect();
        let fields = Vec::from_iter(BTreeSet::from_iter(readers.iter().flat_map(|(_, condition)| condition.fields())));
        let stored =
            source.stored_names(logsource, &fields, &Vec::from_iter(earlier.fields.keys().map(String::as_str)));
        for (name, change) in changes {
            let mut suspects = Vec::new();
            for (rule, condition) in readers.iter().filter(|_| change != Change::New) {
                let is_read = |(field, names): &(&&str, &Vec<String>)| {
                    name.is_some_and(|name| names.contains(name)) && condition.fields().any(|read| read == **field)
                };
                let field = fields.iter().zip(&stored).find(is_read).map(|(field, _)| *field);
                // What moved to a place that the mapping also knows breaks nothing, so look before saying so.
                let is_absent = name.is_none_or(|name| !profile.fields.contains_key(name));
                let look = || {
                    let condition = field.map_or(Condition::constant(true), Condition::has);
                    counts.shared(Search::new(if field.is_some() { logsource } else { &rule.logsource }, condition))
                };
                suspects.extend((name.is_none() || field.is_some()).then(|| (*rule, is_absent.then(look))));
            }
            found.push((
                Drift { logsource: logsource.clone(), field: name.cloned(), change, breaks: Vec::new() },
                suspects,
            ));
        }
    }
    let looks = found.iter().flat_map(|(_, suspects)| suspects).filter_map(|(_, look)| *look);
    counts.ask(looks).map_err(|why| Error::Source(LogSource::default(), why))?;
    let settle = |(drift, suspects): (Drift, Vec<(&Rule, Option<usize>)>)| {
        let broken =
            suspects.into_iter().filter(|(_, look)| !look.is_some_and(|look| matches!(counts.get(look), Ok(1..))));
        let breaks = broken.map(|(rule, _)| BrokenRule { rule: rule.key().to_owned(), title: rule.title.clone() });
        Drift { breaks: breaks.collect(), ..drift }
    };
    Ok(found.into_iter().map(settle).collect())
}

fn changes<'a>(before: &'a Profile, after: &'a Profile) -> Vec<(Option<&'a String>, Change)> {
    match (before.events, after.events) {
        (0, 0) => return Vec::new(),
        (0, _) => return vec![(None, Change::New)],
        (_, 0) => return vec![(None, Change::Gone)],
        _ => {}
    }
    let lacks = |profile: &Profile, rate_elsewhere: f64| {
        !profile.is_full()
            && (profile.examined == profile.events
                || rate_elsewhere * profile.examined as f64 >= MIN_EXPECTED_IN_SAMPLE)
    };
    let change = |name: &'a String| {
        let (from, to) = (before.fill_rate(name), after.fill_rate(name));
        let shape = |profile: &Profile| profile.fields.get(name)?.usual_shape();
        let change = match (shape(before), shape(after)) {
            _ if from == 0.0 => (to > 0.0 && lacks(before, to)).then_some(Change::New),
            _ if to == 0.0 => lacks(after, from).then_some(Change::Gone),
            (Some(from), Some(to)) if from != to => Some(Change::Reshaped { from, to }),
            _ => (to <= from / 2.0 && from - to >= 0.25)
                .then_some(Change::Emptier { from: (from * 100.0) as usize, to: (to * 100.0) as usize }),
        };
        Some((Some(name), change?))
    };
    BTreeSet::from_iter(before.fields.keys().chain(after.fields.keys())).into_iter().filter_map(change).collect()
}
