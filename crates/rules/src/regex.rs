//! Rules' regular expressions: PCRE's syntax, run in linear time.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, LazyLock};

use regex_automata::{Input, meta};
use regex_syntax::hir::Hir;
use thread_local::ThreadLocal;

use crate::budget;

const MAX_SOURCE_BYTES: usize = 256 << 10;
/// Each of `\w` and its like takes kilobytes before the compiler's own limit applies.
const MAX_CLASSES: usize = 2000;
/// Room for `\w{255}`, the longest name in DNS, twice over.
const MAX_COMPILED_BYTES: usize = 32 << 20;
pub(crate) const TOO_LARGE: &str = "it is too large once compiled";

#[derive(Clone)]
pub struct Regex(Arc<Compiled>);

struct Compiled {
    source: String,
    tree: Hir,
    engine: meta::Regex,
    /// The engine's own pool makes threads contend for each search.
    caches: ThreadLocal<RefCell<Box<meta::Cache>>>,
}

impl Regex {
    /// Flags go in front of the source, as in `(?i)`.
    pub fn new(source: &str) -> Result<Regex, String> {
        let classes = source.as_bytes().windows(2).filter(|pair| matches!(pair, [b'\\', b'w' | b'W' | b'p' | b'P']));
        if source.len() > MAX_SOURCE_BYTES || classes.count() > MAX_CLASSES {
            return Err(TOO_LARGE.into());
        }
        budget::spend(source.len() * 100)?;
        let tree = regex_syntax::parse(&from_pcre(source)).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            error => error.to_string(),
        })?;
        let config = meta::Config::new()
            .which_captures(regex_automata::nfa::thompson::WhichCaptures::Implicit)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .hybrid_cache_capacity(1 << 20)
            .dfa(false)
            .onepass(false);
        let engine = meta::Builder::new().configure(config).build_from_hir(&tree);
        // One that fails has cost as much time as the largest.
        budget::spend(engine.as_ref().map_or(MAX_COMPILED_BYTES, meta::Regex::memory_usage))?;
        let engine = engine.map_err(|_| TOO_LARGE)?;
        Ok(Regex(Arc::new(Compiled { source: source.to_owned(), tree, engine, caches: ThreadLocal::new() })))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn tree(&self) -> &Hir {
        &self.0.tree
    }

    pub fn is_match(&self, text: &str) -> bool {
        let Compiled { engine, caches, .. } = &*self.0;
        let cache = caches.get_or(|| RefCell::new(engine.create_cache().into()));
        engine.search_half_with(&mut cache.borrow_mut(), &Input::new(text).earliest(true)).is_some()
    }

    /// `text` as a regular expression that matches itself, in syntax that every SIEM accepts.
    pub fn escape(text: &str) -> String {
        text.chars().flat_map(|c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c])).collect()
    }
}

impl fmt::Debug for Regex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source().fmt(f)
    }
}

/// Respells what PCRE reads one way and the `regex` crate another, or not at all.
pub fn from_pcre(source: &str) -> String {
    static BRACES: LazyLock<meta::Regex> =
        LazyLock::new(|| meta::Regex::new(r"^\{([0-9]+,?[0-9]*|,[0-9]+)\}").expect("it is valid"));
    let mut out = String::with_capacity(source.len());
    let mut class_start = None;
    let mut rest = source;
    let is_class_escape = |text: &str| matches!(text.as_bytes(), [b'\\', b'w' | b'W' | b'd' | b'D' | b's' | b'S', ..]);
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        let in_class = class_start.is_some();
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        match c {
            '\\' => {
                let escaped = rest[1..].chars().next();
                length += escaped.map_or(0, char::len_utf8);
                match escaped {
                    Some('x' | 'p' | 'P') if rest[2..].starts_with('{') => {
                        length = through("}");
                        out.push_str(&rest[..length]);
                    }
                    Some('Q') => {
                        length = through("\\E");
                        out.push_str(&regex_syntax::escape(rest[2..length].trim_end_matches("\\E")));
                    }
                    Some(literal @ ('<' | '>' | '\u{80}'..)) => out.push(literal),
                    Some('Z') => out.push_str(r"\n?\z"),
                    Some('h') => out.push_str(r"[ \t]"),
                    Some('e') => out.push_str(r"\x1b"),
                    _ => out.push_str(&rest[..length]),
                }
            }
            '[' if in_class && rest.starts_with("[:") && rest.contains(":]") => {
                length = through(":]");
                out.push_str(&rest[..length]);
            }
            ']' if class_start.is_some_and(|start| !matches!(&out[start..], "[" | "[^")) => {
                class_start = None;
                out.push(c);
            }
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            '-' if in_class
                && (is_class_escape(&rest[1..])
                    || out.get(out.len().saturating_sub(2)..).is_some_and(is_class_escape)) =>
            {
                out.push_str(r"\-");
            }
            '[' => {
                class_start = Some(out.len());
                out.push(c);
            }
            '{' if !in_class && !BRACES.is_match(rest) => out.push_str(r"\{"),
            '{' if !in_class && rest.starts_with("{,") => out.push_str("{0"),
            // PCRE's `$` also matches before a final line break.
            '$' if !in_class && rest == "$" => out.push_str(r"\n?$"),
            _ => out.push(c),
        }
        rest = &rest[length..];
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pcre_spellings_mean_what_they_do_there() {
        for (source, text, matches) in [
            (r"\<script\>", "<script>", true),
            (r"\<script\>", " script ", false),
            (r"a{b}", "a{b}", true),
            (r"^a{,2}b{2}$", "abb", true),
            (r"^[\w-.]+$", "a-b.c", true),
            (r"[[(]x", "[x", true),
            (r"[a&&b]", "&", true),
            (r"[]x]", "]", true),
            (r"^[[:digit:]]$", "7", true),
            (r"\Qa.b\E", "axb", false),
            (r"end$", "end\n", true),
            (r"\x{41}", "A", true),
        ] {
            assert_eq!(Regex::new(source).unwrap().is_match(text), matches, "{source} on {text}");
        }
    }

    #[test]
    fn a_word_may_be_as_long_as_a_name_in_dns() {
        let long_name = Regex::new(r"^[\w-]{50,255}\.\w{2,10}$").unwrap();
        assert_eq!([255, 256].map(|length| long_name.is_match(&("é".repeat(length) + ".org"))), [true, false]);
    }

    #[test]
    fn what_needs_backtracking_is_refused() {
        assert!(Regex::new("a(?!b)").unwrap_err().contains("look-around"));
        assert!(Regex::new(r"(a)\1").unwrap_err().contains("backreferences"));
    }
}
