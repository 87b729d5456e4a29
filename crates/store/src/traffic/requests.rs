//! Single requests, which are kept for days, and hourly totals, which are kept for months.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use squelch_records::ProposalState;

use crate::db::column;
use crate::{Result, Store, proposals};

/// Rows that one step of forgetting removes.
const STEP: u64 = 5_000;
/// As the index on these requests spells it.
const NOTABLE: &str = "class IN ('hostile', 'login')";

/// What the sensor made of a request when it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestClass {
    /// Nothing special.
    Ordinary,
    /// One of the site's own routes served it.
    Own,
    /// A login over SSH.
    Login,
    /// A rule or a trap matched.
    Hostile,
}

/// A request as it was logged. Its texts are an attacker's.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of an access log")]
pub struct StoredRequest {
    /// Rises in the order of arrival. The store sets it.
    pub id: i64,
    #[serde(deserialize_with = "column::time")]
    pub time: Timestamp,
    pub origin: String,
    pub method: String,
    pub target: String,
    pub status: u16,
    pub agent: String,
    pub referer: String,
    pub bytes: u64,
    /// How many requests the line stood for.
    pub repeats: u32,
    pub class: RequestClass,
}

/// The totals of one clock hour.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each field counts what it names")]
pub struct TrafficHour {
    #[serde(deserialize_with = "column::time")]
    pub start: Timestamp,
    pub requests: usize,
    /// Served by the site's own routes.
    pub own: usize,
    pub hostile: usize,
    pub client_errors: usize,
    pub server_errors: usize,
    pub bytes: u64,
}

/// An origin's hostile requests.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs, reason = "each field counts what it names")]
pub struct HostileOrigin {
    pub origin: String,
    pub hours: usize,
    pub requests: usize,
    #[serde(deserialize_with = "column::time")]
    pub last: Timestamp,
}

/// Which requests to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestFilter<'a> {
    /// None that are older.
    pub since: Timestamp,
    /// Only this one's.
    pub origin: Option<&'a str>,
    /// Only hostile requests and SSH logins.
    pub is_notable: bool,
}

/// A move of the mark that says how many bytes of a log have been read.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the type describes its fields")]
pub struct Advance<'a> {
    pub mark: &'a str,
    pub from: u64,
    pub to: u64,
}

impl Store {
    /// Adds requests and totals, and makes `advance`. Does nothing and returns false if the mark has moved meanwhile.
    pub fn add_traffic(
        &self,
        requests: &[StoredRequest],
        hours: &[TrafficHour],
        advance: Option<Advance>,
    ) -> Result<bool> {
        self.write(|db| {
            if let Some(Advance { mark, from, to }) = advance {
                let sql = "INSERT INTO marks VALUES (?1, ?3) ON CONFLICT (name) DO UPDATE SET value = ?3 WHERE marks.value = ?2";
                if db.execute(sql, params![mark, from.to_string(), to.to_string()])? == 0 {
                    return Ok(false);
                }
            }
            let row = |StoredRequest { time, origin, method, target, status, agent, referer, bytes, repeats, class, .. }: &StoredRequest| {
                list![time.as_millisecond(), origin, method, target, status, agent, referer, bytes, repeats, class]
            };
            db.execute_each(
                "INSERT INTO requests (time, origin, method, target, status, agent, referer, bytes, repeats, class)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
                requests.iter().map(row),
            )?;
            for TrafficHour { start, requests, own, hostile, client_errors, server_errors, bytes } in hours {
                db.execute(
                    "INSERT INTO traffic_hours AS old VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (start) DO UPDATE SET
                         requests = old.requests + ?2, own = old.own + ?3, hostile = old.hostile + ?4,
                         client_errors = old.client_errors + ?5, server_errors = old.server_errors + ?6, bytes = old.bytes + ?7",
                    params![start.as_millisecond(), requests, own, hostile, client_errors, server_errors, bytes],
                )?;
            }
            Ok(true)
        })
    }

    /// A page of requests with ids above `after`, in the order of arrival.
    pub fn requests(&self, filter: RequestFilter, after: i64, limit: usize) -> Result<Vec<StoredRequest>> {
        let mut parameters = params![after, limit, filter.since.as_millisecond()].to_vec();
        parameters.extend(filter.origin.map(Into::into));
        // The sum keeps the planner from the index on time, whose rows it would have to sort for every page.
        let sql = format!(
            "SELECT id, time, origin, method, target, status, agent, referer, bytes, repeats, class FROM requests
             WHERE id > ?1 AND time + 0 >= ?3 AND {} AND {} ORDER BY id LIMIT ?2",
            if filter.origin.is_some() { "origin = ?4" } else { "TRUE" },
            if filter.is_notable { NOTABLE } else { "TRUE" },
        );
        self.read(|db| db.rows(&sql, &parameters))
    }

    /// The hours with traffic that began at `since` or later, in order.
    pub fn traffic_hours(&self, since: Timestamp) -> Result<Vec<TrafficHour>> {
        let sql = "SELECT start, requests, own, hostile, client_errors, server_errors, bytes FROM traffic_hours
                   WHERE start >= ?1 ORDER BY start";
        self.read(|db| db.rows(sql, params![since.as_millisecond()]))
    }

    /// The origins that made more than `limit` requests in a clock minute, not counting the site's own routes.
    pub fn fast_origins(&self, since: Timestamp, limit: u32) -> Result<Vec<(String, usize)>> {
        let sql = "SELECT origin, CAST(SUM(repeats) AS BIGINT) FROM requests WHERE time >= ?1 AND class <> 'own'
                   GROUP BY time / 60000, origin HAVING CAST(SUM(repeats) AS BIGINT) > ?2 ORDER BY 2";
        self.read(|db| db.rows(sql, params![since.as_millisecond(), limit]))
    }

    /// The origins that were hostile in the most clock hours.
    pub fn persistent_origins(&self, since: Timestamp, limit: usize) -> Result<Vec<HostileOrigin>> {
        let sql = format!(
            "SELECT origin, COUNT(DISTINCT time / 3600000), CAST(SUM(repeats) AS BIGINT), MAX(time) FROM requests
             WHERE {NOTABLE} AND class = 'hostile' AND time + 0 >= ?1 GROUP BY origin || '', origin
             ORDER BY 2 DESC, 3 DESC, 1 LIMIT ?2"
        );
        self.read(|db| db.rows(&sql, params![since.as_millisecond(), limit]))
    }

    /// Removes some of the requests from before `cutoff`, and withdraws the sensor's proposals that rested on them.
    /// Returns whether there may be more.
    pub fn forget_requests(&self, cutoff: Timestamp) -> Result<bool> {
        let cutoff = cutoff.as_millisecond();
        self.write(|db| {
            let stale =
                "SELECT id FROM proposals WHERE state = 'waiting' AND kind = 'block' AND run IS NULL AND created < ?1";
            for id in db.values(stale, params![cutoff])? {
                proposals::decide(db, id, ProposalState::Withdrawn, "keep_days", None)?;
            }
            let sql = "DELETE FROM requests WHERE id IN (SELECT id FROM requests WHERE time < ?1 LIMIT ?2)";
            Ok(db.execute(sql, params![cutoff, STEP])? == STEP)
        })
    }
}
