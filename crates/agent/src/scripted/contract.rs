//! The rules that providers hold a request to, written from their documentation and apart from the clients.

use std::collections::HashMap;

use serde_json::{Value, json};
use squelch_records::digest;

use super::Received;

/// Remembers the turns that the model gave, to see that each comes back unchanged after an unchanged history.
#[derive(Default)]
pub(super) struct Contract {
    turns: HashMap<String, Vec<Value>>,
}

macro_rules! require {
    ($holds:expr, $fault:expr) => {
        if !$holds {
            return Err($fault.into());
        }
    };
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_text(value: &Value) -> bool {
    value.as_str().is_some_and(|text| !text.trim().is_empty())
}

/// Identifies the system prompt, the tools and the first `messages` messages, apart from cache markers.
pub(super) fn history(body: &Value, messages: usize) -> String {
    let parts = [&body["system"], &body["tools"]].into_iter().chain(list(&body["messages"]).iter().take(messages));
    digest(parts.map(|part| part.to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "")))
}

pub(super) fn is_openai(request: &Received) -> bool {
    request.path == "/v1/chat/completions"
}

impl Contract {
    pub fn remember(&mut self, request: &Received, turn: Value) {
        self.turns.entry(history(&request.body, usize::MAX)).or_default().push(turn);
    }

    pub fn check(&self, request: &Received) -> Result<(), String> {
        let (body, messages) = (&request.body, list(&request.body["messages"]));
        require!(body["stream"] == true, "the request must ask for a stream");
        require!(["temperature", "top_p", "top_k"].iter().all(|key| body[key].is_null()), "no sampling parameters");
        require!(body["tool_choice"].is_null(), "a tool cannot be forced");
        require!(messages.last().is_some_and(|last| last["role"] != "assistant"), "the last turn must be the user's");
        for (position, message) in messages.iter().enumerate().filter(|(_, message)| message["role"] == "assistant") {
            let given = self.turns.get(&history(body, position));
            require!(given.is_some(), format!("message {position} is bound to a different conversation"));
            require!(given.is_some_and(|given| given.contains(message)), format!("message {position} was changed"));
        }
        if is_openai(request) { check_openai(body) } else { check_anthropic(request) }
    }
}

fn check_tool(name: &Value, schema: &Value) -> Result<(), String> {
    let is_name =
        |name: &str| (1..=64).contains(&name.len()) && name.replace(['_', '-'], "").chars().all(char::is_alphanumeric);
    require!(name.as_str().is_some_and(is_name), format!("{name} is no name for a tool"));
    require!(
        schema["type"] == "object" && jsonschema::meta::is_valid(schema),
        format!("{name} needs an object schema")
    );
    Ok(())
}

fn check_anthropic(request: &Received) -> Result<(), String> {
    let (body, messages) = (&request.body, list(&request.body["messages"]));
    if request.path == "/v1/messages" {
        require!(request.header("anthropic-version").is_some(), "the version header is required");
        require!(request.header("x-api-key").is_some() && is_text(&body["model"]), "a key and a model are required");
    } else {
        let path = Vec::from_iter(request.path.split('/'));
        let is_vertex = matches!(path[..], ["", "v1", "projects", _, "locations", _, "publishers", "anthropic", "models", model]
            if model.ends_with(":streamRawPredict"));
        require!(is_vertex, format!("{} is no known path", request.path));
        require!(request.header("authorization").is_some_and(|value| value.starts_with("Bearer ")), "no bearer token");
        require!(body["anthropic_version"] == "vertex-2023-10-16" && body["model"].is_null(), "not a Vertex body");
    }
    require!(body["max_tokens"].is_u64(), "`max_tokens` is required");
    require!(body.to_string().matches(r#""cache_control":{"#).count() <= 4, "at most four cache breakpoints");
    require!(messages[0]["role"] == "user", "the first turn must be the user's");
    list(&body["tools"]).iter().try_for_each(|tool| check_tool(&tool["name"], &tool["input_schema"]))?;
    let mut called = Vec::new();
    for message in messages {
        let blocks = list(&message["content"]);
        let of_type = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
        require!(
            !blocks.is_empty() && of_type("text").all(|block| is_text(&block["text"])),
            "content may not be empty"
        );
        let answered = Vec::from_iter(blocks.iter().map_while(|block| block.get("tool_use_id")));
        require!(answered == called, "a turn must open with a result for every call before it");
        require!(of_type("tool_result").count() == called.len(), "a result belongs to no call");
        called = of_type("tool_use").map(|call| &call["id"]).collect();
    }
    Ok(())
}

fn check_openai(body: &Value) -> Result<(), String> {
    require!(is_text(&body["model"]), "a model is required");
    require!(body["max_tokens"].is_u64() != body["max_completion_tokens"].is_u64(), "one output cap is required");
    require!(body["stream_options"] == json!({"include_usage": true}), "usage must be asked for");
    require!(!body.to_string().contains(r#""cache_control":{"#), "cache markers belong to another API");
    for tool in list(&body["tools"]) {
        require!(tool["type"] == "function", "a tool must be a function");
        check_tool(&tool["function"]["name"], &tool["function"]["parameters"])?;
    }
    let mut unanswered = [].iter();
    for message in list(&body["messages"]) {
        require!(message["role"] == "assistant" || is_text(&message["content"]), "content is required");
        require!(
            unanswered.next().map(|call: &Value| &call["id"]) == message.get("tool_call_id"),
            "a call and its result must pair"
        );
        if message["role"] == "assistant" {
            unanswered = list(&message["tool_calls"]).iter();
        }
    }
    require!(unanswered.len() == 0, "a call has no result");
    Ok(())
}
