//! CrowdStrike's CQL, in the YAML that mirrors NG-SIEM's correlation rules.

mod filter;
mod steps;
mod write;

use std::sync::Arc;

pub(crate) use write::{between_slashes, field_name, negation, restated};

use crate::query::tokens::{Scanned, delimited, listed};
use crate::query::{self, Flow, Kind, Text};
use crate::yaml::Node;
use crate::{Fault, Language, Query, Rule, RuleFile};

pub(crate) const SOURCE_FIELDS: &str = "#repo #type #Vendor";

pub(crate) fn parse(root: &Node, search: &Node, file: &Arc<RuleFile>) -> Result<Rule, Fault> {
    let mut scanner = Scanner::default();
    let flow =
        Flow::follow(Language::Cql, Text::under(search, "filter", file)?, |text| scanner.scan(text), steps::read);
    let query = Query {
        text: flow.text.value.clone(),
        schedule: query::texts(root, &["operation", "schedule", "definition"]).first().map(|text| text.to_string()),
        lookback: search.string("lookback"),
        trigger_mode: search.string("trigger_mode"),
        flow: flow.into(),
        macros: Arc::default(),
    };
    query::rule(root, query)
}

/// Remembers enough to tell a division from a regular expression.
#[derive(Default)]
pub(crate) struct Scanner {
    in_expression: bool,
    after_operand: bool,
}

impl Scanner {
    pub fn scan(&mut self, text: &str) -> Scanned {
        const MARKS: [&str; 8] = ["<=>", ":=", "=~", "=>", "==", "!=", "<=", ">="];
        let line = || text.lines().next().unwrap_or_default();
        let (kind, length) = match text.as_bytes() {
            [b'/', b'/', ..] => return Some((Kind::Comment, line().trim_ascii_end().len())),
            [b'/', b'*', ..] => return Some((Kind::Comment, text[2..].find("*/")? + 4)),
            [b'/', ..] if !(self.in_expression && self.after_operand) => {
                let end = delimited(text).filter(|&end| !text[..end].contains('\n'))?;
                (Kind::Regex, end + text[end..].bytes().take_while(u8::is_ascii_alphabetic).count())
            }
            [b'"', ..] => (Kind::Quoted, delimited(text)?),
            _ if let Some(mark) = MARKS.iter().find(|mark| text.starts_with(**mark)) => (Kind::Mark, mark.len()),
            _ => Some((Kind::Word, word(text))).filter(|word| word.1 > 0).unwrap_or((Kind::Mark, 1)),
        };
        let token = &text[..length];
        let calls_expression = listed("test eval if", token) && text[length..].starts_with('(');
        self.in_expression = token == ":=" || calls_expression || (self.in_expression && !listed("| ; }", token));
        self.after_operand = kind != Kind::Mark || listed(") ]", token);
        Some((kind, length))
    }
}

/// The length of the bare word that `text` starts with. An index, as in `args[0]`, is part of it.
fn word(text: &str) -> usize {
    let (bytes, mut end) = (text.as_bytes(), 0);
    loop {
        end += match &bytes[end..] {
            [b'[', index @ ..] if end > 0 => match index.iter().position(|byte| !byte.is_ascii_digit()) {
                Some(digits) if index[digits] == b']' => digits + 2,
                _ => return end,
            },
            [] | [b':', b'=', ..] => return end,
            [byte, ..] if byte.is_ascii_whitespace() || b"()[]{}|,;=<>!\"/".contains(byte) => return end,
            _ => 1,
        };
    }
}
