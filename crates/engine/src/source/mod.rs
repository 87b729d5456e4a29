//! One set of questions for log files and SIEMs alike.

#![warn(missing_docs)]

mod backtest;
mod control;
mod files;
mod profile;
mod translate;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::value::RawValue;
use squelch_records::LogSource;
use squelch_rules::render::{Inexpressible, Native};
use squelch_rules::{Condition, Rule};

pub use backtest::{Backtest, Trial, backtest};
pub use control::{control, supplied_control, supplied_controls};
pub use files::Files;
pub use profile::{FieldProfile, Profile, Shape};
pub use translate::translate;

/// A complete answer, or why there is none. What a search found before it was cut short is never kept.
pub type Answer<T> = Result<T, Incomplete>;

/// Why a question has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Incomplete {
    /// This source cannot be asked exactly that.
    #[error("cannot be asked here: {0}")]
    Inexpressible(String),
    /// The server found fault with the query.
    #[error("the query was rejected: {0}")]
    Rejected(String),
    /// The search outlasted its time limit.
    #[error("the search timed out")]
    TimedOut,
    /// Some events were not searched, or some results were dropped.
    #[error("the answer is partial: {0}")]
    Partial(String),
    /// The source could not be reached or read. Other questions would fare no better.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Inexpressible> for Incomplete {
    fn from(error: Inexpressible) -> Self {
        Incomplete::Inexpressible(error.0)
    }
}

/// A stretch of time that includes its start and not its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Window {
    /// The unit of [`EventSource::count_by_day`].
    pub const DAY: SignedDuration = SignedDuration::from_hours(24);

    /// The `length` of time up to `end`, in whole seconds, which every SIEM takes.
    pub fn ending(end: Timestamp, length: SignedDuration) -> Window {
        let end = Timestamp::from_second(end.as_second()).unwrap_or(end);
        Window { start: end.checked_sub(length).unwrap_or(Timestamp::UNIX_EPOCH), end }
    }

    /// Each 24 hours from the start. The last may be shorter.
    pub fn days(self) -> impl Iterator<Item = Window> {
        let starts = std::iter::successors(Some(self.start), |start| start.checked_add(Self::DAY).ok());
        starts.take_while(move |start| *start < self.end).map(move |start| Window {
            start,
            end: start.checked_add(Self::DAY).map_or(self.end, |end| end.min(self.end)),
        })
    }

    fn contains(self, time: Timestamp) -> bool {
        (self.start..self.end).contains(&time)
    }
}

/// Which events a question is about.
#[derive(Clone, Debug)]
pub struct Search {
    /// The kind of log.
    pub logsource: LogSource,
    /// Under the field names of rules.
    pub condition: Condition,
    /// The same in a SIEM's own words, which only that SIEM runs. It counts rows, which may each stand for many events.
    pub native: Option<Native>,
}

impl Search {
    /// The events of `logsource` that satisfy `condition`.
    pub fn new(logsource: &LogSource, condition: Condition) -> Search {
        Search { logsource: logsource.clone(), condition, native: None }
    }

    /// What `rule` fires on, exactly as it is written.
    pub fn as_written(rule: &Rule) -> Answer<Search> {
        let correlation = || Incomplete::Inexpressible("only `squelch scan` runs correlations".into());
        let search = Search::new(&rule.logsource, rule.condition().ok_or_else(correlation)?);
        Ok(Search { native: Native::of(rule), ..search })
    }

    /// What `rule` would have fired on at any time: checks against the time of its run are taken out.
    pub fn of(rule: &Rule) -> Answer<Search> {
        let search = Search::as_written(rule)?;
        let condition = search.condition.ignoring(squelch_rules::Role::Time);
        Ok(Search { condition, native: Native::timeless(rule), ..search })
    }

    /// Equal for searches that ask the same.
    fn key(&self) -> String {
        format!("{:?} {:?} {}", self.logsource, self.native, self.condition.canonical())
    }
}

/// A count, and how it spreads over the days in UTC.
#[derive(Clone, Debug, Default)]
pub struct Hits {
    /// Includes the events that have no time, and so no day.
    pub total: usize,
    /// On a SIEM, a day is 24 hours from the window's start, and goes by the date on which it begins.
    pub by_day: BTreeMap<Date, usize>,
}

fn date(time: Timestamp) -> Date {
    jiff::tz::Offset::UTC.to_datetime(time).date()
}

/// Somewhere that holds events. Without a window, a question is about all of them.
pub trait EventSource {
    /// The number of events.
    fn count(&self, search: &Search, window: Option<Window>) -> Answer<usize>;

    /// The number of events in each of [`Window::days`].
    fn count_by_day(&self, search: &Search, window: Window) -> Answer<Vec<usize>>;

    /// Some of the events: `limit` of them, unless there are fewer.
    fn sample(&self, search: &Search, window: Option<Window>, limit: usize) -> Answer<Vec<Arc<RawValue>>>;

    /// The `limit` most common values of `field` with their exact counts, the most common first.
    fn top_values(
        &self,
        search: &Search,
        field: &str,
        window: Option<Window>,
        limit: usize,
    ) -> Answer<Vec<(String, usize)>>;

    /// The log sources that it can tell apart.
    fn logsources(&self) -> Answer<Vec<LogSource>>;

    /// For each of the `fields` of rules, the names that it may have in a [`Profile`] that lists `profiled`.
    fn stored_names(&self, logsource: &LogSource, fields: &[&str], profiled: &[&str]) -> Vec<Vec<String>>;

    /// How long one search may take.
    fn time_limit(&self) -> Duration;

    /// Whether many searches at once cost about as much as one.
    fn is_one_pass(&self) -> bool {
        false
    }

    /// [`EventSource::count`] for each search.
    fn count_each(&self, searches: &[Search], window: Option<Window>) -> Vec<Answer<usize>> {
        each(searches, |search| self.count(search, window))
    }

    /// The events of each search, day by day if there is a window.
    fn hits_by_day(&self, searches: &[Search], window: Option<Window>) -> Vec<Answer<Hits>> {
        each(searches, |search| {
            let Some(window) = window else { return Ok(Hits { total: self.count(search, None)?, ..Hits::default() }) };
            let counts = self.count_by_day(search, window)?;
            Ok(Hits {
                total: counts.iter().sum(),
                by_day: window.days().map(|day| date(day.start)).zip(counts).collect(),
            })
        })
    }

    /// The fields that each search's events have, judged here from a sample.
    fn fields(&self, searches: &[Search], window: Option<Window>) -> Vec<Answer<Profile>> {
        each(searches, |search| match self.count(search, window)? {
            0 => Ok(Profile::default()),
            events => Profile::of_sample(events, &self.sample(search, window, profile::SAMPLE_SIZE)?),
        })
    }
}

/// Stops asking once the source is unavailable, since each try waits through its retries.
fn each<T>(searches: &[Search], ask: impl Fn(&Search) -> Answer<T>) -> Vec<Answer<T>> {
    let mut outage = None;
    let answer = |search| {
        outage.clone().map_or_else(|| ask(search), Err).inspect_err(|why| {
            outage = Some(why.clone()).filter(|why| matches!(why, Incomplete::Unavailable(_)));
        })
    };
    searches.iter().map(answer).collect()
}

/// Counts that are asked for in batches, and each only once.
pub(crate) struct Counts<'a> {
    source: &'a dyn EventSource,
    window: Option<Window>,
    numbers: foldhash::HashMap<String, usize>,
    pending: BTreeMap<usize, Search>,
    answers: BTreeMap<usize, Answer<usize>>,
}

impl<'a> Counts<'a> {
    pub fn new(source: &'a dyn EventSource, window: Option<Window>) -> Self {
        Counts { source, window, numbers: Default::default(), pending: BTreeMap::new(), answers: BTreeMap::new() }
    }

    /// A number for a search that many rules may share. Nothing is asked yet.
    pub fn shared(&mut self, search: Search) -> usize {
        let key = search.key();
        self.numbers.get(&key).copied().unwrap_or_else(|| {
            let number = self.add(search);
            *self.numbers.entry(key).or_insert(number)
        })
    }

    /// A number for a search. Nothing is asked yet.
    pub fn add(&mut self, search: Search) -> usize {
        let number = self.pending.len() + self.answers.len();
        self.pending.insert(number, search);
        number
    }

    /// Asks for these searches, and for all others too if that costs nothing. Fails if the source is unavailable.
    pub fn ask(&mut self, numbers: impl IntoIterator<Item = usize>) -> Answer<()> {
        let (numbers, searches): (Vec<_>, Vec<_>) = match self.source.is_one_pass() {
            true => std::mem::take(&mut self.pending).into_iter().unzip(),
            false => numbers.into_iter().filter_map(|number| self.pending.remove_entry(&number)).unzip(),
        };
        if !searches.is_empty() {
            self.answers.extend(numbers.into_iter().zip(self.source.count_each(&searches, self.window)));
        }
        let outage = self.answers.values().find(|answer| matches!(answer, Err(Incomplete::Unavailable(_))));
        outage.cloned().transpose().map(drop)
    }

    /// The answer to a search that has been asked for.
    pub fn get(&self, number: usize) -> Answer<usize> {
        self.answers[&number].clone()
    }
}
