//! Converts SmolLM2 from safetensors to GGUF for `scripts/test-services`: `gguf MODEL_FOLDER OUTPUT`.
//!
//! llama.cpp's own converter is not in its conda-forge package, and needs PyTorch. This one knows only that model.

use std::error::Error;
use std::fs;
use std::path::Path;

use serde_json::Value;

const ALIGNMENT: usize = 32;
/// GGUF's numbers for the types of metadata, and for those of tensors.
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const TEXT: u32 = 8;
const LIST: u32 = 9;
const F32_TENSOR: u32 = 0;

const RENAMES: [(&str, &str); 12] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

fn number(value: &Value) -> usize {
    value.as_u64().expect("a number") as usize
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn list(kind: u32, items: impl Iterator<Item = Vec<u8>>) -> (u32, Vec<u8>) {
    let items = Vec::from_iter(items);
    (LIST, [&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes(), &items.concat()].concat())
}

fn metadata(config: &Value, tokenizer: &Value, template: &Value) -> Vec<(&'static str, (u32, Vec<u8>))> {
    let whole = |key: &str| (U32, (number(&config[key]) as u32).to_le_bytes().to_vec());
    let real = |key: &str| (F32, (config[key].as_f64().expect("a number") as f32).to_le_bytes().to_vec());
    let string = |value: &Value| text(value.as_str().expect("text"));
    let mut tokens = Vec::from_iter(tokenizer["model"]["vocab"].as_object().expect("a vocabulary"));
    tokens.sort_by_key(|(_, id)| number(id));
    // The control tokens come first, and are of type 3.
    let controls = tokenizer["added_tokens"].as_array().map_or(0, Vec::len);
    let types = (0..tokens.len()).map(|id| if id < controls { 3i32 } else { 1 }.to_le_bytes().to_vec());
    let merges = tokenizer["model"]["merges"].as_array().expect("merges");
    vec![
        ("general.architecture", (TEXT, text("llama"))),
        ("llama.block_count", whole("num_hidden_layers")),
        ("llama.context_length", whole("max_position_embeddings")),
        ("llama.embedding_length", whole("hidden_size")),
        ("llama.feed_forward_length", whole("intermediate_size")),
        ("llama.attention.head_count", whole("num_attention_heads")),
        ("llama.attention.head_count_kv", whole("num_key_value_heads")),
        ("llama.attention.layer_norm_rms_epsilon", real("rms_norm_eps")),
        ("llama.rope.freq_base", real("rope_theta")),
        ("tokenizer.ggml.model", (TEXT, text("gpt2"))),
        ("tokenizer.ggml.pre", (TEXT, text("smollm"))),
        ("tokenizer.ggml.tokens", list(TEXT, tokens.iter().map(|(token, _)| text(token)))),
        ("tokenizer.ggml.token_type", list(I32, types)),
        ("tokenizer.ggml.merges", list(TEXT, merges.iter().map(string))),
        ("tokenizer.ggml.bos_token_id", whole("bos_token_id")),
        ("tokenizer.ggml.eos_token_id", whole("eos_token_id")),
        ("tokenizer.ggml.add_bos_token", (BOOL, vec![0])),
        ("tokenizer.chat_template", (TEXT, string(template))),
    ]
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, output] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: gguf FOLDER OUTPUT".into());
    };
    let read = |name: &str| fs::read(Path::new(folder).join(name));
    let json = |name: &str| Ok::<Value, Box<dyn Error>>(serde_json::from_slice(&read(name)?)?);
    let config = json("config.json")?;
    let metadata = metadata(&config, &json("tokenizer.json")?, &json("tokenizer_config.json")?["chat_template"]);
    let file = read("model.safetensors")?;
    let (index, weights) = file[8..].split_at(u64::from_le_bytes(file[..8].try_into()?) as usize);
    let mut tensors: serde_json::Map<String, Value> = serde_json::from_slice(index)?;
    tensors.remove("__metadata__");

    let counts = [tensors.len() as u64, metadata.len() as u64].map(u64::to_le_bytes).concat();
    let (mut head, mut data) = ([&b"GGUF\x03\0\0\0"[..], &counts].concat(), Vec::new());
    for (key, (kind, value)) in metadata {
        head.extend([text(key), kind.to_le_bytes().to_vec(), value].concat());
    }
    let head_size = number(&config["hidden_size"]) / number(&config["num_attention_heads"]);
    for (name, tensor) in &tensors {
        let name = RENAMES.iter().fold(name.clone(), |name, (from, to)| name.replace(from, to));
        let shape = Vec::from_iter(tensor["shape"].as_array().ok_or("no shape")?.iter().rev().map(number));
        head.extend([text(&name), (shape.len() as u32).to_le_bytes().to_vec()].concat());
        head.extend(shape.iter().flat_map(|&size| (size as u64).to_le_bytes()));
        head.extend([&F32_TENSOR.to_le_bytes()[..], &(data.len() as u64).to_le_bytes()].concat());
        let bytes = &weights[number(&tensor["data_offsets"][0])..number(&tensor["data_offsets"][1])];
        let rows = Vec::from_iter(bytes.chunks(2 * shape[0]));
        // llama.cpp rotates neighbouring rows of a head, where the original pairs its two halves.
        let is_rotated = name.contains("attn_q") || name.contains("attn_k");
        let paired = |row: usize| row - row % head_size + row % head_size / 2 + row % 2 * head_size / 2;
        for row in 0..rows.len() {
            // A bfloat16 is the upper half of an f32.
            for half in rows[if is_rotated { paired(row) } else { row }].chunks(2) {
                data.extend_from_slice(&[0, 0, half[0], half[1]]);
            }
        }
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    head.resize(head.len().next_multiple_of(ALIGNMENT), 0);
    Ok(fs::write(output, [head, data].concat())?)
}
