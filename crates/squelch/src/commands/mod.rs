mod backup;
mod closures;
mod coverage;
mod data;
mod doctor;
mod draft;
mod evidence;
mod evolve;
mod explain;
mod export;
mod hook;
mod import;
mod improve;
mod init;
mod inputs;
mod invite;
mod lab;
mod lint;
mod manual;
mod mcp;
mod noisy;
mod publish;
mod render;
mod replay;
mod repository;
mod scan;
mod schema;
mod serve;
mod source;
mod test;
mod token;
mod traffic;
mod triage;
mod tune;
mod tunes;
mod watch;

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
    Backup(backup::Backup),
    Restore(backup::Restore),
    Token(token::Token),
    Invite(invite::Invite),
    Triage(triage::Triage),
    Evolve(evolve::Evolve),
    Replay(replay::Replay),
    Closures(closures::Closures),
    Noisy(noisy::Noisy),
    Tune(tune::Tune),
    Tunes(tunes::Tunes),
    Improve(improve::Improve),
    Draft(draft::Draft),
    Test(test::Test),
    Watch(watch::Watch),
    Lab(lab::LabCommand),
    Coverage(coverage::CoverageCommand),
    Schema(schema::Schema),
    Render(render::Render),
    Traffic(traffic::Traffic),
    Doctor(doctor::Doctor),
    Lint(lint::Lint),
    Mcp(mcp::Mcp),
    Hook(hook::Hook),
    Init(init::Init),
    Completions(manual::Completions),
    Man(manual::Man),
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
            Command::Backup(command) => command.run(settings),
            Command::Restore(command) => command.run(settings),
            Command::Token(command) => command.run(settings),
            Command::Invite(command) => command.run(settings),
            Command::Triage(command) => command.run(settings),
            Command::Evolve(command) => command.run(settings),
            Command::Replay(command) => command.run(settings),
            Command::Closures(command) => command.run(settings),
            Command::Noisy(command) => command.run(settings),
            Command::Tune(command) => command.run(settings),
            Command::Tunes(command) => command.run(settings),
            Command::Improve(command) => command.run(settings),
            Command::Draft(command) => command.run(settings),
            Command::Test(command) => command.run(settings),
            Command::Watch(command) => command.run(settings),
            Command::Lab(command) => command.run(settings),
            Command::Coverage(command) => command.run(settings),
            Command::Schema(command) => command.run(settings),
            Command::Render(command) => command.run(settings),
            Command::Traffic(command) => command.run(settings),
            Command::Doctor(command) => command.run(settings),
            Command::Lint(command) => command.run(settings),
            Command::Mcp(command) => command.run(settings),
            Command::Hook(command) => command.run(settings),
            Command::Init(command) => command.run(),
            Command::Completions(command) => command.run(),
            Command::Man(command) => command.run(),
        }
    }
}
