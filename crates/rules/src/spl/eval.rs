//! The expressions of `where`. Here `AND` binds tighter than `OR`, and letter case counts.

use ipnet::IpNet;

use crate::query::Kind;
use crate::query::tokens::{self, Conjuncts, Token, clause, number, opaque};
use crate::{Comparison, Condition, Part, Pattern, Position, Regex, Role, Test};

pub(super) fn conjuncts(tokens: &[Token]) -> Option<Conjuncts> {
    let has_or = tokens.iter().any(|token| token.is("OR") || token.is("XOR"));
    let parts = tokens.split(|token| !has_or && token.is("AND"));
    parts.map(|part| Some((expression(part, false)?, tokens::span(part)))).collect()
}

fn expression(tokens: &[Token], negated: bool) -> Option<Condition> {
    if tokens.iter().any(|token| token.is("XOR")) {
        return None;
    }
    let all = |part: &[Token]| {
        part.split(|token| token.is("AND"))
            .map(|part| operand(part, negated))
            .collect::<Option<_>>()
            .map(Condition::all)
    };
    tokens.split(|token| token.is("OR")).map(all).collect::<Option<_>>().map(Condition::any)
}

fn operand(tokens: &[Token], negated: bool) -> Option<Condition> {
    let negations = tokens.iter().take_while(|token| token.is("NOT")).count();
    let (tokens, flips) = (&tokens[negations..], negations % 2 == 1);
    let understood = match tokens {
        [] => return None,
        [group] => group.group('(').and_then(|inner| expression(inner, negated != flips)),
        _ => predicate(tokens, negated != flips),
    };
    let condition = understood.unwrap_or_else(|| opaque(tokens, Role::Detection));
    Some(if flips { !condition } else { condition })
}

fn predicate(tokens: &[Token], negated: bool) -> Option<Condition> {
    let exists = |field: &str| clause(Some(field), vec![Test::Exists], tokens);
    let (subject, tests) = match tokens {
        [name, group] => {
            let arguments: Vec<_> = group.group('(')?.split(|token| token.is(",")).collect();
            match (&*name.text.to_ascii_lowercase(), &arguments[..]) {
                ("isnull", [[name]]) => return Some(!exists(field(name)?)),
                ("isnotnull", [[name]]) => return Some(exists(field(name)?)),
                ("like", [subject, [pattern]]) => (*subject, vec![like(pattern)?]),
                ("match", [subject @ [_], [regex]]) => (*subject, vec![Test::Regex(Regex::new(&string(regex)?).ok()?)]),
                ("cidrmatch", [[range], subject]) => {
                    (*subject, vec![Test::Cidr(string(range)?.parse::<IpNet>().ok()?.trunc())])
                }
                ("in", [subject, ..]) => (*subject, any_of(group.inner.get(subject.len() + 1..)?)?),
                _ => return None,
            }
        }
        [subject @ .., operator, value] => match &*operator.text.to_ascii_lowercase() {
            "=" | "==" | "!=" => (subject, vec![equals(value)?]),
            "like" => (subject, vec![like(value)?]),
            "in" => (subject, any_of(value.group('(')?)?),
            operator => (subject, vec![tokens::ordering(operator, value.text)?]),
        },
        _ => return None,
    };
    let test = match subject {
        [name] => clause(Some(field(name)?), tests, tokens),
        [function, group] if function.is("lower") && group.inner.len() == 1 => {
            clause(Some(field(&group.inner[0])?), tests.into_iter().map(uncased).collect::<Option<_>>()?, tokens)
        }
        _ => return None,
    };
    // A test of a missing field is null, and so is its negation: `where` drops the row either way.
    let present: Vec<_> = test.fields().map(exists).collect();
    let differs = tokens[tokens.len() - 2].is("!=");
    Some(match (negated, differs) {
        (false, false) => test,
        (false, true) => Condition::All(present.into_iter().chain([!test]).collect()),
        (true, _) => Condition::Any(vec![!Condition::all(present), if differs { !test } else { test }]),
    })
}

/// Any other name needs single quotes here, where a dot joins two values.
fn field<'a>(token: &Token<'a>) -> Option<&'a str> {
    let is_plain = token.text.chars().all(|c| c.is_alphanumeric() || c == '_') && number(token.text).is_none();
    token.text.strip_prefix('\'').and_then(|name| name.strip_suffix('\'')).or(is_plain.then_some(token.text))
}

fn string(token: &Token) -> Option<String> {
    token.value().filter(|_| token.kind == Kind::Quoted)
}

fn equals(value: &Token) -> Option<Test> {
    let text = string(value).map(|text| Test::Text(Pattern::literal(&text, Position::Whole, true)));
    let other = || Some(Test::Field { other: field(value)?.to_owned(), position: Position::Whole, cased: true });
    text.or(number(value.text).map(|number| Test::Number(Comparison::Equal, number))).or_else(other)
}

fn any_of(list: &[Token]) -> Option<Vec<Test>> {
    list.split(|token| token.is(",")).map(|item| if let [value] = item { equals(value) } else { None }).collect()
}

fn like(pattern: &Token) -> Option<Test> {
    let part = |c| match c {
        '%' => Part::Any,
        '_' => Part::One,
        c => Part::Text(c.into()),
    };
    Some(Test::Text(Pattern::new(string(pattern)?.chars().map(part), Position::Whole, true)))
}

/// The test on a field that does what `test` does on `lower(field)`.
fn uncased(test: Test) -> Option<Test> {
    let Test::Text(pattern) = test else { return None };
    let is_lower = pattern.parts() == pattern.folded_parts();
    is_lower.then(|| Test::Text(Pattern::new(pattern.parts().to_vec(), Position::Whole, false)))
}
