//! One run of the validator's command, within limits.

use std::{
    env, fs, io,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::ValidatorSettings;

const MAX_OUTPUT_BYTES: u64 = 8 << 20;
const INHERITED: [&str; 8] = ["PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "PATHEXT", "SYSTEMROOT"];
/// Kept apart, so that lines from the two cannot interleave differently from run to run.
const STREAMS: [&str; 2] = ["stdout", "stderr"];

/// A finished run.
#[derive(Debug)]
pub(super) struct Report {
    pub exit_code: i32,
    /// Standard output, then standard error, with paths relative to the repository.
    pub output: String,
}

/// Completes a sentence that starts with the command.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("names no program")]
    Empty,
    #[error("could not run: {0}")]
    Io(#[from] io::Error),
    #[error("timed out after {0} s")]
    TimedOut(u64),
    #[error("wrote more than {} MiB", MAX_OUTPUT_BYTES >> 20)]
    TooMuchOutput,
    #[error("did not finish its work ({0}): {1}")]
    Aborted(ExitStatus, String),
}

/// A temporary folder for the export, the command's home and its output.
pub(super) struct Scratch {
    /// Without links, which is how the command will print it.
    root: PathBuf,
    _cleanup: TempDir,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        // Linters tend to skip hidden folders, and the default name starts with a dot.
        let folder = TempDir::with_prefix("squelch-")?;
        let scratch = Self { root: folder.path().canonicalize()?, _cleanup: folder };
        fs::create_dir(scratch.tree())?;
        fs::create_dir(scratch.home())?;
        Ok(scratch)
    }

    pub fn tree(&self) -> PathBuf {
        self.root.join("tree")
    }

    fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn run(&self, settings: &ValidatorSettings) -> Result<Report, Failure> {
        let mut child = self.spawn(&settings.command)?;
        let status = self.watch(&mut child, settings.timeout_seconds).inspect_err(|_| stop(&mut child))?;
        let mut output = String::new();
        for stream in STREAMS {
            output += &String::from_utf8_lossy(&fs::read(self.root.join(stream))?);
            output.push('\n');
        }
        let output = output
            .replace(&*self.tree().join("").to_string_lossy(), "")
            .replace(&*self.root.to_string_lossy(), "$TMPDIR");
        match status.code() {
            // From 126 up, a shell is saying that a program was missing or killed.
            Some(exit_code @ 0..126) => Ok(Report { exit_code, output }),
            _ => Err(Failure::Aborted(status, output.trim().lines().last().unwrap_or("no output").to_owned())),
        }
    }

    fn spawn(&self, argv: &[String]) -> Result<Child, Failure> {
        let (program, arguments) = argv.split_first().ok_or(Failure::Empty)?;
        // Systems disagree on which folder a relative program is looked for in.
        let mut command = Command::new(if program.contains('/') { self.tree().join(program) } else { program.into() });
        let [stdout, stderr] = STREAMS.map(|stream| fs::File::create(self.root.join(stream)));
        command.args(arguments).current_dir(self.tree()).stdin(Stdio::null()).stdout(stdout?).stderr(stderr?);
        command.env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("HOME", self.home()).env("TMPDIR", self.home()).env("NO_COLOR", "1");
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Ok(command.spawn()?)
    }

    fn watch(&self, child: &mut Child, timeout_seconds: u64) -> Result<ExitStatus, Failure> {
        let started = Instant::now();
        loop {
            let status = child.try_wait()?;
            let sizes = STREAMS.iter().map(|stream| Ok(fs::metadata(self.root.join(stream))?.len()));
            if sizes.sum::<io::Result<u64>>()? > MAX_OUTPUT_BYTES {
                return Err(Failure::TooMuchOutput);
            }
            match status {
                Some(status) => return Ok(status),
                None if started.elapsed().as_secs() >= timeout_seconds => {
                    return Err(Failure::TimedOut(timeout_seconds));
                }
                None => thread::sleep(Duration::from_millis(5)),
            }
        }
    }
}

/// Ends the command and whatever it started. These calls fail only if it has ended already.
fn stop(child: &mut Child) {
    #[cfg(unix)]
    let _ = rustix::process::kill_process_group(rustix::process::Pid::from_child(child), rustix::process::Signal::KILL);
    let _ = child.kill();
    let _ = child.wait();
}
