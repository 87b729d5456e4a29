mod coverage;
mod doctor;
mod evidence;
mod explain;
mod inputs;
mod noisy;
mod render;
mod repository;
mod scan;
mod schema;
mod source;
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
    Coverage(coverage::CoverageCommand),
    Schema(schema::Schema),
    Render(render::Render),
    Doctor(doctor::Doctor),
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
            Command::Coverage(command) => command.run(settings),
            Command::Schema(command) => command.run(settings),
            Command::Render(command) => command.run(settings),
            Command::Doctor(command) => command.run(settings),
        }
    }
}
