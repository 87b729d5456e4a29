use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use squelch_records::{Label, LabelledBy};
use squelch_rules::RuleSet;
use squelch_store::{AlertFilter, AlertState, Case, CaseFile, Closure, NewAlert, Outcome, Store, TRIAGE, Target};
use squelch_triage::gate::{Gate, GateSettings};

const RULE: &str = "title: Shell\nid: shell\nlogsource: {product: windows}\ndetection:\n  a: {Image|endswith: .exe, Port: 1}\n  condition: a\n";

struct Desk {
    store: Store,
    gate: Gate,
    minutes: Arc<AtomicI64>,
    count: AtomicI64,
    folder: tempfile::TempDir,
}

impl Desk {
    fn new() -> Desk {
        let (folder, minutes) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(30_000_000)));
        std::fs::write(folder.path().join("rule.yml"), RULE).unwrap();
        let rules = RuleSet::load(&[folder.path().join("rule.yml")], &Default::default()).unwrap();
        assert_eq!(rules.rules.len(), 1);
        let gate = Gate::new(GateSettings { burst: 5, ..Default::default() }, &Default::default(), &rules.rules);
        let clock = minutes.clone();
        let store = Store::open(folder.path()).unwrap();
        let store = store.with_clock(move || Timestamp::from_second(clock.load(SeqCst) * 60).unwrap());
        Desk { store, gate, minutes, count: AtomicI64::new(0), folder }
    }

    fn pass(&self, minutes: i64) {
        self.minutes.fetch_add(minutes, SeqCst);
    }

    /// Stores an alert of rule `r` on host `h`, but for `changes`.
    fn accept(&self, changes: Value) -> String {
        let id = self.count.fetch_add(1, SeqCst).to_string();
        let mut record = json!({"id": id, "rule": "r", "entities": {"host": "h"}});
        record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let alert = serde_json::from_str(&record.to_string()).unwrap();
        self.store.accept([&NewAlert::new(alert, record["case"].as_str().map(Into::into), None).unwrap()]).unwrap();
        id
    }

    /// The alert's case, and whether it is a duplicate.
    fn send(&self, changes: Value) -> (i64, bool) {
        let id = self.accept(changes);
        self.gate.step(&self.store).unwrap();
        let stored = self.store.alert(&id).unwrap().unwrap();
        (stored.case_id.unwrap(), stored.state == AlertState::Duplicate)
    }

    /// Triages the case that is due, if one is.
    fn triage(&self) -> Option<CaseFile> {
        let run = self.store.begin_run(&self.store.claim(TRIAGE, Duration::from_secs(30)).unwrap()?).unwrap();
        let file = self.store.case_file(&run).unwrap();
        let verdict = json!({"disposition": "close", "confidence": "low", "justification": "j", "evidence": []});
        self.store.finish(&run, &Outcome::Verdict(serde_json::from_value(verdict).unwrap())).unwrap();
        Some(file)
    }

    fn close(&self, id: i64) {
        let closure =
            Closure { label: Some(Label::Benign), by: LabelledBy::Person, analyst: None, note: None, time: None };
        self.store.label(&Target::Case { id, through: i64::MAX }, &closure).unwrap();
    }
}

fn is_duplicate(mut first: Value, mut second: Value) -> bool {
    (first["case"], second["case"]) = ("c".into(), "c".into());
    let desk = Desk::new();
    desk.send(first);
    desk.send(second).1
}

#[test]
fn id_time_title_and_the_order_of_entities_make_no_difference() {
    assert!(is_duplicate(
        json!({"title": "a", "time": "2027-01-01T00:00:00Z", "entities": {"host": "H", "ip": ["1", "2"]}}),
        json!({"title": "b", "time": "2027-01-01T00:05:00Z", "entities": {"ip": ["2", "1"], "host": "h"}}),
    ));
}

#[test]
fn rule_severity_and_every_kind_of_entity_do() {
    let with = |kind: &str| json!({"entities": {"host": "h", kind: "x"}});
    for other in
        [json!({"rule": "s"}), json!({"severity": "low"}), with("user"), with("ip"), with("hash"), with("resource")]
    {
        assert!(!is_duplicate(json!({}), other.clone()), "{other}");
    }
}

#[test]
fn only_the_values_that_a_loaded_rule_reads_count() {
    let alert =
        |port, command| json!({"rule": "shell", "event": {"Image": "a.exe", "Port": port, "CommandLine": command}});
    assert!(is_duplicate(alert(1, "x"), alert(1, "y")));
    assert!(!is_duplicate(alert(1, "x"), alert(2, "x")));
}

#[test]
fn without_the_rule_what_was_done_counts() {
    let sysmon = |pid, command| json!({"event": {"EventData": {"ProcessId": pid, "CommandLine": command}}});
    let wazuh = |pid, command| json!({"event": {"id": pid, "data": {"win": {"eventdata": {"commandLine": command}}}}});
    for alert in [sysmon, wazuh] {
        assert!(is_duplicate(alert(1, "ping 10.0.0.1"), alert(2, "ping 10.0.0.1")));
        assert!(!is_duplicate(alert(1, "ping 10.0.0.1"), alert(1, "ping 10.0.0.2")));
    }
    let text = |line, id| json!({"event": {"line": line, "eventId": id}});
    assert!(is_duplicate(text("10:01 sshd[7] failed", "a"), text("10:02 sshd[81] failed", "b")));
    assert!(!is_duplicate(text("sshd failed", "a"), text("sshd accepted", "a")));
}

#[test]
fn an_alert_that_names_no_entity_has_those_of_its_event() {
    let on = |host| json!({"entities": {}, "event": {"Computer": host, "Image": "a.exe"}});
    let desk = Desk::new();
    assert_eq!([on("a"), on("b"), on("a")].map(|alert| desk.send(alert)), [(1, false), (2, false), (1, true)]);
}

#[test]
fn alerts_join_by_the_senders_case_else_by_a_telling_entity() {
    let desk = Desk::new();
    let case = |entities, rule| desk.send(json!({"entities": entities, "rule": rule})).0;
    assert_eq!(case(json!({"host": "a", "user": ["ann", "SYSTEM"], "hash": "f"}), "r"), 1);
    assert_eq!(case(json!({"host": "b", "user": "Ann"}), "s"), 1);
    assert_eq!(case(json!({"host": "b"}), "t"), 1);
    assert_eq!(case(json!({"host": "c", "hash": "f"}), "r"), 1);
    assert_eq!(case(json!({"host": "d", "user": "SYSTEM", "hash": "f"}), "s"), 2);
    assert_eq!(desk.send(json!({"case": "x", "entities": {"host": "a"}})).0, 3);
    assert_eq!(desk.send(json!({"case": "x", "entities": {"host": "z"}})).0, 3);
    assert_eq!(case(json!({"host": "a"}), "r"), 1);
}

#[test]
fn a_backlog_among_live_alerts_keeps_to_its_own_case() {
    let (desk, late) = (Desk::new(), json!({"time": "2026-01-01T00:00:00Z"}));
    assert_eq!([json!({}), late.clone(), json!({}), late].map(|alert| desk.send(alert).0), [1, 2, 1, 2]);
}

#[test]
fn a_case_ends_after_a_quiet_hour_or_a_busy_day() {
    let desk = Desk::new();
    let after = |minutes| {
        desk.pass(minutes);
        desk.send(json!({})).0
    };
    assert_eq!([0, 60, 61].map(after), [1, 1, 2]);
    assert_eq!([60; 24].map(after), [2; 24]);
    assert_eq!(after(1), 3);
}

#[test]
fn mild_news_waits_for_one_retriage_and_severe_news_does_not() {
    let desk = Desk::new();
    desk.send(json!({}));
    assert!(desk.triage().unwrap().earlier_verdict.is_none());
    for rule in ["s", "t", "r"] {
        desk.pass(3);
        desk.send(json!({"rule": rule}));
        assert!(desk.triage().is_none());
    }
    desk.pass(1);
    let file = desk.triage().unwrap();
    assert_eq!((file.new_alerts.len(), file.duplicates, file.earlier_verdict.is_some()), (2, 1, true));

    desk.send(json!({"rule": "u"}));
    desk.send(json!({"severity": "high"}));
    assert_eq!(desk.triage().unwrap().new_alerts.len(), 2);
    desk.send(json!({"severity": "high"}));
    desk.pass(60);
    assert!(desk.triage().is_none());
}

#[test]
fn coverage_ends_with_age_a_burst_or_a_closure() {
    let desk = Desk::new();
    let after = |minutes| {
        desk.pass(minutes);
        desk.send(json!({"case": "c"})).1
    };
    assert_eq!([0, 23 * 60, 60].map(after), [false, true, false]);
    assert_eq!([0; 6].map(after), [true, true, true, true, false, true]);
    assert_eq!([10; 6].map(after), [true; 6]);
    desk.close(1);
    assert!(!after(0));
    assert_eq!(desk.store.case(1).unwrap().closed, None);
}

#[test]
fn a_closed_case_attracts_nothing() {
    let desk = Desk::new();
    desk.close(desk.send(json!({})).0);
    assert_eq!(desk.send(json!({})), (2, false));
}

#[test]
fn the_title_is_that_of_the_first_most_severe_alert() {
    let desk = Desk::new();
    for (title, severity) in [("Scan", "low"), ("Dump\n", "high"), ("Later", "high")] {
        desk.send(json!({"title": title, "severity": severity}));
    }
    assert_eq!(desk.store.case(1).unwrap().title, "Dump\\n on h");
}

#[test]
fn gates_that_run_at_once_place_each_alert_once() {
    let desk = Desk::new();
    std::thread::scope(|scope| {
        for thread in 0..3 {
            let desk = &desk;
            scope.spawn(move || {
                let own = Store::open(desk.folder.path()).unwrap();
                for alert in 0..10 {
                    desk.accept(json!({"rule": format!("{thread} {alert}")}));
                    desk.gate.step(&own).unwrap();
                }
            });
        }
    });
    assert_eq!(Vec::from_iter(desk.store.cases(i64::MAX, 10).unwrap().iter().map(|case| case.alerts)), [30]);
    assert_eq!(desk.triage().unwrap().new_alerts.len(), 30);
}

/// Rounds of alerts on a few hosts and users, with some cases triaged and closed in between. Returns what is stored.
fn place_rounds(desk: &Desk, one_by_one: bool) -> Vec<Value> {
    let mut draws = fastrand::Rng::with_seed(11);
    for round in 1..=4 {
        for _ in 0..60 {
            let entities = json!({"host": format!("h{}", draws.u8(..12)), "user": format!("u{}", draws.u8(..60))});
            let (severity, case) =
                (draws.choice(["low", "low", "high"]), draws.choice([None, None, Some("c"), Some("d")]));
            desk.accept(if draws.bool() {
                json!({"entities": entities, "severity": severity})
            } else {
                json!({"case": case})
            });
            if one_by_one {
                desk.gate.step(&desk.store).unwrap();
            }
        }
        assert!(desk.gate.step(&desk.store).unwrap().is_none_or(|step| step.faults.is_empty()));
        while desk.triage().is_some() {}
        desk.close(round);
        desk.pass(draws.i64(0..90));
    }
    let alerts = desk.store.each_alert(AlertFilter::All).map(Result::unwrap);
    let cases =
        desk.store.cases(i64::MAX, 1_000).unwrap().into_iter().map(|case| json!(Case { outcome: None, ..case }));
    alerts.map(|one| json!([one.state, one.case_id])).chain(cases).collect()
}

#[test]
fn a_batch_is_placed_as_its_alerts_would_be_one_by_one() {
    assert_eq!(place_rounds(&Desk::new(), false), place_rounds(&Desk::new(), true));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn postgres_places_a_batch_as_sqlite_does() {
    let (desk, url) = (Desk::new(), std::env::var("SQUELCH_TEST_POSTGRES_URL").unwrap());
    let (schema, clock) = (format!("gate{}", fastrand::u64(..)), desk.store.clone());
    postgres::Client::connect(&url, postgres::NoTls)
        .unwrap()
        .batch_execute(&format!("CREATE SCHEMA {schema}"))
        .unwrap();
    let store =
        Store::connect(&format!("{url}?options=-csearch_path%3D{schema}")).unwrap().with_clock(move || clock.now());
    assert_eq!(place_rounds(&Desk { store, ..desk }, false), place_rounds(&Desk::new(), true));
}

#[test]
fn when_the_gate_fails_the_alert_is_triaged_anyway() {
    let desk = Desk::new();
    desk.send(json!({}));
    desk.triage();
    let database = rusqlite::Connection::open(desk.folder.path().join(squelch_store::DATABASE_FILE)).unwrap();
    database.execute_batch("DROP TABLE coverage").unwrap();
    let id = desk.accept(json!({}));
    assert_eq!(desk.gate.step(&desk.store).unwrap().unwrap().faults.len(), 1);
    assert_eq!(desk.triage().unwrap().new_alerts[0].id, Some(id));
}
