//! A signed webhook, for any SOAR.

use std::{path::PathBuf, time::Duration};

use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use sha2::Sha256;
use url::Url;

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
