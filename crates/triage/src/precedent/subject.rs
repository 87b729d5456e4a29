//! An alert as precedent sees it.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use squelch_records::{Alert, Entities, Severity};
use squelch_tune::{Describer, Description, Outlines};

/// Stands for a name or a value. The hash has a secret key, so nobody can make a new value pass for a known one.
pub(super) type Key = u64;

fn key(value: impl Hash) -> Key {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(value)
}

/// A value that people may or may not have seen before.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub field: Key,
    pub value: Key,
    /// However much the field varies, a value that nobody has seen is new.
    pub is_strict: bool,
}

pub(crate) struct Subject {
    pub(crate) rule: String,
    pub(super) rule_key: Key,
    /// Its host, else its resource, user or address, as `kind:value`.
    pub(super) place: Arc<str>,
    /// For the rule and the place together.
    pub(crate) place_key: Key,
    /// The hosts, users and resources on which other activity matters.
    pub(super) watched: Vec<(Key, String)>,
    pub(super) is_critical: bool,
    pub(super) is_doubtful: bool,
    pub(super) marks: Vec<Mark>,
    pub(crate) description: Option<Description>,
}

impl Subject {
    /// `values` and `details` are those of its fingerprint, and `links` its entities that are not too common to count.
    pub(crate) fn new(
        alert: &Alert,
        entities: &Entities,
        links: &[String],
        [values, details]: [&BTreeSet<String>; 2],
        described: Option<(&Describer, Description)>,
        outlines: &mut Outlines,
    ) -> Subject {
        let keys = BTreeSet::from_iter(entities.keys());
        let of_kind = |kind: &'static str| keys.iter().filter(move |key| key.starts_with(kind)).map(String::as_str);
        let places = ["host:", "resource:", "user:", "ip:"].map(|kind| Vec::from_iter(of_kind(kind)).join(" and "));
        let place: Arc<str> = places.iter().find(|place| !place.is_empty()).map_or("", |place| place).into();
        let mark = |field: &str, value: &str, is_strict| Mark { field: key(field), value: key(value), is_strict };
        let mut marks = vec![mark("severity", alert.severity.map_or("", Severity::name), true)];
        let title = alert.title.as_deref().unwrap_or_default().to_lowercase();
        let names = keys.iter().filter_map(|key| Some(key.split_once(':')?.1));
        let title = names.fold(title, |title, name| title.replace(name, ""));
        marks.push(mark("alert title", &title.replace(|c: char| c.is_ascii_digit(), ""), false));
        // An event that lacks a field is as new as one that has another value in it.
        let shape = |fields: BTreeSet<&str>| Mark { field: key("alert shape"), value: key(fields), is_strict: true };
        match &described {
            Some((describer, description)) => {
                let features = describer.features(description, outlines);
                marks.push(shape(features.iter().map(|one| one.field).collect()));
                marks.extend(features.iter().map(|one| mark(one.field, &one.value, one.is_code)));
            }
            None => {
                marks.push(shape(values.iter().map(|value| split(value).0).collect()));
                // Who was involved and the details may vary, if people have seen them vary. What was said may not.
                let is_entity =
                    |value: &str| entities.iter().flat_map(|(_, names)| names).any(|name| is_spelling(value, name));
                for (said, is_strict) in [(values, true), (details, false)] {
                    let said = said.iter().map(|value| split(value)).filter(|(_, value)| !is_entity(value));
                    marks.extend(said.map(|(field, value)| mark(field, value, is_strict)));
                }
                let involved = keys.iter().filter(|key| !place.split(" and ").any(|part| part == *key));
                marks
                    .extend(involved.filter_map(|key| key.split_once(':')).map(|(kind, name)| mark(kind, name, false)));
            }
        }
        let is_watched = |link: &&String| {
            ["host:", "user:", "resource:"].iter().any(|kind| link.starts_with(kind)) || ***link == *place
        };
        Subject {
            rule: alert.rule.clone(),
            rule_key: key(&alert.rule),
            place_key: key((&alert.rule, &place)),
            watched: links.iter().filter(is_watched).map(|link| (key(link), link.clone())).collect(),
            is_critical: alert.severity == Some(Severity::Critical),
            is_doubtful: described.as_ref().is_some_and(|(describer, description)| describer.doubts(description)),
            description: described.map(|(_, description)| description),
            place,
            marks,
        }
    }
}

fn split(value: &str) -> (&str, &str) {
    value.split_once('=').unwrap_or(("", value))
}

/// A fingerprint leaves the digits out of free text.
fn is_spelling(value: &str, name: &str) -> bool {
    value == name || value.chars().eq(name.chars().filter(|c| !c.is_ascii_digit()))
}
