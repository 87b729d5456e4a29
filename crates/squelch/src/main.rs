//! The command line. Each command reads its arguments, calls a library and shows the result.

mod commands;
mod console;
mod settings;
mod table;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use commands::{Command, Outcome};
use settings::Settings;

// Loading rules makes many small allocations on several threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Quiet an alert queue without losing the attacks.
///
/// Exit codes: 0 done; 1 findings, or some input was unreadable; 2 could not run.
#[derive(Parser)]
#[command(name = "squelch", version)]
struct Arguments {
    /// The settings file [default: squelch.toml, if there is one here]
    #[arg(long, global = true, value_name = "FILE", env = "SQUELCH_CONFIG")]
    config: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Arguments { config, command } = Arguments::parse();
    // A limit on the size of files is then an error like a full disk, and does not kill the process.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(
        signal_hook::consts::SIGXFSZ,
        std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false)),
    );
    match Settings::load(config.as_deref()).and_then(|settings| command.run(settings)) {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::from(1),
        // Whoever read the output, such as `head`, has what it wants.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            format!("{error:#}").trim_end().lines().enumerate().for_each(|(index, line)| match index {
                0 => console::error(line),
                _ => console::say(line),
            });
            ExitCode::from(2)
        }
    }
}
