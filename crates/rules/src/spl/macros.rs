//! Search macros: their files, and their expansion.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::scan;
use crate::query::tokens::{self, Token};
use crate::query::{self, Kind, Text};
use crate::{RuleFile, Span, yaml};

const MAX_DEPTH: usize = 16;
/// All the text that one rule's macros may produce.
const MAX_BYTES: usize = 256 << 10;
const RUNAWAY: &str = "its macros call themselves, or expand past 256 KB";

/// A search and, if its filter macro has a file, where that starts in it and its own text.
type Expansion = (Text, Option<(usize, Text)>);

/// By name and number of arguments.
#[derive(Clone, Debug, Default)]
pub(crate) struct Macros(HashMap<(String, usize), Arc<Macro>>);

#[derive(Debug)]
struct Macro {
    arguments: Vec<String>,
    definition: Text,
}

/// The `macros` folder beside the `detections` folder that `path` is or lies in.
pub fn macros_folder(path: &Path) -> Option<PathBuf> {
    let beside = |path: &Path| {
        let detections = path.ancestors().filter(|folder| folder.ends_with("detections"));
        detections.map(|folder| folder.with_file_name("macros")).find(|folder| folder.is_dir())
    };
    beside(path).or_else(|| beside(&path.canonicalize().ok()?))
}

impl Macros {
    /// Takes in the macros that `file` defines, and says whether there were any.
    pub fn add(&mut self, file: &Arc<RuleFile>) -> bool {
        if !file.text.starts_with("definition") && !file.text.contains("\ndefinition") {
            return false;
        }
        let mut added = false;
        let roots = yaml::documents(&file.text).into_iter().filter_map(|span| yaml::parse(&file.text, &span).ok()?);
        for root in roots.filter(|root| !query::is_sigma(root)) {
            if let (Some(name), Ok(definition)) = (root.string("name"), Text::under(&root, "definition", file)) {
                let arguments = root.strings("arguments");
                self.0.insert((name, arguments.len()), Arc::new(Macro { arguments, definition }));
                added = true;
            }
        }
        added
    }

    /// Expands every known macro in `search`. `filter` is the name of the rule's own filter macro.
    pub fn expand(&self, search: &Text, filter: &str) -> Result<Expansion, &'static str> {
        let mut budget = MAX_BYTES;
        let mut replacements = self.replacements(&search.value, 0, &mut budget)?;
        crate::budget::spend((MAX_BYTES - budget) * 20).map_err(|_| "the file's macros expand too far")?;
        let mut own = None;
        if let Some((call, _)) = calls(&search.value).pop() {
            let name = search.value[call.clone()].trim_matches('`').trim();
            let is_expanded = replacements.last().is_some_and(|(span, _)| *span == call);
            if !is_expanded && name.ends_with("_filter") && search.value[..call.start].trim_end().ends_with('|') {
                // What the build defines when there is no file.
                replacements.push((call, "search *".into()));
            } else if let Some(found) = self.0.get(&(name.to_owned(), 0)).filter(|_| name == filter)
                && let Some(((_, last), earlier)) = replacements.split_last_mut()
            {
                let definition = &found.definition;
                let text = definition.replaced(&self.replacements(&definition.value, 1, &mut budget)?);
                last.clone_from(&text.value);
                let start = earlier.iter().fold(call.start, |start, (span, with)| start + with.len() - span.len());
                own = Some((start, text));
            }
        }
        Ok((search.replaced(&replacements), own))
    }

    /// What each call in `text` of a known macro stands for.
    fn replacements(&self, text: &str, depth: usize, budget: &mut usize) -> Result<Vec<(Span, String)>, &'static str> {
        let mut replacements = Vec::new();
        for (span, (name, values)) in calls(text) {
            let (arguments, mut body) = match (self.0.get(&(name.clone(), values.len())), &*name, values.len()) {
                (Some(found), ..) => (found.arguments.clone(), found.definition.value.trim().to_owned()),
                // Nearly every detection calls these two, and the first comes with an add-on, not as a file.
                (None, "drop_dm_object_name", 1) => (vec!["object".into()], r#"rename "$object$.*" as *"#.into()),
                (None, "security_content_ctime", 1) => {
                    (vec!["field".into()], r#"convert timeformat="%Y-%m-%dT%H:%M:%S" ctime($field$)"#.into())
                }
                _ => continue,
            };
            let mut spend = |bytes: usize| budget.checked_sub(bytes).map(|left| *budget = left).ok_or(RUNAWAY);
            spend(if depth < MAX_DEPTH { body.len() * (1 + values.len()) } else { usize::MAX })?;
            for (position, value) in arguments.iter().zip(&values) {
                let named = value.split_once('=').filter(|(name, _)| arguments.iter().any(|known| known == name));
                let (argument, value) = named.unwrap_or((position, value));
                let value = value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value);
                let token = format!("${argument}$");
                spend(body.matches(&token).count() * value.len())?;
                body = body.replace(&token, value);
            }
            for (span, with) in self.replacements(&body, depth + 1, budget)?.into_iter().rev() {
                body.replace_range(span, &with);
            }
            // Never empty, so that the call keeps its place in the text.
            replacements.push((span, if body.is_empty() { " ".into() } else { body }));
        }
        Ok(replacements)
    }
}

/// The macro calls outside strings and comments, each with its name and arguments.
fn calls(text: &str) -> Vec<(Span, (String, Vec<String>))> {
    let (mut calls, mut rest) = (Vec::new(), text.trim_ascii_start());
    while let Some((kind, length)) = scan(rest).filter(|_| !rest.is_empty()) {
        if kind == Kind::Macro
            && let Ok((tokens, _)) = tokens::nest(&rest[1..length - 1], scan)
            && let [name, arguments @ ..] = &tokens[..]
            && arguments.len() <= 1
        {
            let values = arguments.iter().flat_map(|group| group.inner.split(|token: &Token| token.is(",")));
            let start = text.len() - rest.len();
            calls.push((start..start + length, (name.text.to_owned(), values.map(tokens::spelled).collect())));
        }
        rest = rest[length..].trim_ascii_start();
    }
    calls
}
