//! The `condition:` expression. `or` binds loosest, then `and`, `not`, `1 of` and brackets.

use std::sync::Arc;

use crate::diagnostic::suggest;
use crate::yaml::{self, Node};
use crate::{Condition, Fault, Named, Pattern, Position, Span};

const MAX_DEPTH: usize = 64;
/// Counts every use of a selection, so that a short condition cannot stand for an enormous tree.
const MAX_TESTS: usize = 1_000_000;

pub(super) fn tokens(text: &str) -> Vec<&str> {
    let is_mark = |c| matches!(c, '(' | ')' | '|');
    let words = text.split_whitespace().flat_map(|word| word.split_inclusive(is_mark));
    words
        .flat_map(|word| <[_; 2]>::from(word.split_at(word.trim_end_matches(is_mark).len())))
        .filter(|token| !token.is_empty())
        .collect()
}

/// Whether `1 of pattern` takes in the selection called `name`.
pub(super) fn selects(pattern: &str, name: &str) -> bool {
    let glob = || Pattern::new(super::values::parse(pattern), Position::Whole, true);
    (pattern.starts_with('_') || !name.starts_with('_')) && (pattern == "them" || glob().matches(name, name))
}

pub(super) fn parse(node: &Node, selections: &[Arc<Named>], file: &str) -> Result<Condition, Fault> {
    let tokens = tokens(node.text().unwrap_or_default());
    let mut at = node.span.start;
    let locate = |token: &str| {
        at += file[at..node.span.end].find(token).unwrap_or(0);
        let span = at..file.floor_char_boundary((at + token.len()).min(node.span.end));
        at = span.end;
        span
    };
    let spans = tokens.iter().copied().map(locate).collect();
    let mut parser = Parser { tokens, spans, next: 0, selections, tests: 0, whole: node.span.clone() };
    let condition = parser.or(0)?;
    match parser.tokens.get(parser.next) {
        None => Ok(condition),
        Some(&"|") => Err(parser.fault(
            "obsolete",
            "aggregations in a condition were dropped in Sigma 2",
            "write a correlation rule",
        )),
        Some(&")") => Err(parser.fault("bad-condition", "this bracket closes nothing", "remove it")),
        Some(token) => {
            Err(parser.fault("bad-condition", &format!("`{token}` cannot follow here"), "is an `and` or `or` missing?"))
        }
    }
}

struct Parser<'a> {
    tokens: Vec<&'a str>,
    spans: Vec<Span>,
    next: usize,
    selections: &'a [Arc<Named>],
    tests: usize,
    whole: Span,
}

impl Parser<'_> {
    fn fault(&self, code: &'static str, message: &str, hint: &str) -> Fault {
        Fault::new(code, self.spans.get(self.next).unwrap_or(&self.whole), message, hint)
    }

    fn is(&self, ahead: usize, word: &str) -> bool {
        self.tokens.get(self.next + ahead).is_some_and(|token| token.eq_ignore_ascii_case(word))
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.is(0, word);
        self.next += usize::from(found);
        found
    }

    fn or(&mut self, depth: usize) -> Result<Condition, Fault> {
        self.joined("or", |parser| parser.joined("and", |parser| parser.operand(depth)).map(Condition::all))
            .map(Condition::any)
    }

    fn joined(
        &mut self,
        word: &str,
        part: impl Fn(&mut Self) -> Result<Condition, Fault>,
    ) -> Result<Vec<Condition>, Fault> {
        let mut parts = vec![part(self)?];
        while self.eat(word) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn operand(&mut self, depth: usize) -> Result<Condition, Fault> {
        if depth > MAX_DEPTH || self.tests > MAX_TESTS {
            return Err(self.fault(
                "bad-condition",
                "the condition nests more than 64 deep or tests over a million values",
                "split the rule",
            ));
        }
        if self.eat("not") {
            return Ok(!self.operand(depth + 1)?);
        }
        if self.eat("(") {
            let inner = self.or(depth + 1)?;
            return if self.eat(")") {
                Ok(inner)
            } else {
                Err(self.fault("bad-condition", "a bracket is never closed", "add `)`"))
            };
        }
        let (quantified, all) = (self.is(1, "of"), self.is(0, "all"));
        if quantified {
            if !(all || self.is(0, "1") || self.is(0, "any")) {
                return Err(self.fault(
                    "bad-condition",
                    "Sigma has only `1 of` and `all of`",
                    "spell out the combinations with `and` and `or`",
                ));
            }
            self.next += 2;
        }
        let Some(&name) = self.tokens.get(self.next) else {
            return Err(self.fault("bad-condition", "the condition ends too early", "name a selection here"));
        };
        let chosen = self
            .selections
            .iter()
            .filter(|selection| if quantified { selects(name, &selection.name) } else { selection.name == name });
        let chosen: Vec<_> = chosen.cloned().map(Condition::Named).collect();
        if chosen.is_empty() {
            let otherwise = if name.contains('*') && !quantified {
                "put `1 of` or `all of` before a pattern"
            } else {
                "define it, or remove it here"
            };
            let hint = suggest(name, self.selections.iter().map(|selection| selection.name.as_str()), otherwise);
            return Err(self.fault("unknown-selection", &format!("no selection matches `{name}`"), &hint));
        }
        let tests: usize = chosen.iter().flat_map(Condition::clauses).map(|(clause, _)| clause.tests.len()).sum();
        self.tests += tests;
        yaml::spend(tests * 32 + self.selections.len() * (32 + chosen.len()), &self.whole)?;
        self.next += 1;
        Ok(if all && quantified { Condition::all(chosen) } else { Condition::any(chosen) })
    }
}
