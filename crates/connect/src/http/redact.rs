//! Keeps secrets out of what a server says, since some repeat the request in their answer.

use secrecy::{ExposeSecret, SecretString};
use url::form_urlencoded::byte_serialize;

use super::Client;

const MASK: &str = "***";

/// Whether text that holds this can only have got it from the secret. A local server's key may be a word.
fn is_distinctive(secret: &str) -> bool {
    let is_mixed = secret.contains(|c: char| c.is_ascii_digit()) && secret.contains(char::is_alphabetic);
    secret.len() >= if is_mixed { 8 } else { 16 }
}

impl Client {
    /// Also keeps `secret` out of replies and errors: as it is, as JSON has it, and as a URL or form has it.
    pub(crate) fn hiding(mut self, secret: &str) -> Self {
        let quoted = serde_json::Value::from(secret).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let forms =
            [secret.into(), escaped.into(), escaped.replace('/', r"\/"), byte_serialize(secret.as_bytes()).collect()];
        for form in forms.into_iter().filter(|form: &String| !form.is_empty()) {
            if self.secrets.iter().all(|known| known.expose_secret() != form) {
                self.secrets.push(form.into());
            }
        }
        // Masking a part first would leave the rest of the whole.
        self.secrets.sort_by_key(|form| std::cmp::Reverse(form.expose_secret().len()));
        self
    }

    /// A message without any secret.
    pub fn redact(&self, text: &str) -> String {
        self.mask(text.to_owned(), |_| true)
    }

    /// Data without the secrets that cannot be in it by chance, so that nothing else in it changes.
    pub fn scrub(&self, text: String) -> String {
        self.mask(text, is_distinctive)
    }

    fn mask(&self, text: String, is_wanted: fn(&str) -> bool) -> String {
        let secrets = self.secrets.iter().map(SecretString::expose_secret).filter(|secret| is_wanted(secret));
        secrets.fold(text, |text, secret| if text.contains(secret) { text.replace(secret, MASK) } else { text })
    }
}
