//! A change to one file, and its diff.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use squelch_rules::RuleFile;

/// A file as it is, if it exists, and as it should be.
#[derive(Clone, Debug)]
pub struct FileEdit {
    pub before: Option<Arc<RuleFile>>,
    pub after: Arc<RuleFile>,
}

impl FileEdit {
    pub fn diff(&self) -> String {
        let (path, old) = (self.after.path.to_string_lossy(), self.before.as_ref().map_or("", |file| &file.text));
        unified([old.into(), self.after.text.as_str().into()], self.before.is_none(), [&path, &path])
    }

    /// The diff as `git apply` takes it, for a file at `path`.
    pub fn patch(&self, path: &str) -> String {
        // Git compares bytes, and the text has lost any byte order mark.
        let [old, new] = [self.before.as_ref(), Some(&self.after)].map(|file| file.map_or(&[][..], |file| &file.bytes));
        let is_new = self.before.is_none();
        unified([old, new].map(String::from_utf8_lossy), is_new, [&format!("a/{path}\t"), &format!("b/{path}\t")])
    }
}

fn unified([old, new]: [Cow<str>; 2], is_new: bool, [from, to]: [&str; 2]) -> String {
    let diff = similar::TextDiff::from_lines(&*old, &*new);
    diff.unified_diff().header(if is_new { "/dev/null" } else { from }, to).to_string()
}

impl Serialize for FileEdit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({"file": self.after.path.to_string_lossy(), "diff": self.diff()}).serialize(serializer)
    }
}

/// Adds those of `lines` that the file lacks.
pub(crate) fn appended(before: Option<Arc<RuleFile>>, path: PathBuf, lines: Vec<String>) -> FileEdit {
    let old = before.clone().unwrap_or_else(|| RuleFile::new(path, ""));
    let line_break = old.line_break(0);
    let fresh = indexmap::IndexSet::<String>::from_iter(lines)
        .into_iter()
        .filter(|line| !old.text.lines().any(|known| known == line));
    let mut text: String = fresh.map(|line| line + line_break).collect();
    if !(old.text.is_empty() || old.text.ends_with('\n')) {
        text.insert_str(0, line_break);
    }
    FileEdit { after: old.edited(&[squelch_rules::Splice::insert(old.text.len(), text)]), before }
}
