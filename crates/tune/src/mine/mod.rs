//! Describes benign events by a few field conditions that an attacker cannot cheaply satisfy.
//!
//! Each value has some [`forms`]: itself, itself with its numbers open, its folder. A candidate is up to three
//! forms of one event, among them one that says who acted. Candidates are taken greedily by the alerts that they
//! add, unless they cover an attack or the bypass check defeats them. Then those that differ in one value become
//! lists, and each is narrowed by whatever else its events have in common.

mod candidates;
mod forms;
mod polish;

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use squelch_engine::{Sample, evaluate};
use squelch_rules::{Condition, Exclusion, Matcher, Term};

use crate::bypass::{Attacker, Bypass};
use crate::roles::Role;
use forms::Breadth;
pub(crate) use forms::outline;

/// The events of a candidate that the bypass check starts from.
const SEEDS: usize = 12;
/// The most distinct events of one rule that are mined. All of them are counted and checked.
const MAX_EXAMPLES: usize = 3000;
const MAX_PICKS: usize = 150;

/// A distinct benign event.
#[derive(Clone, Copy)]
pub(crate) struct Example<'a> {
    pub sample: &'a Sample,
    pub alerts: usize,
    /// The hosts that it was seen on, hashed into bits.
    pub hosts: u64,
}

pub(crate) struct Miner<'a> {
    pub attacker: &'a Attacker<'a>,
    /// No exclusion may cover one of these.
    pub must_fire: &'a [&'a Sample],
    /// Whether the rule's language can say a term.
    pub can_say: &'a dyn Fn(&Term) -> bool,
    /// Whether the engineer allows it.
    pub allows: &'a dyn Fn(&Term) -> bool,
    /// Whether these terms have no place together, or the engineer has turned them down.
    pub is_rejected: &'a dyn Fn(&[Term]) -> bool,
}

/// Why the candidate with the most alerts behind it was dropped.
#[derive(Clone, Debug)]
pub(crate) enum Obstacle {
    CoversAttack(Vec<Term>),
    Bypass(Vec<Term>, Bypass),
}

#[derive(Default)]
pub(crate) struct Mined {
    pub exclusions: Vec<Exclusion>,
    pub obstacle: Option<Obstacle>,
}

/// A form of some field, shared by all examples that have it.
struct Atom {
    role: Role,
    breadth: Breadth,
    term: Term,
    /// Whether an attacker cannot cheaply satisfy it.
    anchors: bool,
    condition: OnceCell<Condition>,
}

impl Atom {
    fn answer(&self, sample: &Sample) -> Option<bool> {
        let condition = self.condition.get_or_init(|| self.term.condition().unwrap_or(Condition::constant(false)));
        evaluate(condition, sample)
    }
}

/// Positions in [`Search::atoms`], one for each field, in order.
type Candidate = Vec<usize>;

struct Search<'a> {
    miner: &'a Miner<'a>,
    examples: &'a [Example<'a>],
    atoms: IndexMap<(String, Matcher, String), Atom, RandomState>,
    /// For each example and each of its fields, its atoms from the exact one on.
    ladders: Vec<Vec<Vec<usize>>>,
    /// The same for each field and value, since most values come again and again.
    known_ladders: HashMap<(&'a str, &'a str, Role), Vec<usize>>,
    takes_regex: HashMap<&'a str, bool>,
    staged: Vec<OnceCell<Vec<Bypass>>>,
}

impl Miner<'_> {
    pub fn mine(&self, mut examples: Vec<Example>) -> Mined {
        // Sorted, so that the order of the input makes no difference.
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

        let mut search = Search {
            miner: self,
            examples: &examples,
            atoms: IndexMap::default(),
            ladders: Vec::new(),
            known_ladders: HashMap::default(),
            takes_regex: HashMap::default(),
            staged: vec![OnceCell::new(); examples.len()],
        };
        let mut candidates = IndexMap::<Candidate, Vec<usize>, RandomState>::default();
        for (index, example) in examples.iter().enumerate() {
            let facts = self.attacker.roles.facts(example.sample);
            search.add_example(&facts);
            search.each_candidate(index, &facts, &mut |candidate| match candidates.get_mut(candidate) {
                Some(members) => members.push(index),
                None => _ = candidates.insert(candidate.to_vec(), vec![index]),
            });
        }
        let (picks, obstacle) = search.pick(&candidates);
        Mined { exclusions: search.polish(picks), obstacle }
    }
}

impl Search<'_> {
    fn alerts(&self, members: impl IntoIterator<Item = usize>) -> usize {
        members.into_iter().map(|member| self.examples[member].alerts).sum()
    }

    /// The exact atom that `member` has for the field of `atom`.
    fn exact(&self, member: usize, atom: usize) -> Option<usize> {
        self.ladders[member].iter().find(|ladder| ladder.contains(&atom)).map(|ladder| ladder[0])
    }

    /// A loose form needs different values behind it: the looser, the more.
    fn is_earned(&self, candidate: &[usize], members: &[usize]) -> bool {
        candidate.iter().all(|&atom| {
            let Atom { role, breadth, term, .. } = &self.atoms[atom];
            let needed = match (role, breadth) {
                // A hash that is seen on one machine only is as likely to be the attacker's.
                (Role::Hash, _) => {
                    return members.iter().fold(0, |hosts, &member| hosts | self.examples[member].hosts).count_ones()
                        >= 3;
                }
                (_, Breadth::Exact) => return true,
                (_, Breadth::Numbered) => 2,
                // Only a system folder has writable ones below it, and so this form. It holds every kind of program.
                (Role::Program, _) if term.values[0].ends_with("]+$") => 6,
                _ => 3,
            };
            let mut values = Vec::new();
            members.iter().filter_map(|&member| self.exact(member, atom)).any(|value| {
                if !values.contains(&value) {
                    values.push(value);
                }
                values.len() >= needed
            })
        })
    }

    fn holds(&self, candidate: &[usize], sample: &Sample) -> bool {
        candidate.iter().all(|&atom| self.atoms[atom].answer(sample) == Some(true))
    }

    fn terms(&self, candidate: &[usize]) -> Vec<Term> {
        candidate.iter().map(|&atom| self.atoms[atom].term.clone()).collect()
    }

    fn obstacle(&self, candidate: &[usize], members: &[usize]) -> Option<Obstacle> {
        // A row that lacks the field may stand for an event that has the value.
        let may_hold = |attack| candidate.iter().all(|&atom| self.atoms[atom].answer(attack) != Some(false));
        if self.miner.must_fire.iter().copied().any(may_hold) {
            return Some(Obstacle::CoversAttack(self.terms(candidate)));
        }
        let seeds = members.iter().step_by(members.len().div_ceil(SEEDS));
        let mut staged = seeds
            .flat_map(|&seed| self.staged[seed].get_or_init(|| self.miner.attacker.stage(self.examples[seed].sample)));
        staged
            .find(|staged| self.holds(candidate, &staged.event))
            .map(|staged| Obstacle::Bypass(self.terms(candidate), staged.clone()))
    }

    /// Each pick comes with the examples that it was the first to cover.
    fn pick(
        &self,
        candidates: &IndexMap<Candidate, Vec<usize>, RandomState>,
    ) -> (Vec<(Candidate, Vec<usize>)>, Option<Obstacle>) {
        // Among equals the tightest forms win, then a path over a hash, then the fewest terms.
        let rank = |index: usize, alerts: usize| {
            let candidate = candidates.get_index(index).map_or(&[][..], |(candidate, _)| candidate);
            let breadth: usize = candidate.iter().map(|&atom| self.atoms[atom].breadth as usize).sum();
            (alerts, Reverse(breadth), Reverse(self.atoms[candidate[0]].role), Reverse(candidate.len()), Reverse(index))
        };
        let supported =
            candidates.values().enumerate().map(|(index, members)| (index, self.alerts(members.iter().copied())));
        let mut queue: BinaryHeap<_> = supported.map(|(index, alerts)| rank(index, alerts)).collect();
        let (mut covered, mut left) = (vec![false; self.examples.len()], self.examples.len());
        let (mut picks, mut main_obstacle, mut most) = (Vec::new(), None, (0, 0));
        while let Some((promised, .., Reverse(index))) = queue.pop().filter(|_| picks.len() < MAX_PICKS && left > 0) {
            let Some((candidate, members)) = candidates.get_index(index) else { break };
            let alerts = self.alerts(members.iter().copied().filter(|&member| !covered[member]));
            // A candidate's gain only shrinks, so one that keeps its place at the top is the best.
            if alerts < promised {
                queue.extend((alerts > 0).then(|| rank(index, alerts)));
            } else if self.is_earned(candidate, members) && !(self.miner.is_rejected)(&self.terms(candidate)) {
                match self.obstacle(candidate, members) {
                    // Of the candidates that cover the most, the narrowest shows what really stands in the way.
                    Some(obstacle) if (alerts, candidate.len()) > most => {
                        (most, main_obstacle) = ((alerts, candidate.len()), Some(obstacle))
                    }
                    Some(_) => {}
                    None => {
                        let held = (0..covered.len()).filter(|&example| {
                            !covered[example] && self.holds(candidate, self.examples[example].sample)
                        });
                        let held: Vec<_> = held.collect();
                        held.iter().for_each(|&example| covered[example] = true);
                        left -= held.len();
                        picks.push((candidate.clone(), held));
                    }
                }
            }
        }
        (picks, main_obstacle)
    }
}
