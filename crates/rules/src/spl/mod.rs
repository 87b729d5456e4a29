//! Splunk's SPL, in the YAML of security_content.

mod commands;
mod eval;
mod macros;
mod search;

use std::sync::Arc;

pub(crate) use macros::Macros;
pub use macros::macros_folder;
pub(crate) use search::{field_term, negation, value_term};

use crate::query::tokens::{Scanned, delimited, listed};
use crate::query::{self, Flow, Kind, Text};
use crate::yaml::Node;
use crate::{Fault, Language, Query, Rule, RuleFile};

pub(crate) const SOURCE_FIELDS: &str = "index sourcetype source eventtype tag nodename splunk_server";

pub(crate) fn parse(root: &Node, file: &Arc<RuleFile>, macros: &Arc<Macros>) -> Result<Rule, Fault> {
    let written = Text::under(root, "search", file)?;
    let filter = filter_name(&root.string("name").unwrap_or_default());
    let flow = match macros.expand(&written, &filter) {
        Ok((text, filter_macro)) => {
            let own_stages = filter_macro.as_ref().map_or(usize::MAX, |(start, _)| *start);
            let mut flow = Flow::follow(Language::Spl, text, scan, |flow, stage, lead| match lead {
                None => commands::first(flow, stage),
                Some(lead) => commands::later(flow, stage, lead, stage[0].span.start >= own_stages),
            });
            flow.filter_macro = filter_macro;
            flow
        }
        Err(why) => Flow::new(Language::Spl, written).unreadable(why),
    };
    let scheduling = |key| query::texts(root, &["deployment", "scheduling", key]).first().map(|text| text.to_string());
    let (text, schedule, lookback) =
        (flow.text.value.clone(), scheduling("cron_schedule"), scheduling("earliest_time"));
    query::rule(root, Query { text, schedule, lookback, trigger_mode: None, flow: flow.into(), macros: macros.clone() })
}

fn filter_name(detection: &str) -> String {
    detection.to_lowercase().replace([' ', '-', '.', '/'], "_") + "_filter"
}

impl Rule {
    /// Whether this rule's search calls the filter macro that is named after `other`.
    pub fn calls_filter_macro_of(&self, other: &Rule) -> bool {
        self.language == Language::Spl && self.text().contains(&format!("`{}`", filter_name(&other.title)))
    }
}

/// Whether a document is one of the things that content repositories keep beside their detections.
pub(crate) fn is_other_content(root: &Node, file: &RuleFile) -> bool {
    const KEYS: &str = "definition narrative filename collection lookup_type supported_TA scheduling playbook app \
        queryString";
    const FOLDERS: &str = "macros lookups stories baselines investigations data_sources deployments playbooks \
        dashboards workbooks";
    let has_key = root.entries().iter().any(|(key, _)| key.text().is_some_and(|key| listed(KEYS, key)));
    let in_folder = file.path.iter().any(|name| listed(FOLDERS, &name.to_string_lossy()));
    !query::is_sigma(root)
        && root.entry("title").is_none()
        && match root.entry("search") {
            Some(_) => root.string("type").is_some_and(|kind| listed("baseline investigation", &kind)),
            None => has_key || in_folder,
        }
}

pub(crate) fn scan(text: &str) -> Scanned {
    let through = |end: &str| Some(text[end.len()..].find(end)? + 2 * end.len());
    match text.as_bytes() {
        [b'`', b'`', b'`', ..] => Some((Kind::Comment, through("```")?)),
        [b'`', ..] => Some((Kind::Macro, through("`")?)),
        [b'"', ..] => Some((Kind::Quoted, delimited(text)?)),
        [b'!' | b'<' | b'>' | b'=', b'=', ..] => Some((Kind::Mark, 2)),
        [b'(' | b')' | b'[' | b']' | b'|' | b',' | b'=' | b'<' | b'>', ..] => Some((Kind::Mark, 1)),
        // A field's name in `eval`. A search gives the quote no meaning, so it must not hide what a search sees.
        [b'\'', ..] if let Some(end) = through("'").filter(|&end| !text[..end].contains(['|', '"', '`', '='])) => {
            Some((Kind::Word, end))
        }
        bytes => {
            let mut escaped = false;
            let ends = |at: &usize| {
                let is_mark = b"()[]|,=<>\"`".contains(&bytes[*at]) || bytes[*at..].starts_with(b"!=");
                let ends = bytes[*at].is_ascii_whitespace() || (is_mark && !escaped);
                escaped = !escaped && bytes[*at] == b'\\';
                ends
            };
            Some((Kind::Word, (0..bytes.len()).find(ends).unwrap_or(bytes.len())))
        }
    }
}
