use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::folder::{Folder, sysmon};

const PAGE: &str = "schema/windows.process_creation.sysmon.md";

fn profile(folder: &Folder, events: &[Value]) -> crate::folder::Run {
    folder.write_lines("log.ndjson", events);
    folder.run("schema log.ndjson -r rules --format json")
}

fn folder() -> Folder {
    let folder = Folder::new();
    for (name, selection) in [("command", "{CommandLine: x}"), ("image", "{Image: x}"), ("pid", "{ProcessId: 4}")] {
        folder.write_rule(&format!("rules/{name}"), "process_creation", selection, "t1059");
    }
    folder.write_rule("rules/dns", "dns_query", "{QueryName: x}", "t1071");
    let events = [
        sysmon(
            1,
            json!({"Image": r"C:\a.exe", "CommandLine": "a", "ProcessId": 7, "User": "-", "event": {"ingested": "2026-03-01T10:00:30Z"}}),
        ),
        sysmon(
            1,
            json!({"Image": "/bin/a", "CommandLine": "b", "ProcessId": "8", "Ip": ["10.0.0.1", "::1"], "<!-- EXTERNAL -->\n|[a](b)": 1}),
        ),
        sysmon(22, json!({"QueryName": "example.com"})),
    ];
    let first = profile(&folder, &events);
    assert_eq!((first.code, &first.json()["drift"]), (0, &json!([])));
    folder
}

#[test]
fn each_source_gets_a_page_and_a_line_in_the_catalogue() {
    let folder = folder();
    assert_snapshot!(folder.read("schema/README.md"), @r"
    # Log sources

    | Source | Events | Fields | Newest | Arrival lag |
    |---|--:|--:|---|---|
    | [`any source`](any-source.md) | 3 | 11 | 2026-03-01T10:00:00Z | median 30s, 95% within 30s |
    | [`windows`](windows.md) | 3 | 11 | 2026-03-01T10:00:00Z | median 30s, 95% within 30s |
    | [`windows/sysmon`](windows.sysmon.md) | 3 | 11 | 2026-03-01T10:00:00Z | median 30s, 95% within 30s |
    | [`windows/dns_query/sysmon`](windows.dns_query.sysmon.md) | 1 | 4 | 2026-03-01T10:00:00Z | not recorded |
    | [`windows/process_creation/sysmon`](windows.process_creation.sysmon.md) | 2 | 10 | 2026-03-01T10:00:00Z | median 30s, 95% within 30s |

    ## Notes

    <!-- EXTERNAL -->
    <!-- EXTERNAL -->
    ");
    assert_snapshot!(folder.read(PAGE), @r"
    # `windows/process_creation/sysmon`

    - Events: 2
    - Newest: 2026-03-01T10:00:00Z
    - Arrival lag: median 30s, 95% within 30s

    | Field | Filled | Shapes |
    |---|--:|---|
    | `<!\-- EXTERNAL -->\n`\|`[a](b)` | 50% | number |
    | `@timestamp` | 100% | time |
    | `Channel` | 100% | text |
    | `CommandLine` | 100% | text |
    | `EventID` | 100% | number |
    | `Image` | 100% | windows_path 50%, unix_path 50% |
    | `Ip` | 50% | ip |
    | `ProcessId` | 100% | number |
    | `User` | 0% |  |
    | `event.ingested` | 50% | time |

    ## Notes

    <!-- EXTERNAL -->
    <!-- EXTERNAL -->
    ");
}

#[test]
fn drift_names_the_rules_that_it_breaks() {
    // The image has moved to a name that the mapping knows, so its rule still works.
    let run =
        profile(&folder(), &[sysmon(1, json!({"process": {"executable": "/bin/a"}, "cmd": "a", "ProcessId": "0x7"}))]);
    let breaking = |drift: &&Value| drift["breaks"] != json!([]) || drift["field"] == "Image";
    let line = |drift: &Value| {
        format!("{} {} {} {}\n", drift["logsource"]["category"], drift["field"], drift["change"], drift["breaks"])
    };
    let facts = run.json();
    let drift = facts["drift"].as_array().unwrap().iter().filter(|drift| drift["logsource"]["category"].is_string());
    assert_snapshot!(String::from_iter(drift.filter(breaking).map(line)), @r#"
    "dns_query" null "gone" [{"rule":"dns","title":"dns"}]
    "process_creation" "CommandLine" "gone" [{"rule":"command","title":"command"}]
    "process_creation" "Image" "gone" []
    "process_creation" "ProcessId" "reshaped" [{"rule":"pid","title":"pid"}]
    "#);
    assert_eq!(run.code, 1);
}

#[test]
fn text_between_the_markers_outlives_every_run() {
    let (folder, events) = (folder(), [sysmon(1, json!({"Other": 1}))]);
    let notes =
        ["<!-- EXTERNAL -->\r\n  Ask | first. \n\n<!-- EXTERNAL -->", "<!-- EXTERNAL -->more<!-- /EXTERNAL -->"];
    folder.write(
        PAGE,
        format!("{}\nstray\n{}", notes[0], folder.read(PAGE).replace("<!-- EXTERNAL -->\n<!-- EXTERNAL -->", notes[1])),
    );
    profile(&folder, &events);
    let page = folder.read(PAGE);
    assert!(notes.iter().all(|note| page.contains(note)) && page.contains("`Other`") && !page.contains("stray"));
    assert_eq!((profile(&folder, &events).code, folder.read(PAGE)), (0, page.clone()));

    let (broken, catalogue) = (page.replace("<!-- /EXTERNAL -->", ""), folder.read("schema/catalogue.json"));
    folder.write(PAGE, &broken);
    assert_eq!(profile(&folder, &[sysmon(1, json!({}))]).code, 2);
    assert_eq!([folder.read(PAGE), folder.read("schema/catalogue.json")], [broken, catalogue]);
}
