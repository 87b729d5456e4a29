mod evidence;
mod explain;
mod init;
mod inputs;
mod lint;
mod noisy;
mod repository;
mod scan;
mod test;
mod tune;

use anyhow::Result;
use clap::Subcommand;

use crate::settings::Settings;

#[derive(Subcommand)]
pub enum Command {
    Scan(scan::Scan),
    Explain(explain::Explain),
    Noisy(noisy::Noisy),
    Tune(tune::Tune),
    Test(test::Test),
    Lint(lint::Lint),
    Init(init::Init),
}

pub enum Outcome {
    Done,
    /// The command found something to fix, or some input was unreadable.
    Findings,
}

impl Outcome {
    fn findings_if(found: bool) -> Outcome {
        if found { Outcome::Findings } else { Outcome::Done }
    }
}

impl Command {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        match self {
            Command::Scan(command) => command.run(settings),
            Command::Explain(command) => command.run(settings),
            Command::Noisy(command) => command.run(settings),
            Command::Tune(command) => command.run(settings),
            Command::Test(command) => command.run(settings),
            Command::Lint(command) => command.run(settings),
            Command::Init(command) => command.run(),
        }
    }
}
