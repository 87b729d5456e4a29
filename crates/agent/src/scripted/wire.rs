//! A step as each provider would stream it: in small pieces, among events that a client must skip.
//!
//! Every reply reports 100 input tokens, 1,000 more read from the cache and 50 of output.

use serde_json::{Value, json};

use super::contract::{Contract, history, is_openai};
use super::{Received, Step};

const THOUGHT: &str = "Weighing the évidence.";

/// What a step writes, whatever the protocol.
#[derive(Default)]
struct Turn {
    text: String,
    /// The id, the tool and the text of the arguments.
    calls: Vec<(String, String, String)>,
    /// The stop reason in Anthropic's words and in OpenAI's.
    stop: [&'static str; 2],
}

pub(super) fn error(code: &str, message: &str) -> Value {
    json!({"type": "error", "error": {"type": code, "code": code, "message": message}})
}

pub(super) fn answer(step: &Step, request: &Received, contract: &mut Contract) -> Option<(u16, String)> {
    let signature = history(&request.body, usize::MAX);
    let call =
        |position: usize, tool: &str, arguments| (format!("c{position}_{}", &signature[..8]), tool.into(), arguments);
    let turn = match step {
        Step::Stall => return None,
        Step::Reject(status, code) => {
            // Some gateways echo the credential.
            let key = request.header("x-api-key").or(request.header("authorization")).unwrap_or_default();
            return Some((*status, error(code, &format!("refused {key}")).to_string()));
        }
        Step::Break(step) => {
            let (status, stream) = answer(step, request, &mut Contract::default())?;
            return Some((status, stream[..stream.rfind("data:")?].to_owned()));
        }
        Step::StreamError => return Some((200, format!(":\n\ndata: {}\n\n", error("overloaded_error", "Overloaded")))),
        Step::Say(text) => Turn { text: text.clone(), stop: ["end_turn", "stop"], ..Turn::default() },
        Step::Refuse => Turn { text: "Partial answer".into(), stop: ["refusal", "content_filter"], ..Turn::default() },
        Step::CutOff(tool) => Turn {
            calls: vec![call(0, tool, r#"{"value": "ha"#.into())],
            stop: ["max_tokens", "length"],
            ..Turn::default()
        },
        Step::Calls(calls) => {
            let calls =
                calls.iter().enumerate().map(|(position, (tool, input))| call(position, tool, input.to_string()));
            Turn { calls: calls.collect(), stop: ["tool_use", "tool_calls"], ..Turn::default() }
        }
    };
    let (events, message) = if is_openai(request) { openai(&turn) } else { anthropic(&turn, &signature) };
    if !matches!(step, Step::Refuse) {
        contract.remember(request, message);
    }
    Some((200, format!(": ping\n\n{}", events.concat())))
}

fn pieces(text: &str) -> Vec<String> {
    Vec::from_iter(text.chars()).chunks(7).map(String::from_iter).collect()
}

/// The events, and the message that the client must send back.
fn anthropic(turn: &Turn, signature: &str) -> (Vec<String>, Value) {
    let usage = json!({"input_tokens": 100, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": null, "output_tokens": 1});
    let mut events =
        vec![json!({"type": "message_start", "message": {"content": [], "usage": usage}}), json!({"type": "ping"})];
    let mut content = Vec::new();
    let mut block = |start: Value, deltas: &[(&str, &str, &str)], whole: Value| {
        let index = content.len();
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        for &(kind, key, text) in deltas {
            let delta =
                |piece| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}});
            events.extend(pieces(text).into_iter().map(delta));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
        content.push(whole);
    };
    if !turn.text.is_empty() || !turn.calls.is_empty() {
        let thinking =
            |thought, signature| json!({"type": "thinking", "thinking": thought, "signature": signature, "novel": 1});
        let deltas = [("thinking_delta", "thinking", THOUGHT), ("signature_delta", "signature", signature)];
        block(thinking("", ""), &deltas, thinking(THOUGHT, signature));
    }
    if !turn.text.is_empty() {
        let text = |text| json!({"type": "text", "text": text});
        block(text(""), &[("text_delta", "text", &turn.text)], text(&turn.text));
    }
    for (id, name, arguments) in &turn.calls {
        let call = |input: Value| json!({"type": "tool_use", "id": id, "name": name, "input": input});
        let input = serde_json::from_str(arguments).unwrap_or(json!({}));
        block(call(json!({})), &[("input_json_delta", "partial_json", arguments)], call(input));
    }
    let details = (turn.stop[0] == "refusal").then(|| json!({"type": "refusal", "category": "cyber"}));
    let delta = json!({"stop_reason": turn.stop[0], "stop_details": details});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 50, "input_tokens": null}}));
    events.extend([json!({"type": "not_yet_invented"}), json!({"type": "message_stop"})]);
    let events =
        events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or("")));
    (events.collect(), json!({"role": "assistant", "content": content}))
}

fn openai(turn: &Turn) -> (Vec<String>, Value) {
    let mut message = json!({"role": "assistant", "content": turn.text, "reasoning_content": THOUGHT});
    let mut deltas = vec![json!({"role": "assistant", "content": null, "refusal": null})];
    deltas.extend(pieces(THOUGHT).iter().map(|piece| json!({"reasoning_content": piece})));
    deltas.extend(pieces(&turn.text).iter().map(|piece| json!({"content": piece})));
    let mut calls = Vec::new();
    for (index, (id, name, arguments)) in turn.calls.iter().enumerate() {
        let call =
            |arguments| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
        let mut start = call("");
        start["index"] = json!(index);
        let rest = pieces(arguments).into_iter().map(|piece| json!({"index": index, "function": {"arguments": piece}}));
        deltas.extend([start].into_iter().chain(rest).map(|piece| json!({"tool_calls": [piece]})));
        calls.push(call(if turn.stop[1] == "length" { "{}" } else { arguments }));
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    let usage =
        json!({"prompt_tokens": 1100, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 1000}});
    let chunks =
        deltas.iter().map(|delta| json!({"choices": [{"index": 0, "delta": delta}], "obfuscation": "x"})).chain([
            json!({"choices": [{"index": 0, "delta": {}, "finish_reason": turn.stop[1]}]}),
            json!({"choices": [], "usage": usage}),
        ]);
    (chunks.map(|chunk| format!("data: {chunk}\r\n\r\n")).chain(["data: [DONE]\r\n\r\n".into()]).collect(), message)
}
