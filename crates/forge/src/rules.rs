//! The rules that a change starts from: in the work tree, or as the main branch has them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use squelch_rules::{Context, RuleFile, RuleSet};

use crate::{Checkout, git};

/// A folder's rules, and the files beside them.
pub struct Rules {
    /// The rules that loaded.
    pub set: RuleSet,
    /// Absent when the rules are those of the work tree.
    committed: Option<BTreeMap<PathBuf, Arc<RuleFile>>>,
}

impl Rules {
    /// The rules as they are on disk.
    pub fn in_work_tree(folder: &Path, context: &Context) -> io::Result<Rules> {
        Ok(Rules { set: RuleSet::load(&[folder.to_owned()], context)?, committed: None })
    }

    /// The rules at the checkout's commit, with the files of `instead`, named from the repository's root, put in.
    pub fn on_main(checkout: &Checkout, instead: &[(String, String)], context: &Context) -> Result<Rules, git::Error> {
        let mut files = checkout.files()?;
        for (path, text) in instead.iter().filter_map(|(path, text)| Some((checkout.path_in_work_tree(path)?, text))) {
            files.insert(path.clone(), RuleFile::new(path, text.as_str()));
        }
        Ok(Rules { set: checkout.rules(&files, context), committed: Some(files) })
    }

    /// Another file from where the rules came from.
    pub fn file(&self, path: &Path) -> Option<Arc<RuleFile>> {
        match &self.committed {
            Some(files) => files.get(path).cloned(),
            None => RuleFile::read(path).ok(),
        }
    }

    /// The rules that `name` is the id, or the exact name or title, of.
    pub fn exactly(&self, name: &str) -> Vec<usize> {
        let is_exact = |&rule: &usize| {
            let rule = &self.set.rules[rule];
            rule.id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(name))
                || rule.name.as_deref() == Some(name)
                || rule.title == name
        };
        self.set.find(name).iter().copied().filter(is_exact).collect()
    }
}
