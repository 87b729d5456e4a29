//! Gitea's API v1.

use serde_json::json;

use super::{
    Branch, Description, OwnRequest, Result,
    api::{Api, Target, segments},
    dialect::{Comment, Dialect, Stored, Write},
    pulls,
};
use crate::git::CommitId;

pub(super) struct Gitea(pub Api);

impl Dialect for Gitea {
    fn read_file(&self, revision: &str, path: &str) -> Result<Option<Stored>> {
        pulls::read_file(&self.0, revision, path)
    }

    fn has_branch(&self, branch: &Branch) -> Result<bool> {
        self.0.exists(&segments(&format!("branches/{branch}")))
    }

    fn create_branch(&self, branch: &Branch, from: &CommitId) -> Result<()> {
        let body = json!({"new_branch_name": branch.as_str(), "old_ref_name": from.as_str()});
        self.0.write("POST branches", Target::Project, &body)
    }

    fn commit(&self, branch: &Branch, writes: &[Write<'_>], message: &str) -> Result<()> {
        let files = writes.iter().map(|write| match &write.replaces {
            Some(old) => json!({"operation": "update", "path": write.path, "content": write.base64, "sha": old.blob}),
            None => json!({"operation": "create", "path": write.path, "content": write.base64}),
        });
        let body = json!({"branch": branch.as_str(), "message": message, "files": Vec::from_iter(files)});
        self.0.write("POST contents", Target::Project, &body)
    }

    fn open(&self, branch: &Branch, base: &str, words: Description<'_>) -> Result<Option<OwnRequest>> {
        pulls::open(&self.0, branch, base, words)
    }

    /// Gitea silently drops a label that it does not know, where the others create it.
    fn label(&self, number: u64, labels: &[String]) -> Result<()> {
        for name in labels {
            if !self.0.exists(&["labels", name])? {
                self.0.write("POST labels", Target::Project, &json!({"name": name, "color": "#6e7781"}))?;
            }
        }
        pulls::label(&self.0, number, labels)
    }

    fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        pulls::comments(&self.0, number)
    }

    fn comment(&self, number: u64, body: &str) -> Result<()> {
        pulls::comment(&self.0, number, body)
    }

    fn requests(&self) -> Result<Vec<OwnRequest>> {
        pulls::requests(&self.0)
    }
}
