//! Tokens nested by their brackets, and the pieces of grammar that both languages build on them.

use std::sync::Arc;

use squelch_records::shorten;

use crate::{Clause, Comparison, Condition, Opaque, Part, Pattern, Position, Role, Span, Test};

const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Word,
    Quoted,
    Regex,
    Macro,
    Mark,
    Comment,
    /// Brackets and all that is between them.
    Group,
}

#[derive(Debug)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
    pub inner: Vec<Token<'a>>,
}

/// The kind and length of the token that some text starts with, or `None` if it is never closed.
pub(crate) type Scanned = Option<(Kind, usize)>;

/// The tokens of `text`, and the spans of its comments.
pub(crate) fn nest(text: &str, mut scan: impl FnMut(&str) -> Scanned) -> Result<(Vec<Token<'_>>, Vec<Span>), String> {
    let (mut tokens, mut comments, mut open, mut end) = (Vec::new(), Vec::new(), Vec::new(), 0);
    while let rest = text[end..].trim_ascii_start()
        && !rest.is_empty()
    {
        let (mut kind, length) = scan(rest).ok_or_else(|| format!("`{}` is never closed", shorten(rest, 20)))?;
        let (mut start, mut inner) = (text.len() - rest.len(), Vec::new());
        end = start + length;
        match (kind, &rest[..length]) {
            (Kind::Comment, _) => {
                comments.push(start..end);
                continue;
            }
            (Kind::Mark, "(" | "[" | "{") if open.len() == MAX_DEPTH => {
                return Err(format!("brackets nest more than {MAX_DEPTH} deep"));
            }
            (Kind::Mark, "(" | "[" | "{") => {
                open.push((start, std::mem::take(&mut tokens)));
                continue;
            }
            (Kind::Mark, closer @ (")" | "]" | "}")) => {
                let fits = |(at, _): &(usize, _)| "([{".find(&text[*at..=*at]) == ")]}".find(closer);
                let (at, outer) = open.pop().filter(fits).ok_or_else(|| format!("a `{closer}` closes nothing"))?;
                (kind, start, inner) = (Kind::Group, at, std::mem::replace(&mut tokens, outer));
            }
            _ => {}
        }
        tokens.push(Token { kind, text: &text[start..end], span: start..end, inner });
    }
    if open.is_empty() { Ok((tokens, comments)) } else { Err("a bracket is never closed".into()) }
}

/// The length of what `text` starts with, through the next unescaped copy of its first byte.
pub(crate) fn delimited(text: &str) -> Option<usize> {
    let mut escaped = true;
    let closes = |byte: u8| {
        let closes = !escaped && byte == text.as_bytes()[0];
        escaped = !escaped && byte == b'\\';
        closes
    };
    text.bytes().position(closes).map(|at| at + 1)
}

impl<'a> Token<'a> {
    /// Whether this is the word or mark `text`, in any letter case.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    /// What is inside, if this is a group that opens with `bracket`.
    pub fn group(&self, bracket: char) -> Option<&[Token<'a>]> {
        (self.kind == Kind::Group && self.text.starts_with(bracket)).then_some(&self.inner)
    }

    /// What a word or string stands for. A backslash is plain before anything but a quote or another backslash.
    pub fn value(&self) -> Option<String> {
        let text = match self.kind {
            Kind::Word => self.text,
            Kind::Quoted => &self.text[1..self.text.len() - 1],
            _ => return None,
        };
        Some(unescape(text))
    }
}

pub(crate) fn unescape(text: &str) -> String {
    text.split(r"\\").map(|piece| piece.replace("\\\"", "\"")).collect::<Vec<_>>().join("\\")
}

pub(crate) fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

/// Whether `word` is in a list of words with spaces between them.
pub(crate) fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

pub(crate) fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Every run of tokens: `tokens` itself, and those in its groups at any depth.
pub(crate) fn levels<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let groups = tokens.iter().filter(|token| token.kind == Kind::Group);
    [tokens].into_iter().chain(groups.flat_map(|group| levels(&group.inner))).collect()
}

/// The words and strings among `tokens`.
pub(crate) fn values(tokens: &[Token]) -> Vec<String> {
    tokens.iter().filter_map(Token::value).collect()
}

pub(crate) fn span(tokens: &[Token]) -> Span {
    tokens.first().zip(tokens.last()).map_or(0..0, |(first, last)| first.span.start..last.span.end)
}

/// The tokens on one line, without comments.
pub(crate) fn spelled(tokens: &[Token]) -> String {
    let mut text = String::new();
    for (index, token) in tokens.iter().enumerate() {
        if index > 0 && tokens[index - 1].span.end < token.span.start {
            text.push(' ');
        }
        match token.kind {
            Kind::Group => text.extend([&token.text[..1], &spelled(&token.inner), &token.text[token.text.len() - 1..]]),
            _ => text.push_str(token.text),
        }
    }
    text
}

pub(crate) fn opaque(tokens: &[Token], role: Role) -> Condition {
    Condition::Opaque(Arc::new(Opaque { text: spelled(tokens), span: span(tokens), role }))
}

/// The label says what the clause itself tests: a `!=` becomes a `not` above it.
pub(crate) fn clause(field: Option<&str>, tests: Vec<Test>, tokens: &[Token]) -> Condition {
    let label = match tokens {
        _ if matches!(tests[..], [Test::Exists]) => format!("{}=*", field.unwrap_or_default()),
        [name, operator, value @ ..] if operator.is("!=") => format!("{}={}", name.text, spelled(value)),
        _ => spelled(tokens),
    };
    let (field, label) = (field.map(str::to_owned), shorten(&label, 150));
    Clause { field, tests, label, span: span(tokens), role: Role::Detection }.into()
}

/// The test for a value in which `*` is a wildcard.
pub(crate) fn glob(value: &str, position: Position, cased: bool) -> Test {
    let parts = value.split('*').flat_map(|text| [Part::Any, Part::Text(text.to_owned())]).skip(1);
    if value == "*" { Test::Exists } else { Test::Text(Pattern::new(parts, position, cased)) }
}

/// The test for `<`, `<=`, `>=` or `>` and a number.
pub(crate) fn ordering(operator: &str, bound: &str) -> Option<Test> {
    let comparison = match operator {
        "<" => Comparison::Less,
        "<=" => Comparison::AtMost,
        ">=" => Comparison::AtLeast,
        ">" => Comparison::Greater,
        _ => return None,
    };
    Some(Test::Number(comparison, number(bound)?))
}

/// The fields that a regular expression's named groups create.
pub(crate) fn captures(regex: &str) -> impl Iterator<Item = &str> {
    let named = regex.split("(?").skip(1).filter_map(|group| group.trim_start_matches('P').strip_prefix('<'));
    named.filter(|name| !name.starts_with(['=', '!'])).filter_map(|name| Some(name.split_once('>')?.0))
}

/// The parts of a filter that `and` joins, each with its span.
pub(crate) type Conjuncts = Vec<(Condition, Span)>;

/// A filter in which `not` binds tightest, then `or`, then `and`, which may be left out.
pub(crate) struct Grammar {
    /// Whether a token is `AND`, `OR` or `NOT`.
    pub is_operator: fn(&Token, &str) -> bool,
    /// The test that some tokens start with, and how many of them it takes.
    pub test: fn(&[Token]) -> Option<(Condition, usize)>,
}

impl Grammar {
    pub fn conjuncts(&self, tokens: &[Token]) -> Option<Conjuncts> {
        let (mut conjuncts, mut next) = (Vec::new(), 0);
        while next < tokens.len() {
            next += usize::from(next > 0 && (self.is_operator)(&tokens[next], "AND"));
            let start = next;
            let mut alternatives = vec![self.operand(tokens, &mut next)?];
            while tokens.get(next).is_some_and(|token| (self.is_operator)(token, "OR")) {
                next += 1;
                alternatives.push(self.operand(tokens, &mut next)?);
            }
            conjuncts.push((Condition::any(alternatives), span(&tokens[start..next])));
        }
        Some(conjuncts)
    }

    fn operand(&self, tokens: &[Token], next: &mut usize) -> Option<Condition> {
        let negations = tokens[*next..].iter().take_while(|token| (self.is_operator)(token, "NOT")).count();
        *next += negations;
        let first =
            tokens.get(*next).filter(|token| !["AND", "OR"].iter().any(|word| (self.is_operator)(token, word)))?;
        let (condition, length) = match first.group('(').map(|inner| self.conjuncts(inner)) {
            Some(Some(parts)) if !parts.is_empty() => {
                (Condition::all(parts.into_iter().map(|part| part.0).collect()), 1)
            }
            Some(_) => (opaque(&tokens[*next..=*next], Role::Detection), 1),
            None => (self.test)(&tokens[*next..])?,
        };
        *next += length;
        Some(if negations % 2 == 1 { !condition } else { condition })
    }
}
