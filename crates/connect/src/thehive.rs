//! TheHive 5. This client reads, comments and tags; it has no way to change a status.

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    SecretSource,
    http::{Backoff, Client, Credential, Error, Method, Options},
};

const PAGE: usize = 100;
/// The most alerts, observables or comments that are read for one object.
const MAX_CHILDREN: usize = 5_000;

/// The `[thehive]` table of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TheHiveSettings {
    /// Such as `https://thehive.example.org`.
    pub url: String,
    /// Where the API key is kept.
    pub token: SecretSource,
    /// The login that the key belongs to. What it writes is never taken for a person's work.
    pub account: String,
    /// PEM certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// The time between looks for closures and for alerts that no webhook announced.
    #[serde(default = "a_minute")]
    pub poll_seconds: std::num::NonZeroU32,
}

fn a_minute() -> std::num::NonZeroU32 {
    const { std::num::NonZeroU32::new(60).unwrap() }
}

/// The two things that analysts work on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An alert.
    Alert,
    /// A case.
    Case,
}

impl Kind {
    fn name(self) -> &'static str {
        if self == Kind::Alert { "Alert" } else { "Case" }
    }
}

/// A connection to TheHive.
pub struct TheHive {
    client: Client,
    account: String,
}

impl TheHive {
    /// Reads the key and checks the settings; contacts nothing.
    pub fn new(settings: &TheHiveSettings) -> Result<Self, Error> {
        let token = settings.token.read().map_err(|error| Error::Settings(format!("[thehive]: {error}")))?;
        // A webhook's sender may be waiting, and polls and the outbox come round again by themselves.
        let backoff = Backoff { retries: 1, longest_wait: Duration::from_secs(5), ..Backoff::default() };
        let options = Options {
            ca_file: settings.ca_file.clone(),
            timeout: Duration::from_secs(20),
            backoff,
            // Comments and tags are sent once whatever this says.
            reads_only: true,
            ..Options::default()
        };
        let client = Client::new(&settings.url, Some(Credential::Bearer(token)), options)?;
        Ok(Self { client, account: settings.account.clone() })
    }

    fn page(&self, steps: &[Value], from: usize) -> Result<Vec<Value>, Error> {
        let steps = [steps, &[json!({"_name": "page", "from": from, "to": from + PAGE})]].concat();
        self.client.send(&Method::POST, &["api", "v1", "query"], &json!({"query": steps}))
    }

    /// Gives `visit` pages of the objects whose `field`, a time in milliseconds, is `since` or later, oldest first.
    /// With `closed`, only those in that stage. An object may come twice.
    pub fn each_page<E: From<Error>>(
        &self,
        kind: Kind,
        (field, mut since): (&str, i64),
        closed: bool,
        mut visit: impl FnMut(Vec<Value>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut from, mut earlier) = (0, Vec::new());
        loop {
            let mut filters = vec![json!({"_gte": {"_field": field, "_value": since}})];
            filters.extend(closed.then(|| json!({"_eq": {"_field": "stage", "_value": "Closed"}})));
            let steps = [
                json!({"_name": format!("list{}", kind.name())}),
                json!({"_name": "filter", "_and": filters}),
                json!({"_name": "sort", "_fields": [{field: "asc"}]}),
            ];
            let page = self.page(&steps, from)?;
            let ids = Option::<Vec<_>>::from_iter(page.iter().map(|object| object["_id"].as_str().map(str::to_owned)));
            let ids = ids.ok_or_else(|| unusable("an object has no `_id`".into()))?;
            if from > 0 && ids == earlier {
                return Err(unusable("it gives the same page again".into()).into());
            }
            earlier = ids;
            let last = page.get(PAGE - 1).map(|last| last[field].as_i64().unwrap_or(since));
            visit(page)?;
            // Positions shift while analysts work, so they serve only to get through a page that has one time.
            match last {
                None => return Ok(()),
                Some(last) if last > since => (since, from) = (last, 0),
                Some(_) if from < 1_000 * PAGE => from += PAGE,
                Some(_) => return Err(unusable(format!("too many objects have the same `{field}`")).into()),
            }
        }
    }

    /// An object's `alerts`, `observables` or `comments`.
    pub fn children(&self, kind: Kind, id: &str, children: &str) -> Result<Vec<Value>, Error> {
        let steps = [json!({"_name": format!("get{}", kind.name()), "idOrName": id}), json!({"_name": children})];
        let mut all = Vec::new();
        while all.len() < MAX_CHILDREN {
            let page = self.page(&steps, all.len())?;
            let is_last = page.len() < PAGE;
            all.extend(page);
            if is_last {
                break;
            }
        }
        Ok(all)
    }

    /// Adds a comment, unless this account has left one that ends with the same line. Comments have no idempotency
    /// key, so that line is what makes a retry harmless.
    pub fn comment(&self, kind: Kind, id: &str, message: &str) -> Result<(), Error> {
        let is_same = |comment: &Value| {
            comment["createdBy"].as_str().is_some_and(|author| author.eq_ignore_ascii_case(&self.account))
                && comment["message"].as_str().is_some_and(|old| old.lines().last() == message.lines().last())
        };
        if self.children(kind, id, "comments")?.iter().any(is_same) {
            return Ok(());
        }
        let path = ["api", "v1", &kind.name().to_lowercase(), id, "comment"];
        self.client.send_once(&Method::POST, &path, json!({"message": message}).to_string())
    }

    /// Adds and removes tags, and leaves the others alone.
    pub fn tag(&self, kind: Kind, id: &str, add: &[&str], remove: &[&str]) -> Result<(), Error> {
        let body = json!({"addTags": add, "removeTags": remove}).to_string();
        self.client.send_once(&Method::PATCH, &["api", "v1", &kind.name().to_lowercase(), id], body)
    }
}

fn unusable(reason: String) -> Error {
    Error::Unusable { call: "TheHive's query".into(), reason }
}
