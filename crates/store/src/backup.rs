//! Copies of a SQLite store, which is all that a data folder holds.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};
use tempfile::{NamedTempFile, TempPath};

use crate::{DATABASE_FILE, Error, Result};

/// Other systems remember the ids that were given out after the back-up, so those must not come to mean something else.
const SKIP_IDS: &str = "BEGIN;
    INSERT INTO sqlite_sequence SELECT column1, 0 FROM (VALUES ('cases'), ('outcomes'), ('proposals'))
        WHERE column1 NOT IN (SELECT name FROM sqlite_sequence);
    UPDATE sqlite_sequence SET seq = seq + 1000000 WHERE name IN ('cases', 'outcomes', 'proposals');
    COMMIT";

/// Writes the store in `folder`, as it is at one moment, to a new `file`. Servers may be running on it.
pub fn back_up(folder: &Path, file: &Path) -> Result<()> {
    keep(checked_copy(&folder.join(DATABASE_FILE), file)?, file)
}

/// Makes a back-up the store of `folder`, which must not have one.
pub fn restore(file: &Path, folder: &Path) -> Result<()> {
    // SQLite would apply an old store's log to the new one.
    if ["", "-wal", "-journal"].iter().any(|ending| folder.join(format!("{DATABASE_FILE}{ending}")).exists()) {
        return Err(about(folder, "it has a store, or part of one; move the folder away, or name another"));
    }
    crate::create_folder(folder)?;
    let store = folder.join(DATABASE_FILE);
    let copy = checked_copy(file, &store)?;
    Connection::open(&copy)?.execute_batch(SKIP_IDS)?;
    keep(copy, &store)
}

/// A copy beside `to` that only its owner can read. The store is not upgraded, so an older release can use the copy.
fn checked_copy(from: &Path, to: &Path) -> Result<TempPath> {
    if to.symlink_metadata().is_ok() {
        return Err(about(to, "it exists, and is not overwritten"));
    }
    let absolute = std::path::absolute(to).map_err(|error| about(to, error))?;
    let copy = NamedTempFile::new_in(absolute.parent().unwrap_or(to)).map_err(|error| match error.kind() {
        ErrorKind::NotFound => about(to, "its folder does not exist"),
        kind => about(to, kind),
    })?;
    let unsound = |error| about(from, format!("cannot read it as a store: {error}"));
    from.metadata().map_err(|error| about(from, error))?;
    let source = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(unsound)?;
    source.busy_timeout(Duration::from_secs(30))?;
    source.execute_batch("SELECT version FROM migrations LIMIT 0; SELECT id FROM alerts LIMIT 0").map_err(unsound)?;
    let name = copy.path().to_str().ok_or_else(|| about(to, "its folder's name is not Unicode"))?;
    source.execute("VACUUM INTO ?1", [name]).map_err(|error| about(to, format!("copying failed: {error}")))?;
    let finding: String = Connection::open(copy.path())?.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if finding != "ok" {
        return Err(about(from, format!("it is damaged: {finding}")));
    }
    copy.as_file().sync_all().map_err(|error| about(to, error))?;
    Ok(copy.into_temp_path())
}

fn keep(copy: TempPath, path: &Path) -> Result<()> {
    copy.persist_noclobber(path).map_err(|failure| about(path, failure.error))
}

pub(crate) fn about(path: &Path, fault: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{}: {fault}", path.display()))
}
