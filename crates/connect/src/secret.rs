//! Where a secret is kept. Settings name the place and never hold the value.

use std::{env, fmt, path::PathBuf};

use secrecy::SecretString;
use serde::Deserialize;

/// The place of a secret: `{ env = "NAME" }` or `{ file = "PATH" }` in the settings.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(from = "Written")]
pub enum SecretSource {
    /// An environment variable, by name.
    Env(String),
    /// A file that holds nothing else.
    File(PathBuf),
}

/// Untagged, because serde's usual message would quote a secret that was pasted in place of its source.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected { env = "NAME" } or { file = "PATH" }"#)]
enum Written {
    Env { env: String },
    File { file: PathBuf },
}

impl From<Written> for SecretSource {
    fn from(written: Written) -> Self {
        match written {
            Written::Env { env } => Self::Env(env),
            Written::File { file } => Self::File(file),
        }
    }
}

/// A secret that is missing, empty or unreadable.
#[derive(Debug, thiserror::Error)]
#[error("cannot read a secret from {place}: {reason}")]
pub struct SecretError {
    place: SecretSource,
    reason: String,
}

impl SecretSource {
    /// Reads the secret, without the white space around it.
    pub fn read(&self) -> Result<SecretString, SecretError> {
        let fail = |reason: &str| SecretError { place: self.clone(), reason: reason.to_owned() };
        let value = match self {
            // `VarError` would print a value that is not Unicode.
            Self::Env(name) => env::var(name).map_err(|_| fail("it is not set"))?,
            Self::File(path) => squelch_records::read_text(path).map_err(|error| fail(&error.to_string()))?,
        };
        match value.trim() {
            "" => Err(fail("it is empty")),
            secret => Ok(secret.into()),
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the environment variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
        }
    }
}
