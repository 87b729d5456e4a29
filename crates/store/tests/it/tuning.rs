use serde_json::json;
use squelch_records::{
    Label, LabelledBy, Mode, NominationState, Proposal, ProposalKind, ProposalState, PublicationState,
};
use squelch_store::{Conclusion, KEEPS_CLOSING, Publication, TUNING, Target, TuneFilter};

use crate::fixture::*;

on_both_databases!(
    racing_workers_nominate_once_a_day_for_three_reasons_at_most,
    shadow_queues_nothing_and_holds_nothing_back,
    a_request_is_cleaned_and_passes_the_daily_limit,
    a_nomination_fails_with_its_job_and_comes_back_with_it,
    a_tune_is_stored_once_and_settled_by_the_forge,
    evidence_is_what_people_had_said_by_then,
);

fn tune(fingerprint: &str, requester: Option<&str>) -> Proposal {
    let body = json!({"edit": fingerprint, "patch": "", "fingerprint": fingerprint, "numbers": [], "by": "miner",
        "rationale": "", "requester": requester, "note": ""});
    Proposal {
        kind: ProposalKind::Tune,
        subject: "r".into(),
        title: "Tune".into(),
        body,
        proof: Default::default(),
        run: None,
    }
}

fn racing_workers_nominate_once_a_day_for_three_reasons_at_most(store: &Fixture) {
    std::thread::scope(|scope| {
        for worker in (0..4).map(|_| store.another().unwrap()) {
            scope.spawn(move || ["a", "b", "c", "d"].map(|reason| worker.nominate("r", reason, "", Mode::On).unwrap()));
        }
    });
    let made = store.nominations(Some("r"), i64::MAX, 10).unwrap();
    assert_eq!(Vec::from_iter(made.iter().map(|made| &made.reason)), ["c", "b", "a"]);
    assert_eq!(store.queue_depths().unwrap()[0].jobs, 3);
    assert!(store.nominate("other", "a", "", Mode::On).unwrap().is_some());
    store.pass(DAY);
    assert!(store.nominate("r", "a", "", Mode::On).unwrap().is_some());
}

fn shadow_queues_nothing_and_holds_nothing_back(store: &Fixture) {
    let nominate = |mode| store.nominate("r", "a", "", mode).unwrap().is_some();
    assert_eq!([Mode::Off, Mode::Shadow, Mode::Shadow].map(nominate), [false, true, false]);
    assert!(store.queue_depths().unwrap().is_empty());
    assert!(nominate(Mode::On));
    store.pass(DAY);
    store.forget(store.now(), || true).unwrap();
    assert_eq!(store.nominations(None, i64::MAX, 10).unwrap().len(), 1, "the queued one stays");
}

fn a_request_is_cleaned_and_passes_the_daily_limit(store: &Fixture) {
    ["a", "b", "c"].iter().for_each(|reason| _ = store.nominate("r", reason, "", Mode::On).unwrap());
    let request = |note: &str| store.request_tuning("r", "analyst@example.com", note);
    let first = request("back\u{200b}up\r\n\u{1b}\u{202e}job\u{e0041}\0 é").unwrap();
    assert_eq!((first.note.as_str(), request("backup job é").unwrap().id), ("backup job é", first.id));
    assert_eq!(store.claim(TUNING, TERM).unwrap().unwrap().subject, first.id.to_string());
    assert!(request(&"é".repeat(4000)).is_ok() && request(&"é".repeat(4001)).is_err());
}

fn a_nomination_fails_with_its_job_and_comes_back_with_it(store: &Fixture) {
    let id = store.nominate("r", KEEPS_CLOSING, "", Mode::On).unwrap().unwrap();
    let use_up_retries = || {
        while let Some(lease) = store.claim(TUNING, TERM).unwrap() {
            store.fail(&lease, "the model is down").unwrap();
            store.pass(3600);
        }
        store.nomination(id).unwrap()
    };
    let failed = use_up_retries();
    assert!(failed.state == NominationState::Failed && failed.detail.unwrap().contains("the model is down"));
    store.revive(store.dead_letters(i64::MAX, 1).unwrap()[0].id).unwrap();
    assert_eq!(store.nomination(id).unwrap().state, NominationState::Queued);

    use_up_retries();
    store.forget(store.now(), || true).unwrap();
    assert!(store.nomination(id).is_err() && store.dead_letters(i64::MAX, 1).unwrap().is_empty());
}

fn a_tune_is_stored_once_and_settled_by_the_forge(store: &Fixture) {
    let propose = |fingerprint, requester| store.propose_tune(&tune(fingerprint, requester)).unwrap().id;
    let ids = |filter| Vec::from_iter(store.tunes(filter, i64::MAX, 10).unwrap().iter().map(|tune| tune.proposal.id));
    let (old, new) = (propose("old", None), propose("new", None));
    assert_eq!((propose("new", None), store.proposal(old).unwrap().state), (new, ProposalState::Withdrawn));
    assert_eq!(ids(TuneFilter::Unsent), [new]);

    let files = vec![("a.yml".to_owned(), "text".to_owned())];
    let open = Publication { state: PublicationState::Open, url: Some("url".into()), detail: String::new(), files };
    store.set_publication(new, &open).unwrap();
    assert_eq!(
        [ids(TuneFilter::Unsent), ids(TuneFilter::Open), ids(TuneFilter::Reviewed)],
        [vec![], vec![new], vec![]]
    );
    assert_eq!(store.tune(new).unwrap().publication.as_ref(), Some(&open));
    store.set_publication(new, &Publication { state: PublicationState::Rejected, ..open }).unwrap();
    assert_eq!((store.proposal(new).unwrap().state, ids(TuneFilter::Reviewed)), (ProposalState::Rejected, vec![new]));

    let id = store.nominate("r", "a", "", Mode::On).unwrap().unwrap();
    let lease = store.claim(TUNING, TERM).unwrap().unwrap();
    let answered = store.conclude(&lease, id, &Conclusion::Tune(tune("new", None))).unwrap();
    assert!(answered.proposal == Some(new) && answered.detail.unwrap().contains("rejected"));
    assert!(store.queue_depths().unwrap().is_empty());
    assert!(propose("new", Some("analyst@example.com")) > new);
}

fn evidence_is_what_people_had_said_by_then(store: &Fixture) {
    let (since, names) = (store.now(), ["r".to_owned()]);
    let close = |id: &str, rule: &str, label, by| {
        store.add(json!({"id": id, "rule": rule}));
        store.label(&Target::Alert(id.into()), &closure(label, by)).unwrap();
    };
    close("attack", "other", Label::TruePositive, LabelledBy::Automation);
    close("benign", "r", Label::Benign, LabelledBy::Person);
    close("automatic", "r", Label::Benign, LabelledBy::Automation);
    close("elsewhere", "other", Label::Benign, LabelledBy::Person);
    store.nominate("r", KEEPS_CLOSING, "", Mode::On).unwrap();
    store.pass(1);
    close("later", "r", Label::FalsePositive, LabelledBy::Person);

    let known = store.tuning_evidence(&names, since, since).unwrap().flat_map(Result::unwrap);
    assert_eq!(Vec::from_iter(known.map(|alert| alert.id.unwrap())), ["attack", "benign"]);
    assert!(store.benign_closures(since).unwrap().contains(&("r".into(), 2)));
    assert_eq!([Mode::On, Mode::Shadow].map(|mode| store.fresh_closures("r", &names, since, mode).unwrap()), [1, 2]);
    assert!(store.tuning_candidates(0).unwrap().is_empty());
}
