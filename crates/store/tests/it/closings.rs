use jiff::Timestamp;
use serde_json::json;
use squelch_records::{Label, LabelledBy, Mode, ProposalState};
use squelch_store::{AlertFilter, EVOLVE, Error, Outcome, Policy, Store, StoredPrecedent, Target};

use crate::fixture::*;

on_both_databases!(a_revoked_precedent_reopens_and_closes_no_more, a_verdict_closes_until_an_audit_finds_a_miss);

struct AuditAll;

impl Policy for AuditAll {
    fn verdict_mode(&self, _: &str) -> Mode {
        Mode::On
    }

    fn draws_audit(&self) -> bool {
        true
    }
}

fn counts(store: &Store) -> [u64; 5] {
    let counts = store.closing_counts(Timestamp::UNIX_EPOCH).unwrap().remove(0);
    [counts.closed, counts.checked, counts.missed, counts.trials, counts.missed_trials]
}

fn precedent(store: &Store) -> StoredPrecedent {
    let (id, rule, summary) = ("p".into(), "r".into(), "all".into());
    StoredPrecedent { id, rule, summary, pattern: json!({}), trials: 59, used: store.now(), revoked_by: None }
}

fn a_revoked_precedent_reopens_and_closes_no_more(fixture: &Fixture) {
    let store = fixture.another().unwrap().with_policy(AuditAll);
    let close = |id: &str| {
        let number = store.alert(&fixture.add(plain(id)).id).unwrap().unwrap().number;
        store.group(|cases| cases.close(number, || precedent(&store), Label::Benign, Mode::On)).unwrap()
    };
    assert_eq!(["a", "b", "c"].map(close), [true; 3]);
    for (id, label) in [("a", Label::TruePositive), ("b", Label::TruePositive), ("b", Label::Benign)] {
        store.label(&Target::Alert(id.into()), &closure(label, LabelledBy::Person)).unwrap();
    }
    assert_eq!(counts(&store), [3, 2, 1, 1, 1]);
    assert_eq!((store.last_review().unwrap(), store.reviews(1, 10).unwrap().len()), (3, 2));

    assert_eq!(store.reopened_since(store.now()).unwrap(), ["b", "c"]);
    assert!(store.was_cited_by("p", store.now()).unwrap());
    assert_eq!(store.alerts(AlertFilter::NewUpTo(9), 0, 9).unwrap().len(), 1);
    assert!(!close("d") && store.precedents_in_force("r").unwrap().is_empty());
    assert_eq!(store.precedents(store.now()).unwrap()[0].revoked_by.as_deref(), Some("a"));
}

fn a_verdict_closes_until_an_audit_finds_a_miss(fixture: &Fixture) {
    let store = fixture.another().unwrap().with_policy(AuditAll);
    let case = fixture.park(plain("a"), None);
    assert_eq!(store.next_due(squelch_store::TRIAGE).unwrap(), Some(store.now()));
    let harmless =
        json!({"disposition": "close", "confidence": "high", "justification": "j", "status": "benign", "evidence": []});
    let run = store.begin_run(&fixture.take().unwrap()).unwrap();
    store.finish(&run, &Outcome::Verdict(serde_json::from_value(harmless).unwrap())).unwrap();
    let repeat = store.alert(&fixture.add(plain("b")).id).unwrap().unwrap().number;
    let close_repeat = |cases: &mut squelch_store::Grouping| {
        assert!(!cases.close(repeat, || precedent(&store), Label::Benign, Mode::Shadow)?);
        assert!(cases.close_repeat(repeat, "r", case)? && !cases.is_escalated("host:db", Timestamp::UNIX_EPOCH)?);
        cases.place(repeat, case, None)
    };
    store.group(close_repeat).unwrap();
    assert_eq!(fixture.label_of("b"), Some((Label::Benign, LabelledBy::Agent)));

    let audit = store.closing("a").unwrap().unwrap().audit.unwrap();
    store.decide(audit, ProposalState::Rejected, "auditor", None).unwrap();
    assert!(matches!(store.decide(audit, ProposalState::Approved, "other", None), Err(Error::Decided(_))));
    assert_eq!([fixture.label_of("a"), fixture.label_of("b")], [Some((Label::TruePositive, LabelledBy::Person)), None]);
    assert_eq!((store.demotions().unwrap()[0].alert.as_str(), counts(&store)), ("a", [2, 1, 1, 1, 1]));
    assert!(store.claim(EVOLVE, TERM).unwrap().is_some());
    store.restore("r", "admin").unwrap();
    assert!(store.restore("r", "admin").is_err());

    fixture.pass(DAY);
    store.forget(store.now(), || true).unwrap();
    assert!(store.closing("b").unwrap().is_none() && store.closing("a").unwrap().is_some());
}
