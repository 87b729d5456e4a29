//! A rule's condition under the field names of a store that holds logs in a shape that the mapping knows.

use squelch_events::{Layout, Sign, Stored};
use squelch_records::LogSource;
use squelch_rules::render::Inexpressible;
use squelch_rules::{Clause, Condition, Part, Pattern, Position, Test, fold};

use crate::test_holds;

type Result<T> = std::result::Result<T, Inexpressible>;

/// Selects from the store what a scan would from the same events in a file.
pub fn translate(layout: &Layout, logsource: &LogSource, condition: &Condition) -> Result<Condition> {
    let stored = |condition: &Condition, definition| {
        condition.map_clauses(|clause| stored_clause(clause, &|field| layout.places(field, definition)))
    };
    if logsource.is_any() {
        return stored(condition, None);
    }
    let mut definitions: Vec<(usize, Vec<Sign>)> = Vec::new();
    for (number, signs) in layout.definitions(logsource) {
        // An earlier definition that asks for less takes all the events of this one.
        if !definitions.iter().any(|(_, earlier)| earlier.iter().all(|sign| signs.contains(sign))) {
            definitions.push((number, signs));
        }
    }
    let places = |number| Vec::from_iter(condition.fields().map(|field| layout.places(field, Some(number))));
    let choices = definitions.chunk_by(|a, b| places(a.0) == places(b.0)).map(|alike| {
        let belongs = stored(&any_definition(alike), None)?;
        let holds = if belongs.as_constant() == Some(false) { &belongs } else { condition };
        Ok((belongs.clone(), Condition::All(vec![belongs.clone(), stored(holds, Some(alike[0].0))?])))
    });
    Ok(first_of(choices.collect::<Result<_>>()?, Condition::constant(false)).simplified())
}

fn any_definition(definitions: &[(usize, Vec<Sign>)]) -> Condition {
    let condition = |sign: &Sign| match sign {
        Sign::OneOf(field, values) => Condition::one_of(field, values.iter().map(String::as_str)),
        Sign::NoneOf(field, values) => !Condition::one_of(field, values.iter().map(String::as_str)),
        Sign::Has(field) => Condition::has(field),
    };
    // Dozens of definitions differ in one value, and servers limit the size of a query.
    let mut lists = indexmap::IndexMap::<&str, Vec<&str>>::new();
    let mut choices = Vec::new();
    for (_, signs) in definitions {
        match &signs[..] {
            [Sign::OneOf(field, values)] => lists.entry(field).or_default().extend(values.iter().map(String::as_str)),
            _ => choices.push(Condition::all(signs.iter().map(condition).collect())),
        }
    }
    choices.extend(lists.into_iter().map(|(field, values)| Condition::one_of(field, values)));
    Condition::any(choices)
}

/// The result that goes with the first guard that holds. Each result must imply its guard.
fn first_of(choices: Vec<(Condition, Condition)>, otherwise: Condition) -> Condition {
    let choose =
        |rest, (guard, result): (Condition, _)| Condition::Any(vec![result, Condition::All(vec![!guard, rest])]);
    choices.into_iter().rev().fold(otherwise, choose)
}

fn stored_clause(clause: &Clause, places: &dyn Fn(&str) -> Vec<Stored>) -> Result<Condition> {
    let Some(field) = &clause.field else {
        return Ok(Clause {
            field: None,
            tests: clause.tests.clone(),
            label: clause.label.clone(),
            span: 0..0,
            ..*clause
        }
        .into());
    };
    let mut choices = Vec::new();
    for place in places(field) {
        let (mut tests, mut comparisons) = (Vec::new(), Vec::new());
        for test in &clause.tests {
            match *test {
                Test::Null => {}
                Test::Field { ref other, position, cased } => {
                    let compare = |other: Stored| match other {
                        Stored::Path(path) => {
                            let test = Test::Field { other: path.clone(), position, cased };
                            Ok((Condition::has(&path), at_place(field, &place, vec![test])?))
                        }
                        _ => Err(made_up(field)),
                    };
                    let compared = places(other).into_iter().map(compare).collect::<Result<_>>()?;
                    comparisons.push(first_of(compared, Condition::constant(false)));
                }
                _ => tests.push(test.clone()),
            }
        }
        comparisons.push(at_place(field, &place, tests)?);
        choices.push((at_place(field, &place, vec![Test::Exists])?, Condition::any(comparisons)));
    }
    Ok(first_of(choices, Condition::constant(clause.tests.iter().any(|test| matches!(test, Test::Null)))))
}

fn made_up(field: &str) -> Inexpressible {
    Inexpressible(format!("`{field}` is made from other fields, and this test needs it whole"))
}

/// The place is there, and its value passes one of `tests`.
fn at_place(field: &str, place: &Stored, tests: Vec<Test>) -> Result<Condition> {
    match place {
        Stored::Path(path) => Ok(Condition::on_field(path, tests)),
        _ if tests.iter().any(|test| matches!(test, Test::Field { .. })) => Err(made_up(field)),
        Stored::Translate(path, values) => {
            let passing = values.iter().filter(|(_, to)| tests.iter().any(|test| test_holds(test, to, &fold(to))));
            Ok(Condition::one_of(path, passing.map(|(from, _)| from.as_str())))
        }
        Stored::Join(paths, separator) => {
            let ([first, second], Ok(separator)) = (&paths[..], separator.parse()) else { return Err(made_up(field)) };
            let passes = |test: &Test| match test {
                Test::Exists => Ok(Condition::constant(true)),
                Test::Text(pattern) => {
                    let half = |path, parts| {
                        Condition::on_field(
                            path,
                            vec![Test::Text(Pattern::new(parts, Position::Whole, pattern.is_cased()))],
                        )
                    };
                    let ways = splits(pattern.parts(), separator).into_iter();
                    Ok(Condition::any(
                        ways.map(|(a, b)| Condition::All(vec![half(first, a), half(second, b)])).collect(),
                    ))
                }
                _ => Err(made_up(field)),
            };
            let mut parts = Vec::from_iter(
                paths.iter().flat_map(|path| [Condition::has(path), !Condition::one_of(path, ["", "-"])]),
            );
            parts.push(Condition::any(tests.iter().map(passes).collect::<Result<_>>()?));
            Ok(Condition::All(parts))
        }
    }
}

/// The patterns for what is before and after `separator`, for each place in `parts` that can match it.
fn splits(parts: &[Part], separator: char) -> Vec<(Vec<Part>, Vec<Part>)> {
    let mut ways = Vec::new();
    for (at, part) in parts.iter().enumerate() {
        let text = |text: &str| vec![Part::Text(text.to_owned())];
        let halves = match part {
            Part::Any => vec![(vec![Part::Any], vec![Part::Any])],
            Part::One => vec![(Vec::new(), Vec::new())],
            Part::Text(whole) => whole
                .match_indices(separator)
                .map(|(at, found)| (text(&whole[..at]), text(&whole[at + found.len()..])))
                .collect(),
        };
        ways.extend(halves.into_iter().map(|(a, b)| ([&parts[..at], &a].concat(), [&b, &parts[at + 1..]].concat())));
    }
    ways
}
