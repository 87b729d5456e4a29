//! A `[siem.NAME]` table of `squelch.toml`.

use std::{num::NonZeroU16, path::PathBuf, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::SecretSource;
use crate::http::{Backoff, Client, Credential, Error, Options};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(120);
/// Lets a server say that it ran out of time before the client gives up on it.
const GRACE: Duration = Duration::from_secs(5);

/// Which API a SIEM speaks.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// OpenSearch.
    OpenSearch,
    /// Elasticsearch 7.10 or later.
    Elasticsearch,
    /// Splunk Enterprise 9.0.2 or later, or Splunk Cloud.
    Splunk,
    /// Falcon LogScale.
    LogScale,
    /// CrowdStrike NG-SIEM, which is LogScale behind OAuth.
    NgSiem,
}

/// Where a SIEM is, and how it keeps events.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiemSettings {
    /// Which API it speaks.
    pub kind: Kind,
    /// The address of its API.
    pub url: String,
    /// The indices to search, with `*` and commas, or LogScale's repository.
    #[serde(alias = "repository")]
    pub index: Option<String>,
    /// Where the token, API key, password or client secret is.
    pub token: Option<SecretSource>,
    /// The user whose password the token is, or NG-SIEM's client id.
    #[serde(alias = "client_id")]
    pub user: Option<String>,
    /// PEM certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// pySigma pipeline files.
    #[serde(default)]
    pub pipelines: Vec<PathBuf>,
    /// The time for one search; by default 120.
    pub timeout_seconds: Option<NonZeroU16>,
    /// OpenSearch and Elasticsearch: the event's time; by default `@timestamp`.
    pub time_field: Option<String>,
    /// OpenSearch and Elasticsearch: a keyword field that every value is copied to, for keyword searches.
    pub all_values_field: Option<String>,
    /// Splunk: the app whose macros and lookups rules use.
    pub app: Option<String>,
}

impl SiemSettings {
    pub(super) fn time_limit(&self) -> Duration {
        self.timeout_seconds.map_or(DEFAULT_TIME_LIMIT, |seconds| Duration::from_secs(seconds.get().into()))
    }

    pub(super) fn client(&self, credential: Option<Credential>, backoff: Backoff) -> Result<Client, Error> {
        let (ca_file, timeout) = (self.ca_file.clone(), self.time_limit() + GRACE);
        let options = Options { ca_file, timeout, backoff, reads_only: true, ..Options::default() };
        let client = Client::new(&self.url, credential, options)?;
        // What is sent may be made from the secret, as with a password.
        Ok(client.hiding(self.secret().unwrap_or_default().expose_secret()))
    }

    pub(super) fn secret(&self) -> Result<SecretString, Error> {
        let source = required(&self.token, r#"token = { env = "NAME" }"#)?;
        source.read().map_err(|error| Error::Settings(error.to_string()))
    }
}

pub(super) fn required<'a, T>(setting: &'a Option<T>, example: &str) -> Result<&'a T, Error> {
    setting.as_ref().ok_or_else(|| Error::Settings(format!("this kind of SIEM needs `{example}` in its settings")))
}
