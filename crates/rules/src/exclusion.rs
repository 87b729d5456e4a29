//! What a tune leaves out of a rule, in no particular language.

use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Clause, Condition, Pattern, Position, Regex, Role, RuleFile, Span, Test};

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

/// An exclusion as it stands in a rule, whoever wrote it.
#[derive(Clone, Debug)]
pub struct Excluded {
    /// Holds for the events that are left out.
    pub condition: Condition,
    /// The comment above or beside it, without its markers.
    pub comment: Option<String>,
    /// The rule's own file, a filter's or a macro's.
    pub file: Arc<RuleFile>,
    pub span: Span,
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
        let (field, label) = (Some(self.field.clone()), self.to_string());
        Ok(Clause { field, tests: self.tests()?, label, span: 0..0, role: Role::Detection }.into())
    }

    pub(crate) fn tests(&self) -> Result<Vec<Test>, String> {
        let mut tests = Vec::new();
        for value in &self.values {
            tests.push(self.matcher.test(value)?);
            let unpadded = crate::unpadded_hex(value).filter(|_| self.matcher == Matcher::Equals);
            tests.extend(unpadded.map(|value| self.matcher.test(&value)).transpose()?);
        }
        Ok(tests)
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
