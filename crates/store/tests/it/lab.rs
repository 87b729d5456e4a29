use jiff::Timestamp;
use squelch_records::{LabDetection, LabOutcome, LabRun};
use squelch_store::NewAlert;

use crate::fixture::*;

on_both_databases!(a_rules_note_is_its_newest_result_and_outlives_the_run, only_alerts_since_a_run_are_found);

fn a_rules_note_is_its_newest_result_and_outlives_the_run(store: &Fixture) {
    let mut runs = ["was silent", "fired"].map(|detail| {
        store.pass(60);
        let detection =
            LabDetection { outcome: LabOutcome::Fired, detail: detail.into(), ..LabDetection::new("r", "R") };
        let round = (detail == "was silent").then(|| store.now());
        LabRun {
            test: "t".into(),
            host: "h".into(),
            time: store.now(),
            round,
            detections: vec![detection],
            ..Default::default()
        }
    });
    // The older one is verified again last.
    for position in [0, 1, 0] {
        store.save_lab_run(&mut runs[position]).unwrap();
    }
    assert_eq!(store.lab_run(runs[1].id).unwrap().detections[0].detail, "fired");
    store.pass(60);
    store.forget(store.now(), || true).unwrap();
    assert!(store.lab_run(runs[1].id).is_err());
    assert_eq!(Vec::from_iter(store.lab_round(Timestamp::MAX).unwrap().iter().map(|run| run.id)), [runs[0].id]);
    assert!(store.lab_note("r").unwrap().unwrap().ends_with(": fired."));
    assert_eq!(store.lab_note("other").unwrap(), None);
}

fn only_alerts_since_a_run_are_found(store: &Fixture) {
    let alert = |id: String| {
        NewAlert::new(squelch_records::Alert { id: Some(id), rule: "r".into(), ..Default::default() }, None, None)
            .unwrap()
    };
    store.accept(&[alert("old".into())]).unwrap();
    store.pass(60);
    store.accept(&Vec::from_iter((0..600).map(|number| alert(number.to_string())))).unwrap();
    let finds =
        |id| store.find_alert_since(store.now(), |stored| stored.alert.id.as_deref() == Some(id)).unwrap().is_some();
    assert_eq!(["0", "old"].map(finds), [true, false]);
}
