//! Rules, alerts and repositories for the tests of tuning.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::folder::{Folder, sysmon};

pub const AGENT: &str = r"C:\Program Files\Vendor\agent.exe";

/// A copy of `examples/`, as `rules` and `alerts.ndjson`.
pub fn examples() -> Folder {
    let (folder, examples) = (Folder::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples"));
    for rule in examples.join("rules").read_dir().unwrap().map(Result::unwrap) {
        folder.write(&format!("rules/{}", rule.file_name().display()), std::fs::read(rule.path()).unwrap());
    }
    folder.write("alerts.ndjson", std::fs::read(examples.join("alerts.ndjson")).unwrap());
    folder
}

/// A Windows rule with the id `id`, whose `detection` section has these lines.
pub fn rule(id: &str, category: &str, detection: &[&str]) -> String {
    let detection: String = detection.iter().map(|line| format!("    {line}\n")).collect();
    format!(
        "title: Rule {id}\nid: {id}\nlogsource:\n    product: windows\n    category: {category}\ndetection:\n{detection}level: high\n"
    )
}

/// A rule for any process that opens LSASS.
pub fn lsass_rule(id: &str) -> String {
    rule(id, "process_access", &["selection:", r"    TargetImage|endswith: '\lsass.exe'", "condition: selection"])
}

pub fn opens_lsass(program: &str) -> Value {
    sysmon(10, json!({"SourceImage": program, "TargetImage": r"C:\Windows\System32\lsass.exe"}))
}

/// `count` alerts, one a day on three hosts in turn.
pub fn alerts(rule: &str, label: &str, count: usize, event: impl Fn(usize) -> Value) -> Vec<Value> {
    let alert = |nth: usize| {
        let time = format!("2026-03-{:02}T10:00:00Z", 1 + nth % 28);
        json!({"rule": rule, "time": time, "entities": {"host": format!("ws-{}", nth % 3)}, "event": event(nth), "label": label})
    };
    (0..count).map(alert).collect()
}

/// A rule `a` for LSASS access, with twelve benign alerts from [`AGENT`] and one attack.
pub fn noisy_folder() -> Folder {
    let folder = Folder::new();
    folder.write("rules/a.yml", lsass_rule("a"));
    let attack = alerts("a", "true_positive", 1, |_| opens_lsass(r"C:\Users\Public\dump.exe"));
    folder.write_lines("alerts.ndjson", &[alerts("a", "false_positive", 12, |_| opens_lsass(AGENT)), attack].concat());
    folder
}

/// The reports of `tune` with these further arguments.
pub fn tune(folder: &Folder, more: &str) -> Value {
    folder.run(format!("tune --rules rules --alerts alerts.ndjson --format json {more}").trim()).json()
}

/// The `name` of each of `list` for which `keep` holds.
pub fn names(list: &Value, keep: impl Fn(&Value) -> bool) -> Vec<&str> {
    list.as_array().unwrap().iter().filter(|item| keep(item)).map(|item| item["name"].as_str().unwrap()).collect()
}

/// Whether the folder's rules fire on `event`.
pub fn fires(folder: &Folder, event: &Value) -> bool {
    folder.write_lines("event.ndjson", std::slice::from_ref(event));
    folder.run("scan --rules rules event.ndjson --format json").json()["alerts"] != 0
}

pub fn git(folder: &Folder, arguments: &[&str]) {
    git_as(folder, "tester", "2026-01-01T00:00:00Z", arguments);
}

pub fn git_as(folder: &Folder, author: &str, date: &str, arguments: &[&str]) {
    let mut git = Command::new("git");
    git.current_dir(folder.path())
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_AUTHOR_DATE", date)
        .env("GIT_COMMITTER_DATE", date);
    let output = git
        .args(["-c", &format!("user.name={author}"), "-c", "user.email=tester@example.com"])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Makes the folder a repository whose main branch has its rules.
pub fn commit_rules(folder: &Folder) {
    git(folder, &["init", "--initial-branch=main"]);
    git(folder, &["add", "rules"]);
    git(folder, &["commit", "--message=Add rules"]);
}
