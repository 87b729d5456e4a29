//! A blocking JSON client, bound to one base URL and one credential.
//!
//! Callers give path segments and never a URL, so the credential cannot be sent anywhere else. Redirects and paging
//! links are followed only within the base URL's origin.

mod error;
mod once;
mod redact;
mod relay;
mod retry;
mod stream;

use std::{
    collections::HashSet,
    io::Read,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

pub use reqwest::Method;
use reqwest::{
    Certificate, StatusCode,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LINK, LOCATION},
    redirect::Policy,
};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::{Host, Url};

pub use self::{error::Error, relay::relay, retry::Backoff, stream::NoStream};

const MAX_REDIRECTS: usize = 5;
const MAX_PAGES: usize = 2_000;
const MAX_QUOTED_CHARS: usize = 400;

/// A secret and the way to present it.
#[derive(Debug)]
pub enum Credential {
    /// `Authorization: Bearer SECRET`.
    Bearer(SecretString),
    /// `Authorization: SCHEME SECRET`.
    Scheme(&'static str, SecretString),
    /// The secret as one more field of every form.
    Form(&'static str, SecretString),
    /// The secret as the value of a header, whose name is in lower case.
    Header(&'static str, SecretString),
}

impl Credential {
    fn secret(&self) -> &str {
        let (Self::Bearer(secret) | Self::Scheme(_, secret) | Self::Form(_, secret) | Self::Header(_, secret)) = self;
        secret.expose_secret()
    }

    fn header(&self) -> Result<Option<(HeaderName, HeaderValue)>, Error> {
        let (name, value) = match self {
            Self::Bearer(_) => (AUTHORIZATION, HeaderValue::from_str(&format!("Bearer {}", self.secret()))),
            Self::Scheme(scheme, _) => (AUTHORIZATION, HeaderValue::from_str(&format!("{scheme} {}", self.secret()))),
            Self::Form(..) => return Ok(None),
            Self::Header(name, _) => (HeaderName::from_static(name), HeaderValue::from_str(self.secret())),
        };
        let mut value =
            value.map_err(|_| Error::Settings("the token holds a line break or control character".into()))?;
        value.set_sensitive(true);
        Ok(Some((name, value)))
    }
}

/// What a request carries.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// Nothing.
    Empty,
    /// A JSON document.
    Json(&'a Value),
    /// The fields of a form.
    Form(&'a [(&'a str, &'a str)]),
}

/// Limits and extras for a [`Client`].
#[derive(Clone, Debug)]
pub struct Options {
    /// PEM certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// Headers for every request, with names in lower case.
    pub headers: &'static [(&'static str, &'static str)],
    /// The time for one attempt, from connecting to the last byte.
    pub timeout: Duration,
    /// A longer reply is an error.
    pub max_reply_bytes: u64,
    /// How failed calls are repeated.
    pub backoff: Backoff,
    /// Whether a `POST` changes nothing either, as with a search, so that it is repeated like a `GET`.
    pub reads_only: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ca_file: None,
            headers: &[],
            timeout: Duration::from_secs(60),
            max_reply_bytes: 64 << 20,
            backoff: Backoff::default(),
            reads_only: false,
        }
    }
}

/// A connection to one service.
#[derive(Debug)]
pub struct Client {
    transport: reqwest::blocking::Client,
    base: Url,
    credential: Option<Credential>,
    /// What no reply or error may repeat, longest first.
    secrets: Vec<SecretString>,
    options: Options,
}

struct Reply {
    call: String,
    status: StatusCode,
    headers: HeaderMap,
    body: String,
}

impl Client {
    /// Checks the settings; contacts nothing.
    pub fn new(base: &str, credential: Option<Credential>, options: Options) -> Result<Self, Error> {
        let base = parse_base(base)?;
        let mut headers = HeaderMap::new();
        for (name, value) in options.headers {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        if let Some(credential) = &credential {
            if base.scheme() == "http" && !is_loopback(&base) {
                return Err(Error::Settings(format!("will not send a token to {base} unencrypted; use https")));
            }
            headers.extend(credential.header()?);
        }
        let mut builder = reqwest::blocking::Client::builder()
            .user_agent(concat!("squelch/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(options.timeout);
        if is_loopback(&base) {
            // A proxy from the environment would carry plain http off this host.
            builder = builder.no_proxy();
        }
        if let Some(path) = &options.ca_file {
            let fail = |reason: &str| Error::Settings(format!("cannot use the CA file {}: {reason}", path.display()));
            let pem = squelch_records::read_file(path).map_err(|error| fail(&error.to_string()))?;
            let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_merge(certificates.ok_or_else(|| fail("it holds no PEM certificate"))?);
        }
        let transport = builder
            .build()
            .map_err(|error| Error::Settings(format!("cannot set up TLS: {}", error::root_cause(&error))))?;
        let secret = credential.as_ref().map_or("", Credential::secret).to_owned();
        Ok(Self { transport, base, credential, secrets: Vec::new(), options }.hiding(&secret))
    }

    /// Reads one JSON document. Each item of `path` becomes one segment under the base URL, slashes included.
    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<T, Error> {
        self.decode(&self.call(&Method::GET, self.url(path, query), Body::Empty)?)
    }

    /// Reads a JSON array and every further page that `Link` headers name. A partial list is an error.
    pub fn get_all<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Vec<T>, Error> {
        let mut url = self.url(path, query);
        let mut items = Vec::new();
        let mut seen = HashSet::new();
        while seen.len() < MAX_PAGES && seen.insert(url.clone()) {
            let reply = self.call(&Method::GET, url.clone(), Body::Empty)?;
            items.extend(self.decode::<Vec<T>>(&reply)?);
            match next_page(&reply.headers) {
                Some(link) => url = self.follow(&reply, &url, link)?,
                None => return Ok(items),
            }
        }
        let reason = format!("its pages go in a circle, or number over {MAX_PAGES}");
        Err(Error::Unusable { call: self.scrub(describe(&Method::GET, &url)), reason })
    }

    /// Sends a JSON body and reads the JSON reply. `POST` and `PATCH` are repeated only if the server did not act.
    pub fn send<T: DeserializeOwned>(&self, method: &Method, path: &[&str], body: &Value) -> Result<T, Error> {
        self.decode(&self.call(method, self.url(path, &[]), Body::Json(body))?)
    }

    /// Like [`Client::send`], for any query and body. An empty reply is `None`.
    pub fn exchange<T: DeserializeOwned>(
        &self,
        method: &Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Body,
    ) -> Result<Option<T>, Error> {
        let reply = self.call(method, self.url(path, query), body)?;
        (!reply.body.is_empty()).then(|| self.decode(&reply)).transpose()
    }

    fn url(&self, path: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    fn call(&self, method: &Method, mut url: Url, body: Body) -> Result<Reply, Error> {
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.call_with_retries(method, &url, body)?;
            if reply.status.is_success() {
                return Ok(reply);
            }
            let location = reply.headers.get(LOCATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
            // A redirected write would land on a route that its caller never chose.
            if method != Method::GET {
                return Err(self.moved(&reply, location));
            }
            url = self.follow(&reply, &url, location)?;
        }
        Err(Error::Unusable { call: self.scrub(describe(method, &url)), reason: "too many redirects".into() })
    }

    fn call_with_retries(&self, method: &Method, url: &Url, body: Body) -> Result<Reply, Error> {
        let mut retries_made = 0;
        let started = Instant::now();
        loop {
            let error = match self.attempt(method, url, body).and_then(|reply| self.check_status(reply)) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // A search that used up its time would only load the server again.
            let repeatable =
                if self.options.reads_only { started.elapsed() < self.options.timeout } else { method.is_idempotent() };
            thread::sleep(self.options.backoff.pause(repeatable, &error, retries_made).ok_or(error)?);
            retries_made += 1;
        }
    }

    fn attempt(&self, method: &Method, url: &Url, body: Body) -> Result<Reply, Error> {
        let call = self.scrub(describe(method, url));
        // Set on the request, the time-out also covers a body that trickles in.
        let mut request = self.transport.request(method.clone(), url.clone()).timeout(self.options.timeout);
        request = match (body, &self.credential) {
            (Body::Empty, _) => request,
            (Body::Json(document), _) => request.json(document),
            (Body::Form(fields), Some(own @ Credential::Form(name, _))) => {
                request.form(&[fields, &[(name, own.secret())]].concat())
            }
            (Body::Form(fields), _) => request.form(fields),
        };
        let response = request.send().map_err(|error| Error::unanswered(&call, error))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let limit = self.options.max_reply_bytes;
        let mut body = Vec::new();
        match response.take(limit.saturating_add(1)).read_to_end(&mut body) {
            Err(error) => Err(Error::NoReply { call, cause: error::root_cause(&error) }),
            Ok(size) if size as u64 > limit => Err(Error::Unusable { call, reason: format!("over {limit} bytes") }),
            Ok(_) => {
                let text = String::from_utf8(body).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into());
                Ok(Reply { call, status, headers, body: self.scrub(text) })
            }
        }
    }

    fn check_status(&self, reply: Reply) -> Result<Reply, Error> {
        if reply.status.is_success() || reply.status.is_redirection() {
            return Ok(reply);
        }
        let (call, status) = (reply.call, reply.status.as_u16());
        let message = self.quote(&reply.body);
        let wait = retry::asked_wait(&reply.headers);
        Err(match status {
            429 => Error::RateLimited { call, wait },
            // GitHub also answers 403 to a client that is too fast, and wants a long pause if it names none.
            403 if wait.is_some() || message.to_lowercase().contains("rate limit") => {
                Error::RateLimited { call, wait: wait.or(Some(self.options.backoff.longest_wait)) }
            }
            _ => Error::Status { call, status, message, retry_after: wait },
        })
    }

    fn follow(&self, reply: &Reply, from: &Url, link: &str) -> Result<Url, Error> {
        from.join(link).ok().filter(|url| url.origin() == self.base.origin()).ok_or_else(|| self.moved(reply, link))
    }

    fn moved(&self, reply: &Reply, link: &str) -> Error {
        Error::Moved { call: reply.call.clone(), target: self.quote(link.split('?').next().unwrap_or(link)) }
    }

    fn decode<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T, Error> {
        serde_json::from_str(&reply.body).map_err(|error| Error::Unusable {
            call: reply.call.clone(),
            reason: format!("not the JSON expected ({}); check the URL", self.quote(&error.to_string())),
        })
    }

    /// A server's words, fit for a terminal: short, on one line, and without the credential if it echoes that.
    fn quote(&self, text: &str) -> String {
        let text = self.redact(text);
        text.trim().chars().take(MAX_QUOTED_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}

/// The messages leave the URL out, since a faulty one may hold a password.
fn parse_base(text: &str) -> Result<Url, Error> {
    let fail = |reason: &str| Err(Error::Settings(format!("the URL in the settings {reason}")));
    match Url::parse(text) {
        Err(error) => fail(&format!("is not valid ({error}); write it as https://HOST")),
        Ok(url) if !matches!(url.scheme(), "http" | "https") => fail("must start with https://"),
        Ok(url) if !url.username().is_empty() || url.password().is_some() || url.query().is_some() => {
            fail("may not hold a user, password or query; keep secrets in the environment or a file")
        }
        Ok(url) => Ok(url),
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn describe(method: &Method, url: &Url) -> String {
    format!("{method} {}{}", url.origin().ascii_serialization(), url.path())
}

fn next_page(headers: &HeaderMap) -> Option<&str> {
    let links = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok()).flat_map(|all| all.split('<'));
    links.filter_map(|link| link.split_once('>')).find_map(|(target, parameters)| {
        let mut parameters = parameters.split([';', ',']).map(str::trim);
        parameters.any(|parameter| matches!(parameter, r#"rel="next""# | "rel=next")).then_some(target)
    })
}
