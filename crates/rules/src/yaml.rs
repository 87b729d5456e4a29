//! YAML as a tree that remembers where everything was written.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, StrInput, StructureStyle};

use crate::{Fault, Span, budget, pasting_slip};

/// Bytes that aliases may add to a document, which stops an alias bomb.
const MAX_ALIASED_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 500_000;
/// About what a node costs, with the test that a rule makes of it.
const NODE_BYTES: usize = 200;

#[derive(Clone, Debug)]
pub struct Node<'a> {
    /// From the first character to the last, quotes included and trailing comments not.
    pub span: Span,
    pub value: Value<'a>,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Scalar { text: Cow<'a, str>, style: Style },
    List { items: Vec<Node<'a>>, flow: bool },
    Map { entries: Vec<(Node<'a>, Node<'a>)>, flow: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    /// Introduced by `|` or `>`.
    Block,
}

impl<'a> Node<'a> {
    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// The text of a scalar that is not null.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// The text of an unquoted scalar, which YAML may read as a number, a boolean or null.
    pub fn plain(&self) -> Option<&str> {
        if let Value::Scalar { text, style: Style::Plain } = &self.value { Some(text) } else { None }
    }

    pub fn boolean(&self) -> Option<bool> {
        self.text()?.to_ascii_lowercase().parse().ok()
    }

    /// A map's entries; none for anything else.
    pub fn entries(&self) -> &[(Node<'a>, Node<'a>)] {
        if let Value::Map { entries, .. } = &self.value { entries } else { &[] }
    }

    pub fn entry(&self, key: &str) -> Option<&(Node<'a>, Node<'a>)> {
        self.entries().iter().find(|(name, _)| name.text() == Some(key))
    }

    /// The value under `key`, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Node<'a>> {
        self.entry(key).map(|(_, value)| value).filter(|value| !value.is_null())
    }

    /// The text under `key`.
    pub fn string(&self, key: &str) -> Option<String> {
        self.get(key)?.text().map(|text| text.trim().to_owned())
    }

    /// A list's items, or else the node as a list of one.
    pub fn items(&self) -> &[Node<'a>] {
        if let Value::List { items, .. } = &self.value { items } else { std::slice::from_ref(self) }
    }

    /// The texts under `key`, whether it holds one or a list.
    pub fn strings(&self, key: &str) -> Vec<String> {
        self.get(key).into_iter().flat_map(Node::items).filter_map(Node::text).map(str::to_owned).collect()
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map { .. })
    }

    pub fn is_flow(&self) -> bool {
        matches!(self.value, Value::Map { flow: true, .. } | Value::List { flow: true, .. })
    }

    /// Roughly the memory that the node takes, and its depth.
    fn measure(&self) -> (usize, usize) {
        let children: Vec<&Node> = match &self.value {
            Value::Scalar { text, .. } => return (64 + text.len(), 1),
            Value::List { items, .. } => items.iter().collect(),
            Value::Map { entries, .. } => entries.iter().flat_map(|(key, value)| [key, value]).collect(),
        };
        children
            .into_iter()
            .map(Node::measure)
            .fold((64, 1), |(bytes, depth), child| (bytes + child.0, depth.max(child.1 + 1)))
    }
}

/// The spans of a file's documents. They are parsed one by one, so that a broken one spares the others.
pub fn documents(text: &str) -> Vec<Span> {
    let markers = memchr::memmem::find_iter(text.as_bytes(), b"\n---").map(|at| at + 1);
    let markers = markers.filter(|&at| text[at + 3..].chars().next().is_none_or(char::is_whitespace));
    let has_content =
        |span: &Span| text[span.clone()].lines().any(|line| !line.trim().is_empty() && !line.starts_with(['#', '%']));
    let mut start = 0;
    markers.chain([text.len()]).map(|end| std::mem::replace(&mut start, end)..end).filter(has_content).collect()
}

/// The document that holds the byte at `offset`, if it parses.
pub fn document_at(text: &str, offset: usize) -> Option<Node<'_>> {
    parse(text, &documents(text).into_iter().find(|document| document.contains(&offset))?).ok()?
}

/// Parses the document at `span` of `text`. An empty one is `None`.
pub fn parse<'a>(text: &'a str, span: &Span) -> Result<Option<Node<'a>>, Fault> {
    let mut options = granit_parser::Options::default();
    options.set_emit_comments(false);
    let parser = Parser::new_from_str_with_options(&text[span.clone()], options);
    let mut builder = Builder { parser, text, offset: span.start, anchors: HashMap::new(), aliased_bytes: 0, nodes: 0 };
    let root = builder.node(0)?.filter(|node| !node.is_null());
    match builder.node(0)? {
        Some(extra) => {
            Err(Fault::new("yaml", &extra.span, "a second document has no start marker", "put `---` above it"))
        }
        None => Ok(root),
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    offset: usize,
    anchors: HashMap<usize, Node<'a>>,
    aliased_bytes: usize,
    nodes: usize,
}

impl<'a> Builder<'a> {
    /// The next node, or `None` at the end of a collection or of the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node<'a>>, Fault> {
        while let Some(next) = self.parser.next_event() {
            let (event, span) = next.map_err(|error| {
                let at = self.text.floor_char_boundary(self.offset + error.marker().byte_offset().unwrap_or(0));
                let span = at..self.text.ceil_char_boundary(at + 1);
                Fault::new("yaml", &span, format!("not valid YAML: {}", error.info()), hint(self.text, at))
            })?;
            let span = span.byte_range().unwrap_or_default();
            let mut span = self.offset + span.start..self.offset + span.end;
            if depth > MAX_DEPTH {
                return Err(too_large(&span));
            }
            let (value, anchor) = match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                Event::Alias { anchor_id, .. } => {
                    return self.copy(anchor_id, depth, &span).map(|value| Some(Node { span, value }));
                }
                Event::Scalar { value: text, style, anchor_id, .. } => {
                    let style = match style {
                        ScalarStyle::Plain { .. } => Style::Plain,
                        ScalarStyle::SingleQuoted { .. } => Style::SingleQuoted,
                        ScalarStyle::DoubleQuoted { .. } => Style::DoubleQuoted,
                        _ => Style::Block,
                    };
                    span.end = span.start + self.text[span.clone()].trim_end().len();
                    (Value::Scalar { text, style }, anchor_id)
                }
                Event::SequenceStart { style, anchor_id, .. } | Event::MappingStart { style, anchor_id, .. } => {
                    let flow = style == StructureStyle::Flow;
                    let items = self.children(depth, flow, &mut span)?;
                    let is_list = matches!(event, Event::SequenceStart { .. });
                    (
                        if is_list {
                            Value::List { items, flow }
                        } else {
                            Value::Map { entries: pair_up(items)?, flow }
                        },
                        anchor_id,
                    )
                }
                _ => continue,
            };
            let node = Node { span, value };
            self.nodes += 1;
            if self.nodes > MAX_NODES {
                return Err(Fault::new(
                    "too-large",
                    &node.span,
                    "the document has more than 500,000 values",
                    "split it",
                ));
            }
            spend(NODE_BYTES, &node.span)?;
            if anchor != 0 {
                self.aliased_bytes += node.measure().0;
                self.anchors.insert(anchor, node.clone());
            }
            return if self.aliased_bytes > MAX_ALIASED_BYTES { Err(too_large(&node.span)) } else { Ok(Some(node)) };
        }
        Ok(None)
    }

    fn children(&mut self, depth: usize, flow: bool, span: &mut Span) -> Result<Vec<Node<'a>>, Fault> {
        let mut items = Vec::new();
        loop {
            if flow && let Some(Ok((_, next))) = self.parser.peek() {
                span.end = self.offset + next.byte_range().unwrap_or_default().end;
            }
            let Some(item) = self.node(depth + 1)? else { return Ok(items) };
            // An omitted value has no place of its own.
            if !item.span.is_empty() {
                span.end = item.span.end;
            }
            items.push(item);
        }
    }

    fn copy(&mut self, anchor: usize, depth: usize, span: &Span) -> Result<Value<'a>, Fault> {
        let node = self.anchors.get(&anchor).ok_or_else(|| too_large(span))?;
        let (bytes, height) = node.measure();
        self.aliased_bytes += bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES || depth + height > MAX_DEPTH {
            return Err(too_large(span));
        }
        spend(bytes * 3, span).map(|()| node.value.clone())
    }
}

pub(crate) fn spend(bytes: usize, span: &Span) -> Result<(), Fault> {
    budget::spend(bytes).map_err(|message| Fault::new("too-large", span, message, "split it"))
}

/// The parser often notices a slip only on the next line.
fn hint(text: &str, at: usize) -> &'static str {
    let end = text[at..].find('\n').map_or(text.len(), |length| at + length);
    let mut lines = text[..end].rsplit('\n').take(2);
    if lines.clone().any(|line| line.trim_start_matches(' ').starts_with('\t')) {
        return "indent with spaces, since YAML allows no tab there";
    }
    let usual = "check the indentation here and above, and put values with `: * # %` or brackets in single quotes";
    lines.find_map(pasting_slip).unwrap_or(usual)
}

fn too_large(span: &Span) -> Fault {
    Fault::new(
        "yaml",
        span,
        "the YAML nests more than 64 deep, or its aliases expand past 8 MB",
        "write the values out",
    )
}

/// A map's entries, with `<<` merged in and a repeated key refused.
fn pair_up(items: Vec<Node<'_>>) -> Result<Vec<(Node<'_>, Node<'_>)>, Fault> {
    let mut items = items.into_iter();
    let (merges, mut entries): (Vec<_>, Vec<_>) =
        std::iter::from_fn(|| items.next().zip(items.next())).partition(|(key, _)| key.plain() == Some("<<"));
    // YAML takes it for a letter, so the key would end up under another parent than the one that it seems to have.
    if let Some((key, _)) = entries.iter().find(|(key, _)| key.plain().is_some_and(|key| key.starts_with('\u{a0}'))) {
        return Err(Fault::new("yaml", &key.span, "this key is indented with a no-break space", "type ordinary ones"));
    }
    let mut seen = HashSet::with_capacity(entries.len());
    if let Some((key, _)) = entries.iter().find(|(key, _)| !seen.insert(key.text())) {
        let message =
            format!("the key `{}` appears twice, and one would hide the other", key.text().unwrap_or_default());
        return Err(Fault::new(
            "duplicate-key",
            &key.span,
            message,
            "join the two into a list, or move one to a selection of its own",
        ));
    }
    let inherited = merges.iter().flat_map(|(_, maps)| maps.items()).flat_map(Node::entries);
    let inherited: Vec<_> = inherited.filter(|(key, _)| seen.insert(key.text())).cloned().collect();
    entries.extend(inherited);
    Ok(entries)
}

/// Whether YAML can hold `c` only as an escape.
pub(crate) fn is_awkward(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` as a YAML scalar, in `preferred` quotes where they can hold it.
pub fn quote(text: &str, preferred: Style) -> String {
    if preferred != Style::DoubleQuoted && !text.contains(is_awkward) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        '\r' => "\\r".into(),
        '\t' => "\\t".into(),
        _ if is_awkward(c) => format!("\\u{:04x}", c as u32),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
