//! One rule's way from its evidence to an outcome.

use indexmap::IndexMap;
use rayon::prelude::*;
use squelch_records::Count;
use squelch_rules::{Condition, Exclusion, Place, Term};

use super::{LaterCheck, Outcome, Tuner, gated};
use crate::alternatives::{alternatives, raised_threshold};
use crate::bypass::Attacker;
use crate::doubt::doubt;
use crate::evidence::{Counts, Observation, RuleEvidence, Verdict};
use crate::mine::{Example, Mined, Miner, Obstacle};
use crate::prove::{Before, Current, Spread, covers};
use crate::roles::Roles;
use crate::{Bypass, Doubt, Knowledge, RuleChoices, Stamp};

/// The share of the benign alerts, by time, from which the later ones are predicted.
const EARLIER_SHARE: f64 = 0.7;

/// How far the benign closures of an event are believed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    Full,
    NotMined,
    MustFire,
}

/// The trust in each distinct event, and the doubts for people to look at.
pub(super) fn doubts(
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
pub(super) struct Job<'a> {
    pub tuner: &'a Tuner<'a>,
    pub before: Before<'a>,
    pub current: Current<'a>,
    pub roles: Roles,
    pub trust_by_sample: Vec<Trust>,
    pub choices: RuleChoices,
}

impl Job<'_> {
    pub fn tune(&self) -> Outcome {
        self.needs_no_tune().map_or_else(|| self.find_fix(), |reason| Outcome::NoTuneNeeded { reason })
    }

    pub fn find_fix(&self) -> Outcome {
        let rule = self.before.rule;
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
            let mut proposal = self.before.prove(&self.current, tuned, exclusions.clone(), true);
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
        let intended = regex!(
            r"(?i)\b(noise is (intended|intentional)|intended noise|(intentionally|deliberately) noisy|noisy (by design|on purpose)|(do not|don't) tune)\b"
        );
        let rule = self.before.rule;
        let counts = Counts::of(self.current.observations.iter().copied());
        let comments = rule.text().lines().filter_map(|line| Some(line.split_once("# ")?.1));
        if let Some(mark) = rule.notes.iter().map(String::as_str).chain(comments).find_map(|note| intended.find(note)) {
            return Some(format!("its notes say \"{}\"", mark.as_str()));
        }
        (counts.benign < self.tuner.settings.min_benign).then(|| match (counts.alerts, self.current.already_fixed) {
            (0, 0) => "it has no closed alerts".into(),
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
    pub(super) fn minable(&self) -> Vec<&Observation> {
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
        let (can_say, allows) = (|term: &Term| place.accepts(term), |term: &Term| self.choices.allows(term));
        let is_rejected = |terms: &[Term]| self.choices.rejects(terms) || place.check(terms).is_err();
        Miner { attacker, must_fire: &must_fire, can_say: &can_say, allows: &allows, is_rejected: &is_rejected }
            .mine(examples.into_values().collect())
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
    pub(super) fn stamp(&self, exclusions: &mut [Exclusion], benign: &[&Observation]) {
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

    pub(super) fn give_up(&self, reason: String, bypass: Option<Bypass>) -> Outcome {
        Outcome::NotSafelyTunable {
            reason,
            bypass,
            alternatives: alternatives(self.before.rule, &self.current.observations),
        }
    }
}
