//! Files that are read whole: rules, settings, prompts and the like.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Refuses a file that is over [`MAX_FILE_BYTES`], having read no more than that.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(&bytes).map(|()| bytes)
}

pub fn check_size(bytes: &[u8]) -> io::Result<()> {
    let why = || format!("the file is larger than the limit of {} MB", MAX_FILE_BYTES >> 20);
    if bytes.len() > MAX_FILE_BYTES { Err(io::Error::new(io::ErrorKind::FileTooLarge, why())) } else { Ok(()) }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    read_file(path).map(|bytes| decode(&bytes))
}

/// UTF-8, or UTF-16 with a byte order mark. A lone CR is given as the LF that it stands for, which moves no offset.
pub fn decode(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if !text.contains('\r') {
        return text.into_owned();
    }
    Vec::from_iter(text.split("\r\n").map(|stretch| stretch.replace('\r', "\n"))).join("\r\n")
}
