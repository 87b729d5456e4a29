//! From an alert to its verdict through the binary, with the scripted model.

use serde_json::{Value, json};
use squelch_agent::scripted::{ScriptedModel, Step, TestServer};

use crate::service::{Site, eventually};

const RULE: &str =
    "title: Whoami\nid: r-1\nlogsource: {product: windows}\ndetection: {a: {Image: whoami}, condition: a}";

fn alert() -> Value {
    json!({"id": "a-1", "rule": "r-1", "entities": {"host": "ws-12", "user": "kim"}, "event": {"Image": "whoami"}})
}

fn site(model: &ScriptedModel, more: &str) -> Site {
    let site = Site::new(&format!(
        "model = {{ provider = 'anthropic', name = 'claude-opus-5-6', url = '{}', key.file = 'key' }}\n\
         agent.aliases = true\ntools.users = 'users.csv'\n{more}",
        model.url
    ));
    site.write("key", "sk-test-0123456789");
    site.write("users.csv", "name,role\nkim,sales\n");
    site.write("rule.yml", RULE);
    site.write("alert.json", &format!("{:#}", alert()));
    site
}

fn find_user() -> Step {
    Step::call("find_user", json!({"value": "USER_1"}))
}

fn escalate() -> Step {
    let verdict = json!({
        "disposition": "escalate", "confidence": "medium", "justification": "USER_1 has no need of it.\u{1b}[2J",
        "evidence": [{"source": "r1", "finding": "Works in sales."}], "recommendations": ["Isolate HOST_1."], "critical": true,
    });
    Step::call("submit_verdict", verdict)
}

#[test]
fn one_alert_is_triaged_in_a_terminal() {
    let model = ScriptedModel::start([find_user(), escalate()]);
    let (code, out, messages) = site(&model, "").run("triage alert.json --rules rule.yml");
    assert_eq!(code, 0, "{messages}");
    let expected = r"Escalate now: critical (medium confidence)

Why
  kim has no need of it.\u{1b}[2J

Evidence
  [r1] Works in sales.

Next
  - Isolate ws-12.

2 turns, 2,200 tokens in and 100 out, $0.0032 ($0.0108 without caching), ";
    assert!(out.starts_with(expected) && out.ends_with("find_user (1)\n"), "{out}");
    assert!(messages.contains("> find_user") && messages.contains("sales"), "{messages}");
    assert!(model.requests()[0].newest().contains("title: Whoami"));
}

#[test]
fn the_exit_code_tells_a_hand_over_from_a_run_that_never_started() {
    for (steps, expected) in
        [(vec![find_user(), Step::Refuse], 1), (vec![Step::Reject(401, "authentication_error")], 2)]
    {
        let model = ScriptedModel::start(steps);
        let (code, out, messages) = site(&model, "").run("triage alert.json --format json");
        let facts: Value = serde_json::from_str(&out).unwrap();
        assert_eq!(
            (code, &facts["verdict"], &facts["transcript"][0]["kind"]),
            (expected, &Value::Null, &json!("opening"))
        );
        assert!(facts["hand_over"]["reason"].is_string() && !(out + &messages).contains("sk-test"));
    }
}

#[test]
fn a_senders_payload_is_read_from_a_file_as_the_api_reads_it() {
    let model = ScriptedModel::start([find_user(), escalate()]);
    let site = site(&model, "");
    let wazuh =
        json!({"id": "7", "rule": {"id": "r-1", "level": 12}, "agent": {"name": "ws-12"}, "data": {"srcuser": "kim"}});
    site.write("wazuh.json", &wazuh.to_string());
    let (code, out, messages) = site.run("triage wazuh.json --rules rule.yml");
    assert!(code == 0 && out.contains("kim has no need") && out.contains("Isolate ws-12"), "{out}{messages}");
    site.run("import wazuh.json --data d");
    let stored: Value = serde_json::from_str(&site.run("export alerts --data d").1).unwrap();
    assert_eq!(json!([stored["rule"], stored["severity"]]), json!(["r-1", "high"]));
}

#[test]
fn faulty_input_costs_no_call() {
    let model = ScriptedModel::start([]);
    let site = site(&model, "");
    for (text, fault) in [
        ("[]", "holds no alert"),
        (r#"{"event": {}}"#, "names no rule"),
        (r#"[{"rule": "a"}, {"rule": "b"}]"#, "takes one alert"),
    ] {
        site.write("faulty.json", text);
        let (code, _, messages) = site.run("triage faulty.json");
        assert!(code == 2 && messages.contains(fault), "{messages}");
    }
    site.write("squelch.toml", "");
    assert!(site.run("triage alert.json").2.contains("add a [model] table"));
}

#[test]
fn a_server_killed_in_the_middle_of_a_run_resumes_it_and_sends_one_verdict() {
    let (model, soar) =
        (ScriptedModel::start([find_user(), Step::Stall, escalate()]), TestServer::start(|_| Some((200, "".into()))));
    let site = site(&model, "webhook = { url.file = 'hook', secret.file = 'key' }\nserver.lease_seconds = 1");
    site.write("hook", &soar.url);
    let doomed = site.serve("--rules rule.yml");
    doomed.sender()(&alert()).unwrap();
    eventually(|| (model.requests().len() == 2).then_some(()));
    drop(doomed);

    // A run that started over would ask again, and get another answer.
    site.write("users.csv", "name,role\nkim,admin\n");
    let _restarted = site.serve("--rules rule.yml");
    let sent = eventually(|| soar.requests().pop()).body;
    assert_eq!((&sent["page"], &sent["alerts"]), (&json!(true), &json!(["a-1"])));
    assert_eq!(sent["verdict"]["recommendations"], json!(["Isolate ws-12."]));
    let requests = model.requests();
    assert_eq!((requests.len(), &requests[2].body), (3, &requests[1].body));
    assert!(["kim", "ws-12"].iter().all(|name| !requests[2].body.to_string().contains(name)));
    let store = squelch_store::Store::open(&site.0.path().join("squelch-data")).unwrap();
    assert_eq!(store.outcomes(1).unwrap().len(), 1);
    assert!(store.spent_today().unwrap() > 16_000 * 20, "the call that was in flight stays charged");
}

#[test]
fn no_model_is_called_by_a_process_that_holds_the_forge_token() {
    let model = ScriptedModel::start([]);
    let forge = "forge = { kind = 'gitea', url = 'https://git.example.com', project = 'a/b', token.env = 'OWN_TOKEN' }";
    for (settings, variable) in [("", "SQUELCH_FORGE_TOKEN"), (forge, "OWN_TOKEN")] {
        let site = site(&model, settings);
        for command in ["triage alert.json", "serve --listen 127.0.0.1:0 --data alert.json"] {
            let output = site.0.command(command).env(variable, "forge-secret").output().unwrap();
            let messages = String::from_utf8_lossy(&output.stderr);
            assert!(messages.contains(variable) && !messages.contains("forge-secret"), "{messages}");
            assert_eq!(output.status.code(), Some(2));
        }
    }
}
