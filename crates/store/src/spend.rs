//! Spend, reserved before each call to a model and settled after it.

use std::fmt;

use serde::Deserialize;

use crate::db::Transaction;
use crate::{Error, Result, Run, Statistics, Store};

/// Millionths of a dollar.
pub type Microdollars = u64;

pub(crate) const DAY_MS: i64 = 86_400_000;
/// A million dollars. Keeps sums far from overflow, whatever usage a provider reports.
const MAX_AMOUNT: Microdollars = 1_000_000_000_000;

/// The most that may be spent.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    /// By one run, over all its attempts.
    pub run: Microdollars,
    /// By all workers in one day, from midnight UTC.
    pub day: Microdollars,
}

/// One of the [`Caps`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    /// [`Caps::run`].
    Run,
    /// [`Caps::day`].
    Day,
}

impl fmt::Display for Cap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Cap::Run { "per-run" } else { "daily" })
    }
}

/// Money set aside for one call. Unless it is settled, as after a crash, all of it counts as spent.
#[derive(Debug)]
#[must_use]
pub struct Reservation(i64);

/// What models cost on one day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct DaySpend {
    /// What providers billed.
    pub cost: Microdollars,
    /// What the same calls would have cost with no cache.
    pub without_caching: Microdollars,
}

/// Adds to today's costs what `latest` has beyond the statistics stored for `run`.
pub(crate) fn note_costs(db: &mut Transaction, run: i64, latest: &Statistics) -> Result<()> {
    let stored: Option<Option<String>> = db.value("SELECT statistics FROM runs WHERE id = ?1", params![run])?;
    let stored: Statistics = serde_json::from_str(stored.flatten().as_deref().unwrap_or("{}"))?;
    let added = |of: fn(&Statistics) -> Microdollars| of(latest).saturating_sub(of(&stored)).min(MAX_AMOUNT);
    let sql = "INSERT INTO model_costs VALUES (?1, ?2, ?3) ON CONFLICT (day)
               DO UPDATE SET cost = model_costs.cost + ?2, without_caching = model_costs.without_caching + ?3";
    db.execute(sql, params![db.now / DAY_MS, added(|run| run.cost), added(|run| run.cost_without_caching)]).map(drop)
}

fn total(db: &mut Transaction, column: &str, key: i64) -> Result<Microdollars> {
    let sql = format!("SELECT CAST(COALESCE(SUM(amount), 0) AS BIGINT) FROM spend WHERE {column} = ?1");
    Ok(db.number(&sql, params![key])? as Microdollars)
}

impl Store {
    /// Sets aside the most that a call can cost. On any error, [`Error::OverCap`] included, the call must not be made.
    pub fn reserve(&self, run: &Run, amount: Microdollars, caps: Caps) -> Result<Reservation> {
        self.write(|db| {
            run.check(db)?;
            let day = db.now / DAY_MS;
            if total(db, "run", run.id)?.saturating_add(amount) > caps.run {
                return Err(Error::OverCap(Cap::Run));
            }
            if total(db, "day", day)?.saturating_add(amount) > caps.day {
                return Err(Error::OverCap(Cap::Day));
            }
            let sql = "INSERT INTO spend (run, day, amount) VALUES (?1, ?2, ?3) RETURNING id";
            db.number(sql, params![run.id, day, amount.min(MAX_AMOUNT)]).map(Reservation)
        })
    }

    /// Replaces a reservation by what the call cost. This needs no lease, since the money is spent either way.
    pub fn settle(&self, reservation: Reservation, cost: Microdollars) -> Result<()> {
        let sql = "UPDATE spend SET amount = ?2 WHERE id = ?1";
        self.write(|db| db.execute(sql, params![reservation.0, cost.min(MAX_AMOUNT)]).map(drop))
    }

    /// What is spent or reserved today.
    pub fn spent_today(&self) -> Result<Microdollars> {
        self.read(|db| total(db, "day", db.now / DAY_MS))
    }

    /// The last `days` days, today last.
    pub fn spend_by_day(&self, days: usize) -> Result<Vec<DaySpend>> {
        self.read(|db| {
            let sql = "SELECT cost, without_caching FROM model_costs WHERE day = ?1";
            let days = last_days(db, days).map(|day| list![day]);
            Ok(db.rows_for_each(sql, days)?.into_iter().map(|mut rows| rows.pop().unwrap_or_default()).collect())
        })
    }
}

/// The numbers of that many days, up to today.
pub(crate) fn last_days(db: &Transaction, days: usize) -> std::ops::Range<i64> {
    let tomorrow = db.now / DAY_MS + 1;
    tomorrow - days as i64..tomorrow
}
