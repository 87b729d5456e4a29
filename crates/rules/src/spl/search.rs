//! The terms of `search` and of `tstats … where`, read and written. Values ignore letter case.

use ipnet::IpNet;

use crate::query::Kind;
use crate::query::tokens::{self, Grammar, Token, clause, glob, listed, opaque};
use crate::{Condition, Language, Part, Position, Regex, Role, Test};

const TIME_MODIFIERS: &str = "earliest latest _index_earliest _index_latest starttime endtime starthoursago \
    endhoursago startminutesago endminutesago startdaysago enddaysago minutesago hoursago daysago";

pub(super) const GRAMMAR: Grammar = Grammar { is_operator: |token, operator| token.text == operator, test };

fn test(tokens: &[Token]) -> Option<(Condition, usize)> {
    // A value runs to the next space, as in `url=*id=1*`.
    let touching = |from: usize| {
        from + 1 + tokens[from..].windows(2).take_while(|pair| pair[0].span.end == pair[1].span.start).count()
    };
    let (understood, length) = match tokens {
        [first, ..] if first.is(",") => (Some(Condition::constant(true)), 1),
        [first, ..] if first.kind == Kind::Mark => return None,
        [field, operator, list, ..] if operator.is("IN") && list.group('(').is_some() => {
            (any_of(field, &list.inner, &tokens[..3]), 3)
        }
        [field, operator, value, ..] if operator.kind == Kind::Mark && !operator.is(",") => {
            let length = if value.kind == Kind::Quoted { 3 } else { touching(2) };
            if listed(TIME_MODIFIERS, field.text) {
                return Some((opaque(&tokens[..length], Role::Time), length));
            }
            (comparison(&tokens[..length]), length)
        }
        [name, group, ..] if listed("TERM CASE PREFIX", name.text) && group.kind == Kind::Group => (None, 2),
        // `field::value` asks the index for a field, as only the SIEM can.
        [word, ..]
            if word.kind == Kind::Word
                && let Some((field, _)) = word.text.split_once("::")
                && is_name(field) =>
        {
            let role = if Language::Spl.selects_data(field) { Role::Source } else { Role::Detection };
            return Some((opaque(&tokens[..touching(0)], role), touching(0)));
        }
        _ => (keyword(&tokens[..1]), 1),
    };
    Some((understood.unwrap_or_else(|| opaque(&tokens[..length], Role::Detection)), length))
}

/// Unlike the `fe80` of `fe80::1`.
fn is_name(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !word.chars().all(|c| c.is_ascii_hexdigit())
}

fn field_name(token: &Token) -> Option<String> {
    token.value().filter(|name| !name.contains(['*', '\'']))
}

fn value_test(tokens: &[Token]) -> Option<Test> {
    let is_plain = |token: &Token| matches!(token.kind, Kind::Word | Kind::Mark) && !token.text.contains(' ');
    let value = match tokens {
        [name, group] if name.text == "CASE" => {
            return if let [value] = group.group('(')? {
                Some(glob(&value.value()?, Position::Whole, true))
            } else {
                None
            };
        }
        [quoted] if quoted.kind == Kind::Quoted => quoted.value()?,
        [_, ..] if tokens.iter().all(is_plain) => tokens::unescape(tokens::spelled(tokens).trim_end_matches(',')),
        _ => return None,
    };
    Some(
        value.parse::<IpNet>().map_or_else(|_| glob(&value, Position::Whole, false), |range| Test::Cidr(range.trunc())),
    )
}

fn any_of(field: &Token, list: &[Token], tokens: &[Token]) -> Option<Condition> {
    // Spaces separate values as well as commas do.
    let items = list.split(|token| token.is(",")).flat_map(|item| item.chunk_by(|a, b| a.span.end == b.span.start));
    let tests = items.map(value_test).collect::<Option<Vec<_>>>().filter(|tests| !tests.is_empty())?;
    Some(clause(Some(&field_name(field)?), tests, tokens))
}

fn comparison(tokens: &[Token]) -> Option<Condition> {
    let [field, operator, value @ ..] = tokens else { return None };
    let field = field_name(field)?;
    let test = |test| clause(Some(&field), vec![test], tokens);
    Some(match (operator.text, value) {
        ("=", _) => test(value_test(value)?),
        // Unlike `NOT field=value`, this is false when the field is missing.
        ("!=", _) => Condition::All(vec![test(Test::Exists), !test(value_test(value)?)]),
        (operator, [bound]) => test(tokens::ordering(operator, &bound.value()?)?),
        _ => return None,
    })
}

/// A bare word matches whole words of the event, unless a wildcard says otherwise.
fn keyword(tokens: &[Token]) -> Option<Condition> {
    // In lower case, `or` is a word to look for, and hardly ever what was meant.
    let value = tokens[0].value().filter(|value| !value.is_empty() && !listed("and or not", tokens[0].text))?;
    if value == "*" {
        return Some(Condition::constant(true));
    }
    let edge = |end: Option<char>| if end.is_some_and(|c| c.is_ascii_alphanumeric()) { r"(?:\b|_)" } else { "" };
    let test = match (edge(value.chars().next()), edge(value.chars().last())) {
        ("", "") => glob(&value, Position::Anywhere, false),
        (start, end) => {
            let pieces: Vec<_> = value.split('*').map(Regex::escape).collect();
            Test::Regex(Regex::new(&format!("(?is){start}{}{end}", pieces.join(".*"))).ok()?)
        }
    };
    Some(clause(None, vec![test], tokens))
}

/// The term that leaves out events for which every field passes one of its tests, and keeps those that lack one.
pub(crate) fn negation(terms: &[(&str, Vec<Test>)]) -> Result<String, String> {
    let term = |(field, tests): &(&str, Vec<Test>)| {
        let name = field_term(field)?;
        Ok::<_, String>(match &tests.iter().map(value_term).collect::<Result<Vec<_>, _>>()?[..] {
            [only] => format!("{name}={only}"),
            values => format!("{name} IN ({})", values.join(", ")),
        })
    };
    Ok(format!("NOT ({})", terms.iter().map(term).collect::<Result<Vec<_>, _>>()?.join(" ")))
}

pub(crate) fn field_term(field: &str) -> Result<String, String> {
    if field.contains('\'') || listed(TIME_MODIFIERS, field) {
        return Err(format!("a search cannot test a field called `{field}`"));
    }
    let is_plain = field.chars().all(|c| c.is_ascii_alphanumeric() || "_.{}".contains(c));
    Ok(if is_plain && !listed("and or not in", field) { field.to_owned() } else { tokens::quote(literal(field)?) })
}

pub(crate) fn value_term(test: &Test) -> Result<String, String> {
    let text = match test {
        Test::Cidr(range) => return Ok(tokens::quote(&range.to_string())),
        Test::Text(pattern) => {
            let parts =
                pattern.parts().iter().map(|part| if let Part::Text(text) = part { literal(text) } else { Ok("*") });
            parts.collect::<Result<String, _>>()?
        }
        _ => return Err("a search term cannot hold a regular expression".into()),
    };
    match &*text {
        "" | "*" => Err("a search cannot test for an empty value".into()),
        _ if text.parse::<IpNet>().is_ok() => Err(format!("a search would read `{text}` as a range of addresses")),
        _ => Ok(tokens::quote(&text)),
    }
}

fn literal(text: &str) -> Result<&str, String> {
    let why = match text {
        _ if text.contains('*') => "a `*`, which is always a wildcard in a search",
        _ if text.contains('`') => "a backtick, which may be read as a macro or a comment",
        _ if text.matches('$').count() > 1 => "a `$token$`, which Splunk may replace",
        _ => return Ok(text),
    };
    Err(format!("`{text}` holds {why}"))
}
