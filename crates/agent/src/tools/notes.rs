//! `log_source_notes`: the pages that `squelch schema` writes, with what the team has added to them.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use squelch_engine::notes::Notes;
use squelch_records::LogSource;

use super::{Signature, Tool, ToolResult};

const MAX_PAGES: usize = 2;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// Such as product=windows,category=process_creation. Without it, the list of sources.
    logsource: Option<String>,
}

pub(super) fn tool(folder: PathBuf) -> Tool {
    let description = "List the log sources, or read about one: its fields, how late it arrives, and the team's notes.";
    Tool::new(Signature::of::<Arguments>("log_source_notes", description), move |Arguments { logsource }| {
        read(&folder, &Vec::from_iter(logsource.as_deref().map(str::parse).transpose()?))
    })
}

/// The pages on `wanted`, the earliest wish first, and the names of all the other sources.
pub(super) fn read(folder: &Path, wanted: &[LogSource]) -> ToolResult {
    let mut others = Notes::sources_in(folder).map_err(|error| error.to_string())?;
    others.retain(|source| !source.is_any() || wanted.is_empty());
    let mut pages = Vec::new();
    for wish in wanted {
        let exact = others.iter().position(|source| source == wish);
        if let Some(found) = exact.or_else(|| others.iter().position(|source| wish.accepts(source)))
            && pages.len() < MAX_PAGES
        {
            let source = others.remove(found);
            let text = Notes::page_in(folder, &source).map_err(|error| error.to_string())?;
            pages.push(json!({"logsource": source.as_argument(), "text": text}));
        }
    }
    // As one text, the list is not cut down along with long pages.
    Ok(json!({"pages": pages, "other_sources": Vec::from_iter(others.iter().map(LogSource::as_argument)).join(" ")}))
}
