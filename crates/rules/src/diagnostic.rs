//! Compiler-style messages about rules.

use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Renderer, Snippet};
use serde::ser::{Serialize, SerializeMap, Serializer};
use squelch_records::{printable, shorten};

use crate::{RuleFile, Span};

/// What is wrong at a place in a file.
#[derive(Clone, Debug)]
pub struct Fault {
    pub code: &'static str,
    pub message: String,
    pub span: Span,
    pub hint: String,
}

impl Fault {
    pub fn new(code: &'static str, span: &Span, message: impl Into<String>, hint: impl Into<String>) -> Fault {
        Fault { code, message: message.into(), span: span.clone(), hint: hint.into() }
    }

    pub fn error_in(self, file: &Arc<RuleFile>) -> Diagnostic {
        Diagnostic { level: Level::Error, file: file.clone(), fault: self }
    }

    pub fn warning_in(self, file: &Arc<RuleFile>) -> Diagnostic {
        Diagnostic { level: Level::Warning, ..self.error_in(file) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Error,
    Warning,
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub level: Level,
    pub file: Arc<RuleFile>,
    pub fault: Fault,
}

impl Diagnostic {
    pub fn line(&self) -> usize {
        self.file.line_of(self.fault.span.start)
    }

    /// The message with its source line. `styled` adds terminal colours.
    pub fn render(&self, styled: bool) -> String {
        let Fault { code, message, span, hint } = &self.fault;
        let level = match self.level {
            Level::Error => annotate_snippets::Level::ERROR,
            Level::Warning => annotate_snippets::Level::WARNING,
        };
        let start = self.file.text.floor_char_boundary(span.start);
        let span = start..self.file.text.floor_char_boundary(span.end.clamp(start, self.file.line_end(start)));
        let snippet = Snippet::source(&self.file.text)
            .path(printable(&self.file.path.to_string_lossy()))
            .annotation(AnnotationKind::Primary.span(span).label(printable(hint)));
        let report = [level.primary_title(printable(&shorten(message, 300))).id(*code).element(snippet)];
        if styled { Renderer::styled() } else { Renderer::plain() }.render(&report)
    }
}

impl Serialize for Diagnostic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("file", &self.file.path.to_string_lossy())?;
        map.serialize_entry("line", &self.line())?;
        map.serialize_entry("code", self.fault.code)?;
        map.serialize_entry("level", &self.level)?;
        map.serialize_entry("message", &self.fault.message)?;
        map.serialize_entry("hint", &self.fault.hint)?;
        map.end()
    }
}

/// The choice that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = shorten(word, 100).to_lowercase();
    let distances = choices.into_iter().map(|choice| (strsim::osa_distance(&word, &choice.to_lowercase()), choice));
    distances.min().filter(|&(distance, _)| distance <= 1 + word.len() / 4).map(|(_, choice)| choice)
}

/// What a line that does not parse has brought along from a web page, a chat or a word processor.
pub fn pasting_slip(line: &str) -> Option<&'static str> {
    match line {
        _ if line.starts_with("```") => Some("remove the Markdown fence"),
        _ if line.contains('\u{a0}') => Some("this line has a no-break space; type an ordinary one"),
        _ if line.contains(['‘', '“']) => Some("this line has curly quotes; type straight ones"),
        _ => None,
    }
}

/// A hint that names the nearest choice, or else says `otherwise`.
pub(crate) fn suggest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    nearest(word, choices).map_or_else(|| otherwise.to_owned(), |choice| format!("did you mean `{choice}`?"))
}
