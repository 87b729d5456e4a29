mod show;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use jiff::civil::Time;
use serde_json::json;
use squelch_lab::{Error, Lab, Test, check, junit};
use squelch_records::{Count, LabRun};
use squelch_rules::{Level, RuleSet};

use super::Outcome;
use super::data::Data;
use super::inputs::load_rules;
use crate::console::{self, Format};
use crate::settings::Settings;

/// Run harmless attack tests on lab hosts, and follow them to the detection
#[derive(Args)]
pub struct LabCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    data: Data,

    /// The rule files or folders that tests name under `detections`
    #[arg(long, short, global = true, value_name = "PATH")]
    rules: Vec<PathBuf>,

    /// A host under [lab.hosts] in the settings [default: the first that suits the test; all for the catalogue]
    #[arg(long, global = true, value_name = "NAME")]
    host: Option<String>,

    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Validate tests, and contact nothing
    Check {
        /// TTPForge files, or folders of them
        #[arg(required = true, value_name = "FILE")]
        paths: Vec<PathBuf>,
        /// Leave out the warnings
        #[arg(long)]
        errors_only: bool,
    },
    /// Run a test and its cleanup
    Run(Launch),
    /// Run a test, wait for its events, and see that its rules fire
    Verify {
        #[command(flatten)]
        launch: Launch,
        /// Do not keep a passing run's events as must-fire cases
        #[arg(long)]
        no_cases: bool,
    },
    /// Run a test, and report which log sources saw it and which stayed silent
    Observe {
        #[command(flatten)]
        launch: Launch,
        #[command(flatten)]
        forwards: write::Forwards,
    },
    /// Have a model write a test, run it, repair it and review it
    Write(write::Request),
    /// Read a model's test, and approve or reject it
    Approve {
        /// The proposal's number
        id: i64,
    },
    /// Take back the approval of a model's test
    Retire {
        /// The proposal's number
        id: i64,
    },
    /// Run and verify every test on every host that suits it
    Catalogue {
        /// TTPForge files, or folders of them; approved tests by models are added
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Write the results as JUnit XML
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
        /// Keep running, and start a round at these times of day in UTC, such as 02:00
        #[arg(long, value_name = "TIME", value_delimiter = ',')]
        at: Vec<Time>,
        /// Do not keep passing runs' events as must-fire cases
        #[arg(long)]
        no_cases: bool,
    },
}

#[derive(Args)]
struct Launch {
    /// A TTPForge file
    #[arg(required_unless_present = "run")]
    file: Option<PathBuf>,

    /// A value for one of the test's arguments
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = pair)]
    arguments: Vec<(String, String)>,

    /// Treat the test as a model's, whatever its `authors` say
    #[arg(long)]
    from_model: bool,

    /// Take up this stored run in place of a new one
    #[arg(long, value_name = "ID", conflicts_with_all = ["file", "arguments"])]
    run: Option<i64>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

impl LabCommand {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        // Its pipelines may fill the rules' placeholders.
        if let Some(siem) = settings.lab.siem.as_ref().and_then(|name| settings.siem.get(name)) {
            settings.use_pipelines(&siem.pipelines.clone())?;
        }
        let settings = &settings;
        let (lab, launch) = match &self.action {
            Action::Check { paths, errors_only } => return self.check(paths, *errors_only, settings),
            Action::Catalogue { paths, junit, at, no_cases } => {
                return self.catalogue(paths, junit.as_deref(), at, *no_cases, settings);
            }
            Action::Write(request) => return self.write(request, settings),
            Action::Retire { id } => {
                settings.lab(self.data.open(settings)?, Arc::default())?.retire(*id, &write::person())?;
                return Ok(Outcome::Done);
            }
            Action::Approve { id } => return write::approve(&self.data.open(settings)?, *id),
            Action::Observe { launch, forwards } => {
                (forwards.check(settings).and_then(|()| self.lab(settings))?, launch)
            }
            Action::Run(launch) | Action::Verify { launch, .. } => (self.lab(settings)?, launch),
        };
        let mut run = self.launch(&lab, launch)?;
        match &self.action {
            Action::Verify { no_cases, .. } => {
                lab.verify(std::slice::from_mut(&mut run))?;
                save_cases(&lab, &run, *no_cases, settings)?;
            }
            Action::Observe { forwards, .. } => {
                run = lab.observe(&run)?;
                if let Some(drafted) = forwards.draft(&lab, &run, &run.test, settings, self.format) {
                    return drafted;
                }
            }
            _ => {}
        }
        self.format.emit(&facts(&run), |out| show::run(out, &run))?;
        Ok(Outcome::findings_if(!run.failures().is_empty()))
    }

    fn rules(&self, settings: &Settings) -> Result<Option<RuleSet>> {
        (!self.rules.is_empty()).then(|| load_rules(&self.rules, settings)).transpose()
    }

    /// From here on, Ctrl-C leaves time for the cleanup.
    fn lab(&self, settings: &Settings) -> Result<Lab> {
        use signal_hook::consts;
        let lab =
            settings.lab(self.data.open_or_create(settings)?, Arc::new(self.rules(settings)?.unwrap_or_default()))?;
        let is_stopped = Arc::new(std::sync::atomic::AtomicBool::new(false));
        #[cfg(unix)]
        signal_hook::flag::register(consts::SIGHUP, is_stopped.clone())?;
        for signal in [consts::SIGINT, consts::SIGTERM] {
            signal_hook::flag::register(signal, is_stopped.clone())?;
        }
        Ok(Lab { is_stopped: Arc::new(move || is_stopped.load(std::sync::atomic::Ordering::Relaxed)), ..lab })
    }

    fn check(&self, paths: &[PathBuf], errors_only: bool, settings: &Settings) -> Result<Outcome> {
        let (tests, rules) = (Test::read(paths)?, self.rules(settings)?);
        ensure!(
            !tests.is_empty(),
            "there is no test in {}",
            console::some_of(paths.iter().map(|path| path.display()), 3)
        );
        let findings = tests.iter().flat_map(|test| check(test, &settings.lab, rules.as_ref()));
        let findings = Vec::from_iter(findings.filter(|finding| !errors_only || finding.level == Level::Error));
        self.format.emit(&json!({"findings": findings, "tests": tests.len()}), |out| {
            console::findings(out, &findings, Count(tests.len(), "test"))
        })?;
        Ok(Outcome::findings_if(!findings.is_empty()))
    }

    fn launch(&self, lab: &Lab, launch: &Launch) -> Result<LabRun> {
        let Some(file) = &launch.file else { return Ok(lab.store.lab_run(launch.run.unwrap_or_default())?) };
        ensure!(!file.is_dir(), "{} is a folder; `squelch lab catalogue` runs those", file.display());
        let test = Test::read(std::slice::from_ref(file))?.pop().context("that file is no test")?;
        let test = Test { is_by_model: test.is_by_model || launch.from_model, ..test };
        match self.action {
            Action::Run(_) => {}
            Action::Verify { .. } => {
                ensure!(
                    !test.detections().is_empty(),
                    "the test names no `detections`; `squelch lab observe` needs none"
                );
                ensure!(!self.rules.is_empty(), "name the rules with --rules");
                lab.can_verify(&test)?;
            }
            _ => lab.can_observe()?,
        }
        match lab.run(&test, self.host.as_deref(), &launch.arguments.iter().cloned().collect()) {
            Err(Error::Invalid(findings)) => {
                console::diagnostics(&findings);
                anyhow::bail!("the test is refused, and nothing was run")
            }
            run => Ok(run?),
        }
    }

    fn catalogue(
        &self,
        paths: &[PathBuf],
        report: Option<&Path>,
        at: &[Time],
        no_cases: bool,
        settings: &Settings,
    ) -> Result<Outcome> {
        ensure!(!self.rules.is_empty(), "name the rules with --rules");
        let lab = self.lab(settings)?;
        let round = |lab: &Lab| -> Result<Outcome> {
            let runs = lab.run_catalogue(&Test::read(paths)?, self.host.as_deref())?;
            ensure!(!runs.is_empty(), "there is no test for these hosts");
            report.map_or(Ok(()), |path| {
                squelch_events::replace_file(path, junit(&runs)).with_context(|| path.display().to_string())
            })?;
            runs.iter().try_for_each(|run| save_cases(lab, run, no_cases, settings))?;
            self.format
                .emit(&json!({"runs": Vec::from_iter(runs.iter().map(facts))}), |out| show::catalogue(out, &runs))?;
            Ok(Outcome::findings_if(runs.iter().any(|run| !run.failures().is_empty())))
        };
        if at.is_empty() {
            return round(&lab);
        }
        lab.can_observe()?;
        Test::read(paths)?;
        while lab.await_round(at) {
            // Tests and rules are read anew, since they change while this runs.
            let fresh = load_rules(&self.rules, settings).map(|rules| Lab { rules: Arc::new(rules), ..lab.clone() });
            fresh.and_then(|lab| round(&lab)).err().iter().for_each(|error| console::error(format!("{error:#}")));
        }
        Ok(Outcome::Done)
    }
}

fn facts(run: &LabRun) -> serde_json::Value {
    let mut facts = json!(run);
    facts["failures"] = run.failures().into();
    facts
}

fn save_cases(lab: &Lab, run: &LabRun, is_declined: bool, settings: &Settings) -> Result<()> {
    let saved = if is_declined { Vec::new() } else { lab.save_cases(run, &settings.knowledge()?)? };
    saved
        .iter()
        .for_each(|path| console::say(format!("added must-fire cases to {}; commit it with the rule", path.display())));
    Ok(())
}
