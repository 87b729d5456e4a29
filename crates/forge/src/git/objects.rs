//! Any number of git objects through one `git cat-file --batch`.

use std::{
    io::{Read, Write},
    process::Stdio,
};

use jiff::Timestamp;

use super::{Error, Identity, Repo, Result, process::Stream};

pub(super) struct Objects(Stream);

pub(super) struct Commit {
    pub parents: Vec<String>,
    pub author: Identity,
    pub committed: Timestamp,
}

impl Objects {
    pub fn open(repo: &Repo) -> Result<Self> {
        Stream::start(repo.git().args(["cat-file", "--batch"]), Stdio::piped()).map(Self)
    }

    /// The object called `name`, which is an id or `COMMIT:PATH`.
    pub fn find(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        // A line break would make two questions of one.
        if name.contains('\n') {
            return Ok(None);
        }
        self.0.child.stdin.as_mut().expect("the input is piped").write_all(format!("{name}\n").as_bytes())?;
        // `ID TYPE SIZE`, or `NAME missing`.
        let header = self.0.next(b'\n')?.unwrap_or_default();
        let Some(size) = header.rsplit(' ').next().and_then(|size| size.parse::<usize>().ok()) else { return Ok(None) };
        let mut content = vec![0; size + 1];
        self.0.output.read_exact(&mut content)?;
        content.pop();
        Ok(Some(content))
    }

    pub fn content(&mut self, id: &str) -> Result<Vec<u8>> {
        self.find(id)?.ok_or_else(|| Error::Git(format!("object {id} is missing from this clone")))
    }

    /// `None` beyond the edge of a shallow clone.
    pub fn commit(&mut self, id: &str) -> Result<Option<Commit>> {
        let Some(content) = self.find(id)? else { return Ok(None) };
        let commit = parse_commit(&String::from_utf8_lossy(&content));
        commit.map(Some).ok_or_else(|| Error::Git(format!("commit {id} is malformed")))
    }
}

fn parse_commit(text: &str) -> Option<Commit> {
    let headers = |name: &'static str| {
        text.lines().take_while(|line| !line.is_empty()).filter_map(move |line| line.strip_prefix(name))
    };
    // Both read `NAME <EMAIL> SECONDS ZONE`.
    let (name, rest) = headers("author ").next()?.split_once('<')?;
    let seconds = headers("committer ").next()?.rsplit(' ').nth(1)?.parse().ok()?;
    Some(Commit {
        parents: headers("parent ").map(str::to_owned).collect(),
        author: Identity { name: name.trim().to_owned(), email: rest.split_once('>')?.0.to_owned() },
        committed: Timestamp::from_second(seconds).ok()?,
    })
}
