//! Rules: how noisy and how precise each is, which are blind, and what their exclusions silence.

pub mod detail;
pub mod preview;
mod shifts;
mod survey;

use askama::Template;
use indexmap::IndexMap;
use serde::Deserialize;
use squelch_records::Severity;
use squelch_rules::{Rule, RuleSet};
use squelch_store::{Store, StoredAlert, Tally};
use squelch_tune::Concern;

use super::chart::sparkline;
use super::view::{self, Html};
use super::{Answer, Visit};
use crate::api::Problem;
use shifts::{Shift, shifts};
pub use survey::Survey;
use survey::{Gap, Reviewed};

const DAYS: usize = 30;
const PAGE_ROWS: usize = 50;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tab {
    #[default]
    Noise,
    Blind,
    Exclusions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    show: Tab,
    q: String,
    skip: usize,
}

#[derive(Template)]
#[template(path = "rules/list.html")]
struct List<'a> {
    query: &'a Query,
    survey: &'a Survey,
    has_rules: bool,
    alerting: usize,
    /// How many rows fit the search, on all pages together.
    found: usize,
    rows: Vec<Row>,
    gaps: Vec<&'a Gap>,
    exclusions: Exclusions<'a>,
}

struct Row {
    rule: String,
    title: String,
    severity: Option<Severity>,
    tally: Tally,
    trend: Html,
    shift: Option<Shift>,
}

#[derive(Template)]
#[template(path = "rules/exclusions.html")]
struct Exclusions<'a> {
    rows: Vec<&'a Reviewed>,
    names_rules: bool,
}

impl askama::filters::HtmlSafe for Exclusions<'_> {}

impl Query {
    fn tab(&self) -> &'static str {
        ["noise", "blind", "exclusions"][self.show as usize]
    }

    /// The rows of this page, and how many fit the search.
    fn page<T>(&self, rows: impl IntoIterator<Item = T>, texts: impl Fn(&T) -> [&str; 3]) -> (Vec<T>, usize) {
        let wanted = self.q.trim().to_lowercase();
        let fits = |row: &T| wanted.is_empty() || texts(row).iter().any(|text| text.to_lowercase().contains(&wanted));
        let rows = Vec::from_iter(rows.into_iter().filter(fits));
        let found = rows.len();
        (rows.into_iter().skip(self.skip).take(PAGE_ROWS).collect(), found)
    }
}

pub fn list(visit: &Visit) -> Answer {
    let (query, survey, rules): (Query, _, _) = (visit.query()?, Survey::stored(visit.store)?, visit.rules());
    let mut by_rule = IndexMap::<String, (Option<&Rule>, Vec<String>, [i64; 2])>::new();
    for (name, [benign, alerts]) in visit.store.noise_by_rule(DAYS)? {
        let rule = loaded(&rules, &name);
        let (_, names, noise) =
            by_rule.entry(rule.map_or(&*name, Rule::key).into()).or_insert((rule, Vec::new(), [0; 2]));
        names.push(name);
        *noise = [noise[0] + benign, noise[1] + alerts];
    }
    by_rule.sort_unstable_by(|a, (.., noise_a), b, (.., noise_b)| noise_b.cmp(noise_a).then(a.cmp(b)));

    let exclusions = Exclusions { rows: Vec::new(), names_rules: true };
    let (has_rules, alerting) = (!rules.rules.is_empty(), by_rule.len());
    let mut list = List {
        query: &query,
        survey: &survey,
        has_rules,
        alerting,
        found: 0,
        rows: Vec::new(),
        gaps: Vec::new(),
        exclusions,
    };
    match query.show {
        Tab::Blind => (list.gaps, list.found) = query.page(&survey.gaps, |gap| [&gap.title, &gap.rule, &gap.reason]),
        Tab::Exclusions => {
            (list.exclusions.rows, list.found) =
                query.page(&survey.exclusions, |one| [&one.title, &one.name, &one.owner]);
        }
        Tab::Noise => {
            let shown;
            (shown, list.found) =
                query.page(by_rule, |(key, (rule, ..))| [key, rule.map_or("", |rule| &rule.title), ""]);
            let names = Vec::from_iter(shown.iter().map(|(_, (_, names, _))| &names[..]));
            let (first, newest) = (first_day(visit.store, DAYS)?, visit.store.alerting_rules()?);
            let unloaded = shown.iter().filter(|(_, (rule, ..))| rule.is_none());
            let newest = visit.store.numbered_alerts(unloaded.filter_map(|(key, _)| newest.get(key).copied()))?;
            for ((key, (rule, ..)), days) in shown.iter().zip(visit.store.tallies_by_day(&names, DAYS)?) {
                let (title, severity) = heading(*rule, key, &newest);
                let alerts = Vec::from_iter(days.iter().map(|day| day.alerts));
                let (trend, shift) = (sparkline(&alerts), shifts(&alerts, first).pop());
                list.rows.push(Row { rule: key.clone(), title, severity, tally: days.into_iter().sum(), trend, shift });
            }
        }
    }
    visit.page("Rules", &list)
}

/// The one loaded rule that alerts call `name`.
fn loaded<'a>(rules: &'a RuleSet, name: &str) -> Option<&'a Rule> {
    if let [only] = rules.find(name) { Some(&rules.rules[*only]) } else { None }
}

/// A rule's title and severity. One that is not loaded has those of its alert among the `newest`.
fn heading(rule: Option<&Rule>, name: &str, newest: &[Option<StoredAlert>]) -> (String, Option<Severity>) {
    let alert = newest.iter().flatten().map(|stored| &stored.alert).find(|alert| alert.rule == name);
    match (rule, alert) {
        (Some(rule), _) => (rule.title.clone(), rule.severity),
        (None, Some(alert)) => (alert.title.as_deref().unwrap_or(name).to_owned(), alert.severity),
        (None, None) => (name.to_owned(), None),
    }
}

/// The first of the last `days` days on which any rule had an alert. A rule did not get noisy when the data began.
fn first_day(store: &Store, days: usize) -> Result<usize, Problem> {
    Ok(store.totals_by_day(days)?.iter().position(|day| day.alerts > 0).unwrap_or(days))
}

fn precision(tally: &Tally) -> String {
    tally.precision().map_or("–".into(), view::percent)
}

fn concern(concern: &Concern) -> (&'static str, &'static str) {
    match concern {
        Concern::HidesAttack => ("bad", "Hides an attack"),
        Concern::Busy => ("high", "Suddenly busy"),
        Concern::Expired => ("warn", "Review is due"),
        Concern::Stale => ("info", "No hits"),
    }
}
