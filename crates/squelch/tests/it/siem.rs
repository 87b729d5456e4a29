//! The commands that talk to a SIEM, against a scripted LogScale.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::folder::{Folder, sysmon};
use crate::server::{Server, reply};

const PIPELINE: &str = "
vars: {tools: [a.exe, b.exe]}
transformations:
  - {type: value_placeholders}
  - {type: field_name_mapping, mapping: {Image: ImageFileName}}
  - type: add_condition
    conditions: {'#event_simpleName|cased': ProcessRollup2}
    rule_conditions: [{type: logsource, category: process_creation}]
";

/// A folder whose settings name a server with these replies as `edr`.
fn folder(replies: Vec<String>) -> (Folder, Server) {
    let (folder, server) = (Folder::new(), Server::start(replies));
    let rest = "kind = 'logscale'\nrepository = 'r'\ntoken = { file = 'token' }\npipelines = ['pipeline.yml']";
    folder.write("squelch.toml", format!("[siem.edr]\nurl = '{}'\n{rest}\n", server.url));
    folder.write("token", "s3cret");
    folder.write("pipeline.yml", PIPELINE);
    folder.write_rule("rules/tools", "process_creation", "{Image|expand: '%tools%'}", "t1059");
    (folder, server)
}

fn job(rows: &[Value]) -> Vec<String> {
    let done = json!({"done": true, "events": rows, "metaData": {"eventCount": rows.len()}});
    vec![reply(200, &[], r#"{"id":"j"}"#), reply(200, &[], &done.to_string()), reply(204, &[], "")]
}

fn counted(count: usize) -> Vec<String> {
    job(&[json!({"squelch_count": count.to_string(), "squelch_day": "0"})])
}

#[test]
fn render_uses_the_pipelines_and_sends_nothing() {
    let (folder, server) = folder(Vec::new());
    assert_snapshot!(folder.run("render -r rules --to edr").out, @r#"#event_simpleName="ProcessRollup2" and (ImageFileName=/^a\.exe$/i or ImageFileName=/^b\.exe$/i)"#);
    assert_snapshot!(folder.run("render -r rules --to splunk -p pipeline.yml").out, @r#"search ImageFileName IN ("a.exe", "b.exe") | where isnotnull(mvfind('#event_simpleName', "^ProcessRollup2\\z"))"#);
    assert_snapshot!(folder.run("render -r rules --to absent").messages, @"error: the settings have no [siem.absent]; there is [siem.edr]");
    folder.write_rule("hour", "process_creation", "{UtcTime|hour: 3}", "t1");
    let refused = folder.run("render -r hour.yml --to edr");
    assert_eq!((refused.code, &*refused.out, server.requests().len()), (1, "", 0));
}

#[test]
fn coverage_and_schema_ask_the_siem() {
    let sample = || {
        [
            counted(40),
            job(&[
                json!({"ImageFileName": "/bin/a", "@timestamp": 1772359200000u64, "@ingesttimestamp": "1772359204000"}),
            ]),
        ]
        .concat()
    };
    let (folder, server) = folder([counted(40), counted(3), sample(), sample()].concat());
    assert_eq!(folder.run("coverage -r rules --siem edr --format json").json()["rules"][0]["matches"], 3);
    let asked: Value = server.bodies()[0].parse().unwrap();
    assert_eq!(asked["end"].as_u64().unwrap() - asked["start"].as_u64().unwrap(), 7 * 86_400_000);
    assert_eq!(folder.run("schema --siem edr --days 1 --until 2026-03-02").code, 0);
    assert_snapshot!(folder.read("schema/process_creation.md"), @r"
    # `process_creation`

    - Events: 40 from 2026-03-01T00:00:00Z to 2026-03-02T00:00:00Z; fields are from a sample of 1
    - Newest: 2026-03-01T10:00:00Z, 14h before the end
    - Arrival lag: median 4s, 95% within 4s

    | Field | Filled | Shapes |
    |---|--:|---|
    | `@ingesttimestamp` | 100% | number |
    | `@timestamp` | 100% | number |
    | `ImageFileName` | 100% | unix_path |

    ## Notes

    <!-- EXTERNAL -->
    <!-- EXTERNAL -->
    ");
}

#[test]
fn doctor_says_what_to_fix_in_each_connection() {
    let forge =
        Server::start([reply(200, &[], r#"{"default_branch":"main"}"#), reply(200, &[], "[]"), reply(404, &[], "no")]);
    let (folder, server) = folder([job(&[json!({"a": 1})]), job(&[]), vec![reply(401, &[], "s3cret?")]].concat());
    let table =
        format!("[forge]\nkind = 'gitlab'\nurl = '{}'\nproject = 'a/b'\ntoken = {{ file = 'token' }}", forge.url);
    folder.write("squelch.toml", folder.read("squelch.toml") + &table);
    let runs = [0, 1, 1].map(|code| Some(folder.run("doctor")).filter(|run| run.code == code).unwrap().out);
    let shown = runs[0].clone() + &runs[1] + runs[2].lines().nth(1).unwrap();
    assert_snapshot!(shown.replace(&server.url, "SIEM").replace(&forge.url, "FORGE"), @r"
    Connection  Result  Detail
    siem.edr    ok      searches run, and find events from the last day
    forge       ok      a/b can be read and has 0 requests from Squelch; writing was not tried
    Connection  Result  Detail
    siem.edr    failed  searches run but find no event from the last day; check `index`, and that the token may read it
    forge       failed  GET FORGE/api/v4/projects/a%2Fb: HTTP 404: no (a name in the settings is wrong, or the token may not see it)
    siem.edr    failed  POST SIEM/api/v1/repositories/r/queryjobs: HTTP 401: ***? (the token is wrong or has expired)
    ");
    assert!(forge.routes().iter().all(|route| route.starts_with("GET ")));
}

/// What `tune` reports of a rule that one program trips, when the SIEM gives these replies.
fn tuned(replies: Vec<String>) -> Value {
    let (folder, _server) = folder(replies);
    folder.write_rule("rules/tools", "process_creation", r"{Image|endswith: '\whoami.exe'}", "t1033");
    let alert = |number: u32| {
        let (image, parent) = (r"C:\Windows\System32\whoami.exe", r"C:\Program Files\Inventory\agent.exe");
        let event = sysmon(
            1,
            json!({"Image": image, "ParentImage": parent, "CommandLine": "whoami", "Computer": format!("ws{number}")}),
        );
        json!({"rule": "tools", "label": "false_positive", "time": format!("2026-03-{}T10:00:00Z", 10 + number), "event": event})
    };
    folder.write_lines("alerts.ndjson", &Vec::from_iter((0..12).map(alert)));
    folder.run("tune -r rules --alerts alerts.ndjson --siem edr --format json").json()["rules"][0].take()
}

#[test]
fn tune_puts_the_siems_counts_in_the_proof() {
    let report = tuned([counted(0), counted(5), counted(90), counted(4)].concat());
    assert_eq!((&report["outcome"], &report["siem"]["days"][0]), (&json!("tuned"), &json!([90, 4])));
}

#[test]
fn a_query_error_stops_a_tune_and_a_time_out_flags_it() {
    let rejected = tuned(vec![reply(400, &[], "unknown function"); 2]);
    let gate = rejected["gates"].as_array().unwrap().iter().find(|gate| gate["name"] == "rule_runs").unwrap();
    assert_eq!([&rejected["outcome"], &gate["status"]], ["stopped", "failed"]);

    let mut slow = counted(0);
    slow[1] = reply(200, &[], r#"{"done":false,"cancelled":true}"#);
    let flagged = tuned([slow.clone(), slow].concat());
    assert_eq!(flagged["outcome"], "tuned");
    assert!(flagged["flags"].as_array().unwrap().iter().any(|flag| flag["name"] == "siem_timeout"));
}

/// What `watch` reports of the one exclusion in `rule`, and the first query that it sent.
fn watched(rule: &str, replies: Vec<String>) -> (i32, Value, Value) {
    let (folder, server) = folder(replies);
    folder.write("rules/tools.yml", rule);
    let run = folder.run("watch -r rules --all --siem edr --days 1 --format json");
    (run.code, run.json()["exclusions"][0].take(), server.bodies()[0].parse::<Value>().unwrap()["queryString"].take())
}

#[test]
fn watch_counts_on_the_siem_what_an_exclusion_silences() {
    let detection = ["s: {Image|cased: a}", "f: {User|cased: svc}", "condition: s and not f"];
    let sigma = crate::support::rule("tools", "process_creation", &detection);
    let (code, found, query) = watched(&sigma, [counted(7), counted(90)].concat());
    assert_eq!((code, &found["hits"]), (0, &json!(7)));
    assert!(query.as_str().unwrap().contains(r#"ImageFileName="a" and User="svc""#), "{query}");

    let (code, found, _) = watched(&sigma, [counted(0), counted(90)].concat());
    assert_eq!((code, &found["concerns"]), (1, &json!(["stale"])));

    let mut cancelled = counted(0);
    cancelled[1] = reply(200, &[], r#"{"done":true,"cancelled":true}"#);
    let (code, found, _) = watched(&sigma, [cancelled, counted(90)].concat());
    assert_eq!((code, &found["hits"], &found["concerns"]), (1, &Value::Null, &json!([])));
}

#[test]
fn watch_runs_a_query_in_its_own_words() {
    let rule = "name: Tools\nsearch:\n  filter: '#repo=edr Image=a | not (User=svc) | groupBy(aid) | _count>3'\n";
    let (code, found, query) = watched(rule, [counted(7), counted(90)].concat());
    assert_eq!((code, &found["hits"]), (0, &json!(7)));
    assert_eq!(query, "#repo=edr Image=a |  (User=svc) | groupBy(aid) | _count>3\n| count(as=squelch_count)");
}
