//! Skip, triage now or park.

use jiff::{SignedDuration, Timestamp};
use squelch_records::Severity;
use squelch_store::Coverage;

use super::GateSettings;

/// The fingerprint's coverage after an alert that arrives `now`, and when its case is due for triage. A duplicate
/// makes nothing due. Times are those of arrival, which no sender can choose.
pub fn decide(
    settings: &GateSettings,
    covered: Option<Coverage>,
    last_triage: Option<Timestamp>,
    severity: Severity,
    now: Timestamp,
) -> (Coverage, Option<Timestamp>) {
    let pause = SignedDuration::from_mins(settings.retriage_minutes.into());
    let lifetime = SignedDuration::from_hours(settings.coverage_hours.into());
    let next_turn = last_triage.map_or(now, |last| now.max(last + pause));
    let fresh = Coverage { since: now, counted_since: now, repeats: 0 };
    match covered.filter(|covered| now.duration_since(covered.since) < lifetime) {
        None if severity >= Severity::High => (fresh, Some(now)),
        None => (fresh, Some(next_turn)),
        Some(covered) if now.duration_since(covered.counted_since) >= pause => {
            (Coverage { counted_since: now, repeats: 1, ..covered }, None)
        }
        // A burst is not new, so even a severe one waits its turn: a flood costs one triage per pause.
        Some(covered) if covered.repeats + 1 >= settings.burst => (fresh, Some(next_turn)),
        Some(covered) => (Coverage { repeats: covered.repeats + 1, ..covered }, None),
    }
}
