//! Reading a folder of notes.

use std::fs;
use std::path::Path;

use squelch_records::LogSource;

use super::{Entry, Error, Notes, PROFILES, page};

impl Notes {
    /// The sources that have a page in `folder`.
    pub fn sources_in(folder: &Path) -> Result<Vec<LogSource>, Error> {
        let path = folder.join(PROFILES);
        let entries = fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<Vec<Entry>>(&json)?));
        Ok(entries.map_err(|error| Error::File(path, error))?.into_iter().map(|entry| entry.logsource).collect())
    }

    /// The page on `logsource`, with what people have added to it.
    pub fn page_in(folder: &Path, logsource: &LogSource) -> Result<String, Error> {
        let path = folder.join(page::file_name(logsource));
        squelch_records::read_text(&path).map_err(|error| Error::File(path, error))
    }
}
