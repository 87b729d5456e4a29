//! From the miner's picks to a few exclusions that read well.

use std::cmp::Reverse;

use squelch_rules::{Exclusion, Term};

use super::forms::Breadth;
use super::{Candidate, Search};
use crate::knowledge::file_name;
use crate::roles::Role;

/// One closure is an anecdote: it can add to a list, but gets no exclusion of its own.
const MIN_SUPPORT: usize = 2;
const MAX_EXCLUSIONS: usize = 8;
const MAX_VALUES: usize = 20;
/// Fewer alerts than this have values in common by chance.
const MIN_ALERTS_TO_NARROW: usize = 5;

/// For each field, the atoms of which one must hold.
struct Draft {
    lists: Vec<Vec<usize>>,
    members: Vec<usize>,
}

impl Search<'_> {
    pub(super) fn polish(&self, picks: Vec<(Candidate, Vec<usize>)>) -> Vec<Exclusion> {
        let draft = |(candidate, members): (Candidate, _)| Draft {
            lists: candidate.iter().map(|&atom| vec![atom]).collect(),
            members,
        };
        let mut drafts =
            self.merge(self.merge(picks.into_iter().map(draft)).into_iter().map(|draft| self.narrow(draft)));
        let alerts = |draft: &Draft| self.alerts(draft.members.iter().copied());
        drafts.retain(|draft| alerts(draft) >= MIN_SUPPORT.max(self.alerts(0..self.examples.len()) / 200));
        drafts.sort_by_cached_key(|draft| Reverse(alerts(draft)));
        drafts.into_iter().take(MAX_EXCLUSIONS).map(|draft| self.exclusion(draft)).collect()
    }

    /// Joins drafts that differ in one field, which excludes exactly what they did apart.
    fn merge(&self, drafts: impl Iterator<Item = Draft>) -> Vec<Draft> {
        let mut merged: Vec<Draft> = Vec::new();
        for draft in drafts {
            match merged.iter_mut().find_map(|earlier| Some((self.joins_at(earlier, &draft)?, earlier))) {
                Some((field, earlier)) => {
                    earlier.lists[field].extend(&draft.lists[field]);
                    earlier.lists[field].sort_unstable();
                    earlier.lists[field].dedup();
                    earlier.members.extend(draft.members);
                }
                None => merged.push(draft),
            }
        }
        merged
    }

    /// The one field in which two drafts differ, if they can share a list there.
    fn joins_at(&self, one: &Draft, other: &Draft) -> Option<usize> {
        let mut differing = (0..one.lists.len()).filter(|&field| one.lists.get(field) != other.lists.get(field));
        let field = differing.next().filter(|_| differing.next().is_none() && one.lists.len() == other.lists.len())?;
        let [ours, theirs] = [one, other].map(|draft| &self.atoms[draft.lists[field][0]].term);
        let fits = one.lists[field].len() + other.lists[field].len() <= MAX_VALUES;
        (fits && ours.field == theirs.field && ours.matcher == theirs.matcher).then_some(field)
    }

    /// Adds what all of the draft's events have in common. It costs none of them, and leaves less room to hide in.
    fn narrow(&self, mut draft: Draft) -> Draft {
        if self.alerts(draft.members.iter().copied()) < MIN_ALERTS_TO_NARROW {
            return draft;
        }
        for ladder in &self.ladders[draft.members[0]] {
            let first = &self.atoms[ladder[0]];
            let is_used = draft.lists.iter().any(|list| self.atoms[list[0]].term.field == first.term.field);
            let is_stable = match first.role {
                Role::Parent => first.anchors,
                Role::Account => {
                    first.anchors && !draft.lists.iter().any(|list| self.atoms[list[0]].role == Role::Account)
                }
                Role::File | Role::Object | Role::Detail | Role::Command => true,
                _ => false,
            };
            let is_common = |atom: &&usize| {
                let is_shared = draft.members.iter().all(|&member| self.exact(member, **atom).is_some());
                is_shared && (self.atoms[**atom].breadth == Breadth::Exact || self.is_earned(&[**atom], &draft.members))
            };
            if let Some(&atom) =
                ladder.iter().filter(|_| is_stable && !is_used && draft.lists.len() < 4).find(is_common)
            {
                draft.lists.push(vec![atom]);
            }
        }
        draft.lists.sort_by_key(|list| self.atoms[list[0]].role);
        draft
    }

    fn exclusion(&self, draft: Draft) -> Exclusion {
        let term = |list: &Vec<usize>| {
            let mut values: Vec<_> = list.iter().map(|&atom| self.atoms[atom].term.values[0].clone()).collect();
            values.sort_by_key(|value| value.to_lowercase());
            Term { values, ..self.atoms[list[0]].term.clone() }
        };
        Exclusion { name: self.name(&draft), terms: draft.lists.iter().map(term).collect(), comment: String::new() }
    }

    /// Named for who acted: the program, else its folder, else the account or address.
    fn name(&self, draft: &Draft) -> String {
        let lead = &self.atoms[draft.lists[0][0]];
        let sample = self.examples[draft.members[0]].sample;
        let facts = self.miner.attacker.roles.facts(sample);
        let value = facts.value(Role::Program).or(sample.get(&lead.term.field)).unwrap_or_default();
        let name = match (lead.role, lead.breadth) {
            _ if draft.lists[0].len() > 1 => {
                if lead.role == Role::Program {
                    "known_programs"
                } else {
                    "known"
                }
            }
            (Role::Script | Role::Command, _) => "known_command",
            (Role::Origin, _) => "known_source",
            (Role::Program, Breadth::Folder | Breadth::Tree) => {
                let is_word = |part: &&str| part.len() > 2 && part.chars().all(|c| c.is_alphanumeric() || c == ' ');
                lead.term.values[0].rsplit(['\\', '/']).find(is_word).unwrap_or("folder")
            }
            _ => file_name(value).split(['.', '@']).next().unwrap_or_default(),
        };
        let words: Vec<_> =
            name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(3).collect();
        let name: String = words.join("_").to_ascii_lowercase().chars().take(32).collect();
        if name.is_empty() { "known".into() } else { name }
    }
}
