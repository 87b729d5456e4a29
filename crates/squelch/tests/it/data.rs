//! `import`, `export`, and the store as evidence.

use serde_json::{Value, json};

use crate::service::Site;

const ALERTS: &str = r#"{"id":"a","time":"2026-03-01T09:30:00Z","rule":"r","event":{"x":1},"label":"benign","labelled_by":"person","note":"n"}
{"id":"b","time":"2026-03-01T09:31:00Z","rule":"r","label":"false_positive","labelled_by":"agent"}
"#;

fn site() -> Site {
    let site = Site::new("");
    site.write("alerts.ndjson", ALERTS);
    assert_eq!(site.run("import alerts.ndjson --data d").1, "Imported 2 alerts; 0 already stored\n");
    site
}

#[test]
fn an_export_is_what_was_imported() {
    let site = site();
    assert_eq!(site.run("import alerts.ndjson --data d").1, "Imported 0 alerts; 2 already stored\n");
    assert_eq!(site.run("export alerts --data d").1, ALERTS);
    let list: Vec<Value> = serde_json::from_str(&site.run("export alerts --data d --format json").1).unwrap();
    assert_eq!(list.len(), 2);
}

#[test]
fn a_spreadsheet_does_not_make_the_agents_label_a_persons() {
    let site = site();
    site.write("sheet.csv", &site.run("export alerts --data d --format csv").1);
    assert_eq!(site.run("import sheet.csv --data d").0, 0);
    assert_eq!(site.run("export alerts --data d").1, ALERTS);
}

#[test]
fn a_bad_record_costs_only_itself() {
    let site = site();
    site.write("more.csv", "id,rule,label\nb,r,TP\nc,,\nd,r,meh\n");
    let (code, out, messages) = site.run("import more.csv --data d");
    assert_eq!((code, &*out), (1, "Imported 1 alert; 1 already stored\n"));
    assert!(messages.contains("names no rule") && messages.contains("`meh` is no known label"), "{messages}");
    assert!(site.run("export alerts --data d").1.contains(r#""label":"true_positive","labelled_by":"person""#));
}

#[test]
fn a_missing_store_is_not_an_empty_one() {
    let (code, _, messages) = Site::new("").run("export alerts --data typo");
    assert!(code == 2 && messages.contains("no store in typo"), "{messages}");
}

#[test]
fn tuning_reads_recent_closures_by_people_and_every_attack_from_the_store() {
    let site = Site::new("");
    site.write("rules/r.yml", "title: R\nlogsource: {product: windows}\ndetection: {a: {Image: x}, condition: a}");
    let old = Some("2020-01-01T00:00:00Z");
    let alerts =
        [("benign", "person", None), ("benign", "agent", None), ("benign", "person", old), ("TP", "person", old)];
    let alerts = alerts.iter().enumerate().map(|(id, (label, by, time))| {
        json!({"id": id, "rule": "R", "time": time, "event": {"Image": "x"}, "label": label, "labelled_by": by})
    });
    site.write("alerts.json", &Value::from_iter(alerts).to_string());
    site.run("import alerts.json --data d");
    for command in ["noisy", "tune"] {
        let (_, out, messages) = site.run(&format!("{command} --rules rules --data d --format json"));
        let facts: Value = serde_json::from_str(&out).expect(&messages);
        assert_eq!(facts["input"]["alerts"], 2, "{out}");
    }
}

#[test]
fn an_automation_accounts_closure_in_a_file_is_not_a_persons() {
    let site = Site::new(
        "server.automation_accounts = ['soar']\nthehive = { url = 'http://127.0.0.1:1', token = { env = 'KEY' }, account = 'own' }",
    );
    site.write("closed.csv", "id,rule,label,Analyst,Case\na,r,benign,SOAR,7\nb,r,benign,ann,\nc,r,benign,own,\n");
    assert_eq!(site.run("import closed.csv --data d").0, 0);
    let store = squelch_store::Store::open(&site.0.path().join("d")).unwrap();
    let stored = ["a", "b", "c"].map(|id| store.alert(id).unwrap().unwrap());
    assert_eq!(
        json!(stored.map(|one| json!([one.alert.labelled_by, one.analyst, one.sender_case]))),
        json!([["automation", "SOAR", "7"], ["person", "ann", null], ["automation", "own", null]])
    );
    assert!(!site.run("export alerts --data d").1.contains("event"));

    site.write("rules/r.yml", "title: r\nlogsource: {product: windows}\ndetection: {a: {Image: x}, condition: a}");
    site.write("closed.csv", "rule,label,Closed by,Image\nr,benign,SOAR,x\nr,benign,ann,x\n");
    let ranked: Value =
        serde_json::from_str(&site.run("noisy --rules rules --alerts closed.csv --format json").1).unwrap();
    assert_eq!(json!([ranked["rules"][0]["benign"], ranked["rules"][0]["other"]]), json!([1, 1]));
}

#[test]
fn a_secret_pasted_into_the_settings_is_not_printed() {
    for line in ["key = 'sk-pasted'", "key = sk-pasted", "api_key = 'sk-pasted'"] {
        let (code, _, messages) = Site::new(&format!("[model]\n{line}")).run("doctor");
        assert!(code == 2 && messages.contains("squelch.toml, line 2: ") && !messages.contains("pasted"), "{messages}");
    }
}
