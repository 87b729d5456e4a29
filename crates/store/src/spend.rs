//! Spend, reserved before each call to a model and settled after it.

use std::fmt;

use crate::db::Transaction;
use crate::{Error, Result, Run, Store};

/// Millionths of a dollar.
pub type Microdollars = u64;

const DAY_MS: i64 = 86_400_000;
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
}
