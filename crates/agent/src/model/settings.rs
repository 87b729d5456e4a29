//! The `[model]` table of the settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use squelch_connect::SecretSource;

use crate::{SetupError, Tokens};

/// Which model to call, and how.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    pub(super) provider: Provider,
    pub(super) name: String,
    /// Takes over a run that `name` refuses.
    pub(super) fallback: Option<String>,
    url: Option<String>,
    /// An API key; on Vertex, an access token.
    pub(super) key: Option<SecretSource>,
    /// On Vertex, a service account's JSON key.
    pub(super) service_account: Option<SecretSource>,
    project: Option<String>,
    location: Option<String>,
    pub(super) ca_file: Option<PathBuf>,
    #[serde(default = "number::<16_000>")]
    pub(super) max_tokens: u64,
    #[serde(default)]
    pub(super) max_tokens_field: MaxTokensField,
    /// The size of the model's context. Some local servers drop the start of a longer prompt without a word.
    pub(super) context_tokens: Option<u64>,
    pub(super) effort: Option<String>,
    #[serde(default = "on")]
    pub(super) cache: bool,
    #[serde(default = "number::<600>")]
    pub(super) timeout_seconds: u64,
    #[serde(default)]
    prices: BTreeMap<String, Price>,
}

fn number<const N: u64>() -> u64 {
    N
}

fn on() -> bool {
    true
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Provider {
    Anthropic,
    Vertex,
    #[serde(alias = "openai-compatible")]
    Openai,
}

/// Ollama ignores the newer name, and OpenAI's reasoning models refuse the older.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum MaxTokensField {
    #[default]
    MaxTokens,
    MaxCompletionTokens,
}

/// US dollars for a million tokens, which is also millionths of a dollar for one.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Price {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

/// List prices of January 2027 for input, output and cache reads.
const LIST_PRICES: [(&str, [f64; 3]); 5] = [
    ("claude-opus-5-6", [4.0, 20.0, 0.2]),
    ("claude-opus-5-5", [4.0, 20.0, 0.2]),
    ("claude-opus-5", [5.0, 25.0, 0.5]),
    ("claude-sonnet-5-6", [2.0, 10.0, 0.2]),
    ("claude-haiku-4-5", [1.0, 5.0, 0.1]),
];

impl Price {
    /// In millionths of a dollar.
    pub fn cost(&self, tokens: Tokens) -> u64 {
        let cost = tokens.input as f64 * self.input
            + tokens.output as f64 * self.output
            + tokens.cache_read as f64 * self.cache_read.unwrap_or(self.input)
            + tokens.cache_write as f64 * self.cache_write.unwrap_or(self.input * 1.25);
        cost.round() as u64
    }

    /// A call of this size, with all of its prompt at the highest of the three prices.
    pub fn dearest(&self, prompt: u64, output: u64) -> Tokens {
        let reply = Tokens { output, ..Tokens::default() };
        let others = [Tokens { cache_write: prompt, ..reply }, Tokens { cache_read: prompt, ..reply }];
        let dearer = |one, other| std::cmp::max_by_key(one, other, |&tokens| self.cost(tokens));
        others.into_iter().fold(Tokens { input: prompt, ..reply }, dearer)
    }
}

impl ModelSettings {
    fn location(&self) -> &str {
        self.location.as_deref().unwrap_or("global")
    }

    /// Refuses settings that would leave the credential to guesswork.
    pub(super) fn check(&self) -> Result<(), SetupError> {
        let fault = match (self.provider, self.key.is_some(), self.service_account.is_some()) {
            (Provider::Vertex, key, account) if key == account => "Vertex needs either `service_account` or `key`",
            (Provider::Vertex, ..) if self.project.is_none() => "Vertex needs `project`",
            (Provider::Anthropic | Provider::Openai, _, true) => "`service_account` is only for Vertex",
            (Provider::Anthropic, false, _) => r#"name the key, as in key = { env = "ANTHROPIC_API_KEY" }"#,
            (Provider::Openai, ..) if self.url.is_none() => "set `url` to the server's base, which ends in /v1",
            _ if self.max_tokens == 0 => "`max_tokens` must be above 0",
            _ if self.context_tokens.is_some_and(|context| context <= self.max_tokens) => {
                "`max_tokens` must be below `context_tokens`, to leave room for the prompt"
            }
            _ => return Ok(()),
        };
        Err(SetupError::new("[model]", fault))
    }

    pub(super) fn base_url(&self) -> String {
        self.url.clone().unwrap_or_else(|| match (self.provider, self.location()) {
            (Provider::Vertex, "global") => "https://aiplatform.googleapis.com".into(),
            (Provider::Vertex, area @ ("us" | "eu")) => format!("https://aiplatform.{area}.rep.googleapis.com"),
            (Provider::Vertex, region) => format!("https://{region}-aiplatform.googleapis.com"),
            _ => "https://api.anthropic.com".into(),
        })
    }

    pub(super) fn path(&self, model: &str) -> String {
        match self.provider {
            Provider::Anthropic => "v1/messages".into(),
            Provider::Openai => "chat/completions".into(),
            Provider::Vertex => format!(
                "v1/projects/{}/locations/{}/publishers/anthropic/models/{model}:streamRawPredict",
                self.project.as_deref().unwrap_or_default(),
                self.location()
            ),
        }
    }

    /// A model with no known price is refused, since no cap could hold it. A server that needs no key is free.
    pub(super) fn price(&self, model: &str) -> Result<Price, SetupError> {
        let surcharge = if self.provider == Provider::Vertex && self.location() != "global" { 1.1 } else { 1.0 };
        let listed = LIST_PRICES.iter().find(|(name, _)| model.split('@').next() == Some(name)).map(|(_, prices)| {
            let [input, output, cache_read] = prices.map(|price| price * surcharge);
            Price { input, output, cache_read: Some(cache_read), cache_write: None }
        });
        let free = (self.provider == Provider::Openai && self.key.is_none()).then(Price::default);
        let is_sound = |price: &Price| {
            let parts = [Some(price.input), Some(price.output), price.cache_read, price.cache_write];
            parts.into_iter().flatten().all(|part| (0.0..1e6).contains(&part))
        };
        self.prices.get(model).copied().or(listed).or(free).filter(is_sound).ok_or_else(|| {
            let fix =
                format!(r#"give dollars per million tokens, as in prices."{model}" = {{ input = 3, output = 15 }}"#);
            SetupError::new("[model]", format!("`{model}` has no usable price; {fix}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_vertex_location_decides_host_and_price() {
        for (location, host, cost) in [
            ("global", "aiplatform.googleapis.com", 400),
            ("eu", "aiplatform.eu.rep.googleapis.com", 440),
            ("us-east5", "us-east5-aiplatform.googleapis.com", 440),
        ] {
            let settings = json!({"provider": "vertex", "name": "claude-opus-5-6", "location": location});
            let settings: ModelSettings = serde_json::from_value(settings).unwrap();
            assert_eq!(settings.base_url(), format!("https://{host}"));
            assert_eq!(settings.price(&settings.name).unwrap().cost(Tokens { input: 100, ..Tokens::default() }), cost);
        }
    }
}
