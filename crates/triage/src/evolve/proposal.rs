//! A skill as it is put to a person, with how it came about.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use squelch_records::{Count, FlagKind, GateKind, GateStatus, Percent, Proof, Proposal, ProposalKind, shorten};
use squelch_store::{Microdollars, Result, Store, triage_skill};

use super::calls::Calls;
use super::sample::Sample;
use super::{Ancestor, Score};

/// A bound on recall below this is flagged. No miss in 29 threats reaches it.
const FIRM_RECALL: f64 = 0.9;

/// The body of a skill's proposal, and the origin of its stored versions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// The skill.
    pub text: String,
    /// The rules that it was evolved for.
    pub rules: Vec<String>,
    /// The model that wrote it and was scored with it.
    pub model: String,
    /// On the alerts that it was learned from, which flatters it.
    pub evolution: Score,
    /// On later alerts.
    pub test: Score,
    /// The bound on its recall in the test, at 95% confidence.
    pub recall_at_least: f64,
    /// The time of the last test alert.
    pub tested_until: Timestamp,
    /// From the first skill to this one.
    pub lineage: Vec<Ancestor>,
    /// Single-alert inferences, with those of the test.
    pub inferences: usize,
    /// In millionths of a dollar.
    pub cost: Microdollars,
}

/// The end of the latest test for any of `rules`.
pub(super) fn tested_until(store: &Store, rules: &[String]) -> Result<Option<Timestamp>> {
    let versions = rules.iter().map(|rule| store.skill_versions(&triage_skill(rule))).collect::<Result<Vec<_>>>()?;
    let origins = versions.into_iter().flatten().filter_map(|skill| Origin::deserialize(skill.origin).ok());
    Ok(origins.map(|origin| origin.tested_until).max())
}

pub(super) fn propose(
    rules: &[String],
    text: String,
    lineage: Vec<Ancestor>,
    test: Score,
    sample: &Sample,
    calls: &Calls,
) -> Proposal {
    let (evolution, recall_at_least) = (lineage[lineage.len() - 1].score, test.recall_at_least());
    let mut proof = Proof::default();
    let status = GateStatus::passed_if(evolution.catches_all());
    proof.gate(GateKind::TruePositives, status, format!("on the evolution set it {evolution}"));
    if !test.catches_all() {
        proof.flag(FlagKind::MissesThreat, format!("in the test it {test}"));
    } else if test.threats == 0 {
        proof.flag(FlagKind::NoKnownAttack, "the test set has no threat, so nothing is known of its recall");
    } else if recall_at_least < FIRM_RECALL {
        let (threats, percent) = (Count(test.threats, "threat"), Percent::at_least(recall_at_least));
        proof.flag(FlagKind::WeakEvidence, format!("no miss in {threats} shows only that recall is {percent} or more"));
    }
    let is_unseen = |rule: &&str| sample.evolution.iter().all(|example| example.alert.rule != *rule);
    let unseen = Vec::from_iter(rules.iter().map(String::as_str).filter(is_unseen));
    if !unseen.is_empty() {
        let (count, names) = (Count(unseen.len(), "rule"), shorten(&unseen.join(", "), 300));
        proof.flag(FlagKind::WeakEvidence, format!("it learned from no alert of {count}: {names}"));
    }

    let subject = shorten(&rules.join(", "), 250);
    let origin = Origin {
        rules: rules.to_vec(),
        model: calls.agent().model_name().to_owned(),
        tested_until: sample.end(),
        inferences: calls.inferences(),
        cost: calls.cost(),
        text,
        evolution,
        test,
        recall_at_least,
        lineage,
    };
    let title = format!("Triage skill for {}: {test}", shorten(&subject, 80));
    Proposal { kind: ProposalKind::Skill, subject, title, body: json!(origin), proof, run: None }
}
