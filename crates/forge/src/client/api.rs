//! The only way from this crate to a forge: any read within the project, and the writes on one list.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use squelch_connect::http::{self, Backoff, Credential, Options};

use super::{Error, ForgeSettings, Kind, Result};

/// Every write that the client can make: the forge, then the method and the route under the project.
///
/// `{}` stands for a request's number or a [`Branch`](super::Branch). Nothing here merges, approves or deletes.
pub const WRITES: &[(Kind, &str)] = &[
    (Kind::GitLab, "POST repository/branches"),
    (Kind::GitLab, "POST repository/commits"),
    (Kind::GitLab, "POST merge_requests"),
    (Kind::GitLab, "POST merge_requests/{}/notes"),
    (Kind::GitHub, "POST git/refs"),
    (Kind::GitHub, "POST git/blobs"),
    (Kind::GitHub, "POST git/trees"),
    (Kind::GitHub, "POST git/commits"),
    (Kind::GitHub, "PATCH git/refs/heads/{}"),
    (Kind::GitHub, "POST pulls"),
    (Kind::GitHub, "POST issues/{}/labels"),
    (Kind::GitHub, "POST issues/{}/comments"),
    (Kind::Gitea, "POST branches"),
    (Kind::Gitea, "POST contents"),
    (Kind::Gitea, "POST pulls"),
    (Kind::Gitea, "POST labels"),
    (Kind::Gitea, "POST issues/{}/labels"),
    (Kind::Gitea, "POST issues/{}/comments"),
];

const GITHUB_HEADERS: &[(&str, &str)] =
    &[("accept", "application/vnd.github+json"), ("x-github-api-version", "2022-11-28")];

/// What fills the `{}` of a route.
pub(super) enum Target<'a> {
    Project,
    Request(u64),
    Branch(&'a super::Branch),
}

pub(super) struct Api {
    http: http::Client,
    kind: Kind,
    /// The path segments that name the project.
    project: Vec<String>,
}

impl Api {
    pub fn new(settings: &ForgeSettings, backoff: Backoff) -> Result<Self> {
        let (kind, token) = (settings.kind, settings.token.read()?);
        let (credential, headers) = match kind {
            Kind::GitLab => (Credential::Header("private-token", token), &[][..]),
            Kind::GitHub => (Credential::Bearer(token), GITHUB_HEADERS),
            Kind::Gitea => (Credential::Bearer(token), &[][..]),
        };
        let options = Options { ca_file: settings.ca_file.clone(), headers, backoff, ..Options::default() };
        let project = project_segments(kind, &settings.project)?;
        Ok(Self { http: http::Client::new(&root(kind, &settings.url), Some(credential), options)?, kind, project })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<T> {
        Ok(self.http.get(&self.under_project(path), query)?)
    }

    /// Like `get`, but a 404 is `None`.
    pub fn find<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<T>> {
        match self.get(path, query) {
            Err(Error::Http(error)) if error.status() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn exists(&self, path: &[&str]) -> Result<bool> {
        Ok(self.find::<IgnoredAny>(path, &[])?.is_some())
    }

    pub fn list<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Vec<T>> {
        let page_size = if self.kind == Kind::Gitea { ("limit", "50") } else { ("per_page", "100") };
        Ok(self.http.get_all(&self.under_project(path), &[query, &[page_size]].concat())?)
    }

    /// Makes one of the [`WRITES`] and reads the reply.
    pub fn write_and_read<T: DeserializeOwned>(&self, write: &str, target: Target<'_>, body: &Value) -> Result<T> {
        let allowed = write.split_once(' ').filter(|_| WRITES.contains(&(self.kind, write)));
        let Some((Ok(method), route)) = allowed.map(|(method, route)| (method.parse(), route)) else {
            return Err(Error::Refused(format!("`{write}` is not among the writes that Squelch may make")));
        };
        let route = match target {
            Target::Project => route.to_owned(),
            Target::Request(number) => route.replace("{}", &number.to_string()),
            Target::Branch(branch) => route.replace("{}", branch.as_str()),
        };
        Ok(self.http.send(&method, &self.under_project(&segments(&route)), body)?)
    }

    /// Makes one of the [`WRITES`].
    pub fn write(&self, write: &str, target: Target<'_>, body: &Value) -> Result<()> {
        self.write_and_read(write, target, body).map(|IgnoredAny| ())
    }

    fn under_project<'a>(&'a self, path: &[&'a str]) -> Vec<&'a str> {
        self.project.iter().map(String::as_str).chain(path.iter().copied()).collect()
    }
}

/// A path whose slashes stay slashes in the URL.
pub(super) fn segments(path: &str) -> Vec<&str> {
    path.split('/').collect()
}

fn root(kind: Kind, url: &str) -> String {
    match (kind, url.trim_end_matches('/')) {
        (Kind::GitHub, "https://github.com" | "https://api.github.com") => "https://api.github.com".to_owned(),
        (Kind::GitHub, url) => format!("{url}/api/v3"),
        (Kind::GitLab, url) => format!("{url}/api/v4"),
        (Kind::Gitea, url) => format!("{url}/api/v1"),
    }
}

fn project_segments(kind: Kind, project: &str) -> Result<Vec<String>> {
    let parts = segments(project);
    let named = parts.iter().all(|part| !matches!(*part, "" | "." | ".."));
    match (kind, &parts[..]) {
        (Kind::GitLab, _) if named => Ok(vec!["projects".into(), project.into()]),
        (_, &[owner, name]) if named => Ok(vec!["repos".into(), owner.into(), name.into()]),
        _ => Err(Error::Refused("the forge's `project` must be written as OWNER/NAME".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn github_com_has_its_own_api_host() {
        assert_eq!(root(Kind::GitHub, "https://github.com/"), "https://api.github.com");
        assert_eq!(root(Kind::GitHub, "https://git.example.com"), "https://git.example.com/api/v3");
    }

    #[test]
    fn a_write_off_the_list_is_not_sent() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let http = http::Client::new(&url, None, Options::default()).unwrap();
        let api = Api { http, kind: Kind::GitHub, project: Vec::new() };
        for write in ["PUT pulls/{}/merge", "POST merges", "POST contents"] {
            assert!(matches!(api.write(write, Target::Request(1), &Value::Null), Err(Error::Refused(_))));
        }
    }
}
