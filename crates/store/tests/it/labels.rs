use serde_json::json;
use squelch_records::Label::{Benign, FalsePositive, TruePositive};
use squelch_records::LabelledBy::{Agent, Automation, Person};
use squelch_store::{AlertState, Closure, Target};

use crate::fixture::*;

on_both_databases!(
    only_a_person_replaces_a_person_or_an_attack,
    closing_a_case_spares_single_labels_and_unseen_alerts,
    a_late_delivery_undoes_no_correction,
    a_redelivered_label_undoes_no_correction,
    only_a_persons_closure_cancels_triage,
    an_open_duplicate_keeps_its_triage,
    a_senders_closure_reaches_alerts_before_the_gate,
);

fn one(id: &str) -> Target {
    Target::Alert(id.into())
}

fn only_a_person_replaces_a_person_or_an_attack(store: &Fixture) {
    store.add(plain("a"));
    for (label, by, is_taken) in [
        (Benign, Agent, true),
        (TruePositive, Automation, true),
        (Benign, Automation, false),
        (FalsePositive, Person, true),
        (TruePositive, Agent, false),
        (Benign, Person, true),
    ] {
        assert_eq!(store.label(&one("a"), &closure(label, by)).unwrap() == 1, is_taken, "{label:?} by {by:?}");
    }
    store.label(&one("a"), &Closure { label: None, ..closure(Benign, Person) }).unwrap();
    assert_eq!(store.label_of("a"), Some((Benign, Person)));
}

fn closing_a_case_spares_single_labels_and_unseen_alerts(store: &Fixture) {
    let id = store.park(plain("attack"), None);
    store.park(plain("seen"), Some(id));
    store.park(plain("unseen"), Some(id));
    store.label(&one("attack"), &closure(TruePositive, Person)).unwrap();
    let through = store.alert("seen").unwrap().unwrap().number;
    store.label(&Target::Case { id, through }, &closure(Benign, Person)).unwrap();
    assert_eq!(
        ["attack", "seen", "unseen"].map(|id| store.label_of(id)),
        [Some((TruePositive, Person)), Some((Benign, Person)), None]
    );
    assert_eq!(store.case(id).unwrap().closed, None);
    store.label(&one("unseen"), &closure(Benign, Person)).unwrap();
    assert_eq!(store.case(id).unwrap().closed, Some(store.now()));
}

fn a_late_delivery_undoes_no_correction(store: &Fixture) {
    store.add(plain("a"));
    let early = Closure { time: Some(store.now()), ..closure(Benign, Person) };
    store.pass(60);
    store.label(&one("a"), &closure(TruePositive, Person)).unwrap();
    assert_eq!(store.label(&one("a"), &early).unwrap(), 0);
}

fn only_a_persons_closure_cancels_triage(store: &Fixture) {
    store.park(plain("by person"), None);
    let kept = store.park(plain("by automation"), None);
    store.label(&one("by person"), &closure(Benign, Person)).unwrap();
    store.label(&one("by automation"), &closure(Benign, Automation)).unwrap();
    assert_eq!(store.take().unwrap().subject, kept.to_string());
    assert!(store.take().is_none());
}

fn a_senders_closure_reaches_alerts_before_the_gate(store: &Fixture) {
    store.add(json!({"id": "a", "rule": "r", "case": "c"}));
    let closed = Closure { time: Some(store.now()), ..closure(Benign, Person) };
    store.pass(60);
    store.add(json!({"id": "later", "rule": "r", "case": "c"}));
    assert_eq!(store.label(&Target::SenderCase("c".into()), &closed).unwrap(), 1);
    assert_eq!(
        ["a", "later"].map(|id| store.alert(id).unwrap().unwrap().state),
        [AlertState::History, AlertState::New]
    );
}

fn a_redelivered_label_undoes_no_correction(store: &Fixture) {
    let sent = |label| json!({"id": "a", "rule": "r", "label": label, "labelled_by": "person"});
    store.add(sent(Benign));
    store.label(&one("a"), &closure(TruePositive, Person)).unwrap();
    store.add(sent(Benign));
    assert_eq!(store.label_of("a"), Some((TruePositive, Person)));
    store.add(sent(FalsePositive));
    assert_eq!(store.label_of("a"), Some((FalsePositive, Person)));
}

fn an_open_duplicate_keeps_its_triage(store: &Fixture) {
    store.repeat("again", store.park(plain("a"), None));
    store.label(&one("a"), &closure(TruePositive, Person)).unwrap();
    assert_eq!(store.queue_depths().unwrap().len(), 1);
    store.label(&one("again"), &closure(TruePositive, Person)).unwrap();
    assert!(store.take().is_none());
}
