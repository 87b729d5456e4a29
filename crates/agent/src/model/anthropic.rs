//! The Messages API, direct or on Vertex. Blocks stay raw JSON, since a thinking block's signature covers them.

use serde_json::{Value, json};

use super::settings::{ModelSettings, Provider};
use super::{Failure, Response, check_calls, count, extend_text, parse_arguments, parse_event, text};
use crate::{Call, Entry, Reply, Tokens};

pub(super) fn body(settings: &ModelSettings, model: &str, transcript: &[Entry]) -> Value {
    let mut body = json!({"max_tokens": settings.max_tokens, "stream": true});
    match settings.provider {
        Provider::Vertex => body["anthropic_version"] = json!("vertex-2023-10-16"),
        _ => body["model"] = json!(model),
    }
    if let Some(effort) = &settings.effort {
        body["output_config"] = json!({"effort": effort});
    }
    let words = |text: &str| json!({"type": "text", "text": text});
    let mut messages: Vec<Value> = Vec::new();
    // The results of one turn share a message, with any nudge after them.
    let mut blocks = Vec::new();
    for entry in transcript {
        match entry {
            Entry::Opening { system, tools, text, .. } => {
                let tools = tools.iter().map(
                    |tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}),
                );
                body["tools"] = tools.collect();
                body["system"] = json!([words(system)]);
                blocks.push(words(text));
            }
            Entry::Reply { reply, .. } => {
                messages.push(json!({"role": "user", "content": std::mem::take(&mut blocks)}));
                // The API refuses an empty turn, even its own.
                if reply.message != json!([]) {
                    messages.push(json!({"role": "assistant", "content": reply.message}));
                }
            }
            Entry::Result { call, text, source, .. } => blocks
                .push(json!({"type": "tool_result", "tool_use_id": call, "content": text, "is_error": source.failed})),
            Entry::Nudge { text } => blocks.push(words(text)),
            Entry::Refusal { .. } | Entry::Failure { .. } => {}
        }
    }
    if settings.cache {
        for block in [&mut body["system"][0]].into_iter().chain(blocks.last_mut()) {
            block["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    messages.push(json!({"role": "user", "content": blocks}));
    body["messages"] = messages.into();
    body
}

pub(super) fn read(events: impl Iterator<Item = Result<String, Failure>>) -> Result<Response, Failure> {
    // Each block, with the text of its arguments.
    let mut blocks: Vec<(Value, Value)> = Vec::new();
    let (mut usage, mut ending) = (json!({}), Value::Null);
    for data in events {
        let mut event = parse_event(&data?)?;
        // Counts are running totals.
        let counts = [&event["message"]["usage"], &event["usage"]].into_iter().filter_map(Value::as_object).flatten();
        counts.filter(|(_, count)| !count.is_null()).for_each(|(name, count)| usage[name] = count.clone());
        match event["type"].as_str().unwrap_or_default() {
            "content_block_start" if event["content_block"].is_object() => {
                blocks.push((event["content_block"].take(), Value::Null));
                check_calls(blocks.len())?;
            }
            "content_block_delta" => {
                let block = event["index"].as_u64().and_then(|index| blocks.get_mut(index as usize));
                let (block, arguments) = block.ok_or_else(|| Failure::broken("a delta belongs to no block"))?;
                let delta = &event["delta"];
                match delta["type"].as_str().and_then(|kind| kind.strip_suffix("_delta")) {
                    Some("input_json") => extend_text(arguments, &delta["partial_json"]),
                    Some(part @ ("text" | "thinking" | "signature")) => extend_text(&mut block[part], &delta[part]),
                    _ => {}
                }
            }
            "message_delta" => ending = event["delta"].take(),
            "message_stop" => return Ok(Response { reply: reply(blocks, &ending), tokens: tokens(&usage) }),
            _ => {}
        }
    }
    Err(Failure::broken("it ended before `message_stop`"))
}

fn reply(blocks: Vec<(Value, Value)>, ending: &Value) -> Result<Reply, String> {
    let stop = text(&ending["stop_reason"]);
    if stop == "refusal" {
        return Err(ending["stop_details"]["category"].as_str().unwrap_or("no reason given").to_owned());
    }
    let is_cut_off = matches!(stop.as_str(), "max_tokens" | "model_context_window_exceeded");
    let (mut content, mut words, mut calls) = (Vec::new(), String::new(), Vec::new());
    for (mut block, arguments) in blocks {
        match text(&block["type"]).as_str() {
            // Neither of these would be accepted back.
            "text" if text(&block["text"]).trim().is_empty() => continue,
            "thinking" if is_cut_off && text(&block["signature"]).is_empty() => continue,
            "text" => words += &text(&block["text"]),
            "tool_use" => {
                let arguments = arguments.as_str().map_or_else(|| Some(block["input"].clone()), parse_arguments);
                block["input"] = arguments.clone().unwrap_or_else(|| json!({}));
                calls.push(Call { id: text(&block["id"]), name: text(&block["name"]), arguments });
            }
            _ => {}
        }
        content.push(block);
    }
    Ok(Reply { message: content.into(), text: words, calls, is_cut_off })
}

fn tokens(usage: &Value) -> Option<Tokens> {
    usage["input_tokens"].is_u64().then(|| Tokens {
        input: count(&usage["input_tokens"]),
        cache_write: count(&usage["cache_creation_input_tokens"]),
        cache_read: count(&usage["cache_read_input_tokens"]),
        output: count(&usage["output_tokens"]),
    })
}
