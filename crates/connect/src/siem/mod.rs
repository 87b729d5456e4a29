//! SIEMs as event sources. Searches run on the server, and no client here can write.

mod index;
mod jobs;
mod logscale;
mod opensearch;
mod settings;
mod splunk;

use squelch_engine::source::{Answer, EventSource, Incomplete, Search};
use squelch_events::Mapping;
use squelch_rules::render::{self, Pipelines, Placed, Storage};
use squelch_rules::{Condition, Language};

pub use self::settings::{Kind, SiemSettings};
use self::{jobs::Jobs, logscale::LogScale, opensearch::OpenSearch, splunk::Splunk};
use crate::http::{self, Backoff};

/// A server that holds events.
pub trait Siem: EventSource {
    /// The query that it would be sent for `search`.
    fn query(&self, search: &Search) -> Answer<String>;
}

/// Checks the settings and reads the secret; contacts nothing.
///
/// Where no pipeline says otherwise, OpenSearch and Elasticsearch are read as `mapping` reads files.
pub fn connect(
    settings: &SiemSettings,
    pipelines: Pipelines,
    mapping: &Mapping,
    backoff: Backoff,
) -> Result<Box<dyn Siem>, http::Error> {
    Ok(match settings.kind {
        Kind::OpenSearch | Kind::Elasticsearch => Box::new(OpenSearch::new(settings, pipelines, mapping, backoff)?),
        Kind::Splunk => Box::new(Jobs::new(Splunk::new(settings, backoff)?, settings, pipelines)),
        Kind::LogScale | Kind::NgSiem => Box::new(Jobs::new(LogScale::new(settings, backoff)?, settings, pipelines)),
    })
}

/// The query for `search` on a SIEM of this kind that is not at hand, so that its fields' types are not known.
pub fn query_for(kind: Kind, pipelines: &Pipelines, search: &Search) -> Answer<String> {
    let language = match kind {
        Kind::OpenSearch | Kind::Elasticsearch => None,
        Kind::Splunk => Some(Language::Spl),
        Kind::LogScale | Kind::NgSiem => Some(Language::Cql),
    };
    if let Some(text) = native_text(search, language)? {
        return Ok(text);
    }
    let placed = pipelines.apply(&search.logsource, &search.condition)?;
    match language {
        Some(language) => piped_text(language, placed),
        None => Ok(render::dsl(&placed.condition, &|field| Some(Storage::assumed(field)), None)?.to_string()),
    }
}

/// The search's own text, if it has one. No other SIEM has its fields or its functions.
fn native_text(search: &Search, language: Option<Language>) -> Answer<Option<String>> {
    match &search.native {
        Some(native) if Some(native.language) != language => {
            Err(Incomplete::Inexpressible("the rule is written for another kind of SIEM".into()))
        }
        Some(native) if native.is_tied_to_now => Err(Incomplete::Inexpressible(
            "a check against the time of the run cannot be separated from the rest".into(),
        )),
        native => Ok(native.as_ref().map(|native| native.text.clone())),
    }
}

fn piped_text(language: Language, Placed { condition, indices, .. }: Placed) -> Answer<String> {
    if language == Language::Cql {
        return Ok(render::cql(&condition)?);
    }
    let index = (!indices.is_empty()).then(|| Condition::matching("index", &indices));
    Ok(render::spl(&Condition::All(index.into_iter().chain([condition]).collect()))?)
}

fn only<T>(mut names: Vec<T>, field: &str) -> Answer<T> {
    let several = || Incomplete::Inexpressible(format!("`{field}` is kept under several names; ask for one of them"));
    names.pop().filter(|_| names.is_empty()).ok_or_else(several)
}

fn unusable(what: &str) -> Incomplete {
    Incomplete::Unavailable(format!("the server's reply has no {what}; check `kind` and `url`"))
}

impl From<http::Error> for Incomplete {
    fn from(error: http::Error) -> Self {
        match error {
            http::Error::Status { status: 400 | 413 | 422, message, .. } => Incomplete::Rejected(message),
            // OpenSearch calls some faults in a query, such as too many clauses, its own.
            http::Error::Status { status: 500, message, .. } if message.contains("root_cause") => {
                Incomplete::Rejected(message)
            }
            http::Error::Status { status: 408 | 504, .. } => Incomplete::TimedOut,
            http::Error::NoReply { cause, .. } if cause.contains("timed out") => Incomplete::TimedOut,
            error => Incomplete::Unavailable(error.to_string()),
        }
    }
}
