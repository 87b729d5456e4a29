use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use squelch_agent::Stop;
use squelch_agent::scripted::{ScriptedModel, Step, TestServer};

use crate::bench::{Bench, KEY, PROVIDERS, echo, submit};

#[test]
fn cache_markers_are_on_the_system_prompt_and_the_newest_message_unless_switched_off() {
    for (cache, markers) in [(true, 2), (false, 0)] {
        let model = ScriptedModel::start([echo("a"), submit("done")]);
        let mut bench = Bench::new("anthropic", &model.url);
        bench.model["cache"] = json!(cache);
        bench.ending().unwrap();
        let body = &model.requests()[1].body;
        assert_eq!(body.to_string().matches("cache_control").count(), markers);
        for block in [&body["system"][0], &body["messages"][2]["content"][0]] {
            assert_eq!(block["cache_control"].is_object(), cache);
        }
    }
}

#[test]
fn the_key_is_sent_but_never_kept_even_if_the_server_echoes_it() {
    for provider in PROVIDERS {
        let model = ScriptedModel::start([Step::Reject(401, "authentication_error")]);
        let bench = Bench::new(provider, &model.url);
        let Err(Stop::Rejected(reason)) = bench.ending() else { panic!("it was not rejected") };
        assert!(reason.contains("***") && !bench.transcript().contains(KEY), "{reason}");
    }
}

#[test]
fn a_local_server_gets_no_credential_and_costs_nothing() {
    let model = ScriptedModel::start([submit("done")]);
    let mut bench = Bench::new("openai", &model.url);
    (bench.model["key"], bench.model["name"]) = (Value::Null, json!("local"));
    bench.model["max_tokens_field"] = json!("max_completion_tokens");
    assert_eq!(bench.report().statistics.cost, 0);
    let request = &model.requests()[0];
    assert_eq!((request.header("authorization"), &request.body["max_completion_tokens"]), (None, &json!(16_000)));
}

#[test]
fn a_service_account_is_exchanged_for_one_token_at_the_address_in_its_file() {
    let tokens = TestServer::start(|_| Some((200, json!({"access_token": "granted", "expires_in": 3600}).to_string())));
    let model = ScriptedModel::start([echo("a"), submit("done")]);
    let mut bench = Bench::new("vertex", &model.url);
    let key = BASE64_STANDARD.encode(KeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap().as_ref());
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n");
    let account = json!({"private_key": pem, "client_email": "triage@example.com", "token_uri": tokens.url});
    bench.model["service_account"] = json!({"file": bench.folder.write("account.json", &account.to_string())});
    bench.model["key"] = Value::Null;
    bench.ending().unwrap();
    assert_eq!(tokens.requests().len(), 1);
    assert!(model.requests().iter().all(|request| request.header("authorization") == Some("Bearer granted")));
}

#[test]
fn a_silent_server_times_out() {
    let model = ScriptedModel::start([Step::Stall]);
    let mut bench = Bench::new("anthropic", &model.url);
    bench.model["timeout_seconds"] = json!(1);
    bench.step();
    bench.step();
    assert!(bench.transcript().contains("no complete reply"));
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_call() {
    let model = ScriptedModel::start([]);
    for (provider, key, value, fault) in [
        ("anthropic", "key", Value::Null, "name the key"),
        ("vertex", "key", Value::Null, "either `service_account` or `key`"),
        ("vertex", "project", Value::Null, "needs `project`"),
        ("openai", "url", Value::Null, "set `url`"),
        ("openai", "name", json!("unheard-of"), "no usable price"),
        ("anthropic", "fallback", json!("unheard-of"), "no usable price"),
        ("anthropic", "prices", json!({"claude-opus-5-6": {"input": -1, "output": 1}}), "no usable price"),
        ("anthropic", "key", json!({"env": "SQUELCH_TEST_UNSET"}), "it is not set"),
        ("openai", "context_tokens", json!(4096), "leave room"),
    ] {
        let mut bench = Bench::new(provider, &model.url);
        bench.model[key] = value;
        let error = bench.agent().err().unwrap().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn a_folder_replaces_prompts_file_by_file() {
    let model = ScriptedModel::start([submit("done")]);
    let mut bench = Bench::new("anthropic", &model.url);
    bench.agent["prompts"] = json!(bench.folder.0.path());
    bench.folder.write("environment.md", "We sell boats.");
    bench.ending().unwrap();
    let system = model.requests()[0].body["system"][0]["text"].to_string();
    assert!(system.contains("What you may believe") && system.contains("boats") && !system.contains("not described"));

    bench.folder.write("enviroment.md", "");
    assert!(bench.agent().err().unwrap().to_string().contains("enviroment.md: is none of the prompt files"));
}
