//! One rule's way from its evidence to an outcome.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use jiff::civil::Date;
use rayon::prelude::*;
use regex::Regex;
use serde::{Deserialize, Serialize};
use squelch_engine::Sample;
use squelch_events::Mapping;
use squelch_records::{Count, Severity};
use squelch_rules::{Condition, Exclusion, Place, Rule, RuleFile, RuleSet, Term};

use crate::alternatives::{alternatives, raised_threshold};
use crate::bypass::Attacker;
use crate::cases::read_cases;
use crate::doubt::doubt;
use crate::evidence::{Counts, Evidence, Observation, RuleEvidence, Verdict, Views, detections};
use crate::mine::{Example, Mined, Miner, Obstacle};
use crate::prove::{Before, Current, Spread, covers};
use crate::roles::Roles;
use crate::{Alternative, Bypass, Choices, Doubt, Expect, Knowledge, Proposal, RuleChoices, Stamp};

/// The most distinct events of one rule that are mined. All of them are counted and checked.
const MAX_EXAMPLES: usize = 3000;
/// The share of the benign alerts, by time, from which the later ones are predicted.
const EARLIER_SHARE: f64 = 0.7;

/// The `[tune]` table of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TuneSettings {
    /// A rule with fewer benign alerts needs no tune.
    pub min_benign: usize,
    pub owner: Option<String>,
    pub review_days: u16,
    /// Folders inside the rules folder whose rules get separate filters, not edits.
    pub not_owned: Vec<PathBuf>,
    /// Where separate filters go, inside the rules folder.
    pub filters_folder: PathBuf,
    /// Authors whose commits are not a rule's last real change.
    pub bot_authors: Vec<String>,
}

impl Default for TuneSettings {
    fn default() -> Self {
        TuneSettings {
            min_benign: 3,
            owner: None,
            review_days: 90,
            not_owned: Vec::new(),
            filters_folder: "filters".into(),
            bot_authors: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    Tuned(Box<Proposal>),
    /// A gate stopped the edit.
    Stopped(Box<Proposal>),
    NotSafelyTunable {
        reason: String,
        bypass: Option<Bypass>,
        alternatives: Vec<Alternative>,
    },
    /// A correlation whose noise the exclusions of its own rules remove.
    FixInBaseRule {
        reason: String,
    },
    NoTuneNeeded {
        reason: String,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub position: usize,
    pub rule: String,
    pub title: String,
    pub author: Option<String>,
    pub severity: Option<Severity>,
    pub file: PathBuf,
    /// Of the alerts that today's rule still fires on.
    pub counts: Counts,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Benign closures that look wrong. They are not mined.
    pub second_look: Vec<Doubt>,
}

/// How exclusions mined from only the earlier alerts did on the later ones.
#[derive(Clone, Debug, Serialize)]
pub struct LaterCheck {
    pub earlier_benign: usize,
    pub later_benign: usize,
    pub later_silenced: usize,
    pub later_true_positives: usize,
    pub later_lost: usize,
}

impl std::fmt::Display for LaterCheck {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (earlier, later) = (Count(self.earlier_benign, "benign alert"), Count(self.later_benign, ""));
        write!(
            f,
            "mined again from only the first {earlier}, it silences {} of the {later} after them",
            Count(self.later_silenced, "")
        )?;
        write!(f, " and {} of {}", self.later_lost, Count(self.later_true_positives, "later true positive"))
    }
}

impl Report {
    pub fn proposal(&self) -> Option<&Proposal> {
        if let Outcome::Tuned(proposal) = &self.outcome { Some(proposal) } else { None }
    }

    /// The edit with its proof, whether or not a gate stopped it.
    pub fn proof(&self) -> Option<&Proposal> {
        if let Outcome::Tuned(proposal) | Outcome::Stopped(proposal) = &self.outcome { Some(proposal) } else { None }
    }

    /// Lets `add` put more gates and flags in the proof, and stops the edit if one of them says so.
    pub fn amend(&mut self, add: impl FnOnce(&mut Proposal)) {
        if let Outcome::Tuned(proposal) | Outcome::Stopped(proposal) = &mut self.outcome {
            add(proposal);
            if proposal.proof.stopped_by().is_some() {
                self.outcome = Outcome::Stopped(proposal.clone());
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Tuner<'a> {
    pub set: &'a RuleSet,
    pub evidence: &'a Evidence,
    pub knowledge: &'a Knowledge,
    pub mapping: &'a Mapping,
    pub settings: &'a TuneSettings,
    pub choices: &'a Choices,
    /// Gives the file of cases at a path, if there is one.
    pub cases: &'a (dyn Fn(&Path) -> Option<Arc<RuleFile>> + Sync),
    pub owner: &'a str,
    pub today: Date,
}

impl Tuner<'_> {
    /// Reports on the `chosen` rules and the rules that they rest on, or on all that have alerts: fixes first, by
    /// alerts saved.
    pub fn tune(&self, chosen: Option<&[usize]>) -> Vec<Report> {
        let is_chosen = |rule: usize| match chosen {
            Some(chosen) => chosen.iter().any(|&chosen| chosen == rule || detections(self.set, chosen).contains(&rule)),
            None => !self.evidence.rules[rule].is_empty(),
        };
        let rules: Vec<_> = (0..self.set.rules.len()).filter(|&rule| is_chosen(rule)).collect();
        let views = LazyLock::new(|| Views::new(self.set, &[], self.knowledge, self.mapping));
        let tune = |&rule: &usize| self.report(rule, &self.must_fire_cases(rule, &views), |case| case.tune());
        let mut reports: Vec<_> = rules.par_iter().with_max_len(1).map(tune).collect();
        for index in 0..reports.len() {
            if let Some(reason) = self.fixed_by_base_rules(&reports[index], &reports) {
                reports[index].outcome = Outcome::FixInBaseRule { reason };
            }
        }
        let needs_nothing = |report: &Report| matches!(report.outcome, Outcome::NoTuneNeeded { .. });
        reports.sort_by_key(|report| {
            (
                Reverse(report.proposal().map(|proposal| proposal.backtest.saved())),
                needs_nothing(report),
                Reverse(report.counts.benign),
            )
        });
        reports
    }

    /// Gives somebody's own version of a rule the proof that a mined one gets.
    pub fn check(&self, rule: usize, edited: &Rule) -> Report {
        let also: Vec<_> = edited.alert_condition().map(|condition| (rule, condition)).into_iter().collect();
        let views = LazyLock::new(|| Views::new(self.set, &also, self.knowledge, self.mapping));
        self.report(rule, &self.must_fire_cases(rule, &views), |case| {
            gated(case.before.prove(&case.current, edited.clone(), Vec::new()))
        })
    }

    fn must_fire_cases<'v>(
        &self,
        rule: usize,
        views: &LazyLock<Views<'v>, impl FnOnce() -> Views<'v>>,
    ) -> Result<Vec<Sample>, String> {
        let path = &self.set.rules[rule].file.path;
        let Some(file) = (self.cases)(&crate::cases_path(path)) else { return Ok(Vec::new()) };
        let mut samples = Vec::new();
        for (line, case) in read_cases(self.set, path, &file, &mut views.projector()) {
            let (owner, case, sample) = case.map_err(|why| format!("{}:{line}: {why}", file.path.display()))?;
            samples.extend((owner == rule && case.expect == Expect::MustFire).then_some(sample));
        }
        Ok(samples)
    }

    fn report(
        &self,
        position: usize,
        must_fire_cases: &Result<Vec<Sample>, String>,
        decide: impl FnOnce(&Job) -> Outcome,
    ) -> Report {
        let (rule, own) = (&self.set.rules[position], &self.evidence.rules[position]);
        let (current, roles) = (Current::of(rule, own), self.knowledge.roles(rule));
        let (trust_by_sample, second_look) = doubts(own, &current, &roles, self.knowledge);
        let before = Before { rule, own, evidence: self.evidence, knowledge: self.knowledge, must_fire_cases };
        let job = Job { tuner: self, before, current, roles, trust_by_sample, choices: self.choices.of(rule.key()) };
        Report {
            position,
            rule: rule.key().to_owned(),
            title: rule.title.clone(),
            author: rule.author.clone(),
            severity: rule.severity,
            file: rule.file.path.clone(),
            counts: Counts::of(job.current.observations.iter().copied()),
            outcome: decide(&job),
            second_look,
        }
    }

    /// For a noisy correlation: why its fix is the one proposed for its rules, if it is.
    fn fixed_by_base_rules(&self, report: &Report, reports: &[Report]) -> Option<String> {
        self.set.rules[report.position]
            .correlation()
            .filter(|_| matches!(report.outcome, Outcome::NotSafelyTunable { .. }))?;
        let bases = detections(self.set, report.position);
        let fixes = reports
            .iter()
            .filter(|base| bases.contains(&base.position))
            .filter_map(|base| Some((base, &base.proposal()?.backtest)));
        let (base, backtest) = fixes
            .filter(|(_, backtest)| backtest.after.benign * 2 <= backtest.before.benign)
            .max_by_key(|(_, backtest)| backtest.saved())?;
        let (silenced, events) =
            (Count(backtest.before.benign - backtest.after.benign, ""), Count(backtest.before.benign, "benign event"));
        Some(format!(
            "the fix belongs in its base rule, not its threshold: the one proposed for `{}` silences {silenced} of {events}",
            base.title
        ))
    }
}

fn gated(proposal: Proposal) -> Outcome {
    if proposal.proof.stopped_by().is_some() {
        Outcome::Stopped(Box::new(proposal))
    } else {
        Outcome::Tuned(Box::new(proposal))
    }
}

/// How far the benign closures of an event are believed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Full,
    NotMined,
    MustFire,
}

/// The trust in each distinct event, and the doubts for people to look at.
fn doubts(
    evidence: &RuleEvidence,
    current: &Current,
    roles: &Roles,
    knowledge: &Knowledge,
) -> (Vec<Trust>, Vec<Doubt>) {
    let mut closures = vec![0; evidence.samples.len()];
    let benign = current.observations.iter().filter(|observation| observation.verdict == Verdict::Benign);
    benign.filter_map(|observation| observation.sample).for_each(|sample| closures[sample as usize] += 1);
    let found: Vec<_> = evidence
        .samples
        .as_slice()
        .keys()
        .zip(&closures)
        .collect::<Vec<_>>()
        .into_par_iter()
        .map(|(sample, &closures)| {
            (closures > 0).then(|| doubt(&roles.facts(sample), knowledge).map(Box::new)).flatten()
        })
        .collect();
    let trust = |found: &Option<Box<Doubt>>| {
        found.as_ref().map_or(Trust::Full, |doubt| if doubt.is_inherited { Trust::NotMined } else { Trust::MustFire })
    };
    let trust_by_sample = found.iter().map(trust).collect();
    let mut listed = IndexMap::new();
    for (sample, found) in found.into_iter().enumerate().filter_map(|(sample, found)| Some((sample, found?))) {
        let entry = listed.entry((found.why.clone(), found.value.to_lowercase())).or_insert(*found);
        entry.alerts += closures[sample];
        entry.examples.extend((entry.examples.len() < 3).then(|| evidence.samples[sample].to_string()));
    }
    listed.sort_by(|_, a, _, b| b.alerts.cmp(&a.alerts));
    (trust_by_sample, listed.into_values().collect())
}

/// The tuning of one rule.
struct Job<'a> {
    tuner: &'a Tuner<'a>,
    before: Before<'a>,
    current: Current<'a>,
    roles: Roles,
    trust_by_sample: Vec<Trust>,
    choices: RuleChoices,
}

impl Job<'_> {
    fn tune(&self) -> Outcome {
        let rule = self.before.rule;
        if let Some(reason) = self.needs_no_tune() {
            return Outcome::NoTuneNeeded { reason };
        }
        let Some(condition) = rule.alert_condition() else {
            let can_be_raised = rule
                .correlation()
                .and_then(|correlation| raised_threshold(correlation, &self.current.observations))
                .is_some();
            let advice = if can_be_raised {
                "the fix belongs in its threshold"
            } else {
                "no higher threshold is known to keep its attacks"
            };
            return self.give_up(format!("no safe exclusion in its base rules removes the noise; {advice}"), None);
        };
        let place = match rule.exclusion_place() {
            Ok(place) => place,
            Err(why) => return self.give_up(format!("it has no safe place for an exclusion: {why}"), None),
        };
        let attacker = Attacker { knowledge: self.tuner.knowledge, roles: &self.roles, rule: &condition };
        let benign = self.minable();
        let kept: Vec<_> = self
            .choices
            .kept
            .iter()
            .filter(|kept| !self.silenced_by(std::slice::from_ref(kept), &benign).is_empty())
            .cloned()
            .collect();
        let silenced: foldhash::HashSet<_> =
            self.silenced_by(&kept, &benign).iter().map(|observation| observation.sample).collect();
        let left: Vec<_> =
            benign.iter().copied().filter(|observation| !silenced.contains(&observation.sample)).collect();
        let Mined { exclusions: mined, obstacle } = if self.choices.only_kept && !kept.is_empty() {
            Mined::default()
        } else {
            self.mine(&attacker, &place, &left, i64::MAX)
        };

        let mut exclusions = [kept, mined].concat();
        loop {
            if exclusions.is_empty() {
                let unplaced = obstacle.is_none().then(|| self.why_unplaced(&attacker, &place, &benign)).flatten();
                return unplaced.map_or_else(|| self.explain_failure(&benign, obstacle), |why| self.give_up(why, None));
            }
            self.stamp(&mut exclusions, &benign);
            let tuned = match rule.excluding(&exclusions, &self.tuner.set.context) {
                Ok(tuned) => tuned,
                Err(why) => return self.give_up(format!("an exclusion cannot be written into it: {why}"), None),
            };
            let mut proposal = self.before.prove(&self.current, tuned, exclusions.clone());
            // The full check starts from more events than the miner's did. What the engineer kept is his to decide.
            let is_defeated = |exclusion: &Exclusion| {
                let hides =
                    |found: &Bypass| exclusion.condition().is_ok_and(|condition| covers(&condition, &found.event));
                proposal.bypass.found.as_ref().is_some_and(hides)
                    && !self.choices.kept.iter().any(|kept| kept.terms == exclusion.terms)
            };
            match exclusions.iter().position(is_defeated) {
                Some(defeated) => _ = exclusions.remove(defeated),
                None => {
                    proposal.later_check = self.later_check(&attacker, &place, &benign);
                    return gated(proposal);
                }
            }
        }
    }

    fn needs_no_tune(&self) -> Option<String> {
        static INTENDED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i)\b(noise is (intended|intentional)|intended noise|(intentionally|deliberately) noisy|noisy (by design|on purpose)|(do not|don't) tune)\b").expect("it is valid")
        });
        let rule = self.before.rule;
        let counts = Counts::of(self.current.observations.iter().copied());
        let comments = rule.text().lines().filter_map(|line| Some(line.split_once("# ")?.1));
        if let Some(mark) = rule.notes.iter().map(String::as_str).chain(comments).find_map(|note| INTENDED.find(note)) {
            return Some(format!("its notes say \"{}\"", mark.as_str()));
        }
        (counts.benign < self.tuner.settings.min_benign).then(|| match (counts.alerts, self.current.already_fixed) {
            (0, 0) => "it has no alerts".into(),
            (alerts, 0) if counts.other == alerts => {
                format!("no person has closed any of its {}", Count(alerts, "alert"))
            }
            (alerts, 0) => format!("people closed {} of its {} as benign", counts.benign, Count(alerts, "alert")),
            (_, fixed) => format!(
                "{} left; the rule as it stands no longer fires on {}, or was changed since",
                Count(counts.benign, "benign alert"),
                Count(fixed, "other")
            ),
        })
    }

    /// The benign closures that have an event and raise no doubt.
    fn minable(&self) -> Vec<&Observation> {
        let is_minable = |observation: &&Observation| {
            observation.verdict == Verdict::Benign
                && observation.sample.is_some_and(|sample| self.trust_by_sample[sample as usize] == Trust::Full)
        };
        self.current.observations.iter().copied().filter(is_minable).collect()
    }

    fn silenced_by<'o>(&self, exclusions: &[Exclusion], observations: &[&'o Observation]) -> Vec<&'o Observation> {
        let any = Condition::Any(exclusions.iter().filter_map(|exclusion| exclusion.condition().ok()).collect());
        let mut answers = vec![None; self.before.own.samples.len()];
        let mut is_covered = |sample: u32| {
            *answers[sample as usize].get_or_insert_with(|| covers(&any, self.before.own.sample(sample as usize)))
        };
        observations.iter().copied().filter(|observation| observation.sample.is_some_and(&mut is_covered)).collect()
    }

    /// Mines `benign`, knowing only the attacks from before `until`.
    fn mine(&self, attacker: &Attacker, place: &Place, benign: &[&Observation], until: i64) -> Mined {
        let own = self.before.own;
        let mut examples = IndexMap::<u32, Example, foldhash::fast::RandomState>::default();
        for (observation, sample) in benign.iter().filter_map(|observation| Some((observation, observation.sample?))) {
            let example =
                examples.entry(sample).or_insert(Example { sample: own.sample(sample as usize), alerts: 0, hosts: 0 });
            example.alerts += 1;
            example.hosts |= observation.host.map_or(0, |host| 1 << (host % 64));
        }
        // Sorted, so that the order of the input makes no difference.
        let mut examples: Vec<_> = examples.into_values().collect();
        examples.sort_unstable_by(|a, b| b.alerts.cmp(&a.alerts).then_with(|| a.sample.iter().cmp(b.sample.iter())));
        if examples.len() > MAX_EXAMPLES {
            // The commonest stand for themselves, and every nth of the rest for its neighbours.
            let rest = examples.split_off(MAX_EXAMPLES / 2);
            let stand_in = |chunk: &[Example<'_>]| chunk.iter().map(|example| example.alerts).sum();
            examples.extend(
                rest.chunks(rest.len().div_ceil(MAX_EXAMPLES / 2))
                    .map(|chunk| Example { alerts: stand_in(chunk), ..chunk[0] }),
            );
        }

        let attacks = own
            .observations
            .iter()
            .filter(|alert| alert.verdict.must_fire() && alert.second.is_none_or(|second| second < until));
        let protected = attacks
            .filter_map(|alert| alert.sample)
            .map(|sample| sample as usize)
            .chain((0..self.trust_by_sample.len()).filter(|&sample| self.trust_by_sample[sample] == Trust::MustFire));
        let protected = indexmap::IndexSet::<usize>::from_iter(protected);
        let must_fire: Vec<_> = protected
            .iter()
            .map(|&sample| own.sample(sample))
            .chain(self.before.must_fire_cases.iter().flatten())
            .collect();
        let allows = |term: &Term| self.choices.allows(term) && place.accepts(term);
        let is_rejected = |terms: &[Term]| self.choices.rejects(terms) || place.check(terms).is_err();
        Miner { attacker, must_fire: &must_fire, allows: &allows, is_rejected: &is_rejected }.mine(&examples)
    }

    fn later_check(&self, attacker: &Attacker, place: &Place, benign: &[&Observation]) -> Option<LaterCheck> {
        let mut seconds: Vec<_> = benign.iter().filter_map(|observation| observation.second).collect();
        seconds.sort_unstable();
        let split =
            *seconds.get((seconds.len() as f64 * EARLIER_SHARE) as usize).filter(|split| **split > seconds[0])?;
        let earlier: Vec<_> = benign
            .iter()
            .copied()
            .filter(|observation| observation.second.is_some_and(|second| second < split))
            .collect();
        let later: Vec<_> =
            self.current.observations.iter().copied().filter(|observation| observation.second >= Some(split)).collect();
        let (all, silenced) = (
            Counts::of(later.iter().copied()),
            Counts::of(self.silenced_by(&self.mine(attacker, place, &earlier, split).exclusions, &later)),
        );
        Some(LaterCheck {
            earlier_benign: earlier.len(),
            later_benign: all.benign,
            later_silenced: silenced.benign,
            later_true_positives: all.true_positives,
            later_lost: silenced.true_positives,
        })
    }

    /// Gives each exclusion a name of its own and the comment that `watch` reads.
    fn stamp(&self, exclusions: &mut [Exclusion], benign: &[&Observation]) {
        let spread = Spread::of(&self.current.observations);
        let review_by = self.tuner.today.saturating_add(jiff::Span::new().days(self.tuner.settings.review_days));
        for index in 0..exclusions.len() {
            let per_day = spread.per_day(self.silenced_by(&exclusions[index..=index], benign).len());
            exclusions[index].comment = Stamp { per_day, owner: self.tuner.owner.to_owned(), review_by }.to_string();
            let stem = exclusions[index].name.clone();
            let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
            exclusions[index].name =
                names.find(|name| exclusions[..index].iter().all(|earlier| earlier.name != *name)).unwrap_or_default();
        }
    }

    /// Why a query cannot take the exclusion that its alerts call for, if that is what stands in the way.
    fn why_unplaced(&self, attacker: &Attacker, place: &Place, benign: &[&Observation]) -> Option<String> {
        self.before.rule.query.as_ref()?;
        let wanted = self.mine(attacker, &Place::ANYWHERE, benign, i64::MAX).exclusions;
        Some(format!("the best exclusion cannot be written into it: {}", place.check(&wanted.first()?.terms).err()?))
    }

    fn explain_failure(&self, minable: &[&Observation], obstacle: Option<Obstacle>) -> Outcome {
        let and = |terms: &[Term]| {
            squelch_records::shorten(&terms.iter().map(Term::to_string).collect::<Vec<_>>().join(" and "), 300)
        };
        let mut benign = self.current.observations.iter().filter(|observation| observation.verdict == Verdict::Benign);
        let reason = match &obstacle {
            Some(Obstacle::CoversAttack(terms)) => format!("the best exclusion ({}) also covers an alert that must keep firing", and(terms)),
            Some(Obstacle::Bypass(terms, bypass)) => format!("the best exclusion ({}) would also hide {}", and(terms), bypass.how),
            None if benign.all(|observation| observation.sample.is_none()) => "its closures came without their events; give the logs with --logs".into(),
            None if minable.len() < 2 && self.trust_by_sample.iter().any(|trust| *trust != Trust::Full) => "its benign closures look like attacks, and need a second look".into(),
            None if self.choices != RuleChoices::default() => "no exclusion is left that the remembered choices allow; --forget clears them".into(),
            None => "its benign alerts share nothing that an attacker could not copy, such as a protected path, a service account or an exact command".into(),
        };
        self.give_up(
            reason,
            obstacle.and_then(|obstacle| if let Obstacle::Bypass(_, bypass) = obstacle { Some(bypass) } else { None }),
        )
    }

    fn give_up(&self, reason: String, bypass: Option<Bypass>) -> Outcome {
        Outcome::NotSafelyTunable {
            reason,
            bypass,
            alternatives: alternatives(self.before.rule, &self.current.observations),
        }
    }
}
