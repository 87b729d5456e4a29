//! The mapping, applied to a SIEM's list of fields instead of to one event, so that both read logs alike.

use foldhash::HashMap;
use indexmap::IndexMap;
use squelch_records::LogSource;

use crate::mapping::{Alias, Mapping, Values};
use crate::names::{Answer, Paths, Vocabulary};

/// A place where a store keeps a field that rules name.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    /// Under this path.
    Path(String),
    /// As the values of these paths, joined by a separator.
    Join(Vec<String>, String),
    /// As a value of this path that stands for another.
    Translate(String, IndexMap<String, String>),
}

impl Stored {
    /// The paths that it reads.
    pub fn paths(&self) -> &[String] {
        match self {
            Stored::Path(path) | Stored::Translate(path, _) => std::slice::from_ref(path),
            Stored::Join(paths, _) => paths,
        }
    }
}

/// Something that every event of a source satisfies. Values are in lower case.
#[derive(Clone, Debug, PartialEq)]
pub enum Sign {
    /// The field has one of the values.
    OneOf(String, Vec<String>),
    /// The field has none of the values.
    NoneOf(String, Vec<String>),
    /// The field is present.
    Has(String),
}

/// Where a store with known field paths keeps each source and field.
pub struct Layout {
    mapping: Mapping,
    vocabulary: Vocabulary,
    paths_by_slot: HashMap<u32, Vec<(String, Answer)>>,
}

impl Layout {
    /// `mapping` extends the built-in mapping. `paths` are dotted, as in `winlog.event_data.Image`.
    pub fn new(mapping: &Mapping, paths: &[&str]) -> Layout {
        let mapping = mapping.clone().with_built_in();
        let mut vocabulary = Vocabulary::default();
        for path in paths {
            vocabulary.add(path);
            path.match_indices('.').for_each(|(at, _)| vocabulary.add(&path[at + 1..]));
        }
        let names = Paths::new(&vocabulary, &mapping.wrappers);
        let mut paths_by_slot = HashMap::<_, Vec<_>>::default();
        for path in paths {
            for answer in names.answers_of(path) {
                paths_by_slot.entry(answer.name.slot).or_default().push(((*path).to_owned(), answer));
            }
        }
        Layout { mapping, vocabulary, paths_by_slot }
    }

    /// The sources that the mapping defines or assumes, and the one that stands for all events.
    pub fn logsources(&self) -> Vec<LogSource> {
        let defined = self.mapping.sources.iter().map(|source| source.logsource());
        defined.chain(self.mapping.assumed.clone()).chain([LogSource::default()]).collect()
    }

    /// The number and signs of each definition that a rule for `wanted` runs on. An event counts as the first it fits.
    pub fn definitions(&self, wanted: &LogSource) -> Vec<(usize, Vec<Sign>)> {
        let mut sources: Vec<_> = self.mapping.sources.iter().enumerate().collect();
        sources.retain(|(_, source)| wanted.accepts(&source.logsource()));
        sources.sort_by_key(|(_, source)| source.logsource().attributes().count());
        let listed = |signs: &IndexMap<String, Values>, sign: fn(String, Vec<String>) -> Sign| {
            Vec::from_iter(signs.iter().map(|(field, values)| sign(field.clone(), values.lowercase())))
        };
        let signs = sources.into_iter().map(|(number, source)| {
            let has = source.has.iter().cloned().map(Sign::Has).collect();
            (number, [listed(&source.when, Sign::OneOf), listed(&source.unless, Sign::NoneOf), has].concat())
        });
        signs.collect()
    }

    /// Where the events of a definition may keep the field that rules call `name`. An event uses the first it has.
    pub fn places(&self, name: &str, definition: Option<usize>) -> Vec<Stored> {
        let places = self.mapping.aliases(name, definition).into_iter().flat_map(|alias| {
            let choices = alias.names().iter().fold(vec![Vec::new()], |starts, name| {
                let paths = self.paths(name);
                starts
                    .iter()
                    .flat_map(|start| paths.iter().map(|path| [&start[..], std::slice::from_ref(path)].concat()))
                    .collect()
            });
            choices.into_iter().map(move |mut paths| match &alias {
                Alias::Name(_) => Stored::Path(paths.remove(0)),
                Alias::Join { with, .. } => Stored::Join(paths, with.clone()),
                Alias::Translate { values, .. } => Stored::Translate(paths.remove(0), values.clone()),
            })
        });
        places.collect()
    }

    /// Every path that a rule for `logsource` may read `name` from.
    pub fn paths_of(&self, logsource: &LogSource, name: &str) -> Vec<String> {
        let definitions = self.definitions(logsource).into_iter().map(|(number, _)| Some(number)).chain([None]);
        let places = definitions.flat_map(|definition| self.places(name, definition));
        indexmap::IndexSet::<_>::from_iter(places.flat_map(|place| place.paths().to_vec())).into_iter().collect()
    }

    /// The paths that answer to `name`, the best first.
    fn paths(&self, name: &str) -> Vec<String> {
        let Some(name) = self.vocabulary.find(name) else { return Vec::new() };
        let mut paths = self.paths_by_slot.get(&name.slot).cloned().unwrap_or_default();
        paths.sort_by_key(|(_, answer)| std::cmp::Reverse((answer.name.spelling == name.spelling, answer.rank)));
        paths.into_iter().map(|(path, _)| path).collect()
    }
}
