//! A signed webhook, for any SOAR.

use std::{path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use sha2::Sha256;
use url::{Position, Url, form_urlencoded};

use crate::{
    SecretSource,
    http::{Client, Error, Method, Options},
};

/// The `[webhook]` table of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    /// Where the URL is kept. A SOAR's webhook URL is itself a credential.
    pub url: SecretSource,
    /// Where the signing key is kept.
    pub secret: SecretSource,
    /// PEM certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
}

/// One receiver of signed messages.
pub struct Webhook {
    client: Client,
    url: Url,
    key: SecretString,
}

impl Webhook {
    /// Reads the secrets and checks the URL; contacts nothing.
    pub fn new(settings: &WebhookSettings) -> Result<Self, Error> {
        let fail = |reason: &dyn std::fmt::Display| Error::Settings(format!("[webhook]: {reason}"));
        let url = settings.url.read().map_err(|error| fail(&error))?;
        let url = Url::parse(url.expose_secret()).map_err(|error| fail(&format!("the URL is not valid ({error})")))?;
        let options =
            Options { ca_file: settings.ca_file.clone(), timeout: Duration::from_secs(15), ..Options::default() };
        let client = Client::new(&url.origin().ascii_serialization(), None, options)?;
        let client = secret_parts(&url).iter().fold(client, |client, part| client.hiding(part));
        if !client.is_private() {
            return Err(fail(&"will not send verdicts unencrypted; use https"));
        }
        Ok(Self { client, url, key: settings.secret.read().map_err(|error| fail(&error))? })
    }

    /// Posts `message` once. The signature covers the time, in seconds, so that a receiver can refuse a replay.
    pub fn send(&self, message: &Value, time: i64) -> Result<(), Error> {
        let (body, time) = (message.to_string(), time.to_string());
        let mac = Hmac::<Sha256>::new_from_slice(self.key.expose_secret().as_bytes()).expect("any length is a key");
        let tag = mac.chain_update(&time).chain_update(".").chain_update(&body).finalize().into_bytes();
        let signature = tag.iter().fold("sha256=".to_owned(), |text, byte| format!("{text}{byte:02x}"));
        let headers = [("x-squelch-timestamp", &*time), ("x-squelch-signature", &signature)];
        self.client.send_once_to(&Method::POST, &self.url, &headers, body)
    }
}

/// Each part of `url` that a receiver could take for a key, as it is written and as the receiver reads it.
fn secret_parts(url: &Url) -> Vec<String> {
    let decoded = |text: &str| {
        let field = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
        String::from_iter(form_urlencoded::parse(field.as_bytes()).map(|(text, _)| text))
    };
    let (target, password) = (&url[Position::BeforePath..Position::AfterQuery], url.password().unwrap_or_default());
    let pieces = target.split(['/', '?', '&', '=']).filter(|piece| piece.len() >= 8);
    let written = [target, url.path(), password].into_iter().filter(|part| part.len() > 1).chain(pieces);
    let login = url[Position::BeforeUsername..Position::BeforeHost]
        .strip_suffix('@')
        .map(|_| STANDARD.encode(decoded(&format!("{}:{password}", url.username()))));
    written.flat_map(|part| [part.to_owned(), decoded(part)]).chain(login).collect()
}
