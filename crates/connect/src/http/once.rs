//! Writes whose reply says nothing, and which an outbox repeats.

use std::io::Read;

use url::Url;

use super::{Client, Error, Method, describe, error::root_cause, is_loopback};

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
        let response = request.timeout(self.options.timeout).body(body).send().map_err(|error| {
            let error = error.without_url();
            let (call, cause) = (call.clone(), root_cause(&error));
            if error.is_connect() { Error::Connect { call, cause } } else { Error::NoReply { call, cause } }
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let mut words = Vec::new();
        // The status alone is still worth reporting.
        let _ = response.take(4096).read_to_end(&mut words);
        let secrets = url.path().split('/').chain(url.query().into_iter().flat_map(|query| query.split(['&', '='])));
        let words = secrets
            .filter(|part| part.len() >= 8)
            .fold(String::from_utf8_lossy(&words).into_owned(), |words, part| words.replace(part, "***"));
        Err(Error::Status { call, status: status.as_u16(), message: self.quote(&words), retry_after: None })
    }
}
