//! The one tree that every rule language parses into.

use std::sync::Arc;

use ipnet::IpNet;

use crate::{Pattern, Regex, Span};

#[derive(Clone, Debug)]
pub enum Condition {
    /// True when empty.
    All(Vec<Condition>),
    /// False when empty.
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Named(Arc<Named>),
    Clause(Arc<Clause>),
    /// Text that the parser does not understand. Its result is unknown, never a guess.
    Opaque(Arc<Opaque>),
}

/// A part that the rule's author named, such as a Sigma selection.
#[derive(Debug)]
pub struct Named {
    pub name: String,
    pub span: Span,
    pub condition: Condition,
}

#[derive(Debug)]
pub struct Opaque {
    pub text: String,
    pub span: Span,
    pub role: Role,
}

/// What a leaf is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Detection,
    /// It only selects the data, such as an index or a data model. Log files seldom carry such fields.
    Source,
    /// It compares with the time at which the rule runs.
    Time,
}

/// Holds when any value of the field passes any of the tests.
#[derive(Debug)]
pub struct Clause {
    /// `None` searches every value of the event.
    pub field: Option<String>,
    pub tests: Vec<Test>,
    /// The clause in a few words of the rule's own language, for people.
    pub label: String,
    pub span: Span,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub enum Test {
    Text(Pattern),
    Regex(Regex),
    Cidr(IpNet),
    Number(Comparison, f64),
    Time(TimePart, Comparison, f64),
    /// Compares with the value of another field.
    Field {
        other: String,
        position: Position,
        cased: bool,
    },
    /// The field is null or absent.
    Null,
    /// The field is present, whatever its value.
    Exists,
}

/// Where in a value some text must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Position {
    #[default]
    Whole,
    Start,
    End,
    Anywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Less,
    AtMost,
    Equal,
    NotEqual,
    AtLeast,
    Greater,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        ["<", "<=", "=", "!=", ">=", ">"][self as usize]
    }

    pub fn holds(self, value: f64, bound: f64) -> bool {
        match self {
            Self::Less => value < bound,
            Self::AtMost => value <= bound,
            Self::Equal => value == bound,
            Self::NotEqual => value != bound,
            Self::AtLeast => value >= bound,
            Self::Greater => value > bound,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimePart {
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl std::ops::Not for Condition {
    type Output = Condition;

    fn not(self) -> Condition {
        Condition::Not(Box::new(self))
    }
}

impl From<Clause> for Condition {
    fn from(clause: Clause) -> Condition {
        Condition::Clause(Arc::new(clause))
    }
}

impl Condition {
    pub fn all(mut parts: Vec<Condition>) -> Condition {
        if parts.len() == 1 { parts.remove(0) } else { Condition::All(parts) }
    }

    pub fn any(mut parts: Vec<Condition>) -> Condition {
        if parts.len() == 1 { parts.remove(0) } else { Condition::Any(parts) }
    }

    pub fn constant(value: bool) -> Condition {
        if value { Condition::All(Vec::new()) } else { Condition::Any(Vec::new()) }
    }

    pub fn children(&self) -> &[Condition] {
        match self {
            Self::All(parts) | Self::Any(parts) => parts,
            Self::Not(inner) => std::slice::from_ref(inner),
            Self::Named(named) => std::slice::from_ref(&named.condition),
            Self::Clause(_) | Self::Opaque(_) => &[],
        }
    }

    /// Every node from the top down, with whether it stands under an odd number of negations.
    pub fn nodes(&self) -> impl Iterator<Item = (&Condition, bool)> {
        let mut stack = vec![(self, false)];
        std::iter::from_fn(move || {
            let (node, negated) = stack.pop()?;
            stack.extend(node.children().iter().rev().map(|child| (child, negated != matches!(node, Self::Not(_)))));
            Some((node, negated))
        })
    }

    /// Every clause, with whether it is negated.
    pub fn clauses(&self) -> impl Iterator<Item = (&Arc<Clause>, bool)> {
        self.nodes()
            .filter_map(|(node, negated)| if let Self::Clause(clause) = node { Some((clause, negated)) } else { None })
    }

    /// The fields that the condition reads, with repeats.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.clauses().flat_map(|(clause, _)| clause.fields())
    }

    /// A copy in which `replace` has had its say on each node, from the top down.
    pub fn rewrite(&self, replace: &impl Fn(&Condition) -> Option<Condition>) -> Condition {
        let each = |parts: &[Condition]| parts.iter().map(|part| part.rewrite(replace)).collect();
        replace(self).unwrap_or_else(|| match self {
            Self::All(parts) => Self::All(each(parts)),
            Self::Any(parts) => Self::Any(each(parts)),
            Self::Not(inner) => !inner.rewrite(replace),
            Self::Named(named) => {
                let condition = named.condition.rewrite(replace);
                Self::Named(Arc::new(Named { name: named.name.clone(), span: named.span.clone(), condition }))
            }
            Self::Clause(_) | Self::Opaque(_) => self.clone(),
        })
    }

    /// The role that all its leaves share, or else [`Role::Detection`].
    pub fn role(&self) -> Role {
        let roles = self.children().iter().map(Condition::role);
        match self {
            Self::Clause(clause) => clause.role,
            Self::Opaque(opaque) => opaque.role,
            _ => roles.reduce(|a, b| if a == b { a } else { Role::Detection }).unwrap_or(Role::Detection),
        }
    }

    /// A copy in which no leaf with this role stands in an event's way.
    pub fn ignoring(&self, role: Role) -> Condition {
        self.relaxing(&|leaf| leaf.role() == role)
    }

    /// A copy in which no `chosen` leaf stands in an event's way.
    pub fn relaxing(&self, chosen: &dyn Fn(&Condition) -> bool) -> Condition {
        self.relaxed(chosen, true)
    }

    fn relaxed(&self, chosen: &dyn Fn(&Condition) -> bool, passing: bool) -> Condition {
        self.rewrite(&|node| match node {
            Self::Not(inner) => Some(!inner.relaxed(chosen, !passing)),
            Self::Clause(_) | Self::Opaque(_) if chosen(node) => Some(Condition::constant(passing)),
            _ => None,
        })
    }

    /// Text that is equal for conditions which differ only in names, order, grouping, letter case and constants.
    pub fn canonical(&self) -> String {
        Normal::of(self, false).text()
    }

    /// Whether every event that satisfies this condition satisfies `other`, as far as their structure shows.
    pub fn implies(&self, other: &Condition) -> bool {
        Normal::of(self, false).implies(&Normal::of(other, false))
    }
}

impl Clause {
    /// The clause's field and those it is compared with.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let others = self
            .tests
            .iter()
            .filter_map(|test| if let Test::Field { other, .. } = test { Some(other.as_str()) } else { None });
        self.field.as_deref().into_iter().chain(others)
    }
}

/// A condition with its negations pushed down to single tests.
#[derive(PartialEq)]
enum Normal {
    Test(String),
    Group { all: bool, parts: Vec<Normal> },
}

impl Normal {
    fn of(condition: &Condition, negated: bool) -> Normal {
        let test = |text: String| Normal::Test(if negated { format!("!{text}") } else { text });
        match condition {
            Condition::Not(inner) => Normal::of(inner, !negated),
            Condition::Named(named) => Normal::of(&named.condition, negated),
            Condition::Opaque(opaque) => test(format!("{:?}", opaque.text)),
            Condition::Clause(clause) => {
                Normal::group(negated, clause.tests.iter().map(|one| test(format!("{:?} {one:?}", clause.field))))
            }
            Condition::All(parts) | Condition::Any(parts) => {
                let all = matches!(condition, Condition::All(_)) != negated;
                Normal::group(all, parts.iter().map(|part| Normal::of(part, negated)))
            }
        }
    }

    fn group(all: bool, members: impl Iterator<Item = Normal>) -> Normal {
        let mut parts = Vec::new();
        for member in members {
            match member {
                Normal::Group { all: same, parts: inner } if same == all => parts.extend(inner),
                // False decides an `and`, and true an `or`.
                Normal::Group { parts: ref inner, .. } if inner.is_empty() => return member,
                _ => parts.push(member),
            }
        }
        if parts.len() == 1 { parts.remove(0) } else { Normal::Group { all, parts } }
    }

    fn implies(&self, other: &Normal) -> bool {
        match (self, other) {
            _ if self == other => true,
            (_, Normal::Group { all: true, parts }) => parts.iter().all(|part| self.implies(part)),
            (Normal::Group { all: false, parts }, _) => parts.iter().all(|part| part.implies(other)),
            _ => {
                let through_a_conjunct =
                    matches!(self, Normal::Group { parts, .. } if parts.iter().any(|part| part.implies(other)));
                through_a_conjunct
                    || matches!(other, Normal::Group { parts, .. } if parts.iter().any(|part| self.implies(part)))
            }
        }
    }

    fn text(self) -> String {
        match self {
            Normal::Test(text) => text,
            Normal::Group { all, parts } => {
                let mut parts: Vec<_> = parts.into_iter().map(Normal::text).collect();
                parts.sort_unstable();
                parts.dedup();
                format!("{}({})", if all { "all" } else { "any" }, parts.join(","))
            }
        }
    }
}
