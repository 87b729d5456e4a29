use jiff::SignedDuration;
use serde_json::json;
use squelch_records::Label::{Benign, TruePositive};
use squelch_records::LabelledBy::{Agent, Person};
use squelch_records::{Proof, Proposal, ProposalKind, ProposalState};
use squelch_store::{EVOLVE, Error, Target, triage_skill};

use crate::fixture::*;

on_both_databases!(
    whoever_takes_an_evolution_up_gets_its_runs_and_shuts_out_the_last,
    versions_are_promoted_and_rolled_back,
    only_peoples_labels_are_learned_from_or_checked_against,
    one_job_stands_for_a_scenario,
);

fn propose(store: &Fixture, rules: &[&str]) -> i64 {
    let rules = Vec::from_iter(rules.iter().map(|&rule| rule.to_owned()));
    let (subject, title, body) = ("s".into(), "t".into(), json!({"text": "skill"}));
    let proposal = Proposal { kind: ProposalKind::Skill, subject, title, body, proof: Proof::default(), run: None };
    store.end_evolution(&store.take_up_evolution(&rules, &0).unwrap(), &rules, Some(proposal)).unwrap().unwrap().id
}

fn whoever_takes_an_evolution_up_gets_its_runs_and_shuts_out_the_last(store: &Fixture) {
    let rules = ["r".to_owned()];
    let first = store.take_up_evolution(&rules, &7).unwrap();
    let run = store.evolution_run(&first, "question").unwrap();
    store.append(&run, &"answer").unwrap();
    assert_eq!(store.saved_sample(&rules).unwrap(), Some(7));

    let second = store.take_up_evolution(&rules, &7).unwrap();
    assert_eq!(store.evolution_run(&second, "question").unwrap().id, run.id);
    assert!(matches!(store.append(&run, &"late"), Err(Error::LeaseLost)));
    assert!(matches!(store.end_evolution(&first, &rules, None), Err(Error::LeaseLost)));
    store.end_evolution(&second, &rules, None).unwrap();
    assert_eq!(store.saved_sample::<u8>(&rules).unwrap(), None);

    store.pass(DAY);
    store.forget(store.now(), || true).unwrap();
    assert!(store.transcript::<String>(run.id).unwrap().is_empty());
}

fn versions_are_promoted_and_rolled_back(store: &Fixture) {
    let in_use = || ["a", "b"].map(|rule| store.skill(&triage_skill(rule)).unwrap().map(|skill| skill.version));
    propose(store, &["a", "b"]);
    assert_eq!(in_use(), [None, None]);
    store.promote_triage_skill("a", 1, "analyst").unwrap();
    store.decide(propose(store, &["a"]), ProposalState::Rejected, "analyst", None).unwrap();
    assert_eq!(in_use(), [Some(1), Some(1)]);

    let [older, newer] = [(); 2].map(|()| propose(store, &["a"]));
    assert_eq!(store.proposal(older).unwrap().state, ProposalState::Withdrawn);
    assert_eq!(
        store.decide(newer, ProposalState::Approved, "analyst", None).unwrap().body["replaces"],
        json!({"a": 1})
    );
    assert!(store.promote_triage_skill("a", 9, "analyst").is_err());
    assert_eq!(in_use(), [Some(4), Some(1)]);

    let roll_back = || store.roll_back_skill(&triage_skill("a"), "analyst").ok();
    assert_eq!([(); 3].map(|()| roll_back()), [Some(Some(1)), Some(None), None]);
    assert_eq!(store.evolved_rules().unwrap(), [("a".to_owned(), false), ("b".to_owned(), true)]);
}

fn only_peoples_labels_are_learned_from_or_checked_against(store: &Fixture) {
    for (id, label, by) in [("old", Benign, Person), ("threat", TruePositive, Person), ("auto", Benign, Agent)] {
        store.pass(2 * DAY);
        store.park(plain(id), None);
        store.finish(&store.begin_run(&store.take().unwrap()).unwrap(), &verdict(id)).unwrap();
        store.label(&Target::Alert(id.into()), &closure(label, by)).unwrap();
    }
    let labelled = store.labelled_by_people(&["r".into()], SignedDuration::from_hours(24)).unwrap();
    assert_eq!(Vec::from_iter(labelled.iter().map(|alert| alert.id.as_deref())), [Some("threat")]);
    let checked = store.checked_verdicts("r", 10).unwrap();
    let checked = Vec::from_iter(checked.iter().map(|one| (one.verdict.justification.as_str(), one.is_threat)));
    assert_eq!(checked, [("threat", true), ("old", false)]);
}

fn one_job_stands_for_a_scenario(store: &Fixture) {
    assert_eq!(["a", "b", "a"].map(|rule| store.report_drift(rule, store.now()).unwrap()), [true, true, false]);
    let lease = store.claim(EVOLVE, TERM).unwrap().unwrap();
    store.merge_evolve_jobs(&lease, &["a".into(), "b".into()]).unwrap();
    store.complete(&lease).unwrap();
    assert!(store.queue_depths().unwrap().is_empty());
}
