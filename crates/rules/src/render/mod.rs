//! The condition tree in the query languages of SIEMs.
//!
//! A query selects exactly the events that the condition does. What a language cannot say is [`Inexpressible`].

#![warn(missing_docs)]

mod cql;
mod dsl;
mod lucene;
mod native;
mod pipeline;
mod spl;
mod untrusted;

use std::fmt;

pub use cql::{cql, cql_field};
pub use dsl::{Storage, dsl};
pub use native::{Native, check_spl_reads_only};
pub use pipeline::{Pipelines, Placed};
pub use spl::{spl, spl_field};

use crate::query::tokens::glob;
use crate::{Clause, Condition, Part, Pattern, Position, Regex, Role, Test};

/// Why a condition has no exact query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inexpressible(pub String);

impl fmt::Display for Inexpressible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Inexpressible {}

type Result<T> = std::result::Result<T, Inexpressible>;

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Inexpressible(why.into()))
}

fn not_understood<T>(text: &str) -> Result<T> {
    refuse(format!("`{}` is not understood", squelch_records::shorten(text, 60)))
}

impl Condition {
    /// A clause that no rule spells out.
    pub fn on_field(field: &str, tests: Vec<Test>) -> Condition {
        Clause { field: Some(field.to_owned()), tests, label: field.to_owned(), span: 0..0, role: Role::Detection }
            .into()
    }

    /// The field is one of `values`, in any letter case.
    pub fn one_of<'a>(field: &str, values: impl IntoIterator<Item = &'a str>) -> Condition {
        let test = |value| Test::Text(Pattern::literal(value, Position::Whole, false));
        Condition::on_field(field, values.into_iter().map(test).collect())
    }

    /// The field is one of `values`, in any letter case, where `*` is a wildcard.
    pub fn matching(field: &str, values: &[String]) -> Condition {
        Condition::on_field(field, values.iter().map(|value| glob(value, Position::Whole, false)).collect())
    }

    /// The field is present.
    pub fn has(field: &str) -> Condition {
        Condition::on_field(field, vec![Test::Exists])
    }

    /// The value of a condition that is [`Condition::constant`].
    pub fn as_constant(&self) -> Option<bool> {
        match self {
            Condition::All(parts) | Condition::Any(parts) if parts.is_empty() => {
                Some(matches!(self, Condition::All(_)))
            }
            _ => None,
        }
    }

    /// The same condition without names, needless nesting or inner constants.
    pub fn simplified(&self) -> Condition {
        match self {
            Condition::Named(named) => named.condition.simplified(),
            Condition::Not(inner) => match inner.simplified() {
                Condition::Not(twice) => *twice,
                inner => inner.as_constant().map_or_else(|| !inner, |value| Condition::constant(!value)),
            },
            Condition::All(members) | Condition::Any(members) => {
                let all = matches!(self, Condition::All(_));
                let mut parts = Vec::new();
                for member in members {
                    match (member.simplified(), all) {
                        (Condition::All(inner), true) | (Condition::Any(inner), false) => parts.extend(inner),
                        (decisive, _) if decisive.as_constant().is_some() => return decisive,
                        (part, _) => parts.push(part),
                    }
                }
                if all { Condition::all(parts) } else { Condition::any(parts) }
            }
            Condition::Clause(clause) if clause.tests.is_empty() => Condition::constant(false),
            Condition::Clause(_) | Condition::Opaque(_) => self.clone(),
        }
    }

    /// A simplified copy with `replace`'s answer in place of each clause. The first error ends it.
    pub fn map_clauses(&self, replace: impl Fn(&Clause) -> Result<Condition>) -> Result<Condition> {
        let failure = std::cell::OnceCell::new();
        let mapped = self.rewrite(&|node| match node {
            Condition::Clause(clause) => replace(clause).map_err(|error| failure.set(error)).ok(),
            _ => None,
        });
        failure.into_inner().map_or_else(|| Ok(mapped.simplified()), Err)
    }
}

/// The clause's tests, and those for the zero-padded masks that it also matches; see [`crate::unpadded_hex`].
fn tests_with_padding(clause: &Clause) -> impl Iterator<Item = Test> {
    let padded = |test: &Test| {
        let Test::Text(pattern) = test else { return None };
        let ([Part::Text(text)], position) = Pattern::trimmed(pattern.parts()) else { return None };
        let digits = text.strip_prefix("0x").filter(|digits| !digits.is_empty())?;
        let is_mask = digits.bytes().all(|b| b.is_ascii_hexdigit()) && (digits == "0" || !digits.starts_with('0'));
        let more = if matches!(position, Position::Start | Position::Anywhere) { "[0-9a-fA-F]*" } else { "" };
        let flags = if pattern.is_cased() { "" } else { "(?i)" };
        is_mask.then(|| Regex::new(&format!("{flags}^0x0+{digits}{more}$")).ok().map(Test::Regex))?
    };
    clause.tests.iter().cloned().chain(clause.tests.iter().filter(|_| clause.field.is_some()).filter_map(padded))
}

/// The parts of the simplified condition that `and` joins.
fn conjuncts(condition: &Condition) -> Vec<Condition> {
    match condition.simplified() {
        Condition::All(parts) => parts,
        whole => vec![whole],
    }
}

struct Operators {
    and: &'static str,
    or: &'static str,
    not: &'static str,
    never: &'static str,
}

/// Every group has brackets, since `or` binds tighter than `and` in CQL and in a search, and less tightly in `where`.
fn infix(condition: &Condition, words: &Operators, leaf: &mut dyn FnMut(&Clause) -> Result<String>) -> Result<String> {
    let mut each = |parts: &[Condition]| parts.iter().map(|part| infix(part, words, leaf)).collect::<Result<Vec<_>>>();
    Ok(match condition {
        // Only a whole condition is ever constant, once it is simplified.
        Condition::Any(parts) if parts.is_empty() => words.never.to_owned(),
        Condition::All(parts) => joined(each(parts)?, words.and),
        Condition::Any(parts) => joined(each(parts)?, words.or),
        Condition::Not(inner) => format!("{} ({})", words.not, infix(inner, words, leaf)?),
        Condition::Named(named) => infix(&named.condition, words, leaf)?,
        Condition::Clause(clause) => leaf(clause)?,
        Condition::Opaque(opaque) => return not_understood(&opaque.text),
    })
}

fn joined(mut parts: Vec<String>, operator: &str) -> String {
    if parts.len() == 1 { parts.remove(0) } else { format!("({})", parts.join(operator)) }
}

/// A pattern as a regular expression without flags. `end` is the language's anchor for the end of a value.
fn pcre(pattern: &Pattern, end: &str) -> String {
    let (parts, position) = Pattern::trimmed(pattern.parts());
    let part = |part: &Part| match part {
        Part::Text(text) => Regex::escape(text),
        Part::One => r"[\s\S]".to_owned(),
        Part::Any => r"[\s\S]*".to_owned(),
    };
    let start = if matches!(position, Position::Whole | Position::Start) { "^" } else { "" };
    let end = if matches!(position, Position::Whole | Position::End) { end } else { "" };
    format!("{start}{}{end}", String::from_iter(parts.iter().map(part)))
}

/// A regular expression with its control characters, and those in `also`, written as hex escapes.
fn one_line(source: &str, also: &str) -> String {
    let (mut text, mut escaped) = (String::new(), false);
    for c in source.chars() {
        match c {
            _ if c.is_control() || also.contains(c) => {
                text += &format!("{}x{:02x}", if escaped { "" } else { "\\" }, c as u32)
            }
            _ => text.push(c),
        }
        escaped = !escaped && c == '\\';
    }
    text
}
