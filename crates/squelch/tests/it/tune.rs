//! `noisy` and `tune` as an engineer uses them. `miner` has what is mined, and `review` the proof.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::*;

fn outcomes(result: &Value) -> Vec<&str> {
    result["rules"].as_array().unwrap().iter().map(|report| report["outcome"].as_str().unwrap()).collect()
}

#[test]
fn the_examples_give_each_kind_of_answer_and_stay_fixed() {
    let folder = examples();
    let run = folder.run("tune --rules rules --alerts alerts.ndjson");
    assert!(
        run.code == 0 && run.out.contains("+    filter_collector:") && run.out.contains("Nothing was changed"),
        "{}",
        run.out
    );
    assert_eq!(outcomes(&tune(&folder, "--write")), ["tuned", "not_safely_tunable", "no_tune_needed"]);
    assert_eq!(outcomes(&tune(&folder, "")), ["not_safely_tunable", "no_tune_needed", "no_tune_needed"]);
}

#[test]
fn noisy_ranks_by_what_the_rules_still_fire_on() {
    let folder = examples();
    let ranked = || {
        let rules = folder.run("noisy --rules rules --alerts alerts.ndjson --format json").json()["rules"].take();
        Vec::from_iter(
            rules
                .as_array()
                .unwrap()
                .iter()
                .map(|rule| [&rule["benign"], &rule["already_fixed"]].map(|count| count.as_u64().unwrap())),
        )
    };
    assert_eq!(ranked(), [[42, 0], [20, 0], [1, 0]]);
    tune(&folder, "--write");
    assert_eq!(ranked(), [[20, 0], [1, 0], [0, 42]]);
}

#[test]
fn an_alert_in_two_exports_counts_once_unless_it_was_relabelled() {
    let folder = noisy_folder();
    let mut first = alerts("a", "false_positive", 12, |_| opens_lsass(AGENT));
    first.iter_mut().enumerate().for_each(|(nth, alert)| alert["id"] = format!("A-{nth}").into());
    let mut second = first.clone();
    second[0]["label"] = "true_positive".into();
    folder.write_lines("alerts.ndjson", &[first, second].concat());
    let run = folder.run("noisy --rules rules --alerts alerts.ndjson --format json");
    assert!(run.messages.contains("left out 11 records"), "{}", run.messages);
    let rule = &run.json()["rules"][0];
    assert_eq!([&rule["benign"], &rule["true_positives"]], [12, 1]);
}

#[test]
fn a_case_managers_export_gives_the_same_fix() {
    let folder = noisy_folder();
    let expected = tune(&folder, "")["rules"][0]["exclusions"].take();
    let mut csv =
        "\u{feff}Closed alerts;;;;\r\n\r\nRule Name;Created;Disposition;sourceimage;TARGETIMAGE\r\n".to_owned();
    for (day, label) in
        (13..25).zip(["False Positive", "FP", "Benign Positive", "True positive, not malicious"].iter().cycle())
    {
        csv += &format!("Rule a;{day}.03.2026 10:00;{label};{AGENT};C:\\Windows\\System32\\lsass.exe\r\n");
    }
    folder.write("alerts.ndjson", csv);
    let report = tune(&folder, "")["rules"][0].take();
    assert_eq!((&report["exclusions"], &report["spread_before"]["days"]), (&expected, &json!(12)));
}

#[test]
fn an_unknown_disposition_is_named_and_its_alert_kept_firing() {
    let folder = noisy_folder();
    folder.write("alerts.ndjson", folder.read("alerts.ndjson").replacen("false_positive", "Escalated", 1));
    let run = folder.run("tune --rules rules --alerts alerts.ndjson --format json");
    assert!(run.code == 1 && run.messages.contains("unknown disposition `Escalated` (1 alert)"), "{}", run.messages);
    assert_eq!(outcomes(&run.json()), ["not_safely_tunable"]);
    folder.write("squelch.toml", "[alerts.labels]\nescalated = 'benign'\n");
    assert_eq!(outcomes(&tune(&folder, "")), ["tuned"]);
}

#[test]
fn a_true_positive_in_a_second_label_column_is_not_lost() {
    for label in ["", "FP"] {
        let folder = noisy_folder();
        let attack = json!({"rule": "a", "label": label, "verdict": "True Positive", "event": opens_lsass(AGENT)});
        folder.write("alerts.ndjson", format!("{}{attack}", folder.read("alerts.ndjson")));
        assert_eq!(outcomes(&tune(&folder, "")), ["not_safely_tunable"]);
    }
}

#[test]
fn only_a_persons_closure_is_evidence() {
    let folder = noisy_folder();
    folder
        .write("alerts.ndjson", folder.read("alerts.ndjson").replace(r#""label""#, r#""labelled_by":"agent","label""#));
    assert_eq!(outcomes(&tune(&folder, "")), ["no_tune_needed"]);
}

#[test]
fn noise_that_the_notes_call_intended_is_left_alone() {
    let folder = noisy_folder();
    folder.write("rules/a.yml", lsass_rule("a") + "description: For hunting. The noise is intended.\n");
    assert_eq!(tune(&folder, "")["rules"][0]["reason"], "its notes say \"noise is intended\"");
}

#[test]
fn a_rule_is_named_exactly_and_inside_the_folder() {
    let folder = noisy_folder();
    folder.write("elsewhere/b.yml", lsass_rule("b"));
    for (name, code) in [("a", 0), ("a.yml", 0), ("rules/a.yml", 0), ("Rule", 2), ("b", 2), ("../elsewhere/b.yml", 2)] {
        assert_eq!(
            folder.run(&format!("tune --rules rules --alerts alerts.ndjson --rule {name}")).code,
            code,
            "{name}"
        );
    }
}

#[test]
fn logs_can_stand_in_for_labels() {
    let folder = noisy_folder();
    let other = r"C:\Program Files\Other\other.exe";
    folder.write_lines("benign.ndjson", &[vec![opens_lsass(AGENT); 5], vec![opens_lsass(other); 5]].concat());
    folder.write_lines("attack.ndjson", &[opens_lsass(other)]);
    assert_eq!(
        folder.run("tune --rules rules --benign-logs benign.ndjson --attack-logs attack.ndjson --write").code,
        0
    );
    assert_eq!([AGENT, other].map(|program| fires(&folder, &opens_lsass(program))), [false, true]);
}

#[test]
fn closures_without_events_are_joined_to_logs() {
    let folder = noisy_folder();
    let closures: String = (1..=6).map(|day| format!("a,2026-03-0{day} 10:02,WS-1.corp.example,FP\n")).collect();
    folder.write("alerts.ndjson", format!("rule,time,host,label\n{closures}"));
    assert!(tune(&folder, "")["rules"][0]["reason"].as_str().unwrap().contains("--logs"));
    let event = |day: usize, host: &str, program| {
        let mut event = opens_lsass(program);
        (event["@timestamp"], event["Computer"]) = (format!("2026-03-0{day}T10:00:00Z").into(), host.into());
        event
    };
    let events =
        (1..=5).flat_map(|day| [event(day, "ws-1", AGENT), event(day, "ws-2", r"C:\Program Files\Other\other.exe")]);
    folder.write_lines("log.ndjson", &Vec::from_iter(events));
    let result = tune(&folder, "--logs log.ndjson");
    assert_eq!([&result["input"]["without_event"], &result["input"]["joined"]], [6, 5]);
    assert_eq!(result["rules"][0]["exclusions"][0]["terms"][0]["values"], json!([AGENT]));
}

#[test]
fn choices_are_remembered() {
    let folder = noisy_folder();
    let versioned = |nth| opens_lsass(&format!(r"C:\Program Files\Other\1.2.{nth}\other.exe"));
    folder.write_lines(
        "alerts.ndjson",
        &[alerts("a", "fp", 12, |_| opens_lsass(AGENT)), alerts("a", "fp", 6, versioned)].concat(),
    );
    let proposed = |more: &str| {
        let report = tune(&folder, more)["rules"][0].take();
        report.get("exclusions").map(|exclusions| names(exclusions, |_| true).join(" ")).unwrap_or_default()
    };
    assert_eq!(proposed(""), "agent other");
    assert_eq!([proposed("--ban-value agent.exe"), proposed("")], ["other", "other"]);
    assert_eq!([proposed("--forget --ban-field sourceimage"), proposed("")], ["", ""]);
    assert_eq!(proposed("--forget"), "agent other");
    assert_eq!([proposed("--rule a --keep filter_other"), proposed("")], ["other", "other"]);

    let first = tune(&folder, "--forget")["rules"][0]["exclusions"].take();
    let next = tune(&folder, "--rule a --keep other --next")["rules"][0]["exclusions"].take();
    assert!(
        next[0] == first[1] && next.as_array().unwrap().iter().all(|exclusion| exclusion["terms"] != first[0]["terms"]),
        "{next}"
    );
    assert_eq!(tune(&folder, "")["rules"][0]["exclusions"], next);
}

#[test]
fn one_program_that_trips_two_rules_gets_one_filter() {
    let folder = noisy_folder();
    folder.write("rules/b.yml", lsass_rule("b"));
    folder.write_lines("alerts.ndjson", &["a", "b"].map(|rule| alerts(rule, "fp", 6, |_| opens_lsass(AGENT))).concat());
    let result = tune(&folder, "--filter --write --with-tests");
    assert_eq!(
        (result["requests"].as_array().unwrap().len(), &result["requests"][0]["rules"]),
        (1, &json!(["a", "b"]))
    );
    assert_eq!(folder.read("rules/a.yml"), lsass_rule("a"));
    assert!(!fires(&folder, &opens_lsass(AGENT)) && fires(&folder, &opens_lsass(r"C:\Users\Public\agent.exe")));
    assert_eq!(folder.run("test rules").code, 0);
}

#[test]
fn a_rule_that_the_team_does_not_own_is_not_edited() {
    let folder = Folder::new();
    folder.write("rules/vendor/a.yml", lsass_rule("a"));
    folder.write("squelch.toml", "[tune]\nnot_owned = ['vendor']\n");
    folder.write_lines("alerts.ndjson", &alerts("a", "fp", 6, |_| opens_lsass(AGENT)));
    assert!(
        tune(&folder, "--write")["requests"][0]["edits"][0]["file"]
            .as_str()
            .unwrap()
            .starts_with("rules/filters/mf_a_")
    );
    assert!(folder.read("rules/vendor/a.yml") == lsass_rule("a") && !fires(&folder, &opens_lsass(AGENT)));
}

#[test]
fn two_rules_in_one_file_are_both_fixed() {
    let folder = Folder::new();
    folder.write("rules/both.yml", [lsass_rule("a"), lsass_rule("b")].join("---\n"));
    folder.write_lines("alerts.ndjson", &["a", "b"].map(|rule| alerts(rule, "fp", 6, |_| opens_lsass(AGENT))).concat());
    tune(&folder, "--write");
    assert!(!fires(&folder, &opens_lsass(AGENT)));
}

#[test]
fn a_correlations_fix_goes_to_its_base_rule_or_its_threshold() {
    let folder = noisy_folder();
    folder.write(
        "rules/c.yml",
        "title: Many\nid: c\ncorrelation:\n  type: event_count\n  rules: [a]\n  timespan: 1h\n  condition: {gte: 3}\n",
    );
    let closures = |label, events, program| {
        let alert = |nth| json!({"rule": "c", "time": format!("2026-03-0{nth}T10:00:00Z"), "events": vec![opens_lsass(program); events], "label": label});
        Vec::from_iter((1..=4).map(alert))
    };
    folder.write_lines("alerts.ndjson", &closures("fp", 3, AGENT));
    assert_eq!(outcomes(&tune(&folder, "--rule c")), ["tuned", "fix_in_base_rule"]);

    folder.write_lines("alerts.ndjson", &[closures("fp", 4, AGENT), closures("tp", 9, AGENT)].concat());
    let result = tune(&folder, "");
    let report = result["rules"].as_array().unwrap().iter().find(|report| report["rule"] == "c").unwrap();
    let expected = json!({"kind": "threshold", "change": "Raise the threshold to 5 events", "alerts_before": 8, "alerts_after": 4, "true_positives_hidden": 0});
    assert_eq!(report["alternatives"][0], expected);
}

#[test]
fn alternatives_count_the_attacks_that_they_would_hide() {
    let folder = noisy_folder();
    let alert = |minute: usize, label| json!({"rule": "a", "time": format!("2026-03-01T10:{minute:02}:00Z"), "entities": {"host": "ws-1"}, "event": opens_lsass(AGENT), "label": label});
    folder.write_lines("alerts.ndjson", &[alert(0, "fp"), alert(1, "fp"), alert(2, "fp"), alert(3, "tp")]);
    let offers = tune(&folder, "")["rules"][0]["alternatives"].take();
    let numbers = offers
        .as_array()
        .unwrap()
        .iter()
        .map(|offer| json!([offer["kind"], offer["alerts_after"], offer["true_positives_hidden"]]));
    assert_eq!(Value::from_iter(numbers), json!([["threshold", 1, 0], ["throttle", 1, 1], ["lower_severity", 4, 0]]));
}

#[test]
fn a_stores_closures_count_from_the_rules_last_change() {
    let folder = noisy_folder();
    let ago = |days: i64| (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days)).to_string();
    let mut closures = alerts("a", "false_positive", 9, |_| opens_lsass(AGENT));
    closures.iter_mut().zip(0..).for_each(|(closure, nth)| closure["time"] = ago(1 + 2 * nth).into());
    folder.write_lines("alerts.ndjson", &closures);
    commit_rules(&folder);
    folder.write("rules/a.yml", lsass_rule("a").replace(r"'\lsass", "'lsass"));
    git_as(&folder, "tester", &ago(12), &["commit", "--all", "--message=Edit"]);
    folder.run("import alerts.ndjson --data store");
    assert_eq!(folder.run("noisy --rules rules --data store --format json").json()["rules"][0]["benign"], 6);
    let tuned = folder.run("tune --rules rules --data store --format json").json();
    assert_eq!(tuned["rules"][0]["before"]["benign"], 6, "{tuned}");
}

#[test]
fn a_request_shows_the_labs_last_result_for_its_rule() {
    use squelch_records::{LabDetection, LabOutcome, LabRun};

    let folder = noisy_folder();
    let mut closures = alerts("a", "false_positive", 12, |_| opens_lsass(AGENT));
    let ago = |days: i64| (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days)).to_string();
    closures.iter_mut().zip(1..).for_each(|(closure, days)| closure["time"] = ago(days).into());
    folder.write_lines("alerts.ndjson", &closures);
    folder.run("import alerts.ndjson --data store");
    let described = || folder.run("tune --rules rules --data store --format markdown").out;
    assert!(described().contains("## Proof") && !described().contains("## Lab"));
    let store = squelch_store::Store::open(&folder.path().join("store")).unwrap();
    for (outcome, detail) in [(LabOutcome::Silent, "was silent"), (LabOutcome::Fired, "fired <img src=x>")] {
        let detections = vec![LabDetection { outcome, detail: detail.into(), ..LabDetection::new("a", "Rule a") }];
        store.save_lab_run(&mut LabRun { test: "Dump".into(), detections, ..Default::default() }).unwrap();
    }
    let section = described().split_once("## Lab").unwrap().1.to_owned();
    assert!(
        section.contains("Dump")
            && section.contains("fired")
            && !section.contains("silent")
            && !section.contains(" <img"),
        "{section}"
    );
}

#[test]
fn only_a_real_change_by_a_person_splits_the_history() {
    let folder = noisy_folder();
    folder.write("squelch.toml", "[tune]\nbot_authors = ['bot']\n");
    commit_rules(&folder);
    let commit = |author, day: usize, text: String| {
        folder.write("rules/a.yml", text);
        git_as(&folder, author, &format!("2026-03-{day:02}T00:00:00Z"), &["commit", "--all", "--message=Edit"]);
    };
    let benign = |more: &str| {
        folder.run(&format!("noisy --rules rules --alerts alerts.ndjson --format json{more}")).json()["rules"][0]["benign"].take()
    };
    assert_eq!(benign(" --since-change"), 12);
    commit("tester", 5, lsass_rule("a").replace(r"'\lsass", "'lsass"));
    commit("tester", 8, lsass_rule("a").replace(r"'\lsass", "'lsass").replace("selection", "opened"));
    commit("bot", 10, lsass_rule("a"));
    assert_eq!([benign(" --since-change"), benign("")], [8, 12]);
}
