pub mod show;
mod steer;

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;
use squelch_forge::{Checkout, describe};
use squelch_rules::Rule;
use squelch_tune::{Placement, Report, Request, Tuner};

use super::Outcome;
use super::evidence::Sources;
use super::repository::{self, Published, Rules, required};
use crate::console::{self, Format};
use crate::settings::Settings;
use steer::Steering;

/// Propose a fix for each noisy rule, and prove it
#[derive(Args)]
pub struct Tune {
    /// The rules folder
    #[arg(long, short, value_name = "DIR")]
    rules: PathBuf,

    /// Only this rule, by id, exact name or path; repeat for more
    #[arg(long, value_name = "ID")]
    rule: Vec<String>,

    /// Edit the rule files in place
    #[arg(long)]
    write: bool,

    /// With --write, add must-fire and must-not-fire cases beside each rule
    #[arg(long, requires = "write")]
    with_tests: bool,

    /// Put exclusions in separate Sigma filters, and leave the rules alone
    #[arg(long)]
    filter: bool,

    /// Open merge requests for the rules as the main branch has them
    #[arg(long, conflicts_with = "write")]
    open_mr: bool,

    /// Prove your own edits: compare the rules with the main branch, or with --base
    #[arg(long, conflicts_with_all = ["write", "open_mr", "filter", "Steering"])]
    check: bool,

    /// With --check, a copy of the rules from before the edits
    #[arg(long, value_name = "PATH", requires = "check")]
    base: Option<PathBuf>,

    /// Also run and count each fix on the SIEM of [siem.NAME] in the settings
    #[arg(long, value_name = "NAME")]
    siem: Option<String>,

    #[arg(long, value_enum, default_value = "table")]
    format: Output,

    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    steering: Steering,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    /// For people
    #[value(alias = "text")]
    Table,
    /// One document, for programs
    Json,
    /// The text of each merge request
    Markdown,
    /// One web page
    Html,
}

impl Tune {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        let siem = self.siem.as_deref().map(|name| settings.open_siem(name)).transpose()?;
        let checkout = repository::checkout(&self.rules, &settings)?;
        let checkout = checkout.as_ref();
        let mut publisher =
            self.open_mr.then(|| repository::publisher(required(checkout, "--open-mr")?, &settings)).transpose()?;
        let rules = match &self.base {
            Some(base) => Rules::in_work_tree(base, &settings)?,
            None if self.check => Rules::on_main(required(checkout, "--check without --base")?, &settings)?,
            None if self.open_mr => Rules::on_main(required(checkout, "--open-mr")?, &settings)?,
            None => Rules::in_work_tree(&self.rules, &settings)?,
        };
        let set = &rules.set;
        let named: Vec<_> = self
            .rule
            .iter()
            .map(|name| rules.named(name, self.base.as_ref().unwrap_or(&self.rules)))
            .collect::<Result<_>>()?;
        let chosen = (!named.is_empty()).then(|| named.concat());
        let work_tree = self.check.then(|| Rules::in_work_tree(&self.rules, &settings)).transpose()?;
        let mut edited = work_tree.as_ref().map(|work_tree| set.edited_in(&work_tree.set)).unwrap_or_default();
        edited.retain(|(rule, _)| chosen.as_ref().is_none_or(|chosen| chosen.contains(rule)));

        let knowledge = settings.knowledge()?;
        let also: Vec<_> =
            edited.iter().filter_map(|(rule, edited)| Some((*rule, (*edited)?.alert_condition()?))).collect();
        let mut evidence = self.sources.gather(set, &also, &knowledge, &settings)?;
        if self.sources.is_split(checkout)?
            && let Some(checkout) = checkout
        {
            repository::last_changes(checkout, set, &mut evidence, true, &settings)?;
        }
        let git_user = checkout
            .map(|checkout| checkout.repo.user())
            .transpose()?
            .flatten()
            .map(|user| user.name)
            .filter(|name| !name.is_empty());
        let tuner = Tuner {
            set,
            evidence: &evidence,
            knowledge: &knowledge,
            mapping: &settings.logs,
            settings: &settings.tune,
            choices: &Default::default(),
            cases: &|path: &Path| rules.file(path),
            owner: settings.tune.owner.as_deref().or(git_user.as_deref()).unwrap_or("unassigned"),
            today: repository::today(),
        };
        let choices = self.steering.apply(self.folder(), &tuner, chosen.as_deref())?;
        let tuner = Tuner { choices: &choices, ..tuner };
        let try_live = |report: &mut Report| {
            siem.iter().for_each(|siem| report.try_live(&set.rules[report.position], &**siem, jiff::Timestamp::now()));
        };
        let (reports, requests) = match self.check {
            true => self.prove_edits(&tuner, &edited, try_live, checkout, &settings),
            false => self.propose(&tuner, chosen.as_deref(), try_live, checkout, &settings)?,
        };

        if self.write {
            for request in &requests {
                repository::write(request.edits.iter().chain(request.cases.iter().filter(|_| self.with_tests)))?;
            }
        }
        let store = self.sources.store(&settings)?;
        let describe = |request: &Request| {
            // A store that cannot be read is said to be so, and not taken for a rule with no test.
            let note =
                |rule: &str| store.as_ref()?.lab_note(rule).unwrap_or_else(|why| Some(format!("unknown: {why}")));
            describe::request(request, &reports, &self.command_for(request, checkout))
                + &describe::lab(request, &reports, note)
        };
        let mut published = Vec::new();
        if let Some((publisher, checkout)) = publisher.as_mut().zip(checkout) {
            for request in &requests {
                let request = checkout.merge_request(request, &reports, describe(request));
                published.push(Published::attempt(publisher, &request));
            }
        }

        let facts = json!({"rules": reports, "requests": requests, "written": self.write, "published": published, "input": evidence.intake, "rule_findings": set.diagnostics});
        if self.format == Output::Html {
            let written = self.write.then(|| "The fixes were written to the rules.".to_owned());
            let actions = Vec::from_iter(published.iter().map(ToString::to_string).chain(written));
            console::html(|gaps| squelch_server::console::report::tune(&reports, &requests, &actions, gaps))?;
        } else {
            (if self.format == Output::Json { Format::Json } else { Format::Table }).emit(&facts, |out| match self
                .format
            {
                Output::Markdown => requests.iter().try_for_each(|request| {
                    writeln!(out, "# {}\n\n{}", squelch_forge::markdown::text(&request.title), describe(request))
                }),
                _ => show::all(out, &self, &reports, &requests, &published),
            })?;
        }
        let is_stopped =
            self.check && (reports.len() < edited.len() || reports.iter().any(|report| report.proposal().is_none()));
        let has_broken_rules = work_tree.as_ref().map_or(set, |work_tree| &work_tree.set).errors().next().is_some();
        ensure!(
            !published.iter().any(Published::has_failed),
            "not every request could be opened; it is safe to run again"
        );
        Ok(Outcome::findings_if(is_stopped || has_broken_rules || evidence.intake.is_incomplete()))
    }

    /// Where the choices and separate filters are kept, even if a single file was named.
    fn folder(&self) -> &Path {
        self.rules.parent().filter(|_| self.rules.is_file()).unwrap_or(&self.rules)
    }

    fn propose(
        &self,
        tuner: &Tuner,
        chosen: Option<&[usize]>,
        try_live: impl Fn(&mut Report),
        checkout: Option<&Checkout>,
        settings: &Settings,
    ) -> Result<(Vec<Report>, Vec<Request>)> {
        let placement = match (self.filter, self.open_mr || self.format == Output::Markdown && !self.write) {
            (true, _) => Placement::Filters,
            (false, true) => Placement::Shared,
            (false, false) => Placement::InRules,
        };
        let mut reports = tuner.tune(chosen);
        reports.iter_mut().for_each(try_live);
        let proposed =
            Checkout::requests(checkout, settings.validator.as_ref(), tuner, &mut reports, self.folder(), placement)
                .map_err(Error::msg)?;
        Ok((reports, proposed))
    }

    fn prove_edits(
        &self,
        tuner: &Tuner,
        edited: &[(usize, Option<&Rule>)],
        try_live: impl Fn(&mut Report),
        checkout: Option<&Checkout>,
        settings: &Settings,
    ) -> (Vec<Report>, Vec<Request>) {
        let (mut reports, mut requests) = (Vec::new(), Vec::new());
        for &(rule, edited) in edited {
            let before = &tuner.set.rules[rule];
            let Some(edited) = edited else {
                console::error(format!(
                    "`{}` is gone or no longer loads, so nothing can be proved of it",
                    before.title
                ));
                continue;
            };
            let mut report = tuner.check(rule, edited);
            try_live(&mut report);
            requests.push(Request::for_edit(reports.len(), &report, before, edited));
            reports.push(report);
        }
        if let Some(validator) = &settings.validator {
            Checkout::validate(checkout, validator, &requests, &mut reports);
        }
        (reports, requests)
    }

    /// The command that makes `request` again, from the repository's root.
    fn command_for(&self, request: &Request, checkout: Option<&Checkout>) -> String {
        let folder = checkout.map_or(self.rules.display().to_string(), |checkout| {
            if checkout.folder.is_empty() { ".".into() } else { checkout.folder.clone() }
        });
        let mut words = vec!["squelch".into(), "tune".into(), "--rules".into(), folder];
        words.extend(self.sources.arguments());
        words.extend(self.siem.iter().flat_map(|name| ["--siem".into(), name.clone()]));
        words.extend(request.rules.iter().flat_map(|rule| ["--rule".into(), rule.clone()]));
        words.extend(
            [("--filter", self.filter), ("--check", self.check)]
                .into_iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(flag, _)| flag.into()),
        );
        words.extend(["--format".into(), "markdown".into()]);
        shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}
