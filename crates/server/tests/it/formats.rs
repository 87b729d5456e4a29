use serde_json::{Value, json};

use crate::running::*;

/// Sends `payload` twice, and compares the stored alert, but for its event, with `expected`.
fn check(server: &Running, payload: Value, expected: Value) {
    let id = server.send(&payload)["ids"][0].as_str().unwrap().to_owned();
    assert_eq!(server.send(&payload)["redelivered"], 1);
    let mut stored = server.stored(&id);
    stored["alert"]["case"] = stored["sender_case"].take();
    assert!(stored["alert"]["event"].is_object());
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&stored["alert"][key], value, "{key} of {payload}");
    }
}

#[test]
fn each_senders_payload_is_recognised() {
    let server = Running::start("");
    let time = "2026-03-01T09:30:00Z";
    check(
        &server,
        json!({"_index": "i", "_source": {"id": "1.2", "timestamp": "2026-03-01T10:30:00.000+0100", "manager": {"name": "m"},
            "rule": {"id": "5710", "level": 12, "description": "Bad login"}, "agent": {"name": "web"}, "data": {"srcip": "192.0.2.1"}}}),
        json!({"id": "wazuh:m:1.2", "time": time, "rule": "5710", "title": "Bad login", "severity": "high",
            "entities": {"host": "web", "ip": "192.0.2.1"}}),
    );
    check(
        &server,
        json!({"timestamp": time, "event_type": "alert", "src_ip": "192.0.2.1", "dest_ip": "192.0.2.2",
            "alert": {"signature_id": 9, "signature": "Scan", "severity": 1}}),
        json!({"rule": "9", "title": "Scan", "severity": "high", "entities": {"ip": ["192.0.2.1", "192.0.2.2"]}}),
    );
    for user in ["first row", "second row"] {
        check(
            &server,
            json!({"sid": "s", "search_name": "Odd shell", "result": {"_time": "1772357400", "dest": "web", "host": "relay", "user": user}}),
            json!({"time": time, "rule": "Odd shell", "entities": {"host": "web", "user": user}}),
        );
    }
    check(&server, json!({"sid": "s", "search_name": null, "app": "search", "result": {}}), json!({"rule": "search"}));
    check(
        &server,
        json!({"@timestamp": time, "kibana.alert.uuid": "u", "kibana.alert.rule.name": "Odd shell", "host": {"name": "web"},
            "kibana": {"alert.severity": "critical", "alert": {"rule": {"rule_id": "r-1"}}}, "rule": {"name": "firewall"}}),
        json!({"id": "elastic:u", "rule": "r-1", "title": "Odd shell", "severity": "critical", "entities": {"host": "web"}}),
    );
    check(
        &server,
        json!({"composite_id": "c", "aggregate_id": "g", "name": "Dump", "severity": 70, "device": {"hostname": "web"}, "sha256": "ab"}),
        json!({"id": "falcon:c", "case": "falcon:g", "rule": "Dump", "severity": "high", "entities": {"host": "web", "hash": "ab"}}),
    );
    check(
        &server,
        json!({"metadata": {"eventType": "EppDetectionSummaryEvent", "eventCreationTime": 1772357400000u64},
            "event": {"Name": "Dump", "SeverityName": "Low", "Hostname": "web", "FalconHostLink": "l"}}),
        json!({"time": time, "rule": "Dump", "severity": "low", "entities": {"host": "web"}}),
    );
    check(
        &server,
        json!({"_type": "Alert", "_id": "~1", "title": "Odd shell", "severity": 3, "date": 1772357400000u64, "caseId": "~9",
            "tags": ["rule:r-1"], "observables": [{"dataType": "hostname", "data": "web"}, {"dataType": "url", "data": "u"}]}),
        json!({"id": "thehive:~1", "case": "thehive:~9", "time": time, "rule": "r-1", "severity": "high", "entities": {"host": "web"}}),
    );
}

#[test]
fn any_other_json_goes_through_a_mapping() {
    let server = Running::start(
        "[formats.scanner]\nwhen = ['finding']\nid = ['finding.uid']\nrule = ['finding.check']\nseverity = ['score']\n\
         levels = { low = 0, critical = 9 }\nentities.resource = ['assets.arn']",
    );
    check(
        &server,
        json!({"finding": {"uid": 4, "check": "Open bucket"}, "rule": "its own", "score": 9.5, "assets": [{"arn": "a"}, {"arn": "b"}]}),
        json!({"id": "scanner:4", "rule": "Open bucket", "severity": "critical", "entities": {"resource": ["a", "b"]}}),
    );
    assert_eq!(server.send(json!({"id": "plain", "rule": "r"}))["ids"], json!(["plain"]));
    let error = |format| server.call("POST", &format!("{ALERTS}?format={format}"), INGEST, "{}").1["error"].to_string();
    assert!(error("scanner").contains("`finding.check` is missing"));
    assert!(error("scaner").contains("not one of record, thehive, scanner, elastic"));
}
