//! Asks the repository's own validator whether an edit gives it anything new to report.
//!
//! Every run gets a fresh export of a commit and an environment without secrets. That is not a sandbox: the command
//! runs with the user's rights.

mod findings;
mod run;

use std::{fs, io, path::Path, sync::OnceLock};

use serde::Deserialize;

use self::run::Report;
use crate::{
    File,
    git::{CommitId, Repo},
};

/// The command that checks the repository.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ValidatorSettings {
    /// The program and its arguments, run in the repository's root without a shell.
    pub command: Vec<String>,
    /// The time for one run.
    #[serde(default = "default_timeout_seconds")]
    pub timeout_seconds: u64,
}

fn default_timeout_seconds() -> u64 {
    120
}

/// What the validator makes of an edit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Validation {
    /// It reports nothing that it did not report before.
    NothingNew {
        /// It fails with and without the edit, so it may have stopped before it reached the edited files.
        already_failing: bool,
    },
    /// The new lines of output, and the exit status if that is a new failure. Untrusted text.
    NewFindings(Vec<String>),
    /// It gave no answer, for this reason.
    Unknown(String),
}

/// Checks any number of edits against one commit.
#[derive(Debug)]
pub struct Validator {
    repo: Repo,
    commit: CommitId,
    settings: ValidatorSettings,
    baseline: OnceLock<Result<Report, String>>,
}

impl Validator {
    /// Runs nothing yet: the first check also runs the unedited commit, and later ones reuse that.
    pub fn new(repo: &Repo, commit: &CommitId, settings: &ValidatorSettings) -> Self {
        Self { repo: repo.clone(), commit: commit.clone(), settings: settings.clone(), baseline: OnceLock::new() }
    }

    /// Runs the command with `edits` laid over the commit.
    pub fn check(&self, edits: &[File]) -> Validation {
        let before = match self.baseline.get_or_init(|| self.report(&[])) {
            Ok(report) => report,
            Err(reason) => return Validation::Unknown(format!("without the edit, {reason}")),
        };
        match self.report(edits).map(|after| (findings::new_since(before, &after), after.exit_code)) {
            Ok((new, exit_code)) if new.is_empty() => Validation::NothingNew { already_failing: exit_code != 0 },
            Ok((new, _)) => Validation::NewFindings(new),
            Err(reason) => Validation::Unknown(reason),
        }
    }

    fn report(&self, edits: &[File]) -> Result<Report, String> {
        let scratch = run::Scratch::new().map_err(|error| format!("no temporary folder could be made: {error}"))?;
        self.repo.export(&self.commit, &scratch.tree()).map_err(|error| error.to_string())?;
        for edit in edits {
            lay_over(&scratch.tree(), edit).map_err(|error| format!("{:?} cannot be written: {error}", edit.path))?;
        }
        scratch.run(&self.settings).map_err(|error| format!("`{}` {error}", self.settings.command.join(" ")))
    }
}

fn lay_over(tree: &Path, edit: &File) -> io::Result<()> {
    let target = tree.join(&edit.path);
    // A committed link could lead anywhere, the user's work tree included.
    if !edit.has_plain_path() || target.ancestors().take_while(|part| *part != tree).any(Path::is_symlink) {
        return Err(io::Error::other("it is not a plain path inside the repository"));
    }
    fs::create_dir_all(target.parent().unwrap_or(tree))?;
    fs::write(target, &edit.content)
}
