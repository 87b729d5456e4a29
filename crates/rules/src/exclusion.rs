//! What a tune leaves out of a rule, in no particular language.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Clause, Condition, Pattern, Position, Regex, Test};

/// Excludes the events for which every term holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exclusion {
    /// A few lower-case words joined by `_`, for the selection's name.
    pub name: String,
    pub terms: Vec<Term>,
    /// One line for the rule's readers.
    #[serde(skip)]
    pub comment: String,
}

/// Holds when the field matches any of the values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    pub field: String,
    pub matcher: Matcher,
    pub values: Vec<String>,
}

/// All ignore letter case. Values are plain text, with no wildcards, except where they are regular expressions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Matcher {
    Equals,
    StartsWith,
    Contains,
    Regex,
    Cidr,
}

impl Matcher {
    pub fn test(self, value: &str) -> Result<Test, String> {
        let text = |position| Ok(Test::Text(Pattern::literal(value, position, false)));
        match self {
            Matcher::Equals => text(Position::Whole),
            Matcher::StartsWith => text(Position::Start),
            Matcher::Contains => text(Position::Anywhere),
            Matcher::Regex => Regex::new(&format!("(?i){value}")).map(Test::Regex),
            Matcher::Cidr => {
                value.parse().map(|range: IpNet| Test::Cidr(range.trunc())).map_err(|error| error.to_string())
            }
        }
    }
}

impl Term {
    pub fn condition(&self) -> Result<Condition, String> {
        let mut tests = Vec::new();
        for value in &self.values {
            tests.push(self.matcher.test(value)?);
            let unpadded = crate::unpadded_hex(value).filter(|_| self.matcher == Matcher::Equals);
            tests.extend(unpadded.map(|value| self.matcher.test(&value)).transpose()?);
        }
        Ok(Clause { field: Some(self.field.clone()), tests, label: self.to_string(), span: 0..0 }.into())
    }
}

impl Exclusion {
    pub fn condition(&self) -> Result<Condition, String> {
        self.terms.iter().map(Term::condition).collect::<Result<_, _>>().map(Condition::all)
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.matcher {
            Matcher::Equals => "is",
            Matcher::StartsWith => "starts with",
            Matcher::Contains => "contains",
            Matcher::Regex => "matches",
            Matcher::Cidr => "is in",
        };
        write!(f, "{} {verb} {}", self.field, self.values.join(" or "))
    }
}
