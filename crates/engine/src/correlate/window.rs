//! Finds the stretches of one group's matches for which a correlation fires. A match is used by one firing at most.

use foldhash::HashMap;
use squelch_rules::{Comparison, Correlation, CorrelationKind as Kind};

use super::Occurrence;

type Fire<'a> = &'a mut dyn FnMut(&[Occurrence]);

/// `group` is in time order. Returns the highest measure seen.
pub(super) fn find(correlation: &Correlation, group: &[Occurrence], fire: Fire) -> Option<f64> {
    let span = i64::try_from(correlation.timespan.as_micros()).unwrap_or(i64::MAX);
    let mut judge = Judge { correlation, span, peak: None };
    let only_lower_bounds = correlation
        .bounds
        .iter()
        .all(|(comparison, _)| matches!(comparison, Comparison::AtLeast | Comparison::Greater));
    let every_rule = correlation.rules.len() as f64;
    match correlation.kind {
        Kind::TemporalOrdered if judge.holds(every_rule) && !judge.holds(every_rule - 1.0) => {
            judge.in_order(group, fire)
        }
        _ if only_lower_bounds && accumulates(correlation.kind) => judge.sliding(group, fire),
        _ => judge.whole_windows(group, fire),
    }
    judge.peak
}

/// Whether a [`Tally`] can follow the measure match by match.
fn accumulates(kind: Kind) -> bool {
    matches!(kind, Kind::EventCount | Kind::ValueCount | Kind::Temporal | Kind::ValueSum)
}

#[derive(Default)]
struct Tally {
    events: usize,
    sum: f64,
    values: HashMap<u64, usize>,
}

impl Tally {
    fn change(&mut self, kind: Kind, occurrence: &Occurrence, by: isize) {
        self.events = self.events.wrapping_add_signed(by);
        match kind {
            Kind::ValueSum | Kind::ValueAverage => self.sum += f64::from_bits(occurrence.value) * by as f64,
            Kind::ValueCount | Kind::Temporal | Kind::ValueShare => {
                let count = self.values.entry(occurrence.value).or_default();
                *count = count.wrapping_add_signed(by);
                if *count == 0 {
                    self.values.remove(&occurrence.value);
                }
            }
            _ => {}
        }
    }

    /// `window` holds the matches that are in the tally.
    fn measure(&self, kind: Kind, window: &[Occurrence]) -> f64 {
        match kind {
            Kind::EventCount => self.events as f64,
            Kind::ValueCount | Kind::Temporal | Kind::ValueShare => self.values.len() as f64,
            Kind::ValueSum => self.sum,
            Kind::ValueAverage => self.sum / self.events as f64,
            Kind::ValuePercentile(percent) => percentile(window, percent),
            Kind::TemporalOrdered => rules_in_order(window) as f64,
        }
    }
}

/// Interpolates between the two nearest values.
fn percentile(window: &[Occurrence], percent: f64) -> f64 {
    let mut values: Vec<f64> = window.iter().map(|occurrence| f64::from_bits(occurrence.value)).collect();
    values.sort_by(f64::total_cmp);
    let rank = percent / 100.0 * (values.len() - 1) as f64;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

/// The most rules that match in the order in which they are listed.
fn rules_in_order(window: &[Occurrence]) -> usize {
    let mut lowest_ends: Vec<u32> = Vec::new();
    for occurrence in window {
        match lowest_ends.iter_mut().find(|end| **end >= occurrence.member) {
            Some(end) => *end = occurrence.member,
            None => lowest_ends.push(occurrence.member),
        }
    }
    lowest_ends.len()
}

struct Judge<'a> {
    correlation: &'a Correlation,
    span: i64,
    peak: Option<f64>,
}

impl Judge<'_> {
    fn holds(&self, measure: f64) -> bool {
        self.correlation.bounds.iter().all(|(comparison, bound)| comparison.holds(measure, *bound))
    }

    fn fires(&mut self, measure: f64) -> bool {
        self.peak = Some(self.peak.map_or(measure, |peak| peak.max(measure)));
        self.holds(measure)
    }

    fn within(&self, first: &Occurrence, last: &Occurrence) -> bool {
        last.microsecond - first.microsecond <= self.span
    }

    /// A threshold fires as soon as the last `timespan` reaches it.
    fn sliding(&mut self, group: &[Occurrence], fire: Fire) {
        let kind = self.correlation.kind;
        let (mut start, mut tally) = (0, Tally::default());
        for (end, occurrence) in group.iter().enumerate() {
            tally.change(kind, occurrence, 1);
            while !self.within(&group[start], occurrence) {
                tally.change(kind, &group[start], -1);
                start += 1;
            }
            if self.fires(tally.measure(kind, &group[start..=end])) {
                fire(&group[start..=end]);
                (start, tally) = (end + 1, Tally::default());
            }
        }
    }

    /// An upper bound or an average can be judged only on a whole `timespan`, which opens at a match.
    fn whole_windows(&mut self, group: &[Occurrence], fire: Fire) {
        let kind = self.correlation.kind;
        let (mut start, mut end, mut tally) = (0, 0, Tally::default());
        while start < group.len() {
            while end < group.len() && self.within(&group[start], &group[end]) {
                tally.change(kind, &group[end], 1);
                end += 1;
            }
            let window = &group[start..end];
            let measure = tally.measure(kind, window);
            let falls_short = |&(comparison, bound): &(Comparison, f64)| {
                !comparison.holds(measure, bound)
                    && measure <= bound
                    && !matches!(comparison, Comparison::Less | Comparison::NotEqual)
            };
            if kind == Kind::ValueShare {
                let share =
                    |occurrence: &Occurrence| 100.0 * tally.values[&occurrence.value] as f64 / window.len() as f64;
                let chosen: Vec<_> =
                    window.iter().filter(|occurrence| self.fires(share(occurrence))).copied().collect();
                if !chosen.is_empty() {
                    fire(&chosen);
                }
            } else if self.fires(measure) {
                fire(window);
            } else if accumulates(kind) && self.correlation.bounds.iter().any(falls_short) {
                // A window that opens a little later may still get there.
                tally.change(kind, &group[start], -1);
                start += 1;
                continue;
            }
            (start, tally) = (end, Tally::default());
        }
    }

    /// Every rule in turn, each on an event of its own.
    fn in_order(&mut self, group: &[Occurrence], fire: Fire) {
        // For each rule, the two latest runs that end with it. The latest may end with the very event at hand.
        let mut runs: Vec<[Vec<Occurrence>; 2]> = vec![Default::default(); self.correlation.rules.len()];
        for occurrence in group {
            let member = occurrence.member as usize;
            let is_usable = |run: &&Vec<Occurrence>| {
                run.first().is_some_and(|first| self.within(first, occurrence))
                    && run.iter().all(|earlier| earlier.origin != occurrence.origin)
            };
            let earlier = if member == 0 { Some(Vec::new()) } else { runs[member - 1].iter().find(is_usable).cloned() };
            let Some(mut run) = earlier else { continue };
            run.push(*occurrence);
            if self.fires(run.len() as f64) {
                fire(&run);
                runs.fill(Default::default());
            } else {
                runs[member] = [run, std::mem::take(&mut runs[member][0])];
            }
        }
    }
}
