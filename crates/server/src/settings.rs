use std::num::NonZeroU16;
use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use squelch_connect::SecretSource;
use squelch_records::LabelledBy;
use squelch_store::Store;

use crate::Error;
use crate::intake::Format;

/// The `[server]` table of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// Where a PostgreSQL URL is kept. Without it the store is SQLite, in the data folder.
    pub database: Option<SecretSource>,
    /// The address at which people reach the console, if a proxy stands in front of it.
    pub url: Option<openidconnect::url::Url>,
    /// Single sign-on for the console.
    pub oidc: Option<crate::console::OidcSettings>,
    /// How many cases this process triages at once.
    pub workers: NonZeroU16,
    /// How many connections this process holds at once.
    pub max_connections: NonZeroU16,
    /// How long a dead worker's job waits for another.
    pub lease_seconds: NonZeroU16,
    /// How long cases, and alerts that are no evidence, are kept. 0 keeps everything.
    pub retention_days: u16,
    /// Whether to search the logs of `[tools]` once a day, for blind rules and exclusions' hits.
    pub survey: bool,
    /// Accounts whose closures are never a person's.
    pub automation_accounts: Vec<String>,
    /// The team's own payloads, which are tried before the built-in ones.
    pub formats: IndexMap<String, Format>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            database: None,
            url: None,
            oidc: None,
            workers: const { NonZeroU16::new(4).unwrap() },
            max_connections: const { NonZeroU16::new(4096).unwrap() },
            lease_seconds: const { NonZeroU16::new(30).unwrap() },
            retention_days: 90,
            survey: true,
            automation_accounts: Vec::new(),
            formats: IndexMap::new(),
        }
    }
}

impl ServerSettings {
    /// The configured database, else the one in `data`, which is created if need be.
    pub fn open_store(&self, data: &Path) -> Result<Store, Error> {
        Ok(match &self.database {
            Some(url) => Store::connect(secrecy::ExposeSecret::expose_secret(&url.read()?))?,
            None => Store::open(data)?,
        })
    }

    /// What kind of closer an account is.
    pub(crate) fn closer(&self, account: &str) -> LabelledBy {
        LabelledBy::of_account(account, &self.automation_accounts)
    }
}
