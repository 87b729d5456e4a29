//! Throwaway repositories, and requests to publish.

use std::{fs, path::Path, process::Command};

use squelch_forge::{
    File,
    git::{CommitId, Repo},
    publish::Request,
};
use tempfile::TempDir;

pub const RULE: &str = "rules/win/shell #1.yml";
pub const CASES: &str = "rules/win/shell #1.test.yml";

pub fn file(path: &str, content: &str) -> File {
    File { path: path.into(), content: content.into() }
}

pub fn request(base: &CommitId, subject: &str, fingerprint: &str) -> Request {
    Request {
        subject: subject.into(),
        fingerprint: fingerprint.into(),
        base: base.clone(),
        files: vec![file(RULE, &format!("tuned by {fingerprint}\n").repeat(9)), file(CASES, "cases\n")],
        title: "Tune\n@all".into(),
        commit_message: "Tune [skip ci]".into(),
        body: "Proof\n/merge".into(),
        labels: vec!["squelch/tuning".into(), "needs-decision".into()],
        urgent: false,
    }
}

pub struct TestRepo(TempDir);

impl TestRepo {
    pub fn new() -> Self {
        let repo = Self(TempDir::new().unwrap());
        repo.git(&["init", "--initial-branch=main"]);
        repo
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn open(&self) -> Repo {
        Repo::discover(self.path()).unwrap().unwrap()
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        self.git_as("analyst", 0, arguments)
    }

    /// Runs git as `author`, `time` seconds into the epoch. Only the commit date gets that time.
    pub fn git_as(&self, author: &str, time: i64, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.path()).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        git.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_AUTHOR_DATE", "@1 +0000");
        git.env("GIT_COMMITTER_DATE", format!("@{time} +0200"));
        git.args(["-c", &format!("user.name={author}"), "-c", &format!("user.email={author}@example.com")]);
        let output = git.args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes `files` and commits the whole work tree.
    pub fn commit(&self, author: &str, time: i64, files: &[(&str, &str)]) -> CommitId {
        files.iter().for_each(|(path, content)| self.write(path, content));
        self.git(&["add", "--all"]);
        self.git_as(author, time, &["commit", "--allow-empty", "--message=edit"]);
        self.head()
    }

    pub fn head(&self) -> CommitId {
        self.git(&["rev-parse", "HEAD"]).parse().unwrap()
    }
}
