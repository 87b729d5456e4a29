use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use squelch_agent::scripted::{ScriptedModel, Step, TestServer};
use squelch_agent::{Block, Stop};
use squelch_store::{Cap, DATABASE_FILE, Store};

use crate::bench::{Bench, echo};

#[test]
fn a_call_that_could_pass_the_run_cap_is_not_made() {
    let model = ScriptedModel::reacting(|_| Some(echo("a")));
    let mut bench = Bench::new("anthropic", &model.url);
    // Each call reserves $0.10 and costs $0.05.
    bench.model["prices"] = json!({"claude-opus-5-6": {"input": 0, "output": 1000}});
    (bench.model["max_tokens"], bench.agent["run_cap"]) = (json!(100), json!(0.22));
    assert_eq!(bench.ending(), Err(Stop::Cap(Cap::Run)));
    assert_eq!((model.requests().len(), bench.store.spent_today().unwrap()), (3, 150_000));
}

#[test]
fn a_call_in_flight_counts_against_another_workers_daily_cap() {
    let model = ScriptedModel::start([Step::Stall]);
    let data = tempfile::tempdir().unwrap();
    let [first, second] = [(); 2].map(|()| {
        let mut bench = Bench::new("anthropic", &model.url);
        bench.store = Store::open(data.path()).unwrap();
        bench.run = bench.store.begin_lone_run("test").unwrap();
        bench.agent["daily_cap"] = json!(0.5);
        bench
    });
    thread::spawn(move || first.ending());
    while model.requests().is_empty() {
        thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(second.ending(), Err(Stop::Cap(Cap::Day)));
}

#[test]
fn nothing_starts_if_spend_cannot_be_read() {
    let model = ScriptedModel::start([]);
    let mut bench = Bench::new("anthropic", &model.url);
    bench.store = Store::open(bench.folder.0.path()).unwrap();
    bench.run = bench.store.begin_lone_run("test").unwrap();
    let database = rusqlite::Connection::open(bench.folder.0.path().join(DATABASE_FILE)).unwrap();
    database.execute("DROP TABLE spend", []).unwrap();
    let report = bench.agent().unwrap().run(&bench.store, &bench.run, &bench.lane, |_| ControlFlow::Continue(()));
    assert!(report.unwrap_err().to_string().contains("spend"));
    assert!(model.requests().is_empty());
}

#[test]
fn a_prompt_too_long_for_the_context_is_not_sent() {
    let model = ScriptedModel::start([echo(&"x".repeat(11_000))]);
    let mut bench = Bench::new("openai", &model.url);
    (bench.model["max_tokens"], bench.model["context_tokens"]) = (json!(1000), json!(12_000));
    assert_eq!(bench.ending(), Err(Stop::Context));
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn the_cap_holds_for_a_token_a_byte_at_the_dearest_price() {
    for price in ["input", "cache_write", "cache_read"] {
        let model = ScriptedModel::start([]);
        let mut bench = Bench::new("anthropic", &model.url);
        bench.lane.blocks = vec![Block { max_chars: 100_000, ..Block::new("alert", Ok(json!("7".repeat(50_000)))) }];
        let mut prices = json!({"input": 0, "output": 0, "cache_write": 0, "cache_read": 0});
        prices[price] = json!(10);
        (bench.model["prices"], bench.agent["run_cap"]) = (json!({"claude-opus-5-6": prices}), json!(0.49));
        assert_eq!(bench.ending(), Err(Stop::Cap(Cap::Run)), "{price}");
    }
}

#[test]
fn only_what_the_provider_has_not_counted_is_reserved_by_the_byte() {
    // The script reports about a thousand tokens for any prompt.
    let model = ScriptedModel::start([echo("a"), echo(&"7".repeat(60_000))]);
    let mut bench = Bench::new("anthropic", &model.url);
    bench.lane.blocks = vec![Block { max_chars: 100_000, ..Block::new("alert", Ok(json!("7".repeat(50_000)))) }];
    bench.model["prices"] = json!({"claude-opus-5-6": {"input": 10, "output": 0, "cache_write": 10}});
    while model.requests().is_empty() {
        bench.step();
    }
    bench.agent["run_cap"] = json!(0.2);
    assert_eq!((bench.ending(), model.requests().len()), (Err(Stop::Cap(Cap::Run)), 2));
}

/// A server that gives every request this `delta` and `usage`.
fn always(delta: Value, usage: Value) -> TestServer {
    let chunk = json!({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage});
    TestServer::start(move |_| Some((200, format!(":\n\ndata: {chunk}\n\ndata: [DONE]\n\n"))))
}

#[test]
fn a_call_whose_cost_is_not_credibly_told_is_charged_its_ceiling() {
    let words = || json!({"content": "Thinking."});
    for server in [
        always(words(), json!({"prompt_tokens": 0, "completion_tokens": 0})),
        always(words(), json!({"prompt_tokens": 900})),
        TestServer::start(|_| Some((504, String::new()))),
    ] {
        let mut bench = Bench::new("openai", &server.url);
        bench.model["prices"] = json!({"claude-opus-5-6": {"input": 0, "output": 1000}});
        (bench.model["max_tokens"], bench.agent["run_cap"]) = (json!(100), json!(0.22));
        assert_eq!((bench.ending(), server.requests().len()), (Err(Stop::Cap(Cap::Run)), 2));
    }
}

#[test]
fn a_reply_that_no_model_could_write_is_a_failure_and_is_not_stored() {
    let calls = Value::from_iter((0..501).map(|index| json!({"index": index, "function": {"name": "echo"}})));
    for delta in [json!({"tool_calls": calls}), json!({"content": "x".repeat(5 << 20)})] {
        let bench = Bench::new("openai", &always(delta, Value::Null).url);
        for _ in 0..2 {
            bench.step();
        }
        let transcript = bench.transcript();
        assert!(transcript.contains("the model's stream broke: the reply") && transcript.len() < 100_000);
    }
}
