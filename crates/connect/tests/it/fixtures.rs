//! What the tests of all SIEMs share.

use std::time::Duration;

use serde_json::{Value, json};
use squelch_connect::http::Backoff;
use squelch_connect::siem::{self, Siem};
use squelch_engine::source::{Search, Window};
use squelch_rules::render::Pipelines;
use squelch_rules::{Context, Rule, RuleFile, RuleSet};

use crate::server::reply;

pub const TOKEN: &str = "s3cret-token";

/// Sigma's process events are Sysmon's first, with the image under another name.
pub const PIPELINE: &str = "
transformations:
  - {type: field_name_mapping, mapping: {Image: process}}
  - type: add_condition
    conditions: {EventCode: 1}
    rule_conditions: [{type: logsource, category: process_creation}]
";

/// Connects with `settings`. With a `pipeline`, it also has a token.
pub fn connect(mut settings: Value, pipeline: Option<&str>) -> Box<dyn Siem> {
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, TOKEN).unwrap();
    settings["token"] = json!(pipeline.map(|_| json!({"file": token.path()})));
    let pipelines = Pipelines::parse(pipeline.map(|text| RuleFile::new("pipeline.yml", text)).as_slice()).unwrap();
    let backoff = Backoff { retries: 2, first_wait: Duration::from_millis(5), ..Backoff::default() };
    siem::connect(&serde_json::from_value(settings).unwrap(), pipelines, &Default::default(), backoff).unwrap()
}

pub fn rule(text: &str) -> Rule {
    let mut set = RuleSet::parse(&[RuleFile::new("rule.yml", text)], &Context::default());
    assert!(set.diagnostics.is_empty(), "{}", set.diagnostics[0].render(false));
    set.rules.remove(0)
}

/// A rule for process events with one selection, which is a YAML flow collection.
pub fn sigma(selection: &str) -> Search {
    let logsource = "{product: windows, category: process_creation}";
    Search::of(&rule(&format!("title: t\nlogsource: {logsource}\ndetection: {{s: {selection}, condition: s}}")))
        .unwrap()
}

pub fn whoami() -> Search {
    sigma("{Image|endswith: whoami.exe}")
}

/// The days up to 1798761600.
pub fn days(days: i32) -> Window {
    Window::ending("2027-01-01T00:00:00Z".parse().unwrap(), Window::DAY * days)
}

pub fn ok(body: Value) -> String {
    reply(200, &[], &body.to_string())
}
