//! `improve` through the binary: near misses with no model, then the roles with the scripted one.

use serde_json::{Value, json};
use squelch_agent::scripted::{ScriptedModel, Step};
use squelch_author::improve::LESSONS;
use squelch_store::Store;

use crate::folder::{Folder, sysmon};
use crate::support::{commit_rules, fires, names, rule};

pub const COMMAND: &str = "improve --rules rules --attack-logs attacks --benign-logs benign";
const WORD: &str = r"C:\Program Files\Office\winword.exe";

pub fn starts(parent: &str, program: &str, arguments: &str) -> Value {
    let (image, command) = (format!(r"C:\Windows\System32\{program}"), format!("{program} {arguments}"));
    sysmon(1, json!({"Computer": "ws-1", "ParentImage": parent, "Image": image, "CommandLine": command}))
}

pub fn routine() -> Vec<Value> {
    vec![starts(WORD, "splwow64.exe", "8192"), starts(r"C:\Windows\explorer.exe", "mshta.exe", "help.hta")]
}

pub fn attack(program: &str) -> Value {
    starts(WORD, program, "http://example.com/a")
}

fn shell_rule(id: &str) -> String {
    let lines = [
        "selection:",
        r"    ParentImage|endswith: '\winword.exe'",
        "    Image|endswith:",
        r"        - '\cmd.exe' # the usual one",
        r"        - '\wscript.exe'",
        "condition: selection",
    ];
    rule(id, "process_creation", &lines)
}

/// A rule for shells that Word starts, and a capture of routine events and these.
pub fn folder(events: &[Value]) -> Folder {
    let folder = Folder::new();
    folder.write("rules/a.yml", shell_rule("a"));
    folder.write_lines("attacks/one.ndjson", &[&routine(), events].concat());
    folder.write_lines("benign/day.ndjson", &routine());
    folder
}

fn improve(folder: &Folder, more: &str) -> Value {
    let run = folder.run(format!("{COMMAND} --format json {more}").trim());
    assert_eq!(run.code, 0, "{}", run.messages);
    run.json()["rules"].clone()
}

#[test]
fn the_missing_value_is_told_from_routine_near_misses_and_written_like_its_siblings() {
    let decoys =
        [starts(WORD, "WerFault.exe", "-u -p 4120"), starts(r"C:\Windows\System32\svchost.exe", "cmd.exe", "/c a.bat")];
    let folder = folder(&[&decoys[..], &[attack("mshta.exe")]].concat());
    let run = folder.run(COMMAND);
    for part in [
        "Improved, on weak evidence: Rule a",
        r"+            - '\mshta.exe'",
        "attacks/one.ndjson:5",
        "Not added:",
        "Add --write",
    ] {
        assert!(run.out.contains(part), "{part} in {}{}", run.out, run.messages);
    }
    assert_eq!(folder.read("rules/a.yml"), shell_rule("a"));

    let report = &improve(&folder, "--write")[0];
    assert_eq!(
        folder.read("rules/a.yml"),
        shell_rule("a").replace("wscript.exe'\n", "wscript.exe'\n            - '\\mshta.exe'\n")
    );
    let after = json!({
        "captures": 1, "detected": 1, "false_positives": 0, "host_days": 1,
        "precision": 1.0, "recall": 1.0, "f1": 1.0, "false_positives_per_host_day": 0.0,
    });
    assert_eq!((&report["before"]["recall"], &report["after"]), (&json!(0.0), &after));
    assert_eq!(names(&report["change"]["gates"], |gate| gate["status"] == "passed").len(), 7, "{report:#}");
    assert_eq!(improve(&folder, "")[0]["outcome"], "no_change_needed");
    assert!(!folder.path().join("squelch-data").exists());
}

#[test]
fn a_piece_of_a_command_is_as_general_as_its_siblings_and_csv_is_read() {
    let folder = folder(&[]);
    let lines =
        ["s:", r"    Image|endswith: '\reg.exe'", "    CommandLine|contains: [' export ', ' copy ']", "condition: s"];
    folder.write("rules/a.yml", rule("a", "process_creation", &lines));
    let row = |arguments: &str| format!("C:\\Windows\\System32\\reg.exe,reg.exe {arguments}\r\n");
    folder.write("one.csv", format!("\u{feff}Image,CommandLine\r\n{}", row(r"save HKLM\SAM C:\Users\kim\x81.tmp")));
    folder.write("day.csv", format!("Image,CommandLine\r\n{}", row(r"query HKLM\Software")));
    let command = "improve --rules rules --attack-logs one.csv --benign-logs day.csv --write";
    assert!(folder.run(command).messages.contains("--logsource"));
    assert_eq!(folder.run(&format!("{command} --logsource product=windows,category=process_creation")).code, 0);
    assert!(folder.read("rules/a.yml").contains("[' export ', ' copy ', ' save ']"), "{}", folder.read("rules/a.yml"));
}

#[test]
fn one_more_access_mask_is_the_one_that_grants_what_the_others_do() {
    let (folder, lines) = (
        folder(&[]),
        [r"s: {TargetImage|endswith: '\lsass.exe', GrantedAccess: ['0x1010', '0x1438']}", "condition: s"],
    );
    folder.write("rules/a.yml", rule("a", "process_access", &lines));
    let opens = |mask: &str| sysmon(10, json!({"TargetImage": r"C:\Windows\lsass.exe", "GrantedAccess": mask}));
    folder.write_lines("attacks/one.ndjson", &["0x1000", "0x1400", "0x001fffff"].map(opens));
    folder.write_lines("benign/day.ndjson", &[opens("0x1000")]);
    assert_eq!(improve(&folder, "")[0]["added"][0]["value"], "0x1fffff");
}

#[test]
fn a_value_that_the_benign_logs_have_needs_a_budget() {
    let folder = folder(&[attack("mshta.exe")]);
    let mut elsewhere = starts(WORD, "mshta.exe", "form.hta");
    elsewhere["Computer"] = "ws-2".into();
    folder.write_lines("benign/other.ndjson", &[elsewhere]);
    let report = &improve(&folder, "--write")[0];
    assert_eq!((&report["outcome"], &report["missed"]), (&json!("escalated"), &json!(["attacks/one.ndjson"])));
    assert_eq!(folder.read("rules/a.yml"), shell_rule("a"));

    folder.write("squelch.toml", "improve.false_positives_per_host_day = 0.5");
    let report = &improve(&folder, "")[0];
    assert_eq!(report["outcome"], "improved", "{report:#}");
    assert_eq!(
        (&report["after"]["false_positives_per_host_day"], &report["after"]["precision"]),
        (&json!(0.5), &json!(0.5))
    );
    folder.write("squelch.toml", "improve.false_positives_per_host_day = -1");
    assert_eq!(folder.run(COMMAND).code, 2);
}

#[test]
fn firing_on_a_routine_event_is_no_detection() {
    let noise = starts(WORD, "cmd.exe", "/c addin.bat");
    let folder = folder(&[noise.clone(), attack("mshta.exe")]);
    folder.write_lines("benign/other.ndjson", &[noise]);
    let report = &improve(&folder, "--write")[0];
    assert_eq!((&report["before"]["detected"], &report["after"]["detected"]), (&json!(0), &json!(1)));
    assert!(report["reason"].as_str().unwrap().contains("over the budget") && fires(&folder, &attack("mshta.exe")));
}

#[test]
fn captures_are_held_apart_to_judge_and_then_repaired_too() {
    let folder = folder(&[attack("mshta.exe")]);
    folder.write_lines("attacks/two.ndjson", &[attack("cscript.exe")]);
    folder.write_lines("attacks/three.ndjson", &[attack("regsvr32.exe")]);
    let report = &improve(&folder, "")[0];
    let held = &report["held_apart"]["after"];
    assert_eq!([&held["captures"], &held["detected"], &report["after"]["detected"]], [1, 0, 3], "{report:#}");
}

#[test]
fn among_many_rules_a_capture_goes_to_those_that_it_is_meant_for() {
    let folder = folder(&[attack("cscript.exe")]);
    let other = rule(
        "other",
        "process_creation",
        &["s: {CommandLine|contains: ['--donate-level', 'stratum+tcp']}", "condition: s"],
    );
    folder.write("rules/other.yml", &other);
    folder.write("rules/a.yml", format!("{}---\n{}", shell_rule("a"), shell_rule("b")));
    folder.write_lines("attacks/unrelated.ndjson", &[sysmon(3, json!({"DestinationPort": 4444}))]);
    let found = folder.run(&format!("{COMMAND} --write --format json")).json();
    assert!(found["rules"][0]["change"]["flags"].to_string().contains("only a near miss says"), "{found:#}");
    assert_eq!(found["unclaimed_captures"], json!(["attacks/unrelated.ndjson"]));
    assert_eq!((folder.read("rules/a.yml").matches("cscript").count(), folder.read("rules/other.yml")), (2, other));

    folder.write_lines("attacks/other/miner.ndjson", &[starts("a.exe", "b.exe", "--cpu-priority 5")]);
    let report = &improve(&folder, "")[2];
    assert_eq!(
        (&report["after"]["captures"], &report["added"][0]["value"]),
        (&json!(1), &json!("--cpu-priority")),
        "{report:#}"
    );
    assert_eq!(names(&report["change"]["flags"], |_| true), ["weak_evidence"]);
}

#[test]
fn a_large_folder_is_not_widened_wholesale_for_a_capture_that_is_nobodys() {
    let folder = folder(&[attack("cscript.exe")]);
    folder.write("rules/a.yml", Vec::from_iter((0..200).map(|id| shell_rule(&id.to_string()))).join("---\n"));
    assert_eq!(improve(&folder, ""), json!([]));
    assert_eq!(improve(&folder, "--rule 7")[0]["outcome"], "improved");
}

#[test]
fn a_rule_is_not_the_only_one_because_the_others_are_broken_or_not_owned() {
    let folder = folder(&[starts("a.exe", "b.exe", "--cpu-priority 5")]);
    let miner = ["s: {CommandLine|contains: ['--donate-level', 'stratum+tcp']}", "condition: s"];
    folder.write("rules/a.yml", rule("a", "process_creation", &miner));
    let out = folder.run(COMMAND).out;
    assert!(out.contains("Improved, on weak evidence") && out.contains("evidence for 1 edit is weak"), "{out}");
    folder.write("squelch.toml", "tune.not_owned = ['vendor']");
    for other in [shell_rule("b"), shell_rule("b").replace("condition: selection", "condition: missing")] {
        folder.write("rules/vendor/b.yml", other);
        assert_eq!(folder.run(&format!("{COMMAND} --format json")).json()["rules"], json!([]));
    }
}

#[test]
fn a_file_counts_once_however_it_is_named_and_an_empty_one_is_reported() {
    let folder = folder(&[attack("cmd.exe")]);
    folder.write_lines("benign/noise.ndjson", &[starts(WORD, "cmd.exe", "/c addin.bat")]);
    folder.write("attacks/empty.ndjson", "");
    let run = folder.run("improve --rules rules --attack-logs attacks ./attacks/one.ndjson --benign-logs benign benign/noise.ndjson --format json");
    let score = &run.json()["rules"][0]["before"];
    assert_eq!([&score["captures"], &score["false_positives"]], [1, 1]);
    assert!(run.messages.contains("1 log file with no event"), "{}", run.messages);
}

#[test]
fn a_rule_that_changed_meanwhile_costs_neither_the_report_nor_the_other_edits() {
    let folder = folder(&[attack("cscript.exe")]);
    folder.write("rules/b.yml", shell_rule("b"));
    let edited = folder.path().join("rules/a.yml");
    let command = format!("echo '# mine' >> {}", edited.display());
    folder.write("squelch.toml", format!("validator.command = ['sh', '-c', {command:?}]"));
    commit_rules(&folder);
    let run = folder.run(&format!("{COMMAND} --write"));
    assert!(run.code == 2 && run.messages.contains("a.yml: it has changed"), "{}", run.messages);
    assert!(run.out.contains("Rule a") && run.out.contains("Wrote 1 edit."), "{}", run.out);
    assert_eq!(["rules/a.yml", "rules/b.yml"].map(|file| folder.read(file).contains("cscript")), [false, true]);
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let folder = folder(&[attack("mshta.exe")]);
    folder.write("empty.ndjson", "");
    for (logs, message) in [
        ("attacks --benign-logs ./attacks/one.ndjson", "both the attack logs and the benign"),
        ("attacks --benign-logs empty.ndjson", "the benign logs have no event"),
        ("nowhere --benign-logs benign", "nowhere"),
        ("- --benign-logs benign", "standard input"),
    ] {
        let run = folder.run(&format!("improve --write --rules rules --attack-logs {logs}"));
        assert!(run.code == 2 && run.messages.contains(message), "{}", run.messages);
    }
    folder.write("squelch.toml", "validator.command = ['sh', '-c', '! grep -r mshta rules']");
    commit_rules(&folder);
    assert!(improve(&folder, "--write")[0]["reason"].as_str().unwrap().contains("validator"));
    assert_eq!(folder.read("rules/a.yml"), shell_rule("a"));

    folder.write("benign/cut.ndjson", format!("{}\n{{\"Image\": \n", routine()[0]));
    let run = folder.run(COMMAND);
    assert!(run.code == 1 && run.out.contains("Flag unread_alerts"), "{}", run.out);
}

pub fn use_model(folder: &Folder, steps: impl IntoIterator<Item = Step>, more: &str) -> ScriptedModel {
    let model = ScriptedModel::start(steps);
    let table =
        format!("{{ provider = 'anthropic', name = 'claude-opus-5-6', url = '{}', key.file = 'key' }}", model.url);
    folder.write("squelch.toml", format!("model = {table}\n{more}"));
    folder.write("key", "sk-test-0123456789");
    model
}

/// Two clauses reject it, so no single value helps.
fn distant_attack() -> Value {
    starts(r"C:\Program Files\Office\excel.exe", "regsvr32.exe", "/i:http://example.com/a")
}

fn edit(old: &str, new: &str, tips: &[u32]) -> Step {
    Step::call("submit_edit", json!({"idea": new, "replacements": [{"old": old, "new": new}], "tips_followed": tips}))
}

fn also(selection: &str, tips: &[u32]) -> Step {
    edit("condition: selection", &format!("more: {selection}\n    condition: selection or more"), tips)
}

fn good_edit(tips: &[u32]) -> Step {
    also("{CommandLine|contains: '/i:http'}", tips)
}

fn useless_edit(tips: &[u32]) -> Step {
    also("{CommandLine: never}", tips)
}

fn lesson(kind: &str, text: &str, dead_ends: &[u32]) -> Step {
    Step::call("submit_lesson", json!({"lesson": text, "kind": kind, "dead_ends_repeated": dead_ends}))
}

fn no_lesson() -> Step {
    lesson("tip", "", &[])
}

fn audit(keeps_its_meaning: bool) -> Step {
    Step::call("submit_audit", json!({"keeps_its_meaning": keeps_its_meaning, "reason": "so it seems"}))
}

fn course(course: &str) -> Step {
    Step::call("submit_course", json!({"course": course, "reason": "look at the command line"}))
}

fn reverted(report: &Value) -> Vec<&str> {
    report["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["reverted"].as_str().unwrap_or("kept"))
        .collect()
}

fn lessons(folder: &Folder) -> String {
    Store::open(&folder.path().join("squelch-data")).unwrap().skill(LESSONS).unwrap().unwrap().text
}

#[test]
fn regressions_are_reverted_until_a_pivot_finds_the_edit() {
    let folder = folder(&[distant_attack()]);
    folder.write_lines("attacks/two.ndjson", &[attack("cmd.exe")]);
    let steps = [
        edit("level: high", "level: low", &[]),
        edit("condition: selection", "more: {CommandLine|contains: '/i:http'}\n    condition: more", &[]),
        no_lesson(),
        also("{Image|contains: 'System32'}", &[]),
        no_lesson(),
        also("{ParentImage|contains: excel}", &[]),
        audit(false),
        no_lesson(),
        course("pivot"),
        Step::call("attack_events", json!({"containing": ["EXCEL"]})),
        good_edit(&[]),
        audit(true),
        no_lesson(),
    ];
    let model = use_model(&folder, steps, "");
    let report = &improve(&folder, "--write")[0];
    assert_eq!(report["outcome"], "improved", "{report:#}");
    for (why, part) in
        reverted(report).iter().zip(["true positive at attacks/two.ndjson:1", "gate volume", "auditor", "kept"])
    {
        assert!(why.contains(part), "{part} in {why}");
    }
    assert!(fires(&folder, &distant_attack()) && fires(&folder, &attack("cmd.exe")));
    let asked = Vec::from_iter(model.requests().iter().map(|request| request.newest()));
    assert!(asked[0].contains("rejected_by") && asked[1].contains("`level` must stay"), "{asked:#?}");
    assert!(asked[9].contains("look at the command line") && asked[10].contains(r#""matching":1"#), "{asked:#?}");
}

#[test]
fn noise_goes_though_the_attack_capture_has_it_too_and_a_new_field_is_read() {
    let from = |directory: &str, arguments: &str| {
        let mut event = starts(WORD, "cmd.exe", arguments);
        event["CurrentDirectory"] = directory.into();
        event
    };
    let noise = from(r"C:\Program Files\Addin\", "/c addin.bat");
    let folder = folder(&[noise.clone(), from(r"C:\Temp\", "/c whoami")]);
    folder.write_lines("benign/other.ndjson", &[noise]);
    let filter = "filter: {CurrentDirectory|contains: Addin}\n    condition: selection and not filter";
    let _model = use_model(&folder, [edit("condition: selection", filter, &[]), audit(true), no_lesson()], "");
    let report = &improve(&folder, "")[0];
    assert_eq!([&report["before"]["false_positives"], &report["after"]["false_positives"]], [1, 0], "{report:#}");
    assert_eq!(report["outcome"], "improved");
    assert!(names(&report["change"]["flags"], |_| true).contains(&"bypassable"), "{report:#}");
}

#[test]
fn an_edit_that_fails_on_the_captures_held_apart_is_reverted() {
    let folder = folder(&[distant_attack()]);
    for name in ["two", "three"] {
        folder.write_lines(&format!("benign/{name}.ndjson"), &routine());
    }
    let held =
        ["day", "two", "three"].into_iter().min_by_key(|name| squelch_records::digest([format!("{name}.ndjson")]));
    let installer = starts("setup.exe", "regsvr32.exe", "/i:http://updates.example.com/unseen");
    folder.write_lines(&format!("benign/{}.ndjson", held.unwrap()), &[installer]);
    let steps = [Step::call("benign_events", json!({"containing": []})), good_edit(&[]), audit(true), no_lesson()];
    let model = use_model(&folder, steps, "");
    let report = &improve(&folder, "--write")[0];
    assert!(report["reason"].as_str().unwrap().contains("held apart"), "{report:#}");
    assert_eq!(
        (&report["held_apart"]["after"]["false_positives"], folder.read("rules/a.yml")),
        (&json!(1), shell_rule("a"))
    );
    assert!(model.requests().iter().all(|request| !request.body.to_string().contains("unseen")));
}

#[test]
fn code_goes_first_and_the_time_limit_escalates_with_the_best_attempt() {
    let folder = folder(&[attack("mshta.exe")]);
    folder.write_lines("attacks/two.ndjson", &[distant_attack()]);
    let _model = use_model(&folder, [], "improve.minutes_per_rule = 0");
    let report = &improve(&folder, "--write")[0];
    assert_eq!((&report["reason"], &report["after"]["detected"]), (&json!("the time for one rule is up"), &json!(1)));
    assert!(fires(&folder, &attack("mshta.exe")));
}

#[test]
fn the_auditor_can_turn_down_a_near_miss_and_the_architect_can_escalate() {
    let folder = folder(&[attack("mshta.exe")]);
    let failures = std::iter::repeat_n([useless_edit(&[]), no_lesson()], 3).flatten();
    let _model = use_model(&folder, [audit(false)].into_iter().chain(failures).chain([course("escalate")]), "");
    let report = &improve(&folder, "--write")[0];
    assert_eq!(report["reason"], "the architect says: look at the command line");
    assert_eq!((&report["change"], reverted(report)[0]), (&Value::Null, "the auditor objects: so it seems"));
    assert_eq!(improve(&folder, "--no-model")[0]["outcome"], "improved");
}

#[test]
fn lessons_are_consolidated_counted_and_evicted_and_dead_ends_end_the_work_sooner() {
    let folder = folder(&[distant_attack()]);
    let first = [
        useless_edit(&[]),
        lesson("dead_end", "Exact commands never match.", &[]),
        useless_edit(&[]),
        lesson("tip", "Use switches.", &[]),
        good_edit(&[2]),
        audit(true),
        lesson("tip", "Match a switch.", &[]),
        Step::call("submit_merges", json!({"merges": [{"ids": [2, 3], "text": "Match the switch."}]})),
    ];
    let _model = use_model(&folder, first, "");
    improve(&folder, "");
    let dead_end = "- Dead end: Exact commands never match.";
    assert_eq!(
        lessons(&folder),
        format!("- Tip: Match the switch. (helped 1 of 1 times)\n{dead_end} (helped 0 of 0 times)\n")
    );

    // Each repeat of a dead end goes to the architect at once, and the second ends the work.
    let (fail, repeat) = ([useless_edit(&[2]), no_lesson()], [useless_edit(&[2]), lesson("dead_end", "", &[1])]);
    let model = use_model(&folder, [&fail[..], &repeat, &[course("continue")], &fail, &repeat].concat(), "");
    assert_eq!(improve(&folder, "")[0]["reason"], "the attempts keep running into known dead ends");
    let opening = &model.requests()[0];
    assert!(
        opening.newest().contains("Match the switch.")
            && !opening.body["system"].to_string().contains("Match the switch.")
    );
    assert_eq!(lessons(&folder), format!("{dead_end} (helped 0 of 2 times)\n"));
}

#[test]
fn a_team_changes_a_role_through_its_files() {
    let folder = folder(&[attack("mshta.exe")]);
    folder.write("prompts/improve-auditor.toml", "prompts = ['improve-auditor', 'house-rules']");
    folder.write("prompts/house-rules.md", "Office rules are sacred.");
    let model = use_model(&folder, [audit(true)], "agent.prompts = 'prompts'");
    assert_eq!(improve(&folder, "")[0]["outcome"], "improved");
    assert!(model.requests()[0].body["system"].to_string().contains("Office rules are sacred."));
}
