//! Where the commands that judge rules get their labelled alerts.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use squelch_forge::Checkout;
use squelch_records::{Count, Label, LogSource};
use squelch_rules::{Condition, RuleSet};
use squelch_store::AlertFilter;
use squelch_tune::{Evidence, Gatherer, Intake, Knowledge};

use super::repository::required;
use crate::console::{self, some_of};
use crate::settings::Settings;

/// How far back a store's benign closures count.
const STORE_WINDOW: Duration = Duration::from_secs(30 * 86_400);

#[derive(Args)]
#[command(next_help_heading = "Evidence")]
pub struct Sources {
    /// Closed alerts as NDJSON, JSON or CSV; used whole, whatever their dates
    #[arg(long, short, value_name = "FILE", num_args = 1.., required_unless_present_any = ["benign_logs", "data"], group = "closures")]
    alerts: Vec<PathBuf>,

    /// A service's data folder: 30 days of people's benign closures, and every known true positive
    #[arg(long, value_name = "DIR", group = "closures")]
    data: Option<PathBuf>,

    /// Logs in which to find the events of closures that came without one
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "closures")]
    logs: Vec<PathBuf>,

    /// Logs with no attack in them: every alert on them counts as benign
    #[arg(long, value_name = "PATH", num_args = 1..)]
    benign_logs: Vec<PathBuf>,

    /// Logs of attacks: every alert on them must keep firing
    #[arg(long, value_name = "PATH", num_args = 1..)]
    attack_logs: Vec<PathBuf>,

    /// What to take unrecognised events in those logs for, such as product=linux,service=sshd
    #[arg(long, value_name = "SOURCE")]
    logsource: Option<LogSource>,

    /// Leave out the benign alerts from before each rule's last real change in git, as --data does
    #[arg(long)]
    since_change: bool,
}

impl Sources {
    pub fn store(&self, settings: &Settings) -> Result<Option<squelch_store::Store>> {
        self.data.as_ref().map(|folder| super::data::open(folder, settings)).transpose()
    }

    /// Whether benign alerts count only from each rule's last change. A store's do, if the rules have a history.
    pub fn is_split(&self, checkout: Option<&Checkout>) -> Result<bool> {
        if self.since_change {
            required(checkout, "--since-change")?;
        }
        Ok(self.since_change || self.data.is_some())
    }

    /// `also` has other versions of some rules that the evidence must serve too.
    pub fn gather(
        &self,
        set: &RuleSet,
        also: &[(usize, Condition)],
        knowledge: &Knowledge,
        settings: &Settings,
    ) -> Result<Evidence> {
        let mut mapping = settings.logs.clone();
        mapping.assumed.clone_from(&self.logsource);
        let mut gatherer = Gatherer::new(set, also, knowledge, &mapping);
        gatherer.read_alerts(&self.alerts, &settings.alerts)?;
        if let Some(store) = self.store(settings)? {
            let mut failure = Ok(());
            let stored = store.each_alert(AlertFilter::Evidence(store.now() - STORE_WINDOW));
            let alerts = stored.map_while(|stored| stored.map_err(|error| failure = Err(error)).ok());
            gatherer.add_alerts(alerts.map(|stored| stored.alert)).map_err(anyhow::Error::msg)?;
            failure?;
            console::say("From the store: 30 days of people's benign closures, and every true positive");
        }
        if !self.logs.is_empty() {
            gatherer.join_logs(&self.logs)?;
        }
        for (paths, label) in [(&self.benign_logs, Label::FalsePositive), (&self.attack_logs, Label::TruePositive)] {
            if !paths.is_empty() {
                gatherer.scan_logs(paths, label)?;
            }
        }
        let evidence = gatherer.finish();
        report(&evidence.intake)?;
        Ok(evidence)
    }

    /// The arguments that name these sources again.
    pub fn arguments(&self) -> Vec<String> {
        let lists = [
            ("--alerts", &self.alerts),
            ("--logs", &self.logs),
            ("--benign-logs", &self.benign_logs),
            ("--attack-logs", &self.attack_logs),
        ];
        let mut arguments: Vec<_> = lists
            .iter()
            .flat_map(|(flag, paths)| paths.iter().flat_map(move |path| [flag.to_string(), path.display().to_string()]))
            .collect();
        arguments.extend(self.data.iter().flat_map(|folder| ["--data".into(), folder.display().to_string()]));
        arguments.extend(self.logsource.iter().flat_map(|source| ["--logsource".into(), source.as_argument()]));
        arguments.extend(self.since_change.then(|| "--since-change".into()));
        arguments
    }
}

/// Says what in the input could not be used. Fails if nothing could.
pub fn report(intake: &Intake) -> Result<()> {
    console::problems(&intake.unreadable);
    let listed = |names: &std::collections::BTreeMap<String, usize>| {
        some_of(names.iter().map(|(name, alerts)| format!("`{name}` ({})", Count(*alerts, "alert"))), 10)
    };
    if !intake.unknown_labels.is_empty() {
        console::error(format!(
            "unknown disposition {}; such alerts are kept firing until [alerts.labels] in squelch.toml says what it means",
            listed(&intake.unknown_labels)
        ));
    }
    if !intake.ambiguous_rules.is_empty() {
        console::error(format!(
            "several rules answer to {}, so those closures are no evidence",
            listed(&intake.ambiguous_rules)
        ));
    }
    if !intake.unknown_rules.is_empty() {
        console::warning(format!("no loaded rule has the id, name or title {}", listed(&intake.unknown_rules)));
    }
    if intake.true_positives_of_unknown_rules > 0 {
        let attacks = Count(intake.true_positives_of_unknown_rules, "true positive");
        console::warning(format!(
            "no fix is checked against the {attacks} among those; if a rule was renamed, correct its name in the alerts"
        ));
    }
    if intake.repeats > 0 {
        console::warning(format!(
            "left out {} with the id, rule, time, label and event of an earlier one",
            Count(intake.repeats, "record")
        ));
    }
    if intake.without_event > 0 {
        let (closures, joined, left) = (
            Count(intake.without_event, "closure"),
            Count(intake.joined, ""),
            Count(intake.without_event - intake.joined, ""),
        );
        console::warning(format!("{closures} came without an event: {joined} joined to logs, {left} could not be"));
    }
    ensure!(intake.alerts > 0 || intake.unreadable.count == 0, "no alert could be read");
    if intake.alerts == 0 {
        console::warning("the evidence holds no alerts");
    } else if intake.labelled == 0 {
        console::warning(
            "no alert has a label; if its column has another name, set `label` under [alerts.columns] in squelch.toml",
        );
    }
    Ok(())
}
