//! One rule's page.

use askama::Template;
use axum::http::StatusCode;
use serde::Deserialize;
use squelch_records::{Label, Severity};
use squelch_rules::Rule;
use squelch_store::{StoredAlert, Tally};

use super::shifts::shifts;
use super::survey::{Gap, Survey};
use super::{Exclusions, first_day, heading, loaded, precision};
use crate::api::Problem;
use crate::console::chart::{Bars, Mark, Series};
use crate::console::{Answer, Visit, view};

const DAYS: usize = 90;
const MIN_DAYS_SHOWN: usize = 30;
const CLOSURES: usize = 10;

#[derive(Deserialize)]
struct Query {
    rule: String,
}

#[derive(Template)]
#[template(path = "rules/detail.html")]
struct Detail<'a> {
    key: &'a str,
    title: String,
    severity: Option<Severity>,
    rule: Option<&'a Rule>,
    may_tune: bool,
    days: usize,
    tally: Tally,
    chart: Bars,
    gap: Option<&'a Gap>,
    exclusions: Exclusions<'a>,
    closures: Vec<StoredAlert>,
}

pub fn page(visit: &Visit) -> Answer {
    let (Query { rule: name }, store, rules) = (visit.query()?, visit.store, visit.rules());
    let rule = loaded(&rules, &name);
    let key = rule.map_or(&*name, Rule::key);
    let is_own = |other: &str| loaded(&rules, other).map_or(other, Rule::key) == key;
    let (names, newest): (Vec<_>, Vec<_>) =
        store.alerting_rules()?.into_iter().filter(|(name, _)| is_own(name)).unzip();
    if rule.is_none() && names.is_empty() {
        return Err(Problem::new(StatusCode::NOT_FOUND, "no loaded rule and no alert has that name"));
    }
    let newest = store.numbered_alerts(newest.into_iter().max().filter(|_| rule.is_none()))?;
    let (title, severity) = heading(rule, key, &newest);

    let first = first_day(store, DAYS)?;
    let unshown = first.min(DAYS - MIN_DAYS_SHOWN);
    let days = store.tallies_by_day(&[&names], DAYS - unshown)?.concat();
    let series = vec![
        Series::of("True positives", "bad", &days, |day| day.attacks),
        Series::of("Closed as benign", "noise", &days, |day| day.benign),
        Series::of("Closed by software", "precedent", &days, Tally::by_software),
        Series::of("No label", "open", &days, |day| day.alerts - day.attacks - day.benign - day.by_software()),
    ];
    let mut chart = Bars::new("Alerts", store.today(), series);
    let shifted = shifts(&Vec::from_iter(days.iter().map(|day| day.alerts)), first - unshown).into_iter();
    chart.marks.extend(shifted.map(|shift| Mark { day: shift.day, tone: shift.tone(), text: shift.to_string() }));
    for time in store.rule_changes(key)? {
        let ago = (store.now().as_second() / 86_400 - time.as_second() / 86_400).max(0) as usize;
        let changed = |day| Mark { day, tone: "info", text: "The rule's logic changed".into() };
        chart.marks.extend((days.len() - 1).checked_sub(ago).map(changed));
    }
    chart.marks.sort_by_key(|mark| (mark.day, mark.tone != "info"));
    chart.marks.dedup_by(|later, first| {
        if later.day == first.day && later.tone != first.tone {
            first.text += &format!(", and alerts {}", later.text.to_lowercase());
        }
        later.day == first.day
    });

    let survey = Survey::stored(store)?;
    let detail = Detail {
        key,
        title,
        severity,
        rule,
        may_tune: rule.is_some() && visit.may_decide(),
        days: days.len(),
        tally: days.into_iter().sum(),
        chart,
        gap: survey.gaps.iter().find(|gap| gap.rule == key),
        exclusions: Exclusions {
            rows: survey.exclusions.iter().filter(|one| one.rule == key).collect(),
            names_rules: false,
        },
        closures: store.latest_labelled(&names, CLOSURES)?,
    };
    visit.page(&detail.title, &detail)
}

fn entities(stored: &StoredAlert) -> String {
    Vec::from_iter(stored.alert.entities.iter().flat_map(|(_, values)| values).take(3).map(String::as_str)).join(" · ")
}

fn label(label: &Label) -> (&'static str, &'static str) {
    match label {
        Label::TruePositive => ("bad", "True positive"),
        Label::FalsePositive => ("", "False positive"),
        Label::Benign => ("", "Benign"),
    }
}
