//! When each rule's logic last changed on the main branch.
//!
//! One walk down the first parents serves every file, and stops when each has its answer. Three git processes do the
//! work: one lists the commits, one streams their differences, one hands over file contents.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::{Seek, Write},
};

use jiff::Timestamp;

use super::{
    CommitId, Error, Identity, Repo, Result,
    objects::{Commit, Objects},
    process::{Stream, run},
};

/// A change to a file's logic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The commit on the main branch: the merge, if the change came through one.
    pub commit: CommitId,
    /// Who wrote the change, rather than who merged it.
    pub author: Identity,
    /// When it reached the main branch.
    pub time: Timestamp,
}

impl Repo {
    /// The newest real change to each of `paths` up to `tip`, following renames.
    ///
    /// These do not count: work by `bot_authors` (names or addresses, in any case), edits for which
    /// `same_logic(old, new)` holds, a file's first commit, and the oldest commit of a shallow clone. A path with no
    /// other change is absent from the result.
    pub fn last_real_changes(
        &self,
        tip: &CommitId,
        paths: impl IntoIterator<Item = impl AsRef<str>>,
        bot_authors: &[String],
        same_logic: impl Fn(&[u8], &[u8]) -> bool,
    ) -> Result<BTreeMap<String, Change>> {
        let listing = run(self.git().args(["rev-list", "--first-parent", tip.as_str(), "--"]))?;
        let mainline: Vec<&str> = listing.lines().collect();
        let mut edits = Edits::start(self, &mainline)?;
        let mut authors =
            Authors { objects: Objects::open(self)?, mainline: mainline.into_iter().collect(), bot_authors };
        // From a file's name at this point of the walk to its name at the tip.
        let mut pending: HashMap<String, String> =
            paths.into_iter().map(|path| (path.as_ref().to_owned(), path.as_ref().to_owned())).collect();
        let mut changes = BTreeMap::new();
        while !pending.is_empty()
            && let Some(edit) = edits.next()?
        {
            let Some(path) = pending.remove(&edit.new_path) else { continue };
            let Some((old, new)) = &edit.blobs else { continue };
            if old != new
                && !same_logic(&authors.objects.content(old)?, &authors.objects.content(new)?)
                && let Some(commit) = authors.objects.commit(&edit.commit)?
                && let Some(author) = authors.person_behind(&commit, &edit)?
            {
                changes.insert(path, Change { commit: edit.commit.parse()?, author, time: commit.committed });
            } else {
                pending.insert(edit.old_path, path);
            }
        }
        Ok(changes)
    }
}

/// What one commit did to one file.
struct Edit {
    commit: String,
    old_path: String,
    new_path: String,
    /// The ids before and after; `None` unless it is a regular file on both sides.
    blobs: Option<(String, String)>,
}

/// The edits of the main branch, newest first.
struct Edits {
    stream: Stream,
    commit: String,
}

impl Edits {
    fn start(repo: &Repo, mainline: &[&str]) -> Result<Self> {
        // Naming the first parent makes a merge show all that it brought in.
        let pairs: String = mainline.windows(2).flat_map(|pair| [pair[0], " ", pair[1], "\n"]).collect();
        let mut input = tempfile::tempfile()?;
        input.write_all(pairs.as_bytes())?;
        input.rewind()?;
        // No path filter: it would hide a rule's move from another folder.
        let arguments = ["diff-tree", "--stdin", "-r", "-z", "--raw", "--find-renames", "-l10000"];
        Ok(Self { stream: Stream::start(repo.git().args(arguments), input)?, commit: String::new() })
    }

    fn next(&mut self) -> Result<Option<Edit>> {
        while let Some(field) = self.stream.next(0)? {
            let [old_mode, new_mode, old, new, status] = field.split(' ').collect::<Vec<_>>()[..] else {
                self.commit = field;
                continue;
            };
            let mut path = || self.stream.next(0)?.ok_or_else(|| Error::Git("its list of changes ends early".into()));
            let old_path = path()?;
            let new_path = if status.starts_with('R') { path()? } else { old_path.clone() };
            let regular = old_mode.starts_with(":100") && new_mode.starts_with("100");
            let blobs = regular.then(|| (old.to_owned(), new.to_owned()));
            return Ok(Some(Edit { commit: self.commit.clone(), old_path, new_path, blobs }));
        }
        Ok(None)
    }
}

/// Tells people's work from that of bots.
struct Authors<'a> {
    objects: Objects,
    mainline: HashSet<&'a str>,
    bot_authors: &'a [String],
}

impl Authors<'_> {
    /// The person who made an edit, or `None` if only bots did.
    ///
    /// A merge's own author says little: people merge the work of bots, and merge queues that of people.
    fn person_behind(&mut self, commit: &Commit, edit: &Edit) -> Result<Option<Identity>> {
        let mut authors = Vec::new();
        for merged in commit.parents.iter().skip(1) {
            authors.extend(self.on_branch(merged.clone(), edit)?);
        }
        if authors.is_empty() {
            authors.push(commit.author.clone());
        }
        Ok(authors.into_iter().find(|author| {
            !self
                .bot_authors
                .iter()
                .any(|bot| [&author.name, &author.email].iter().any(|is| is.eq_ignore_ascii_case(bot)))
        }))
    }

    /// Who touched the file between `id` and the point where its branch left the main one, newest first.
    fn on_branch(&mut self, mut id: String, edit: &Edit) -> Result<Vec<Identity>> {
        let mut authors = Vec::new();
        let mut after = self.version(&id, edit)?;
        while !self.mainline.contains(id.as_str())
            && let Some(commit) = self.objects.commit(&id)?
            && let Some(parent) = commit.parents.into_iter().next()
        {
            let before = self.version(&parent, edit)?;
            if before != after {
                authors.push(commit.author);
            }
            (id, after) = (parent, before);
        }
        Ok(authors)
    }

    fn version(&mut self, commit: &str, edit: &Edit) -> Result<Option<Vec<u8>>> {
        match self.objects.find(&format!("{commit}:{}", edit.new_path))? {
            None => self.objects.find(&format!("{commit}:{}", edit.old_path)),
            found => Ok(found),
        }
    }
}
