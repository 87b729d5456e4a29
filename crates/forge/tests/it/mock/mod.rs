//! A forge on loopback that keeps state, and fails the test on any call or write that Squelch should not make.

mod github;
mod gitlab;
mod project;

use std::{
    collections::HashMap,
    fs,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use squelch_connect::http::Backoff;
use squelch_forge::{
    client::{Error, Forge, Kind, connect},
    git::CommitId,
    publish::Publisher,
};
use tempfile::NamedTempFile;
use tiny_http::{Header, Response, Server};

pub use self::project::{Project, Pull};

const TOKEN: &str = "test-token";
/// Far below what the client asks for, so that short lists are paged too.
const PAGE_SIZE: usize = 2;

pub struct Mock {
    kind: Kind,
    server: Arc<Server>,
    project: Arc<Mutex<Project>>,
    token: NamedTempFile,
}

impl Mock {
    pub fn start(kind: Kind) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let project = Arc::new(Mutex::new(Project::new()));
        let mock =
            Self { kind, server: server.clone(), project: project.clone(), token: NamedTempFile::new().unwrap() };
        fs::write(&mock.token, TOKEN).unwrap();
        thread::spawn(move || {
            for mut request in server.incoming_requests() {
                // A failed assertion in here poisons the lock, which fails the test.
                let reply = answer(kind, &mut project.lock().unwrap(), &Call::read(&mut request));
                let mut response = Response::from_string(reply.body.to_string()).with_status_code(reply.status);
                if let Some(next) = reply.next {
                    response.add_header(Header::from_bytes("link", format!(r#"<{next}>; rel="next""#)).unwrap());
                }
                request.respond(response).unwrap();
            }
        });
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, Project> {
        self.project.lock().unwrap()
    }

    pub fn head(&self) -> CommitId {
        self.state().branches["main"].parse().unwrap()
    }

    pub fn connect(&self) -> Result<Box<dyn Forge>, Error> {
        let settings = json!({
            "kind": format!("{:?}", self.kind).to_lowercase(),
            "url": format!("http://{}", self.server.server_addr()),
            "project": "secops/rules",
            "token": {"file": self.token.path()},
        });
        let backoff = Backoff { retries: 1, first_wait: Duration::ZERO, longest_wait: Duration::ZERO };
        connect(&serde_json::from_value(settings).unwrap(), &["rules".into()], backoff)
    }

    pub fn publisher(&self, max_open: usize) -> Publisher {
        Publisher::new(self.connect().unwrap(), max_open)
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.unblock();
        assert!(thread::panicking() || !self.project.is_poisoned(), "the mock saw a forbidden call");
    }
}

fn answer(kind: Kind, project: &mut Project, call: &Call) -> Reply {
    project.calls.push(format!("{} {}", call.method, call.url));
    let lost = Reply::error(502, "Bad Gateway");
    if project.crash_at.is_some_and(|last| project.calls.len() > last) {
        return lost;
    }
    let reply = if kind == Kind::GitLab { gitlab::answer(project, call) } else { github::answer(project, call) };
    if project.crash_at == Some(project.calls.len()) { lost } else { reply }
}

struct Call {
    method: String,
    url: String,
    path: Vec<String>,
    query: HashMap<String, String>,
    headers: HashMap<String, String>,
    body: Value,
}

impl Call {
    fn read(request: &mut tiny_http::Request) -> Self {
        let url = request.url().to_owned();
        let (path, query) = url.split_once('?').unwrap_or((&url, ""));
        let decode = |text: &str| percent_decode_str(text).decode_utf8().unwrap().into_owned();
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let header = |header: &Header| (header.field.to_string().to_lowercase(), header.value.to_string());
        Self {
            method: request.method().to_string(),
            path: path.split('/').skip(1).map(decode).collect(),
            query: pairs.map(|(name, value)| (decode(name), decode(value))).collect(),
            headers: request.headers().iter().map(header).collect(),
            body: serde_json::from_reader(request.as_reader()).unwrap_or_default(),
            url,
        }
    }

    fn route_under(&self, project: &[&str]) -> Vec<&str> {
        assert_eq!(self.path[..project.len()], *project);
        self.path[project.len()..].iter().map(String::as_str).collect()
    }

    /// Fails on a body with any other fields, such as one that forces a push or arms a merge.
    fn expect_fields(&self, names: &[&str]) {
        assert_eq!(Vec::from_iter(self.body.as_object().unwrap().keys()), names);
    }

    fn text(&self, field: &str) -> &str {
        self.body[field].as_str().unwrap()
    }

    fn page(&self, items: impl Iterator<Item = Value>) -> Reply {
        let page = self.query.get("page").map_or(1, |page| page.parse().unwrap());
        let mut items = items.skip((page - 1) * PAGE_SIZE);
        let body = items.by_ref().take(PAGE_SIZE).collect();
        let first = self.url.split("&page=").next().unwrap();
        let next = items.next().map(|_| format!("http://{}{first}&page={}", self.headers["host"], page + 1));
        Reply { status: 200, body, next }
    }
}

struct Reply {
    status: u16,
    body: Value,
    next: Option<String>,
}

impl Reply {
    fn ok(body: Value) -> Self {
        Self { status: 200, body, next: None }
    }

    fn error(status: u16, message: &str) -> Self {
        Self { status, ..Self::ok(json!({"message": message})) }
    }

    fn found(body: Option<Value>) -> Self {
        body.map_or_else(|| Self::error(404, "Not Found"), Self::ok)
    }
}
