//! A YAML scalar's value that remembers where each character was written.

use std::sync::Arc;

use crate::yaml::{self, Node, Style, Value};
use crate::{Fault, RuleFile, Span, Splice};

#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub file: Arc<RuleFile>,
    pub value: String,
    /// For each byte of the value. YAML folds white space, so that gets the end of the character before it.
    origins: Vec<Span>,
    scalar: Span,
    style: Style,
    /// A `|` block, the one style in which a line of the file is a line of the value.
    pub keeps_lines: bool,
    in_flow: bool,
}

/// Far beyond any real search. It bounds the work that one rule can cause.
const MAX_BYTES: usize = 256 << 10;

impl Text {
    pub fn under(map: &Node, key: &str, file: &Arc<RuleFile>) -> Result<Text, Fault> {
        let filled = map.entry(key).filter(|(_, node)| node.text().is_some_and(|text| !text.trim().is_empty()));
        let (name, node) = filled.ok_or_else(|| crate::sigma::missing(map, key))?;
        if node.text().is_some_and(|text| text.len() > MAX_BYTES) {
            return Err(Fault::new("too-large", &name.span, "the query is larger than 256 KB", "use a lookup"));
        }
        let keeps_lines = file.text[name.span.end..].trim_start_matches([':', ' ']).starts_with('|');
        Ok(Text { keeps_lines, in_flow: map.is_flow(), ..Text::of(node, file) })
    }

    pub fn of(node: &Node, file: &Arc<RuleFile>) -> Text {
        let style = if let Value::Scalar { style, .. } = node.value { style } else { Style::Plain };
        let value = node.text().unwrap_or_default().to_owned();
        let quoted = matches!(style, Style::SingleQuoted | Style::DoubleQuoted);
        let mut at = (node.span.start + usize::from(quoted)).min(node.span.end);
        let mut origins = Vec::with_capacity(value.len());
        for c in value.chars() {
            let mut start = at;
            while !c.is_ascii_whitespace()
                && let Some((is_space, length)) = file.text.get(at..node.span.end).and_then(|rest| unit(rest, style))
            {
                (start, at) = (at, at + length);
                if !is_space {
                    break;
                }
            }
            origins.extend(std::iter::repeat_n(start..at, c.len_utf8()));
        }
        Text {
            file: file.clone(),
            value,
            origins,
            scalar: node.span.clone(),
            style,
            keeps_lines: false,
            in_flow: false,
        }
    }

    /// The text with each span, in order, replaced. What is put in counts as written where the span was.
    pub fn replaced(&self, replacements: &[(Span, String)]) -> Text {
        let mut text = self.clone();
        for (span, with) in replacements.iter().rev() {
            text.value.replace_range(span.clone(), with);
            text.origins.splice(span.clone(), std::iter::repeat_n(self.in_file(span), with.len()));
        }
        text
    }

    /// Where a part of the value, which is not empty, stands in the file.
    pub fn in_file(&self, span: &Span) -> Span {
        self.origins[span.start].start..self.origins[span.end - 1].end
    }

    /// False inside a replacement, such as an expanded macro, which has no place of its own in the file.
    pub fn can_cut_at(&self, at: usize) -> bool {
        at == 0 || self.origins.get(at).is_none_or(|next| next.is_empty() || *next != self.origins[at - 1])
    }

    /// A line break, and the indentation of the line that holds the byte at `offset`.
    pub fn new_line_like(&self, offset: usize) -> String {
        let at = self.origins[offset].start;
        let line = &self.file.text[self.file.line_start(at)..at];
        format!("{}{}", self.file.line_break(at), &line[..line.len() - line.trim_start_matches(' ').len()])
    }

    /// The splices that put `addition` into the value, after the character that ends at `at`.
    pub fn insert(&self, at: usize, addition: &str) -> Vec<Splice> {
        let at = self.origins[at - 1].end;
        let quoted = |style| {
            let quoted = yaml::quote(addition, style);
            Splice::insert(at, &quoted[1..quoted.len() - 1])
        };
        match self.style {
            Style::SingleQuoted | Style::DoubleQuoted => vec![quoted(self.style)],
            // These would end a plain scalar. Single quotes fold lines the same way, so nothing else moves.
            Style::Plain if self.in_flow || addition.contains(": ") || addition.contains(" #") => {
                let inner =
                    self.file.text[self.scalar.clone()].match_indices('\'').map(|(at, _)| self.scalar.start + at);
                let quotes = inner.chain([self.scalar.start, self.scalar.end]).map(|at| Splice::insert(at, "'"));
                [quoted(Style::SingleQuoted)].into_iter().chain(quotes).collect()
            }
            _ => vec![Splice::insert(at, addition)],
        }
    }
}

/// Whether the character or escape that `written` starts with stands for white space, and its length.
fn unit(written: &str, style: Style) -> Option<(bool, usize)> {
    let mut chars = written.chars();
    Some(match (style, chars.next()?, chars.next()) {
        (Style::SingleQuoted, '\'', Some('\'')) => (false, 2),
        (Style::DoubleQuoted, '\\', Some(escape @ ('x' | 'u' | 'U'))) => {
            let length = [4, 6, 10]["xuU".find(escape)?];
            (u8::from_str_radix(written.get(2..length)?, 16).is_ok_and(|byte| byte.is_ascii_whitespace()), length)
        }
        (Style::DoubleQuoted, '\\', Some(escape)) => {
            ("tnrf".contains(escape) || escape.is_ascii_whitespace(), 1 + escape.len_utf8())
        }
        (_, c, _) => (c.is_ascii_whitespace(), c.len_utf8()),
    })
}
