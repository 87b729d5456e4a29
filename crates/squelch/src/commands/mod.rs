mod data;
mod explain;
mod export;
mod import;
mod inputs;
mod scan;
mod serve;
mod token;
mod triage;

use anyhow::Result;
use clap::Subcommand;

use crate::settings::Settings;

#[derive(Subcommand)]
pub enum Command {
    Scan(scan::Scan),
    Explain(explain::Explain),
    Serve(serve::Serve),
    Import(import::Import),
    Export(export::Export),
    Token(token::Token),
    Triage(triage::Triage),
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
            Command::Serve(command) => command.run(settings),
            Command::Import(command) => command.run(settings),
            Command::Export(command) => command.run(settings),
            Command::Token(command) => command.run(settings),
            Command::Triage(command) => command.run(settings),
        }
    }
}
