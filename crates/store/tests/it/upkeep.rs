use serde_json::json;
use squelch_records::{Label, LabelledBy};
use squelch_store::{AlertFilter, Scope, Store, TRIAGE, Target};

use crate::fixture::*;

on_both_databases!(
    retention_keeps_evidence_and_what_is_recent,
    retention_goes_on_where_it_was_stopped,
    a_token_works_until_it_is_revoked,
    a_database_from_a_newer_release_is_refused,
    a_mark_is_replaced,
);

fn retention_keeps_evidence_and_what_is_recent(store: &Fixture) {
    let old = store.park(plain("old"), None);
    for (id, label, by) in [
        ("by person", Label::Benign, LabelledBy::Person),
        ("by agent", Label::Benign, LabelledBy::Agent),
        ("attack", Label::TruePositive, LabelledBy::Automation),
    ] {
        store.park(plain(id), Some(old));
        store.label(&Target::Alert(id.into()), &closure(label, by)).unwrap();
    }
    let run = store.begin_run(&store.take().unwrap()).unwrap();
    store.append(&run, &"entry").unwrap();
    store.finish(&run, &verdict("v")).unwrap();
    store.add(plain("not yet gated"));
    store.pass(DAY);
    let recent = store.park(plain("recent"), None);
    store.forget(store.now(), || true).unwrap();

    let kept = store.each_alert(AlertFilter::All).map(|one| one.unwrap().alert.id.unwrap());
    assert_eq!(Vec::from_iter(kept), ["by person", "attack", "not yet gated", "recent"]);
    assert_eq!(Vec::from_iter(store.cases(i64::MAX, 10).unwrap().iter().map(|case| case.id)), [recent]);
    assert!(store.transcript::<String>(run.id).unwrap().is_empty() && store.outcomes(old).unwrap().is_empty());
}

fn retention_goes_on_where_it_was_stopped(store: &Fixture) {
    store.accept(&Vec::from_iter((0..4_100).map(|id| new_alert(plain(&id.to_string())).into_history()))).unwrap();
    store.pass(DAY);
    store.forget(store.now(), || false).unwrap();
    assert_eq!(store.each_alert(AlertFilter::All).count(), 2_100);
    store.forget(store.now(), || true).unwrap();
    assert_eq!(store.each_alert(AlertFilter::All).count(), 0);
}

fn a_token_works_until_it_is_revoked(store: &Fixture) {
    let secret = store.create_token("soar", &[Scope::Ingest, Scope::Label]).unwrap();
    assert!(store.create_token("soar", &[Scope::Read]).is_err());
    let found = store.live_tokens([&secret[1..], &secret]).unwrap().into_iter().map(|token| Some(token?.scopes));
    assert_eq!(Vec::from_iter(found), [None, Some(vec![Scope::Ingest, Scope::Label])]);
    store.another().unwrap().revoke_token("soar").unwrap();
    assert!(store.live_tokens([&*secret]).unwrap()[0].is_none());
    assert_ne!(store.create_token("soar", &[Scope::Read]).unwrap(), secret);
}

fn a_database_from_a_newer_release_is_refused(store: &Fixture) {
    store.tamper("INSERT INTO migrations VALUES (1000)");
    assert!(store.another().err().unwrap().to_string().contains("newer release"));
}

fn a_mark_is_replaced(store: &Fixture) {
    assert_eq!(store.mark("m").unwrap(), None);
    ["1", "2"].iter().for_each(|value| store.set_mark("m", value).unwrap());
    assert_eq!(store.mark("m").unwrap().as_deref(), Some("2"));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn postgres_connections_come_back_after_the_server_drops_them() {
    let store = Fixture::postgres();
    store.add(plain("a"));
    assert_eq!(store.backlog().unwrap(), 1);
    store.tamper(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
         WHERE application_name = current_schema() AND pid <> pg_backend_pid()",
    );
    store.add(plain("b"));
    assert_eq!(store.backlog().unwrap(), 2);
}

#[test]
#[ignore = "needs scripts/test-services"]
fn postgres_compiles_no_query() {
    let store = Fixture::postgres();
    store.tamper("ALTER TABLE alerts ADD CHECK (current_setting('jit') = 'off')");
    store.add(plain("a"));
    assert_eq!(store.backlog().unwrap(), 1);
}

#[test]
fn a_store_of_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let schema = include_str!("../../migrations/1.sql").replace("SERIAL_KEY", "ROW_KEY AUTOINCREMENT");
    let rows = r#"CREATE TABLE migrations (version BIGINT NOT NULL PRIMARY KEY); INSERT INTO migrations VALUES (1);
        INSERT INTO alerts (id, rule, severity, time, received, state, case_id, label, labelled_by, labelled_at)
            VALUES ('a', 'r', 2, 5, 5, 'triaged', 1, 'benign', 'person', 6);
        INSERT INTO records VALUES (1, '{"rule": "r", "entities": {"host": "db"}}');
        INSERT INTO cases (title, rule, severity, lead_alert, alerts, first_time, updated) VALUES ('t', 'r', 2, 1, 1, 5, 5);"#;
    let old = rusqlite::Connection::open(folder.path().join(squelch_store::DATABASE_FILE)).unwrap();
    old.execute_batch(&(schema.replace("ROW_KEY", "INTEGER PRIMARY KEY") + rows)).unwrap();
    drop(old);

    let store = Store::open(folder.path()).unwrap();
    let alert = store.alert("a").unwrap().unwrap().alert;
    let kept = json!([alert.label, alert.labelled_by, alert.entities, store.case(1).unwrap().title]);
    assert_eq!(kept, json!(["benign", "person", {"host": "db"}, "t"]));
}

#[test]
fn a_store_of_version_2_opens_whole_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let file = rusqlite::Connection::open(folder.path().join(squelch_store::DATABASE_FILE)).unwrap();
    file.execute_batch(include_str!("version-2.sql")).unwrap();

    let store = Store::open(folder.path()).unwrap();
    let alerts = store.each_alert(AlertFilter::All).map(Result::unwrap);
    let alerts =
        alerts.map(|one| json!([one.alert.id, one.case_id, one.alert.label, one.alert.note, one.alert.entities]));
    assert_eq!(
        Vec::from_iter(alerts),
        [
            json!(["a", 1, "benign", "Nightly", {"host": "db"}]),
            json!(["b", 1, "benign", "Nightly", {"host": "db"}]),
            json!(["c", 2, "true_positive", null, {"host": "web"}]),
            json!(["d", 3, null, null, {"host": "mail"}]),
        ]
    );
    let cases =
        Vec::from_iter(store.cases(i64::MAX, 10).unwrap().iter().map(|case| (case.alerts, case.closed.is_some())));
    assert_eq!(cases, [(1, false), (1, true), (2, true)]);
    assert_eq!(store.group(|cases| cases.case_of_sender("INC-1")).unwrap(), Some(2));
    assert!(store.claim(TRIAGE, TERM).unwrap().is_some(), "the open case is still queued");
    let receipts = store.accept(&[new_alert(plain("a")), new_alert(plain("e"))]).unwrap();
    assert_eq!(Vec::from_iter(receipts.iter().map(|receipt| receipt.is_new)), [false, true]);
    assert_eq!(file.query_row("SELECT MAX(version) FROM migrations", [], |row| row.get(0)), Ok(3));
}

#[test]
fn a_faulty_database_url_is_not_quoted() {
    let error = Store::connect("postgres://user:hunter2@localhost:port/db").err().unwrap().to_string();
    assert!(error.contains("not valid") && !error.contains("hunter2"), "{error}");
}
