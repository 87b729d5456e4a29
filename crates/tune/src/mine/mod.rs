//! Describes benign events by a few field conditions that an attacker cannot cheaply satisfy.
//!
//! Each value has some [`forms`]: itself, itself with its numbers open, its folder. A candidate is up to three
//! forms of one event, among them one that says who acted. Candidates are taken greedily by the alerts that they
//! add, unless they cover an attack or the bypass check defeats them. Then those that differ in one value become
//! lists, and each is narrowed by whatever else its events have in common.

mod forms;
mod polish;

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use squelch_engine::{Sample, evaluate};
use squelch_rules::{Condition, Exclusion, Matcher, Term, Test, fold};

use crate::bypass::{Attacker, Bypass};
use crate::roles::{Fact, Facts, Role};
pub(crate) use forms::outline;
use forms::{Breadth, Form};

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

impl<'a> Search<'a> {
    fn add_example(&mut self, facts: &Facts<'a>) {
        let knowledge = self.miner.attacker.knowledge;
        let has_program = facts.value(Role::Program).is_some();
        let mut ladders = Vec::new();
        for fact in facts.distinct() {
            let anchors = match fact.role {
                Role::Program | Role::Parent => knowledge.is_protected(fact.value),
                // Beside a file, a hash is that file's. A protected path says as much, and outlives the next patch.
                Role::Hash => {
                    !has_program
                        || facts.is_start()
                            && facts.value(Role::Program).is_some_and(|path| !knowledge.is_protected(path))
                }
                Role::Account => knowledge.is_trusted_account(fact.value, facts),
                Role::File => !has_program && knowledge.is_protected(fact.value),
                Role::Origin | Role::Command | Role::Script | Role::Signer => !has_program,
                _ => false,
            };
            // A person's name makes an exclusion that fits one desk, and the person is who gets phished.
            if matches!(fact.role, Role::Account | Role::Hash | Role::Signer) && has_program && !anchors {
                continue;
            }
            let ladder = self.ladder(fact, anchors);
            ladders
                .extend((!ladder.is_empty() && (fact.role != Role::SignatureStatus || !has_program)).then_some(ladder));
        }
        ladders.sort_by_key(|ladder| self.atoms[ladder[0]].role);
        self.ladders.push(ladders);
    }

    /// The atoms of a value, from the exact one on.
    fn ladder(&mut self, fact: Fact<'a>, anchors: bool) -> Vec<usize> {
        if let Some(known) = self.known_ladders.get(&(fact.field, fact.value, fact.role)) {
            return known.clone();
        }
        let mut ladder = Vec::new();
        for form in forms::forms(fact, self.miner.attacker.knowledge) {
            let Form { breadth, matcher, value } = self.sayable(form, fact);
            let key = (fact.field.to_owned(), matcher, fold(&value));
            let term = Term { field: fact.field.to_owned(), matcher, values: vec![value] };
            if let Some(known) = self.atoms.get_index_of(&key) {
                ladder.push(known);
            } else if (self.miner.can_say)(&term) && (self.miner.allows)(&term) && !self.is_rules_own(&term) {
                ladder.push(self.atoms.len());
                self.atoms.insert(key, Atom { role: fact.role, breadth, term, anchors, condition: OnceCell::new() });
            }
        }
        self.known_ladders.insert((fact.field, fact.value, fact.role), ladder.clone());
        ladder
    }

    /// Where the language has no regular expressions, a value's exact form is the value itself.
    fn sayable(&self, form: Form, fact: Fact) -> Form {
        let any_regex = || Term { field: fact.field.to_owned(), matcher: Matcher::Regex, values: vec!["a+".into()] };
        if (form.breadth, form.matcher) == (Breadth::Exact, Matcher::Regex) && !(self.miner.can_say)(&any_regex()) {
            return Form { matcher: Matcher::Equals, value: fact.value.to_owned(), ..form };
        }
        form
    }

    /// Whether `term` only repeats a clause that the rule detects by.
    fn is_rules_own(&self, term: &Term) -> bool {
        let mut own = self.miner.attacker.rule.clauses().filter(|(clause, negated)| {
            !negated && clause.tests.len() <= 2 && clause.field.as_ref() == Some(&term.field)
        });
        // A regular expression is dear to compile, and can only repeat another.
        let is_alike = |test: &Test| matches!(test, Test::Regex(_)) == (term.matcher == Matcher::Regex);
        own.any(|(clause, _)| {
            clause.tests.iter().all(is_alike)
                && term.condition().is_ok_and(|condition| Condition::Clause(clause.clone()).implies(&condition))
        })
    }

    /// Offers each choice of up to three atoms that starts with who acted.
    fn each_candidate(&self, example: usize, facts: &Facts, offer: &mut impl FnMut(&[usize])) {
        let ladders = &self.ladders[example];
        let has_program = facts.value(Role::Program).is_some();
        // Where the rule spells out the program's whole path, its parent or account says who acted.
        let exactly = |fact: Fact| Term {
            field: fact.field.to_owned(),
            matcher: Matcher::Equals,
            values: vec![fact.value.to_owned()],
        };
        let is_program_given = facts.of(Role::Program).any(|fact| self.is_rules_own(&exactly(fact)));
        for (first, ladder) in ladders.iter().enumerate() {
            for &lead in ladder {
                let atom = &self.atoms[lead];
                let is_program = matches!(atom.role, Role::Program | Role::Hash);
                if !atom.anchors || (has_program && !is_program && !is_program_given) {
                    continue;
                }
                let others: Vec<_> = ladders
                    .iter()
                    .enumerate()
                    .filter(|(other, ladder)| {
                        *other != first && !(has_program && self.atoms[ladder[0]].role == Role::Hash)
                    })
                    .collect();
                // An account alone would silence all that the rule could ever say about it.
                if atom.role != Role::Account || others.iter().all(|(_, ladder)| !self.atoms[ladder[0]].role.is_deed())
                {
                    offer(&[lead]);
                }
                for (position, (_, second)) in others.iter().enumerate() {
                    for &second in *second {
                        offer(&[lead, second]);
                        others[position + 1..]
                            .iter()
                            .flat_map(|(_, third)| *third)
                            .for_each(|&third| offer(&[lead, second, third]));
                    }
                }
            }
        }
    }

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
