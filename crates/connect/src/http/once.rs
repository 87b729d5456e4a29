//! Writes whose reply says nothing, and which an outbox repeats.

use std::io::Read;

use url::Url;

use super::{Client, Error, Method, describe, is_loopback};

impl Client {
    /// Whether nobody on the network can read what is sent.
    pub(crate) fn is_private(&self) -> bool {
        self.base.scheme() == "https" || is_loopback(&self.base)
    }

    /// Sends JSON text to a path under the base URL, once.
    pub(crate) fn send_once(&self, method: &Method, path: &[&str], body: String) -> Result<(), Error> {
        self.send_once_to(method, &self.url(path, &[]), &[], body)
    }

    /// As [`Self::send_once`], to a URL of the base's origin. Errors leave out its path and query, which may be secret.
    pub(crate) fn send_once_to(
        &self,
        method: &Method,
        url: &Url,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<(), Error> {
        assert_eq!(url.origin(), self.base.origin(), "the credential goes to one origin only");
        let call = describe(method, &self.base);
        let request = self.transport.request(method.clone(), url.clone()).header("content-type", "application/json");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response =
            request.timeout(self.options.timeout).body(body).send().map_err(|error| Error::unanswered(&call, error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let mut words = Vec::new();
        // The status alone is still worth reporting.
        let _ = response.take(64 << 10).read_to_end(&mut words);
        let words = String::from_utf8_lossy(&words);
        Err(Error::Status { call, status: status.as_u16(), message: self.quote(&words), retry_after: None })
    }
}
