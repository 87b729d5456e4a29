//! The atoms of each example, and the candidates that can be made of them.

use std::cell::OnceCell;

use squelch_rules::{Condition, Matcher, Term, Test, fold};

use super::forms::{self, Breadth, Form};
use super::{Atom, Search};
use crate::roles::{Fact, Facts, Role};

impl<'a> Search<'a> {
    pub(super) fn add_example(&mut self, facts: &Facts<'a>) {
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
        for Form { breadth, mut matcher, mut value } in forms::forms(fact, self.miner.attacker.knowledge) {
            // Where the language has no regular expressions, a value's exact form is the value itself.
            if matcher == Matcher::Regex && !self.takes_regex(fact.field) {
                if breadth != Breadth::Exact {
                    continue;
                }
                (matcher, value) = (Matcher::Equals, fact.value.to_owned());
            }
            let key = (fact.field.to_owned(), matcher, fold(&value));
            let term = Term { field: fact.field.to_owned(), matcher, values: vec![value] };
            // Few regular expressions are ever picked, and `is_rejected` tries those.
            let can_say = || matcher == Matcher::Regex || (self.miner.can_say)(&term);
            if let Some(known) = self.atoms.get_index_of(&key) {
                ladder.push(known);
            } else if can_say() && (self.miner.allows)(&term) && !self.is_rules_own(&term) {
                ladder.push(self.atoms.len());
                self.atoms.insert(key, Atom { role: fact.role, breadth, term, anchors, condition: OnceCell::new() });
            }
        }
        self.known_ladders.insert((fact.field, fact.value, fact.role), ladder.clone());
        ladder
    }

    fn takes_regex(&mut self, field: &'a str) -> bool {
        let any = || Term { field: field.to_owned(), matcher: Matcher::Regex, values: vec!["a+".into()] };
        *self.takes_regex.entry(field).or_insert_with(|| (self.miner.can_say)(&any()))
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
    pub(super) fn each_candidate(&self, example: usize, facts: &Facts, offer: &mut impl FnMut(&[usize])) {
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
}
