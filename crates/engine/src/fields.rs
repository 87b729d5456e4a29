//! Events as conditions see them.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::ser::{Serialize, SerializeMap, Serializer};
use squelch_events::{Event, Field, Schema, SourceId, Value};

pub trait Fields {
    /// Whether `accept` holds for any value of `field`, where `None` is null. The answer is `None` if the field
    /// is absent. With no field, every value of the event is offered.
    fn any_value(&self, field: Option<&str>, accept: &mut dyn FnMut(Option<&str>) -> bool) -> Option<bool>;

    /// Whether this is only part of an event, so that nothing is known of a field that is absent.
    fn is_partial(&self) -> bool {
        false
    }

    fn has(&self, field: &str) -> bool {
        self.any_value(Some(field), &mut |_| true).is_some()
    }

    /// The values of `field` that are not null.
    fn texts(&self, field: Option<&str>) -> Vec<String> {
        let mut texts = Vec::new();
        self.any_value(field, &mut |text| {
            texts.extend(text.map(str::to_owned));
            false
        });
        texts
    }
}

/// Where the events of one source keep some fields.
pub struct Binding(IndexMap<String, Field, foldhash::fast::RandomState>);

impl Binding {
    pub fn new<'a>(schema: &Schema, source: Option<SourceId>, names: impl IntoIterator<Item = &'a str>) -> Binding {
        let mut fields = IndexMap::default();
        for name in names {
            if !fields.contains_key(name) {
                fields.insert(name.to_owned(), schema.field(name, source));
            }
        }
        Binding(fields)
    }

    pub(crate) fn field_at(&self, position: usize) -> &Field {
        &self.0[position]
    }

    pub fn bind<'a>(&'a self, event: Event<'a>) -> Bound<'a> {
        Bound { binding: self, event }
    }
}

/// An event under the field names of rules.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    pub(crate) binding: &'a Binding,
    pub event: Event<'a>,
}

impl<'a> Bound<'a> {
    /// Gives `visit` the undecoded values of `field`, or of the whole event. Returns whether the field is present.
    pub fn for_each_value(&self, field: Option<&str>, visit: impl FnMut(Value<'a>)) -> bool {
        let Some(name) = field else {
            self.event.for_each_scalar(visit);
            return true;
        };
        self.binding.0.get(name).is_some_and(|field| self.event.for_each_value(field, visit))
    }
}

impl Fields for Bound<'_> {
    fn has(&self, field: &str) -> bool {
        self.for_each_value(Some(field), |_| ())
    }

    fn any_value(&self, field: Option<&str>, accept: &mut dyn FnMut(Option<&str>) -> bool) -> Option<bool> {
        let mut accepted = false;
        self.for_each_value(field, |value| accepted = accepted || accept(value.into_text().as_deref()))
            .then_some(accepted)
    }
}

/// An event that stands alone: some fields of a real one, or one made up to try a rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sample {
    /// A field appears once for each element of a list.
    values: Vec<(Arc<str>, Option<Arc<str>>)>,
    /// A row of a query's results, which may lack fields that its events had.
    pub is_partial: bool,
}

impl Sample {
    /// Holds the values that a keyword search reads and no named field has.
    pub const OTHER_TEXT: &'static str = "_text";

    pub fn with_capacity(values: usize) -> Sample {
        Sample { values: Vec::with_capacity(values), is_partial: false }
    }

    pub fn push(&mut self, field: Arc<str>, value: Option<Arc<str>>) {
        self.values.push((field, value));
    }

    /// The field's value, if it has exactly one and that is not null.
    pub fn get(&self, field: &str) -> Option<&str> {
        let mut values = self.values.iter().filter(|(name, _)| **name == *field);
        values.next().filter(|_| values.next().is_none())?.1.as_deref()
    }

    pub fn set(&mut self, field: &str, value: impl Into<Arc<str>>) {
        let at = self.values.iter().position(|(name, _)| **name == *field);
        let name = at.map_or_else(|| field.into(), |at| self.values[at].0.clone());
        self.retain(|name| name != field);
        self.values.insert(at.unwrap_or(self.values.len()), (name, Some(value.into())));
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.values.retain(|(name, _)| keep(name));
    }

    /// Every value that is not null, with its field.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().filter_map(|(name, value)| Some((&**name, value.as_deref()?)))
    }

    pub fn shrink_to_fit(&mut self) {
        self.values.shrink_to_fit();
    }
}

impl Fields for Sample {
    fn is_partial(&self) -> bool {
        self.is_partial
    }

    fn any_value(&self, field: Option<&str>, accept: &mut dyn FnMut(Option<&str>) -> bool) -> Option<bool> {
        let mut values = self.values.iter().filter(|(name, _)| field.is_none_or(|field| **name == *field)).peekable();
        values.peek()?;
        Some(values.any(|(_, value)| accept(value.as_deref())))
    }
}

impl Serialize for Sample {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = IndexMap::<&str, Vec<Option<&str>>>::new();
        self.values.iter().for_each(|(name, value)| fields.entry(name).or_default().push(value.as_deref()));
        let mut map = serializer.serialize_map(Some(fields.len()))?;
        for (name, values) in fields {
            match &values[..] {
                [only] => map.serialize_entry(name, only)?,
                list => map.serialize_entry(name, list)?,
            }
        }
        map.end()
    }
}
