//! Outcomes on their way to a webhook or to TheHive. Each is delivered at least once.

use serde_json::json;
use squelch_connect::thehive::{Kind, TheHive};
use squelch_connect::webhook::Webhook;
use squelch_records::{Disposition, printable};
use squelch_store::{Case, Lease, Outcome, Store, StoredOutcome};

use crate::Error;
use crate::thehive::PREFIX;

pub const WEBHOOK: &str = "webhook";
pub const THEHIVE: &str = "thehive";

const MAX_ALERTS: usize = 100;
const TAGS: [&str; 4] = ["squelch:close", "squelch:escalate", "squelch:needs-person", "squelch:critical"];

/// An outcome, with what a receiver needs to place it.
pub struct News {
    stored: StoredOutcome,
    case: Case,
    alerts: Vec<String>,
}

/// Has `send` deliver the outcome that the job is about, and ends the job.
pub fn deliver(store: &Store, lease: &Lease, send: impl FnOnce(&News) -> Result<(), Error>) -> Result<(), Error> {
    match store.outcome(lease.subject.parse().unwrap_or_default()) {
        // Retention has removed its case.
        Err(squelch_store::Error::NotFound(_)) => {}
        stored => {
            let stored = stored?;
            send(&News {
                case: store.case(stored.case_id)?,
                alerts: store.alerts_decided(&stored, MAX_ALERTS)?,
                stored,
            })?;
        }
    }
    Ok(store.complete(lease)?)
}

impl News {
    fn is_critical(&self) -> bool {
        matches!(&self.stored.outcome, Outcome::Verdict(verdict) if verdict.critical)
    }

    pub fn send_to_webhook(&self, webhook: &Webhook) -> Result<(), Error> {
        let News { stored, case, alerts } = self;
        let mut message = json!({
            "id": stored.id,
            "time": stored.time,
            "page": self.is_critical(),
            "case": {"id": case.id, "sender_case": case.sender_case, "title": case.title, "severity": case.severity},
            "alerts": alerts,
        });
        let (kind, content) = match &stored.outcome {
            Outcome::Verdict(verdict) => ("verdict", json!(verdict)),
            Outcome::HandOver { reason, findings } => ("hand_over", json!({"reason": reason, "findings": findings})),
        };
        (message["type"], message[kind]) = (kind.into(), content);
        Ok(webhook.send(&message, jiff::Timestamp::now().as_second())?)
    }

    /// Writes on TheHive's case if there is one, else on each of its alerts.
    pub fn send_to_thehive(&self, thehive: &TheHive) -> Result<(), Error> {
        let targets: Vec<_> = match self.case.sender_case.as_deref().and_then(|name| name.strip_prefix(PREFIX)) {
            Some(case) => vec![(Kind::Case, case)],
            None => self.alerts.iter().filter_map(|id| Some((Kind::Alert, id.strip_prefix(PREFIX)?))).collect(),
        };
        let disposition = match &self.stored.outcome {
            Outcome::Verdict(verdict) => usize::from(verdict.disposition == Disposition::Escalate),
            Outcome::HandOver { .. } => 2,
        };
        let (add, remove): (Vec<&str>, Vec<&str>) =
            TAGS.into_iter().partition(|&tag| tag == TAGS[disposition] || (tag == TAGS[3] && self.is_critical()));
        let comment = self.comment();
        let write = |(kind, id): (Kind, &str)| {
            thehive.comment(kind, id, &comment)?;
            // A retry may come after a later outcome, whose tags must stand.
            if self.case.outcome == Some(self.stored.id) { thehive.tag(kind, id, &add, &remove) } else { Ok(()) }
        };
        // An alert that was deleted there must not keep the others from their comment.
        let mut result = Ok(());
        for target in targets {
            match write(target) {
                Err(error) if error.status() == Some(404) => result = Err(error.into()),
                other => other?,
            }
        }
        result
    }

    fn comment(&self) -> String {
        let mut parts = Vec::new();
        let mut section = |heading: &str, items: Vec<String>| {
            if items.iter().any(|item| !item.is_empty()) {
                let items: Vec<_> = items.iter().map(|item| format!("- {}", as_text(item))).collect();
                parts.push(format!("**{heading}**\n\n{}", items.join("\n")));
            }
        };
        match &self.stored.outcome {
            Outcome::Verdict(verdict) => {
                let status = json!(verdict.status).as_str().map(|status| format!(" as {}", status.replace('_', " ")));
                let heading = format!(
                    "{}Squelch recommends: {}{} ({} confidence)",
                    if verdict.critical { "Critical. " } else { "" },
                    verdict.disposition,
                    status.filter(|_| verdict.disposition == Disposition::Close).unwrap_or_default(),
                    verdict.confidence
                );
                section(&heading, vec![verdict.justification.clone()]);
                section("What changed", verdict.update_summary.iter().cloned().collect());
                let evidence = verdict.evidence.iter().map(|one| format!("{} ({})", one.finding, one.source));
                section("Evidence", evidence.collect());
                section("Next steps", verdict.recommendations.clone());
                section("Tuning candidate", verdict.tuning_candidate.iter().map(|one| one.reason.clone()).collect());
            }
            Outcome::HandOver { reason, findings } => {
                section("Squelch reached no verdict; a person must look", vec![reason.clone()]);
                section(
                    "Found so far",
                    findings.lines().filter(|line| !line.trim().is_empty()).map(Into::into).collect(),
                );
            }
        }
        parts.push(format!("Squelch case {}, outcome {}, {}", self.case.id, self.stored.id, self.stored.time));
        parts.join("\n\n")
    }
}

/// A model's words on one line of markdown, where they can make no link, image or HTML.
fn as_text(untrusted: &str) -> String {
    let line = printable(&untrusted.split_whitespace().collect::<Vec<_>>().join(" "));
    line.chars().flat_map(|c| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c])).collect()
}
