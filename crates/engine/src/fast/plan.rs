//! The rules of one log source, compiled.

use std::cell::Cell;
use std::sync::Arc;

use indexmap::IndexMap;
use squelch_events::{FieldSet, Value};
use squelch_rules::{Clause, Condition, Pattern, Position, Test, plainer_spelling};

use super::index::Index;
use super::keywords::KeywordScreen;
use super::literals::{Required, commonness};
use super::memo::Memo;
use crate::{Binding, Bound, clause_holds};

enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Not(Box<Node>),
    /// Settled by the search of its field.
    Indexed {
        leaf: u32,
        field: usize,
    },
    /// Has a test with no literal, so it is run when a rule needs it.
    Direct(Arc<Clause>),
}

/// Leaves of which one must hold for a node to hold, and a guess at how often one does.
///
/// Extra candidates only cost time, but a missing one is a missed detection. So a rule with no such leaves,
/// such as `not filter`, is evaluated on every event.
struct Trigger {
    leaves: Vec<(u32, usize)>,
    commonness: f64,
}

#[derive(Default)]
pub(super) struct Plan {
    rules: Vec<(usize, Node)>,
    /// `None` is the keyword search.
    fields: IndexMap<Option<String>, Index>,
    /// For each leaf, its rule, if it is among that rule's triggers.
    triggered: Vec<Option<u32>>,
    trigger_fields: Vec<usize>,
    /// The position of the keyword search, if it triggers rules.
    trigger_keywords: Option<usize>,
    untriggered: Vec<usize>,
    keyword_screen: Option<KeywordScreen>,
}

impl Plan {
    pub fn new(rules: &[(usize, Condition)]) -> Plan {
        let mut plan = Plan::default();
        for (position, (rule, condition)) in rules.iter().enumerate() {
            let (node, trigger) = plan.compile(condition);
            plan.rules.push((*rule, node));
            match trigger {
                Some(trigger) => trigger.leaves.into_iter().for_each(|(leaf, field)| {
                    plan.triggered[leaf as usize] = Some(position as u32);
                    plan.trigger_fields.push(field);
                }),
                None => plan.untriggered.push(position),
            }
        }
        plan.trigger_fields.sort_unstable();
        plan.trigger_fields.dedup();
        plan.trigger_keywords =
            plan.trigger_fields.extract_if(.., |&mut field| plan.fields.keys()[field].is_none()).next();
        plan.keyword_screen = plan.fields.get(&None::<String>).and_then(|index| KeywordScreen::new(index.literals()));
        plan
    }

    fn compile(&mut self, condition: &Condition) -> (Node, Option<Trigger>) {
        match condition {
            Condition::All(parts) | Condition::Any(parts) => {
                let (mut nodes, triggers): (Vec<_>, Vec<_>) = parts.iter().map(|part| self.compile(part)).unzip();
                nodes.sort_by_key(|node| matches!(node, Node::Direct(_)));
                if matches!(condition, Condition::All(_)) {
                    return (
                        Node::All(nodes),
                        triggers.into_iter().flatten().min_by(|a, b| a.commonness.total_cmp(&b.commonness)),
                    );
                }
                let union = triggers.into_iter().try_fold(
                    Trigger { leaves: Vec::new(), commonness: 0.0 },
                    |mut union, trigger| {
                        let trigger = trigger?;
                        union.leaves.extend(trigger.leaves);
                        union.commonness += trigger.commonness;
                        Some(union)
                    },
                );
                (Node::Any(nodes), union)
            }
            Condition::Not(inner) => (Node::Not(Box::new(self.compile(inner).0)), None),
            Condition::Named(named) => self.compile(&named.condition),
            Condition::Opaque(_) => unreachable!("the scanner leaves out rules with opaque parts"),
            Condition::Clause(clause) => {
                let Some(required) = clause.tests.iter().map(Required::of).collect::<Option<Vec<_>>>() else {
                    return (Node::Direct(clause.clone()), None);
                };
                // A short value that must be the whole field, such as an event id, is rarer than its length says.
                let is_whole = |test: &Test| matches!(test, Test::Text(pattern) if Pattern::trimmed(pattern.parts()).1 == Position::Whole);
                let weight = if clause.tests.iter().all(is_whole) { 0.2 } else { 1.0 };
                let commonness = weight * required.iter().map(|required| commonness(required.literals())).sum::<f64>();
                let leaf = self.triggered.len() as u32;
                self.triggered.push(None);
                let entry = self.fields.entry(clause.field.clone());
                let field = entry.index();
                entry.or_default().add(leaf, clause, required);
                (Node::Indexed { leaf, field }, Some(Trigger { leaves: vec![(leaf, field)], commonness }))
            }
        }
    }

    /// The binding that [`Plan::find`] is given must start with these, so that fields are found by position.
    pub fn indexed_fields(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(|name| name.as_deref().unwrap_or_default())
    }

    /// The fields whose search triggers rules.
    pub fn triggers(&self, binding: &Binding) -> FieldSet {
        FieldSet::new(self.trigger_fields.iter().map(|&field| (field, binding.field_at(field))))
    }

    /// Adds the rules that match `event` to `matched`.
    pub fn find(&self, event: Bound, triggers: &FieldSet, scratch: &mut Scratch, matched: &mut Vec<usize>) {
        scratch.event += 1;
        scratch.candidates.clone_from(&self.untriggered);
        event.event.for_each_present(triggers, |field| self.search(field, event, scratch));
        self.trigger_keywords.into_iter().for_each(|field| self.search(field, event, scratch));
        while let Some(position) = scratch.candidates.pop() {
            let (rule, node) = &self.rules[position];
            if self.holds(node, event, scratch) {
                matched.push(*rule);
            }
        }
    }

    fn holds(&self, node: &Node, event: Bound, scratch: &mut Scratch) -> bool {
        match node {
            Node::All(nodes) => nodes.iter().all(|node| self.holds(node, event, scratch)),
            Node::Any(nodes) => nodes.iter().any(|node| self.holds(node, event, scratch)),
            Node::Not(inner) => !self.holds(inner, event, scratch),
            Node::Direct(clause) => clause_holds(clause, &event),
            Node::Indexed { leaf, field } => {
                if scratch.searched[*field] != scratch.event {
                    self.search(*field, event, scratch);
                }
                scratch.holding[*leaf as usize] == scratch.event
            }
        }
    }

    fn search(&self, field: usize, event: Bound, scratch: &mut Scratch) {
        scratch.searched[field] = scratch.event;
        let (name, index) = self.fields.get_index(field).expect("nodes hold positions in `fields`");
        let screen = self.keyword_screen.as_ref().filter(|_| name.is_none());
        if screen.is_some_and(|screen| !screen.may_match(event.event.record(), &mut scratch.lowercase)) {
            return;
        }
        let mark = |value: Value| {
            let (Memos { values, lines }, bytes) = (&mut scratch.memos[field], &scratch.cached_bytes);
            let leaves = values.get(value.bytes(), bytes, |leaves| {
                if index.search_by_line(&value, lines, bytes, leaves) {
                    return;
                }
                let Some(text) = value.clone().into_text() else { return };
                index.search(&text, leaves);
                if let Some(plainer) = plainer_spelling(&text).filter(|_| name.is_some()) {
                    index.search(&plainer, leaves);
                }
            });
            for &leaf in leaves {
                scratch.holding[leaf as usize] = scratch.event;
                if let Some(rule) = self.triggered[leaf as usize].map(|rule| rule as usize)
                    && std::mem::replace(&mut scratch.queued[rule], scratch.event) != scratch.event
                {
                    scratch.candidates.push(rule);
                }
            }
        };
        match name {
            Some(_) => _ = event.event.for_each_value(event.binding.field_at(field), mark),
            None => event.event.for_each_scalar(mark),
        }
    }
}

/// What one field's search remembers.
#[derive(Default)]
struct Memos {
    /// The leaves that hold for each undecoded value.
    values: Memo,
    lines: Memo,
}

/// One thread's working memory for a plan. Marks hold the number of the event that set them, so none is ever cleared.
pub(super) struct Scratch {
    event: u64,
    searched: Vec<u64>,
    holding: Vec<u64>,
    queued: Vec<u64>,
    candidates: Vec<usize>,
    lowercase: Vec<u8>,
    memos: Vec<Memos>,
    cached_bytes: Cell<usize>,
}

impl Scratch {
    pub fn new(plan: &Plan) -> Scratch {
        Scratch {
            event: 0,
            searched: vec![0; plan.fields.len()],
            holding: vec![0; plan.triggered.len()],
            queued: vec![0; plan.rules.len()],
            candidates: Vec::new(),
            lowercase: Vec::new(),
            memos: plan.fields.iter().map(|_| Memos::default()).collect(),
            cached_bytes: Cell::new(0),
        }
    }

    pub fn cached_bytes(&self) -> usize {
        self.cached_bytes.get()
    }

    pub fn forget_values(&mut self) {
        self.memos.fill_with(Memos::default);
        self.cached_bytes.set(0);
    }
}
