//! One record's wanted fields, as ranges of its text.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::value::RawValue;
use squelch_records::Entities;

use crate::json::{self, Quotes, Value, Visitor};
use crate::names::{Name, PathId, Paths};
use crate::schema::{Clue, Field, FieldSet, Place, Schema, SourceId};
use crate::time::parse_time;

/// A record with more values in wanted fields is reported, which bounds a reader's memory.
const MAX_VALUES: usize = 500_000;
const MAX_ENTITIES_PER_FIELD: usize = 32;
const MAX_REMEMBERED: usize = 2000;
const MAX_REMEMBERED_BYTES: usize = 256;
const NONE: u32 = u32::MAX;

/// Which value of a key counts when an object repeats the key. JSON leaves that open and programs disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Every,
    First,
    Last,
}

struct Found {
    token: Range<u32>,
    /// The next value in the same slot.
    next: u32,
    path: PathId,
    /// Numbers the keys outside lists, so that the elements of one list count as one appearance of their key.
    appearance: u32,
    spelling: u32,
    rank: u8,
}

struct Projection<'s> {
    paths: Paths<'s>,
    /// The first and last value found for each slot.
    slots: Vec<(u32, u32)>,
    used_slots: Vec<u32>,
    found: Vec<Found>,
    appearances: u32,
    repeats_a_key: bool,
}

impl Projection<'_> {
    fn fill(&mut self, record: &[u8], quotes: &mut Quotes) -> Result<(), String> {
        self.used_slots.drain(..).for_each(|slot| self.slots[slot as usize] = (NONE, NONE));
        self.found.clear();
        self.paths.forget_if_full();
        (self.appearances, self.repeats_a_key) = (0, false);
        json::walk(record, quotes, self, (Paths::ROOT, 0))?;
        if self.found.len() == MAX_VALUES { Err("the record has more than 500,000 values".into()) } else { Ok(()) }
    }
}

impl Visitor for Projection<'_> {
    type Place = (PathId, u32);

    #[inline(always)]
    fn enter(&mut self, (parent, appearance): Self::Place, key: &[u8], in_list: bool) -> Self::Place {
        self.appearances += 1;
        (self.paths.child(parent, key), if in_list { appearance } else { self.appearances })
    }

    #[inline(always)]
    fn value(&mut self, (path, appearance): Self::Place, token: Range<usize>) {
        for answer in self.paths.answers(path) {
            if self.found.len() == MAX_VALUES {
                return;
            }
            let index = self.found.len() as u32;
            let (first, last) = &mut self.slots[answer.name.slot as usize];
            if *first == NONE {
                *first = index;
                self.used_slots.push(answer.name.slot);
            } else {
                let previous = &mut self.found[*last as usize];
                previous.next = index;
                self.repeats_a_key |= previous.path == path && previous.appearance != appearance;
            }
            *last = index;
            let token = token.start as u32..token.end as u32;
            self.found.push(Found {
                token,
                next: NONE,
                path,
                appearance,
                spelling: answer.name.spelling,
                rank: answer.rank,
            });
        }
    }
}

/// The numbers of the undecoded values that one clue has had.
#[derive(Clone, Default)]
struct ClueValues {
    known: HashMap<Box<[u8]>, u32>,
    /// Events come in runs. No value is empty.
    last: (Vec<u8>, u32),
}

impl ClueValues {
    fn number(&mut self, clue: &Clue, value: &Value) -> u32 {
        let bytes = value.bytes();
        if self.last.0 == bytes {
            return self.last.1;
        }
        let known = self.known.get(bytes).copied();
        let number = known.unwrap_or_else(|| {
            let text = value.clone().into_text().map(|text| text.trim().trim_end_matches(".0").to_ascii_lowercase());
            text.and_then(|text| clue.values.get(&text).copied()).unwrap_or(Clue::OTHER)
        });
        if bytes.len() < MAX_REMEMBERED_BYTES {
            if known.is_none() && self.known.len() < MAX_REMEMBERED {
                self.known.insert(bytes.into(), number);
            }
            bytes.clone_into(&mut self.last.0);
            self.last.1 = number;
        }
        number
    }
}

/// One thread's means of reading records.
pub struct Reader<'s> {
    schema: &'s Schema,
    projection: Projection<'s>,
    quotes: Quotes,
    repaired: String,
    clues: Vec<u32>,
    clue_values: Vec<ClueValues>,
    kind_by_clues: HashMap<Box<[u32]>, usize>,
    kinds: Vec<Vec<SourceId>>,
}

impl<'s> Reader<'s> {
    pub fn new(schema: &'s Schema) -> Self {
        let projection = Projection {
            paths: Paths::new(&schema.vocabulary, &schema.mapping.wrappers),
            slots: vec![(NONE, NONE); schema.vocabulary.slot_count()],
            used_slots: Vec::new(),
            found: Vec::new(),
            appearances: 0,
            repeats_a_key: false,
        };
        let (quotes, repaired, kind_by_clues, kinds) = Default::default();
        let clues = vec![Clue::ABSENT; schema.clues.len()];
        let clue_values = vec![ClueValues::default(); schema.clues.len()];
        Reader { schema, projection, quotes, repaired, clues, clue_values, kind_by_clues, kinds }
    }

    /// Finds the wanted fields in `record` and recognises its sources.
    pub fn read<'a>(&'a mut self, mut record: &'a [u8]) -> Result<Event<'a>, String> {
        if let Err(fault) = self.projection.fill(record, &mut self.quotes) {
            self.repaired = json::repair(record);
            record = self.repaired.as_bytes();
            self.projection.fill(record, &mut self.quotes).map_err(|_| fault)?;
        }
        let Projection { slots, found, repeats_a_key, .. } = &self.projection;
        let schema = self.schema;
        let event = Event {
            schema,
            record,
            slots,
            found,
            repeats_a_key: *repeats_a_key,
            reading: Reading::Every,
            kind: 0,
            sources: &[],
        };

        self.clues.fill(Clue::ABSENT);
        event.for_each_present(&schema.clue_fields, |position| {
            let (clue, known) = (&schema.clues[position], &mut self.clue_values[position]);
            let mut number = Clue::ABSENT;
            event.for_each_value(&clue.field, |value| {
                if number <= Clue::OTHER {
                    number = if clue.values.is_empty() { Clue::OTHER } else { known.number(clue, &value) };
                }
            });
            self.clues[position] = number;
        });
        let kind = self.kind_by_clues.get(self.clues.as_slice()).copied().unwrap_or_else(|| {
            let sources = schema.sources(&self.clues);
            let kind = self.kinds.iter().position(|known| *known == sources).unwrap_or(self.kinds.len());
            if kind == self.kinds.len() {
                self.kinds.push(sources);
            }
            if self.kind_by_clues.len() < MAX_REMEMBERED {
                self.kind_by_clues.insert(self.clues.as_slice().into(), kind);
            }
            kind
        });
        Ok(Event { kind, sources: &self.kinds[kind], ..event })
    }
}

/// A record that has been read. Valid until its reader reads the next.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    schema: &'a Schema,
    record: &'a [u8],
    slots: &'a [(u32, u32)],
    found: &'a [Found],
    repeats_a_key: bool,
    reading: Reading,
    kind: usize,
    sources: &'a [SourceId],
}

impl<'a> Event<'a> {
    /// The log sources that the event belongs to. None means that it was not recognised.
    pub fn sources(&self) -> &'a [SourceId] {
        self.sources
    }

    /// A small number that is the same for all of one reader's events with the same sources.
    pub fn kind(&self) -> usize {
        self.kind
    }

    pub fn record(&self) -> &'a [u8] {
        self.record
    }

    /// The record as strict JSON on one line.
    pub fn to_raw(&self) -> Result<Arc<RawValue>, String> {
        json::to_raw(self.record)
    }

    pub fn repeats_a_key(&self) -> bool {
        self.repeats_a_key
    }

    /// The event under each reading that may differ. A rule fires if it does under any of them, so that a
    /// repeated key can neither hide a value from a selection nor slip one into a filter.
    pub fn readings(self) -> impl Iterator<Item = Event<'a>> {
        let count = if self.repeats_a_key { 3 } else { 1 };
        [Reading::Every, Reading::First, Reading::Last]
            .into_iter()
            .take(count)
            .map(move |reading| Event { reading, ..self })
    }

    /// Gives `visit` the field's value, or each element of a list. Returns whether the field is present.
    #[inline]
    pub fn for_each_value(&self, field: &Field, mut visit: impl FnMut(Value<'a>)) -> bool {
        field.0.iter().any(|place| match place {
            Place::Name(name) => self.slots[name.slot as usize].0 != NONE && self.visit_name(*name, &mut visit),
            made => self.make(made).map(|text| visit(Value::from_text(&text))).is_some(),
        })
    }

    /// Gives `visit` the number of each of `fields` that the event has, and perhaps of some more.
    #[inline]
    pub fn for_each_present(&self, fields: &FieldSet, mut visit: impl FnMut(usize)) {
        let mut last = NONE;
        for &(slot, number) in &fields.0 {
            if self.slots[slot as usize].0 != NONE && std::mem::replace(&mut last, number) != number {
                visit(number as usize);
            }
        }
    }

    /// Whether the record has the wanted field `name` in exactly that spelling.
    pub fn spells(&self, name: &str) -> bool {
        self.schema.vocabulary.find(name).is_some_and(|name| {
            let first = self.found.get(self.slots[name.slot as usize].0 as usize);
            std::iter::successors(first, |found| self.found.get(found.next as usize))
                .any(|found| found.spelling == name.spelling)
        })
    }

    /// Gives `visit` every value in the record, wanted or not.
    pub fn for_each_scalar(&self, visit: impl FnMut(Value<'a>)) {
        json::for_each_scalar(self.record, visit);
    }

    /// Gives `visit` every value in the record with its dotted path. The elements of a list share a path.
    pub fn for_each_path(&self, visit: impl FnMut(&str, Value<'a>)) {
        json::for_each_path(self.record, visit);
    }

    /// The field's first value that is not null.
    pub fn text(&self, field: &Field) -> Option<Cow<'a, str>> {
        let mut first = None;
        self.for_each_value(field, |value| first = first.take().or_else(|| value.into_text()));
        first
    }

    /// When the event happened. If no field says so, the error names the first that looked as if it should.
    pub fn time(&self) -> Result<Timestamp, String> {
        let mut first_error = None;
        for text in self.schema.time.iter().filter_map(|field| self.text(field)) {
            match parse_time(&text, self.schema.mapping.date_order) {
                Ok(time) => return Ok(time),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| "the event has no time".into()))
    }

    pub fn entities(&self) -> Entities {
        let mut entities = Entities::default();
        for (kind, fields) in &self.schema.entities {
            for field in fields {
                let mut room = 0..MAX_ENTITIES_PER_FIELD;
                self.for_each_value(field, |value| {
                    if room.next().is_some() && value.bytes()[0] != b'{' {
                        let text = value.into_text().unwrap_or_default();
                        entities.add(kind, if kind == "hash" { strongest_hash(&text) } else { &text });
                    }
                });
                // Later names for the host are often those of the collector.
                if kind == "host" && !entities.get(kind).is_empty() {
                    break;
                }
            }
        }
        entities
    }

    fn visit_name(&self, name: Name, visit: &mut impl FnMut(Value<'a>)) -> bool {
        let Some(first) = self.found.get(self.slots[name.slot as usize].0 as usize) else { return false };
        let token = |found: &Found| &self.record[found.token.start as usize..found.token.end as usize];
        if first.next == NONE && first.spelling == name.spelling {
            visit(Value(token(first).into()));
            return true;
        }
        let chain = std::iter::successors(Some(first), |found| self.found.get(found.next as usize));
        // An object answers only to its exact name: Winlogbeat's `user` is not the `User` of a rule.
        let merit = |found: &Found| match (token(found)[0] != b'{', found.spelling == name.spelling) {
            (false, false) => None,
            (scalar, exact) => Some((scalar, exact, found.rank)),
        };
        let Some(best) = chain.clone().filter_map(merit).max() else { return false };
        let values = chain.filter(|found| merit(found) == Some(best));
        let only = match self.reading {
            Reading::Every => None,
            Reading::First => values.clone().map(|found| found.appearance).min(),
            Reading::Last => values.clone().map(|found| found.appearance).max(),
        };
        values
            .filter(|found| only.is_none_or(|only| only == found.appearance))
            .for_each(|found| visit(Value(token(found).into())));
        true
    }

    fn make(&self, place: &Place) -> Option<String> {
        let text = |name: &Name| {
            let mut text = None;
            self.visit_name(*name, &mut |value| text = value.into_text());
            text.filter(|text| !matches!(&**text, "" | "-"))
        };
        match place {
            Place::Name(name) => text(name).map(Cow::into_owned),
            Place::Join(names, separator) => Some(names.iter().map(text).collect::<Option<Vec<_>>>()?.join(separator)),
            Place::Translate(name, values) => {
                let text = text(name)?;
                values.iter().find(|(from, _)| from.eq_ignore_ascii_case(&text)).map(|(_, to)| to.clone())
            }
        }
    }
}

/// Sysmon writes `MD5=…,SHA256=…,IMPHASH=…`, of which the longest is the strongest.
fn strongest_hash(text: &str) -> &str {
    let hashes = text.split(',').filter(|hash| !hash.starts_with("IMPHASH="));
    hashes.filter_map(|hash| hash.rsplit('=').next()).max_by_key(|hash| hash.len()).unwrap_or_default()
}
