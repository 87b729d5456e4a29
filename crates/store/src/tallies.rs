//! Counts of alerts by rule and day, which take as long to read with a million alerts as with a thousand.
//!
//! A count is the sum of `tallies` and of what is not in there yet: the newest alerts, and the changes that a trigger
//! noted. So it is always exact, and a write adds to `tallies` only once in [`MAX_PENDING`] alerts.

use std::ops::AddAssign;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use crate::db::Transaction;
use crate::spend::{DAY_MS, last_days};
use crate::{Result, Store};

const MAX_PENDING: i64 = 2000;

const PENDING: &str = "(SELECT 0 AS number, sign, rule, time, received, state, label, labelled_by FROM tally_changes
    UNION ALL SELECT number, 1, rule, time, received, state, label, labelled_by FROM alerts
    WHERE number > (SELECT through FROM tallied)) AS pending";

/// The fields of a [`Tally`], each with the alerts that it counts.
const COUNTS: [(&str, &str); 8] = [
    ("alerts", "sign <> 0"),
    ("duplicates", "state = 'duplicate'"),
    ("by_precedent", "labelled_by = 'precedent'"),
    ("by_agent", "labelled_by = 'agent'"),
    ("by_automation", "labelled_by = 'automation'"),
    ("by_people", "labelled_by = 'person'"),
    ("benign", "labelled_by = 'person' AND label <> 'true_positive'"),
    ("attacks", "labelled_by = 'person' AND label = 'true_positive'"),
];

/// Some alerts, by what became of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Tally {
    /// All of them.
    pub alerts: i64,
    /// Kept from triage by the gate, whether or not they are closed.
    pub duplicates: i64,
    /// Closed by precedent.
    pub by_precedent: i64,
    /// Closed by the agent.
    pub by_agent: i64,
    /// Closed by the sender's own software.
    pub by_automation: i64,
    /// Closed by a person, with or without a label.
    pub by_people: i64,
    /// Labelled a false positive or expected by a person.
    pub benign: i64,
    /// Labelled a true positive by a person.
    pub attacks: i64,
}

impl Tally {
    /// Closed by anything but a person.
    pub fn by_software(&self) -> i64 {
        self.by_precedent + self.by_agent + self.by_automation
    }

    /// Not closed yet.
    pub fn open(&self) -> i64 {
        self.alerts - self.by_people - self.by_software()
    }

    /// The share of true positives among people's labels, if there are any.
    pub fn precision(&self) -> Option<f64> {
        (self.attacks + self.benign > 0).then(|| self.attacks as f64 / (self.attacks + self.benign) as f64)
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Tally) {
        self.alerts += more.alerts;
        self.duplicates += more.duplicates;
        self.by_precedent += more.by_precedent;
        self.by_agent += more.by_agent;
        self.by_automation += more.by_automation;
        self.by_people += more.by_people;
        self.benign += more.benign;
        self.attacks += more.attacks;
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Tally>>(tallies: I) -> Tally {
        let mut sum = Tally::default();
        tallies.for_each(|tally| sum += tally);
        sum
    }
}

fn each_count(sql: impl Fn(&str, &str) -> String) -> String {
    COUNTS.map(|(name, condition)| sql(name, condition)).join(", ")
}

/// The rows that `tallies` lacks. `rule` is that column, or `''` for all rules together.
fn pending(rule: &str) -> String {
    let sums = each_count(|_, condition| format!("CAST(SUM(CASE WHEN {condition} THEN sign ELSE 0 END) AS BIGINT)"));
    // A sender's clock may be ahead, but an alert cannot have happened after it arrived.
    let day = format!("CASE WHEN time < received THEN time ELSE received END / {DAY_MS}");
    format!("SELECT CAST({rule} AS TEXT), {day}, {sums} FROM {PENDING} WHERE rule <> '' GROUP BY 1, 2")
}

/// A rule, a day and the counts.
type Row = (String, i64, Tally);

fn read(mut row: Vec<Value>) -> Result<Row> {
    let tally = serde_json::from_value(row.split_off(2).into())?;
    let (rule, day) = serde_json::from_value(row.into())?;
    Ok((rule, day, tally))
}

fn pending_rows(db: &mut Transaction, rule: &str) -> Result<Vec<Row>> {
    db.rows(&pending(rule), &[])?.into_iter().map(read).collect()
}

/// Folds if enough is pending to slow a reader.
pub(crate) fn catch_up(db: &mut Transaction) -> Result<()> {
    let sql = "SELECT COALESCE((SELECT MAX(number) FROM alerts), 0) - through + (SELECT COUNT(*) FROM tally_changes) FROM tallied";
    if db.number(sql, &[])? < MAX_PENDING { Ok(()) } else { fold(db) }
}

/// Moves all that is pending into `tallies`.
pub(crate) fn fold(db: &mut Transaction) -> Result<()> {
    let add = each_count(|name, _| format!("{name} = tallies.{name} + excluded.{name}"));
    let merge = |rule| format!("INSERT INTO tallies {} ON CONFLICT (rule, day) DO UPDATE SET {add}", pending(rule));
    let rules = format!(
        "INSERT INTO tallied_rules SELECT rule, MAX(number) FROM {PENDING} WHERE number > 0 GROUP BY rule
         ON CONFLICT (rule) DO UPDATE SET alert = excluded.alert"
    );
    let through =
        "UPDATE tallied SET through = COALESCE((SELECT MAX(number) FROM alerts WHERE number > through), through)";
    [&merge("rule"), &merge("''"), &rules, through, "DELETE FROM tally_changes"]
        .into_iter()
        .try_for_each(|sql| db.execute(sql, &[]).map(drop))
}

impl Store {
    /// For each name that alerts of the last `days` days give their rule: how many people closed as benign, and of
    /// how many. Only these two are summed, since there may be thousands of rules.
    pub fn noise_by_rule(&self, days: usize) -> Result<HashMap<String, [i64; 2]>> {
        // SQLite keeps the order of a cross join, and so skips each rule's older days.
        let sql = "SELECT known.rule, CAST(SUM(benign) AS BIGINT), CAST(SUM(alerts) AS BIGINT)
                   FROM tallied_rules AS known CROSS JOIN tallies
                   WHERE tallies.rule = known.rule AND day >= ?1 GROUP BY known.rule";
        self.read(|db| {
            let first = last_days(db, days).start;
            let stored = db.rows(sql, params![first])?.into_iter();
            let mut noise = HashMap::from_iter(stored.map(|(rule, benign, alerts)| (rule, [benign, alerts])));
            for (rule, _, tally) in pending_rows(db, "rule")?.into_iter().filter(|(_, day, _)| *day >= first) {
                let sums: &mut [i64; 2] = noise.entry(rule).or_default();
                *sums = [sums[0] + tally.benign, sums[1] + tally.alerts];
            }
            Ok(noise)
        })
    }

    /// The last `days` days, today last, of each of `rules`. A rule is all the names that its alerts give it,
    /// and no two share a name.
    pub fn tallies_by_day(&self, rules: &[&[String]], days: usize) -> Result<Vec<Vec<Tally>>> {
        self.read(|db| by_day(db, "rule", rules, days))
    }

    /// The same for all rules together.
    pub fn totals_by_day(&self, days: usize) -> Result<Vec<Tally>> {
        self.read(|db| Ok(by_day(db, "''", &[&[String::new()]], days)?.concat()))
    }

    /// Every name that an alert has given its rule, with the number of the newest such alert.
    pub fn alerting_rules(&self) -> Result<HashMap<String, i64>> {
        let newer = format!("SELECT rule, MAX(number) FROM {PENDING} WHERE number > 0 GROUP BY rule");
        self.read(|db| {
            let tallied = db.rows("SELECT rule, alert FROM tallied_rules", &[])?;
            Ok(tallied.into_iter().chain(db.rows::<(String, i64)>(&newer, &[])?).collect())
        })
    }
}

/// `column` is as for [`pending`].
fn by_day(db: &mut Transaction, column: &str, rules: &[&[String]], days: usize) -> Result<Vec<Vec<Tally>>> {
    let (wanted, mut series) = (last_days(db, days), vec![vec![Tally::default(); days]; rules.len()]);
    let named = rules.iter().enumerate().flat_map(|(position, names)| names.iter().map(move |name| (name, position)));
    let positions = HashMap::from_iter(named);
    let keys = positions.keys().map(|name| list![name, wanted.start]);
    let stored = db.all_rows("SELECT * FROM tallies WHERE rule = ?1 AND day >= ?2", keys)?;
    for row in stored.into_iter().map(read).chain(pending_rows(db, column)?.into_iter().map(Ok)) {
        let (rule, day, tally) = row?;
        if let Some(&position) = positions.get(&rule).filter(|_| wanted.contains(&day)) {
            series[position][(day - wanted.start) as usize] += tally;
        }
    }
    Ok(series)
}
