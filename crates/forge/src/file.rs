//! A file that a proposal creates or replaces.

/// The whole new content of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// From the repository's root, with forward slashes.
    pub path: String,
    /// Every byte of the file.
    pub content: Vec<u8>,
}

impl File {
    /// Whether the path means the same place inside the repository on every system.
    pub(crate) fn has_plain_path(&self) -> bool {
        self.path.split('/').all(|part| !matches!(part, "" | "." | ".."))
            && !self.path.contains(|c: char| c.is_control() || matches!(c, '\\' | ':'))
    }
}
