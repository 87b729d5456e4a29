//! Splunk's SPL. What a search term can say goes there, where the index helps; the rest goes in a `where`.

use super::{Inexpressible, Operators, Result, infix, joined, one_line, pcre, refuse, tests_with_padding};
use crate::query::tokens::quote;
use crate::spl::{field_term, value_term};
use crate::{Clause, Condition, Part, Pattern, Position, Test};

const OPERATORS: Operators = Operators { and: " AND ", or: " OR ", not: "NOT", never: "NOT *" };

/// `condition` as a whole search.
pub fn spl(condition: &Condition) -> Result<String> {
    let (mut terms, mut expressions) = (Vec::new(), Vec::new());
    for part in super::conjuncts(condition) {
        match infix(&part, &OPERATORS, &mut term) {
            Ok(term) => terms.push(term),
            Err(_) => expressions.push(infix(&part, &OPERATORS, &mut expression)?),
        }
    }
    let search = if terms.is_empty() { "search *".to_owned() } else { format!("search {}", terms.join(" AND ")) };
    Ok(if expressions.is_empty() { search } else { format!("{search} | where {}", expressions.join(" AND ")) })
}

/// A field's name for a command such as `stats`.
pub fn spl_field(field: &str) -> Result<String> {
    if field.contains(char::is_control) {
        return refuse(format!("Splunk has no field called {field:?}"));
    }
    field_term(field).map_err(Inexpressible)
}

fn term(clause: &Clause) -> Result<String> {
    let field = clause.field.as_deref().map(spl_field).transpose()?;
    let is_searchable = |pattern: &Pattern| {
        // Splunk documents that a wildcard inside a value gives inconsistent results.
        !pattern.is_cased()
            && matches!(Pattern::trimmed(pattern.parts()).0, [Part::Text(text)] if !text.contains(char::is_control))
    };
    let (mut values, mut terms) = (Vec::new(), Vec::new());
    for test in tests_with_padding(clause) {
        match (&field, &test) {
            (Some(_), Test::Cidr(_)) => values.push(value_term(&test).map_err(Inexpressible)?),
            (_, Test::Text(pattern)) if is_searchable(pattern) => {
                values.push(value_term(&test).map_err(Inexpressible)?)
            }
            (Some(field), Test::Text(pattern)) if pattern.parts() == [Part::Any] => terms.push(format!("{field}=*")),
            (Some(field), Test::Exists) => terms.push(format!("{field}=*")),
            (Some(field), Test::Null) => terms.push(format!("(NOT {field}=*)")),
            _ => return refuse("a search term cannot say it"),
        }
    }
    match (&field, &values[..]) {
        (Some(field), [only]) => terms.push(format!("{field}={only}")),
        (Some(field), [_, ..]) if !clause.tests.iter().any(|test| matches!(test, Test::Cidr(_))) => {
            terms.push(format!("{field} IN ({})", values.join(", ")));
        }
        (Some(field), _) => terms.extend(values.iter().map(|value| format!("{field}={value}"))),
        (None, _) => terms.extend(values),
    }
    Ok(joined(terms, " OR "))
}

/// Never null, since `NOT` of null would drop the events that lack the field.
fn expression(clause: &Clause) -> Result<String> {
    let name = |field: &str| spl_field(field).map(|_| format!("'{}'", field.replace('\\', r"\\")));
    let field = name(clause.field.as_deref().unwrap_or("_raw"))?;
    let or_false = |test: String| format!("if({test}, 1, 0)=1");
    // Unlike `match`, `mvfind` tries each value of a list.
    let finds = |regex: String| format!("isnotnull(mvfind({field}, {}))", quote(&one_line(&regex, "`")));
    let test = |test: Test| {
        Ok(match test {
            Test::Text(pattern) => {
                finds(format!("{}{}", if pattern.is_cased() { "" } else { "(?i)" }, pcre(&pattern, r"\z")))
            }
            Test::Regex(regex) => finds(regex.source().to_owned()),
            Test::Cidr(range) => or_false(format!("cidrmatch({}, {field})", quote(&range.to_string()))),
            Test::Number(comparison, bound) => or_false(format!("tonumber({field}){}{bound}", comparison.symbol())),
            Test::Field { other, position, cased } => {
                let [a, b] =
                    [field.clone(), name(&other)?].map(|name| if cased { name } else { format!("lower({name})") });
                or_false(match position {
                    Position::Whole => format!("{a}=={b}"),
                    Position::Start => format!("substr({a}, 1, len({b}))=={b}"),
                    Position::End => format!("substr({a}, -len({b}))=={b}"),
                    Position::Anywhere => format!("mvcount(split({a}, {b}))>1"),
                })
            }
            Test::Time(..) => return refuse("Splunk reads times in the user's zone, not as the event wrote them"),
            Test::Null => format!("isnull({field})"),
            Test::Exists => format!("isnotnull({field})"),
        })
    };
    Ok(joined(tests_with_padding(clause).map(test).collect::<Result<_>>()?, " OR "))
}
