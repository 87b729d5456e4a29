//! A query as its results see it. An alert is a row of them, with the names that the last stage left.

use std::sync::Arc;

use super::flow::{Column, Conjunct, array_of};
use crate::{Condition, Language, Opaque, Query, Role, Rule, Test};

impl Rule {
    /// What one of the rule's alerts must satisfy. It can test the renamed and computed fields that
    /// [`Rule::local_condition`] cannot, since a row has them and a raw event does not.
    pub fn alert_condition(&self) -> Option<Condition> {
        let Some(query) = &self.query else { return self.condition() };
        Some(Condition::all(query.flow.parts.iter().map(|part| query.on_rows(part)).collect()).ignoring(Role::Source))
    }
}

impl Query {
    /// Its filters at face value, whichever stage their fields come from.
    pub fn written(&self) -> Condition {
        self.flow.written(None)
    }

    /// Whether a row of its results may lack a field that it filters on.
    pub fn reshapes_events(&self) -> bool {
        let columns = &self.flow.columns;
        columns.listed.values().chain([&columns.rest]).any(|column| *column != Column::Raw)
    }

    /// The values of many events, if an aggregate gathered them in `field` and a row has them joined in one `text`.
    pub fn joined_values<'a>(&self, field: &str, text: impl FnOnce() -> Option<&'a str>) -> Vec<String> {
        let Some(separator) = self.flow.gathered.get(field) else { return Vec::new() };
        text()
            .filter(|text| text.contains(separator))
            .into_iter()
            .flat_map(|text| text.split(separator))
            .map(Into::into)
            .collect()
    }

    /// Whether the two differ in nothing but their filters.
    pub fn has_shape_of(&self, other: &Query) -> bool {
        self.flow.shape == other.flow.shape
    }

    /// `part`, opaque where a later stage gives its field a new meaning, or may fill one that had to be absent.
    fn on_rows(&self, part: &Conjunct) -> Condition {
        // A `case` may test a field and then assign to it. In SPL only `tstats` does both, and its `where` is
        // about the dataset's fields, which `values(Processes.user) as user` leaves as they are.
        let first_later = part.stage + usize::from(self.flow.language == Language::Spl);
        let is_remade = |field: &str| {
            [field, array_of(field)].iter().any(|name| self.flow.made.get(*name).is_some_and(|&at| at >= first_later))
        };
        let is_filled = |clause: &Arc<_>| {
            let may_fill = self.flow.filled.is_some_and(|at| at >= part.stage)
                || self.flow.made_unnamed.is_some_and(|at| at >= first_later);
            let mut negated = part.written.clauses().filter(|(own, negated)| *negated && Arc::ptr_eq(own, clause));
            may_fill && negated.any(|(own, _)| matches!(own.tests[..], [Test::Exists]))
        };
        part.written.rewrite(&|node| match node {
            Condition::Clause(clause) if clause.fields().any(is_remade) || is_filled(clause) => {
                let (text, span) = (clause.label.clone(), clause.span.clone());
                Some(Condition::Opaque(Arc::new(Opaque { text, span, role: clause.role })))
            }
            _ => None,
        })
    }
}
