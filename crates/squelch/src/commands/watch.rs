use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Error, Result, ensure};
use clap::Args;
use serde_json::json;
use squelch_engine::source::Files;
use squelch_forge::{describe, publish};
use squelch_records::{Count, shorten};
use squelch_tune::{Concern, Watched};

use super::Outcome;
use super::repository::{self, Published, Rules, required};
use super::source::Source;
use crate::console::{self, BOLD, DIM, Format, PLAIN, RED, YELLOW, paint, some_of};
use crate::settings::Settings;
use crate::table::{self, cell, number};

/// Check merged exclusions: hits, expiry, and attacks that now fall under one
#[derive(Args)]
pub struct Watch {
    /// The rules folder
    #[arg(long, short, value_name = "DIR")]
    rules: PathBuf,

    #[command(flatten)]
    source: Source,

    /// Labelled alerts, of any rule: no true positive among them may fall under an exclusion
    #[arg(long, short, value_name = "FILE")]
    alerts: Vec<PathBuf>,

    /// Logs of attacks: no event in them may fall under an exclusion
    #[arg(long, value_name = "PATH")]
    attack_logs: Vec<PathBuf>,

    /// Also check the exclusions that Squelch did not write
    #[arg(long)]
    all: bool,

    /// Check the main branch, and open a request to revert each exclusion that hides an attack
    #[arg(long)]
    open_mr: bool,

    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Watch {
    pub fn run(self, mut settings: Settings) -> Result<Outcome> {
        let source = self.source.is_named().then(|| self.source.open(&mut settings)).transpose()?;
        let checkout = self.open_mr.then(|| repository::checkout(&self.rules, &settings)).transpose()?;
        let checkout = checkout.as_ref().map(|checkout| required(checkout.as_ref(), "--open-mr")).transpose()?;
        let rules = checkout.map_or_else(
            || Rules::in_work_tree(&self.rules, &settings),
            |checkout| Rules::on_main(checkout, &settings),
        )?;
        let set = &rules.set;

        let mut watch = squelch_tune::Watch::new(set, self.all, repository::today());
        source.iter().for_each(|source| watch.count(source.events(), self.source.window()));
        let mut is_incomplete = source.is_some_and(|source| source.report_unreadable());
        if !self.attack_logs.is_empty() {
            let attacks = Files::new(self.attack_logs.clone(), settings.logs.clone(), true);
            watch.check_attack_logs(&attacks).map_err(Error::msg)?;
            console::problems(&attacks.problems());
            is_incomplete |= attacks.problems().count > 0;
        }
        let unreadable = watch.check_alerts(&self.alerts, &settings.alerts, &settings.logs)?;
        console::problems(&unreadable);

        let mut published = Vec::new();
        if let Some(checkout) = checkout {
            let mut publisher = repository::publisher(checkout, &settings)?;
            for watched in watch.exclusions.iter().filter(|watched| !watched.attacks.is_empty()) {
                let title = format!("Revert {} in {}", watched.name, watched.title);
                let request = watch
                    .revert(watched, &settings.knowledge()?, &settings.logs, |path| rules.file(path))
                    .map(|edits| publish::Request {
                        subject: watched.key(),
                        fingerprint: watched.key(),
                        base: checkout.main.commit.clone(),
                        files: checkout.to_commit(&edits),
                        title: title.clone(),
                        commit_message: title.clone(),
                        body: describe::revert(watched, &edits),
                        labels: vec![describe::LABEL.into(), describe::NEEDS_DECISION.into()],
                        urgent: true,
                    });
                published.push(request.map_or_else(
                    |detail| Published { title, status: "failed", detail },
                    |request| Published::attempt(&mut publisher, &request),
                ));
            }
        }

        let facts = json!({"exclusions": watch.exclusions, "published": published, "unreadable": unreadable, "rule_findings": set.diagnostics});
        self.format.emit(&facts, |out| show(out, &watch.exclusions, &published))?;
        ensure!(
            !published.iter().any(Published::has_failed),
            "not every request could be opened; it is safe to run again"
        );
        let needs_a_look =
            watch.exclusions.iter().any(|watched| !watched.concerns.is_empty() || watched.unknown.is_some());
        Ok(Outcome::findings_if(needs_a_look || is_incomplete || unreadable.count > 0 || set.errors().next().is_some()))
    }
}

fn show(out: &mut dyn Write, exclusions: &[Watched], published: &[Published]) -> io::Result<()> {
    if exclusions.is_empty() {
        return writeln!(out, "No exclusion has Squelch's comment above it. Add --all to check the others.");
    }
    let row = |watched: &Watched| {
        let status = match (&watched.concerns[..], &watched.unknown) {
            ([], None) => (DIM, "ok".into()),
            ([], Some(_)) => (YELLOW, "unknown".into()),
            (concerns, _) => {
                (if concerns[0] == Concern::HidesAttack { RED.bold() } else { YELLOW }, some_of(concerns, 4))
            }
        };
        let (owner, review_by) = watched
            .stamp
            .as_ref()
            .map_or(("-".into(), "-".into()), |stamp| (stamp.owner.clone(), stamp.review_by.to_string()));
        [
            status,
            watched.hits.map_or(cell("-"), number),
            cell(review_by),
            cell(owner),
            cell(&watched.name),
            cell(shorten(watched.title, 60)),
        ]
    };
    table::write(out, ["Status", ">Hits", "Review by", "Owner", "Exclusion", "Rule"], exclusions.iter().map(row))?;
    writeln!(out)?;
    for watched in exclusions {
        let hides =
            (!watched.attacks.is_empty()).then(|| format!("hides a true positive: {}", some_of(&watched.attacks, 5)));
        let peak = watched
            .busiest_day
            .filter(|_| watched.concerns.contains(&Concern::Busy))
            .map(|(day, hits)| format!("had {} on {day}", Count(hits, "hit")));
        for detail in
            hides.into_iter().chain(peak).chain(watched.unknown.iter().map(|why| format!("has no count: {why}")))
        {
            writeln!(
                out,
                "{}",
                paint(PLAIN, format!("{}:{}: {} {detail}", watched.file.display(), watched.line, watched.name))
            )?;
        }
    }
    published.iter().try_for_each(|published| writeln!(out, "{}", paint(PLAIN, published)))?;
    let troubled = exclusions.iter().filter(|watched| !watched.concerns.is_empty()).count();
    writeln!(out, "{}", paint(BOLD, format!("{} checked; {troubled} to look at", Count(exclusions.len(), "exclusion"))))
}
