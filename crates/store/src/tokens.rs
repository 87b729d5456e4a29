//! API tokens. Only their hashes are stored; 256 random bits need no slow hash.

use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use squelch_records::digest;

use crate::db::column;
use crate::{Error, Result, Store};

/// What a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Send alerts.
    Ingest,
    /// Give labels in an analyst's name.
    Label,
    /// Read alerts, cases, runs and metrics.
    Read,
    /// All of those, and retry dead letters.
    Admin,
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into()).map_err(|_| "a scope is ingest, label, read or admin")
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A token, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    /// No two live tokens share one.
    pub name: String,
    /// What it may do.
    #[serde(deserialize_with = "column::json")]
    pub scopes: Vec<Scope>,
    /// When it was made.
    #[serde(deserialize_with = "column::time")]
    pub created: Timestamp,
    /// When it was revoked.
    #[serde(deserialize_with = "column::optional_time")]
    pub revoked: Option<Timestamp>,
}

/// 256 random bits, in hex.
pub fn random_secret() -> Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| Error::Invalid(format!("no random numbers: {error}")))?;
    Ok(random.iter().fold(String::new(), |text, byte| format!("{text}{byte:02x}")))
}

impl Store {
    /// Makes a token and returns its secret, which cannot be read again.
    pub fn create_token(&self, name: &str, scopes: &[Scope]) -> Result<String> {
        if name.trim().is_empty() || name.len() > 100 {
            return Err(Error::Invalid("a token's name has 1 to 100 characters".into()));
        }
        let secret = format!("sq_{}", random_secret()?);
        self.write(|db| {
            if db.number("SELECT COUNT(*) FROM tokens WHERE name = ?1 AND revoked IS NULL", params![name])? > 0 {
                return Err(Error::Invalid(format!(
                    "a token is already named `{name}`; revoke it or pick another name"
                )));
            }
            let sql = "INSERT INTO tokens (name, scopes, created, hash) VALUES (?1, ?2, ?3, ?4)";
            db.execute(sql, params![name, serde_json::to_string(scopes)?, db.now, digest([&secret])])
        })?;
        Ok(secret)
    }

    /// Revokes a token, with effect from the next request on every machine.
    pub fn revoke_token(&self, name: &str) -> Result<()> {
        let sql = "UPDATE tokens SET revoked = ?2 WHERE name = ?1 AND revoked IS NULL";
        match self.write(|db| db.execute(sql, params![name, db.now]))? {
            0 => Err(Error::NotFound(format!("live token named `{name}`"))),
            _ => Ok(()),
        }
    }

    /// Every token, oldest first.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.read(|db| db.rows("SELECT name, scopes, created, revoked FROM tokens ORDER BY id", &[]))
    }

    /// The live token with each of these secrets.
    pub fn live_tokens<'a>(&self, secrets: impl IntoIterator<Item = &'a str>) -> Result<Vec<Option<Token>>> {
        let sql = "SELECT name, scopes, created, revoked FROM tokens WHERE hash = ?1 AND revoked IS NULL";
        let each = self.read(|db| db.rows_for_each(sql, secrets.into_iter().map(|secret| list![digest([secret])])))?;
        Ok(each.into_iter().map(|mut rows| rows.pop()).collect())
    }
}
