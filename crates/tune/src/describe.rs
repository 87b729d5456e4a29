//! The miner for those who keep patterns outside the rules. A rule need not be loaded: the event's source says what
//! its fields mean.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use squelch_engine::Sample;
use squelch_events::{Field, Mapping, Reader, Schema, SourceId};
use squelch_records::{Alert, LogSource};
use squelch_rules::{Condition, Exclusion, Language, Rule};

use crate::Knowledge;
use crate::bypass::Attacker;
use crate::doubt::doubt;
use crate::mine::{Example, Miner, outline};
use crate::roles::{EVENT_ID, Role, Roles};

/// How one rule's events from one source are read.
struct View {
    roles: Roles,
    /// Always true where the rule is not known, so that the bypass check assumes the worst.
    rule: Condition,
}

/// An event, cut down to who did what.
#[derive(Clone)]
pub struct Description {
    pub sample: Sample,
    view: Arc<View>,
}

/// Something that sets an event apart from others of its pattern.
pub struct Feature<'a> {
    pub field: &'a str,
    /// Without what changes from one machine, account or run to the next.
    pub value: String,
    /// It says what code ran, so a value that nobody has seen is never routine.
    pub is_code: bool,
}

pub struct Describer {
    knowledge: Knowledge,
    schema: Schema,
    rules: HashMap<String, (Language, LogSource, Condition)>,
}

/// Remembers what [`Describer::features`] made of the latest values, since most come again and again.
#[derive(Default)]
pub struct Outlines {
    known: HashMap<String, String>,
    bytes: usize,
}

impl Outlines {
    const MAX_BYTES: usize = 256 << 10;

    fn of(&mut self, value: &str) -> String {
        if let Some(known) = self.known.get(value) {
            return known.clone();
        }
        if self.bytes > Self::MAX_BYTES {
            *self = Outlines::default();
        }
        self.bytes += value.len();
        self.known.entry(value.into()).or_insert(outline(value)).clone()
    }
}

impl Describer {
    pub fn new(rules: &[Rule], knowledge: Knowledge, mapping: &Mapping) -> Describer {
        let known = rules.iter().filter_map(|rule| {
            let by_fields = |condition: &Condition| condition.clauses().all(|(clause, _)| clause.field.is_some());
            Some((
                rule.key().to_owned(),
                (rule.language, rule.logsource.clone(), rule.alert_condition().filter(by_fields)?),
            ))
        });
        let rules: HashMap<_, _> = known.collect();
        let read = rules.values().flat_map(|(.., condition)| condition.fields());
        let schema = Schema::new(mapping, read.chain(knowledge.fields()).chain([EVENT_ID]));
        Describer { knowledge, schema, rules }
    }

    /// One thread's means of describing alerts. There is no description of one whose event says too little.
    pub fn reader(&self) -> impl FnMut(&Alert) -> Option<Description> {
        type Binding = (Arc<View>, Vec<(Arc<str>, Field)>);
        let mut reader = Reader::new(&self.schema);
        let mut bindings = HashMap::<(Option<&str>, Option<SourceId>), Binding>::default();
        move |alert| {
            let event = reader.read(alert.event.as_ref()?.get().as_bytes()).ok()?;
            let (name, rule) = self.rules.get_key_value(&alert.rule).unzip();
            let source = match rule {
                Some((_, wanted, _)) => {
                    self.schema.source_for(wanted, event.sources()).or(self.schema.likely_source(wanted))
                }
                None => event
                    .sources()
                    .iter()
                    .copied()
                    .max_by_key(|&source| self.schema.logsource(source).category.is_some()),
            };
            let (view, fields) = bindings.entry((name.map(String::as_str), source)).or_insert_with(|| {
                let (language, logsource, rule) = rule.cloned().unwrap_or_else(|| {
                    let logsource = source.map(|source| self.schema.logsource(source).clone());
                    (Language::default(), logsource.unwrap_or_default(), Condition::constant(true))
                });
                let roles = self.knowledge.roles_in(language, &logsource);
                let names = IndexSet::<&str>::from_iter(rule.fields().chain(roles.fields()));
                let fields = names.into_iter().map(|name| (name.into(), self.schema.field(name, source))).collect();
                (Arc::new(View { roles, rule }), fields)
            });
            let mut sample = Sample::default();
            for (name, field) in fields {
                event.for_each_value(field, |value| sample.push(name.clone(), value.into_text().map(Arc::from)));
            }
            let says_what = |role: Role| role.is_deed() || matches!(role, Role::Program | Role::Command | Role::Script);
            let is_telling = view.roles.facts(&sample).iter().any(|fact| says_what(fact.role));
            is_telling.then(|| Description { sample, view: view.clone() })
        }
    }

    /// Whether the event looks so much like an attack that a benign closure of it is not believed.
    pub fn doubts(&self, description: &Description) -> bool {
        doubt(&description.view.roles.facts(&description.sample), &self.knowledge).is_some()
    }

    pub fn features<'a>(
        &self,
        Description { sample, view }: &'a Description,
        outlines: &mut Outlines,
    ) -> Vec<Feature<'a>> {
        let facts = view.roles.facts(sample);
        let feature = |(field, value): (&'a str, &str)| {
            let role = view.roles.role_of(field);
            let value = match role {
                Some(Role::Account) if self.knowledge.is_system_account(value) => "the system".into(),
                Some(Role::Account) if !self.knowledge.is_trusted_account(value, &facts) => "a person".into(),
                Some(Role::Program | Role::Parent | Role::Command | Role::ParentCommand | Role::Script) => {
                    outlines.of(value)
                }
                Some(Role::File | Role::Object | Role::Content | Role::Text) | None => outlines.of(value),
                _ => value.to_lowercase(),
            };
            let is_code = matches!(role, Some(Role::Program | Role::Parent | Role::Command | Role::Script));
            Feature { field, value, is_code }
        };
        sample.iter().map(feature).collect()
    }

    /// Patterns for one rule's benign events, each of which comes with a number for its host. None covers an attack.
    pub fn mine<'a>(&self, benign: &[(&'a Description, u64)], attacks: &[&'a Sample]) -> Vec<Exclusion> {
        let Some((Description { view, .. }, _)) = benign.last() else { return Vec::new() };
        let mut examples = HashMap::<&Sample, Example>::default();
        for (Description { sample, .. }, host) in benign {
            let example = examples.entry(sample).or_insert(Example { sample, alerts: 0, hosts: 0 });
            (example.alerts, example.hosts) = (example.alerts + 1, example.hosts | 1 << (host % 64));
        }
        let attacker = Attacker { knowledge: &self.knowledge, roles: &view.roles, rule: &view.rule };
        let miner = Miner {
            attacker: &attacker,
            must_fire: attacks,
            can_say: &|_| true,
            allows: &|_| true,
            is_rejected: &|_| false,
        };
        miner.mine(examples.into_values().collect()).exclusions
    }
}
