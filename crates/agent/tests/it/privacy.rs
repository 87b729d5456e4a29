use serde_json::json;
use squelch_agent::scripted::{ScriptedModel, Step};
use squelch_agent::{Block, Ending, Signature, Tool};

use crate::bench::{Bench, PROVIDERS, echo, submit};

#[test]
fn with_aliases_the_model_sees_no_real_value_but_tools_and_readers_do_even_across_restarts() {
    for provider in PROVIDERS {
        let found = r#"{"TargetUserName": "lee", "seen": "USER_1 on HOST_1 from IP_PUBLIC_1"}"#;
        // The script stands in for a log source here, so it builds the new values from pieces.
        let found = found.replace("lee", r"l\u0065e");
        let model = ScriptedModel::start([echo(&found), submit("USER_1 and USER_2 at IP_PRIVATE_1, not USER_9")]);
        let mut bench = Bench::new(provider, &model.url);
        bench.folder.write("environment.md", "The scanner is 10.9.9.9.");
        bench.agent = json!({"aliases": true, "prompts": bench.folder.0.path()});
        bench.lane.blocks = vec![
            Block::new("note", Err("no answer from 2001:db8::7 about ws-12".into())),
            Block::new("alert", Ok(json!({"host": "ws-12", "user": "kim", "url": "http://203.0.113.9/~kim"}))),
        ];
        let answer = loop {
            match bench.step() {
                Ending::Paused => {}
                Ending::Answered(answer) => break answer.value,
                stopped => panic!("{stopped:?}"),
            }
        };
        assert_eq!(answer, "kim and lee at 10.9.9.9, not USER_9");
        assert!(bench.echoed()[0].contains("kim on ws-12 from 2001:db8::7"));
        let sent = model.requests()[1].body.to_string();
        for real in ["kim", "\"lee", "ws-12", "10.9.9.9", "203.0.113.9", "2001:db8"] {
            assert!(!sent.contains(real), "{real} in {sent}");
        }
    }
}

#[test]
fn a_tools_schema_shows_no_address() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Arguments {
        /// Such as 10.7.7.7.
        sensor: String,
    }

    let model = ScriptedModel::start([submit("done")]);
    let mut bench = Bench::new("anthropic", &model.url);
    bench.agent = json!({"aliases": true});
    let signature = Signature::of::<Arguments>("ask", "Asks a sensor.");
    bench.lane.tools = vec![Tool::new(signature, |Arguments { sensor }| Ok(sensor.into()))];
    bench.ending().unwrap();
    assert!(model.requests()[0].body["tools"].to_string().contains("Such as IP_PRIVATE_1."));
}

#[test]
fn a_key_that_comes_back_in_pieces_as_the_models_words_is_not_stored() {
    let model = ScriptedModel::start([Step::Say(format!("Bad key {}", crate::bench::KEY))]);
    let bench = Bench::new("anthropic", &model.url);
    for _ in 0..2 {
        bench.step();
    }
    assert!(bench.transcript().contains("Bad key ***") && !bench.transcript().contains(crate::bench::KEY));
}
