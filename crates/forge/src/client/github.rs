//! GitHub's REST API.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Branch, Description, OwnRequest, Result,
    api::{Api, Target, segments},
    dialect::{Comment, Dialect, Stored, Write},
    pulls,
};
use crate::git::CommitId;

pub(super) struct GitHub(pub Api);

#[derive(Deserialize)]
struct Object {
    sha: String,
}

#[derive(Deserialize)]
struct Reference {
    object: Object,
}

#[derive(Deserialize)]
struct Commit {
    tree: Object,
}

impl GitHub {
    fn store(&self, write: &str, object: &Value) -> Result<String> {
        self.0.write_and_read(write, Target::Project, object).map(|Object { sha }| sha)
    }
}

impl Dialect for GitHub {
    fn read_file(&self, revision: &str, path: &str) -> Result<Option<Stored>> {
        pulls::read_file(&self.0, revision, path)
    }

    fn has_branch(&self, branch: &Branch) -> Result<bool> {
        self.0.exists(&segments(&format!("git/ref/heads/{branch}")))
    }

    fn create_branch(&self, branch: &Branch, from: &CommitId) -> Result<()> {
        let body = json!({"ref": format!("refs/heads/{branch}"), "sha": from.as_str()});
        self.0.write("POST git/refs", Target::Project, &body)
    }

    /// The contents API takes one file per commit, so this builds the commit from git objects.
    fn commit(&self, branch: &Branch, writes: &[Write<'_>], message: &str) -> Result<()> {
        let Reference { object: parent } = self.0.get(&segments(&format!("git/ref/heads/{branch}")), &[])?;
        let Commit { tree: old_tree } = self.0.get(&["git", "commits", &parent.sha], &[])?;
        let mut entries = Vec::new();
        for write in writes {
            let blob = self.store("POST git/blobs", &json!({"content": write.base64, "encoding": "base64"}))?;
            entries.push(json!({"path": write.path, "mode": "100644", "type": "blob", "sha": blob}));
        }
        let tree = self.store("POST git/trees", &json!({"base_tree": old_tree.sha, "tree": entries}))?;
        let commit =
            self.store("POST git/commits", &json!({"message": message, "tree": tree, "parents": [parent.sha]}))?;
        self.0.write("PATCH git/refs/heads/{}", Target::Branch(branch), &json!({"sha": commit, "force": false}))
    }

    fn open(&self, branch: &Branch, base: &str, words: Description<'_>) -> Result<Option<OwnRequest>> {
        pulls::open(&self.0, branch, base, words)
    }

    fn label(&self, number: u64, labels: &[String]) -> Result<()> {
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
