use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::folder::{Folder, sysmon};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write_rule("rules/fires", "process_creation", "{Image|endswith: whoami.exe}", "t1033");
    folder.write_rule("rules/quiet", "process_creation", "{Image|endswith: evil.exe, User: ann}", "t1059.001");
    folder.write_rule("rules/no_field", "process_creation", "{CommandLine|contains: -enc}", "t1059.001");
    folder.write_rule("rules/no_source", "dns_query", "{QueryName: evil.example}", "t1071");
    folder.write_lines(
        "log.ndjson",
        &[sysmon(1, json!({"Image": "whoami.exe", "User": "bob"})), sysmon(1, json!({"Image": "a.exe"}))],
    );
    folder
}

#[test]
fn a_rule_without_its_data_is_blind_and_not_quiet() {
    let folder = folder();
    let run = folder.run("coverage -r rules log.ndjson --navigator layer.json");
    assert_eq!(run.code, 0);
    assert_snapshot!(run.out, @r"
    Technique  Firing  Quiet  Blind  Unknown
    T1033           1      0      0        0
    T1059.001       0      1      1        0
    T1071           0      0      1        0

    4 rules: 1 firing, 1 quiet, 2 blind, 0 unknown
          1 blind: its control found nothing in windows/dns_query
          1 blind: no windows/process_creation event has CommandLine
    ");
    assert_snapshot!(folder.run("coverage -r rules log.ndjson --by-rule").out, @r"
    Status  Rule       Because
    firing  fires      it found 1
    blind   no_field   no windows/process_creation event has CommandLine
    blind   no_source  its control found nothing in windows/dns_query
    quiet   quiet      its control found 2

    4 rules: 1 firing, 1 quiet, 2 blind, 0 unknown
    ");
    assert_snapshot!(folder.read("layer.json").parse::<Value>().unwrap()["techniques"], @r##"[{"techniqueID":"T1033","score":1,"color":"#2e9e5b","comment":"1 firing"},{"techniqueID":"T1059.001","score":1,"color":"#8ec8f0","comment":"1 quiet, 1 blind"},{"techniqueID":"T1071","score":0,"color":"#e8605a","comment":"1 blind"}]"##);
}

#[test]
fn a_window_leaves_other_events_out() {
    let blind = |until| {
        folder().run(&format!("coverage -r rules log.ndjson --format json --days 1 --until {until}")).json()["total"]["blind"].take()
    };
    assert_eq!([blind("2026-03-02"), blind("2026-03-03")], [2, 4]);
}

#[test]
fn an_unreadable_record_leaves_every_rule_unknown_unless_it_is_skipped() {
    let folder = folder();
    folder.write("log.ndjson", folder.read("log.ndjson") + "{\"cut\n");
    for (flag, unknown) in [("", 4), (" --skip-unreadable", 0)] {
        let run = folder.run(&format!("coverage -r rules log.ndjson --format json{flag}"));
        assert_eq!((run.code, &run.json()["total"]["unknown"]), (1, &json!(unknown)));
        assert!(run.messages.contains("log.ndjson:3"));
    }
}

#[test]
fn a_supplied_control_is_used_only_if_it_is_part_of_its_rule() {
    let folder = folder();
    let run = |selection| {
        folder.write_rule("controls/quiet", "process_creation", selection, "t1");
        folder.run("coverage -r rules/quiet.yml --controls controls log.ndjson --format json")
    };
    assert_eq!(run("{User: ann}").json()["rules"][0]["status"], "blind");
    let refused = run("{User: bob}");
    assert_eq!(refused.code, 2);
    assert_snapshot!(refused.messages, @"error: controls/quiet.yml:1: the control is refused: the rule does not have the clause `User: 'bob'`");
}
