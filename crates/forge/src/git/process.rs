//! Starting git and hearing from it.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use super::{Error, Result};

/// Git in `folder`, which is absolute.
pub(super) fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.arg("-C").arg(folder).arg("--literal-pathspecs").env("LC_ALL", "C");
    // Inside a git hook these name the hook's repository, whatever the folder.
    for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(inherited);
    }
    command
}

/// The output of a command that must succeed.
pub(super) fn run(command: &mut Command) -> Result<String> {
    ask(command)?.ok_or_else(|| Error::Git("it gave no reason".into()))
}

/// The output of a command that says "no" by a silent exit status of 1.
pub(super) fn ask(command: &mut Command) -> Result<Option<String>> {
    let output = command.output()?;
    match output.status.code() {
        Some(0) => Ok(Some(String::from_utf8_lossy(&output.stdout).into_owned())),
        Some(1) if output.stderr.is_empty() => Ok(None),
        _ => Err(failure(&output.stderr)),
    }
}

fn failure(stderr: &[u8]) -> Error {
    Error::Git(String::from_utf8_lossy(stderr).trim().to_owned())
}

/// A git process whose output is read as it comes. Dropping it ends the process.
pub(super) struct Stream {
    pub child: Child,
    pub output: BufReader<ChildStdout>,
    /// A file, since an unread pipe could fill up and stall git.
    stderr: File,
}

impl Stream {
    pub fn start(command: &mut Command, input: impl Into<Stdio>) -> Result<Self> {
        let stderr = tempfile::tempfile()?;
        let mut child = command.stdin(input).stdout(Stdio::piped()).stderr(stderr.try_clone()?).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("the output is piped"));
        Ok(Self { child, output, stderr })
    }

    /// The text up to `delimiter`, or `None` once git has ended well.
    pub fn next(&mut self, delimiter: u8) -> Result<Option<String>> {
        let mut bytes = Vec::new();
        self.output.read_until(delimiter, &mut bytes)?;
        if bytes.pop() == Some(delimiter) {
            return Ok(Some(String::from_utf8_lossy(&bytes).into_owned()));
        }
        if self.child.wait()?.success() {
            return Ok(None);
        }
        let mut said = Vec::new();
        self.stderr.rewind()?;
        self.stderr.read_to_end(&mut said)?;
        Err(failure(&said))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // These fail only if the process has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
