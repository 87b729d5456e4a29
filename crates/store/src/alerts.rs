//! Alerts in and out.

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use squelch_records::{Alert, Label, LabelledBy, Severity, digest};

use crate::db::{Transaction, column, parameter};
use crate::{Closure, Result, Store, Target, labels, reviews};

/// The most bytes in an id, a rule's name or a sender's case id. These are indexed, and an index entry has a limit.
const MAX_KEY_BYTES: usize = 1024;

/// Where an alert stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertState {
    /// The gate has not seen it yet.
    New,
    /// It is parked for its case's next triage.
    Waiting,
    /// A run has taken it up.
    Triaged,
    /// Another alert of its case covers it.
    Duplicate,
    /// It was imported, or a person closed it before triage.
    History,
    /// Precedent closed it, so it is in no case.
    Closed,
}

/// An alert that is ready to be stored. Making one does the costly part, outside the writer's turn.
#[derive(Clone, Debug)]
pub struct NewAlert {
    id: String,
    rule: String,
    severity: Severity,
    time: Option<Timestamp>,
    record: String,
    sender_case: Option<String>,
    closure: Option<Closure>,
    history: bool,
}

impl NewAlert {
    /// An alert without an id is named by its content. An error names the field at fault.
    pub fn new(mut alert: Alert, sender_case: Option<String>, analyst: Option<String>) -> Result<NewAlert, String> {
        let keys = [("id", alert.id.as_ref()), ("rule", Some(&alert.rule)), ("case", sender_case.as_ref())];
        if let Some((name, _)) = keys.iter().find(|(_, key)| key.is_some_and(|key| key.len() > MAX_KEY_BYTES)) {
            return Err(format!("`{name}` is longer than {MAX_KEY_BYTES} bytes"));
        }
        let by = alert.labelled_by.take().unwrap_or(LabelledBy::Automation);
        let closure = alert.label.take().map(|label| Closure {
            label: Some(label),
            by,
            analyst,
            note: alert.note.take(),
            time: None,
        });
        let id = alert.id.take();
        let mut record = serde_json::to_string(&alert).map_err(|error| error.to_string())?;
        // An event keeps its sender's layout, and an export has one alert a line. JSON has no line break inside text.
        if record.contains('\n') || record.contains('\r') {
            record = record.split(['\n', '\r']).map(str::trim_ascii).collect();
        }
        Ok(NewAlert {
            id: id.unwrap_or_else(|| digest([&record].into_iter().chain(&sender_case))),
            severity: alert.severity.unwrap_or(Severity::Medium),
            time: alert.time,
            rule: alert.rule,
            history: closure.is_some() && by == LabelledBy::Person,
            record,
            sender_case,
            closure,
        })
    }

    /// Keeps the alert from the gate and from triage.
    pub fn into_history(self) -> NewAlert {
        NewAlert { history: true, ..self }
    }
}

/// A digest of a label that came with its alert.
fn sent_label(Closure { label, by, analyst, note, .. }: &Closure) -> String {
    digest([json!([label, by, analyst, note]).to_string()])
}

/// Stores each alert, with its label, under the id beside it unless that is taken.
fn insert(db: &mut Transaction, alerts: Vec<(&NewAlert, String)>) -> Result<Vec<Accepted>> {
    let now = db.now;
    let row = |(alert, id): &(&NewAlert, String)| {
        let state = if alert.history { AlertState::History } else { AlertState::New };
        let (time, closure) = (alert.time.map_or(now, Timestamp::as_millisecond), alert.closure.as_ref());
        let (label, by) = closure.map(|closure| (closure.label, closure.by)).unzip();
        let (analyst, note) = closure.map(|closure| (&closure.analyst, &closure.note)).unzip();
        let (labelled_at, sent) = closure.map(|closure| (now, sent_label(closure))).unzip();
        let NewAlert { rule, severity, sender_case, .. } = alert;
        list![id, rule, *severity as u8, time, now, sender_case, state, label, by, analyst, note, labelled_at, sent]
    };
    let sql =
        "INSERT INTO alerts (id, rule, severity, time, received, sender_case, state, label, labelled_by, analyst, note,
                   labelled_at, sent_label) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
               ON CONFLICT (id) DO NOTHING RETURNING id, number";
    let mut numbers = HashMap::<Value, i64>::from_iter(db.all_rows(sql, alerts.iter().map(row))?);
    let (mut stored, mut receipts) = (Vec::new(), Vec::new());
    for (alert, id) in alerts {
        // Of two alerts with one id, the first was stored.
        let number = numbers.remove(&parameter(id.as_str().into()));
        stored.extend(number.map(|number| (number, alert)));
        receipts.push(Accepted { id, is_new: number.is_some() });
    }
    let records = stored.iter().map(|(number, alert)| list![number, alert.record]);
    db.execute_each("INSERT INTO records VALUES (?1, ?2)", records)?;
    stored.retain(|(_, alert)| alert.closure.as_ref().is_some_and(Closure::is_evidence));
    reviews::note(db, stored.iter().map(|&(number, _)| number)).map(|()| receipts)
}

fn accept(db: &mut Transaction, alerts: &[&NewAlert]) -> Result<Vec<Accepted>> {
    let mut receipts = insert(db, alerts.iter().map(|&alert| (alert, alert.id.clone())).collect())?;
    // Two senders may both count from 1. An id that another rule's alert has taken is no redelivery.
    let known = Vec::from_iter((0..alerts.len()).filter(|&at| !receipts[at].is_new));
    let keys = known.iter().map(|&at| list![alerts[at].id, alerts[at].rule]);
    let same_rule: Vec<Vec<(i64,)>> =
        db.rows_for_each("SELECT number FROM alerts WHERE id = ?1 AND rule = ?2", keys)?;
    let taken = Vec::from_iter(known.into_iter().zip(same_rule).filter(|(_, same)| same.is_empty()).map(|(at, _)| at));
    let renamed = |&at: &usize| (alerts[at], format!("{}~{}", alerts[at].id, &digest([&alerts[at].rule])[..8]));
    for (&at, receipt) in taken.iter().zip(insert(db, taken.iter().map(renamed).collect())?) {
        receipts[at] = receipt;
    }
    for (alert, Accepted { id, .. }) in alerts.iter().zip(&receipts).filter(|(_, receipt)| !receipt.is_new) {
        let Some(closure) = &alert.closure else { continue };
        // A label that was delivered before must not undo a correction made since.
        let is_news = "UPDATE alerts SET sent_label = ?2 WHERE id = ?1 AND COALESCE(sent_label, '') <> ?2";
        if db.execute(is_news, params![id, sent_label(closure)])? > 0 {
            labels::apply(db, &Target::Alert(id.clone()), closure)?;
        }
    }
    Ok(receipts)
}

/// The receipt for one alert.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// The id that it is stored under.
    pub id: String,
    /// False for a redelivery.
    pub is_new: bool,
}

/// An alert with what the store knows about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredAlert {
    /// Rises in the order of arrival.
    pub number: i64,
    /// When it arrived.
    #[serde(deserialize_with = "column::time")]
    pub received: Timestamp,
    /// The sender's own name for its case.
    pub sender_case: Option<String>,
    /// Where it stands.
    pub state: AlertState,
    /// The case that the gate put it in.
    pub case_id: Option<i64>,
    /// Who labelled it.
    pub analyst: Option<String>,
    /// When.
    #[serde(deserialize_with = "column::optional_time")]
    pub labelled_at: Option<Timestamp>,
    /// With its id and current label. If it came without a time, that is when it arrived.
    #[serde(deserialize_with = "column::json")]
    pub alert: Alert,
}

const SELECT: &str = "SELECT number, received, sender_case, state, case_id, analyst, labelled_at, record, id, label,
    labelled_by, note FROM alerts JOIN records ON alert = number";

fn read(mut row: Vec<Value>) -> Result<StoredAlert> {
    let (id, label, by, note): (_, Option<Label>, _, Option<String>) = serde_json::from_value(row.split_off(8).into())?;
    let mut stored: StoredAlert = serde_json::from_value(row.into())?;
    let alert = &mut stored.alert;
    (alert.id, alert.label, alert.labelled_by) = (id, label, label.and(by));
    (alert.note, alert.time) = (note.or(alert.note.take()), alert.time.or(Some(stored.received)));
    Ok(stored)
}

/// The alerts for which `rest`, a condition with any order and limit, holds.
pub(crate) fn select(db: &mut Transaction, rest: &str, parameters: &[Value]) -> Result<Vec<StoredAlert>> {
    db.rows(&format!("{SELECT} WHERE {rest}"), parameters)?.into_iter().map(read).collect()
}

/// The alert with each of these numbers, unless it has been forgotten.
pub(crate) fn numbered(
    db: &mut Transaction,
    numbers: impl IntoIterator<Item = i64>,
) -> Result<Vec<Option<StoredAlert>>> {
    let each =
        db.rows_for_each(&format!("{SELECT} WHERE number = ?1"), numbers.into_iter().map(|number| list![number]))?;
    each.into_iter().map(|mut rows| rows.pop().map(read).transpose()).collect()
}

/// Which alerts to read.
#[derive(Clone, Copy, Debug)]
pub enum AlertFilter {
    /// Every alert.
    All,
    /// Those that the gate has yet to see, up to this number.
    NewUpTo(i64),
    /// Those that the gate has yet to see, and any with an alert time since then.
    NewOrSince(Timestamp),
    /// Those of one case.
    OfCase(i64),
    /// Every known true positive.
    Attacks,
    /// Every known true positive, and what people closed as harmless with an alert time since then.
    Evidence(Timestamp),
}

impl Store {
    /// Stores all of `alerts` or none. A redelivery changes nothing but its label, if it brings another.
    pub fn accept<'a>(&self, alerts: impl IntoIterator<Item = &'a NewAlert>) -> Result<Vec<Accepted>> {
        self.write_alerts(|db| accept(db, &Vec::from_iter(alerts)))
    }

    /// The alert with this id.
    pub fn alert(&self, id: &str) -> Result<Option<StoredAlert>> {
        self.read(|db| Ok(select(db, "id = ?1", params![id])?.pop()))
    }

    /// A page of alerts with numbers above `after`, in the order of arrival.
    pub fn alerts(&self, filter: AlertFilter, after: i64, limit: usize) -> Result<Vec<StoredAlert>> {
        let (condition, value) = match filter {
            AlertFilter::All => ("", None),
            AlertFilter::NewUpTo(last) => ("state = 'new' AND number <= ?3 AND", Some(last)),
            AlertFilter::NewOrSince(since) => ("(state = 'new' OR time >= ?3) AND", Some(since.as_millisecond())),
            AlertFilter::OfCase(case) => ("case_id = ?3 AND", Some(case)),
            AlertFilter::Attacks => ("label = 'true_positive' AND", None),
            AlertFilter::Evidence(since) => (
                "(label = 'true_positive' OR (label IS NOT NULL AND labelled_by = 'person' AND time >= ?3)) AND",
                Some(since.as_millisecond()),
            ),
        };
        let parameters: Vec<Value> = [after, limit as i64].into_iter().chain(value).map(Value::from).collect();
        self.read(|db| select(db, &format!("{condition} number > ?1 ORDER BY number LIMIT ?2"), &parameters))
    }

    /// The alert with each of these numbers, unless it has been forgotten.
    pub fn numbered_alerts(&self, numbers: impl IntoIterator<Item = i64>) -> Result<Vec<Option<StoredAlert>>> {
        self.read(|db| numbered(db, numbers))
    }

    /// Every alert that passes `filter`, in the order of arrival, read a page at a time.
    pub fn each_alert(&self, filter: AlertFilter) -> impl Iterator<Item = Result<StoredAlert>> {
        let mut after = Some(0);
        let pages = std::iter::from_fn(move || {
            let page = self.alerts(filter, after?, 500);
            after = page.as_ref().ok().and_then(|page| Some(page.last()?.number));
            Some(page.map_or_else(|error| vec![Err(error)], |page| page.into_iter().map(Ok).collect()))
        });
        pages.flatten()
    }

    /// The latest labelled alerts that give their rule one of `names`, newest first.
    pub fn latest_labelled(&self, names: &[String], limit: usize) -> Result<Vec<StoredAlert>> {
        let rest = "rule = ?1 AND label IS NOT NULL ORDER BY time DESC LIMIT ?2";
        let each: Vec<_> = self.read(|db| names.iter().map(|name| select(db, rest, params![name, limit])).collect())?;
        let mut alerts = each.concat();
        alerts.sort_by_key(|stored| std::cmp::Reverse(stored.alert.time));
        alerts.truncate(limit);
        Ok(alerts)
    }

    /// How many alerts the gate has yet to see.
    pub fn backlog(&self) -> Result<i64> {
        self.read(|db| db.number("SELECT COUNT(*) FROM alerts WHERE state = 'new'", &[]))
    }
}
