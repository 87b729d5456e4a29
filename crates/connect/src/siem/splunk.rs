//! Splunk's search jobs.

use std::time::{Duration, Instant};

use serde_json::Value;
use squelch_engine::source::{Answer, Incomplete, Window};
use squelch_records::shorten;
use squelch_rules::Language;
use squelch_rules::render::{check_spl_reads_only, spl_field};

use super::jobs::{COUNT, DAY, Dialect, MAX_ROWS, Progress, Step, job_error, number, read_pages};
use super::{SiemSettings, unusable};
use crate::http::{self, Backoff, Body, Client, Credential, Method};

const PAGE_SIZE: usize = 500;
/// Seconds after which the server cancels a job that nobody polls, as when Squelch was killed.
const AUTO_CANCEL: &str = "60";
const JSON: (&str, &str) = ("output_mode", "json");

pub(super) struct Splunk {
    http: Client,
    app: Option<String>,
}

impl Splunk {
    pub fn new(settings: &SiemSettings, backoff: Backoff) -> Result<Self, http::Error> {
        Ok(Splunk {
            http: settings.client(Some(Credential::Bearer(settings.secret()?)), backoff)?,
            app: settings.app.clone(),
        })
    }

    /// With no `form`, a `GET`. An empty reply is null.
    fn call(&self, path: &[&str], form: &[(&str, &str)]) -> Result<Value, http::Error> {
        let root = self.app.as_deref().map_or(vec!["services"], |app| vec!["servicesNS", "nobody", app]);
        let (path, fields) = ([&root[..], &["search", "v2"], path].concat(), [form, &[JSON]].concat());
        let reply = match form {
            [] => self.http.exchange(&Method::GET, &path, &[JSON], Body::Empty),
            _ => self.http.exchange(&Method::POST, &path, &[], Body::Form(&fields)),
        };
        reply.map(Option::unwrap_or_default)
    }

    /// A macro that only the server knows could hold any command, so the server is asked to spell the search out.
    fn check_reads_only(&self, query: &str) -> Answer<()> {
        if !check_spl_reads_only(query)? {
            return Ok(());
        }
        let reply = self.call(&["parser"], &[("q", query), ("parse_only", "true")])?;
        let stage = |stage: &Value| Some(format!("| {} {}\n", stage["command"].as_str()?, stage["rawargs"].as_str()?));
        let expanded: Option<String> =
            reply["commands"].as_array().and_then(|stages| stages.iter().map(stage).collect());
        match expanded.filter(|text| !text.is_empty()).map(|text| check_spl_reads_only(&text)).transpose()? {
            Some(false) => Ok(()),
            _ => Err(Incomplete::Inexpressible(
                "it has macros whose commands cannot be seen; put them beside the rules".into(),
            )),
        }
    }

    fn results(&self, job: &str, offset: usize) -> Answer<Vec<Value>> {
        let (count, offset) = (PAGE_SIZE.to_string(), offset.to_string());
        let page =
            self.call(&["jobs", job, "results"], &[("count", &count), ("offset", &offset)]).map_err(job_error)?;
        check_messages(&page["messages"])?;
        Ok(page["results"].as_array().filter(|_| !is_set(&page["preview"])).cloned().unwrap_or_default())
    }
}

fn is_set(flag: &Value) -> bool {
    *flag == true || *flag == "1" || *flag == 1
}

/// Messages come as a list of `{type, text}`, or as a map from type to texts.
fn check_messages(messages: &Value) -> Answer<()> {
    let listed =
        messages.as_array().into_iter().flatten().map(|one| (one["type"].as_str().unwrap_or_default(), &one["text"]));
    let mapped = messages.as_object().into_iter().flatten().map(|(kind, texts)| (kind.as_str(), texts));
    let mut answer = Ok(());
    for (kind, text) in listed.chain(mapped) {
        let text = shorten(&text.as_str().map_or_else(|| text.to_string(), str::to_owned), 300);
        match &*kind.to_uppercase() {
            "FATAL" | "ERROR" => return Err(Incomplete::Rejected(text)),
            "INFO" | "DEBUG" if !["truncat", "finalized", "incomplete"].iter().any(|sign| text.contains(sign)) => {}
            _ => answer = Err(Incomplete::Partial(text)),
        }
    }
    answer
}

impl Dialect for Splunk {
    const LANGUAGE: Language = Language::Spl;

    fn step(step: Step) -> Answer<String> {
        Ok(match step {
            Step::Count => format!("stats count as {COUNT}"),
            Step::CountByDay(window) => {
                format!(
                    "eval {DAY}=floor((_time-{})/86400) | stats count as {COUNT} by {DAY}",
                    window.start.as_second()
                )
            }
            Step::Sample(limit) => format!("head {limit} | table * _time _indextime"),
            Step::Top(field, limit) => {
                format!("stats count as {COUNT} by {} | sort {limit} -{COUNT}", spl_field(field)?)
            }
        })
    }

    fn start(&self, query: &str, window: Option<Window>, time_limit: Duration) -> Answer<String> {
        self.check_reads_only(query)?;
        let [earliest, latest] = window.map_or(["0".into(), "now".into()], |window| {
            [window.start, window.end].map(|time| time.as_second().to_string())
        });
        let (max_time, max_count) = (time_limit.as_secs().to_string(), MAX_ROWS.to_string());
        let form = [
            ("search", query),
            ("earliest_time", &earliest),
            ("latest_time", &latest),
            ("max_time", &max_time),
            ("max_count", &max_count),
            ("auto_cancel", AUTO_CANCEL),
        ];
        self.call(&["jobs"], &form)?["sid"].as_str().map(str::to_owned).ok_or_else(|| unusable("`sid`"))
    }

    fn poll(&self, job: &str, _: Option<Step>, deadline: Instant) -> Answer<Progress> {
        let reply = self.call(&["jobs", job], &[]).map_err(job_error)?;
        let state = &reply["entry"][0]["content"];
        // A job that has not begun may answer with nothing.
        if !reply.is_null() && !state.is_object() {
            return Err(unusable("job"));
        } else if is_set(&state["isFailed"]) || state["dispatchState"] == "FAILED" {
            let said = check_messages(&state["messages"]).err().filter(|why| matches!(why, Incomplete::Rejected(_)));
            return Err(said.unwrap_or(Incomplete::Rejected("the job failed".into())));
        } else if !is_set(&state["isDone"]) {
            return Ok(Progress::Running(None));
        } else if is_set(&state["isFinalized"]) {
            return Err(Incomplete::TimedOut);
        } else if is_set(&state["eventIsTruncated"]) && state["reportSearch"].as_str().is_none_or(str::is_empty) {
            // A job that makes a report need not keep the events behind it.
            return Err(Incomplete::Partial("the job's events were truncated".into()));
        }
        check_messages(&state["messages"])?;
        read_pages(Vec::new(), number(&state["resultCount"])?, deadline, |offset| self.results(job, offset))
            .map(Progress::Done)
    }

    fn cancel(&self, job: &str) {
        let _ = self.call(&["jobs", job, "control"], &[("action", "cancel")]);
    }
}
