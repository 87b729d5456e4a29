//! The alert record as the API takes it. A file's reader passes over what it cannot use; here the sender is told.

use serde_json::value::RawValue;
use squelch_events::{AlertFormat, parse_time};
use squelch_records::{Alert, Entities, LabelledBy, Severity, shorten};
use squelch_store::NewAlert;

use super::Fields;
use crate::api::{Caller, Problem};
use crate::settings::ServerSettings;

fn is_text(value: &RawValue) -> bool {
    value.get().starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit())
}

fn text(fields: &Fields, name: &str) -> Option<String> {
    let value = fields.get(name).filter(|value| is_text(value))?.get();
    Some(serde_json::from_str(value).unwrap_or_else(|_| value.to_owned())).filter(|text| !text.trim().is_empty())
}

fn check_shapes(fields: &Fields) -> Result<(), String> {
    let list = |value: &RawValue, fits: fn(&RawValue) -> bool| {
        serde_json::from_str::<Vec<&RawValue>>(value.get()).is_ok_and(|items| items.into_iter().all(fits))
    };
    let is_object = |value: &RawValue| value.get().starts_with('{');
    for (name, value) in fields.iter().filter(|(_, value)| value.get() != "null") {
        let (fits, shape) = match &**name {
            "id" | "time" | "rule" | "title" | "author" | "severity" | "label" | "labelled_by" | "note" | "analyst"
            | "case" => (is_text(value), "text"),
            "event" | "entities" => (is_object(value), "an object"),
            "events" => (list(value, is_object), "a list of objects"),
            _ => continue,
        };
        if !fits {
            return Err(format!("`{name}` must be {shape}"));
        }
    }
    let entities = fields.get("entities").and_then(|value| serde_json::from_str::<Fields>(value.get()).ok());
    for (kind, value) in entities.iter().flatten().filter(|(_, value)| value.get() != "null") {
        if !Entities::KINDS.contains(&&**kind) {
            return Err(format!("`entities.{}` is not one of {}", shorten(kind, 40), Entities::KINDS.join(", ")));
        }
        if !is_text(value) && !list(value, is_text) {
            return Err(format!("`entities.{kind}` must be text or a list of texts"));
        }
    }
    Ok(())
}

fn read_alert(raw: &RawValue, fields: &Fields) -> Result<Alert, String> {
    check_shapes(fields)?;
    text(fields, "rule").ok_or("`rule` is missing, and the payload is in no format that is known")?;
    if text(fields, "severity").is_some_and(|severity| Severity::from_spelling(&severity).is_none()) {
        return Err("`severity` must be informational, low, medium, high or critical".into());
    }
    text(fields, "time").map(|time| parse_time(&time, None)).transpose().map_err(|error| format!("`time`: {error}"))?;
    let read = AlertFormat::default().read(raw.get().as_bytes(), None)?;
    match (read.unknown_label, read.complaints.into_iter().next()) {
        (Some(label), _) => Err(format!("`label` is `{label}`, not true_positive, false_positive or benign")),
        (_, Some(complaint)) => Err(complaint),
        _ => Ok(read.alert),
    }
}

pub fn read(raw: &RawValue, fields: &Fields, caller: &Caller, settings: &ServerSettings) -> Result<NewAlert, Problem> {
    let mut alert = read_alert(raw, fields).map_err(Problem::bad_request)?;
    let analyst = text(fields, "analyst");
    if alert.label.is_some() {
        // The reader of files takes an unsigned label for a person's, which the API must not.
        let claimed = alert.labelled_by.filter(|by| *by != LabelledBy::Person || text(fields, "labelled_by").is_some());
        alert.labelled_by = Some(caller.closer(claimed, analyst.as_deref(), settings)?);
    }
    NewAlert::new(alert, text(fields, "case"), analyst).map_err(Problem::bad_request)
}

/// An alert that was read from `record` in a file, with the `case` and `analyst` that the API would take from it.
pub fn from_file(mut alert: Alert, record: &[u8], settings: &ServerSettings) -> Result<NewAlert, String> {
    let fields: Fields = serde_json::from_slice(record).unwrap_or_default();
    // A spreadsheet's headings come in any letter case.
    let fields = fields.into_iter().map(|(name, value)| (name.to_lowercase().into(), value)).collect();
    let analyst = text(&fields, "analyst");
    if let (Some(LabelledBy::Person), Some(account)) = (alert.labelled_by, &analyst) {
        alert.labelled_by = Some(settings.closer(account));
    }
    NewAlert::new(alert, text(&fields, "case"), analyst)
}
