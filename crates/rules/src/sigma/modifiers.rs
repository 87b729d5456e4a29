//! What the `|modifiers` after a field's name ask for.

use crate::diagnostic::suggest;
use crate::{Comparison, Fault, Position, Span, TimePart};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Modifier {
    All,
    Negate,
    Cased,
    At(Position),
    Change(Change),
    Kind(Kind),
    Compare(Comparison),
    RegexFlag(char),
}

/// Rewrites a value before it is matched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Expand,
    Windash,
    Utf16 { big_endian: bool, bom: bool },
    Base64,
    Base64Offset,
}

/// What sort of thing the values are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Text,
    Regex,
    Cidr,
    Exists,
    FieldReference,
    Number,
    Time(TimePart),
}

const MODIFIERS: &[(&str, Modifier)] = &[
    ("all", Modifier::All),
    ("neq", Modifier::Negate),
    ("cased", Modifier::Cased),
    ("startswith", Modifier::At(Position::Start)),
    ("endswith", Modifier::At(Position::End)),
    ("contains", Modifier::At(Position::Anywhere)),
    ("expand", Modifier::Change(Change::Expand)),
    ("windash", Modifier::Change(Change::Windash)),
    ("wide", Modifier::Change(Change::Utf16 { big_endian: false, bom: false })),
    ("utf16le", Modifier::Change(Change::Utf16 { big_endian: false, bom: false })),
    ("utf16be", Modifier::Change(Change::Utf16 { big_endian: true, bom: false })),
    ("utf16", Modifier::Change(Change::Utf16 { big_endian: false, bom: true })),
    ("base64", Modifier::Change(Change::Base64)),
    ("base64offset", Modifier::Change(Change::Base64Offset)),
    ("re", Modifier::Kind(Kind::Regex)),
    ("cidr", Modifier::Kind(Kind::Cidr)),
    ("exists", Modifier::Kind(Kind::Exists)),
    ("fieldref", Modifier::Kind(Kind::FieldReference)),
    ("minute", Modifier::Kind(Kind::Time(TimePart::Minute))),
    ("hour", Modifier::Kind(Kind::Time(TimePart::Hour))),
    ("day", Modifier::Kind(Kind::Time(TimePart::Day))),
    ("week", Modifier::Kind(Kind::Time(TimePart::Week))),
    ("month", Modifier::Kind(Kind::Time(TimePart::Month))),
    ("year", Modifier::Kind(Kind::Time(TimePart::Year))),
    ("lt", Modifier::Compare(Comparison::Less)),
    ("lte", Modifier::Compare(Comparison::AtMost)),
    ("gt", Modifier::Compare(Comparison::Greater)),
    ("gte", Modifier::Compare(Comparison::AtLeast)),
    ("i", Modifier::RegexFlag('i')),
    ("m", Modifier::RegexFlag('m')),
    ("s", Modifier::RegexFlag('s')),
    ("ignorecase", Modifier::RegexFlag('i')),
    ("multiline", Modifier::RegexFlag('m')),
    ("dotall", Modifier::RegexFlag('s')),
];

#[derive(Default)]
pub(super) struct Modifiers {
    pub all: bool,
    pub negated: bool,
    pub cased: bool,
    pub position: Position,
    /// In the order written, which is the order they apply in.
    pub changes: Vec<Change>,
    pub kind: Kind,
    pub comparison: Option<Comparison>,
    pub regex_flags: String,
    pub is_keyword: bool,
}

impl Modifiers {
    /// Splits `key`, which starts at `entry`, into its field and its modifiers.
    pub fn parse<'a>(key: &'a str, entry: &Span) -> Result<(Option<&'a str>, Modifiers), Fault> {
        let mut words = key.split('|');
        let field = words.next().filter(|field| !field.is_empty());
        let mut modifiers = Modifiers { is_keyword: field.is_none(), ..Modifiers::default() };
        let mut end = entry.start + field.map_or(0, str::len);
        for word in words {
            let span = end + 1..end + 1 + word.len();
            end = span.end;
            let Some(&(_, modifier)) = MODIFIERS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) else {
                let hint = suggest(
                    word,
                    MODIFIERS.iter().map(|(name, _)| *name),
                    "common ones are contains, startswith, endswith, all and re",
                );
                return Err(Fault::new("unknown-modifier", &span, format!("`{word}` is not a Sigma modifier"), hint));
            };
            if !modifiers.add(modifier) {
                let message = format!("`{word}` does not go with the rest of `{key}`");
                return Err(Fault::new(
                    "conflicting-modifiers",
                    &span,
                    message,
                    "remove it, or move it to a clause of its own",
                ));
            }
        }
        if modifiers.is_keyword && modifiers.position == Position::Whole {
            modifiers.position = Position::Anywhere;
        }
        Ok((field, modifiers))
    }

    /// Returns whether the modifiers still make sense together.
    fn add(&mut self, modifier: Modifier) -> bool {
        match modifier {
            Modifier::All => self.all = true,
            Modifier::Negate => self.negated = true,
            Modifier::Cased => self.cased = true,
            Modifier::At(position) if self.position == Position::Whole => self.position = position,
            Modifier::Change(change) if self.changes.len() < 6 => self.changes.push(change),
            Modifier::Kind(kind @ Kind::Time(_)) if self.kind == Kind::Number => self.kind = kind,
            Modifier::Kind(kind) if self.kind == Kind::Text => self.kind = kind,
            Modifier::Compare(comparison) if self.comparison.is_none() => {
                self.comparison = Some(comparison);
                self.kind = if self.kind == Kind::Text { Kind::Number } else { self.kind };
            }
            Modifier::RegexFlag(flag) if self.kind == Kind::Regex && !self.regex_flags.contains(flag) => {
                self.regex_flags.push(flag)
            }
            _ => return false,
        }
        let compares = self.comparison.is_some();
        match self.kind {
            Kind::Text => true,
            Kind::Regex => !compares && self.changes.iter().all(|change| *change == Change::Expand),
            _ if self.is_keyword || self.changes.iter().any(|change| *change != Change::Expand) => false,
            Kind::FieldReference => !compares,
            Kind::Cidr | Kind::Exists => !compares && self.position == Position::Whole,
            Kind::Number | Kind::Time(_) => self.position == Position::Whole,
        }
    }

    pub fn is_exists(&self) -> bool {
        self.kind == Kind::Exists
    }
}
