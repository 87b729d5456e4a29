//! The event source on files, control filters, and backtests.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use squelch_engine::coverage::{Coverage, Status};
use squelch_engine::source::{
    Answer, EventSource, Files, Incomplete, Search, Trial, Window, backtest, control, supplied_control,
};
use squelch_records::LogSource;
use squelch_rules::{Context, Rule, RuleFile, RuleSet};

fn set(detections: &[&str]) -> RuleSet {
    let text =
        |detection| format!("title: t\nlogsource: {{product: windows, service: security}}\ndetection: {{{detection}}}");
    let set = RuleSet::parse(
        &Vec::from_iter(detections.iter().map(|one| RuleFile::new("r.yml", text(one)))),
        &Context::default(),
    );
    assert_eq!(set.rules.len(), detections.len());
    set
}

fn rule(detection: &str) -> Rule {
    set(&[detection]).rules.remove(0)
}

fn days(days: i32) -> Window {
    Window::ending("2026-03-31T00:00:00Z".parse().unwrap(), Window::DAY * days)
}

const LOGON: &str = "a: {EventID: 4624, LogonType: 10}, b: {User: svc, EventID: 4624}, condition: a and not b";

#[test]
fn files_give_no_number_for_what_they_could_not_read_date_or_evaluate() {
    let file = tempfile::NamedTempFile::with_suffix(".ndjson").unwrap();
    let event = r#"{"Channel": "Security", "EventID": 4624, "LogonType": 10"#;
    std::fs::write(&file, format!("{event}}}\n{event}\n{event}}}\n")).unwrap();
    let files = |skips_unreadable| Files::new(vec![file.path().into()], Default::default(), skips_unreadable);
    let search = Search::of(&rule(LOGON)).unwrap();
    assert!(matches!(files(false).count(&search, None), Err(Incomplete::Partial(why)) if why.contains("1 record")));
    assert!(matches!(files(true).count(&search, Some(days(1))), Err(Incomplete::Partial(why)) if why.contains("time")));

    let spl =
        |search| RuleSet::parse(&[RuleFile::new("r.yml", format!("name: t\nsearch: {search}"))], &Context::default());
    let native = ["index=a LogonType=10 earliest=-1h", "LogonType=10 | stats count | where count > 5"]
        .map(|text| Search::of(&spl(text).rules[0]).unwrap());
    let answers = files(true).count_each(&[&[search][..], &native].concat(), None);
    assert!(matches!(answers[..], [Ok(2), Ok(2), Err(Incomplete::Inexpressible(_))]), "{answers:?}");
}

#[test]
fn a_control_keeps_only_the_kind_of_event() {
    let canonical = |detection| rule(detection).condition().unwrap().canonical();
    let derived = |detection| control(&rule(detection)).unwrap().condition.canonical();
    assert_eq!(derived(LOGON), canonical("a: {EventID: 4624}, condition: a"));
    assert_eq!(
        derived("a: {EventID: 1, X: y}, b: {EventID: 2, Z: w}, condition: a or b"),
        canonical("a: {EventID: [1, 2]}, condition: a")
    );
    for whole_source in ["a: {EventID: 1102}, condition: a", "a: {EventID: 1}, b: {X: y}, condition: a or b"] {
        assert_eq!(derived(whole_source), "all()");
    }
}

#[test]
fn a_supplied_control_must_be_the_rule_with_clauses_deleted() {
    let check = |own, supplied| supplied_control(&rule(own), &rule(supplied)).map(drop);
    assert_eq!(check(LOGON, "x: {LogonType: 10, EventID: 4624}, condition: x"), Ok(()));
    for (own, supplied, why) in [
        (LOGON, LOGON, "deletes none"),
        (LOGON, "x: {EventID: [4624, 4625]}, condition: x", "does not have"),
        (LOGON, "x: {User: svc}, condition: x", "would miss"),
        (LOGON, "x: {User: svc}, condition: not x", "would miss"),
        ("a: {A: 1}, b: {B: 2}, condition: a or b", "a: {A: 1}, condition: a", "would miss"),
    ] {
        assert!(check(own, supplied).unwrap_err().contains(why), "{supplied}");
    }
    let elsewhere = Rule { logsource: LogSource::default(), ..rule("x: {EventID: 4624}, condition: x") };
    assert!(supplied_control(&rule(LOGON), &elsewhere).unwrap_err().contains("log source"));
}

/// A SIEM that answers by the length of the window in hours and the search, and notes what it is asked.
struct Scripted {
    time_limit: Duration,
    answer: fn(i64, &str) -> Answer<usize>,
    asked: RefCell<Vec<String>>,
}

fn scripted(time_limit_ms: u64, answer: fn(i64, &str) -> Answer<usize>) -> Scripted {
    Scripted { time_limit: Duration::from_millis(time_limit_ms), answer, asked: RefCell::default() }
}

impl EventSource for Scripted {
    fn count(&self, search: &Search, window: Option<Window>) -> Answer<usize> {
        self.asked.borrow_mut().push(search.condition.canonical());
        (self.answer)(
            window.map_or(0, |window| window.end.duration_since(window.start).as_hours()),
            &search.condition.canonical(),
        )
    }

    fn count_by_day(&self, search: &Search, window: Window) -> Answer<Vec<usize>> {
        Ok(vec![self.count(search, Some(window))?; window.days().count()])
    }

    fn sample(&self, _: &Search, _: Option<Window>, _: usize) -> Answer<Vec<Arc<RawValue>>> {
        panic!("events should stay in the SIEM")
    }

    fn top_values(&self, _: &Search, _: &str, _: Option<Window>, _: usize) -> Answer<Vec<(String, usize)>> {
        panic!("values should stay in the SIEM")
    }

    fn logsources(&self) -> Answer<Vec<LogSource>> {
        Ok(Vec::new())
    }

    fn stored_names(&self, _: &LogSource, _: &[&str], _: &[&str]) -> Vec<Vec<String>> {
        Vec::new()
    }

    fn time_limit(&self) -> Duration {
        self.time_limit
    }
}

fn backtest_on(source: Scripted) -> squelch_engine::source::Backtest {
    backtest(&source, &rule("a: {EventID: 4624, LogonType: 10}, condition: a"), &rule(LOGON), days(1).end)
}

#[test]
fn the_probe_picks_the_longest_window_that_fits_the_time_limit() {
    let slow = |hours, search: &str| {
        std::thread::sleep(Duration::from_millis(if hours == 24 { 200 } else { 0 }));
        Ok(if search.contains("svc") { 1 } else { 5 })
    };
    for (time_limit_ms, length) in [(600_000, 30), (5_900, 7), (1_300, 1)] {
        let found = backtest_on(scripted(time_limit_ms, slow));
        assert_eq!((found.window, found.totals()), (days(length), Ok((5 * length as usize, length as usize))));
    }
    let cold =
        backtest_on(scripted(600_000, |hours, _| if hours > 7 * 24 { Err(Incomplete::TimedOut) } else { Ok(1) }));
    assert_eq!((cold.window, cold.totals()), (days(7), Ok((7, 7))));
}

#[test]
fn a_trial_runs_fails_or_times_out_and_half_a_backtest_is_none() {
    assert_eq!(backtest_on(scripted(1000, |hours, _| Ok(hours as usize))).trial, Trial::Ran(1));
    assert_eq!(backtest_on(scripted(1000, |_, _| Err(Incomplete::TimedOut))).trial, Trial::TimedOut);
    let broken = backtest_on(scripted(1000, |_, search| {
        if search.contains("svc") { Err(Incomplete::Rejected("no".into())) } else { Ok(9) }
    }));
    assert!(broken.totals().is_err() && matches!(broken.trial, Trial::Error(_)));
}

#[test]
fn coverage_on_a_siem_asks_only_what_is_open_and_never_takes_a_failure_for_quiet() {
    let rules = set(&[
        "a: {EventID: 1, X: a}, condition: a",
        "a: {EventID: 1, X: b}, condition: a",
        "a: {EventID: 2, X: c}, condition: a",
    ]);
    let source = scripted(1000, |_, search| match search {
        _ if search.contains("\"X\"") => Err(Incomplete::TimedOut),
        _ => Ok(usize::from(search.contains("\"2\""))),
    });
    let statuses: Vec<_> = Coverage::measure(&rules, Default::default(), &source, None)
        .unwrap()
        .rules
        .into_iter()
        .map(|rule| rule.1)
        .collect();
    assert!(
        matches!(statuses[..], [Status::Blind { .. }, Status::Blind { .. }, Status::Unknown { .. }]),
        "{statuses:?}"
    );
    assert_eq!(source.asked.borrow().len(), 3);
    let down = scripted(1000, |_, _| Err(Incomplete::Unavailable("down".into())));
    assert!(Coverage::measure(&rules, Default::default(), &down, None).is_err());
}
