//! The fast matcher, for a caller that makes its own records and wants no alerts.

use squelch_events::{Mapping, Reader, Schema};
use squelch_records::LogSource;
use squelch_rules::Condition;

use crate::fast::{Groups, Matcher};

/// The caller remembers whole records, so the values that get here are mostly new, and not worth a large cache.
const CACHE_BYTES: usize = 512 << 10;

/// Conditions that are compiled once, for every thread.
pub struct Conditions {
    schema: Schema,
    groups: Groups,
}

/// One thread's means to match records.
pub struct Classifier<'a> {
    reader: Reader<'a>,
    matcher: Matcher<'a>,
    matched: Vec<usize>,
}

impl Conditions {
    /// Fails with the position of a condition that has a part which is not understood.
    pub fn new(conditions: Vec<Condition>) -> Result<Conditions, usize> {
        let is_opaque = |condition: &Condition| condition.nodes().any(|(node, _)| matches!(node, Condition::Opaque(_)));
        if let Some(position) = conditions.iter().position(is_opaque) {
            return Err(position);
        }
        let schema = Schema::new(&Mapping::default(), conditions.iter().flat_map(Condition::fields)).without_sources();
        let numbered = conditions.into_iter().enumerate();
        let groups = Groups::new(numbered.map(|(position, condition)| (position, LogSource::default(), condition)));
        Ok(Conditions { schema, groups })
    }

    pub fn classifier(&self) -> Classifier<'_> {
        let matcher = Matcher::new(&self.groups, &self.schema).with_cache_limit(CACHE_BYTES);
        Classifier { reader: Reader::new(&self.schema), matcher, matched: Vec::new() }
    }
}

impl Classifier<'_> {
    /// The positions of the conditions that hold for a JSON record, in order.
    pub fn matches(&mut self, record: &[u8]) -> Result<&[usize], String> {
        self.matcher.find(self.reader.read(record)?, &mut self.matched);
        Ok(&self.matched)
    }
}
