use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::*;

fn tuned(more: &str) -> Folder {
    let folder = noisy_folder();
    folder.write("squelch.toml", "[tune]\nowner = 'detection team'\n");
    tune(&folder, &format!("--write {more}"));
    folder
}

/// The exit code, and the one exclusion.
fn watch(folder: &Folder, more: &str) -> (i32, Value) {
    let run = folder.run(format!("watch --rules rules --format json {more}").trim());
    (run.code, run.json()["exclusions"][0].clone())
}

/// Writes a log in which the program opens LSASS so many times on each day.
fn log(folder: &Folder, program: &str, days: &[usize]) {
    let event = |day: usize| {
        let mut event = opens_lsass(program);
        event["@timestamp"] = format!("2026-04-{:02}T10:00:00Z", day + 1).into();
        event
    };
    folder.write_lines(
        "log.ndjson",
        &Vec::from_iter(days.iter().enumerate().flat_map(|(day, &count)| vec![event(day); count])),
    );
}

#[test]
fn an_exclusion_has_an_owner_a_review_date_and_its_hits() {
    for placement in ["", "--filter"] {
        let folder = tuned(placement);
        log(&folder, AGENT, &[1, 2, 1]);
        let (code, watched) = watch(&folder, "log.ndjson");
        assert_eq!((code, &watched["owner"], &watched["hits"]), (0, &json!("detection team"), &json!(4)));
        assert!(watched["review_by"].as_str() > Some("2026"));
    }
}

#[test]
fn the_stale_the_busy_and_the_expired_are_findings() {
    let folder = tuned("");
    let concerns =
        |more| Some(watch(&folder, more)).map(|(code, watched)| (code, watched["concerns"].clone())).unwrap();
    log(&folder, r"C:\other.exe", &[3]);
    assert_eq!(concerns("log.ndjson"), (1, json!(["stale"])));
    log(&folder, AGENT, &[1, 2, 1, 40]);
    assert_eq!(concerns("log.ndjson"), (1, json!(["busy"])));
    log(&folder, AGENT, &[38, 41, 40]);
    assert_eq!(concerns("log.ndjson"), (0, json!([])));
    folder.write("rules/a.yml", folder.read("rules/a.yml").replace("review by 2", "review by 1"));
    assert_eq!(concerns(""), (1, json!(["expired"])));
}

#[test]
fn logs_of_another_source_do_not_make_an_exclusion_stale() {
    let folder = tuned("");
    folder.write_lines("log.ndjson", &[crate::folder::sysmon(1, json!({}))]);
    let (_, watched) = watch(&folder, "log.ndjson");
    assert_eq!((&watched["concerns"], &watched["hits"]), (&json!([]), &Value::Null));
}

#[test]
fn a_true_positive_of_any_rule_is_noticed_under_an_exclusion() {
    let folder = tuned("");
    assert_eq!(watch(&folder, "--alerts alerts.ndjson").0, 0);
    folder.write_lines("later.ndjson", &alerts("another", "tp", 1, |_| opens_lsass(AGENT)));
    assert_eq!(watch(&folder, "--alerts later.ndjson").1["attacks"], json!(["alert later.ndjson:1"]));
    log(&folder, AGENT, &[1]);
    assert_eq!(watch(&folder, "--attack-logs log.ndjson").1["concerns"], json!(["hides_attack"]));
}

#[test]
fn an_attack_under_two_exclusions_counts_for_both() {
    let folder = noisy_folder();
    let detection = [
        "s: {TargetImage|endswith: lsass.exe}",
        "f1: {SourceImage|contains: Vendor}",
        "f2: {SourceImage|contains: agent}",
        "condition: s and not 1 of f*",
    ];
    folder.write("rules/a.yml", rule("a", "process_access", &detection));
    log(&folder, AGENT, &[1]);
    assert_eq!(watch(&folder, "--all --attack-logs log.ndjson").1["concerns"], json!(["hides_attack"]));
}

#[test]
fn attacks_that_cannot_be_checked_are_not_ok() {
    let folder = tuned("");
    folder.write("bare.ndjson", r#"{"rule": "a", "label": "tp"}"#);
    assert_eq!(
        ["--alerts", "--attack-logs"].map(|flag| folder.run(&format!("watch --rules rules {flag} bare.ndjson")).code),
        [1, 2]
    );
}
