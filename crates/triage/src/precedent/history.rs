//! One rule's labels, and the patterns that they support.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use squelch_engine::Sample;
use squelch_tune::Describer;

use super::record::{Record, Review, Trials};
use super::subject::Key;
use super::{Pattern, Subject};

/// The miner steers round the newest attacks. All of them are checked afterwards.
const ATTACKS_TO_MINE_AROUND: usize = 1000;

/// A pattern with enough trials behind it.
pub(super) struct Support<'a> {
    pub pattern: Arc<Pattern>,
    pub record: &'a Record,
    pub trials: usize,
    /// It holds on any host.
    pub is_mined: bool,
}

/// What it takes to be a precedent.
#[derive(Clone, Copy)]
pub(super) struct Bar {
    pub trials: usize,
    pub trials_to_pool: usize,
}

struct Place {
    record: Record,
    own: Arc<Pattern>,
    pooled: Arc<Pattern>,
}

#[derive(Default)]
pub(super) struct History {
    /// Every benign closure, whatever its pattern.
    pub all: Record,
    places: HashMap<Key, Place>,
    attacked: HashSet<Key>,
    /// The trials of the places that have enough of their own to join in.
    pool: Trials,
    /// Set once the rule has caught an attack on such a place.
    pub is_pool_void: bool,
    described: Vec<Review>,
    attacks: IndexMap<Sample, Arc<Subject>, foldhash::fast::RandomState>,
    /// The time of the last attack that came without a telling event, and so may have fitted any mined pattern.
    void_until: Option<i64>,
    mined: Vec<(Arc<Pattern>, Record)>,
    /// Mining is due again at this many described reviews.
    next_mining: usize,
    /// Since the last mining no evidence was lost, and each review fitted a pattern that had its trials.
    is_settled: bool,
}

impl History {
    pub fn add_benign(&mut self, review: Review, bar: Bar) {
        let subject = &review.subject;
        self.all.add(&review);
        let place = self.places.entry(subject.place_key).or_insert_with(|| {
            let [own, pooled] = [false, true].map(|is_pooled| Arc::new(Pattern::of_place(subject, is_pooled)));
            Place { record: Record::default(), own, pooled }
        });
        let before = place.record.trials.len();
        place.record.add(&review);
        let trials = &place.record.trials;
        if trials.len() > before && trials.len() >= bar.trials_to_pool {
            let joining = if trials.len() == bar.trials_to_pool { trials.starts() } else { &[review.second] };
            joining.iter().for_each(|&start| self.pool.add(start));
            self.is_pool_void |= self.attacked.contains(&subject.place_key);
        }
        if subject.description.is_some() && Some(review.second) > self.void_until {
            let fitting = self.mined.iter_mut().filter(|(pattern, _)| pattern.covers(subject) == Some(true));
            let mut is_explained = false;
            for (_, record) in fitting {
                is_explained |= record.trials.len() >= bar.trials;
                record.add(&review);
            }
            self.is_settled &= is_explained;
            self.described.push(review);
        }
    }

    pub fn add_attack(&mut self, subject: &Arc<Subject>, second: i64, bar: Bar) {
        self.attacked.insert(subject.place_key);
        let trials = self.places.get(&subject.place_key).map_or(0, |place| place.record.trials.len());
        self.is_pool_void |= trials >= bar.trials_to_pool;
        match &subject.description {
            Some(description) if self.attacks.contains_key(&description.sample) => return,
            Some(description) => _ = self.attacks.insert(description.sample.clone(), subject.clone()),
            None => {
                self.void_until = self.void_until.max(Some(second));
                self.described.retain(|review| review.second > second);
            }
        }
        if self.mined.extract_if(.., |(pattern, _)| pattern.covers(subject) != Some(false)).count() > 0 {
            (self.next_mining, self.is_settled) = (0, false);
        }
    }

    /// Whether just such an event has been an attack.
    pub fn is_attack(&self, subject: &Subject) -> bool {
        subject.description.as_ref().is_some_and(|description| self.attacks.contains_key(&description.sample))
    }

    pub fn has_attack(&self) -> bool {
        !self.attacked.is_empty()
    }

    pub fn is_attacked_at(&self, subject: &Subject) -> bool {
        self.attacked.contains(&subject.place_key)
    }

    pub fn record_at(&self, subject: &Subject) -> Option<&Record> {
        self.places.get(&subject.place_key).map(|place| &place.record)
    }

    /// Mines again each time the evidence has grown by a fifth and has something new, so that the cost stays in step.
    pub fn mine_if_due(&mut self, rule: &str, describer: &Describer, bar: Bar) {
        if self.described.len() < self.next_mining.max(bar.trials) || self.all.trials.len() < bar.trials {
            return;
        }
        self.next_mining = self.described.len() + self.described.len() / 5 + 5;
        if std::mem::replace(&mut self.is_settled, true) {
            return;
        }
        let mut hosts = IndexMap::<Key, ()>::new();
        let benign = Vec::from_iter(self.described.iter().filter_map(|Review { subject, .. }| {
            Some((subject.description.as_ref()?, hosts.insert_full(subject.place_key, ()).0 as u64))
        }));
        let attacks = Vec::from_iter(self.attacks.keys().rev().take(ATTACKS_TO_MINE_AROUND));
        let patterns = describer.mine(&benign, &attacks).into_iter().map(|found| Pattern::of_terms(rule, found.terms));
        let patterns =
            patterns.filter(|pattern| self.attacks.values().all(|attack| pattern.covers(attack) == Some(false)));
        let with_record = |pattern: Pattern| {
            let (mut record, mut fits) = (Record::default(), HashMap::default());
            for review in &self.described {
                let sample = review.subject.description.as_ref().map(|description| &description.sample);
                if *fits.entry(sample).or_insert_with(|| pattern.covers(&review.subject) == Some(true)) {
                    record.add(review);
                }
            }
            (Arc::new(pattern), record)
        };
        self.mined = patterns.map(with_record).collect();
    }

    /// The pattern of `subject` that has enough trials from `since` on: a mined one, else that of its place.
    pub fn support(&self, subject: &Subject, since: i64, bar: Bar) -> Option<Support<'_>> {
        for (pattern, record) in &self.mined {
            let trials = record.trials.since(since);
            if trials >= bar.trials && pattern.covers(subject) == Some(true) {
                return Some(Support { pattern: pattern.clone(), record, trials, is_mined: true });
            }
        }
        let place = self.places.get(&subject.place_key).filter(|_| !self.is_attacked_at(subject))?;
        let (pattern, trials) = match place.record.trials.since(since) {
            own if own >= bar.trials => (place.own.clone(), own),
            own if own >= bar.trials_to_pool && !self.is_pool_void => (place.pooled.clone(), self.pool.since(since)),
            _ => return None,
        };
        (trials >= bar.trials).then_some(Support { pattern, record: &place.record, trials, is_mined: false })
    }

    pub fn forget_before(&mut self, second: i64) {
        let forgotten = self.described.extract_if(.., |review| review.second < second).count();
        self.next_mining = self.next_mining.saturating_sub(forgotten);
        self.is_settled &= forgotten == 0;
        let places = self.places.values_mut().map(|place| &mut place.record);
        let records = places.chain(self.mined.iter_mut().map(|(_, record)| record)).chain([&mut self.all]);
        records.for_each(|record| record.forget_before(second));
    }
}
