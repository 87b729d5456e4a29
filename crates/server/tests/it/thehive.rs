use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use squelch_agent::scripted::TestServer;
use squelch_connect::thehive::TheHiveSettings;
use squelch_server::{Lane, TheHiveSync};
use squelch_store::{Outcome, Scope, Store};
use squelch_triage::precedent::ClosingSettings;

use crate::running::*;

const ACCOUNT: &str = "squelch@example.org";
const ANALYST: &str = "analyst@example.org";

/// Answers queries from a list of objects, each of which holds its own `alerts`, `comments` and `observables`.
struct Hive {
    server: TestServer,
    objects: Arc<Mutex<Vec<Value>>>,
    folder: tempfile::TempDir,
}

fn query(objects: &[Value], steps: &[Value]) -> Vec<Value> {
    let holds = |object: &Value, filter: &Value| match (filter.get("_gte"), filter.get("_eq")) {
        (Some(test), _) => object[test["_field"].as_str().unwrap()].as_i64() >= test["_value"].as_i64(),
        (_, test) => object[test.unwrap()["_field"].as_str().unwrap()] == test.unwrap()["_value"],
    };
    steps.iter().fold(objects.to_vec(), |mut found, step| {
        match step["_name"].as_str().unwrap() {
            "getAlert" | "getCase" => found.retain(|object| object["_id"] == step["idOrName"]),
            list @ ("listAlert" | "listCase") => found.retain(|object| object["_type"] == list[4..]),
            "filter" => {
                found.retain(|object| step["_and"].as_array().unwrap().iter().all(|filter| holds(object, filter)))
            }
            "sort" => found
                .sort_by_key(|object| object[step["_fields"][0].as_object().unwrap().keys().next().unwrap()].as_i64()),
            "page" => {
                found.truncate(step["to"].as_u64().unwrap() as usize);
                found.drain(..found.len().min(step["from"].as_u64().unwrap() as usize));
            }
            children => {
                found = found.iter().filter_map(|object| object[children].as_array().cloned()).flatten().collect()
            }
        }
        found
    })
}

impl Hive {
    fn start(objects: impl IntoIterator<Item = Value>) -> Hive {
        let objects = Arc::new(Mutex::new(Vec::from_iter(objects)));
        let shared = objects.clone();
        let server = TestServer::start(move |request| {
            assert_eq!(request.header("authorization"), Some("Bearer hive-key"));
            let mut objects = shared.lock().unwrap();
            let path = Vec::from_iter(request.path.split('/').skip(3));
            if path == ["query"] {
                return Some((200, json!(query(&objects, request.body["query"].as_array().unwrap())).to_string()));
            }
            let Some(object) = objects.iter_mut().find(|object| object["_id"] == path[1]) else {
                return Some((404, "{}".into()));
            };
            if path.len() == 3 {
                let mut comments = object["comments"].as_array().cloned().unwrap_or_default();
                comments.push(json!({"message": request.body["message"], "createdBy": ACCOUNT}));
                object["comments"] = comments.into();
            } else {
                object["patch"] = request.body.clone();
            }
            Some((if path.len() == 3 { 201 } else { 204 }, String::new()))
        });
        Hive { server, objects, folder: tempfile::tempdir().unwrap() }
    }

    fn settings(&self) -> TheHiveSettings {
        let (url, token) = (self.server.url.clone(), secret(&self.folder, "key", "hive-key"));
        TheHiveSettings { url, token, account: ACCOUNT.into(), ca_file: None, poll_seconds: 1.try_into().unwrap() }
    }

    fn import(&self, store: &Store) -> squelch_server::Imported {
        let settings = toml::from_str(&format!("automation_accounts = ['soar@example.org', '{ACCOUNT}']")).unwrap();
        let sync = TheHiveSync::new(&self.settings(), store.clone(), Default::default(), settings).unwrap();
        sync.import_closed(jiff::Timestamp::UNIX_EPOCH).unwrap()
    }
}

fn alert(id: &str) -> Value {
    json!({"_type": "Alert", "_id": id, "title": "Odd shell", "stage": "New", "status": "New", "_createdAt": 1_000})
}

fn closed(kind: &str, id: &str, status: &str, by: &str, edited: i64) -> Value {
    json!({"_type": kind, "_id": id, "title": "Odd shell", "stage": "Closed", "status": status, "_createdAt": 1_000,
        "endDate": 2_000, "_updatedAt": edited, "_updatedBy": by})
}

fn audit(action: &str, by: &str, details: Value, object: &Value) -> Value {
    json!({"_type": "Audit", "action": action, "objectType": object["_type"], "_createdBy": by, "details": details, "object": object})
}

#[test]
fn a_verdict_comes_back_once_as_a_comment_and_tags() {
    let mut there = alert("~1");
    there["observables"] = json!([{"dataType": "hostname", "data": "web"}]);
    let hive = Hive::start([there]);
    let server = Running::with(|server| server.thehive = Some(hive.settings()));
    server.send(audit("create", ANALYST, json!({}), &alert("~1")));
    assert_eq!(server.stored("thehive:~1")["alert"]["entities"], json!({"host": "web"}));
    server.decide("thehive", &escalation("See ![x](http://evil.invalid) <img>\n# now", true));
    server.wait_for_empty_queues();

    let object = hive.objects.lock().unwrap()[0].clone();
    let comment = object["comments"][0]["message"].as_str().unwrap();
    assert!(comment.starts_with("**Critical. Squelch recommends: escalate (high confidence)**"), "{comment}");
    assert!(comment.contains(r"- See \!\[x\]\(http\:\/\/evil\.invalid\) \<img\> \# now"), "{comment}");
    assert_eq!(
        object["patch"],
        json!({"addTags": ["squelch:escalate", "squelch:critical"], "removeTags": ["squelch:close", "squelch:needs-person"]})
    );
    let client = squelch_connect::thehive::TheHive::new(&hive.settings()).unwrap();
    client.comment(squelch_connect::thehive::Kind::Alert, "~1", comment).unwrap();
    assert_eq!(hive.objects.lock().unwrap()[0]["comments"], object["comments"]);
}

#[test]
fn a_closure_by_code_is_written_on_its_alert() {
    let hive = Hive::start([alert("~1")]);
    let policy = toml::from_str::<ClosingSettings>("verdicts = 'on'").unwrap().policy(None);
    let server = Running::with(|server| {
        (server.thehive, server.store) = (Some(hive.settings()), server.store.clone().with_policy(policy))
    });
    server.send(audit("create", ANALYST, json!({}), &alert("~1")));
    let verdict = json!({"disposition": "close", "confidence": "high", "justification": "Routine", "status": "benign", "evidence": []});
    server.decide("thehive", &Outcome::Verdict(serde_json::from_value(verdict).unwrap()));
    server.wait_for_empty_queues();
    let patches = Vec::from_iter(hive.server.requests().into_iter().map(|request| request.body["addTags"].clone()));
    assert!(patches.contains(&json!(["squelch:closed"])), "{patches:?}");
    assert!(hive.objects.lock().unwrap()[0]["comments"].to_string().contains("Squelch closed this alert"));
}

#[test]
fn an_alert_is_stored_even_if_thehive_cannot_be_asked() {
    let (hive, broken) = (Hive::start([]), TestServer::start(|_| Some((500, String::new()))));
    let server =
        Running::with(|server| server.thehive = Some(TheHiveSettings { url: broken.url.clone(), ..hive.settings() }));
    assert_eq!(server.send(audit("create", ANALYST, json!({}), &alert("~1")))["accepted"], 1);
}

#[test]
fn a_closure_by_webhook_needs_the_label_scope_and_a_change_of_status() {
    let server = Running::start("");
    server.send(alert("~1"));
    let (token, object) =
        (server.token(&[Scope::Ingest, Scope::Label]), closed("Alert", "~1", "FalsePositive", ANALYST, 2_000));
    let closure = audit("update", ANALYST, json!({"status": "FalsePositive"}), &object);
    assert_eq!(server.send(&closure)["ignored"], 1);
    assert_eq!(
        server.call("POST", ALERTS, &token, audit("update", ANALYST, json!({"tags": []}), &object)).1["ignored"],
        1
    );
    assert_eq!(server.call("POST", ALERTS, &token, closure).1["labelled"], 1);
    let stored = server.stored("thehive:~1");
    assert_eq!(
        json!([stored["alert"]["label"], stored["alert"]["labelled_by"], stored["analyst"]]),
        json!(["false_positive", "person", ANALYST])
    );
}

#[test]
fn an_import_credits_a_person_only_with_what_they_closed() {
    let mut case = closed("Case", "~c", "FalsePositive", ANALYST, 2_000);
    (case["alerts"], case["summary"]) = (json!([alert("~member")]), "Backup job".into());
    case["comments"] =
        json!([{"message": "close it", "createdBy": ACCOUNT}, {"message": "Owner agrees", "createdBy": ANALYST}]);
    let hive = Hive::start([
        case,
        closed("Case", "~soar", "FalsePositive", "soar@example.org", 2_000),
        closed("Case", "~own", "FalsePositive", ACCOUNT, 2_000),
        closed("Case", "~edited", "FalsePositive", ANALYST, 900_000),
        closed("Case", "~attack", "TruePositive", ANALYST, 900_000),
        closed("Alert", "~repeat", "Duplicate", ANALYST, 2_000),
        alert("~open"),
    ]);
    let store = Store::in_memory().unwrap();
    assert_eq!(json!(hive.import(&store)), json!({"closures": 6, "alerts": 6, "undecided": {"Duplicate": 1}}));
    let stored = |id: &str| json!(store.alert(&format!("thehive:~{id}")).unwrap().unwrap().alert);
    assert_eq!(
        json!(["member", "soar", "own", "edited", "attack", "repeat"].map(|id| stored(id)["labelled_by"].take())),
        json!(["person", "automation", "automation", "automation", "person", null])
    );
    assert_eq!(stored("member")["note"], "Backup job\n\nOwner agrees");
    assert!(!stored("attack")["event"].to_string().contains("TruePositive"));
    assert_eq!((hive.import(&store).alerts, store.backlog().unwrap()), (0, 0));
}

#[test]
fn paging_misses_nothing_when_many_share_one_time() {
    let hive =
        Hive::start((0..230).map(|id| closed("Alert", &format!("~{id}"), "FalsePositive", ANALYST, 2_000 + id / 120)));
    assert_eq!(hive.import(&Store::in_memory().unwrap()).alerts, 230);
}

#[test]
fn polling_brings_what_no_webhook_did() {
    let hive = Hive::start([]);
    let server = Running::with(|server| {
        (server.thehive, server.lanes) = (Some(hive.settings()), vec![Lane::Upkeep]);
        server.settings.automation_accounts.push(ACCOUNT.into());
    });
    let now = jiff::Timestamp::now().as_millisecond();
    let mut missed = alert("~1");
    missed["_createdAt"] = now.into();
    hive.objects.lock().unwrap().push(missed.clone());
    eventually(|| server.store.alert("thehive:~1").unwrap());

    let mut case = closed("Case", "~c", "TruePositive", ANALYST, now);
    case["alerts"] = json!([missed]);
    hive.objects.lock().unwrap().push(case);
    assert_eq!(eventually(|| server.store.alert("thehive:~1").unwrap()?.analyst), ANALYST);
}

#[test]
fn a_closed_case_speaks_only_for_what_its_closer_decided() {
    let mut later = alert("~later");
    later["_createdAt"] = 3_000.into();
    let mut case = closed("Case", "~c", "FalsePositive", ANALYST, 2_000);
    case["alerts"] = json!([alert("~attack"), later]);
    let mut undated = closed("Alert", "~undated", "FalsePositive", ANALYST, 2_000);
    undated["endDate"].take();
    let store = Store::in_memory().unwrap();
    Hive::start([closed("Alert", "~attack", "TruePositive", ANALYST, 1_500)]).import(&store);
    Hive::start([case, undated]).import(&store);
    let label = |id: &str| {
        let alert = store.alert(&format!("thehive:~{id}")).unwrap().unwrap().alert;
        json!([alert.label, alert.labelled_by])
    };
    assert_eq!(
        json!(["attack", "later", "undated"].map(label)),
        json!([["true_positive", "person"], [null, null], ["false_positive", "automation"]])
    );
}

#[test]
fn alerts_that_differ_only_in_their_source_reference_are_both_stored() {
    let sent = ["1", "2", "1"].map(|reference| json!({"title": "Odd shell", "sourceRef": reference}));
    let receipt = Running::start("").send(json!(sent));
    assert_eq!((&receipt["accepted"], &receipt["redelivered"]), (&json!(2), &json!(1)));
}
