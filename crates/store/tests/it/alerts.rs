use std::collections::BTreeSet;

use serde_json::json;
use squelch_records::{Label, LabelledBy};
use squelch_store::{AlertFilter, NewAlert, Store, Target};

use crate::fixture::*;

on_both_databases!(
    an_alert_comes_back_as_it_went_in,
    a_redelivery_adds_nothing,
    an_id_that_another_rule_has_taken_loses_nothing,
    a_batch_stores_what_its_alerts_would_one_by_one,
    a_failed_batch_stores_none_of_its_alerts,
    evidence_is_recent_closures_by_people_and_every_attack,
    similar_cases_are_decided_and_most_alike_first,
);

fn an_alert_comes_back_as_it_went_in(store: &Fixture) {
    let record = json!({"id": "a'1", "time": "2026-03-01T09:30:00.123456Z", "rule": "r\0?1", "title": "é", "severity": "high",
        "entities": {"host": "h", "user": ["u", "v"]}, "source": {"file": "f", "record": 7}, "event": {"z": "\0", "a": [1.5]},
        "label": "benign", "labelled_by": "person", "note": "backup"});
    store.add(record.clone());
    assert_eq!(json!(store.another().unwrap().alert("a'1").unwrap().unwrap().alert), record);
    assert!(!store.add(record).is_new);
}

fn a_redelivery_adds_nothing(store: &Fixture) {
    let nameless = |host| json!({"rule": "r", "entities": {"host": host}});
    let batch = [plain("a"), plain("a"), nameless("x"), nameless("y"), nameless("x")].map(new_alert);
    let is_new = || store.accept(&batch).unwrap().iter().map(|receipt| receipt.is_new).collect::<Vec<_>>();
    assert_eq!(is_new(), [true, false, true, true, false]);
    assert_eq!(is_new(), [false; 5]);
    assert_eq!(store.backlog().unwrap(), 3);
}

fn an_id_that_another_rule_has_taken_loses_nothing(store: &Fixture) {
    store.add(plain("1"));
    let other = store.add(json!({"id": "1", "rule": "other"}));
    assert!(other.is_new && other.id.starts_with("1~"));
    assert!(!store.add(json!({"id": "1", "rule": "other"})).is_new);
}

fn a_batch_stores_what_its_alerts_would_one_by_one(store: &Fixture) {
    let (mut draws, now) = (fastrand::Rng::with_seed(11), store.now());
    let alerts = Vec::from_iter((0..1_500).map(|title| {
        let (label, by) = (draws.choice(["benign", "true_positive"]), draws.choice(["person", "automation"]));
        let (id, rule) = (format!("\0{}", draws.u32(..1_200)), draws.choice(["r", "r", "other"]));
        let label = label.filter(|_| draws.u8(..4) == 0);
        new_alert(json!({"id": id, "rule": rule, "title": title.to_string(), "label": label, "labelled_by": by}))
    }));
    let single = Store::in_memory().unwrap().with_clock(move || now);
    assert_eq!(
        store.accept(&alerts).unwrap(),
        Vec::from_iter(alerts.iter().flat_map(|one| single.accept([one]).unwrap()))
    );
    let held = |store: &Store| {
        let all = store.each_alert(AlertFilter::All).map(Result::unwrap);
        let all = BTreeSet::from_iter(all.map(|one| json!([one.alert, one.state, one.labelled_at]).to_string()));
        (all, store.last_review().unwrap(), store.totals_by_day(1).unwrap())
    };
    assert_eq!(held(store), held(&single));
}

fn a_failed_batch_stores_none_of_its_alerts(store: &Fixture) {
    store.tamper("CREATE UNIQUE INDEX one_alert_a_rule ON alerts (rule)");
    assert!(store.accept(&[plain("a"), plain("b")].map(new_alert)).is_err());
    assert_eq!(store.backlog().unwrap(), 0);
    assert!(store.add(plain("a")).is_new);
}

fn evidence_is_recent_closures_by_people_and_every_attack(store: &Fixture) {
    let add = |id, label, by| store.add(json!({"id": id, "rule": "r", "label": label, "labelled_by": by}));
    add("old", "benign", "person");
    add("old attack", "true_positive", "automation");
    store.pass(DAY);
    add("recent", "false_positive", "person");
    add("agent", "false_positive", "agent");
    store.add(plain("open"));
    let evidence = store.each_alert(AlertFilter::Evidence(store.now())).map(|one| one.unwrap().alert.id.unwrap());
    assert_eq!(evidence.collect::<Vec<_>>(), ["old attack", "recent"]);
}

fn similar_cases_are_decided_and_most_alike_first(store: &Fixture) {
    let on = |id, rule, host| json!({"id": id, "rule": rule, "entities": {"host": host}});
    store.park(on("same host", "other", "H"), None);
    store.finish(&store.begin_run(&store.take().unwrap()).unwrap(), &verdict("odd")).unwrap();
    store.park(on("undecided", "r", "h"), None);
    let own = store.park(on("own", "r", "h"), None);
    for record in [on("same rule", "r", "x"), on("both", "r", "h"), on("neither", "other", "x")] {
        store.add(record);
    }
    for id in ["own", "same rule", "both", "neither"] {
        store.label(&Target::Alert(id.into()), &closure(Label::Benign, LabelledBy::Person)).unwrap();
    }
    store.park(on("new", "r", "h"), Some(own));
    let found = store.similar(&alert(&on("new", "r", "h")), 10).unwrap();
    assert_eq!(
        found.iter().map(|past| past.alert.id.as_deref().unwrap()).collect::<Vec<_>>(),
        ["both", "same rule", "same host"]
    );
    assert_eq!(found[2].verdict.as_ref().unwrap().justification, "odd");
}

#[test]
fn a_key_too_long_to_index_is_refused_by_name() {
    let error = NewAlert::new(alert(&plain(&"x".repeat(1025))), None, None).unwrap_err();
    assert_eq!(error, "`id` is longer than 1024 bytes");
}
