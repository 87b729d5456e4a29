//! Cuts an event down to the fields that one rule's tuning reads, under the rule's names for them.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use squelch_engine::{Sample, test_holds};
use squelch_events::{Event, Field, Mapping, Reader, Schema, SourceId, Value};
use squelch_rules::{Condition, Query, Rule, RuleSet, Test, fold};

use crate::Knowledge;
use crate::roles::EVENT_ID;

/// Equal values are stored once, up to this many for a thread.
const MAX_SHARED_VALUES: usize = 200_000;

struct View {
    fields: Vec<String>,
    /// The fields from here on are kept only if the event spells them so, since a query must.
    exact_from: usize,
    keywords: Vec<Test>,
}

/// The fields to keep for each rule.
pub(crate) struct Views<'a> {
    set: &'a RuleSet,
    schema: Schema,
    views: Vec<View>,
    detections_by_file: HashMap<&'a Path, Vec<usize>>,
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
            View { fields: fields.into_iter().map(String::from).collect(), exact_from, keywords: keywords.collect() }
        };
        let views: Vec<_> = set.rules.iter().enumerate().map(view).collect();
        let schema = Schema::new(mapping, views.iter().flat_map(|view| &view.fields).map(|field| &**field));
        let mut detections_by_file = HashMap::<_, Vec<_>>::default();
        for (position, rule) in set.rules.iter().enumerate().filter(|(_, rule)| rule.correlation().is_none()) {
            detections_by_file.entry(&*rule.file.path).or_default().push(position);
        }
        Views { set, schema, views, detections_by_file }
    }

    pub fn projector(&self) -> Projector<'_> {
        Projector {
            views: self,
            reader: Reader::new(&self.schema),
            bindings: HashMap::default(),
            values: HashMap::default(),
        }
    }
}

/// One thread's means of making samples.
pub(crate) struct Projector<'a> {
    views: &'a Views<'a>,
    reader: Reader<'a>,
    bindings: HashMap<(usize, Option<SourceId>), Binding>,
    /// By their spelling in a record, which need not be decoded twice.
    values: HashMap<Box<[u8]>, Option<Arc<str>>>,
}

/// Each thread has its own copies of the names, or all would contend for the counts of their references.
type Binding = Vec<(Arc<str>, Field)>;

impl<'a> Projector<'a> {
    pub fn detections_in(&self, file: &Path) -> &'a [usize] {
        self.views.detections_by_file.get(file).map_or(&[], Vec::as_slice)
    }

    /// An event that is not recognised is taken to be from the rule's log source, since the rule raised it.
    pub fn sample(&mut self, rule: usize, record: &[u8]) -> Result<Sample, String> {
        let Views { set, schema, views, .. } = self.views;
        let (view, logsource) = (&views[rule], &set.rules[rule].logsource);
        let event: Event = self.reader.read(record)?;
        let source = schema.source_for(logsource, event.sources()).or_else(|| schema.likely_source(logsource));
        let fields = self.bindings.entry((rule, source)).or_insert_with(|| {
            view.fields.iter().map(|name| (Arc::from(&**name), schema.field(name, source))).collect()
        });
        let mut share = |value: Value| {
            self.values.get(value.bytes()).cloned().unwrap_or_else(|| {
                let spelling = (self.values.len() < MAX_SHARED_VALUES).then(|| value.bytes().into());
                let text = value.into_text().map(Arc::from);
                self.values.extend(spelling.map(|spelling| (spelling, text.clone())));
                text
            })
        };
        let mut sample = Sample::with_capacity(fields.len());
        sample.is_partial = set.rules[rule].query.as_ref().is_some_and(Query::reshapes_events);
        for (index, (name, field)) in fields.iter().enumerate() {
            if index >= view.exact_from && **name != *EVENT_ID && !event.spells(name) {
                continue;
            }
            event.for_each_value(field, |value| sample.push(name.clone(), share(value)));
            let joined = set.rules[rule].query.as_ref().map(|query| query.joined_values(name, || sample.get(name)));
            joined.into_iter().flatten().for_each(|value| sample.push(name.clone(), Some(value.into())));
        }
        if !view.keywords.is_empty() {
            // Of the other values, only those with a keyword in them make a difference.
            event.for_each_scalar(|value| {
                let text = value.into_text().unwrap_or_default();
                let folded = fold(&text);
                if view.keywords.iter().any(|test| test_holds(test, &text, &folded))
                    && !sample.iter().any(|(_, kept)| kept == text)
                {
                    sample.push(Sample::OTHER_TEXT.into(), Some(text.into()));
                }
            });
        }
        sample.shrink_to_fit();
        Ok(sample)
    }
}
