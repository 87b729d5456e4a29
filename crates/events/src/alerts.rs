//! Alert records from files that people export: Squelch's own, or a case manager's columns.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use squelch_records::{Alert, Entities, Label, LabelledBy, Severity, Source, loose_name, shorten};

use crate::csv_alerts::as_written;
use crate::json::{Value, may_have_surrogates, to_raw};
use crate::{Batch, DateOrder, Problem, Problems, parse_time};

/// The `[alerts]` table of the settings.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertFormat {
    /// The column that holds a part of the alert record, where its name is not a usual one.
    columns: IndexMap<Part, String>,
    /// The team's own dispositions.
    labels: IndexMap<String, Label>,
    /// A closure whose `analyst` is one of these is not a person's.
    #[serde(skip)]
    pub automation_accounts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Id,
    Time,
    Rule,
    Title,
    Author,
    Severity,
    Entities,
    Host,
    User,
    Ip,
    Hash,
    Resource,
    Source,
    Event,
    Events,
    Label,
    LabelledBy,
    Analyst,
    Case,
    Note,
}

const PARTS: usize = Part::Note as usize + 1;
const ENTITY_PARTS: [Part; 5] = [Part::Host, Part::User, Part::Ip, Part::Hash, Part::Resource];

/// The part that a column is by its name alone, and its turn among that part's names.
fn usual_part(loose: &str) -> Option<(Part, u8)> {
    Some(match loose {
        "id" => (Part::Id, 1),
        "alertid" => (Part::Id, 2),
        "time" => (Part::Time, 1),
        "timestamp" | "alerttime" => (Part::Time, 2),
        "created" | "createdat" | "date" => (Part::Time, 3),
        "rule" => (Part::Rule, 1),
        "ruleid" => (Part::Rule, 2),
        "title" => (Part::Title, 1),
        "ruletitle" | "alertname" => (Part::Title, 2),
        "rulename" => (Part::Title, 3),
        "author" => (Part::Author, 1),
        "severity" => (Part::Severity, 1),
        "entities" => (Part::Entities, 1),
        "host" | "entitieshost" => (Part::Host, 1),
        "user" | "entitiesuser" => (Part::User, 1),
        "ip" | "entitiesip" => (Part::Ip, 1),
        "hash" | "entitieshash" => (Part::Hash, 1),
        "resource" | "entitiesresource" => (Part::Resource, 1),
        "source" => (Part::Source, 1),
        "event" => (Part::Event, 1),
        "events" => (Part::Events, 1),
        "label" => (Part::Label, 1),
        "disposition" => (Part::Label, 2),
        "verdict" | "classification" | "resolution" => (Part::Label, 3),
        "labelledby" | "labeledby" => (Part::LabelledBy, 1),
        "analyst" => (Part::Analyst, 1),
        "closedby" => (Part::Analyst, 2),
        "case" => (Part::Case, 1),
        "note" => (Part::Note, 1),
        "notes" | "comment" | "comments" => (Part::Note, 2),
        _ => return None,
    })
}

/// An alert, with whatever in it could not be understood.
#[derive(Debug, Default)]
pub struct ReadAlert {
    pub alert: Alert,
    /// A disposition that is not known, as written. The alert has no label, and may have been an attack.
    pub unknown_label: Option<String>,
    /// A severity that is not known, as written. The alert has none.
    pub unknown_severity: Option<String>,
    pub complaints: Vec<String>,
    pub analyst: Option<String>,
    /// The sender's case id.
    pub case: Option<String>,
}

/// The severities of some files that are not known. They spoil no alert, so they earn one warning.
#[derive(Default)]
pub struct UnknownSeverities(BTreeSet<String>);

impl UnknownSeverities {
    const SHOWN: usize = 5;

    pub fn add(&mut self, spellings: impl IntoIterator<Item = String>) {
        let room = Self::SHOWN.saturating_sub(self.0.len());
        let new = BTreeSet::from_iter(spellings.into_iter().map(|spelling| shorten(&spelling, 40)));
        self.0.extend(new.into_iter().take(room));
    }

    pub fn warning(&self) -> Option<String> {
        let spellings = Vec::from_iter(self.0.iter().map(String::as_str)).join("`, `");
        let known = "informational, low, medium, high or critical";
        (!self.0.is_empty())
            .then(|| format!("severities such as `{spellings}` count as medium, since they are not {known}"))
    }
}

impl ReadAlert {
    /// Adds to `doubts` each part that could not be understood, the label included.
    pub fn report_doubts(&mut self, source: &Source, doubts: &mut Problems) {
        let unknown = |label| format!("`{label}` is no known label; map it under [alerts.labels]");
        for message in self.complaints.drain(..).chain(self.unknown_label.take().map(unknown)) {
            doubts.add(Problem { file: source.file.clone(), record: Some(source.record), message });
        }
    }
}

impl AlertFormat {
    /// Gives `visit` each alert of a batch. Returns what it refused, and each record or part of one that could not be
    /// understood, a label included.
    pub fn read_batch(
        &self,
        batch: Batch,
        date_order: Option<DateOrder>,
        mut visit: impl FnMut(&Source, ReadAlert) -> Result<(), String>,
    ) -> Problems {
        let mut doubts = Problems::default();
        let mut problems = batch.for_each(|source, record| {
            let mut read = self.read(record, date_order)?;
            read.report_doubts(source, &mut doubts);
            visit(source, read)
        });
        problems.merge(doubts);
        problems
    }
}

/// A record's keys and values in order, repeats included.
struct Columns<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Columns<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Columns(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Columns<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an alert object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    Value(value.get().as_bytes().into()).into_text().filter(|text| !text.trim().is_empty())
}

/// A value that is JSON, or a cell that holds JSON as text.
fn nested(value: &RawValue, opener: char) -> Option<Result<Arc<RawValue>, String>> {
    if value.get().starts_with(opener) {
        return Some(Ok(value.to_owned().into()));
    }
    text(value).filter(|text| text.trim_start().starts_with(opener)).map(|text| to_raw(text.trim().as_bytes()))
}

fn add_entities(entities: &mut Entities, kind: &str, value: &RawValue) {
    let list = nested(value, '[').and_then(Result::ok);
    let items = list.as_ref().and_then(|list| serde_json::from_str(list.get()).ok()).unwrap_or(vec![value]);
    items.into_iter().take(100).filter_map(text).for_each(|text| entities.add(kind, as_written(text.trim())));
}

impl AlertFormat {
    /// As [`Label::from_spelling`], with the team's own dispositions first.
    pub fn label(&self, spelling: &str) -> Option<Option<Label>> {
        let own = self.labels.iter().find(|(own, _)| loose_name(own) == loose_name(spelling));
        own.map(|(_, label)| Some(*label)).or_else(|| Label::from_spelling(spelling))
    }

    /// What a record's label columns say, the likeliest first. The error is their text, if the first is not known
    /// or they disagree on whether it was an attack.
    fn one_label(&self, spellings: &[&str]) -> Result<Option<Label>, String> {
        let mut labels = spellings.iter().filter_map(|spelling| self.label(spelling).flatten());
        let label = labels.next();
        let disagree = labels.any(|other| (other == Label::TruePositive) != (label == Some(Label::TruePositive)));
        match spellings.first() {
            Some(first) if self.label(first).is_none() => Err(shorten(first, 80)),
            _ if disagree => Err(shorten(&spellings.join(" and "), 80)),
            _ => Ok(label),
        }
    }

    /// Reads one record of a file that the user named, where a label is a person's unless it says otherwise.
    pub fn read(&self, record: &[u8], date_order: Option<DateOrder>) -> Result<ReadAlert, String> {
        let repaired;
        let Columns(columns) = match serde_json::from_slice(record) {
            Ok(columns) if !may_have_surrogates(record) => columns,
            _ => {
                repaired = to_raw(record)?;
                serde_json::from_str(repaired.get()).map_err(|_| "the record is not a JSON object")?
            }
        };
        let mut complaints = Vec::new();
        let mut labels = Vec::new();
        let mut chosen: [Option<(u8, usize)>; PARTS] = [None; PARTS];
        for (index, (name, value)) in columns.iter().enumerate() {
            let loose = loose_name(name);
            let mapped =
                self.columns.iter().find(|(_, column)| loose_name(column) == loose).map(|(part, _)| (*part, 0));
            let usual = || usual_part(&loose).filter(|(part, _)| !self.columns.contains_key(part));
            let Some((part, turn)) = mapped.or_else(usual).filter(|_| !matches!(value.get(), "null" | "\"\"")) else {
                continue;
            };
            labels.extend(text(value).filter(|_| part == Part::Label).map(|spelling| (turn, spelling)));
            if chosen[part as usize].is_none_or(|(best, _)| turn < best) {
                chosen[part as usize] = Some((turn, index));
            }
        }
        let value = |part: Part| chosen[part as usize].map(|(_, index)| columns[index].1);
        let string = |part: Part| value(part).and_then(text).map(|text| as_written(text.trim()).to_owned());

        let mut alert = Alert {
            id: string(Part::Id),
            rule: string(Part::Rule).or_else(|| string(Part::Title)).ok_or(
                "the alert names no rule; if its column has another name, set `rule` under [alerts.columns] in squelch.toml",
            )?,
            title: string(Part::Title),
            author: string(Part::Author),
            severity: string(Part::Severity).and_then(|text| Severity::from_spelling(&text)),
            time: string(Part::Time).and_then(|text| parse_time(&text, date_order).map_err(|error| complaints.push(error)).ok()),
            source: value(Part::Source).and_then(|source| serde_json::from_str(source.get()).ok()),
            note: string(Part::Note),
            ..Alert::default()
        };
        if let Some(Columns(kinds)) = value(Part::Entities).and_then(|kinds| serde_json::from_str(kinds.get()).ok()) {
            kinds.iter().for_each(|(kind, value)| add_entities(&mut alert.entities, &loose_name(kind), value));
        }
        for (kind, part) in Entities::KINDS.into_iter().zip(ENTITY_PARTS) {
            value(part).into_iter().for_each(|value| add_entities(&mut alert.entities, kind, value));
        }

        labels.sort_by_key(|(turn, _)| *turn);
        let label = self.one_label(&Vec::from_iter(labels.iter().map(|(_, spelling)| as_written(spelling.trim()))));
        alert.label = label.clone().unwrap_or_default();
        let analyst = string(Part::Analyst);
        if alert.label.is_some() {
            let closer = string(Part::LabelledBy).unwrap_or_else(|| "person".into());
            alert.labelled_by = match (LabelledBy::from_spelling(&closer), &analyst) {
                (Some(LabelledBy::Person), Some(account)) => {
                    Some(LabelledBy::of_account(account, &self.automation_accounts))
                }
                (stated, _) => stated,
            };
            if alert.labelled_by.is_none() {
                let closer = shorten(&closer, 80);
                complaints.push(format!("`labelled_by` is `{closer}`, not person, agent, precedent or automation, so the label is no evidence"));
            }
        }

        let mut nested_part = |part, opener| {
            nested(value(part)?, opener)?.map_err(|error| complaints.push(format!("in its event, {error}"))).ok()
        };
        alert.event = nested_part(Part::Event, '{');
        if let Some(events) = nested_part(Part::Events, '[') {
            alert.events =
                serde_json::from_str::<Vec<Box<RawValue>>>(events.get()).into_iter().flatten().map(Arc::from).collect();
        }
        if alert.event.is_none() && alert.events.is_empty() {
            let parts = chosen.iter().enumerate().filter_map(|(part, choice)| Some((part, choice.as_ref()?.1)));
            let (entities, others): (Vec<_>, Vec<_>) =
                parts.partition(|(part, _)| ENTITY_PARTS.iter().any(|entity| *entity as usize == *part));
            alert.event = other_columns(&columns, others.len() + entities.len(), |index| {
                !others.iter().any(|(_, taken)| *taken == index)
            });
        }
        let unknown_severity = alert.severity.is_none().then(|| string(Part::Severity)).flatten();
        Ok(ReadAlert {
            alert,
            unknown_label: label.err(),
            unknown_severity,
            complaints,
            analyst,
            case: string(Part::Case),
        })
    }
}

/// The event made of the columns that `keep` names, unless the alert's own parts are all that there is.
/// Entity columns such as `User` are kept, since they are often fields of the event too.
fn other_columns(columns: &[(String, &RawValue)], parts: usize, keep: impl Fn(usize) -> bool) -> Option<Arc<RawValue>> {
    let kept = columns
        .iter()
        .enumerate()
        .filter(|(index, _)| keep(*index))
        .map(|(_, (name, value))| format!("{}:{value}", serde_json::Value::from(name.as_str())));
    let object = format!("{{{}}}", kept.collect::<Vec<_>>().join(","));
    (columns.len() > parts).then(|| RawValue::from_string(object).ok().map(Arc::from)).flatten()
}
