//! What an edit does to a rule's volume, counted where the events are.

use std::fmt;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, Serializer};
use squelch_records::Count;
use squelch_rules::Rule;

use super::{Answer, EventSource, Incomplete, Search, Window};

/// The lengths of window to choose from, in days.
const WINDOWS: [u32; 3] = [30, 7, 1];

/// A rule's volume before and after an edit, and whether the edited rule runs.
#[derive(Clone, Debug, Serialize)]
pub struct Backtest {
    /// The time that was counted.
    pub window: Window,
    /// Matches before and after on each day of the window. They come as a pair, so neither is used alone.
    #[serde(serialize_with = "days_or_why_not")]
    pub days: Answer<Vec<(usize, usize)>>,
    /// The edited rule, as it is written, on the last hour.
    pub trial: Trial,
}

fn days_or_why_not<S: Serializer>(days: &Answer<Vec<(usize, usize)>>, serializer: S) -> Result<S::Ok, S::Error> {
    match days {
        Ok(days) => days.serialize(serializer),
        Err(why) => serializer.collect_map([("incomplete", why.to_string())]),
    }
}

/// How a query fared on live data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trial {
    /// It finished, with this many matches.
    Ran(usize),
    /// It did not run, for this reason.
    Error(String),
    /// It ran, but was cut short.
    TimedOut,
}

impl Backtest {
    /// Matches before and after in the whole window.
    pub fn totals(&self) -> Answer<(usize, usize)> {
        Ok(self.days.clone()?.iter().fold((0, 0), |sum, day| (sum.0 + day.0, sum.1 + day.1)))
    }
}

impl fmt::Display for Backtest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Ok(days), Ok((before, after))) = (&self.days, self.totals()) else {
            return write!(f, "no complete count");
        };
        let [before, after, busiest_before, busiest_after] =
            [Some(before), Some(after), days.iter().map(|day| day.0).max(), days.iter().map(|day| day.1).max()]
                .map(|matches| Count(matches.unwrap_or(0), ""));
        let days = Count(days.len(), "day");
        write!(
            f,
            "{before} matches before and {after} after in {days}; at most {busiest_before} and {busiest_after} in a day"
        )
    }
}

/// Counts both versions of a rule up to `end`, over the longest window that the source can do in its time limit.
pub fn backtest(source: &dyn EventSource, before: &Rule, after: &Rule, end: Timestamp) -> Backtest {
    let hour = Window::ending(end, SignedDuration::from_hours(1));
    let trial = match Search::as_written(after).and_then(|search| source.count(&search, Some(hour))) {
        Ok(matches) => Trial::Ran(matches),
        Err(Incomplete::TimedOut | Incomplete::Partial(_)) => Trial::TimedOut,
        Err(why) => Trial::Error(why.to_string()),
    };
    let mut window = Window::ending(end, Window::DAY);
    let days = Search::of(before).and_then(|before| {
        let (after, started) = (Search::of(after)?, Instant::now());
        source.count(&before, Some(window))?;
        let one_day = started.elapsed();
        let mut days = Err(Incomplete::TimedOut);
        for length in WINDOWS.into_iter().filter(|&days| days == 1 || one_day * days <= source.time_limit()) {
            window = Window::ending(end, Window::DAY * length as i32);
            days = source
                .count_by_day(&before, window)
                .and_then(|before| Ok(before.into_iter().zip(source.count_by_day(&after, window)?).collect()));
            // Older data is often on slower storage, which the probe did not touch.
            if days != Err(Incomplete::TimedOut) {
                break;
            }
        }
        days
    });
    Backtest { window, days, trial }
}
