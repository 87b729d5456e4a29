//! Small pieces that many templates show. A template calls them as `view::time(..)`.

use std::fmt::{self, Display};

use askama::Template;
use askama::filters::HtmlSafe;
use jiff::Timestamp;
use serde_json::Value;
pub use squelch_records::capitalised as sentence;
use squelch_records::{Count, Dollars, Percent, Proof, Severity, printable, shorten};
use squelch_store::Microdollars;

use crate::api::Problem;

const MAX_FIELDS: usize = 300;
const MAX_FIELD_CHARS: usize = 20_000;

/// Markup that a template takes as it is. Everything else is escaped.
#[derive(Clone, Default)]
pub struct Html(String);

impl Html {
    pub fn of(template: &impl Template) -> Result<Html, Problem> {
        Ok(Html(template.render()?))
    }

    /// Whatever in `markup` came from outside must have been escaped.
    pub(super) fn trusted(markup: String) -> Html {
        Html(markup)
    }
}

impl Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl HtmlSafe for Html {}

/// A value behind any number of references, since a template passes one in all those ways.
pub trait Lent {
    type Value;
    fn value(&self) -> Self::Value;
}

impl<T: Lent> Lent for &T {
    type Value = T::Value;
    fn value(&self) -> T::Value {
        T::value(self)
    }
}

macro_rules! lent {
    ($($kind:ty),*) => {$(
        impl Lent for $kind {
            type Value = $kind;
            fn value(&self) -> $kind {
                *self
            }
        }
    )*};
}

lent!(Timestamp, Severity, Microdollars);

/// In UTC. The script turns it into an age, and keeps this as the tooltip.
pub fn time(time: impl Lent<Value = Timestamp>) -> Html {
    let time = time.value();
    Html(format!(r#"<time datetime="{time:.0}">{}</time>"#, time.strftime("%Y-%m-%d %H:%M:%S UTC")))
}

pub fn severity(severity: impl Lent<Value = Severity>) -> Html {
    let name = severity.value().name();
    Html(format!(r#"<span class="severity {name}">{}</span>"#, sentence(name.trim_end_matches("rmational"))))
}

pub fn dollars(amount: impl Lent<Value = Microdollars>) -> String {
    Dollars(amount.value()).to_string()
}

/// With commas between the thousands.
pub fn number(number: impl Display) -> String {
    let text = number.to_string();
    text.parse().map_or(text, |number| Count(number, "").to_string())
}

pub fn percent(share: f64) -> String {
    Percent::about(share).to_string()
}

pub fn at_most(share: f64) -> String {
    format!("≤ {}", Percent::at_most(share))
}

/// A snake_case name as words: `lab_test` is `Lab test`.
pub fn words(name: impl Display) -> String {
    sentence(&name.to_string().replace('_', " "))
}

/// `text` as one segment of a path or one value of a query.
pub fn url_part(text: &str) -> String {
    String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())).replace('+', "%20")
}

/// `path` if it is one on this server, so that a crafted link cannot send a person elsewhere.
pub fn own_path<'a>(path: &'a str, otherwise: &'a str) -> &'a str {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { otherwise }
}

/// Spells out the characters that would let a log hide or reorder its text. Those inside tags are a form's values.
pub(super) fn reveal_hidden_characters(html: &str) -> String {
    let (mut shown, mut is_in_tag) = (String::with_capacity(html.len()), false);
    for character in html.chars() {
        match character {
            '<' | '>' => is_in_tag = character == '<',
            ' '..='~' | '\n' | '\r' | '\t' => {}
            _ if is_in_tag => {}
            _ => {
                shown += &printable(character.encode_utf8(&mut [0; 4]));
                continue;
            }
        }
        shown.push(character);
    }
    shown
}

/// Any JSON, as a table of dotted names and values.
#[derive(Default, Template)]
#[template(path = "parts/fields.html")]
pub struct Fields {
    rows: Vec<(String, String)>,
    left_out: usize,
}

impl HtmlSafe for Fields {}

impl Fields {
    pub fn of(value: &Value) -> Fields {
        let mut fields = Fields::default();
        fields.add("", value);
        fields
    }

    fn add(&mut self, name: &str, value: &Value) {
        let child = |key: &str| if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") };
        match value {
            Value::Null => {}
            Value::Object(fields) => fields.iter().for_each(|(key, value)| self.add(&child(key), value)),
            Value::Array(items) if items.iter().any(Value::is_object) => {
                items.iter().zip(1..).for_each(|(item, position)| self.add(&child(&position.to_string()), item));
            }
            _ if self.rows.len() == MAX_FIELDS => self.left_out += 1,
            _ => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                self.rows.push((shorten(name, 200), shorten(&text, MAX_FIELD_CHARS)));
            }
        }
    }
}

/// A unified diff.
#[derive(Template)]
#[template(path = "parts/diff.html")]
pub struct Diff<'a> {
    pub text: &'a str,
}

impl HtmlSafe for Diff<'_> {}

impl Diff<'_> {
    pub fn of(text: &str) -> Diff<'_> {
        Diff { text }
    }
}

/// A proof's gates and flags.
#[derive(Template)]
#[template(path = "parts/proof.html")]
pub struct ProofList<'a> {
    pub proof: &'a Proof,
}

impl HtmlSafe for ProofList<'_> {}
