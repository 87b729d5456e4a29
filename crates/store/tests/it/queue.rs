use std::collections::BTreeSet;

use serde_json::json;
use squelch_store::{Error, Outcome, RETRIES, TRIAGE};

use crate::fixture::*;

on_both_databases!(
    a_case_has_one_worker_and_severe_cases_go_first,
    competing_workers_take_each_job_once,
    a_worker_that_lost_its_lease_can_write_nothing,
    failures_back_off_and_end_with_a_person,
    a_job_that_kills_its_workers_becomes_a_dead_letter,
    an_outcome_and_its_outbox_entry_are_stored_together,
    a_verdict_does_not_speak_for_repeats_of_what_it_never_saw,
);

fn a_case_has_one_worker_and_severe_cases_go_first(store: &Fixture) {
    let mild = store.park(plain("a"), None);
    store.pass(1);
    let severe = store.park(json!({"rule": "r", "severity": "critical"}), None);
    let lease = store.take().unwrap();
    assert_eq!(lease.subject, severe.to_string());
    let run = store.begin_run(&lease).unwrap();
    store.park(plain("during the run"), Some(severe));
    assert_eq!(store.take().unwrap().subject, mild.to_string());
    assert!(store.take().is_none());

    store.finish(&run, &verdict("first")).unwrap();
    let file = store.case_file(&store.begin_run(&store.take().unwrap()).unwrap()).unwrap();
    assert_eq!((file.new_alerts.len(), file.earlier_alerts.len()), (1, 1));
    assert_eq!(file.new_alerts[0].id.as_deref(), Some("during the run"));
    assert_eq!(file.earlier_verdict.unwrap().justification, "first");
}

fn competing_workers_take_each_job_once(store: &Fixture) {
    let cases: BTreeSet<_> = (0..24).map(|id| store.park(plain(&id.to_string()), None).to_string()).collect();
    let work = || {
        let own = store.another().unwrap();
        std::iter::from_fn(|| own.claim(TRIAGE, TERM).unwrap()).map(|lease| lease.subject).collect::<Vec<_>>()
    };
    let mut taken =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|one| one.join().unwrap())).concat();
    taken.sort();
    assert_eq!(taken, Vec::from_iter(cases));
}

fn a_worker_that_lost_its_lease_can_write_nothing(store: &Fixture) {
    let case = store.park(plain("a"), None);
    let slow = store.take().unwrap();
    let stale = store.begin_run(&slow).unwrap();
    store.pass(20);
    store.renew(&slow, TERM).unwrap();
    store.pass(20);
    assert!(store.take().is_none());
    store.pass(20);
    let run = store.begin_run(&store.take().unwrap()).unwrap();
    for refused in [
        store.renew(&slow, TERM),
        store.fail(&slow, "late"),
        store.release(&slow),
        store.append(&stale, &1),
        store.reserve(&stale, 1, squelch_store::Caps { run: 9, day: 9 }).map(drop),
        store.finish(&stale, &verdict("stale")),
    ] {
        assert!(matches!(refused, Err(Error::LeaseLost)));
    }
    store.finish(&run, &verdict("fresh")).unwrap();
    assert!(matches!(store.finish(&run, &verdict("twice")), Err(Error::LeaseLost)));
    assert_eq!(Vec::from_iter(store.outcomes(case).unwrap().into_iter().map(|one| one.outcome)), [verdict("fresh")]);
}

fn failures_back_off_and_end_with_a_person(store: &Fixture) {
    let case = store.park(plain("a"), None);
    for pause in [5, 20, 80, 320, 1280] {
        store.fail(&store.take().unwrap(), "down").unwrap();
        store.park(plain(&pause.to_string()), Some(case));
        store.pass(pause - 1);
        assert!(store.take().is_none());
        store.pass(1);
    }
    store.fail(&store.take().unwrap(), "still down").unwrap();
    store.pass(DAY);
    assert!(store.take().is_none());
    let dead = store.dead_letters(i64::MAX, 10).unwrap().remove(0);
    assert_eq!(dead.error, "still down");
    let told = store.outcome(store.claim("webhook", TERM).unwrap().unwrap().subject.parse().unwrap()).unwrap();
    assert!(matches!(&told.outcome, Outcome::HandOver { reason, .. } if reason.contains("still down")));
    assert_eq!(store.alerts_decided(&told, 100).unwrap().len(), 6);

    store.revive(dead.id).unwrap();
    assert_eq!(store.take().unwrap().attempt, 1);
    assert!(matches!(store.revive(dead.id), Err(Error::NotFound(_))));
}

fn a_job_that_kills_its_workers_becomes_a_dead_letter(store: &Fixture) {
    let case = store.park(plain("a"), None);
    let claims = std::iter::from_fn(|| store.take()).inspect(|_| store.pass(60)).count();
    assert_eq!(claims as i64, RETRIES + 1);
    assert_eq!(store.dead_letters(i64::MAX, 10).unwrap().len(), 1);
    store.park(plain("new work"), Some(case));
    assert_eq!(store.take().unwrap().attempt, 1);
}

fn an_outcome_and_its_outbox_entry_are_stored_together(store: &Fixture) {
    let case = store.park(plain("a"), None);
    let run = store.begin_run(&store.take().unwrap()).unwrap();
    // The outbox's entry would be the second job with its subject.
    store.tamper("CREATE UNIQUE INDEX one_job ON jobs (subject)");
    assert!(store.finish(&run, &verdict("v")).is_err());
    assert!(store.outcomes(case).unwrap().is_empty());
    store.tamper("DROP INDEX one_job");
    store.finish(&run, &verdict("v")).unwrap();
    let queues = store.queue_depths().unwrap();
    assert_eq!(Vec::from_iter(queues.iter().map(|queue| (&*queue.lane, queue.jobs))), [("webhook", 1)]);
    assert_eq!(store.alerts_decided(&store.outcomes(case).unwrap()[0], 10).unwrap(), ["a"]);
}

fn a_verdict_does_not_speak_for_repeats_of_what_it_never_saw(store: &Fixture) {
    let case = store.park(plain("seen"), None);
    let run = store.begin_run(&store.take().unwrap()).unwrap();
    store.repeat("seen again", case);
    store.park(plain("unseen"), Some(case));
    store.repeat("unseen again", case);
    store.finish(&run, &verdict("first")).unwrap();
    let decided = |outcome: usize| store.alerts_decided(&store.outcomes(case).unwrap()[outcome], 10).unwrap();
    assert_eq!(decided(0), ["seen", "seen again"]);
    store.finish(&store.begin_run(&store.take().unwrap()).unwrap(), &verdict("second")).unwrap();
    assert_eq!(decided(0), ["seen", "seen again"]);
    assert_eq!(decided(1), ["unseen", "unseen again", "seen again", "seen"]);
}
