use std::time::Duration;

use indexmap::IndexMap;

use crate::{Comparison, Span};

/// A rule over the matches of other rules.
#[derive(Clone, Debug)]
pub struct Correlation {
    pub kind: CorrelationKind,
    /// Ids or names, as written.
    pub references: Vec<(String, Span)>,
    /// The same rules as positions in their [`RuleSet`](crate::RuleSet).
    pub rules: Vec<usize>,
    pub group_by: Vec<String>,
    /// For each alias, its field under each referenced rule.
    pub aliases: IndexMap<String, IndexMap<String, String>>,
    pub timespan: Duration,
    /// All of these must hold for the measure.
    pub bounds: Vec<(Comparison, f64)>,
    /// The fields whose values are measured.
    pub fields: Vec<String>,
    /// Whether the referenced rules raise alerts of their own as well.
    pub generate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CorrelationKind {
    EventCount,
    ValueCount,
    Temporal,
    TemporalOrdered,
    ValueSum,
    ValueAverage,
    /// This percentile of the field's numbers.
    ValuePercentile(f64),
    /// Each value's share of the events, in percent.
    ValueShare,
}

impl Correlation {
    /// The field that `name` stands for in matches of the `member`-th referenced rule.
    pub fn field_for<'a>(&'a self, name: &'a str, member: usize) -> &'a str {
        self.aliases.get(name).and_then(|fields| fields.get(&self.references[member].0)).map_or(name, String::as_str)
    }

    pub(crate) fn canonical(&self) -> String {
        let Correlation { kind, references, group_by, aliases, timespan, bounds, fields, .. } = self;
        let references: Vec<_> = references.iter().map(|(name, _)| name).collect();
        format!("{:?}", (kind, references, group_by, aliases, timespan, bounds, fields))
    }
}
