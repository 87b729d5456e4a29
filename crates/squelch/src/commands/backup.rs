use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::Outcome;
use super::data::Data;
use crate::console;
use crate::settings::Settings;

/// Copy the SQLite store to a new file, even while servers run on it
#[derive(Args)]
pub struct Backup {
    /// The file to make
    file: PathBuf,

    #[command(flatten)]
    data: Data,
}

/// Make a new data folder from a back-up
#[derive(Args)]
pub struct Restore {
    /// A file from `squelch backup`
    file: PathBuf,

    #[command(flatten)]
    data: Data,
}

impl Backup {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        ensure!(settings.server.database.is_none(), "the store is in PostgreSQL; back it up with pg_dump");
        squelch_store::back_up(&self.data.data, &self.file)?;
        console::say(format!("Wrote {}", self.file.display()));
        Ok(Outcome::Done)
    }
}

impl Restore {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        ensure!(settings.server.database.is_none(), "the store is in PostgreSQL; restore it with pg_restore");
        squelch_store::restore(&self.file, &self.data.data)?;
        console::say(format!("Restored the store in {}", self.data.data.display()));
        console::say("Tokens and accounts are as they were at the back-up, so revoke again what you revoked since.");
        Ok(Outcome::Done)
    }
}
