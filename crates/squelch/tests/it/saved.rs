//! Files as people save, paste and export them.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::{AGENT, fires, lsass_rule, noisy_folder, opens_lsass};

const TUNE: &str = "tune --rules rules --alerts alerts.ndjson --write --with-tests";

fn exported(folder: &Folder) -> Value {
    folder.run("export alerts --format json").json()
}

#[test]
fn a_rule_and_its_cases_may_break_lines_with_cr() {
    let (usual, old_mac) = (noisy_folder(), noisy_folder());
    old_mac.write("rules/a.yml", lsass_rule("a").replace('\n', "\r"));
    old_mac.write("squelch.toml", "# Ours\r[gate]\rburst = 5\r");
    assert_eq!([usual.run(TUNE).code, old_mac.run(TUNE).code], [0, 0]);
    assert!(!fires(&old_mac, &opens_lsass(AGENT)));
    assert_eq!(old_mac.read("rules/a.yml"), usual.read("rules/a.yml").replace('\n', "\r"));
    old_mac.write("rules/a.cases.ndjson", usual.read("rules/a.cases.ndjson").replace('\n', "\r"));
    assert_eq!(old_mac.run("test rules").out, usual.run("test rules").out);
}

#[test]
fn a_condition_that_is_an_alias_is_spelled_out_and_its_anchor_is_left_alone() {
    for (anchor, written, edited) in [
        ("selection", "*usual", "'selection and not 1 of filter_*'"),
        ("selection", "[*usual]", "['selection and not 1 of filter_*']"),
        ("[selection or selection]", "*usual", "['(selection or selection) and not 1 of filter_*']"),
    ] {
        let (folder, head) = (noisy_folder(), format!("shared: &usual {anchor}\n"));
        folder.write(
            "rules/a.yml",
            head.clone() + &lsass_rule("a").replace("condition: selection", &format!("condition: {written}")),
        );
        folder.run(TUNE);
        let text = folder.read("rules/a.yml");
        assert!(text.starts_with(&head) && text.contains(&format!("condition: {edited}\n")), "{text}");
        assert!(!fires(&folder, &opens_lsass(AGENT)) && fires(&folder, &opens_lsass(r"C:\Users\Public\dump.exe")));
    }
}

#[test]
fn what_pasting_does_to_a_rule_is_named() {
    let (folder, rule) = (Folder::new(), lsass_rule("a"));
    for (text, cause) in [
        (rule.replace(r"'\lsass.exe'", r"‘\lsass.exe’"), "curly quotes"),
        (rule.replace(r"'\lsass.exe'", "lsass.exe\u{a0}"), "no-break space"),
        (rule.replace("    condition", "    \u{a0}\u{a0}\u{a0}\u{a0}User: a\n    condition"), "no-break space"),
        (rule.replace("id: ", "id:\u{a0}"), "no-break space"),
        (rule.replace("    ", "\t"), "indent with spaces"),
        (format!("```yaml\n{rule}```\n"), "Markdown fence"),
    ] {
        folder.write("a.yml", &text);
        let lint = folder.run("lint a.yml");
        assert!(lint.code == 1 && lint.out.contains(cause), "{text}{}", lint.out);
    }
    folder.write("squelch.toml", "[logs]\ndate_order = “day_first”\n");
    assert!(folder.run("lint a.yml").messages.contains("curly quotes"));
}

#[test]
fn a_web_log_may_break_lines_with_cr_or_be_coloured_or_be_a_json_list() {
    let folder = Folder::new();
    let request = |second: u8| json!({"time": format!("2026-03-25T10:00:0{second}Z"), "remote_addr": "203.0.113.9", "uri": "/.env", "status": 404});
    let list = json!([request(1), request(2), request(3)]);
    let lines = String::from_iter((1..=3).map(|second| format!("{}\n", request(second))));
    let hours = |log: String| {
        folder.write("access.log", log);
        folder.run("traffic scan access.log --format json").json()["hours"].take()
    };
    let usual = hours(lines.clone());
    assert_eq!((&usual[0]["requests"], &usual[0]["client_errors"]), (&json!(3), &json!(3)));
    for log in [
        lines.replace('\n', "\r"),
        lines.replace("404", "404.0,\"took\":NaN"),
        lines.replace('{', "\x1b[36mweb-1  | \x1b[0m{"),
        list.to_string(),
        format!("{list:#}"),
    ] {
        assert_eq!(hours(log.clone()), usual, "{log}");
    }
}

#[test]
fn thehives_payloads_are_read_from_files() {
    let alert = |id: &str| {
        json!({"_id": id, "_type": "Alert", "title": "Odd shell", "severity": 3, "date": 1_772_357_400_000_i64,
            "tags": ["rule:a"], "observables": [{"dataType": "hostname", "data": "ws-1"}]})
    };
    let closed = |id, edited: i64| {
        let closure = json!({"stage": "Closed", "status": "FalsePositive", "summary": "Backup",
            "closedDate": 1_000, "_updatedAt": edited, "_updatedBy": "analyst@example.com"});
        let mut alert = alert(id);
        alert.as_object_mut().unwrap().extend(closure.as_object().unwrap().clone());
        alert
    };
    let notice = |kind: &str| json!({"objectType": kind, "action": "create", "object": alert("~1")});
    let folder = Folder::new();
    folder.write_lines("hive.ndjson", &[notice("Alert"), closed("~2", 1_000), closed("~3", 900_000), notice("Task")]);
    assert!(
        folder.run("import hive.ndjson").messages.contains("hive.ndjson:4: this notice from TheHive holds no alert")
    );
    let facts = |alert: &Value| json!(["id", "rule", "severity", "label", "labelled_by"].map(|key| &alert[key]));
    let stored = exported(&folder);
    assert_eq!(
        Value::from_iter(stored.as_array().unwrap().iter().map(facts)),
        json!([
            ["thehive:~1", "a", "high", null, null],
            ["thehive:~2", "a", "high", "false_positive", "person"],
            ["thehive:~3", "a", "high", "false_positive", "automation"],
        ])
    );
    assert_eq!((&stored[1]["entities"]["host"], stored[1]["event"].get("status")), (&json!("ws-1"), None));
    folder.write("one.json", notice("Alert").to_string());
    assert!(folder.run("triage one.json").messages.contains("triage needs a model"));
}

#[test]
fn a_severity_that_is_not_known_earns_a_warning() {
    let folder = Folder::new();
    folder.write("a.csv", "id,rule,severity\n1,a,3 - High\n2,a,P1\n");
    let import = folder.run("import a.csv");
    assert!(import.code == 0 && import.messages.contains("such as `P1` count as medium"), "{}", import.messages);
    assert_eq!(exported(&folder)[0]["severity"], "high");
}

#[test]
fn a_replay_counts_an_alert_once_and_keeps_its_worst_label() {
    let alert =
        |id: Option<&str>, rule, label| json!({"id": id, "rule": rule, "time": "2026-03-01T10:00:00Z", "label": label});
    let folder = Folder::new();
    let (one, other) = (alert(Some("1"), "a", "benign"), alert(Some("1"), "b", "benign"));
    let nameless = alert(None, "a", "benign");
    folder.write("a.json", json!([one, other, nameless, nameless, alert(Some("1"), "a", "tp"), one]).to_string());
    let replay = folder.run("replay a.json --decisions out.ndjson");
    assert!(replay.out.contains("of 3 benign alerts, and 0 of 1 attack"), "{}", replay.out);
    assert!(replay.messages.contains("left out 2 records"), "{}", replay.messages);
    assert_eq!(folder.read("out.ndjson").lines().count(), 4);
}
