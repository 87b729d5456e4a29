//! Who did what in an event, whatever its fields are called.

use serde::Deserialize;
use squelch_engine::Sample;

/// Tells apart events of one log whose fields mean different things.
pub(crate) const EVENT_ID: &str = "EventID";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    /// The path of the program that acted, or that was started.
    Program,
    Parent,
    Hash,
    Signer,
    SignatureStatus,
    Account,
    /// The address that a request came from.
    Origin,
    Command,
    ParentCommand,
    Script,
    /// A file that was loaded or written.
    File,
    /// Anything else that was acted on and whose name says what was done: a registry key, a pipe, a URL.
    Object,
    /// What was written to the object.
    Content,
    Destination,
    /// Narrows what was done without saying it: a port, an access mask, the process that was opened.
    Detail,
    /// Only searched for reasons to doubt a closure.
    Text,
}

impl Role {
    /// Whether the field is part of what was done, rather than of who did it.
    pub fn is_deed(self) -> bool {
        matches!(self, Role::File | Role::Object | Role::Content | Role::Destination | Role::Detail)
    }
}

struct Entry {
    role: Role,
    field: String,
    event_ids: Vec<String>,
    replaces: bool,
}

/// The fields that may play each role in one rule's events, in order of preference.
#[derive(Default)]
pub(crate) struct Roles(Vec<Entry>);

/// A field of an event in its role.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fact<'a> {
    pub role: Role,
    pub field: &'a str,
    pub value: &'a str,
}

/// The facts of one event.
pub(crate) struct Facts<'a>(Vec<Fact<'a>>);

impl Roles {
    pub fn add(&mut self, role: Role, fields: &[String], event_ids: &[String], replaces: bool) {
        self.0.extend(fields.iter().map(|field| Entry {
            role,
            field: field.clone(),
            event_ids: event_ids.to_vec(),
            replaces,
        }));
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let needs_id = self.0.iter().any(|entry| !entry.event_ids.is_empty());
        self.0.iter().map(|entry| entry.field.as_str()).chain(needs_id.then_some(EVENT_ID))
    }

    pub fn role_of(&self, field: &str) -> Option<Role> {
        self.0.iter().find(|entry| entry.field == field).map(|entry| entry.role)
    }

    /// A list or a placeholder for "none" is no fact.
    pub fn facts<'a>(&'a self, sample: &'a Sample) -> Facts<'a> {
        let event_id = sample.get(EVENT_ID);
        let mut facts: Vec<Fact> = Vec::new();
        let mut replaced = Vec::new();
        for entry in self
            .0
            .iter()
            .filter(|entry| entry.event_ids.is_empty() || entry.event_ids.iter().any(|id| Some(&**id) == event_id))
        {
            if entry.replaces {
                replaced.push(entry.role);
            } else if replaced.contains(&entry.role) {
                continue;
            }
            let Some(value) = sample.get(&entry.field).filter(|value| !matches!(*value, "" | "-")) else { continue };
            if !facts.iter().any(|fact| fact.field == entry.field) {
                facts.push(Fact { role: entry.role, field: &entry.field, value });
            }
        }
        Facts(facts)
    }
}

impl<'a> Facts<'a> {
    /// Every fact, including those that say again under another name what an earlier one said.
    pub fn iter(&self) -> impl Iterator<Item = Fact<'a>> {
        self.0.iter().copied()
    }

    /// The facts without such repeats.
    pub fn distinct(&self) -> impl Iterator<Item = Fact<'a>> {
        let repeats = |index: usize, fact: &Fact| {
            self.0[..index].iter().any(|earlier| {
                earlier.role == fact.role
                    && (earlier.value == fact.value || !(fact.role.is_deed() || fact.role == Role::Account))
            })
        };
        self.iter().enumerate().filter(move |(index, fact)| !repeats(*index, fact)).map(|(_, fact)| fact)
    }

    pub fn of(&self, role: Role) -> impl Iterator<Item = Fact<'a>> {
        self.iter().filter(move |fact| fact.role == role)
    }

    pub fn value(&self, role: Role) -> Option<&'a str> {
        self.of(role).next().map(|fact| fact.value)
    }

    /// Whether the event is the start of a process, which then is itself what was done.
    pub fn is_start(&self) -> bool {
        self.value(Role::Program).is_some()
            && !self.iter().any(|fact| fact.role.is_deed())
            && self.value(Role::Command).or(self.value(Role::Parent)).is_some()
    }
}
