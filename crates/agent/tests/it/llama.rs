//! A real llama.cpp server, started by `scripts/test-services`. Its model is tiny, so this shows only that the
//! protocol works.

use serde_json::{Value, json};
use squelch_agent::{Block, Entry, Stop};

use crate::bench::Bench;

fn bench() -> Bench {
    let mut bench =
        Bench::new("openai", &std::env::var("SQUELCH_TEST_LLAMA_URL").expect("set by scripts/test-services"));
    bench.model["name"] = json!("smollm2");
    (bench.model["key"], bench.model["max_tokens"], bench.agent["max_turns"]) = (Value::Null, json!(24), json!(3));
    bench
}

#[test]
#[ignore = "needs scripts/test-services"]
fn llama_streams_replies_takes_them_back_and_reports_usage() {
    let bench = bench();
    let report = bench.report();
    let transcript: Vec<Entry> = bench.store.transcript(bench.run.id).unwrap();
    println!("{:?}\n{:?}", report.ending, report.statistics);
    assert!(!transcript.iter().any(|entry| matches!(entry, Entry::Failure { .. })), "{}", bench.transcript());
    assert!(transcript.iter().filter_map(Entry::reply).any(|reply| !reply.text.is_empty()));
    assert_eq!(report.statistics.turns, 3);
    assert!((3..=3 * 24).contains(&report.statistics.output_tokens));
    assert!(report.statistics.cache_read_tokens > 0, "each request should extend the one before");
}

#[test]
#[ignore = "needs scripts/test-services"]
fn llama_accepts_a_tool_call_and_its_result() {
    use squelch_agent::scripted::ScriptedModel;

    // The model is too small to call a tool, so the scripted one starts the run.
    let (script, mut bench) = (ScriptedModel::start([crate::bench::echo("a")]), bench());
    let real = std::mem::replace(&mut bench.model["url"], json!(format!("{}/v1", script.url)));
    while bench.echoed().is_empty() {
        bench.step();
    }
    bench.model["url"] = real;
    assert_eq!(bench.ending(), Err(Stop::Turns(3)));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn llama_refusing_a_long_prompt_is_no_answer() {
    let mut bench = bench();
    bench.lane.blocks = vec![Block::new("alert", Ok(json!("1 2 ".repeat(2900))))];
    assert!(matches!(bench.ending(), Err(Stop::Rejected(reason)) if reason.contains("context")));
}
