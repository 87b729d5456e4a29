//! Input past the limits of `docs/limits.md`, given to the real program under a cap on its memory.

mod logs;
mod requests;
mod rules;

use std::io::Write;
use std::process::{Command, Output, Stdio};

use crate::folder::{Folder, Run};

const MEMORY: usize = 256 << 20;
const GIGABYTE: usize = 1 << 30;

/// An allocation past the cap fails, which aborts the program.
fn capped(folder: &Folder, arguments: &str, bytes: usize) -> Command {
    under(&format!("ulimit -d {}", bytes >> 10), folder, arguments)
}

fn under(limits: &str, folder: &Folder, arguments: &str) -> Command {
    let squelch = folder.command(arguments);
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().envs(squelch.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Threads' stacks count too.
    shell.env("RAYON_NUM_THREADS", "2").env("TOKIO_WORKER_THREADS", "2").current_dir(folder.path());
    shell.arg("-c").arg(format!(r#"{limits} && exec "$0" "$@""#));
    shell.arg(squelch.get_program()).args(squelch.get_args());
    shell
}

/// Pipes in `start`, then `filler` bytes with no line break, then `end`.
fn piped(folder: &Folder, arguments: &str, start: &str, filler: usize, end: &str) -> Run {
    let mut command = capped(folder, arguments, MEMORY);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut input, piece) = (child.stdin.take().unwrap(), vec![b'x'; 1 << 20]);
    let mut pieces =
        [start.as_bytes()].into_iter().chain(std::iter::repeat_n(&piece[..], filler >> 20)).chain([end.as_bytes()]);
    // The program may refuse the rest.
    let _ = pieces.try_for_each(|piece| input.write_all(piece));
    drop(input);
    ended(child.wait_with_output().unwrap())
}

fn ended(output: Output) -> Run {
    let [out, messages] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code().unwrap_or_else(|| panic!("it crashed: {messages}")), out, messages }
}

fn run(folder: &Folder, arguments: &str) -> Run {
    piped(folder, arguments, "", 0, "")
}

#[track_caller]
fn assert_refused(Run { code, out, messages }: &Run, cause: &str) {
    assert!(
        matches!(code, 1 | 2) && (out.contains(cause) || messages.contains(cause)),
        "{cause}: {code} {out}{messages}"
    );
}

#[test]
fn a_coding_agents_messages_have_a_limit() {
    let folder = crate::support::examples();
    assert_refused(&piped(&folder, "mcp --rules rules", "{\"a\":\"", GIGABYTE, ""), "the limit of 4 MB");
    assert_refused(&piped(&folder, "hook", "{\"a\":\"", GIGABYTE, ""), "the limit of 64 MB");
}
