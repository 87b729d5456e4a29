//! Cuts an event down to the fields that one rule's tuning reads, under the rule's names for them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use squelch_engine::{Sample, test_holds};
use squelch_events::{Event, Field, Mapping, Reader, Schema, SourceId};
use squelch_rules::{Condition, Query, Rule, RuleSet, Test, fold};

use crate::Knowledge;
use crate::roles::EVENT_ID;

/// Equal values are stored once, up to this many for a thread.
const MAX_SHARED_VALUES: usize = 200_000;

struct View {
    fields: Vec<Arc<str>>,
    /// The fields from here on are kept only if the event spells them so, since a query must.
    exact_from: usize,
    keywords: Vec<Test>,
}

/// The fields to keep for each rule.
pub(crate) struct Views<'a> {
    set: &'a RuleSet,
    schema: Schema,
    views: Vec<View>,
}

impl<'a> Views<'a> {
    /// `also` has further conditions for some rules, such as their earlier versions, whose fields are kept too.
    pub fn new(set: &'a RuleSet, also: &[(usize, Condition)], knowledge: &Knowledge, mapping: &Mapping) -> Self {
        let view = |(position, rule): (usize, &Rule)| {
            let others = also.iter().filter(|(other, _)| *other == position).map(|(_, condition)| condition.clone());
            let on_events = rule.query.as_ref().and_then(|_| rule.local_condition());
            let all = Condition::All(rule.alert_condition().into_iter().chain(on_events).chain(others).collect());
            let roles = knowledge.roles(rule);
            let mut fields: IndexSet<&str> = all.fields().collect();
            let exact_from = if rule.query.is_some() { fields.len() } else { usize::MAX };
            fields.extend(roles.fields());
            let keywords =
                all.clauses().filter(|(clause, _)| clause.field.is_none()).flat_map(|(clause, _)| clause.tests.clone());
            View { fields: fields.into_iter().map(Arc::from).collect(), exact_from, keywords: keywords.collect() }
        };
        let views: Vec<_> = set.rules.iter().enumerate().map(view).collect();
        let schema = Schema::new(mapping, views.iter().flat_map(|view| &view.fields).map(|field| &**field));
        Views { set, schema, views }
    }

    pub fn projector(&self) -> Projector<'_> {
        Projector {
            views: self,
            reader: Reader::new(&self.schema),
            bindings: HashMap::default(),
            values: HashSet::default(),
        }
    }
}

/// One thread's means of making samples.
pub(crate) struct Projector<'a> {
    views: &'a Views<'a>,
    reader: Reader<'a>,
    bindings: HashMap<(usize, Option<SourceId>), Vec<Field>>,
    values: HashSet<Arc<str>>,
}

impl Projector<'_> {
    /// An event that is not recognised is taken to be from the rule's log source, since the rule raised it.
    pub fn sample(&mut self, rule: usize, record: &[u8]) -> Result<Sample, String> {
        let Views { set, schema, views } = self.views;
        let (view, logsource) = (&views[rule], &set.rules[rule].logsource);
        let event: Event = self.reader.read(record)?;
        let source = schema.source_for(logsource, event.sources()).or_else(|| schema.likely_source(logsource));
        let fields = self
            .bindings
            .entry((rule, source))
            .or_insert_with(|| view.fields.iter().map(|name| schema.field(name, source)).collect());
        let mut share = |text: &str| {
            self.values.get(text).cloned().unwrap_or_else(|| {
                let value: Arc<str> = text.into();
                if self.values.len() < MAX_SHARED_VALUES {
                    self.values.insert(value.clone());
                }
                value
            })
        };
        let mut sample = Sample::default();
        sample.is_partial = set.rules[rule].query.as_ref().is_some_and(Query::reshapes_events);
        for (index, (name, field)) in view.fields.iter().zip(fields).enumerate() {
            if index >= view.exact_from && **name != *EVENT_ID && !event.spells(name) {
                continue;
            }
            event.for_each_value(field, |value| sample.push(name.clone(), value.into_text().map(|text| share(&text))));
            let joined = set.rules[rule].query.as_ref().map(|query| query.joined_values(name, || sample.get(name)));
            joined.into_iter().flatten().for_each(|value| sample.push(name.clone(), Some(share(&value))));
        }
        if !view.keywords.is_empty() {
            // Of the other values, only those with a keyword in them make a difference.
            event.for_each_scalar(|value| {
                let text = value.into_text().unwrap_or_default();
                let folded = fold(&text);
                if view.keywords.iter().any(|test| test_holds(test, &text, &folded))
                    && !sample.iter().any(|(_, kept)| kept == text)
                {
                    sample.push(Sample::OTHER_TEXT.into(), Some(share(&text)));
                }
            });
        }
        sample.shrink_to_fit();
        Ok(sample)
    }
}
