//! HTTP look-ups that the settings declare. The host, path and method are fixed; a model only fills typed blanks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use squelch_connect::SecretSource;
use squelch_connect::http::{Backoff, Client, Credential, Options};

use super::{Signature, Tool, ToolResult};

/// One `[tools.lookups.NAME]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lookup {
    description: String,
    url: String,
    /// Added to `url`. A segment may be `{argument}`.
    #[serde(default)]
    path: String,
    /// A value may be `{argument}`.
    #[serde(default)]
    query: BTreeMap<String, String>,
    arguments: BTreeMap<String, Kind>,
    key: Option<SecretSource>,
    /// The header that carries `key`, if it is not a bearer token.
    key_header: Option<String>,
    ca_file: Option<PathBuf>,
    /// JSON pointers to the parts of the reply that are worth a model's reading. None means all of it.
    #[serde(default)]
    keep: Vec<String>,
}

/// There is no kind for free text, which could carry a case's data to an outside service.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Ip,
    Domain,
    Hash,
    Email,
    Name,
    Integer,
}

impl Kind {
    fn schema(self) -> Value {
        let text = |pattern: &str, about: &str| json!({"type": "string", "pattern": pattern, "description": about});
        match self {
            Kind::Ip => {
                json!({"type": "string", "anyOf": [{"format": "ipv4"}, {"format": "ipv6"}], "description": "An IP address"})
            }
            Kind::Domain => text("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$", "A domain name, without scheme or path"),
            Kind::Hash => text("^([0-9A-Fa-f]{32}|[0-9A-Fa-f]{40}|[0-9A-Fa-f]{64})$", "MD5, SHA-1 or SHA-256, in hex"),
            Kind::Email => text("^[A-Za-z0-9_.+'-]{1,64}@[A-Za-z0-9.-]{1,253}$", "An e-mail address"),
            Kind::Name => text("^[A-Za-z0-9_][A-Za-z0-9_.$@-]{0,63}$", "A name or id"),
            Kind::Integer => json!({"type": "integer", "minimum": 0}),
        }
    }
}

/// The argument that a path segment or query value stands for.
fn blank(part: &str) -> Option<&str> {
    part.strip_prefix('{')?.strip_suffix('}')
}

impl Lookup {
    pub fn into_tool(self, name: &str) -> Result<Tool, String> {
        let is_sound = |part: &str| blank(part).map_or(!part.contains('{'), |name| self.arguments.contains_key(name));
        if let Some(part) = self.segments().chain(self.query.values().map(String::as_str)).find(|part| !is_sound(part))
        {
            return Err(format!("`{part}` must be plain text, or one of `arguments` in braces and nothing else"));
        }
        if self.url.contains('{') {
            return Err("`url` is fixed; arguments go in `path` or `query`".into());
        }
        let properties = Map::from_iter(self.arguments.iter().map(|(name, kind)| (name.clone(), kind.schema())));
        let required = Vec::from_iter(self.arguments.keys());
        let schema =
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        let (signature, client) = (Signature::new(name, &self.description, schema)?, self.client()?);
        Ok(Tool::new(signature, move |arguments: Value| self.fetch(&client, &arguments)))
    }

    fn segments(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter(|segment| !segment.is_empty())
    }

    fn client(&self) -> Result<Client, String> {
        let key = self.key.as_ref().map(SecretSource::read).transpose().map_err(|error| error.to_string())?;
        let credential = match &self.key_header {
            None => key.map(Credential::Bearer),
            Some(name) if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) => {
                return Err("`key_header` is not the name of a header".into());
            }
            // Made once, and needed for as long as the process lives.
            Some(name) => key.map(|key| Credential::Header(name.to_lowercase().leak(), key)),
        };
        let options = Options {
            ca_file: self.ca_file.clone(),
            timeout: Duration::from_secs(20),
            max_reply_bytes: 4 << 20,
            backoff: Backoff { retries: 1, longest_wait: Duration::from_secs(5), ..Backoff::default() },
            ..Options::default()
        };
        Client::new(&self.url, credential, options).map_err(|error| error.to_string())
    }

    fn fetch(&self, client: &Client, arguments: &Value) -> ToolResult {
        let fill = |part: &str| match blank(part).map(|name| &arguments[name]) {
            None => part.to_owned(),
            Some(value) => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        };
        let path = Vec::from_iter(self.segments().map(fill));
        let query = Vec::from_iter(self.query.iter().map(|(name, value)| (name.as_str(), fill(value))));
        let path = Vec::from_iter(path.iter().map(String::as_str));
        let query = Vec::from_iter(query.iter().map(|(name, value)| (*name, value.as_str())));
        let reply: Value = client.get(&path, &query).map_err(|error| match error.status() {
            Some(404) => "HTTP 404: the service has no record of this, or the look-up's path is wrong".to_owned(),
            _ => error.to_string(),
        })?;
        let reply: Value =
            serde_json::from_str(&client.redact(&reply.to_string())).map_err(|_| "the reply holds the key")?;
        if self.keep.is_empty() {
            return Ok(reply);
        }
        let kept =
            Map::from_iter(self.keep.iter().filter_map(|path| Some((path.clone(), reply.pointer(path)?.clone()))));
        if kept.is_empty() { Err("the reply has none of the expected parts".into()) } else { Ok(kept.into()) }
    }
}
