//! A mapping, compiled for the fields that somebody wants.

use foldhash::HashMap;
use indexmap::IndexMap;
use squelch_records::LogSource;

use crate::mapping::{Alias, Mapping, Values};
use crate::names::{Name, Vocabulary};

/// One of a schema's source definitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId(usize);

/// The places where a field may be. The first that the event has is used.
#[derive(Clone, Debug, Default)]
pub struct Field(pub(crate) Vec<Place>);

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Name(Name),
    Join(Vec<Name>, String),
    Translate(Name, IndexMap<String, String>),
}

impl Place {
    fn names(&self) -> &[Name] {
        match self {
            Place::Name(name) | Place::Translate(name, _) => std::slice::from_ref(name),
            Place::Join(names, _) => names,
        }
    }
}

/// Some numbered fields, of which most events have few.
#[derive(Default)]
pub struct FieldSet(pub(crate) Vec<(u32, u32)>);

impl FieldSet {
    pub fn new<'a>(fields: impl Iterator<Item = (usize, &'a Field)>) -> FieldSet {
        let slots = |(number, field): (usize, &'a Field)| {
            field.0.iter().flat_map(Place::names).map(move |name| (name.slot, number as u32))
        };
        FieldSet(fields.flat_map(slots).collect())
    }
}

/// A field that tells sources apart.
pub(crate) struct Clue {
    pub field: Field,
    /// The values that some source asks for, numbered from [`Clue::OTHER`] + 1.
    pub values: HashMap<String, u32>,
}

impl Clue {
    pub const ABSENT: u32 = 0;
    pub const OTHER: u32 = 1;
}

enum Requirement {
    OneOf(Vec<u32>),
    NoneOf(Vec<u32>),
}

/// Shared by all threads; each reads records through its own [`Reader`](crate::Reader).
pub struct Schema {
    pub(crate) mapping: Mapping,
    pub(crate) vocabulary: Vocabulary,
    pub(crate) clues: IndexMap<String, Clue>,
    pub(crate) clue_fields: FieldSet,
    pub(crate) time: Vec<Field>,
    pub(crate) entities: Vec<(String, Vec<Field>)>,
    logsources: Vec<LogSource>,
    requirements: Vec<Vec<(usize, Requirement)>>,
}

impl Schema {
    /// `mapping` extends the built-in mapping. [`Schema::field`] can find the names in `wanted`.
    pub fn new<'a>(mapping: &Mapping, wanted: impl IntoIterator<Item = &'a str>) -> Schema {
        let mapping = mapping.clone().with_built_in();
        let mut vocabulary = Vocabulary::default();
        wanted.into_iter().for_each(|name| vocabulary.add(name));
        let aliases = mapping.fields.iter().chain(mapping.sources.iter().flat_map(|source| &source.fields));
        let aliased = aliases.flat_map(|(name, aliases)| aliases.iter().flat_map(Alias::names).chain([name]));
        let clues =
            mapping.sources.iter().flat_map(|source| source.when.keys().chain(source.unless.keys()).chain(&source.has));
        aliased
            .chain(clues)
            .chain(&mapping.time)
            .chain(mapping.entities.values().flatten())
            .for_each(|name| vocabulary.add(name));

        let logsources =
            mapping.sources.iter().map(|source| source.logsource()).chain(mapping.assumed.clone()).collect();
        let mut schema = Schema {
            clue_fields: FieldSet::default(),
            mapping,
            vocabulary,
            logsources,
            clues: IndexMap::new(),
            time: Vec::new(),
            entities: Vec::new(),
            requirements: Vec::new(),
        };
        let fields = |names: &[String]| names.iter().map(|name| schema.field(name, None)).collect::<Vec<_>>();
        let entities = schema.mapping.entities.iter().map(|(kind, names)| (kind.clone(), fields(names))).collect();
        (schema.time, schema.entities) = (fields(&schema.mapping.time), entities);
        for source in schema.mapping.sources.clone() {
            let mut requirements = Vec::new();
            for (name, values) in &source.when {
                requirements.push(schema.require(name, Some(values), Requirement::OneOf));
            }
            for (name, values) in &source.unless {
                requirements.push(schema.require(name, Some(values), Requirement::NoneOf));
            }
            for name in &source.has {
                requirements.push(schema.require(name, None, |_| Requirement::NoneOf(vec![Clue::ABSENT])));
            }
            schema.requirements.push(requirements);
        }
        schema.clue_fields = FieldSet::new(schema.clues.values().map(|clue| &clue.field).enumerate());
        schema
    }

    /// Recognises no source, which spares each record that work.
    pub fn without_sources(self) -> Schema {
        let (clues, clue_fields, logsources, requirements) = Default::default();
        Schema { clues, clue_fields, logsources, requirements, ..self }
    }

    fn require(
        &mut self,
        name: &str,
        values: Option<&Values>,
        kind: fn(Vec<u32>) -> Requirement,
    ) -> (usize, Requirement) {
        let field = self.field(name, None);
        let entry = self.clues.entry(name.to_owned());
        let index = entry.index();
        let known = &mut entry.or_insert(Clue { field, values: HashMap::default() }).values;
        let numbers = values.into_iter().flat_map(Values::lowercase).map(|value| {
            let next = Clue::OTHER + 1 + known.len() as u32;
            *known.entry(value).or_insert(next)
        });
        (index, kind(numbers.collect()))
    }

    /// Where events from `source` keep the field that rules call `name`.
    pub fn field(&self, name: &str, source: Option<SourceId>) -> Field {
        let place = |alias: &Alias| {
            let names: Vec<Name> =
                alias.names().iter().map(|name| self.vocabulary.find(name)).collect::<Option<_>>()?;
            Some(match alias {
                Alias::Name(_) => Place::Name(names[0]),
                Alias::Join { with, .. } => Place::Join(names, with.clone()),
                Alias::Translate { values, .. } => Place::Translate(names[0], values.clone()),
            })
        };
        Field(self.mapping.aliases(name, source.map(|source| source.0)).iter().filter_map(place).collect())
    }

    pub fn logsource(&self, source: SourceId) -> &LogSource {
        &self.logsources[source.0]
    }

    /// Which of an event's `sources` a rule that asks for `wanted` reads it as. The broadest wins, so that a
    /// rule for the Security log sees event 4688 with its own field names.
    pub fn source_for(&self, wanted: &LogSource, sources: &[SourceId]) -> Option<SourceId> {
        let accepted = sources.iter().copied().filter(|&source| wanted.accepts(self.logsource(source)));
        accepted.min_by_key(|&source| self.logsource(source).attributes().count())
    }

    /// For an unrecognised event that is known to fit `wanted`: the source whose other field names may help.
    pub fn likely_source(&self, wanted: &LogSource) -> Option<SourceId> {
        let has_names = |&source: &usize| {
            !self.mapping.sources[source].fields.is_empty() && wanted.accepts(&self.logsources[source])
        };
        (0..self.mapping.sources.len()).filter(|_| wanted.category.is_some()).find(has_names).map(SourceId)
    }

    /// The sources of an event whose clues have these values.
    pub(crate) fn sources(&self, clues: &[u32]) -> Vec<SourceId> {
        let holds = |(clue, requirement): &(usize, Requirement)| match requirement {
            Requirement::OneOf(values) => values.contains(&clues[*clue]),
            Requirement::NoneOf(values) => !values.contains(&clues[*clue]),
        };
        let defined = self.requirements.len();
        let mut sources: Vec<_> = (0..defined).filter(|&source| self.requirements[source].iter().all(holds)).collect();
        if sources.is_empty() {
            sources.extend(defined..self.logsources.len());
        }
        sources.into_iter().map(SourceId).collect()
    }
}
