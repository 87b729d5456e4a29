use jiff::SignedDuration;
use squelch_records::LabOutcome::{self, Fired, Missing};
use squelch_records::{LabDetection, LabRun, LabTelemetry};
use squelch_store::{Role, Store};

use super::person::Person;
use crate::running::Running;

fn round(store: &Store, hours_ago: i64, tests: &[(&str, LabOutcome)]) {
    let time = store.now() - SignedDuration::from_hours(hours_ago);
    for &(test, outcome) in tests {
        let detection = LabDetection { outcome, detail: format!("<b>{outcome}"), ..LabDetection::new("r", "Rule") };
        let (telemetry, detections) = (Some(LabTelemetry { events: 2, ..Default::default() }), vec![detection]);
        let run = LabRun { test: test.into(), time, round: Some(time), launched: true, ..Default::default() };
        store.save_lab_run(&mut LabRun { telemetry, detections, ..run }).unwrap();
    }
}

#[test]
fn the_wall_shows_each_stage_and_what_changed_overnight() {
    let server = Running::start("");
    let viewer = Person::signed_in(&server, Role::Viewer);
    assert!(viewer.get("/lab").text.contains("No attack test has run yet"));
    round(&server.store, 30, &[("steady", Fired), ("breaks", Fired), ("mends", Missing), ("dropped", Fired)]);
    assert!(viewer.get("/lab").text.contains("has not run for more than a day"));
    // A second round in the night must not hide what the first one found.
    for hours_ago in [6, 1] {
        round(&server.store, hours_ago, &[("steady", Fired), ("mends", Fired), ("breaks", Missing), ("fresh", Fired)]);
    }
    let page = viewer.get("/lab?wall=1").text;
    for shown in ["4 of 4", "3 of 4", "1 broke", "1 mended and 1 new", "not in this one: dropped", "lab wall"] {
        assert!(page.contains(shown), "{shown}: {page}");
    }
    assert!([">breaks<", ">mends<", ">steady<"].map(|test| page.find(test).unwrap()).is_sorted());
    let run = viewer.get("/lab/runs/11").text;
    assert!([page, run].iter().all(|page| page.contains(";missing") && !page.contains("<b>missing")));

    server.store.forget(server.store.now(), || true).unwrap();
    assert_eq!([viewer.get("/lab/runs/1").status, viewer.get("/lab/runs/11").status], [404, 200]);
    assert!(server.store.lab_note("r").unwrap().unwrap().contains("\"dropped\""));
}
