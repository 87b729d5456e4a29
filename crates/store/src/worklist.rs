//! The analysts' queue. Every question here reads a bounded number of rows, however many are stored.

use std::cmp::Reverse;

use serde::Deserialize;
use serde_json::Value;
use squelch_records::{Count, Entities, Label, LabelledBy, Severity};

use crate::db::Transaction;
use crate::{
    Case, Closure, Error, Result, Standing, Store, StoredAlert, TRIAGE, Target, alerts, cases, journal, labels,
};

/// Counting stops here.
pub const MAX_COUNT: usize = 10_000;
/// How many cases' titles one page of a search reads.
pub const MAX_SEARCHED: usize = 10_000;
/// How many of an entity's cases a search finds.
const MAX_NAMED: usize = 1_000;
const MAX_ENTITIES: usize = 12;

/// Which cases to list.
#[derive(Clone, Debug, Default)]
pub struct CaseFilter {
    /// Closed cases, the newest first, in place of open ones by urgency.
    pub is_closed: bool,
    /// Narrows the open cases.
    pub standing: Option<Standing>,
    /// The least severity.
    pub severity: Option<Severity>,
    /// Part of a title or rule, or the whole of an entity or of a case's or an alert's id.
    pub text: String,
}

/// A place in the queue: a group of equal urgency, counted from the top, and the id that its cases are below.
pub type Place = (usize, i64);

/// One page of the queue.
#[derive(Debug, Default)]
pub struct Worklist {
    /// The most urgent first.
    pub cases: Vec<CaseSummary>,
    /// Where the next page starts. A page that is not full has one if its search stopped at [`MAX_SEARCHED`].
    pub next: Option<Place>,
}

/// A case, with what the queue shows of it.
#[derive(Debug)]
pub struct CaseSummary {
    /// The case.
    pub case: Case,
    /// What triage has made of it.
    pub standing: Standing,
    /// A few of its entities, each as a kind and a value in lower case.
    pub entities: Vec<(String, String)>,
    /// The number of its newest alert.
    pub last_alert: i64,
    /// The label of its lead alert, who gave it, and their name.
    pub closure: (Option<Label>, Option<LabelledBy>, Option<String>),
    /// Its triage, unless that is over.
    pub job: Option<Job>,
}

/// A triage that is not over.
#[derive(Debug, Deserialize)]
pub struct Job {
    /// The job's id.
    pub id: i64,
    /// `queued`, `leased` or `dead`.
    pub state: String,
    /// Its run, once that has begun.
    pub run: Option<i64>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

/// How much is open. No count is above [`MAX_COUNT`].
#[derive(Debug)]
pub struct Workload {
    /// Open cases, the most urgent first.
    pub cases: Vec<(Standing, usize)>,
    /// Alerts that are in no case yet.
    pub backlog: usize,
    /// Jobs that were given up, in any lane.
    pub dead_letters: usize,
}

fn count(db: &mut Transaction, rows: &str) -> Result<usize> {
    Ok(db.number(&format!("SELECT COUNT(*) FROM (SELECT 1 FROM {rows} LIMIT {MAX_COUNT}) AS first"), &[])? as usize)
}

/// Of cases that exist.
fn summaries(db: &mut Transaction, ids: &[i64]) -> Result<Vec<CaseSummary>> {
    type Row = (usize, i64, Option<Label>, Option<LabelledBy>, Option<String>);
    let (each, cases) = (|| ids.iter().map(|id| list![id]), cases::with_ids(db, ids.iter().copied())?);
    let sql =
        "SELECT standing, (SELECT COALESCE(MAX(number), 0) FROM alerts WHERE case_id = ?1), label, labelled_by, analyst
               FROM cases LEFT JOIN alerts ON number = lead_alert WHERE cases.id = ?1";
    let rows: Vec<Row> = db.all_rows(sql, each())?;
    let sql = format!("SELECT entity FROM case_entities WHERE case_id = ?1 LIMIT {MAX_ENTITIES}");
    let keys: Vec<Vec<(String,)>> = db.rows_for_each(&sql, each())?;
    let sql = "SELECT id, state, run, error FROM jobs WHERE lane = ?1 AND subject = ?2";
    let jobs: Vec<Vec<Job>> = db.rows_for_each(sql, ids.iter().map(|id| list![TRIAGE, id.to_string()]))?;
    let mut summaries = Vec::new();
    for ((case, row), (keys, mut job)) in cases.into_iter().zip(rows).zip(keys.into_iter().zip(jobs)) {
        let (standing, last_alert, label, by, analyst) = row;
        let mut entities = Vec::from_iter(keys.iter().filter_map(|(key,)| key.split_once(':')));
        entities.sort_by_key(|&(kind, value)| (Entities::KINDS.iter().position(|&known| known == kind), value));
        let entities = entities.into_iter().map(|(kind, value)| (kind.into(), value.into())).collect();
        let (standing, closure, job) = (Standing::ALL[standing], (label, by, analyst), job.pop());
        summaries.push(CaseSummary { case, standing, entities, last_alert, closure, job });
    }
    Ok(summaries)
}

fn summary(db: &mut Transaction, id: i64) -> Result<CaseSummary> {
    summaries(db, &[id])?.pop().ok_or_else(|| Error::NotFound(format!("case {id}")))
}

/// The groups of open cases that `filter` covers, the most urgent first.
fn urgencies(filter: &CaseFilter) -> Vec<(Standing, Severity)> {
    let standings = Standing::ALL.into_iter().rev().filter(|&own| filter.standing.is_none_or(|wanted| wanted == own));
    let severities = || Severity::ALL.into_iter().rev().filter(|&own| Some(own) >= filter.severity);
    standings.flat_map(|standing| severities().map(move |severity| (standing, severity))).collect()
}

/// The conditions for the groups that `filter` covers, the most urgent first. Each is one stretch of an index.
fn groups(filter: &CaseFilter) -> Vec<String> {
    if filter.is_closed {
        return vec!["closed IS NOT NULL".into()];
    }
    let group = |standing, severity| format!("closed IS NULL AND standing = {standing} AND severity = {severity}");
    urgencies(filter).into_iter().map(|(standing, severity)| group(standing as u8, severity as u8)).collect()
}

/// The cases that `text` names outright, the newest first. Indexes find those wherever they are in the queue.
fn named(db: &mut Transaction, text: &str) -> Result<Vec<i64>> {
    let sql = "SELECT id FROM cases WHERE id = ?2 UNION SELECT id FROM cases WHERE sender_case = ?1
               UNION SELECT case_id FROM alerts WHERE id = ?1 AND case_id IS NOT NULL";
    let mut ids = db.values(sql, params![text, text.trim_start_matches('#').parse().unwrap_or(0i64)])?;
    let mut entities = Entities::default();
    Entities::KINDS.iter().for_each(|kind| entities.add(kind, text));
    for key in entities.keys() {
        let sql = "SELECT case_id FROM case_entities WHERE entity = ?1 ORDER BY case_id DESC LIMIT ?2";
        ids.extend(db.values::<i64>(sql, params![key, MAX_NAMED])?);
    }
    Ok(ids)
}

/// The places of the cases that `text` names, of those that `filter` covers.
fn places_of_named(db: &mut Transaction, filter: &CaseFilter, groups: &[String]) -> Result<Vec<Place>> {
    let group = String::from_iter(groups.iter().enumerate().map(|(at, group)| format!("WHEN {group} THEN {at} ")));
    let sql = format!("SELECT CAST(CASE {group} END AS BIGINT), id FROM cases WHERE id = ?1 AND severity + 0 >= ?2");
    let (ids, least) = (named(db, &filter.text)?, filter.severity.map_or(0, |least| least as u8));
    let places: Vec<(Option<usize>, i64)> = db.all_rows(&sql, ids.into_iter().map(|id| list![id, least]))?;
    Ok(places.into_iter().filter_map(|(group, id)| Some((group?, id))).collect())
}

/// Reads the queue from `from` on, until it has `limit` matches or has seen [`MAX_SEARCHED`] cases. Returns the
/// matches, and in that last event where it stopped.
fn scan(
    db: &mut Transaction,
    filter: &CaseFilter,
    groups: &[String],
    from: Place,
    limit: usize,
) -> Result<(Vec<Place>, Option<Place>)> {
    let pattern = format!("%{}%", filter.text.replace('!', "!!").replace('%', "!%").replace('_', "!_"));
    let (mut found, mut unread) = (Vec::new(), MAX_SEARCHED);
    for (at, group) in groups.iter().enumerate().skip(from.0) {
        let before = if at == from.0 { from.1 } else { i64::MAX };
        let stretch = format!("FROM cases WHERE {group} AND id < ?1 ORDER BY id DESC LIMIT ?2");
        let matches = format!(
            "SELECT id FROM (SELECT id, severity, title, rule {stretch}) AS stretch WHERE severity >= ?3
             AND LOWER(title || ' ' || rule) LIKE LOWER(?4) ESCAPE '!' ORDER BY id DESC LIMIT ?5"
        );
        let (least, wanted) = (filter.severity.map_or(0, |least| least as u8), limit - found.len());
        found.extend(
            db.values(&matches, params![before, unread, least, pattern, wanted])?.into_iter().map(|id| (at, id)),
        );
        if found.len() == limit {
            break;
        }
        let extent = format!("SELECT COUNT(*), COALESCE(MIN(id), 0) FROM (SELECT id {stretch}) AS stretch");
        let (read, last): (usize, i64) = db.row(&extent, params![before, unread])?.unwrap_or_default();
        unread -= read;
        if unread == 0 {
            return Ok((found, Some((at, last))));
        }
    }
    Ok((found, None))
}

fn page(db: &mut Transaction, filter: &CaseFilter, from: Place, limit: usize) -> Result<(Vec<Place>, Option<Place>)> {
    let (groups, order) = (groups(filter), |&(group, id): &Place| (group, Reverse(id)));
    let (mut places, stopped) = scan(db, filter, &groups, from, limit + 1)?;
    places.extend(places_of_named(db, filter, &groups)?.into_iter().filter(|place| order(place) > order(&from)));
    places.sort_by_key(order);
    places.dedup();
    // The next page may repeat a named case, but it never starts past a title that was not read.
    let full = (places.len() > limit).then(|| places[limit - 1]);
    places.truncate(limit);
    Ok((places, full.into_iter().chain(stopped).min_by_key(order)))
}

/// Fails if `target` has taken a label other than `label` since the review numbered `seen`.
fn refuse_if_overtaken(db: &mut Transaction, target: &Target, label: Option<Label>, seen: i64) -> Result<()> {
    let (kind, column, key, name) = match target {
        Target::Case { id, .. } => ("case", "case_id", Value::from(*id), id.to_string()),
        Target::SenderCase(id) => ("case", "sender_case", Value::from(&**id), id.clone()),
        Target::Alert(id) | Target::Member(id) => ("alert", "alerts.id", Value::from(&**id), id.clone()),
    };
    // SQLite keeps the order of a cross join, and so reads only the latest reviews.
    let sql = format!(
        "SELECT COALESCE(analyst, 'someone'), label FROM reviews CROSS JOIN alerts
         WHERE reviews.id > ?1 AND number = alert AND {column} = ?2 AND label <> ?3 LIMIT 1"
    );
    let Some((who, other)) = db.row::<(String, String)>(&sql, params![seen, key, label])? else { return Ok(()) };
    let other = other.replace('_', " ");
    Err(Error::Decided(format!(
        "{kind} {name} was labelled {other} by {who} after your page was shown, so nothing was changed; look at it again"
    )))
}

impl Store {
    /// Up to `limit` cases, from the top of the queue or from a place that an earlier page gave.
    pub fn worklist(&self, filter: &CaseFilter, from: Option<Place>, limit: usize) -> Result<Worklist> {
        self.read(|db| {
            let (places, next) = page(db, filter, from.unwrap_or((0, i64::MAX)), limit)?;
            Ok(Worklist { cases: summaries(db, &Vec::from_iter(places.into_iter().map(|(_, id)| id)))?, next })
        })
    }

    /// The case that `filter` lists next after this one, or after where it would stand if it has left the list.
    pub fn case_after(&self, filter: &CaseFilter, id: i64) -> Result<Option<i64>> {
        self.read(|db| {
            let CaseSummary { standing, case, .. } = summary(db, id)?;
            // A label may have changed its standing since it was listed.
            let own = (filter.standing.unwrap_or(standing), case.severity);
            let from = match urgencies(filter).binary_search_by(|other| own.cmp(other)) {
                _ if filter.is_closed => (0, id),
                Ok(at) => (at, id),
                Err(at) => (at, i64::MAX),
            };
            Ok(page(db, filter, from, 1)?.0.first().map(|&(_, id)| id))
        })
    }

    /// One case, as the queue shows it.
    pub fn case_summary(&self, id: i64) -> Result<CaseSummary> {
        self.read(|db| summary(db, id))
    }

    /// A page of a case's alerts with numbers below `before`, newest first.
    pub fn latest_alerts(&self, case: i64, before: i64, limit: usize) -> Result<Vec<StoredAlert>> {
        let rest = "case_id = ?1 AND number < ?2 ORDER BY number DESC LIMIT ?3";
        self.read(|db| alerts::select(db, rest, params![case, before, limit]))
    }

    /// A page of the alerts that precedent closed, with numbers below `before`, newest first.
    pub fn closed_without_case(&self, before: i64, limit: usize) -> Result<Vec<StoredAlert>> {
        let rest = "case_id IS NULL AND state = 'closed' AND number < ?1 ORDER BY number DESC LIMIT ?2";
        self.read(|db| alerts::select(db, rest, params![before, limit]))
    }

    /// How much is open.
    pub fn workload(&self) -> Result<Workload> {
        self.read(|db| {
            let open = |standing| {
                Ok((standing, count(db, &format!("cases WHERE closed IS NULL AND standing = {}", standing as u8))?))
            };
            Ok(Workload {
                cases: Standing::ALL.into_iter().rev().map(open).collect::<Result<_>>()?,
                backlog: count(db, "alerts WHERE state = 'new'")?,
                dead_letters: count(db, "jobs WHERE state = 'dead'")?,
            })
        })
    }

    /// Labels all of `targets` or none, and writes each in the audit log. Returns how many alerts took the label.
    pub fn label_on_record(&self, targets: &[Target], closure: &Closure) -> Result<usize> {
        self.label_as_seen(targets, closure, i64::MAX)
    }

    /// The same, for a person whose page was made when [`Store::last_review`] was `seen`. It fails with
    /// [`Error::Decided`] rather than replace a different label that was given since.
    pub fn label_as_seen(&self, targets: &[Target], closure: &Closure, seen: i64) -> Result<usize> {
        let label = closure.label.map_or("closed".into(), |label| label.to_string().replace('_', " "));
        self.write_alerts(|db| {
            targets.iter().try_fold(0, |total, target| {
                let subject = match target {
                    Target::Case { id, .. } => format!("case {id}: {}", cases::get(db, *id)?.title),
                    Target::SenderCase(id) => format!("the sender's case {id}"),
                    Target::Alert(id) | Target::Member(id) => {
                        let known = db.value::<i64>("SELECT number FROM alerts WHERE id = ?1", params![id])?;
                        known.map(|_| format!("alert {id}")).ok_or_else(|| Error::NotFound("such alert".into()))?
                    }
                };
                refuse_if_overtaken(db, target, closure.label, seen)?;
                let labelled = labels::apply(db, target, closure)?;
                let action = format!("labelled {} {label}", Count(labelled, "alert"));
                journal::write(db, closure.analyst.as_deref().unwrap_or("automation"), &action, &subject)?;
                Ok(total + labelled)
            })
        })
    }
}
