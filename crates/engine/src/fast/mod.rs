//! Thousands of rules at about the cost of parsing the event.
//!
//! Rules are grouped by log source, and a group is compiled into a [`Plan`] when its first event arrives. The
//! plan searches each field once for the literals of all its rules, which tells it the clauses that hold. Only
//! rules that one of those clauses triggers are then evaluated. Log values repeat heavily, so each thread
//! remembers the clauses that held for a value, and mostly neither decodes nor searches it again.

mod finder;
mod index;
mod keywords;
mod literals;
mod memo;
mod plan;
mod trie;

use std::sync::OnceLock;

use indexmap::IndexMap;
use squelch_events::{Event, FieldSet, Schema};
use squelch_records::LogSource;
use squelch_rules::Condition;

use crate::Binding;
use plan::{Plan, Scratch};

/// What all threads together may spend on remembering values.
const CACHE_BYTES: usize = 48 << 20;

/// The rules of one log source, each with its number.
struct Group {
    rules: Vec<(usize, Condition)>,
    plan: OnceLock<Plan>,
}

/// Shared by all threads; each matches through its own [`Matcher`].
pub(crate) struct Groups(IndexMap<LogSource, Group>);

impl Groups {
    /// The conditions must have no opaque parts.
    pub fn new(rules: impl Iterator<Item = (usize, LogSource, Condition)>) -> Groups {
        let mut groups = IndexMap::new();
        for (rule, logsource, condition) in rules {
            groups
                .entry(logsource)
                .or_insert(Group { rules: Vec::new(), plan: OnceLock::new() })
                .rules
                .push((rule, condition));
        }
        Groups(groups)
    }
}

/// A group that runs on one kind of event.
struct Stop<'a> {
    group: usize,
    plan: &'a Plan,
    binding: Binding,
    triggers: FieldSet,
}

pub(crate) struct Matcher<'a> {
    groups: &'a Groups,
    schema: &'a Schema,
    /// By [`Event::kind`].
    routes: Vec<Option<Vec<Stop<'a>>>>,
    scratch: Vec<Option<Scratch>>,
    cache_limit: usize,
}

impl<'a> Matcher<'a> {
    pub fn new(groups: &'a Groups, schema: &'a Schema) -> Self {
        let cache_limit = CACHE_BYTES / std::thread::available_parallelism().map_or(1, usize::from).min(16);
        Matcher { groups, schema, routes: Vec::new(), scratch: groups.0.iter().map(|_| None).collect(), cache_limit }
    }

    /// Remembers no more than `bytes` of values.
    pub fn with_cache_limit(self, bytes: usize) -> Self {
        Matcher { cache_limit: bytes, ..self }
    }

    /// Puts the numbers of the rules that match `event` in `matched`, in order. All events must come from one reader.
    pub fn find(&mut self, event: Event, matched: &mut Vec<usize>) {
        if self.routes.len() <= event.kind() {
            self.routes.resize_with(event.kind() + 1, || None);
        }
        let route = self.routes[event.kind()].get_or_insert_with(|| route(self.groups, self.schema, event));
        matched.clear();
        let mut cache_grew = false;
        for stop in route {
            let scratch = self.scratch[stop.group].get_or_insert_with(|| Scratch::new(stop.plan));
            let cached = scratch.cached_bytes();
            event
                .readings()
                .for_each(|reading| stop.plan.find(stop.binding.bind(reading), &stop.triggers, scratch, matched));
            cache_grew |= cached >> 16 != scratch.cached_bytes() >> 16;
        }
        matched.sort_unstable();
        matched.dedup();
        if cache_grew && self.scratch.iter().flatten().map(Scratch::cached_bytes).sum::<usize>() > self.cache_limit {
            self.scratch.iter_mut().flatten().for_each(Scratch::forget_values);
        }
    }
}

fn route<'a>(groups: &'a Groups, schema: &Schema, event: Event) -> Vec<Stop<'a>> {
    let stop = |(index, (logsource, group)): (usize, (&LogSource, &'a Group))| {
        let source = schema.source_for(logsource, event.sources());
        (source.is_some() || logsource.is_any()).then(|| {
            let plan = group.plan.get_or_init(|| Plan::new(&group.rules));
            let names = plan.indexed_fields().chain(group.rules.iter().flat_map(|(_, condition)| condition.fields()));
            let binding = Binding::new(schema, source, names);
            Stop { group: index, plan, triggers: plan.triggers(&binding), binding }
        })
    };
    groups.0.iter().enumerate().filter_map(stop).collect()
}
