//! Numbers as people read them, the same in a terminal, a page and a merge request.

use std::fmt;

/// A number of things, shown as `1 rule` or `3,754 rules`. An empty noun leaves just the number.
pub struct Count(pub usize, pub &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        for comma in (1..text.len()).rev().skip(2).step_by(3) {
            text.insert(comma, ',');
        }
        if !self.1.is_empty() {
            text = format!("{text} {}{}", self.1, if self.0 == 1 { "" } else { "s" });
        }
        f.pad(&text)
    }
}

/// A share of 1, with enough digits that few is not none and most is not all. `{:.1}` asks for at least one decimal.
#[derive(Clone, Copy)]
pub struct Percent {
    share: f64,
    round: fn(f64) -> f64,
}

impl Percent {
    pub fn of(part: usize, whole: usize) -> Percent {
        Percent::about(part as f64 / whole.max(1) as f64)
    }

    pub fn about(share: f64) -> Percent {
        Percent { share, round: f64::round }
    }

    /// An upper bound, which is rounded up so that it stays one.
    pub fn at_most(share: f64) -> Percent {
        Percent { share: if share > 0.999 { 1.0 } else { share }, round: |steps| (steps - 1e-9).ceil() }
    }

    /// A lower bound, which is rounded down.
    pub fn at_least(share: f64) -> Percent {
        Percent { share, round: |steps| (steps + 1e-9).floor() }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = self.share * 100.0;
        let needed = match percent {
            0.0 => 0,
            ..1.0 => 2,
            ..10.0 => 1,
            _ => usize::from(percent > 99.0 && percent < 100.0),
        };
        let decimals = needed.max(f.precision().unwrap_or(0));
        let scale = 10f64.powi(decimals as i32);
        match (self.round)(percent * scale).abs() / scale {
            0.0 if percent > 0.0 => write!(f, "<{:.decimals$}%", 1.0 / scale),
            100.0 if percent < 100.0 => write!(f, ">{:.decimals$}%", 100.0 - 1.0 / scale),
            shown => write!(f, "{shown:.decimals$}%"),
        }
    }
}

/// Millionths of a US dollar, shown to the cent, or to a tenth of one under a dollar. `{:.4}` sets the decimals.
pub struct Dollars(pub u64);

impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usual = if self.0 < 1_000_000 && !self.0.is_multiple_of(100_000) { 3 } else { 2 };
        write!(f, "${:.*}", f.precision().unwrap_or(usual), self.0 as f64 / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_read_as_prose() {
        let shown =
            [(1, "rule"), (999, "rule"), (1000, ""), (1_234_567, "event")].map(|(n, noun)| Count(n, noun).to_string());
        assert_eq!(shown, ["1 rule", "999 rules", "1,000", "1,234,567 events"]);
    }

    #[test]
    fn few_is_not_none_and_most_is_not_all() {
        let shown = [0.0, 1e-6, 0.0042, 0.033, 0.5, 0.9999, 1.0].map(|share| Percent::about(share).to_string());
        assert_eq!(shown, ["0%", "<0.01%", "0.42%", "3.3%", "50%", ">99.9%", "100%"]);
        assert_eq!(format!("{:.1} {:.1}", Percent::of(82, 143), Percent::of(1, 1000)), "57.3% 0.10%");
    }

    #[test]
    fn a_bound_is_rounded_away_from_what_it_bounds() {
        let shares = [0.0, 1e-6, 0.0501, 0.217, 0.95, 1.0];
        let shown = |bound: fn(f64) -> Percent| shares.map(|share| bound(share).to_string());
        assert_eq!(shown(Percent::at_most), ["0%", "0.01%", "5.1%", "22%", "95%", "100%"]);
        assert_eq!(shown(Percent::at_least), ["0%", "<0.01%", "5.0%", "21%", "95%", "100%"]);
    }

    #[test]
    fn a_small_cost_is_not_shown_as_nothing() {
        assert_eq!([0, 3_200, 2_500_000].map(|cost| Dollars(cost).to_string()), ["$0.00", "$0.003", "$2.50"]);
    }
}
