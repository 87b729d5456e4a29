//! TheHive's alerts as alert records, and its analysts' closures as labels.

mod sync;

use jiff::Timestamp;
use serde_json::Value;
use squelch_connect::thehive::Kind;
use squelch_events::{AlertFormat, ReadAlert};
use squelch_records::{Alert, Label, LabelledBy, Severity, digest, shorten};
use squelch_store::{Closure, NewAlert, Target};

pub use sync::{Imported, TheHiveSync};

use crate::settings::ServerSettings;

/// Starts the id of every alert and case that is TheHive's.
pub(crate) const PREFIX: &str = "thehive:";
const MAX_NOTE_CHARS: usize = 6_000;
/// TheHive says who last edited an object, and not who closed it. An edit this soon is taken for the closure.
const CLOSING_EDIT_MS: i64 = 5_000;

/// What a webhook tells.
pub(crate) enum Notice {
    Alert(Value),
    Closed {
        kind: Kind,
        object: Value,
        by: Option<String>,
    },
    /// Any other change, the product's own comments and tags among them.
    Other,
}

impl Notice {
    pub fn recognises(payload: &Value) -> bool {
        ["objectType", "sourceRef"].iter().any(|key| payload.get(key).is_some())
            || matches!(payload["_type"].as_str(), Some("Audit" | "Alert" | "Case"))
    }

    /// Reads an audit entry, or a bare alert.
    pub fn read(mut payload: Value) -> Result<Notice, String> {
        let word = |keys: [&str; 2]| keys.iter().find_map(|key| payload[key].as_str()).map(str::to_lowercase);
        let (kind, action) = (word(["objectType", "_type"]), word(["action", "operation"]));
        let by = payload["_createdBy"].as_str().map(str::to_owned);
        let sets_status = ["status", "stage"].iter().any(|key| payload["details"].get(key).is_some());
        let object = if action.is_some() { payload["object"].take() } else { payload };
        let kind = match kind.as_deref() {
            None | Some("alert") => Kind::Alert,
            Some("case") => Kind::Case,
            _ => return Ok(Notice::Other),
        };
        let missing =
            |key| format!("`{}{key}` is missing from TheHive's payload", if action.is_some() { "object." } else { "" });
        match action.as_deref() {
            None | Some("create" | "creation") if kind == Kind::Alert => {
                object["title"].as_str().ok_or_else(|| missing("title"))?;
                Ok(Notice::Alert(object))
            }
            Some("update") if sets_status && object["stage"] == "Closed" => {
                object["_id"].as_str().ok_or_else(|| missing("_id"))?;
                Ok(Notice::Closed { kind, object, by })
            }
            _ => Ok(Notice::Other),
        }
    }
}

fn time(object: &Value, keys: &[&str]) -> Option<Timestamp> {
    Timestamp::from_millisecond(keys.iter().find_map(|key| object[key].as_i64())?).ok()
}

fn own_id(id: &Value) -> Option<String> {
    id.as_str().map(|id| format!("{PREFIX}{id}"))
}

/// The alerts that closing this object is about.
pub(crate) fn target(kind: Kind, object: &Value) -> Target {
    let id = own_id(&object["_id"]).unwrap_or_default();
    if kind == Kind::Alert { Target::Alert(id) } else { Target::SenderCase(id) }
}

/// A saved webhook, or an alert or case as TheHive's API gives it, with its closure. None for anything else.
pub(crate) fn from_file(
    mut payload: Value,
    reading: (&AlertFormat, &ServerSettings),
) -> Option<Result<ReadAlert, String>> {
    // A spreadsheet may have such columns too, but holds only text.
    let is_notice = payload["object"].is_object();
    if !Notice::recognises(&payload) || !(is_notice || payload["severity"].is_u64() || payload["_type"].is_string()) {
        return None;
    }
    let (object, by) = match is_notice.then(|| Notice::read(payload.take())) {
        None => (payload, None),
        Some(Ok(Notice::Alert(object))) => (object, None),
        Some(Ok(Notice::Closed { kind: Kind::Alert, object, by })) => (object, by),
        Some(Ok(_)) => {
            let why = "this notice from TheHive holds no alert; `import --from thehive` fetches closed cases";
            return Some(Err(why.into()));
        }
        Some(Err(error)) => return Some(Err(error)),
    };
    let closure = (object["stage"] == "Closed").then(|| to_closure(&object, by.as_deref(), &[], reading));
    Some(to_record(object).map(|(alert, case)| match closure {
        Some(Closure { label: label @ Some(_), by, analyst, note, .. }) => {
            let alert = Alert { label, labelled_by: Some(by), note, ..alert };
            ReadAlert { alert, case, analyst, ..ReadAlert::default() }
        }
        _ => ReadAlert { alert, case, ..ReadAlert::default() },
    }))
}

/// An alert, or a case that has none, with its `observables` if they were fetched.
pub(crate) fn to_alert(object: Value) -> Result<NewAlert, String> {
    to_record(object).and_then(|(alert, case)| NewAlert::new(alert, case, None))
}

/// The alert, and its case's id.
fn to_record(mut object: Value) -> Result<(Alert, Option<String>), String> {
    let items = |key: &str| object[key].as_array().into_iter().flatten();
    let title = object["title"].as_str().map(|title| shorten(title, 250));
    let field = items("customFields").find(|field| field["name"] == "rule").and_then(|field| field["value"].as_str());
    let tag = || {
        items("tags").filter_map(Value::as_str).find_map(|tag| tag.strip_prefix("rule:").or(tag.strip_prefix("rule=")))
    };
    let mut alert = Alert {
        // Without an id, all that tells it from another may be among the fields that are dropped below.
        id: own_id(&object["_id"]).or_else(|| Some(digest([object.to_string()]))),
        time: time(&object, &["date", "startDate", "_createdAt"]),
        rule: field.or_else(tag).map(|rule| shorten(rule, 250)).or(title.clone()).ok_or("`title` is missing")?,
        severity: object["severity"].as_u64().and_then(|level| Severity::ALL.get(level as usize).copied()),
        title,
        ..Alert::default()
    };
    for observable in items("observables").take(200) {
        let kind = match observable["dataType"].as_str().unwrap_or_default() {
            "hostname" | "fqdn" => "host",
            "user" | "username" | "user-account" | "account" | "mail" => "user",
            other => other,
        };
        alert.entities.add(kind, observable["data"].as_str().unwrap_or_default());
    }
    let case = own_id(&object[if object["_type"] == "Case" { "_id" } else { "caseId" }]);
    if let Some(fields) = object.as_object_mut() {
        // These give the closure away, or change while the alert stays the same.
        let is_workflow = |key: &str| {
            key.starts_with('_')
                || key.ends_with("Date")
                || ["status", "stage", "summary", "impactStatus", "assignee", "caseId", "sourceRef"].contains(&key)
        };
        fields.retain(|key, _| !is_workflow(key));
    }
    alert.event = serde_json::value::to_raw_value(&object).ok().map(Into::into);
    Ok((alert, case))
}

/// The closure of a closed alert or case. `by` is who closed it, if an audit entry says so.
pub(crate) fn to_closure(
    object: &Value,
    by: Option<&str>,
    comments: &[&str],
    (labels, settings): (&AlertFormat, &ServerSettings),
) -> Closure {
    let label = object["status"].as_str().and_then(|status| labels.label(status)).flatten();
    let (closed, edited) = (time(object, &["closedDate", "endDate"]), time(object, &["_updatedAt"]));
    let is_closing_edit = closed
        .zip(edited)
        .is_some_and(|(closed, edited)| edited.as_millisecond() - closed.as_millisecond() <= CLOSING_EDIT_MS);
    // Crediting an attack to the wrong person does no harm, and lets a late correction through.
    let editor = object["_updatedBy"].as_str().filter(|_| is_closing_edit || label == Some(Label::TruePositive));
    let analyst = by.or(editor).filter(|account| !account.trim().is_empty());
    let words: Vec<_> = object["summary"].as_str().into_iter().chain(comments.iter().copied()).collect();
    Closure {
        label,
        by: analyst.map_or(LabelledBy::Automation, |account| settings.closer(account)),
        analyst: analyst.map(str::to_owned),
        note: (!words.is_empty()).then(|| shorten(&words.join("\n\n"), MAX_NOTE_CHARS)),
        time: edited.or(closed),
    }
}
