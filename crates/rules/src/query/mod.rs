//! What the pipeline languages, SPL and CQL, have in common.
//!
//! A query's [`Text`] is cut into [`Token`]s, and its language reports each stage to a [`Flow`]. The flow gathers
//! the filters into one condition, and notes where an exclusion could stand and which fields exist there.

mod edit;
mod flow;
mod place;
mod results;
mod text;
pub(crate) mod tokens;

use std::sync::Arc;

use squelch_records::{LogSource, Severity, loose_name};

pub(crate) use flow::{Column, Conjunct, Flow, Form};
pub use place::Place;
pub(crate) use text::Text;
pub(crate) use tokens::Kind;

use crate::spl::Macros;
use crate::yaml::Node;
use crate::{Body, Condition, Fault, Language, Rule, RuleFile, cql, spl};

/// The search behind an SPL or CQL rule.
#[derive(Clone, Debug)]
pub struct Query {
    /// The whole search, with every macro that is defined expanded.
    pub text: String,
    /// How often it runs, as written: `@every 1h0m`, or a cron line.
    pub schedule: Option<String>,
    /// How far back each run looks, as written: `1h0m`, `-70m@m`.
    pub lookback: Option<String>,
    /// `summary` for one alert a run, `verbose` for one a result.
    pub trigger_mode: Option<String>,
    pub(crate) flow: Arc<Flow>,
    pub(crate) macros: Arc<Macros>,
}

/// The rule in a document that is not Sigma's. `None` leaves the document to Sigma.
pub(crate) fn parse(root: &Node, file: &Arc<RuleFile>, macros: &Arc<Macros>) -> Option<Result<Rule, Fault>> {
    match root.entry("search") {
        _ if is_sigma(root) => None,
        Some((_, search)) if search.is_map() => Some(cql::parse(root, search, file)),
        None if root.entry("how_to_implement").is_none() => None,
        _ => Some(spl::parse(root, file, macros)),
    }
}

pub(crate) fn is_sigma(root: &Node) -> bool {
    ["logsource", "detection", "correlation", "filter"].iter().any(|key| root.entry(key).is_some())
}

/// A rule with what both formats write alike.
pub(crate) fn rule(root: &Node, query: Query) -> Result<Rule, Fault> {
    const NOTES: [&str; 6] = ["description", "notes", "comment", "known_false_positives", "tuning_notes", "ads"];
    let title = root.string("name").ok_or_else(|| crate::sigma::missing(root, "name"))?;
    let notes = NOTES.iter().flat_map(|key| texts(root, &[key]));
    let attack = ["mitre_attack", "mitre_attack_id", "tactic", "technique"].map(|key| texts(root, &[key]));
    let attack = attack.concat().into_iter().chain(texts(root, &["tags", "mitre_attack_id"]));
    Ok(Rule {
        id: root.string("id").or_else(|| root.string("rule_id")),
        name: root.string("resource_id").or_else(|| Some(title.clone())),
        title,
        author: root.string("author"),
        severity: severity(root),
        status: root.string("status"),
        tags: attack.flat_map(attack_tags).collect::<indexmap::IndexSet<_>>().into_iter().collect(),
        notes: notes.map(|note| note.trim().to_owned()).collect(),
        language: query.flow.language,
        logsource: LogSource::default(),
        body: Body::Detection(Condition::all(query.flow.parts.iter().map(|part| part.local.clone()).collect())),
        filters: Vec::new(),
        raises_alerts: true,
        file: query.flow.text.file.clone(),
        span: root.span.clone(),
        query: Some(query),
    })
}

/// Every text at and below the keys of `path`, through any lists on the way.
pub(crate) fn texts<'a>(node: &'a Node, path: &[&str]) -> Vec<&'a str> {
    let below = |item: &'a Node| match path {
        [key, rest @ ..] => item.get(key).map_or(Vec::new(), |value| texts(value, rest)),
        [] => item.text().into_iter().chain(item.entries().iter().flat_map(|(_, value)| texts(value, &[]))).collect(),
    };
    node.items().iter().flat_map(below).collect()
}

/// Both vendors score from 0 to 100, in five even bands.
fn severity(root: &Node) -> Option<Severity> {
    const SCORES: [&[&str]; 5] = [
        &["severity"],
        &["tags", "risk_score"],
        &["rba", "risk_objects", "score"],
        &["finding", "entity", "score"],
        &["intermediate_findings", "entities", "score"],
    ];
    let band = |score: f64| Severity::ALL[((score - 1.0) / 20.0).clamp(0.0, 4.0) as usize];
    let scores = SCORES.iter().flat_map(|path| texts(root, path));
    scores.filter_map(|score| score.parse().ok().map(band).or_else(|| Severity::from_spelling(score))).max()
}

/// Sigma's tags for the tactics and techniques in text such as `Execution (TA0002):T1059.001`.
fn attack_tags(text: &str) -> Vec<String> {
    const TACTICS: &str = "ta0001 initial-access ta0002 execution ta0003 persistence ta0004 privilege-escalation \
        ta0005 defense-evasion ta0006 credential-access ta0007 discovery ta0008 lateral-movement ta0009 collection \
        ta0010 exfiltration ta0011 command-and-control ta0040 impact ta0042 resource-development ta0043 reconnaissance";
    let text = text.to_lowercase();
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '.').collect();
    let table: Vec<_> = TACTICS.split(' ').collect();
    let tactics = table.chunks(2).filter(|row| words.contains(&row[0]) || loose_name(row[1]) == loose_name(&text));
    let is_technique = |word: &&str| word.len() >= 5 && word.strip_prefix('t').and_then(tokens::number).is_some();
    let names = tactics.map(|row| row[1]).chain(words.iter().copied().filter(is_technique));
    names.map(|name| format!("attack.{name}")).collect()
}

impl Language {
    /// Whether `field` only says where events are kept. Letter case counts: Okta's `eventType` is no `eventtype`.
    pub(crate) fn selects_data(self, field: &str) -> bool {
        let fields = if self == Language::Spl { spl::SOURCE_FIELDS } else { cql::SOURCE_FIELDS };
        fields.split(' ').any(|known| known == field)
    }
}
