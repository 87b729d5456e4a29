//! Walks a JSON record without building it, and decodes a value only when somebody reads it.

mod quotes;
mod walk;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use jiter::Jiter;
use memchr::memmem::Finder;
use serde_json::value::RawValue;

pub(crate) use quotes::Quotes;
pub(crate) use walk::{Visitor, walk};

/// A value as the record spells it, quotes and escapes included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value<'a>(pub(crate) Cow<'a, [u8]>);

impl<'a> Value<'a> {
    pub(crate) fn from_text(text: &str) -> Value<'static> {
        Value(serde_json::to_vec(text).expect("a string always serialises").into())
    }

    /// The undecoded bytes. Equal bytes mean equal text, so they serve as a cache key.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The lines of a string, undecoded. Any other value is one line.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        static BREAK: LazyLock<Finder> = LazyLock::new(|| Finder::new(r"\n"));
        let (text, searched) = match &*self.0 {
            [b'"', text @ .., b'"'] => (text, text),
            other => (other, &[][..]),
        };
        let mut start = 0;
        let ends = BREAK.find_iter(searched).filter(|&at| !escapes_next(&text[..at])).chain([text.len()]);
        ends.map(move |end| Line(&text[std::mem::replace(&mut start, end + 2)..end]))
    }

    /// The text that rules see, or `None` for null and an empty list. An object reads as its JSON.
    pub fn into_text(self) -> Option<Cow<'a, str>> {
        match self.0 {
            Cow::Borrowed(token) => decode(token),
            Cow::Owned(token) => decode(&token).map(|text| text.into_owned().into()),
        }
    }
}

/// Part of a string, as the record spells it.
pub struct Line<'a>(&'a [u8]);

impl Line<'_> {
    /// Equal bytes mean equal text.
    pub fn bytes(&self) -> &[u8] {
        self.0
    }

    pub fn text(&self) -> String {
        unescape(self.0)
    }
}

/// Adds `text` to `json` as a string.
pub fn write_string(json: &mut Vec<u8>, text: &str) {
    // With no early exit this takes many bytes at a time, and most values need no escape.
    if text.bytes().fold(false, |any, byte| any | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return serde_json::to_writer(json, text).expect("memory takes any text");
    }
    json.push(b'"');
    json.extend_from_slice(text.as_bytes());
    json.push(b'"');
}

/// Whether the byte after this part of a string is escaped.
pub(crate) fn escapes_next(text: &[u8]) -> bool {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// `bytes` as text, with U+FFFD for what is not UTF-8.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is much faster on the usual, valid text.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn decode(token: &[u8]) -> Option<Cow<'_, str>> {
    match token {
        b"null" | [b'[', ..] => None,
        [b'"', text @ .., b'"'] if memchr::memchr(b'\\', text).is_none() => Some(lossy(text)),
        [b'"', ..] => Jiter::new(lossy(token).as_bytes()).next_str().ok().map(|text| text.to_owned().into()),
        // Data frames write the integers of a sparse column as floats.
        _ => Some(lossy(token.strip_suffix(b".0").unwrap_or(token))),
    }
}

pub(crate) fn unescape(text: &[u8]) -> String {
    decode(&[b"\"", text, b"\""].concat()).unwrap_or_default().into_owned()
}

struct Scalars<'a, F>(&'a [u8], F);

impl<'a, F: FnMut(Value<'a>)> Visitor for Scalars<'a, F> {
    type Place = ();
    fn enter(&mut self, (): (), _: &[u8], _: bool) {}
    fn value(&mut self, (): (), token: Range<usize>) {
        if !matches!(self.0[token.start], b'{' | b'[') {
            self.1(Value(self.0[token].into()));
        }
    }
}

/// Gives `visit` every scalar of a record that [`walk`] accepts.
pub(crate) fn for_each_scalar<'a>(record: &'a [u8], visit: impl FnMut(Value<'a>)) {
    let walked = walk(record, &mut Quotes::default(), &mut Scalars(record, visit), ());
    debug_assert!(walked.is_ok());
}

/// Gives `visit` every scalar of a record that [`walk`] accepts, with its dotted path.
pub(crate) fn for_each_path<'a>(record: &'a [u8], visit: impl FnMut(&str, Value<'a>)) {
    struct Leaves<'a, F>(&'a [u8], String, F);
    impl<'a, F: FnMut(&str, Value<'a>)> Visitor for Leaves<'a, F> {
        /// The length of the path.
        type Place = usize;
        fn enter(&mut self, parent: usize, key: &[u8], _: bool) -> usize {
            self.1.truncate(parent);
            if !matches!(key, b"#text" | b"#attributes") {
                self.1.extend((parent > 0).then_some('.'));
                self.1.push_str(&if key.contains(&b'\\') { unescape(key).into() } else { lossy(key) });
            }
            self.1.len()
        }
        fn value(&mut self, length: usize, token: Range<usize>) {
            if !matches!(self.0[token.start], b'{' | b'[') {
                self.2(&self.1[..length], Value(self.0[token].into()));
            }
        }
    }
    let walked = walk(record, &mut Quotes::default(), &mut Leaves(record, String::with_capacity(128), visit), 0);
    debug_assert!(walked.is_ok());
}

/// `record` as strict JSON on one line, where its only faults are ones that an attacker can write into a value:
/// bad bytes and lone surrogates become U+FFFD, and control characters are escaped. `NaN` becomes null.
pub(crate) fn repair(record: &[u8]) -> String {
    let text = lossy(record);
    let mut rest = &*text;
    let mut strict = String::with_capacity(rest.len());
    let mut in_string = false;
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        match (c, in_string) {
            ('\\', true) => {
                let (taken, lone) = match unit(rest) {
                    Some(0xd800..0xdc00) if matches!(unit(&rest[6..]), Some(0xdc00..0xe000)) => (12, false),
                    Some(0xd800..0xe000) => (6, true),
                    _ => (1 + rest[1..].chars().next().map_or(0, char::len_utf8), false),
                };
                length = taken;
                strict.push_str(if lone { "\u{fffd}" } else { &rest[..length] });
            }
            (..'\u{20}', true) => strict.push_str(&format!("\\u{:04x}", c as u32)),
            (' ' | '\t' | '\r' | '\n', false) => {}
            (_, false)
                if let Some(word) = ["NaN", "Infinity", "-Infinity"].iter().find(|word| rest.starts_with(**word)) =>
            {
                length = word.len();
                strict.push_str("null");
            }
            _ => {
                in_string ^= c == '"';
                strict.push(c);
            }
        }
        rest = &rest[length..];
    }
    strict
}

/// serde_json lets a lone surrogate through in a raw value, and then nobody can decode it.
pub(crate) fn may_have_surrogates(record: &[u8]) -> bool {
    memchr::memmem::find_iter(record, b"\\u").any(|at| matches!(record.get(at + 2), Some(b'd' | b'D')))
}

/// `record` as JSON that any program can read back from one line.
pub fn to_raw(record: &[u8]) -> Result<Arc<RawValue>, String> {
    let text = lossy(record);
    let is_plain = memchr::memchr2(b'\n', b'\r', record).is_none() && !may_have_surrogates(record);
    let raw = is_plain.then(|| RawValue::from_string(text.into_owned()).ok()).flatten();
    raw.map_or_else(|| RawValue::from_string(repair(record)), Ok).map(Arc::from).map_err(|error| {
        let walked = walk(record, &mut Quotes::default(), &mut Scalars(record, drop), ());
        walked.err().unwrap_or_else(|| format!("not valid JSON: {error}"))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value as Json, json};

    use super::*;

    /// Long enough that runs of backslashes cross the blocks of [`Quotes`].
    const TEXT: &str = r#"([n"/é\n\t]|\\{1,5}|x{0,40}){0,8}[\x01😀]{0,1}x?|[\\"n\n]{0,70}"#;

    fn leaves(value: &Json) -> Vec<Json> {
        match value {
            Json::Array(items) => items.iter().flat_map(leaves).collect(),
            Json::Object(fields) => fields.values().flat_map(leaves).collect(),
            scalar => vec![scalar.clone()],
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_walk_accepts_what_serde_json_does_and_sees_the_same_values(
            texts in [TEXT; 3],
            number: i32,
            indented: bool,
            damage in prop::option::of((any::<prop::sample::Index>(), r#"[\\"{}\[\]:,0e. -]?"#)),
        ) {
            let record = json!({"a": texts[0], &texts[1]: number, "list": [number, 0.5, null, [], {}, {"b": texts[2]}], "end": 0});
            let mut record = if indented { format!("{record:#}") } else { record.to_string() };
            if let Some((at, text)) = damage {
                let (at, old) = *at.get(&Vec::from_iter(record.char_indices()));
                record.replace_range(at..at + old.len_utf8(), &text);
            }
            let mut tokens = Vec::new();
            let mut scalars = Scalars(record.as_bytes(), |value: Value| tokens.push(serde_json::from_slice::<Json>(value.bytes()).ok()));
            let walked = walk(record.as_bytes(), &mut Quotes::default(), &mut scalars, ());
            prop_assert_eq!(walked.is_ok(), serde_json::from_str::<&RawValue>(&record).is_ok(), "{}", record);
            // A repeated key loses a value in serde_json.
            if let Some(parsed) = record.parse::<Json>().ok().filter(|parsed| leaves(parsed).len() >= tokens.len()) {
                prop_assert_eq!(tokens, Vec::from_iter(leaves(&parsed).into_iter().map(Some)));
            }
        }

        #[test]
        fn a_string_is_written_as_serde_json_does(text in TEXT) {
            let mut json = Vec::new();
            write_string(&mut json, &text);
            prop_assert_eq!(json, serde_json::to_vec(&text).unwrap());
        }

        #[test]
        fn lines_are_those_of_the_decoded_text(text in TEXT) {
            let lines = Vec::from_iter(Value::from_text(&text).lines().map(|line| line.text()));
            prop_assert_eq!(lines, Vec::from_iter(text.split('\n')));
        }
    }
}
