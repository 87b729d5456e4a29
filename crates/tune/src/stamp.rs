//! The comment above an exclusion: why it is there, who owns it and when to look at it again.

use std::fmt;

use jiff::civil::Date;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stamp {
    /// Alerts a day when the exclusion was made.
    pub per_day: Option<f64>,
    pub owner: String,
    pub review_by: Date,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Squelch: owner {}; review by {}", self.owner.replace(';', ","), self.review_by)?;
        self.per_day.map_or(Ok(()), |per_day| write!(f, "; {per_day:.1} alerts a day"))
    }
}

impl Stamp {
    /// Reads what [`Stamp`] displays, wherever in `comment` it stands.
    pub fn find(comment: &str) -> Option<Stamp> {
        let stamp = regex!(r"(?i)squelch: owner ([^;]*); review by ([0-9-]+)(?:; ([0-9.]+) alerts a day)?");
        let found = stamp.captures(comment)?;
        Some(Stamp {
            per_day: found.get(3).and_then(|rate| rate.as_str().parse().ok()),
            owner: found[1].to_owned(),
            review_by: found[2].parse().ok()?,
        })
    }
}
