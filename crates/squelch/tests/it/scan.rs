use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::folder::{Folder, sysmon};
use crate::support::{AGENT, lsass_rule, opens_lsass, rule, tune};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("rules/a.yml", lsass_rule("a") + "author: The authors\n");
    folder.write_rule("rules/idle", "dns_query", "{QueryName: x}", "t1071");
    folder.write_lines("log.ndjson", &[opens_lsass(AGENT), sysmon(1, json!({})), json!({"colour": "red"})]);
    folder
}

#[test]
fn the_summary_names_authors_and_says_what_had_nothing_to_run_on() {
    let run = folder().run("scan --rules rules log.ndjson");
    assert_eq!(run.code, 0);
    assert_snapshot!(run.out, @r"
    Severity  Alerts  Rule    Author
    high           1  Rule a  The authors

    1 alert from 1 rule on 3 events in 1 file
    1 high
    1 event had no recognised source (first at log.ndjson:3); name it with --logsource, or map it under [logs] in squelch.toml
    1 of 2 rules had no events to run on: windows/dns_query (1)
    ");
}

#[test]
fn an_alert_is_the_shared_record() {
    let folder = folder();
    let mut event = opens_lsass(AGENT);
    (event["Computer"], event["SourceUser"]) = ("ws-1".into(), r"CORP\u1".into());
    folder.write("log.ndjson", format!("\n{event}\n"));
    let mut alert = folder.run("scan --rules rules log.ndjson --format ndjson").json();
    assert_eq!(alert["id"].take().as_str().unwrap().len(), 32);
    let expected = json!({
        "id": null, "time": "2026-03-01T10:00:00Z", "rule": "a", "title": "Rule a", "author": "The authors", "severity": "high",
        "entities": {"host": "ws-1", "user": r"CORP\u1"}, "source": {"file": "log.ndjson", "record": 2}, "event": event,
    });
    assert_eq!(alert, expected);
}

#[test]
fn alerts_keep_the_order_of_the_input_across_batches() {
    let folder = folder();
    folder.write_lines("log.ndjson", &Vec::from_iter((0..12_000).map(|nth| opens_lsass(&nth.to_string()))));
    let out = folder.run("scan --rules rules log.ndjson --format ndjson").out;
    let records = out.lines().map(|line| line.parse::<Value>().unwrap()["source"]["record"].as_u64().unwrap());
    assert!(records.eq(1..=12_000));
}

#[test]
fn a_broken_rule_and_a_broken_record_are_located_and_spare_the_rest() {
    let folder = folder();
    folder.write("rules/b.yml", lsass_rule("b").replace("endswith", "endwith"));
    folder.write("log.ndjson", format!("{0}\n{{\"Image\": oops}}\n{0}\n{{\"Image\": \"cut", opens_lsass(AGENT)));
    let run = folder.run("scan --rules rules log.ndjson --format json");
    assert_eq!((run.code, &run.json()["alerts"]), (1, &json!(2)));
    assert_snapshot!(run.messages, @r"
    error[unknown-modifier]: `endwith` is not a Sigma modifier
     --> rules/b.yml:8:21
      |
    8 |         TargetImage|endwith: '\lsass.exe'
      |                     ^^^^^^^ did you mean `endswith`?

    error: log.ndjson:2: not valid JSON: expected value at byte 11
    error: log.ndjson:4: the record is cut off
    ");
}

#[test]
fn rules_with_one_id_both_run_and_are_reported() {
    let folder = folder();
    folder.write("rules/copy.yml", lsass_rule("a"));
    let run = folder.run("scan --rules rules log.ndjson --format json");
    assert_eq!(
        (run.code, &run.json()["alerts"], &run.json()["rule_findings"][0]["code"]),
        (1, &json!(2), &json!("duplicate-id"))
    );
}

#[test]
fn what_cannot_run_exits_with_two() {
    let folder = folder();
    folder.write("empty/notes.md", "Nothing here.");
    folder.write("typo.toml", "[log]\n");
    for arguments in [
        "--rules nowhere log.ndjson",
        "--rules rules nowhere",
        "--rules empty log.ndjson",
        "--rules rules empty",
        "--rules rules log.ndjson --config typo.toml",
    ] {
        let run = folder.run(&format!("scan {arguments}"));
        assert_eq!((run.code, run.out.as_str()), (2, ""), "{arguments}");
    }
}

#[test]
fn a_user_can_name_or_map_a_source() {
    let folder = folder();
    folder.write_lines("log.ndjson", &[json!({"kind": "open", "victim": r"C:\lsass.exe"})]);
    let alerts =
        |more: &str| folder.run(&format!("scan --rules rules --format json log.ndjson{more}")).json()["alerts"].take();
    folder.write("squelch.toml", "[logs.fields]\nTargetImage = ['victim']\n");
    assert_eq!([alerts(""), alerts(" --logsource product=windows,category=process_access")], [0, 1]);
    let source = "[[logs.sources]]\nproduct = 'windows'\ncategory = 'process_access'\nwhen = { kind = 'open' }\nfields = { TargetImage = ['victim'] }\n";
    folder.write("squelch.toml", source);
    assert_eq!(alerts(""), 1);
}

#[test]
fn a_placeholder_takes_its_values_from_the_settings() {
    let folder = folder();
    folder.write(
        "rules/a.yml",
        rule(
            "a",
            "process_access",
            &[
                "selection:",
                r"    SourceImage|expand: '*\%agents%.exe'".replace(r"\%", "%").as_str(),
                "condition: selection",
            ],
        ),
    );
    assert!(folder.run("scan --rules rules log.ndjson").messages.contains("`%agents%` has no values"));
    folder.write("squelch.toml", "[placeholders]\nagents = ['other', 'agent']\n");
    assert_eq!(folder.run("scan --rules rules log.ndjson --format json").json()["alerts"], 1);
}

#[test]
fn csv_is_safe_in_a_spreadsheet_and_comes_back_labelled() {
    let folder = folder();
    let mut event = opens_lsass(AGENT);
    event["Computer"] = "=HYPERLINK(1)".into();
    folder.write_lines("log.ndjson", &vec![event; 4]);
    let csv = folder.run("scan --rules rules log.ndjson --format csv").out;
    assert!(csv.contains(r#","'=HYPERLINK(1)","#));
    folder.write("alerts.ndjson", csv.replace(r#""","","{"#, r#""False Positive","","{"#));
    assert_eq!(tune(&folder, "")["rules"][0]["before"]["benign"], 4);
}
