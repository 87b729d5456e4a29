//! A JSON record, as an event and as an alert. serde_json is the reference.
#![no_main]

use std::sync::LazyLock;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use squelch_events::{AlertFormat, Mapping, Reader, Schema};

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::new(&Mapping::default(), ["a", "b.c", "Image"]));

/// An object's keys and values in order, repeats included.
struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// Every value that rules see in `json`, in order.
fn scalars(json: &str) -> Vec<Option<String>> {
    let within = |values: Vec<&RawValue>| values.into_iter().flat_map(|value| scalars(value.get())).collect();
    match json.trim_start().as_bytes()[0] {
        b'{' => within(serde_json::from_str::<Entries>(json).unwrap().0.into_iter().map(|entry| entry.1).collect()),
        b'[' => within(serde_json::from_str(json).unwrap()),
        b'"' | b'n' => vec![serde_json::from_str(json).unwrap()],
        _ => vec![Some(json.strip_suffix(".0").unwrap_or(json).into())],
    }
}

libfuzzer_sys::fuzz_target!(|record: &[u8]| {
    let reference = serde_json::from_slice::<serde_json::Map<_, _>>(record).ok();
    if let Ok(read) = AlertFormat::default().read(record, None) {
        assert!(!serde_json::to_string(&read.alert).unwrap().contains('\n'), "an alert takes more than a line");
    }
    let mut reader = Reader::new(&SCHEMA);
    let event = match reader.read(record) {
        Ok(event) => event,
        Err(why) => return assert!(reference.is_none(), "valid JSON is refused: {why}"),
    };
    let mut values = Vec::new();
    event.for_each_scalar(|value| values.push(value.into_text().map(String::from)));
    event.for_each_path(|_, _| ());
    _ = (event.time(), event.entities());
    // An event that matched must be written into its alert.
    let written = event.to_raw().expect("what is read can be written");
    let Some(reference) = reference else { return };
    assert_eq!(values, scalars(str::from_utf8(record).unwrap()));
    assert_eq!(serde_json::from_str::<serde_json::Map<_, _>>(written.get()).unwrap(), reference);
    if let Some(text) = reference.get("a").and_then(|value| value.as_str()) {
        let mut is_found = false;
        event.for_each_value(&SCHEMA.field("a", None), |value| is_found |= value.into_text().as_deref() == Some(text));
        assert!(is_found, "a field is missed");
    }
});
