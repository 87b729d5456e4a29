//! A rules folder as the main branch has it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use squelch_records::{Count, GateKind, GateStatus, shorten};
use squelch_rules::{Context, RuleFile, RuleSet, is_rule_file};
use squelch_tune::{FileEdit, Report, Request};

use crate::File;
use crate::git::{Change, Error, MainBranch, Repo};
use crate::validator::{Validation, Validator, ValidatorSettings};

/// Files keep the paths that they have in the work tree, as the user named the folder.
#[derive(Debug)]
pub struct Checkout {
    /// The repository around the folder.
    pub repo: Repo,
    /// The branch that is read.
    pub main: MainBranch,
    /// The folder's path from the repository's root.
    pub folder: String,
    named: PathBuf,
}

impl Checkout {
    /// `None` if `folder` is in no repository, or the repository has no main branch to guess.
    pub fn open(folder: &Path, branch: Option<&str>) -> Result<Option<Self>, Error> {
        let Some(repo) = Repo::discover(folder)? else { return Ok(None) };
        let found = repo.main_branch(branch)?.zip(repo.relative_path(folder)?);
        Ok(found.map(|(main, relative)| Self { repo, main, folder: relative, named: folder.to_owned() }))
    }

    /// Every file in the folder.
    pub fn files(&self) -> Result<BTreeMap<PathBuf, Arc<RuleFile>>, Error> {
        let in_work_tree = |(path, bytes): (String, Vec<u8>)| {
            let inside = path[self.folder.len()..].trim_start_matches('/');
            let path = if inside.is_empty() { self.named.clone() } else { self.named.join(inside) };
            (path.clone(), RuleFile::new(path, bytes))
        };
        Ok(self.repo.read_folder(&self.main.commit, &self.folder)?.into_iter().map(in_work_tree).collect())
    }

    /// The rules among `files`.
    pub fn rules(&self, files: &BTreeMap<PathBuf, Arc<RuleFile>>, context: &Context) -> RuleSet {
        let is_rule = |file: &&Arc<RuleFile>| {
            file.path == self.named || file.path.strip_prefix(&self.named).is_ok_and(is_rule_file)
        };
        RuleSet::parse(&Vec::from_iter(files.values().filter(is_rule).cloned()), context)
    }

    /// The path from the repository's root of a file in the folder.
    fn path_in_repo(&self, path: &Path) -> String {
        let inside = path.strip_prefix(&self.named).unwrap_or(path).iter().map(|name| name.to_string_lossy());
        let parts: Vec<_> =
            [self.folder.as_str().into()].into_iter().chain(inside).filter(|part| !part.is_empty()).collect();
        parts.join("/")
    }

    /// `edits` as files to commit.
    pub fn to_commit<'a>(&self, edits: impl IntoIterator<Item = &'a FileEdit>) -> Vec<File> {
        edits
            .into_iter()
            .map(|edit| File { path: self.path_in_repo(&edit.after.path), content: edit.after.bytes.clone() })
            .collect()
    }

    /// For each of `rules`, the last change to the logic of its file, if there has been one since the first commit.
    pub fn last_real_changes(
        &self,
        set: &RuleSet,
        rules: &[usize],
        bot_authors: &[String],
    ) -> Result<Vec<Option<Change>>, Error> {
        let logic = |bytes: &[u8]| {
            Vec::from_iter(
                RuleSet::parse_alone(&RuleFile::new("", bytes), &set.context).iter().map(|rule| rule.logic()),
            )
        };
        let paths: Vec<_> = rules.iter().map(|&rule| self.path_in_repo(&set.rules[rule].file.path)).collect();
        let changes =
            self.repo.last_real_changes(&self.main.commit, &paths, bot_authors, |old, new| logic(old) == logic(new))?;
        Ok(paths.iter().map(|path| changes.get(path).cloned()).collect())
    }

    /// Adds the validator's gate to the reports behind each request. Without a checkout, that gate is unknown.
    pub fn validate(
        checkout: Option<&Self>,
        settings: &ValidatorSettings,
        requests: &[Request],
        reports: &mut [Report],
    ) {
        let validator =
            checkout.map(|checkout| (checkout, Validator::new(&checkout.repo, &checkout.main.commit, settings)));
        for request in requests {
            let files = request.edits.iter().chain(&request.cases);
            let (status, detail) =
                match validator.as_ref().map(|(checkout, validator)| validator.check(&checkout.to_commit(files))) {
                    None => (
                        GateStatus::Unknown,
                        "a validator is set, and the rules are in no git repository to run it in".into(),
                    ),
                    Some(Validation::Unknown(why)) => (GateStatus::Unknown, why),
                    Some(Validation::NothingNew { already_failing: false }) => {
                        (GateStatus::Passed, "it reports nothing new".into())
                    }
                    Some(Validation::NothingNew { .. }) => {
                        (GateStatus::Passed, "it reports nothing new, but fails without this edit too".into())
                    }
                    Some(Validation::NewFindings(lines)) => (
                        GateStatus::Failed,
                        format!("it reports {}: {}", Count(lines.len(), "new line"), shorten(&lines.join("; "), 500)),
                    ),
                };
            for &report in &request.reports {
                reports[report].amend(|proposal| proposal.proof.gate(GateKind::Validator, status, &detail));
            }
        }
    }
}
