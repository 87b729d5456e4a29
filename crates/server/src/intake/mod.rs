//! From a request's body to alerts on disk.

mod format;
mod record;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use squelch_events::{AlertFormat, DateOrder, ReadAlert};
use squelch_records::{Alert, shorten};
use squelch_store::NewAlert;

pub use format::Format;

use crate::api::{Caller, Problem};
use crate::settings::ServerSettings;
use crate::thehive::{self, Notice};

const MAX_ALERT_BYTES: usize = 1 << 20;
const MAX_ALERTS: usize = 10_000;
/// Keys under which a search hit and Wazuh's Shuffle integration hold the alert.
const ENVELOPES: [&str; 2] = ["_source", "all_fields"];

type Fields<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

/// An alert that was read from a sender's payload, with the sender's case id.
type Sent = Result<(Alert, Option<String>), String>;

/// One item of a request.
pub(crate) enum Item {
    Alert(NewAlert),
    /// A notice, kept as text until its turn, since a tree takes many times the room.
    TheHive(Box<RawValue>),
}

/// Reads an object, a list of them, or one a line. `format` is the one that the request names.
pub(crate) fn read(
    body: &[u8],
    format: Option<&str>,
    caller: &Caller,
    settings: &ServerSettings,
) -> Result<Vec<Item>, Problem> {
    let not_json = |error| Problem::bad_request(format!("the body is not JSON: {error}"));
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let documents = serde_json::Deserializer::from_slice(body).into_iter().take(MAX_ALERTS + 1);
    let items: Vec<&RawValue> = match body.trim_ascii_start().first() {
        None => return Err(Problem::bad_request("the body is empty")),
        Some(b'[') => {
            let mut json = serde_json::Deserializer::from_slice(body);
            json.deserialize_seq(FirstItems).and_then(|items| json.end().map(|()| items)).map_err(not_json)?
        }
        Some(_) => documents.collect::<Result<_, _>>().map_err(not_json)?,
    };
    if items.len() > MAX_ALERTS {
        return Err(Problem::too_large(format!("a request holds {MAX_ALERTS} alerts at most")));
    }
    let read = |(index, raw)| {
        let place =
            |problem: Problem| if items.len() > 1 { problem.within(format!("alert {}", index + 1)) } else { problem };
        read_item(raw, format, caller, settings).map_err(place)
    };
    items.iter().copied().enumerate().map(read).collect()
}

/// Keeps one item more than a request may have. A list of tiny items would otherwise take many times its own size.
struct FirstItems;

impl<'de> Visitor<'de> for FirstItems {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.extend((items.len() <= MAX_ALERTS).then_some::<&RawValue>(item));
        }
        Ok(items)
    }
}

/// Reads the text of an [`Item::TheHive`].
pub(crate) fn notice(text: &RawValue) -> Result<Notice, Problem> {
    parse(text.get().as_bytes()).and_then(Notice::read).map_err(Problem::bad_request)
}

fn read_item(
    raw: &RawValue,
    format: Option<&str>,
    caller: &Caller,
    settings: &ServerSettings,
) -> Result<Item, Problem> {
    if raw.get().len() > MAX_ALERT_BYTES {
        return Err(Problem::too_large(format!("an alert has {} MB at most", MAX_ALERT_BYTES >> 20)));
    }
    let fields: Fields =
        serde_json::from_str(raw.get()).map_err(|_| Problem::bad_request("an alert must be a JSON object"))?;
    let as_record = || record::read(raw, &fields, caller, settings).map(Item::Alert);
    let looks_like_record = names_its_rule(&fields);
    if format == Some("record") || (format.is_none() && looks_like_record && settings.formats.is_empty()) {
        return as_record();
    }
    let whole = parse(raw.get().as_bytes()).map_err(Problem::bad_request)?;
    if let Some(alert) = in_known_format(&whole, format, looks_like_record, settings) {
        return alert
            .and_then(|(alert, case)| NewAlert::new(alert, case, None))
            .map(Item::Alert)
            .map_err(Problem::bad_request);
    }
    match format {
        None if looks_like_record || !Notice::recognises(&whole) => as_record(),
        None | Some("thehive") => {
            Notice::read(whole).map(|_| Item::TheHive(raw.to_owned())).map_err(Problem::bad_request)
        }
        Some(unknown) => {
            let names = settings.formats.keys().chain(format::BUILT_IN.keys()).map(String::as_str);
            let names = ["record", "thehive"].into_iter().chain(names).collect::<Vec<_>>().join(", ");
            Err(Problem::bad_request(format!("`format` is `{}`, not one of {names}", shorten(unknown, 40))))
        }
    }
}

/// Reads one record of a file: an alert record, or the payload of one of the senders that the API knows.
pub fn read_from_file(
    record: &[u8],
    (labels, date_order): (&AlertFormat, Option<DateOrder>),
    settings: &ServerSettings,
) -> Result<ReadAlert, String> {
    let read = labels.read(record, date_order);
    // A sender's format has no place for a label, which would be lost.
    if read.as_ref().is_ok_and(|read| read.alert.label.is_some() || read.unknown_label.is_some()) {
        return read;
    }
    from_sender(record, labels, settings).unwrap_or(read)
}

fn from_sender(record: &[u8], labels: &AlertFormat, settings: &ServerSettings) -> Option<Result<ReadAlert, String>> {
    let raw = squelch_events::to_raw(record).ok()?;
    let looks_like_record = names_its_rule(&serde_json::from_str(raw.get()).ok()?);
    if looks_like_record && settings.formats.is_empty() {
        return None;
    }
    let whole = parse(raw.get().as_bytes()).ok()?;
    match in_known_format(&whole, None, looks_like_record, settings) {
        Some(sent) => Some(sent.map(|(alert, case)| ReadAlert { alert, case, ..ReadAlert::default() })),
        None if looks_like_record => None,
        None => thehive::from_file(whole, (labels, settings)),
    }
}

/// An alert record names its rule, where a sender describes it in an object or has no such key.
fn names_its_rule(fields: &Fields) -> bool {
    fields.get("rule").is_some_and(|rule| !rule.get().starts_with('{'))
}

/// Half of a surrogate pair, as Windows logs have, is JSON that only the repaired text can be read from.
fn parse(payload: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(payload).or_else(|_| {
        squelch_events::to_raw(payload)
            .and_then(|repaired| serde_json::from_str(repaired.get()).map_err(|error| error.to_string()))
            .map_err(|error| format!("the payload cannot be read: {error}"))
    })
}

fn in_known_format(
    whole: &Value,
    format: Option<&str>,
    looks_like_record: bool,
    settings: &ServerSettings,
) -> Option<Sent> {
    let payload = ENVELOPES.iter().find_map(|key| whole.get(key).filter(|inner| inner.is_object())).unwrap_or(whole);
    let built_in = format::BUILT_IN.iter().filter(|_| format.is_some() || !looks_like_record);
    let is_it =
        |(name, known): &(&String, &Format)| format.map_or_else(|| known.recognises(payload), |named| named == *name);
    let (name, known) = settings.formats.iter().chain(built_in).find(is_it)?;
    Some(known.read(name, payload))
}
