use insta::assert_snapshot;
use serde_json::json;

use crate::folder::{Folder, sysmon};
use crate::support::rule;

fn folder() -> Folder {
    let folder = Folder::new();
    let detection = [
        "selection:",
        r"    Image|endswith: '\tool.exe'",
        "    CommandLine|contains: '--export'",
        "filter:",
        "    User: backup",
        "condition: selection and not filter",
    ];
    folder.write("a.yml", rule("a", "process_creation", &detection));
    let start = |image: &str, command: &str, user: &str| {
        sysmon(1, json!({"Image": image, "CommandLine": command, "User": user}))
    };
    let events = [
        start("other", "--list", "u"),
        start(r"C:\tool.exe", "--list", "u"),
        start(r"C:\tool.exe", "--exprt\u{1b}", "u"),
        start(r"C:\tool.exe", "--export", "u"),
    ];
    folder.write_lines("log.ndjson", &events);
    folder
}

#[test]
fn each_clause_has_its_count_and_the_nearest_miss_its_reason() {
    assert_snapshot!(folder().run("explain --rule a.yml log.ndjson").out, @r"
    Rule a
    Fires on 1 of 4 events from windows/process_creation (4 events read).

    Events  Match  Miss  Clause
         1  yes    no    all of
         1  yes    no      selection
         3  yes    yes       Image|endswith: '\tool.exe'
         1  yes    no <      CommandLine|contains: '--export'
         4  yes    yes     not
         0  no     no        filter
         0  no     no          User: 'backup'

    Match: log.ndjson:4 fires on:
      Image|endswith: '\tool.exe'
        the event has C:\tool.exe
      CommandLine|contains: '--export'
        the event has --export

    Nearest miss: log.ndjson:3 is rejected by:
      CommandLine|contains: '--export'
        the event has --exprt\u{1b}

    0 events had no recognised source
    0 of 1 rule had no events to run on
    ");
}

#[test]
fn one_record_can_be_asked_for() {
    let explanation =
        folder().run("explain --rule a.yml log.ndjson --record 1 --format json").json()["rules"][0].take();
    assert_eq!(
        (&explanation["first_match"], &explanation["nearest_miss"]["rejected_by"]),
        (&json!(null), &json!([2, 3]))
    );
}

#[test]
fn a_rule_with_no_events_says_what_the_logs_hold() {
    let folder = folder();
    folder.write_lines("log.ndjson", &[sysmon(22, json!({}))]);
    let out = folder.run("explain --rule a.yml log.ndjson").out;
    assert!(out.contains("Did not run") && out.contains("windows/dns_query"), "{out}");
}
