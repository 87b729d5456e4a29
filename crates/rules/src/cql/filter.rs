//! Filters and filter functions. Letter case counts, and `!=` is true of a missing field.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::query::Kind;
use crate::query::tokens::{self, Grammar, Token, clause, glob, listed, opaque};
use crate::{Condition, Pattern, Position, Regex, Role, Test};

pub(super) const GRAMMAR: Grammar =
    Grammar { is_operator: |token, operator| token.is(operator) || (operator == "NOT" && token.is("!")), test };

/// `name(…)`, or `field =~ name(…)`.
pub(super) struct Call<'t, 'a> {
    pub name: String,
    subject: Option<&'t Token<'a>>,
    pub arguments: &'t [Token<'a>],
    negated: bool,
    /// How many tokens it takes.
    pub length: usize,
}

impl<'t, 'a> Call<'t, 'a> {
    pub fn starting(tokens: &'t [Token<'a>]) -> Option<Self> {
        let (subject, negated, at) = match tokens {
            [field, operator, not, ..] if operator.is("=~") && listed("! not", not.text) => (Some(field), true, 3),
            [field, operator, ..] if operator.is("=~") => (Some(field), false, 2),
            _ => (None, false, 0),
        };
        let [name, group, ..] = &tokens[at..] else { return None };
        let is_call = name.kind == Kind::Word && name.span.end == group.span.start && !listed("and or not", name.text);
        let arguments = group.group('(').filter(|_| is_call)?;
        Some(Call { name: name.text.to_ascii_lowercase(), subject, arguments, negated, length: at + 2 })
    }

    /// The argument called `name`. The function's `main` one may be written without its name.
    pub fn argument(&self, name: &str, main: bool) -> Option<&'t [Token<'a>]> {
        let given = self.arguments.split(|token| token.is(",")).find_map(|argument| match argument {
            [key, equals, value @ ..] if equals.is("=") => key.is(name).then_some(value),
            _ => Some(argument).filter(|_| main && !argument.is_empty()),
        });
        self.subject.filter(|_| name == "field").map(std::slice::from_ref).or(given)
    }

    /// The one value or list of values that an argument holds. Nothing if any of it is a query parameter.
    pub fn values(&self, name: &str, main: bool) -> Vec<String> {
        let tokens = match self.argument(name, main) {
            Some([list]) if list.kind == Kind::Group => &list.inner[..],
            tokens => tokens.unwrap_or_default(),
        };
        let items = tokens.split(|token| token.is(",")).filter(|item| !item.is_empty());
        items.map(|item| if let [only] = item { value(only) } else { None }).collect::<Option<_>>().unwrap_or_default()
    }

    pub fn has(&self, name: &str, value: &str) -> bool {
        self.values(name, false) == [value]
    }

    fn condition(&self, tokens: &[Token]) -> Option<Condition> {
        let cased = !self.has("ignoreCase", "true");
        let fields = self.values("field", listed("in cidr", &self.name));
        let globs = |values: Vec<String>| values.iter().map(|value| glob(value, Position::Whole, cased)).collect();
        let tests: Vec<_> = match &*self.name {
            "in" => globs(self.values("values", false)),
            "wildcard" if !self.has("includeEverythingOnAsterisk", "true") => globs(self.values("pattern", true)),
            "regex" if self.has("strict", "false") => return Some(Condition::constant(true)),
            "regex" => vec![regex(self.values("regex", true).first()?, &self.values("flags", false).concat())?],
            "cidr" if self.argument("file", false).is_none() => {
                let range = |text: &String| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok();
                self.values("subnet", false)
                    .iter()
                    .map(|text| Some(Test::Cidr(range(text)?.trunc())))
                    .collect::<Option<_>>()?
            }
            _ => return None,
        };
        let each = fields.iter().map(|field| clause(Some(field), tests.clone(), tokens));
        let any = (!fields.is_empty() && !tests.is_empty()).then(|| Condition::any(each.collect()))?;
        Some(if self.negated != self.has("negate", "true") { !any } else { any })
    }
}

/// A word or string, unless it is a parameter such as `?user`, or has an escape that only the server knows.
pub(super) fn value(token: &Token) -> Option<String> {
    let is_parameter = token.kind == Kind::Word && token.text.starts_with('?');
    let has_line_break = token.text.split(r"\\").any(|piece| piece.contains(r"\n"));
    token.value().filter(|_| !is_parameter && !has_line_break)
}

fn test(tokens: &[Token]) -> Option<(Condition, usize)> {
    let (understood, length) = match tokens {
        _ if let Some(call) = Call::starting(tokens) => (call.condition(&tokens[..call.length]), call.length),
        [field, operator, operand, ..] if listed("= != =~ < <= >= > like <=>", operator.text) => {
            let is_parameter = operand.is("?") && tokens.len() > 3;
            (comparison(field, operator.text, operand, &tokens[..3]), 3 + usize::from(is_parameter))
        }
        [text, ..] if text.is("*") || text.text == "true" => (Some(Condition::constant(true)), 1),
        [text, ..] if text.text == "false" => (Some(Condition::constant(false)), 1),
        [text, ..] if !matches!(text.kind, Kind::Mark | Kind::Group) => {
            (pattern(text, Position::Anywhere).map(|test| clause(None, vec![test], &tokens[..1])), 1)
        }
        _ => return None,
    };
    Some((understood.unwrap_or_else(|| opaque(&tokens[..length], Role::Detection)), length))
}

pub(super) fn comparison(field: &Token, operator: &str, operand: &Token, tokens: &[Token]) -> Option<Condition> {
    let test = match operator {
        "=" | "!=" => pattern(operand, Position::Whole)?,
        "=~" if operand.kind == Kind::Regex => pattern(operand, Position::Whole)?,
        _ => tokens::ordering(operator, operand.text)?,
    };
    let clause = clause(Some(&value(field)?), vec![test], tokens);
    Some(if operator == "!=" { !clause } else { clause })
}

fn pattern(token: &Token, position: Position) -> Option<Test> {
    if token.kind != Kind::Regex {
        return Some(glob(&value(token)?, position, true));
    }
    let (source, flags) = token.text[1..].rsplit_once('/')?;
    regex(source, flags)
}

/// A regular expression that only spells out some text is read as that text, which is how exclusions are written.
pub(super) fn regex(source: &str, flags: &str) -> Option<Test> {
    let source = source.split(r"\\").map(|piece| piece.replace(r"\/", "/")).collect::<Vec<_>>().join(r"\\");
    if let ("" | "i", Some((text, position))) = (flags, literal(&source)) {
        return Some(Test::Text(Pattern::literal(&text, position, flags.is_empty())));
    }
    // `g` and `F` change how often and by which engine it runs, not what it matches.
    let flags = flags.replace(['g', 'F'], "").replace('d', "s");
    Regex::new(&if flags.is_empty() { source } else { format!("(?{flags}){source}") }).ok().map(Test::Regex)
}

fn literal(source: &str) -> Option<(String, Position)> {
    let (mut text, mut at_end) = (String::new(), false);
    let mut chars = source.strip_prefix('^').unwrap_or(source).chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => text.push(chars.next().filter(char::is_ascii_punctuation)?),
            '$' if chars.as_str().is_empty() => at_end = true,
            _ if Regex::escape(c.encode_utf8(&mut [0; 4])).starts_with('\\') => return None,
            _ => text.push(c),
        }
    }
    let position = match (source.starts_with('^'), at_end) {
        (true, true) => Position::Whole,
        (true, false) => Position::Start,
        (false, true) => Position::End,
        (false, false) => Position::Anywhere,
    };
    Some((text, position))
}
