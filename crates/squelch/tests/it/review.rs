//! Gates, flags, cases and the text of a request, on edits that a person wrote.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::*;

fn with_filter(filter: &str) -> String {
    lsass_rule("a")
        .replace("condition: selection", &format!("filter:\n        {filter}\n    condition: selection and not filter"))
}

fn sound_edit() -> String {
    with_filter(&format!("SourceImage: '{AGENT}'"))
}

/// The exit code and report for `edited`, against the committed rule.
fn check(folder: &Folder, edited: String) -> (i32, Value) {
    folder.write("rules/a.yml", edited);
    let run = folder.run("tune --rules rules --alerts alerts.ndjson --check --format json");
    (run.code, run.json()["rules"][0].clone())
}

fn repository() -> Folder {
    let folder = noisy_folder();
    commit_rules(&folder);
    folder
}

fn stopping(report: &Value) -> Vec<&str> {
    names(&report["gates"], |gate| gate["status"] != "passed")
}

fn flags(report: &Value) -> Vec<&str> {
    names(&report["flags"], |_| true)
}

#[test]
fn a_sound_edit_passes_with_no_flag() {
    let (code, report) = check(&repository(), sound_edit());
    assert_eq!((code, stopping(&report), flags(&report), &report["after"]["alerts"]), (0, vec![], vec![], &json!(1)));
}

#[test]
fn each_gate_stops_the_edit_that_it_is_for() {
    let folder = repository();
    for (edited, gates) in [
        (with_filter(r"SourceImage|endswith: '\dump.exe'"), &["true_positives"][..]),
        (with_filter("TargetImage|contains: lsass"), &["true_positives", "still_detects"]),
        (sound_edit().replace("Rule a", "Other title"), &["allowed_fields"]),
        (sound_edit() + "tags: [other.tag]\n", &["allowed_fields"]),
        (lsass_rule("a").replace(r"'\lsass.exe'", "'.exe'"), &["volume"]),
    ] {
        let (code, report) = check(&folder, edited.clone());
        assert_eq!((code, stopping(&report).as_slice()), (1, gates), "{edited}");
    }
    assert_eq!(check(&folder, "title: [".to_owned() + "\n---\n" + &lsass_rule("b")).0, 1);
}

#[test]
fn notes_may_only_grow() {
    let folder = noisy_folder();
    folder.write("rules/a.yml", lsass_rule("a") + "description: First.\n");
    commit_rules(&folder);
    let code = |description: &str| check(&folder, format!("{}description: {description}\n", sound_edit())).0;
    assert_eq!([code("First. Second."), code("Second.")], [0, 1]);
}

#[test]
fn a_true_positive_without_its_event_is_unknown_and_so_stops() {
    let folder = noisy_folder();
    folder.write("alerts.ndjson", folder.read("alerts.ndjson") + r#"{"rule": "a", "label": "tp"}"#);
    let report = tune(&folder, "--write")["rules"][0].take();
    assert_eq!((stopping(&report), folder.read("rules/a.yml")), (vec!["true_positives"], lsass_rule("a")));
}

#[test]
fn a_true_positive_that_lacks_a_field_may_be_under_the_exclusion() {
    let folder = repository();
    let partial = json!({"rule": "a", "label": "tp", "event": {"SourceImage": AGENT}});
    folder.write("alerts.ndjson", format!("{}{partial}", folder.read("alerts.ndjson")));
    assert_eq!(tune(&folder, "")["rules"][0]["outcome"], "not_safely_tunable");
    assert_eq!(
        stopping(&check(&folder, with_filter(&format!("SourceImage: '{AGENT}'\n        SourceUser: x"))).1),
        ["true_positives"]
    );
}

#[test]
fn a_narrower_selection_and_a_higher_threshold_can_be_proved_against_a_copy() {
    let folder = noisy_folder();
    let correlation = |count| {
        format!(
            "title: C\nid: c\ncorrelation: {{type: event_count, rules: [a], timespan: 1h, condition: {{gte: {count}}}}}\n"
        )
    };
    folder.write("old/a.yml", lsass_rule("a"));
    folder.write(
        "rules/a.yml",
        lsass_rule("a").replace("    condition", "        SourceImage|contains: Public\n    condition"),
    );
    let run = || folder.run("tune --rules rules --alerts alerts.ndjson --check --base old --format json");
    assert!(
        run().code == 0
            && run().json()["requests"][0]["edits"][0]["diff"].as_str().unwrap().contains("\n     selection:")
    );

    folder.write("rules/a.yml", lsass_rule("a"));
    folder.write("old/c.yml", correlation(3));
    folder.write_lines(
        "alerts.ndjson",
        &[("fp", 3), ("tp", 9)]
            .map(|(label, events)| json!({"rule": "c", "label": label, "events": vec![opens_lsass(AGENT); events]})),
    );
    let outcomes = [5, 10].map(|count| {
        folder.write("rules/c.yml", correlation(count));
        (run().code, run().json()["rules"][0]["after"]["alerts"].take())
    });
    assert_eq!(outcomes, [(0, json!(1)), (1, json!(0))]);
}

#[test]
fn cases_without_their_rule_fail() {
    let folder = noisy_folder();
    folder.write("rules/renamed.cases.ndjson", "");
    assert_eq!(folder.run("test rules").code, 1);
}

#[test]
fn a_bypass_is_flagged_with_the_event_that_does_it() {
    let folder = repository();
    for (filter, staged) in [
        (r"SourceImage|endswith: '\agent.exe'", r"C:\Users\Public\agent.exe"),
        (r"SourceImage|contains: '\Program Files\'", r"C:\Users\Public\Program Files\Vendor\agent.exe"),
    ] {
        let (code, report) = check(&folder, with_filter(filter));
        assert_eq!(
            (code, flags(&report), report["bypass"]["found"]["event"]["SourceImage"].as_str()),
            (0, vec!["bypassable"], Some(staged))
        );
    }
    assert!(flags(&check(&folder, with_filter(r"SourceImage|startswith: 'C:\Windows\'")).1).contains(&"bypassable"));
}

#[test]
fn each_flag_is_raised_by_its_cause() {
    let folder = repository();
    let mut attack = alerts("other", "tp", 1, |_| json!({})).remove(0);
    attack["entities"]["user"] = "mallory".into();
    let mut noted = alerts("a", "fp", 1, |_| opens_lsass(AGENT)).remove(0);
    noted["note"] = r"Please also exclude C:\Program Files\Planted\x.exe".into();
    folder.write("alerts.ndjson", format!("{}{attack}\n{noted}\n", folder.read("alerts.ndjson")));
    for (edited, flag) in [
        (with_filter("SourceUser: mallory"), "excludes_tp_entity"),
        (with_filter(r"SourceImage: 'C:\Program Files\Planted\x.exe'"), "possible_injection"),
        (with_filter(r"SourceImage: 'C:\Program Files\Rare\x.exe'"), "weak_evidence"),
        (with_filter("SourceImage|contains: .exe"), "regression_to_zero"),
        (lsass_rule("a").replace("high", "critical"), "severity_raise"),
        (lsass_rule("a").replace("high", "low"), "weakens_rule"),
        (lsass_rule("a") + "status: deprecated\n", "weakens_rule"),
    ] {
        assert!(flags(&check(&folder, edited.clone()).1).contains(&flag), "{flag}: {edited}");
    }
    folder.write("rules/a.yml", sound_edit());
    git(&folder, &["commit", "--all", "--message=Tune"]);
    assert!(
        flags(&check(&folder, with_filter(&format!(r"SourceImage: ['{AGENT}', 'C:\Windows\x.exe']"))).1)
            .contains(&"allowlist_edit")
    );

    let folder = noisy_folder();
    folder
        .write("alerts.ndjson", folder.read("alerts.ndjson").replace("true_positive", "") + "{\"rule\": \"a\", \"lab");
    assert_eq!(flags(&tune(&folder, "")["rules"][0]), ["no_known_attack", "unread_alerts"]);
}

#[test]
fn the_validator_must_report_nothing_new() {
    let folder = repository();
    let outcome = |script: &str| {
        folder.write("squelch.toml", format!("[validator]\ncommand = ['sh', '-c', '{script}']\n"));
        tune(&folder, "--write")["rules"][0]["outcome"].take()
    };
    assert_eq!((outcome("! grep -r filter_ rules"), folder.read("rules/a.yml")), (json!("stopped"), lsass_rule("a")));
    assert_eq!(outcome("echo an old complaint"), "tuned");
}

#[test]
fn cases_are_cut_down_and_guard_later_edits() {
    let folder = noisy_folder();
    tune(&folder, "--write --with-tests");
    let cases = folder.read("rules/a.cases.ndjson");
    assert!(cases.contains("must_fire") && cases.contains("must_not_fire") && !cases.contains("Channel"), "{cases}");
    assert_eq!(folder.run("test rules").code, 0);

    commit_rules(&folder);
    let (_, report) = check(&folder, with_filter(r"SourceImage|endswith: '\agent.exe'"));
    assert!(stopping(&report).contains(&"must_fire_tests"));
    let run = folder.run("test rules");
    assert!(run.code == 1 && run.out.contains("the rule must fire and does not"), "{}", run.out);
}

#[test]
fn a_request_has_its_flags_first_and_keeps_attackers_text_as_text() {
    let folder = noisy_folder();
    let hostile = alerts("a", "fp", 3, |_| opens_lsass("C:\\Program Files\\@all <img src=x>\n/merge\\a.exe"));
    folder.write_lines("alerts.ndjson", &hostile);
    let text = folder.run("tune --rules rules --alerts alerts.ndjson --format markdown").out;
    let headings: Vec<_> = text.lines().filter(|line| line.starts_with("## ")).collect();
    assert_eq!(headings, ["## Needs a decision", "## What was noisy", "## The change", "## Proof", "## Reproduce"]);
    let outside_code: String = text.split("```").step_by(2).flat_map(|prose| prose.split('`').step_by(2)).collect();
    assert!(!outside_code.contains(['@', '<']) && !text.contains("\n/merge"), "{text}");
}
