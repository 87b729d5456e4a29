//! What a verdict must satisfy beyond its schema. Each fault is worded for the model, which gets to correct it.

use squelch_agent::Shown;
use squelch_records::{Confidence, Disposition, Verdict};

/// Ids of blocks in the first message. The checks go by what the model was shown, which a resumed run still knows.
pub(super) const ALERT: &str = "alert";
pub(super) const MORE_ALERTS: &str = "more_alerts";
pub(super) const EARLIER_VERDICT: &str = "earlier_verdict";

pub(super) fn faults(verdict: &Verdict, shown: &[Shown]) -> Vec<String> {
    let closes = verdict.disposition == Disposition::Close;
    let find = |id: &str| shown.iter().find(|block| block.id == id);
    let is_blank = |text: &String| text.trim().is_empty();
    let alert_is_cut =
        shown.iter().any(|block| block.id == MORE_ALERTS || (block.id.starts_with(ALERT) && block.is_cut));
    let rules = [
        (is_blank(&verdict.justification), "`justification` is blank"),
        (verdict.evidence.iter().any(|evidence| is_blank(&evidence.finding)), "a `finding` is blank"),
        (!closes && verdict.recommendations.iter().all(is_blank), "to escalate, give `recommendations`"),
        (closes && verdict.status.is_none(), "to close, give a `status`"),
        (closes && verdict.critical, "a case that is `critical` must be escalated"),
        (
            find(EARLIER_VERDICT).is_some() && verdict.update_summary.as_ref().is_none_or(is_blank),
            "the case has an earlier verdict, so give an `update_summary`",
        ),
        (
            closes && verdict.confidence == Confidence::High && alert_is_cut,
            "an alert was cut or listed without its event, so a closure cannot have high confidence",
        ),
        (
            closes && find(MORE_ALERTS).is_some_and(|block| block.is_cut || block.failed),
            "some of the case's alerts were never shown to you, so it must be escalated",
        ),
    ];
    let mut faults =
        Vec::from_iter(rules.iter().filter(|(is_broken, _)| *is_broken).map(|(_, fault)| (*fault).to_owned()));
    for source in verdict.evidence.iter().map(|evidence| &evidence.source) {
        match find(source) {
            None => {
                let ids = Vec::from_iter(shown.iter().filter(|block| !block.failed).map(|block| block.id.as_str()));
                faults.push(format!("evidence cites `{source}`, which is none of the blocks ({})", ids.join(", ")));
            }
            Some(block) if closes && block.failed => {
                faults.push(format!("`{source}` failed, so it cannot support a closure"))
            }
            Some(_) => {}
        }
    }
    faults
}
