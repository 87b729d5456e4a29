//! Notes on each log source, for people and agents to read before they write a query.
//!
//! A folder of notes holds a page for each source, a catalogue of them, and the profiles that the next run compares with.

#![warn(missing_docs)]

mod drift;
mod page;
mod reading;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use squelch_records::LogSource;
use squelch_rules::{Condition, Rule};

pub use drift::{BrokenRule, Change, Drift};

use crate::source::{EventSource, Incomplete, Profile, Search, Window};

const CATALOGUE: &str = "README.md";
const PROFILES: &str = "catalogue.json";

/// Why the notes were not brought up to date.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A profile was not complete, and would have looked like drift.
    #[error("cannot profile {0}: {1}")]
    Source(LogSource, Incomplete),
    /// A file in the folder could not be used.
    #[error("{0}: {1}")]
    File(PathBuf, io::Error),
}

/// One source in the catalogue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// With no attribute, it stands for all events together.
    pub logsource: LogSource,
    /// What its events look like.
    pub profile: Profile,
}

/// The sources that have events or once had, and how they changed.
#[derive(Debug, Serialize)]
pub struct Notes {
    /// In name order.
    pub sources: Vec<Entry>,
    /// Nothing on the first run.
    pub drift: Vec<Drift>,
}

/// Sets untrusted text as Markdown code.
pub type Code = fn(&str) -> String;

impl Notes {
    /// Profiles `source` and rewrites the notes in `folder`. Nothing is written unless all of them can be.
    pub fn update(
        folder: &Path,
        source: &dyn EventSource,
        window: Option<Window>,
        rules: &[Rule],
        code: Code,
    ) -> Result<Notes, Error> {
        let path = folder.join(PROFILES);
        let earlier = read(&path)?.map(|text| serde_json::from_str::<Vec<Entry>>(&text)).transpose();
        let earlier = earlier.map_err(|error| Error::File(path.clone(), error.into()))?;
        let before = BTreeMap::from_iter(earlier.iter().flatten().map(|entry| (&entry.logsource, &entry.profile)));

        let known = source.logsources().map_err(|why| Error::Source(LogSource::default(), why))?;
        let logsources = BTreeSet::from_iter(known.iter().chain(before.keys().copied()));
        let searches: Vec<_> =
            logsources.iter().map(|logsource| Search::new(logsource, Condition::constant(true))).collect();
        let mut notes = Notes { sources: Vec::new(), drift: Vec::new() };
        for (logsource, profile) in logsources.into_iter().zip(source.fields(&searches, window)) {
            let mut profile = profile.map_err(|why| Error::Source(logsource.clone(), why))?;
            profile.fields.sort_unstable_keys();
            if profile.events > 0 || before.contains_key(logsource) {
                notes.sources.push(Entry { logsource: logsource.clone(), profile });
            }
        }
        if earlier.is_some() {
            notes.drift = drift::find(&before, &notes.sources, rules, source, window)?;
        }

        let pages =
            notes.sources.iter().map(|entry| (page::file_name(&entry.logsource), page::source(entry, window, code)));
        let mut files = Vec::new();
        for (name, text) in pages.chain([(CATALOGUE.to_owned(), page::catalogue(&notes.sources, code))]) {
            let path = folder.join(name);
            let text =
                page::with_external(text, read(&path)?.as_deref()).map_err(|error| Error::File(path.clone(), error))?;
            files.push((path, text));
        }
        files.push((path, serde_json::to_string_pretty(&notes.sources).expect("profiles serialise") + "\n"));
        fs::create_dir_all(folder).map_err(|error| Error::File(folder.into(), error))?;
        for (path, text) in files {
            squelch_events::replace_file(&path, text).map_err(|error| Error::File(path, error))?;
        }
        Ok(notes)
    }
}

fn read(path: &Path) -> Result<Option<String>, Error> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| Error::File(path.to_owned(), error)),
    }
}
