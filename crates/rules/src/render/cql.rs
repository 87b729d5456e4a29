//! LogScale's CQL. A function cannot be joined with `and` or `or`, so each gets a step that marks what it passes.

use super::{Operators, Result, infix, joined, one_line, pcre, refuse, tests_with_padding};
use crate::cql::{between_slashes, field_name};
use crate::query::tokens::quote;
use crate::{Clause, Comparison, Condition, Part, Position, Test};

const OPERATORS: Operators = Operators { and: " and ", or: " or ", not: "not", never: "false" };

/// `condition` as a whole query.
pub fn cql(condition: &Condition) -> Result<String> {
    let (mut filters, mut steps, mut functions) = (Vec::new(), Vec::new(), Vec::new());
    let mut parts = super::conjuncts(condition);
    // Tags choose the data to read, so they go first.
    parts.sort_by_key(|part| !part.fields().all(|field| field.starts_with('#')));
    for part in parts {
        let known = functions.len();
        let filter = infix(&part, &OPERATORS, &mut |clause| filter(clause, &mut functions))?;
        let mark = |(number, function)| format!("case {{ {function} | {} := \"1\"; {0} := \"0\" }}", marker(number));
        steps.extend(functions.iter().enumerate().skip(known).map(mark));
        if functions.len() == known { &mut filters } else { &mut steps }.push(filter);
    }
    let first = if filters.is_empty() { "*".to_owned() } else { filters.join(" and ") };
    Ok([vec![first], steps].concat().join("\n| "))
}

/// A field's name for a filter or a function.
pub fn cql_field(field: &str) -> Result<String> {
    if field.contains(char::is_control) { refuse(format!("CQL cannot name {field:?}")) } else { Ok(field_name(field)) }
}

fn marker(number: usize) -> String {
    format!("_squelch{number}")
}

fn filter(clause: &Clause, functions: &mut Vec<String>) -> Result<String> {
    let field = cql_field(clause.field.as_deref().unwrap_or("@rawstring"))?;
    let regex = |source: &str, flags: &str| format!("{field}=/{}/{flags}", between_slashes(&one_line(source, "")));
    let mut call = |function: String| {
        functions.push(function);
        format!("{}=\"1\"", marker(functions.len() - 1))
    };
    let mut filters = Vec::new();
    for test in tests_with_padding(clause) {
        filters.push(match test {
            Test::Text(pattern) => match pattern.parts() {
                [Part::Any] => format!("{field}=*"),
                [Part::Text(text)]
                    if (pattern.is_cased() || !text.contains(char::is_alphabetic))
                        && !text.contains(|c: char| c == '*' || c.is_control()) =>
                {
                    format!("{field}={}", quote(text))
                }
                _ => regex(&pcre(&pattern, "$"), if pattern.is_cased() { "" } else { "i" }),
            },
            Test::Regex(own) => {
                let flagged = own.source().strip_prefix("(?").and_then(|rest| rest.split_once(')'));
                match flagged.filter(|(flags, _)| flags.chars().all(|flag| "ims".contains(flag))) {
                    Some((flags, source)) if !source.is_empty() => regex(source, &flags.replace('s', "d")),
                    _ if own.source().is_empty() => format!("{field}=*"),
                    _ => regex(own.source(), ""),
                }
            }
            Test::Cidr(range) => call(format!("cidr({field}, subnet=[{}])", quote(&range.to_string()))),
            Test::Number(Comparison::Equal, bound) => format!("({field}>={bound} and {field}<={bound})"),
            Test::Number(Comparison::NotEqual, bound) => format!("({field}<{bound} or {field}>{bound})"),
            Test::Number(comparison, bound) => format!("{field}{}{bound}", comparison.symbol()),
            // In an expression, a quoted name would be text.
            Test::Field { other, position: Position::Whole, cased } if field_name(&other) == other && !field.starts_with('"') => {
                call(match cased {
                    true => format!("{field}=* | {other}=* | test({field} == {other})"),
                    false => format!(
                        "{field}=* | {other}=* | lower({field}, as=_squelchA) | lower({other}, as=_squelchB) | test(_squelchA == _squelchB)"
                    ),
                })
            }
            Test::Field { .. } => return refuse(format!("CQL compares only whole fields with plain names, unlike `{}`", clause.label)),
            Test::Time(..) => return refuse("LogScale reads times in the query's zone, not as the event wrote them"),
            Test::Null => format!("{field}!=*"),
            Test::Exists => format!("{field}=*"),
        });
    }
    Ok(joined(filters, " or "))
}
