//! The part of a proof that only the team's SIEM can give.

use jiff::Timestamp;
use squelch_engine::source::{EventSource, Trial, backtest};
use squelch_records::{Count, FlagKind, GateKind, GateStatus};
use squelch_rules::Rule;

use crate::Report;

impl Report {
    /// Runs the proposal on `source`, up to `now`, and counts its matches against those of `before`.
    pub fn try_live(&mut self, before: &Rule, source: &dyn EventSource, now: Timestamp) {
        // A SIEM's time is not spent on an edit that a gate has stopped.
        if self.proposal().is_none() {
            return;
        }
        self.amend(|proposal| {
            let found = backtest(source, before, &proposal.tuned, now);
            let proof = &mut proposal.proof;
            let gate = proof.gates.iter_mut().find(|gate| gate.name == GateKind::RuleRuns).expect("every proof has it");
            match &found.trial {
                Trial::Ran(matches) => {
                    gate.detail += &format!("; in the SIEM's last hour it found {}", Count(*matches, ""))
                }
                Trial::Error(why) => (gate.status, gate.detail) = (GateStatus::Failed, format!("on the SIEM, {why}")),
                Trial::TimedOut => {
                    proof.flag(FlagKind::SiemTimeout, "the tuned query did not finish on one hour of live data")
                }
            }
            if let (Err(why), Trial::Ran(_)) = (&found.days, &found.trial) {
                proof.flag(FlagKind::NoSiemCount, format!("there are no counts from the SIEM: {why}"));
            }
            proposal.siem = Some(found);
        });
    }
}
