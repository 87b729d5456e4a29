use serde_json::json;

use crate::folder::Folder;
use crate::support::{lsass_rule, rule};

/// The findings in the folder's `rules`, each as `level code:line hint`.
fn findings(folder: &Folder) -> Vec<String> {
    let run = folder.run("lint rules --format json");
    let brief = |finding: &serde_json::Value| {
        let [level, code, hint] = ["level", "code", "hint"].map(|key| finding[key].as_str().unwrap());
        format!("{level} {code}:{} {hint}", finding["line"])
    };
    let found: Vec<_> = run.json()["findings"].as_array().unwrap().iter().map(brief).collect();
    assert_eq!(run.code, i32::from(!found.is_empty()));
    found
}

/// Each of `expected` is how a finding starts.
#[track_caller]
fn check(text: &str, expected: &[&str]) {
    let folder = Folder::new();
    folder.write("rules/a.yml", text);
    let found = findings(&folder);
    let is_expected = found.iter().zip(expected).all(|(found, start)| found.starts_with(start));
    assert!(is_expected && found.len() == expected.len(), "{text}\n{found:#?}");
}

/// Its first selection is on line 7.
fn sigma(selections: &[&str], condition: &str) -> String {
    rule("a", "process_creation", &[selections, &[&format!("condition: {condition}")]].concat())
}

fn spl(search: &str) -> String {
    format!("name: A\nsearch: |\n  {search}\n")
}

fn cql(filter: &str) -> String {
    format!("name: A\nsearch:\n  filter: |\n    {filter}\n")
}

#[test]
fn a_comparison_without_its_operator() {
    check(&spl("index=win EventCode 4688"), &["error missing-operator:3 write `EventCode=`"]);
    check(&spl("index=win EventCode:4688"), &["error missing-operator:3"]);
    check(
        &spl("| tstats count from datamodel=Endpoint.Processes where Processes.process_name \"a\""),
        &["error missing"],
    );
    check(&cql("#event_simpleName ProcessRollup2"), &["error missing-operator:4"]);
    check(&cql("a=1 | CommandLine /whoami/i"), &["error missing-operator:4"]);
    check(&sigma(&[r"s: [Image|endswith '\a.exe']"], "s"), &["error missing-operator:7"]);
    check(&cql("Vendor.action \"created\""), &["warning missing-operator:4"]);
    check(&spl("comm insmod | stats count by comm"), &["warning missing-operator:3"]);
    check(&spl("index=auth mimikatz.exe failed password \"EventCode 4688\""), &[]);
}

#[test]
fn sound_queries_that_look_like_mistakes() {
    for search in [
        "sourcetype::syslog EventCode::4688",
        "index=enterprise_index source=example.log sourcetype=todo-app",
        "a=1 | map search=\"search index=$index$\"",
        "a=1 NOT b=* | fillnull value=x b | search b=x",
        "a=1 NOT b=* | lookup list a | search b=*",
    ] {
        check(&spl(search), &[]);
    }
    check(&cql("a=1 | b!=* | default(field=b, value=x) | b=x"), &[]);
}

#[test]
fn a_placeholder_index() {
    for index in ["your_index", "<index>", "\"YOUR-INDEX-HERE\"", "changeme", "$index$"] {
        check(&spl(&format!("index={index} a=1")), &["error placeholder:3"]);
    }
    check(&cql("#repo=my_repo | a=1"), &["error placeholder:4"]);
    check(&spl("index=todoist OR index=mysql OR index=enterprise_systems ``` index=your_index ```"), &[]);
}

#[test]
fn an_unknown_field_or_source_names_the_nearest() {
    check(&sigma(&["s: {ComandLine: a}"], "s"), &["error unknown-field:7 did you mean `CommandLine`?"]);
    check(&sigma(&["s: {TargetFilename: a}"], "s"), &["warning unknown-field:7"]);
    check(
        &lsass_rule("a").replace("process_access", "proces_access"),
        &["error unknown-source:5 did you mean `process_access`?"],
    );
    check(&lsass_rule("a").replace("process_access", "telepathy"), &["warning unknown-source:5"]);
    check(
        &spl("| tstats count from datamodel=Endpoint.Processes by Processes.proces_name"),
        &["error unknown-field:3 did you mean `process_name`?"],
    );
    check(&cql("ImageFilename=a | Vendor.anything=b"), &["warning unknown-field:4 did you mean `ImageFileName`?"]);
}

#[test]
fn a_misspelt_program_or_flag() {
    check(
        &sigma(&[r"s: {Image|endswith: '\powershel.exe'}"], "s"),
        &["warning misspelling:7 did you mean `powershell`?"],
    );
    check(&spl("CommandLine=\"* -encodedcomand *\""), &["warning misspelling:3 did you mean `encodedcommand`?"]);
    check(&cql(r"FileName=/\bcertutl\.exe$/i"), &["warning misspelling:4 did you mean `certutil`?"]);
    check(&sigma(&["s: {CommandLine|contains: [' -encodedcomman', 'ownloadstring', '/cwhoami']}"], "s"), &[]);
}

#[test]
fn an_unused_or_impossible_selection() {
    check(&sigma(&["s: {Image: a}", "spare: {Image: b}"], "s"), &["warning unused-selection:8"]);
    check(
        &sigma(&["s1: {Image|endswith: a}", "s2: {Image|endswith: b}"], "all of s*"),
        &["error impossible-selection:8"],
    );
    check(&sigma(&["s1: {Image|endswith: ab}", "s2: {Image|endswith: [b, c]}"], "all of s*"), &[]);
    check(&spl("EventCode=1 EventCode=3"), &["error impossible-selection:3"]);
    check(&spl("EventCode=1 | eval EventCode=3 | search EventCode=3"), &[]);
}

#[test]
fn a_filter_that_swallows_the_rule() {
    let selections = ["s1: {Product|endswith: a.x}", "s2: {Company: b}", "f: {Product|contains: .x}"];
    check(&sigma(&selections, "all of s* and not f"), &["error swallowed-rule:9"]);
    check(&sigma(&selections, "1 of s* and not f"), &["warning swallowed-selection:9"]);
    check(&sigma(&["s: {Product|contains: .x}", "f: {Product|endswith: a.x}"], "s and not f"), &[]);
    check(&spl("action=blocked NOT action=block*"), &["error swallowed-rule:3"]);
}

#[test]
fn an_exclusion_that_the_bypass_check_defeats() {
    let with = |filter: &str| {
        lsass_rule("a").replace("condition: selection", &format!("f: {filter}\n    condition: selection and not f"))
    };
    check(
        &with(r"{SourceImage|endswith: '\agent.exe'}"),
        &[r"warning bypassable-exclusion:9 try SourceImage = C:\Users\Public\agent.exe"],
    );
    check(&with(r"{SourceImage: 'C:\Program Files\Vendor\agent.exe'}"), &[]);
}

#[test]
fn duplicates_and_rules_that_do_not_load() {
    let folder = Folder::new();
    folder.write("rules/a.yml", sigma(&["s: {Image: [a, b]}"], "s"));
    folder.write("rules/b.yml", sigma(&["other: {Image: [B, A]}"], "other"));
    folder.write("rules/c.yml", sigma(&["s: {Image|endwith: a}"], "s"));
    let codes: Vec<_> = findings(&folder).iter().map(|found| found.split(':').next().unwrap().to_owned()).collect();
    assert_eq!(codes, ["warning duplicate-logic", "error duplicate-id", "error unknown-modifier"]);
}

#[test]
fn settings_extend_what_is_known() {
    let folder = Folder::new();
    folder.write("rules/a.yml", sigma(&["s: {Tenant: svhost.exe}", "spare: {Image: b}"], "s"));
    assert_eq!((findings(&folder).len(), folder.run("lint rules --errors-only").code), (3, 0));
    let source = "{ category = 'process_creation', fields = ['Tenant'] }";
    folder.write(
        "squelch.toml",
        format!("[lint]\nignore = ['unused-selection']\nprograms = ['svhost.exe']\nsources = [{source}]"),
    );
    assert_eq!(findings(&folder), [""; 0]);
}

#[test]
fn people_get_the_source_line_and_forges_get_sarif() {
    let folder = Folder::new();
    folder.write("rules/a b.yml", sigma(&["s: {Imgae: a}"], "s"));
    insta::assert_snapshot!(folder.run("lint rules").out, @r"
    error[unknown-field]: `Imgae` is not a known field of windows/process_creation
     --> rules/a b.yml:7:9
      |
    7 |     s: {Imgae: a}
      |         ^^^^^ did you mean `Image`?

    1 error and 0 warnings in 1 rule
    ");
    let result = &folder.run("lint ./rules --format sarif").json()["runs"][0]["results"][0];
    assert_eq!([&result["ruleId"], &result["level"]], ["unknown-field", "error"]);
    let place = json!({"artifactLocation": {"uri": "rules/a%20b.yml"}, "region": {"startLine": 7}});
    assert_eq!(result["locations"][0]["physicalLocation"], place);
    assert_eq!(folder.run("lint nowhere").code, 2);
}
