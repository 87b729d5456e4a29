//! Splunk and CrowdStrike rules through `noisy`, `tune`, `test` and `explain`.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::*;

fn splunk(search: &str) -> String {
    format!("name: Route\nid: r\nsearch: |\n  {search}\n")
}

fn crowdstrike(filter: &str) -> String {
    format!("name: Route\nid: r\nsearch:\n  filter: |\n    {filter}\n  lookback: 1h0m\n")
}

fn write_alerts(folder: &Folder, benign: impl Fn(usize) -> Value, attack: Value) {
    let all = [alerts("r", "false_positive", 12, benign), alerts("r", "true_positive", 1, |_| attack.clone())];
    folder.write_lines("alerts.ndjson", &all.concat());
}

fn folder_with(rule: String, benign: impl Fn(usize) -> Value, attack: Value) -> Folder {
    let folder = Folder::new();
    folder.write("rules/r.yml", rule);
    write_alerts(&folder, benign, attack);
    folder
}

/// A rule in `detections` whose rows lack the field that it filters on, with its filter macro in `macros`.
pub fn add_detection_with_macro(folder: &Folder) {
    let search = "| tstats count from datamodel=Endpoint.Processes where Processes.process_name=route.exe \
        by Processes.user Processes.process | `drop_dm_object_name(Processes)` | `route_filter`";
    folder.write("detections/endpoint/r.yml", splunk(search));
    folder.write("macros/route_filter.yml", "name: route_filter\ndefinition: search *\n");
    let row = |user| json!({"Processes.user": user, "Processes.process": "route print", "count": 2});
    write_alerts(folder, |_| row("svc_inventory"), row("ann"));
}

/// Writes the fix, and gives the rule's new text once its cases pass and its noise counts as fixed.
fn tuned(folder: &Folder) -> String {
    let report = &tune(folder, "--write --with-tests")["rules"][0];
    assert_eq!((&report["outcome"], &report["after"]["alerts"]), (&json!("tuned"), &json!(1)), "{report:#}");
    let cases = folder.run("test rules --format json").json();
    assert!(cases["failed"] == 0 && cases["passed"].as_u64() > Some(2), "{cases:#}");
    let noise = &folder.run("noisy --rules rules --alerts alerts.ndjson --format json").json()["rules"][0];
    assert_eq!([&noise["already_fixed"], &noise["true_positives"]], [12, 1]);
    folder.read("rules/r.yml")
}

#[test]
fn a_filter_macro_takes_the_fix_and_is_checked_against_main() {
    let folder = Folder::new();
    add_detection_with_macro(&folder);
    git(&folder, &["init", "--initial-branch=main"]);
    git(&folder, &["add", "."]);
    git(&folder, &["commit", "--message=Add a detection"]);
    let run = |flag| folder.run(&format!("tune --rules detections --alerts alerts.ndjson --format json {flag}")).json();
    let (written, checked) = (run("--write"), run("--check"));
    assert!(folder.read("macros/route_filter.yml").contains(r#"NOT (user="svc_inventory" process="route print")"#));
    for result in [written, checked] {
        assert_eq!([&result["rules"][0]["before"]["alerts"], &result["rules"][0]["after"]["alerts"]], [13, 1]);
        let edits = result["requests"][0]["edits"].as_array().unwrap();
        assert_eq!(Vec::from_iter(edits.iter().map(|edit| &edit["file"])), ["macros/route_filter.yml"]);
    }
}

#[test]
fn a_renamed_field_is_excluded_under_the_name_that_alerts_have() {
    let rule = splunk("op=PutImage | stats count by actor.name region | rename actor.name as user | where count > 1");
    let row = |user| json!({"user": user, "region": "eu", "count": 3});
    let text = tuned(&folder_with(rule, |_| row("svc-ci"), row("ann")));
    assert!(text.contains(r#"| search NOT (user="svc-ci")"#), "{text}");
}

#[test]
fn spl_gets_the_value_where_sigma_would_get_a_regular_expression() {
    let event = |program| json!({"EventCode": 10, "SourceImage": program, "TargetImage": r"C:\Windows\lsass.exe"});
    let rule = splunk("EventCode=10 TargetImage=*lsass.exe");
    let text = tuned(&folder_with(rule, |_| event(r"C:\Program Files\V\1.2.3\a.exe"), event(r"C:\Users\Public\a.exe")));
    assert!(text.contains(r#"NOT (SourceImage="C:\\Program Files\\V\\1.2.3\\a.exe""#), "{text}");
}

#[test]
fn falcon_rows_are_tuned_and_explained() {
    let rule = crowdstrike("#event_simpleName=DnsRequest | DomainName=/paste/ | groupBy([ImageFileName, DomainName])");
    let row = |disk: usize, folder: &str| json!({"ImageFileName": format!(r"\Device\HarddiskVolume{disk}\{folder}\a.exe"), "DomainName": "paste.example"});
    let folder = folder_with(rule, |nth| row(nth % 3, r"Program Files\V"), row(1, r"Users\ann"));
    assert!(tuned(&folder).contains(r"not (ImageFileName=/^\\Device\\HarddiskVolume[0-9]+\\Program Files"));

    let mut events = [row(7, r"Program Files\V"), row(7, "Temp")];
    events.iter_mut().for_each(|event| event["event_simpleName"] = json!("DnsRequest"));
    folder.write_lines("events.ndjson", &events);
    assert_eq!(folder.run("explain --rule rules/r.yml events.ndjson --format json").json()["rules"][0]["matches"], 1);
}

#[test]
fn a_field_is_written_as_the_alert_spells_it() {
    for field in ["user", "User"] {
        let folder =
            folder_with(splunk("op=Put"), |_| json!({"op": "Put", field: "svc-ci"}), json!({"op": "Put", field: "u1"}));
        assert!(tuned(&folder).contains(&format!(r#"NOT ({field}="svc-ci")"#)));
    }
}

#[test]
fn an_attack_whose_row_lacks_the_field_blocks_the_exclusion() {
    let rule = splunk("op=Put | stats count by user region");
    let folder = folder_with(rule.clone(), |_| json!({"user": "svc-ci", "count": 1}), json!({"op": "Put"}));
    assert!(tune(&folder, "")["rules"][0]["reason"].as_str().unwrap().contains("must keep firing"));

    folder.write("base/r.yml", rule);
    folder.write("rules/r.yml", splunk("op=Put NOT user=svc-ci | stats count by user region"));
    let gates = &tune(&folder, "--check --base base")["rules"][0]["gates"];
    assert_eq!(names(gates, |gate| gate["status"] == "unknown"), ["true_positives"]);
}

#[test]
fn a_rule_with_no_safe_place_says_why() {
    let folder = folder_with(crowdstrike("a=1 | $enrich()"), |_| json!({"UserName": "svc_x"}), json!({"a": 1}));
    let report = &tune(&folder, "")["rules"][0];
    assert_eq!(report["outcome"], "not_safely_tunable");
    assert!(report["reason"].as_str().unwrap().contains("saved search `$enrich`"), "{report:#}");
}

#[test]
fn only_sigma_gets_separate_filters() {
    let folder =
        folder_with(splunk("op=Put"), |_| json!({"op": "Put", "user": "svc-ci"}), json!({"op": "Put", "user": "u1"}));
    let result = tune(&folder, "--filter --write");
    assert_eq!((&result["rules"][0]["outcome"], &result["requests"]), (&json!("stopped"), &json!([])));
    assert_eq!(folder.read("rules/r.yml"), splunk("op=Put"));
}

#[test]
fn a_shorter_lookback_is_flagged() {
    let folder = folder_with(crowdstrike("a=1").replace("1h0m", "10m"), |_| json!({"a": 1}), json!({"a": 1}));
    let weakens = |base: &str| {
        folder.write("base/r.yml", crowdstrike("a=1").replace("1h0m", base));
        names(&tune(&folder, "--check --base base")["rules"][0]["flags"], |_| true).contains(&"weakens_rule")
    };
    assert_eq!([weakens("1h0m"), weakens("5m")], [true, false]);
}

#[test]
fn watch_sees_an_attack_whose_row_falls_under_an_exclusion() {
    let row = |user| json!({"user": user, "count": 1});
    let folder = folder_with(splunk("op=Put | stats count by user"), |_| row("svc-ci"), row("ann"));
    tuned(&folder);
    let watch = || folder.run("watch --rules rules --alerts alerts.ndjson").code;
    assert_eq!(watch(), 0);
    write_alerts(&folder, |_| row("svc-ci"), row("svc-ci"));
    assert_eq!(watch(), 1);
}

#[test]
fn watch_sees_an_attack_among_the_joined_values_of_a_row() {
    let row = |users| json!({"UserName": users});
    let rule = crowdstrike("a=1 | groupBy(aid, function=collect([UserName]))");
    let folder = folder_with(rule, |_| row("svc-ci"), row("ann\nbob"));
    tuned(&folder);
    let watch = || folder.run("watch --rules rules --alerts alerts.ndjson").code;
    assert_eq!(watch(), 0);
    write_alerts(&folder, |_| row("svc-ci"), row("ann\nsvc-ci"));
    assert_eq!(watch(), 1);
}

#[test]
fn an_attack_among_the_values_of_a_row_blocks_the_exclusion() {
    let collects = |more: &str| crowdstrike(&format!("a=1 | groupBy(aid, function=collect([UserName]{more}))"));
    let values = splunk("op=Put | stats values(user) as user by dest");
    for (rule, field, both) in [
        (values.clone(), "user", json!(["ann", "svc-ci"])),
        (values, "user", json!("ann\nsvc-ci")),
        (collects(""), "UserName", json!("ann\nsvc-ci")),
        (collects(r#", separator="; ""#), "UserName", json!("ann; svc-ci")),
    ] {
        let folder = folder_with(rule, |_| json!({field: "svc-ci"}), json!({field: both}));
        let report = &tune(&folder, "")["rules"][0];
        assert!(report["reason"].as_str().is_some_and(|why| why.contains("must keep firing")), "{report:#}");
    }
}

#[test]
fn a_row_is_silenced_only_if_all_its_values_are_excluded() {
    let rule = |exclusion: &str| splunk(&format!("op=Put {exclusion}| stats values(user) as user by dest"));
    let users = [json!("svc-a"), json!(["svc-a", "svc-b"]), json!(["svc-a", "bob"])];
    let row = |nth: usize| json!({"user": users[nth % 3]});
    let folder = folder_with(rule("NOT user IN (svc-a, svc-b) "), row, json!({"user": ["svc-a", "ann"]}));
    let noise = &folder.run("noisy --rules rules --alerts alerts.ndjson --format json").json()["rules"][0];
    assert_eq!([&noise["already_fixed"], &noise["true_positives"]], [8, 1]);

    folder.write("base/r.yml", rule(""));
    folder.write_lines("base/r.cases.ndjson", &[json!({"expect": "must_fire", "event": row(2)})]);
    let report = &tune(&folder, "--check --base base")["rules"][0];
    assert_eq!(report["after"]["alerts"], 5);
    assert_eq!(names(&report["gates"], |gate| gate["status"] == "unknown"), ["true_positives"]);
    assert_eq!(names(&report["gates"], |gate| gate["status"] == "failed"), ["must_fire_tests"]);
}

#[test]
fn a_filled_field_does_not_make_alerts_look_fixed() {
    let row = |user| json!({"user": user, "error": "none"});
    let rule = splunk("op=Put NOT error=* | fillnull value=none error | stats count by user error");
    assert!(tuned(&folder_with(rule, |_| row("svc-ci"), row("ann"))).contains("svc-ci"));
}

#[test]
fn a_field_with_no_place_is_named_as_the_reason() {
    let rule = splunk("op=Put | stats latest(actor) as user by dest");
    let report = &tune(&folder_with(rule, |_| json!({"user": "svc-ci"}), json!({"user": "ann"})), "")["rules"][0];
    assert!(report["reason"].as_str().unwrap().contains("`user` is not known to be a field"), "{report:#}");
}

/// Noisy rules `a` and `b`, which end in these macros. One file defines both `a_filter` and `b_filter`.
fn two_detections(macros: [&str; 2]) -> Folder {
    let (folder, mut all) = (Folder::new(), Vec::new());
    for (id, last) in ["a", "b"].into_iter().zip(macros) {
        let text = format!("name: {id}\nid: {id}\nsearch: op={id} | stats count by user | `{last}`\n");
        folder.write(&format!("rules/{id}.yml"), text);
        all.extend(alerts(id, "false_positive", 12, |_| json!({"user": format!("svc-{id}")})));
    }
    folder
        .write("rules/macros.yml", "name: a_filter\ndefinition: search *\n---\nname: b_filter\ndefinition: search *\n");
    folder.write_lines("alerts.ndjson", &all);
    folder
}

#[test]
fn fixes_in_one_file_of_macros_make_one_request() {
    let folder = two_detections(["a_filter", "b_filter"]);
    assert_eq!(tune(&folder, "--write")["requests"].as_array().unwrap().len(), 1);
    let text = folder.read("rules/macros.yml");
    let (first, second) = text.split_once("---").unwrap();
    assert!(first.contains(r#"NOT (user="svc-a")"#) && second.contains(r#"NOT (user="svc-b")"#), "{text}");
}

#[test]
fn a_filter_macro_that_another_rule_calls_is_left_alone() {
    let folder = two_detections(["a_filter", "a_filter"]);
    assert_eq!(tune(&folder, "--write --rule a")["rules"][0]["outcome"], "stopped");
    assert!(!folder.read("rules/macros.yml").contains("NOT"));
}
