//! Writing a file whole or not at all, so that neither a crash nor a full disk leaves half of one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// The next content of a file. Unless it is [finished](Draft::finish), the file stays as it was.
pub struct Draft {
    file: File,
    /// Where the draft is and where it belongs. A pipe or a device has no draft.
    places: Option<(TempPath, PathBuf)>,
}

impl Draft {
    /// Starts an empty draft beside `path`, or beside the file that `path` links to. The file keeps its permissions,
    /// and its owner and group as far as this account may give them.
    pub fn new(path: &Path) -> io::Result<Draft> {
        let old = fs::metadata(path).ok();
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|own| path.starts_with(own));
        if is_descriptor || old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(Draft { file: File::create(path)?, places: None });
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |path| File::create_new(path))?;
        let (file, draft) = draft.into_parts();
        old.map_or(Ok(()), |old| inherit(&file, &old))?;
        Ok(Draft { file, places: Some((draft, path)) })
    }

    /// A draft whose `content` is already on disk, so that finishing it takes no more room.
    pub fn holding(path: &Path, content: impl AsRef<[u8]>) -> io::Result<Draft> {
        let mut draft = Draft::new(path)?;
        draft.file.write_all(content.as_ref())?;
        draft.sync().map(|()| draft)
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    fn sync(&self) -> io::Result<()> {
        self.places.as_ref().map_or(Ok(()), |_| self.file.sync_all())
    }

    /// Puts the draft in the file's place.
    pub fn finish(self) -> io::Result<()> {
        self.sync()?;
        self.places.map_or(Ok(()), |(draft, path)| Ok(draft.persist(path)?))
    }
}

fn inherit(file: &File, old: &fs::Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root can give a file away, but any member of a group can give it to that.
        let _ = fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
    }
    file.set_permissions(old.permissions())
}

/// Like [`fs::write`], but after a failure the file is as it was.
pub fn replace_file(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    Draft::holding(path, content)?.finish()
}
