use serde_json::json;
use squelch_records::{Label, LabelledBy};
use squelch_store::{AlertFilter, AlertState, DaySpend, Statistics, Store, Tally, Target};

use crate::fixture::*;

on_both_databases!(
    tallies_equal_a_count_of_the_alerts_after_any_history,
    tallies_outlast_retention,
    an_alert_counts_on_the_day_that_it_happened_but_never_in_the_future,
    a_run_adds_each_cost_once,
    a_rule_changes_when_its_logic_does,
);

fn recount(store: &Store, rule: Option<&str>) -> Tally {
    let alerts = store.each_alert(AlertFilter::All).map(Result::unwrap);
    let tally = |stored: squelch_store::StoredAlert| {
        let by = |closer| i64::from(stored.alert.labelled_by == Some(closer));
        let attack = i64::from(stored.alert.label == Some(Label::TruePositive));
        Tally {
            alerts: 1,
            duplicates: (stored.state == AlertState::Duplicate).into(),
            by_precedent: by(LabelledBy::Precedent),
            by_agent: by(LabelledBy::Agent),
            by_automation: by(LabelledBy::Automation),
            by_people: by(LabelledBy::Person),
            benign: by(LabelledBy::Person) * (1 - attack),
            attacks: by(LabelledBy::Person) * attack,
        }
    };
    alerts.filter(|stored| rule.is_none_or(|rule| stored.alert.rule == rule)).map(tally).sum()
}

fn tallies_equal_a_count_of_the_alerts_after_any_history(store: &Fixture) {
    let (mut draw, mut sent) = (fastrand::Rng::with_seed(8), 0);
    let case = store.park(plain("first"), None);
    // Enough alerts that some changes come before their alert is folded in, and some after.
    for _ in 0..4 {
        let batch =
            (sent..sent + 1100).map(|id| new_alert(json!({"id": id.to_string(), "rule": draw.choice(["r", "s"])})));
        store.accept(&Vec::from_iter(batch)).unwrap();
        sent += 1100;
        for _ in 0..40 {
            let id = draw.usize(..sent) / 50 * 50;
            let by = [LabelledBy::Person, LabelledBy::Agent, LabelledBy::Precedent, LabelledBy::Automation];
            let closure = closure(draw.choice([Label::Benign, Label::TruePositive]).unwrap(), draw.choice(by).unwrap());
            match draw.u8(..10) {
                0 => _ = store.label(&Target::Case { id: case, through: i64::MAX }, &closure).unwrap(),
                1..4 => store.group(|cases| cases.place(id as i64 + 2, case, None)).unwrap(),
                _ => _ = store.label(&Target::Alert(id.to_string()), &closure).unwrap(),
            }
        }
        store.pass(DAY);
        assert_eq!(store.totals_by_day(30).unwrap().into_iter().sum::<Tally>(), recount(store, None));
        let Tally { benign, alerts, .. } = recount(store, Some("s"));
        assert_eq!(store.noise_by_rule(30).unwrap()["s"], [benign, alerts]);
        let days = store.tallies_by_day(&[&["r".into()], &[], &["none".into(), "s".into()]], 30).unwrap();
        let sums = Vec::from_iter(days.into_iter().map(|days| days.into_iter().sum::<Tally>()));
        assert_eq!(sums, [recount(store, Some("r")), Tally::default(), recount(store, Some("s"))]);
    }
    let total = recount(store, None);
    assert!(total.duplicates > 0 && total.by_precedent > 0 && total.benign > 0 && total.attacks > 0, "{total:?}");
    assert_eq!(store.alerting_rules().unwrap().into_values().max(), Some(4401));
}

fn tallies_outlast_retention(store: &Fixture) {
    let case = store.park(plain("a"), None);
    store.repeat("b", case);
    store.pass(DAY);
    store.forget(store.now(), || true).unwrap();
    assert_eq!(recount(store, None).alerts, 0);
    assert_eq!(
        store.totals_by_day(2).unwrap(),
        [Tally { alerts: 2, duplicates: 1, ..Tally::default() }, Tally::default()]
    );
}

fn an_alert_counts_on_the_day_that_it_happened_but_never_in_the_future(store: &Fixture) {
    for (id, days) in [("old", -40), ("yesterday", -1), ("ahead", 3)] {
        store.add(json!({"id": id, "rule": "r", "time": store.now() + jiff::SignedDuration::from_secs(days * DAY)}));
    }
    assert_eq!(Vec::from_iter(store.totals_by_day(3).unwrap().iter().map(|day| day.alerts)), [0, 1, 1]);
    assert_eq!(store.noise_by_rule(30).unwrap()["r"], [0, 2]);
}

fn a_run_adds_each_cost_once(store: &Fixture) {
    let run = store.begin_lone_run("triage").unwrap();
    let report = |cost, cost_without_caching| {
        store.set_statistics(&run, &Statistics { cost, cost_without_caching, ..Statistics::default() }).unwrap()
    };
    report(12, 10);
    store.pass(DAY);
    (0..2).for_each(|_| report(15, 40));
    let day = |cost, without_caching| DaySpend { cost, without_caching };
    assert_eq!(store.spend_by_day(3).unwrap(), [day(0, 0), day(12, 10), day(3, 30)]);
}

fn a_rule_changes_when_its_logic_does(store: &Fixture) {
    for logic in ["1", "1", "2"] {
        store.pass(DAY);
        store.note_rule_versions([("r", logic.to_owned()), ("s", "1".to_owned())]).unwrap();
    }
    assert_eq!(store.rule_changes("r").unwrap(), [store.now()]);
    assert_eq!(store.rule_changes("s").unwrap(), []);
}
