//! The Sigma rules that name what a request is after: the built-in ones, the owner's, and any that are on trial.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use squelch_engine::{Classifier, Conditions};
use squelch_events::write_string;
use squelch_rules::{Context, Level, Rule, RuleFile, RuleSet};

use crate::parse::{Facts, SSH};
use crate::{Error, Origin, Result, decode};

const FIELDS: [&str; 12] = [
    "cs-method",
    "cs-uri",
    "c-uri",
    "cs-uri-stem",
    "cs-uri-query",
    "cs-user-agent",
    "c-useragent",
    "cs-referer",
    "sc-status",
    "c-ip",
    "user",
    "outcome",
];

/// What a hostile request is after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "`Kind::title` describes them")]
pub enum Kind {
    Order,
    Injection,
    Traversal,
    Secret,
    Guessing,
    Ssh,
    Cms,
    Software,
    Scanner,
    Garbled,
    Trap,
    Custom,
}

impl Kind {
    /// The kind in the owner's words.
    pub fn title(self) -> &'static str {
        match self {
            Kind::Order => "orders hidden for an analyst",
            Kind::Injection => "injection",
            Kind::Traversal => "path traversal",
            Kind::Secret => "secret and backup files",
            Kind::Guessing => "password guessing",
            Kind::Ssh => "failed SSH logins",
            Kind::Cms => "CMS probes",
            Kind::Software => "probes for other software",
            Kind::Scanner => "scanners",
            Kind::Garbled => "garbled requests",
            Kind::Trap => "trap paths",
            Kind::Custom => "your own rules",
        }
    }

    /// A probe looks for something. On the site's own routes there is nothing wrong in that, unlike in a payload.
    fn is_probe(self) -> bool {
        matches!(self, Kind::Secret | Kind::Cms | Kind::Software | Kind::Scanner)
    }
}

struct Entry {
    kind: Kind,
    is_for_sshd: bool,
    is_on_trial: bool,
}

pub(crate) struct Pack {
    entries: Vec<Entry>,
    conditions: Conditions,
    /// The fields that some rule reads.
    fields: Vec<&'static str>,
}

impl Pack {
    pub fn new(own: &[PathBuf], on_trial: &[PathBuf]) -> Result<Pack> {
        let built_in =
            RuleSet::parse(&[RuleFile::new("pack.yml", include_str!("../data/pack.yml"))], &Context::default());
        let (mut entries, mut conditions, mut titles) = (Vec::new(), Vec::new(), Vec::new());
        for (set, is_on_trial) in [(built_in, false), (load(own)?, false), (load(on_trial)?, true)] {
            if let Some(fault) = set.diagnostics.iter().find(|diagnostic| diagnostic.level == Level::Error) {
                return Err(Error::Invalid(fault.render(false)));
            }
            for rule in &set.rules {
                let refuse = |why: String| Error::Invalid(format!("{}: {why}", rule.location()));
                let condition = rule.local_condition().ok_or_else(|| refuse("a correlation cannot run here".into()))?;
                if let Some(field) = condition.fields().find(|field| !FIELDS.contains(field)) {
                    return Err(refuse(format!("requests have no `{field}`; their fields are {}", FIELDS.join(", "))));
                }
                let is_for_sshd = rule.logsource.service.as_deref() == Some("sshd");
                entries.push(Entry { kind: kind_of(rule), is_for_sshd, is_on_trial });
                conditions.push(condition);
                titles.push(rule.location());
            }
        }
        let clauses = || conditions.iter().flat_map(|condition| condition.clauses()).map(|(clause, _)| clause);
        let is_read = |name: &&str| {
            clauses().any(|clause| clause.fields().any(|it| it == *name) || (clause.field.is_none() && *name != "c-ip"))
        };
        let fields = FIELDS.into_iter().filter(is_read).collect();
        let opaque = |at: usize| Error::Invalid(format!("{}: only a SIEM can evaluate part of this rule", titles[at]));
        Ok(Pack { entries, conditions: Conditions::new(conditions).map_err(opaque)?, fields })
    }

    pub fn reads_origin(&self) -> bool {
        self.fields.contains(&"c-ip")
    }

    pub fn matcher(&self) -> Matcher<'_> {
        Matcher { pack: self, classifier: self.conditions.classifier(), record: Vec::new() }
    }
}

fn load(paths: &[PathBuf]) -> Result<RuleSet> {
    let set = RuleSet::load(paths, &Context::default())?;
    match paths.first().filter(|_| set.rules.is_empty() && set.diagnostics.is_empty()) {
        Some(path) => Err(crate::about(path, "there is no rule here")),
        None => Ok(set),
    }
}

fn kind_of(rule: &Rule) -> Kind {
    let mut names = rule.tags.iter().filter_map(|tag| tag.strip_prefix("traffic."));
    names.find_map(|name| serde_json::from_value(name.into()).ok()).unwrap_or(Kind::Custom)
}

/// One thread's means to run the pack.
pub(crate) struct Matcher<'a> {
    pack: &'a Pack,
    classifier: Classifier<'a>,
    record: Vec<u8>,
}

impl Matcher<'_> {
    /// The kind of the first rule in force that matches, and whether a rule on trial does.
    pub fn classify(&mut self, facts: &Facts, path: &str, origin: &Origin, is_own: bool) -> (Option<Kind>, bool) {
        self.write_record(facts, path, origin);
        let matched = self.classifier.matches(&self.record).expect("the record is flat JSON");
        let mut entries = (matched.iter().map(|&position| &self.pack.entries[position]))
            .filter(|entry| entry.is_for_sshd == (facts.method == SSH) && !(is_own && entry.kind.is_probe()));
        (
            entries.clone().find(|entry| !entry.is_on_trial).map(|entry| entry.kind),
            entries.any(|entry| entry.is_on_trial),
        )
    }

    fn write_record(&mut self, facts: &Facts, path: &str, origin: &Origin) {
        let query = decode::query(facts.target);
        self.record.clear();
        for &field in &self.pack.fields {
            let value = match (field, facts.method == SSH) {
                ("c-ip", _) => origin.to_string().into(),
                ("user", true) => facts.target.into(),
                ("outcome", true) => outcome(facts.status).into(),
                ("user" | "outcome", false) | (_, true) => continue,
                ("cs-method", _) => facts.method.into(),
                ("cs-uri-stem", _) => path.into(),
                ("cs-uri-query", _) => (&*query).into(),
                ("cs-user-agent" | "c-useragent", _) => decode::text(facts.agent),
                ("cs-referer", _) => decode::text(facts.referer),
                ("sc-status", _) => facts.status.to_string().into(),
                _ => match decode::split(facts.target) {
                    (before, Some(logged)) if logged == query && decode::is_plain(before) => facts.target.into(),
                    (before, Some(_)) => [&*decode::text(before), "?", &query].concat().into(),
                    (_, None) => decode::text(facts.target),
                },
            };
            self.record.push(if self.record.is_empty() { b'{' } else { b',' });
            self.record.push(b'"');
            self.record.extend_from_slice(field.as_bytes());
            self.record.extend_from_slice(b"\":");
            write_string(&mut self.record, &value);
        }
        self.record.push(b'}');
    }
}

pub(crate) fn outcome(ssh_status: u16) -> &'static str {
    match ssh_status {
        200 => "accepted",
        401 => "failed",
        _ => "garbled",
    }
}
