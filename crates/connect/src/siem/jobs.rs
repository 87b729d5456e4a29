//! What Splunk and LogScale share: a question is a filter with one more step, run as a job that gives rows.

use std::{sync::Arc, thread, time::Duration, time::Instant};

use serde_json::{Value, value::RawValue};
use squelch_engine::source::{Answer, EventSource, Incomplete, Search, Window};
use squelch_records::LogSource;
use squelch_rules::{Language, render::Pipelines};

use super::{Siem, SiemSettings, native_text, only, piped_text, unusable};

/// The names under which steps give a count, and a day's position in the window.
pub(super) const COUNT: &str = "squelch_count";
pub(super) const DAY: &str = "squelch_day";

/// What to make of the events that pass the filter.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Count,
    CountByDay(Window),
    Sample(usize),
    Top(&'a str, usize),
}

pub(super) enum Progress {
    /// With the pause that the server asks for.
    Running(Option<Duration>),
    Done(Vec<Value>),
}

/// One server's syntax and routes.
pub(super) trait Dialect {
    const LANGUAGE: Language;

    fn step(step: Step) -> Answer<String>;

    /// Returns the job's id.
    fn start(&self, query: &str, window: Option<Window>, time_limit: Duration) -> Answer<String>;

    /// A job that is done gives all its rows, or else an error. It asks for no further page after `deadline`.
    fn poll(&self, job: &str, step: Option<Step>, deadline: Instant) -> Answer<Progress>;

    /// A failure is passed over, since the server also drops a job that nobody polls.
    fn cancel(&self, job: &str);
}

pub(super) struct Jobs<D> {
    dialect: D,
    pipelines: Pipelines,
    default_indices: Vec<String>,
    time_limit: Duration,
}

impl<D: Dialect> Jobs<D> {
    pub fn new(dialect: D, settings: &SiemSettings, pipelines: Pipelines) -> Self {
        let default_indices =
            settings.index.iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
        Jobs { dialect, pipelines, default_indices, time_limit: settings.time_limit() }
    }

    fn rows(&self, search: &Search, step: Option<Step>, window: Option<Window>) -> Answer<Vec<Value>> {
        let mut query = self.query(search)?;
        if let Some(step) = step {
            // On a line of its own, in case the query ends in a comment.
            query += &format!("\n| {}", D::step(step)?);
        }
        let deadline = Instant::now() + self.time_limit;
        let job = self.dialect.start(&query, window, self.time_limit)?;
        let mut pause = Duration::from_millis(25);
        let rows = loop {
            match (self.dialect.poll(&job, step, deadline), deadline.checked_duration_since(Instant::now())) {
                (Ok(Progress::Done(rows)), _) => break Ok(rows),
                (Err(why), _) => break Err(why),
                (Ok(_), None) => break Err(Incomplete::TimedOut),
                (Ok(Progress::Running(asked)), Some(left)) => thread::sleep(asked.unwrap_or(pause).min(left)),
            }
            pause = (pause * 2).min(Duration::from_secs(2));
        };
        // However it ended: a job holds on to a share of the user's quota.
        self.dialect.cancel(&job);
        rows
    }
}

/// A job keeps no more rows on Splunk, which does not say when it dropped some.
pub(super) const MAX_ROWS: usize = 50_000;

/// Adds pages to `rows` until they number `total`. `page` is told how many there are so far.
pub(super) fn read_pages(
    mut rows: Vec<Value>,
    total: usize,
    deadline: Instant,
    page: impl Fn(usize) -> Answer<Vec<Value>>,
) -> Answer<Vec<Value>> {
    if total >= MAX_ROWS {
        return Err(Incomplete::Partial(format!("a job keeps at most {MAX_ROWS} rows")));
    }
    while rows.len() < total {
        if !rows.is_empty() && Instant::now() > deadline {
            return Err(Incomplete::TimedOut);
        }
        let more = page(rows.len())?;
        // A server that does not page gives the first rows again.
        if more.is_empty() || more == rows {
            return Err(Incomplete::Partial("the job gave fewer rows than it found".into()));
        }
        rows.extend(more);
    }
    Ok(rows)
}

/// Both servers write numbers as text.
pub(super) fn number(value: &Value) -> Answer<usize> {
    let number = value.as_u64().or_else(|| value.as_str()?.trim_end_matches(".0").parse().ok());
    number.map(|number| number as usize).ok_or_else(|| unusable("count"))
}

/// A job that has expired or was deleted is no outage.
pub(super) fn job_error(error: crate::http::Error) -> Incomplete {
    if error.status() == Some(404) {
        Incomplete::Partial("the job is gone from the server".into())
    } else {
        error.into()
    }
}

impl<D: Dialect> Siem for Jobs<D> {
    fn query(&self, search: &Search) -> Answer<String> {
        if let Some(text) = native_text(search, Some(D::LANGUAGE))? {
            return Ok(text);
        }
        let mut placed = self.pipelines.apply(&search.logsource, &search.condition)?;
        if !placed.is_located && !search.logsource.is_any() {
            let why = format!("no pipeline says where {} events are; give it an `add_condition`", search.logsource);
            return Err(Incomplete::Inexpressible(why));
        }
        if placed.indices.is_empty() && !placed.condition.fields().any(|field| field == "index") {
            placed.indices.clone_from(&self.default_indices);
        }
        piped_text(D::LANGUAGE, placed)
    }
}

impl<D: Dialect> EventSource for Jobs<D> {
    fn count(&self, search: &Search, window: Option<Window>) -> Answer<usize> {
        let native = search.native.as_ref();
        let (step, name) =
            if native.is_some_and(|native| native.is_count) { (None, "count") } else { (Some(Step::Count), COUNT) };
        let [row] = &self.rows(search, step, window)?[..] else { return Err(unusable("row with the count")) };
        match number(&row[name])? {
            rows if native.is_some_and(|native| native.row_limits().contains(&rows)) => {
                Err(Incomplete::Partial("the number of rows equals a limit in the query".into()))
            }
            count => Ok(count),
        }
    }

    fn count_by_day(&self, search: &Search, window: Window) -> Answer<Vec<usize>> {
        // A rule's own query may aggregate, which leaves rows without a time.
        if search.native.is_some() {
            return window.days().map(|day| self.count(search, Some(day))).collect();
        }
        let mut counts = vec![0; window.days().count()];
        for row in self.rows(search, Some(Step::CountByDay(window)), Some(window))? {
            let count = counts.get_mut(number(&row[DAY])?).ok_or_else(|| unusable("day inside the window"))?;
            *count = number(&row[COUNT])?.checked_add(*count).ok_or_else(|| unusable("count"))?;
        }
        Ok(counts)
    }

    fn sample(&self, search: &Search, window: Option<Window>, limit: usize) -> Answer<Vec<Arc<RawValue>>> {
        let raw = |row: &Value| serde_json::value::to_raw_value(row).map(Arc::from).map_err(|_| unusable("event"));
        self.rows(search, Some(Step::Sample(limit)), window)?.iter().take(limit).map(raw).collect()
    }

    fn top_values(
        &self,
        search: &Search,
        field: &str,
        window: Option<Window>,
        limit: usize,
    ) -> Answer<Vec<(String, usize)>> {
        let name = if search.native.is_some() {
            field.to_owned()
        } else {
            only(self.pipelines.names_of(&search.logsource, field)?, field)?
        };
        let entry =
            |row: &Value| Ok((row[&name].as_str().ok_or_else(|| unusable("value"))?.to_owned(), number(&row[COUNT])?));
        self.rows(search, Some(Step::Top(&name, limit)), window)?.iter().take(limit).map(entry).collect()
    }

    fn logsources(&self) -> Answer<Vec<LogSource>> {
        Ok(self.pipelines.logsources().into_iter().chain([LogSource::default()]).collect())
    }

    fn stored_names(&self, logsource: &LogSource, fields: &[&str], _: &[&str]) -> Vec<Vec<String>> {
        let names =
            |field: &&str| self.pipelines.names_of(logsource, field).unwrap_or_else(|_| vec![field.to_string()]);
        fields.iter().map(names).collect()
    }

    fn time_limit(&self) -> Duration {
        self.time_limit
    }
}
