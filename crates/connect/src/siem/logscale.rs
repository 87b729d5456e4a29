//! The query jobs of Falcon LogScale, and of NG-SIEM, which wants an OAuth token for them.

use std::{cell::RefCell, time::Duration, time::Instant};

use serde_json::{Value, json};
use squelch_engine::source::{Answer, Incomplete, Window};
use squelch_records::shorten;
use squelch_rules::{Language, render::cql_field};

use super::jobs::{COUNT, DAY, Dialect, Progress, Step, job_error, number, read_pages};
use super::{Kind, SiemSettings, settings::required, unusable};
use crate::http::{self, Backoff, Body, Client, Credential, Method};

/// The server drops a job that is not polled for 90 s.
const LONGEST_PAUSE_MS: u64 = 30_000;

pub(super) struct LogScale {
    /// NG-SIEM has none until it has logged in.
    http: RefCell<Option<Client>>,
    /// NG-SIEM's client for logging in, and its client id.
    login: Option<(Client, String)>,
    repository: String,
    settings: SiemSettings,
    backoff: Backoff,
}

impl LogScale {
    pub fn new(settings: &SiemSettings, backoff: Backoff) -> Result<Self, http::Error> {
        let (http, login, repository) = if settings.kind == Kind::NgSiem {
            let login = settings.client(Some(Credential::Form("client_secret", settings.secret()?)), backoff)?;
            let id = required(&settings.user, r#"client_id = "…""#)?.clone();
            (None, Some((login, id)), settings.index.clone().unwrap_or("search-all".into()))
        } else {
            let http = settings.client(Some(Credential::Bearer(settings.secret()?)), backoff)?;
            (Some(http), None, required(&settings.index, r#"repository = "NAME""#)?.clone())
        };
        Ok(LogScale { http: RefCell::new(http), login, repository, settings: settings.clone(), backoff })
    }

    fn call(
        &self,
        method: Method,
        job: Option<&str>,
        query: &[(&str, &str)],
        body: Body,
    ) -> Result<Value, http::Error> {
        let root = self.login.as_ref().map(|_| "humio").into_iter();
        let path: Vec<_> =
            root.chain(["api", "v1", "repositories", &self.repository, "queryjobs"]).chain(job).collect();
        let send = |http: &Client| http.exchange(&method, &path, query, body).map(Option::unwrap_or_default);
        let first = self.http.borrow().as_ref().map(send);
        let (login, id) = match (first, &self.login) {
            (None, Some(login)) | (Some(Err(http::Error::Status { status: 401, .. })), Some(login)) => login,
            (reply, _) => return reply.expect("without a login there is a client"),
        };
        let reply: Option<Value> = login
            .exchange(&Method::POST, &["oauth2", "token"], &[], Body::Form(&[("client_id", id)]))
            .map_err(|error| http::Error::Settings(format!("cannot log in: {error}")))?;
        let token = reply.as_ref().and_then(|reply| reply["access_token"].as_str());
        let token = token.ok_or_else(|| http::Error::Settings("logging in gave no token; check `url`".into()))?;
        send(self.http.borrow_mut().insert(self.settings.client(Some(Credential::Bearer(token.into())), self.backoff)?))
    }
}

impl Dialect for LogScale {
    const LANGUAGE: Language = Language::Cql;

    fn step(step: Step) -> Answer<String> {
        let count_by = |field: &str| format!("groupBy([{field}], function=count(as={COUNT}), limit=max)");
        Ok(match step {
            Step::Count => format!("count(as={COUNT})"),
            Step::CountByDay(window) => {
                let start = window.start.as_millisecond();
                format!("{DAY} := (@timestamp - {start}) / 86400000 | math:floor({DAY}, as={DAY}) | {}", count_by(DAY))
            }
            Step::Sample(limit) => format!("tail({limit})"),
            Step::Top(field, limit) => {
                format!("{} | sort({COUNT}, order=desc, limit={limit})", count_by(&cql_field(field)?))
            }
        })
    }

    fn start(&self, query: &str, window: Option<Window>, _: Duration) -> Answer<String> {
        let [start, end] = window.map_or([json!(0), json!("now")], |window| {
            [window.start, window.end].map(|time| json!(time.as_millisecond()))
        });
        let body =
            json!({"queryString": query, "start": start, "end": end, "isLive": false, "allowEventSkipping": false});
        self.call(Method::POST, None, &[], Body::Json(&body))?["id"]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| unusable("job `id`"))
    }

    fn poll(&self, job: &str, step: Option<Step>, deadline: Instant) -> Answer<Progress> {
        let page = |query: &[(&str, &str)]| self.call(Method::GET, Some(job), query, Body::Empty).map_err(job_error);
        let reply = page(&[])?;
        let about = &reply["metaData"];
        if reply["cancelled"] == true {
            return Err(Incomplete::Partial("the job was cancelled".into()));
        } else if !reply["done"].as_bool().ok_or_else(|| unusable("`done`"))? {
            return Ok(Progress::Running(
                about["pollAfter"].as_u64().map(|ms| Duration::from_millis(ms.clamp(10, LONGEST_PAUSE_MS))),
            ));
        } else if let Some(warning) = reply["warnings"].get(0).or(about["warnings"].get(0)) {
            return Err(Incomplete::Partial(shorten(&warning.to_string(), 300)));
        } else if about["workDone"].as_u64() < about["totalWork"].as_u64() {
            return Err(Incomplete::Partial("the job ended with work left".into()));
        }
        let (total, events) =
            (number(&about["eventCount"])?, |page: &Value| page["events"].as_array().cloned().unwrap_or_default());
        let rows = read_pages(events(&reply), total, deadline, |offset| {
            let (limit, offset) = ((total - offset).to_string(), offset.to_string());
            Ok(events(&page(&[("paginationOffset", &offset), ("paginationLimit", &limit)])?))
        })?;
        match about["extraData"]["hasMoreEvents"] == "true"
            && !matches!(step, Some(Step::Sample(limit)) if rows.len() >= limit)
        {
            true => Err(Incomplete::Partial("the server has more rows than it gave".into())),
            false => Ok(Progress::Done(rows)),
        }
    }

    fn cancel(&self, job: &str) {
        let _ = self.call(Method::DELETE, Some(job), &[], Body::Empty);
    }
}
