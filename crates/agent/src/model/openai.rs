//! Chat completions, as OpenAI, llama.cpp, Ollama and vLLM speak them.

use serde_json::{Value, json};

use super::settings::{MaxTokensField, ModelSettings};
use super::{Failure, Response, check_calls, count, extend_text, parse_arguments, parse_event, text};
use crate::{Call, Entry, Reply, Tokens};

pub(super) fn body(settings: &ModelSettings, model: &str, transcript: &[Entry]) -> Value {
    let mut body = json!({"model": model, "stream": true, "stream_options": {"include_usage": true}});
    body[match settings.max_tokens_field {
        MaxTokensField::MaxTokens => "max_tokens",
        MaxTokensField::MaxCompletionTokens => "max_completion_tokens",
    }] = json!(settings.max_tokens);
    if let Some(effort) = &settings.effort {
        body["reasoning_effort"] = json!(effort);
    }
    let mut messages = Vec::new();
    for entry in transcript {
        match entry {
            Entry::Opening { system, tools, text, .. } => {
                let functions = tools
                    .iter()
                    .map(|tool| json!({"name": tool.name, "description": tool.description, "parameters": tool.schema}));
                body["tools"] = functions.map(|function| json!({"type": "function", "function": function})).collect();
                messages
                    .extend([json!({"role": "system", "content": system}), json!({"role": "user", "content": text})]);
            }
            Entry::Reply { reply, .. } => messages.push(reply.message.clone()),
            Entry::Result { call, text, .. } => {
                messages.push(json!({"role": "tool", "tool_call_id": call, "content": text}));
            }
            Entry::Nudge { text } => messages.push(json!({"role": "user", "content": text})),
            Entry::Refusal { .. } | Entry::Failure { .. } => {}
        }
    }
    body["messages"] = messages.into();
    body
}

/// `turn` goes into the ids that are made up for a server which sends none.
pub(super) fn read(events: impl Iterator<Item = Result<String, Failure>>, turn: usize) -> Result<Response, Failure> {
    let mut message = json!({"role": "assistant", "content": ""});
    let (mut calls, mut finish, mut tokens) = (Vec::new(), None, None);
    for data in events {
        let data = data?;
        if data == "[DONE]" {
            let finish: String = finish.ok_or_else(|| Failure::broken("it gave no `finish_reason`"))?;
            return Ok(Response { reply: reply(message, calls, &finish, turn), tokens });
        }
        let chunk = parse_event(&data)?;
        let (delta, usage) = (&chunk["choices"][0]["delta"], &chunk["usage"]);
        for part in ["content", "refusal", "reasoning", "reasoning_content"] {
            if delta[part].as_str().is_some_and(|piece| !piece.is_empty()) {
                extend_text(&mut message[part], &delta[part]);
            }
        }
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            extend_calls(&mut calls, piece);
            check_calls(calls.len())?;
        }
        finish = chunk["choices"][0]["finish_reason"].as_str().map(str::to_owned).or(finish);
        if usage["prompt_tokens"].is_u64() {
            let details = &usage["prompt_tokens_details"];
            let (cache_read, cache_write) = (count(&details["cached_tokens"]), count(&details["cache_write_tokens"]));
            let input = count(&usage["prompt_tokens"]).saturating_sub(cache_read + cache_write);
            tokens = Some(Tokens { input, cache_write, cache_read, output: count(&usage["completion_tokens"]) });
        }
    }
    Err(Failure::broken("it ended before `[DONE]`"))
}

/// `calls` holds each call so far with its index. Some servers give every call index 0, so a name with another id,
/// or after whole arguments, also starts a new one.
fn extend_calls(calls: &mut Vec<(Value, Value)>, piece: &Value) {
    let (id, name, arguments) = (text(&piece["id"]), &piece["function"]["name"], &piece["function"]["arguments"]);
    let is_continued = |call: &Value| {
        let is_whole = serde_json::from_str::<Value>(&text(&call["function"]["arguments"])).is_ok();
        if id.is_empty() { !is_whole } else { call["id"] == id }
    };
    let known = calls.iter().rposition(|(index, _)| *index == piece["index"]);
    let position = known.filter(|&at| text(name).is_empty() || is_continued(&calls[at].1)).unwrap_or_else(|| {
        let call = json!({"id": id, "type": "function", "function": {"name": text(name), "arguments": ""}});
        calls.push((piece["index"].clone(), call));
        calls.len() - 1
    });
    let call = &mut calls[position].1;
    let arguments = if arguments.is_object() { &arguments.to_string().into() } else { arguments };
    extend_text(&mut call["function"]["arguments"], arguments);
    // Anything else, such as a signature, goes back as it came.
    for (key, value) in piece.as_object().into_iter().flatten() {
        if !matches!(key.as_str(), "index" | "id" | "type" | "function") {
            call[key] = value.clone();
        }
    }
}

fn reply(mut message: Value, raw_calls: Vec<(Value, Value)>, finish: &str, turn: usize) -> Result<Reply, String> {
    if finish == "content_filter" || message["refusal"].is_string() {
        return Err(message["refusal"].as_str().unwrap_or("content filter").to_owned());
    }
    let (mut calls, mut raw_calls) = (Vec::new(), Vec::from_iter(raw_calls.into_iter().map(|(_, call)| call)));
    for (position, call) in raw_calls.iter_mut().enumerate() {
        if call["id"] == "" {
            call["id"] = json!(format!("call_{turn}_{position}"));
        }
        let written = text(&call["function"]["arguments"]);
        let arguments = parse_arguments(&written);
        // Local servers parse earlier calls to fill their chat template, and fail on what is not JSON.
        if arguments.is_none() || written.trim().is_empty() {
            call["function"]["arguments"] = json!("{}");
        }
        calls.push(Call { id: text(&call["id"]), name: text(&call["function"]["name"]), arguments });
    }
    if !calls.is_empty() {
        message["tool_calls"] = raw_calls.into();
    }
    Ok(Reply { text: text(&message["content"]), message, calls, is_cut_off: finish == "length" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_without_ids_with_one_index_or_with_object_arguments_are_told_apart() {
        let call = |function| json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]});
        let chunks = [
            call(json!({"name": "first", "arguments": {"a": 1}})),
            call(json!({"name": "second", "arguments": "{\"b\""})),
            call(json!({"arguments": ":2}"})),
            json!({"choices": [{"finish_reason": "stop"}]}),
        ];
        let events = chunks.iter().map(Value::to_string).chain(["[DONE]".into()]);
        let response = read(events.map(Ok), 3).ok().unwrap();
        assert_eq!(response.tokens, None);
        assert_eq!(
            json!(response.reply.unwrap().calls),
            json!([
                {"id": "call_3_0", "name": "first", "arguments": {"a": 1}},
                {"id": "call_3_1", "name": "second", "arguments": {"b": 2}},
            ])
        );
    }
}
