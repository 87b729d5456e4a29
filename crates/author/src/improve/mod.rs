//! Makes a rule detect the attack captures that it misses, within a budget of benign alerts.

mod bench;
mod job;
mod lessons;
mod near_miss;
mod phrases;
mod points;
mod roles;
mod usual;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;
use squelch_events::Problems;
use squelch_records::{FlagKind, Proof, some_of};
use squelch_rules::{Condition, Rule, RuleSet};
use squelch_tune::{BypassReport, FileEdit};

pub use self::bench::Score;
use self::bench::{Bench, Scope};
use self::job::Job;
pub use self::lessons::LESSONS;
use self::lessons::Lessons;
pub use self::near_miss::NearMiss;
use self::near_miss::{CONVINCING, near_misses};
use crate::Result;
pub use crate::captures::Logs;
use crate::captures::{Captures, View, condition_of};
use crate::workshop::{Spend, Workshop};

/// What became of some rules.
#[derive(Debug, Default, Serialize)]
pub struct Improvements {
    /// A later edit of a file builds on an earlier one, so they must be written in this order.
    pub rules: Vec<Improvement>,
    /// The attack captures that seem to be meant for none of the rules.
    pub unclaimed_captures: Vec<Arc<str>>,
    /// The records of the logs that could not be read.
    pub unreadable: Problems,
    /// The files in their folders that were passed over as not being logs.
    pub skipped_files: Vec<String>,
    /// How many of the logs hold no event, and so are no captures.
    pub empty_files: usize,
}

/// What became of one rule.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the first are the rule's own")]
pub struct Improvement {
    pub rule: String,
    pub title: String,
    pub author: Option<String>,
    pub file: PathBuf,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Before and after, on all its captures.
    #[serde(serialize_with = "before_and_after", flatten)]
    pub scores: Option<[Score; 2]>,
    /// The same on the captures held apart, before anything was learned from them.
    #[serde(serialize_with = "before_and_after")]
    pub held_apart: Option<[Score; 2]>,
    /// The attack captures that are still not detected.
    pub missed: Vec<Arc<str>>,
    /// The best attempt, even if the rule is escalated.
    pub change: Option<Change>,
    /// The values that code added, and the next best that it did not.
    pub added: Vec<NearMiss>,
    pub runners_up: Vec<NearMiss>,
    pub attempts: Vec<Attempt>,
    pub spend: Spend,
}

fn before_and_after<S: serde::Serializer>(scores: &Option<[Score; 2]>, serializer: S) -> Result<S::Ok, S::Error> {
    scores.map(|[before, after]| IndexMap::<_, _>::from([("before", before), ("after", after)])).serialize(serializer)
}

/// How the work on a rule ended.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
#[allow(missing_docs, reason = "a reason is a reason")]
pub enum Outcome {
    /// It already detects every attack capture within the budget.
    NoChangeNeeded,
    /// Now it does.
    Improved,
    /// It does not, and a person must take over.
    Escalated { reason: String },
    /// It cannot be scored on log files.
    Skipped { reason: String },
}

/// An edit with its proof.
#[derive(Debug, Serialize)]
pub struct Change {
    /// The rule's file, before and after.
    #[serde(flatten)]
    pub edit: FileEdit,
    /// The gates and flags.
    #[serde(flatten)]
    pub proof: Proof,
    /// What an attacker could do with any exclusion that it adds.
    pub bypass: BypassReport,
}

/// One edit that was scored.
#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    /// Who made it.
    pub by: Maker,
    /// What it was meant to do.
    pub idea: String,
    /// Against the best version until then.
    pub diff: String,
    /// On the captures that were being worked on.
    pub score: Score,
    /// Why it was not kept.
    pub reverted: Option<String>,
}

/// Who made an edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Maker {
    Code,
    Model,
}

impl Improvement {
    fn new(rule: &Rule, outcome: Outcome) -> Improvement {
        let (scores, held_apart, missed, change, added, runners_up, attempts, spend) = Default::default();
        let (title, author, file) = (rule.title.clone(), rule.author.clone(), rule.file.path.clone());
        let rule = rule.key().to_owned();
        Improvement {
            rule,
            title,
            author,
            file,
            outcome,
            scores,
            held_apart,
            missed,
            change,
            added,
            runners_up,
            attempts,
            spend,
        }
    }

    /// Whether it has an edit that passes every gate and may still be the wrong one.
    pub fn is_weakly_proved(&self) -> bool {
        let mut flags = self.change.iter().flat_map(|change| &change.proof.flags);
        self.proved_edit().is_some() && flags.any(|flag| flag.name == FlagKind::WeakEvidence)
    }

    /// The edit, if there is one and it passes every gate.
    pub fn proved_edit(&self) -> Option<&FileEdit> {
        self.change.as_ref().filter(|change| change.proof.stopped_by().is_none()).map(|change| &change.edit)
    }
}

fn why_it_cannot_run(rule: &Rule) -> Option<&'static str> {
    if rule.correlation().is_some() {
        Some("it is a correlation; improve the rules that it rests on")
    } else {
        let is_opaque = condition_of(rule).nodes().any(|(node, _)| matches!(node, Condition::Opaque(_)));
        (is_opaque || rule.query.as_ref().is_some_and(|query| query.reshapes_events()))
            .then_some("part of it can only be evaluated by a SIEM")
    }
}

impl Workshop<'_> {
    /// Works on the rules of `set` at the `chosen` positions. `passed_over` is the number of others that the
    /// captures may be meant for. `watch` sees each attempt.
    pub fn improve(
        &self,
        set: &RuleSet,
        chosen: &[usize],
        passed_over: usize,
        logs: &Logs,
        mut watch: impl FnMut(&Rule, &Attempt),
    ) -> Result<Improvements> {
        let rules = || chosen.iter().map(|&rule| &set.rules[rule]);
        let mut views = IndexMap::<_, View>::new();
        for rule in rules().filter(|rule| why_it_cannot_run(rule).is_none()) {
            views.entry(rule.logsource.clone()).or_default().add(View::of(rule, self.knowledge));
        }
        let captures = Arc::new(Captures::read(logs, views, self.mapping)?);
        let owners = Vec::from_iter(captures.names.iter().take(captures.attacks).map(|name| owners(set, logs, name)));
        let candidates = passed_over + rules().filter(|rule| rule.correlation().is_none()).count();
        let learned = Lessons::load(self.store)?;
        let (mut lessons, mut done) = (learned.clone(), Vec::<Improvement>::new());
        let mut unclaimed = BTreeSet::from_iter((0..owners.len()).filter(|&capture| owners[capture].is_empty()));
        for (&position, rule) in chosen.iter().zip(rules()) {
            if let Some(reason) = why_it_cannot_run(rule) {
                done.push(Improvement::new(rule, Outcome::Skipped { reason: reason.into() }));
                continue;
            }
            let original = &self.after_earlier_edits(set, position, &done);
            let bench = Bench { workshop: *self, logs, original, captures: captures.clone() };
            let (scope, guessed) = scope(&bench, position, &owners, candidates);
            if !scope.attack.is_empty() {
                unclaimed = &unclaimed - &scope.attack;
                let mut improvement = Job::new(bench, &mut lessons, &mut watch).run(&scope)?;
                if let Some(change) = improvement.change.as_mut().filter(|_| !guessed.is_empty()) {
                    let names = some_of(guessed.iter().map(|&capture| &captures.names[capture]), 3);
                    let doubt = format!("only a near miss says that this rule is meant for {names}");
                    change.proof.flag(FlagKind::WeakEvidence, doubt);
                }
                done.push(improvement);
            }
        }
        if lessons != learned {
            if lessons.can_merge_with_new(&learned) {
                let answer = self.ask(&roles::consolidator(&lessons), Timestamp::MAX, &mut Spend::default())?;
                answer.iter().flat_map(|answer| &answer.merges).for_each(|merge| lessons.merge(merge));
            }
            lessons.evict();
            lessons.save(self.store)?;
        }
        let unclaimed_captures = unclaimed.into_iter().map(|capture| captures.names[capture].clone()).collect();
        let (unreadable, skipped_files) = (captures.unreadable.clone(), captures.skipped_files.clone());
        Ok(Improvements {
            rules: done,
            unclaimed_captures,
            unreadable,
            skipped_files,
            empty_files: captures.empty_files,
        })
    }

    /// The rule as it stands once the other rules of its file have been edited.
    fn after_earlier_edits(&self, set: &RuleSet, position: usize, done: &[Improvement]) -> Rule {
        let rule = &set.rules[position];
        let latest =
            done.iter().rev().filter_map(Improvement::proved_edit).find(|edit| edit.after.path == rule.file.path);
        let moved = latest.and_then(|edit| {
            let nth =
                RuleSet::parse_alone(&rule.file, self.context).iter().position(|other| other.span == rule.span)?;
            RuleSet::parse_alone(&edit.after, self.context).into_iter().nth(nth)
        });
        Rule {
            filters: rule.filters.clone(),
            raises_alerts: rule.raises_alerts,
            ..moved.unwrap_or_else(|| rule.clone())
        }
    }
}

/// The rules whose id or file name is that of a folder which holds the capture, at or under the path that was given.
fn owners(set: &RuleSet, logs: &Logs, capture: &str) -> Vec<usize> {
    let capture = Path::new(capture);
    let inside = logs.attack.iter().find_map(|root| capture.strip_prefix(root.parent()?).ok()).unwrap_or(capture);
    let folders = Vec::from_iter(inside.parent().into_iter().flatten());
    let is_named = |rule: &Rule| {
        let names = rule.id.iter().map(std::ffi::OsStr::new).chain(rule.file.path.file_stem());
        names.into_iter().any(|name| folders.iter().any(|folder| folder.eq_ignore_ascii_case(name)))
    };
    (0..set.rules.len()).filter(|&rule| is_named(&set.rules[rule])).collect()
}

/// The captures that are meant for a rule. Among many rules, one with no owner is not meant for them all: a rule
/// takes it on only if it fires there, or very nearly does. Those last are guesses, and are also returned apart.
fn scope(bench: &Bench, position: usize, owners: &[Vec<usize>], rules: usize) -> (Scope, BTreeSet<usize>) {
    let those =
        |keep: &dyn Fn(&[usize]) -> bool| BTreeSet::from_iter((0..owners.len()).filter(|&at| keep(&owners[at])));
    let mut scope = Scope { attack: those(&|_| true), benign: (owners.len()..bench.captures.names.len()).collect() };
    let mut own = &bench.run(bench.original, &scope).detected() | &those(&|owners| owners.contains(&position));
    scope.attack = &those(&<[usize]>::is_empty) - &own;
    let mut guessed = BTreeSet::new();
    if rules == 1 {
        own.extend(&scope.attack);
    } else {
        // The more rules look at a capture, the better the best near miss that chance alone gives one of them.
        let bar = CONVINCING + (rules as f64 / 2.0).ln();
        let convincing = near_misses(bench, bench.original, &scope, 0).into_iter().filter(|miss| miss.points >= bar);
        guessed.extend(convincing.flat_map(|miss| miss.captures));
    }
    (Scope { attack: &own | &guessed, ..scope }, guessed)
}
