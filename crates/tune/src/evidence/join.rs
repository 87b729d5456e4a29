//! Finds the events of closures that came without one, by rule, time and entities.

use squelch_engine::Sample;
use squelch_records::{Alert, Entities};

/// An alert is raised at its event or, by a scheduled search, some minutes after it.
const MAX_DELAY_SECONDS: i64 = 15 * 60;
/// Allows for clocks that differ, and for exports that drop the seconds.
const MAX_LEAD_SECONDS: i64 = 60;

pub(super) struct Closure {
    pub rule: usize,
    /// Its position among the rule's observations.
    pub observation: usize,
    pub second: Option<i64>,
    pub entities: Entities,
    pub reference: Box<str>,
    pub must_fire: bool,
}

pub(super) struct Joiner {
    /// In order of rule and time, each with the nearest distance so far and the events at it.
    closures: Vec<(Closure, i64, Vec<Sample>)>,
}

impl Joiner {
    pub fn new(closures: Vec<Closure>) -> Joiner {
        let mut closures: Vec<_> = closures.into_iter().map(|closure| (closure, i64::MAX, Vec::new())).collect();
        closures.sort_by_key(|(closure, ..)| (closure.rule, closure.second));
        Joiner { closures }
    }

    /// Considers an alert that `rule` raises on the logs.
    pub fn offer(
        &mut self,
        rule: usize,
        alert: &Alert,
        sample: impl FnOnce() -> Result<Sample, String>,
    ) -> Result<(), String> {
        let Some(second) = alert.time.map(|time| time.as_second()) else { return Ok(()) };
        let from = |second| {
            self.closures.partition_point(|(closure, ..)| (closure.rule, closure.second) < (rule, Some(second)))
        };
        let near = from(second - MAX_LEAD_SECONDS)..from(second + MAX_DELAY_SECONDS + 1);
        let mut fitting =
            self.closures[near].iter_mut().filter(|(closure, ..)| agree(&closure.entities, &alert.entities)).peekable();
        if fitting.peek().is_none() {
            return Ok(());
        }
        let sample = sample()?;
        for (closure, nearest, samples) in fitting {
            let distance = (closure.second.unwrap_or(second) - second).abs();
            // An attack's event may be any that fits.
            let distance = if closure.must_fire { 0 } else { distance };
            if distance < *nearest {
                (*nearest, *samples) = (distance, Vec::new());
            }
            if distance == *nearest && !samples.contains(&sample) {
                samples.push(sample.clone());
            }
        }
        Ok(())
    }

    /// The closures that were joined. A benign one that fits different events equally well is not.
    pub fn finish(self) -> impl Iterator<Item = (Closure, Vec<Sample>)> {
        let is_joined = |(closure, _, samples): &(Closure, i64, Vec<Sample>)| {
            samples.len() == 1 || (closure.must_fire && !samples.is_empty())
        };
        self.closures.into_iter().filter(is_joined).map(|(closure, _, samples)| (closure, samples))
    }
}

/// Whether the two share a value in every kind of entity that both have. Domains are left off, since tools differ in that.
fn agree(closure: &Entities, alert: &Entities) -> bool {
    let short = |kind: &str, value: &str| {
        let value = value.to_lowercase();
        match kind {
            "host" if value.parse::<std::net::IpAddr>().is_err() => {
                value.split('.').next().unwrap_or_default().to_owned()
            }
            "user" => value.rsplit('\\').next().and_then(|name| name.split('@').next()).unwrap_or_default().to_owned(),
            _ => value,
        }
    };
    closure.iter().zip(alert.iter()).all(|((kind, ours), (_, theirs))| {
        ours.is_empty()
            || theirs.is_empty()
            || ours.iter().any(|ours| theirs.iter().any(|theirs| short(kind, ours) == short(kind, theirs)))
    })
}
