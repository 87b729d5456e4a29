use serde_json::json;
use squelch_store::Scope;

use crate::running::*;

#[test]
fn an_object_a_list_or_lines_are_stored_once() {
    let server = Running::start("");
    let receipt = server.send("\u{feff}{\n \"id\": \"a\", \"rule\": \"r\",\n \"event\": {\n  \"x\": \"a  b\"\n }\n}");
    assert_eq!((&receipt["accepted"], &receipt["ids"]), (&json!(1), &json!(["a"])));
    assert_eq!(server.store.alert("a").unwrap().unwrap().alert.event.unwrap().get(), r#"{"x": "a  b"}"#);
    let receipt = server.send(json!([{"id": "a", "rule": "r"}, {"id": 2, "rule": "r"}]));
    assert_eq!((&receipt["accepted"], &receipt["redelivered"]), (&json!(1), &json!(1)));
    assert_eq!(server.send("{\"rule\":\"s\"}\n{\"rule\":\"t\",\"event\":{\"x\":\"\\ud800\"}}\n")["accepted"], 2);
}

#[test]
fn a_bad_request_names_its_field_and_stores_nothing() {
    let server = Running::start("");
    for (body, named) in [
        (r#"{"title": "t"}"#, "`rule` is missing"),
        (r#"{"rule": " "}"#, "`rule` is missing"),
        (r#"{"rule": ["r"]}"#, "`rule` must be text"),
        (r#"{"rule": {}}"#, "`rule` must be text"),
        (r#"{"rule": "r", "time": "soon"}"#, "`time`"),
        (r#"{"rule": "r", "severity": "urgent"}"#, "`severity`"),
        (r#"{"rule": "r", "label": "fine"}"#, "`label`"),
        (r#"{"rule": "r", "label": "benign", "labelled_by": "me"}"#, "`labelled_by`"),
        (r#"{"rule": "r", "event": "text"}"#, "`event` must be an object"),
        (r#"{"rule": "r", "events": [1]}"#, "`events`"),
        (r#"{"rule": "r", "entities": {"hots": "h"}}"#, "`entities.hots`"),
        (r#"{"rule": "r", "entities": {"host": {}}}"#, "`entities.host`"),
        (r#"[{"rule": "r"}, {"rule": "r", "id": true}]"#, "alert 2: `id`"),
        (r#"[{"rule": "r"}, 7]"#, "alert 2: an alert must be a JSON object"),
        (r#"{"rule": "r"} x"#, "not JSON"),
        ("", "empty"),
    ] {
        let (status, problem) = server.call("POST", ALERTS, INGEST, body);
        assert!(status == 400 && problem["error"].as_str().unwrap().contains(named), "{body}: {status} {problem}");
    }
    let huge = json!({"rule": "r", "note": "x".repeat(1 << 20)});
    assert_eq!(server.call("POST", ALERTS, INGEST, huge).0, 413);
    assert_eq!(server.call("POST", ALERTS, INGEST, "{}".repeat(10_001)).0, 413);
    assert_eq!(server.store.each_alert(squelch_store::AlertFilter::All).count(), 0);
}

#[test]
fn requests_that_share_a_commit_get_their_own_receipts() {
    let server = Running::start("");
    std::thread::scope(|scope| {
        for thread in 1..=8 {
            let server = &server;
            scope.spawn(move || {
                for round in 0..10 {
                    let ids = Vec::from_iter((0..thread).map(|alert| format!("{thread}-{round}-{alert}")));
                    let alerts = Vec::from_iter(ids.iter().map(|id| json!({"id": id, "rule": "r"})));
                    assert_eq!(server.send(json!(alerts))["ids"], json!(ids));
                }
            });
        }
    });
}

#[test]
fn with_no_model_alerts_are_grouped_and_counted() {
    let server = Running::start("");
    server.send(json!(["a", "b/c"].map(|id| json!({"id": id, "rule": "Odd shell", "entities": {"host": "ws-1"}}))));
    let token = server.token(&[Scope::Read]);
    let get = |path: &str| server.call("GET", path, &token, "").1;
    let metrics =
        eventually(|| get("/metrics").as_str().filter(|text| text.contains("duplicates_total 1")).map(str::to_owned));
    assert!(
        metrics.contains("squelch_alerts_accepted_total 2\n")
            && metrics.contains("{lane=\"triage\",state=\"queued\"} 1\n")
    );
    assert_eq!(get("/api/v1/cases")[0]["title"], "Odd shell on ws-1");
    assert_eq!(get("/api/v1/alerts/b%2Fc")["state"], "duplicate");
    assert_eq!(get("/api/v1/alerts?case=1&after=1")[0]["alert"]["id"], "b/c");
    assert_eq!(server.call("GET", "/api/v1/cases/2", &token, "").0, 404);
}
