use std::fmt;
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

    /// The fewest events that make it fire, if that is all that it asks.
    pub fn threshold(&self) -> Option<u32> {
        match self.bounds[..] {
            _ if self.kind != CorrelationKind::EventCount => None,
            [(Comparison::AtLeast, count)] => Some(count.ceil() as u32),
            [(Comparison::Greater, count)] => Some((count.floor() as u32).saturating_add(1)),
            _ => None,
        }
    }

    /// Its threshold, if it is `old` with a higher one and no other change.
    pub fn raised_from(&self, old: &Correlation) -> Option<u32> {
        let is_otherwise_same =
            Correlation { bounds: old.bounds.clone(), ..self.clone() }.canonical() == old.canonical();
        self.threshold().filter(|&new| is_otherwise_same && old.threshold().is_some_and(|old| new > old))
    }

    pub(crate) fn canonical(&self) -> String {
        let Correlation { kind, references, group_by, aliases, timespan, bounds, fields, .. } = self;
        let references: Vec<_> = references.iter().map(|(name, _)| name).collect();
        format!("{:?}", (kind, references, group_by, aliases, timespan, bounds, fields))
    }
}

/// What the correlation needs in order to fire, in words.
impl fmt::Display for Correlation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.fields.join(" and ");
        match self.kind {
            CorrelationKind::EventCount => write!(f, "a count of events"),
            CorrelationKind::ValueCount => write!(f, "a count of distinct {fields}"),
            CorrelationKind::Temporal => write!(f, "a count of its rules"),
            CorrelationKind::TemporalOrdered => write!(f, "a count of its rules in order"),
            CorrelationKind::ValueSum => write!(f, "a sum of {fields}"),
            CorrelationKind::ValueAverage => write!(f, "an average {fields}"),
            CorrelationKind::ValuePercentile(percent) => write!(f, "percentile {percent} of {fields}"),
            CorrelationKind::ValueShare => write!(f, "a {fields} with a percentage of the events"),
        }?;
        let bounds: Vec<_> =
            self.bounds.iter().map(|(comparison, bound)| format!("{} {bound}", comparison.symbol())).collect();
        write!(f, " {} within {} s", bounds.join(" and "), self.timespan.as_secs())?;
        if self.group_by.is_empty() { Ok(()) } else { write!(f, " for one {}", self.group_by.join(" and ")) }
    }
}
