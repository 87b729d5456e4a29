use serde_json::value::RawValue;
use squelch_store::{Cap, Caps, Error, Statistics, TRIAGE};

use crate::fixture::*;

on_both_databases!(
    a_crashed_run_resumes_with_its_transcript_and_alerts,
    spend_counts_in_full_until_it_is_settled,
    workers_cannot_pass_the_daily_cap_together,
    spend_that_cannot_be_read_allows_nothing,
);

const CAPS: Caps = Caps { run: 100, day: 150 };

fn a_crashed_run_resumes_with_its_transcript_and_alerts(store: &Fixture) {
    let case = store.park(plain("a"), None);
    let first = store.begin_run(&store.take().unwrap()).unwrap();
    let entries = [r#"{"z":1.10,"a":"\u0000"}"#, "[]"];
    entries.iter().for_each(|entry| store.append(&first, &RawValue::from_string(entry.to_string()).unwrap()).unwrap());
    let statistics = Statistics { turns: 2, ..Statistics::default() };
    store.set_statistics(&first, &statistics).unwrap();
    store.park(plain("later"), Some(case));
    store.pass(60);

    let resumed = store.begin_run(&store.take().unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(store.transcript::<Box<RawValue>>(resumed.id).unwrap().iter().map(|entry| entry.get())),
        entries
    );
    assert_eq!(store.case_file(&resumed).unwrap().new_alerts.len(), 1);
    store.finish(&resumed, &verdict("v")).unwrap();
    let runs = store.runs(TRIAGE, &case.to_string()).unwrap();
    assert_eq!((runs.len(), runs[0].finished, &runs[0].statistics), (1, Some(store.now()), &Some(statistics)));
    assert!(store.take().is_some());
}

fn spend_counts_in_full_until_it_is_settled(store: &Fixture) {
    let [one, other] = [(); 2].map(|()| store.begin_lone_run(TRIAGE).unwrap());
    let reservation = store.reserve(&one, 100, CAPS).unwrap();
    assert!(matches!(store.reserve(&one, 1, CAPS), Err(Error::OverCap(Cap::Run))));
    assert!(matches!(store.reserve(&other, 51, CAPS), Err(Error::OverCap(Cap::Day))));
    assert!(matches!(store.reserve(&other, u64::MAX, CAPS), Err(Error::OverCap(Cap::Run))));
    store.settle(reservation, 60).unwrap();
    assert!(store.reserve(&other, 90, CAPS).is_ok());
    assert_eq!(store.spent_today().unwrap(), 150);
    store.pass(DAY);
    assert!(matches!(store.reserve(&one, 41, CAPS), Err(Error::OverCap(Cap::Run))));
    assert!(store.reserve(&one, 40, CAPS).is_ok());
}

fn workers_cannot_pass_the_daily_cap_together(store: &Fixture) {
    let spend = || {
        let own = store.another().unwrap();
        let run = own.begin_lone_run(TRIAGE).unwrap();
        (0..10).filter(|_| own.reserve(&run, 10, CAPS).is_ok()).count()
    };
    let granted = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(spend)).map(|one| one.join().unwrap()));
    assert_eq!(granted.iter().sum::<usize>(), 15);
}

fn spend_that_cannot_be_read_allows_nothing(store: &Fixture) {
    let run = store.begin_lone_run(TRIAGE).unwrap();
    store.tamper("DROP TABLE spend");
    assert!(matches!(store.reserve(&run, 1, CAPS), Err(Error::Database(_))));
}
