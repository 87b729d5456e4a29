use proptest::prelude::*;
use serde_json::{Value, json};

use crate::scanning::{load, scan, seeded};

const BASES: &str = "name: a\nlogsource: {}\ndetection: {s: {Kind|contains: a}, condition: s}\n---\n\
                     name: b\nlogsource: {}\ndetection: {s: {Kind|contains: b}, condition: s}\n";

/// A minute past ten, a kind, a host and a value.
type Event = (u32, &'static str, &'static str, u32);

fn correlation(name: &str, keys: &str) -> String {
    format!("---\nname: {name}\ncorrelation: {{group-by: [Host], timespan: 5m, {keys}}}\n")
}

fn log(events: &[Event]) -> String {
    let line = |(minute, kind, host, value): &Event| json!({"time": format!("2026-03-01T10:{minute:02}:00Z"), "Kind": kind, "Host": host, "V": value});
    events.iter().map(|event| format!("{}\n", line(event))).collect()
}

/// The minutes of the events in each alert of the correlation `c`.
fn firings(correlations: &str, events: &[Event]) -> Vec<Vec<u32>> {
    let (alerts, _) = scan(&load(&format!("{BASES}{correlations}")), log(events));
    let minute = |event: &serde_json::value::RawValue| {
        event.get().parse::<Value>().unwrap()["time"].as_str().unwrap()[14..16].parse().unwrap()
    };
    alerts
        .iter()
        .filter(|alert| alert.rule == "c")
        .map(|alert| alert.events.iter().map(|event| minute(event)).collect())
        .collect()
}

#[test]
fn each_type_fires_on_event_time() {
    let events = [
        (20, "a", "h", 5),
        (2, "a", "H", 1),
        (0, "a", "h", 1),
        (1, "a", "other", 9),
        (4, "a", "h", 7),
        (22, "b", "h", 5),
        (19, "b", "h", 5),
    ];
    for (keys, expected) in [
        ("type: event_count, rules: [a], condition: {gte: 3}", &[&[0, 2, 4][..]][..]),
        ("type: event_count, rules: [a], condition: {lt: 2}", &[&[1], &[20]]),
        ("type: event_count, rules: [a], condition: {gt: 1, lte: 2}", &[]),
        ("type: value_count, rules: [a], condition: {field: V, gte: 2}", &[&[0, 2, 4]]),
        ("type: value_sum, rules: [a, b], condition: {field: V, gt: 9}", &[&[19, 20]]),
        ("type: value_avg, rules: [a], condition: {field: V, eq: 3}", &[&[0, 2, 4]]),
        ("type: value_percentile, rules: [a], condition: {field: V, percentile: 50, lte: 1}", &[&[0, 2, 4]]),
        ("type: value_percentile, rules: [a], condition: {field: V, lte: 40}", &[&[4]]),
        ("type: temporal, rules: [a, b]", &[&[19, 20]]),
        ("type: temporal_ordered, rules: [a, b]", &[&[20, 22]]),
    ] {
        assert_eq!(firings(&correlation("c", keys), &events), expected, "{keys}");
    }
}

#[test]
fn one_event_is_not_a_sequence_and_counts_once() {
    assert_eq!(
        firings(
            &correlation("c", "type: temporal_ordered, rules: [a, b]"),
            &[(0, "ab", "h", 0), (9, "ab", "h", 0), (10, "ab", "h", 0)]
        ),
        [[9, 10]]
    );
    assert!(
        firings(&correlation("c", "type: event_count, rules: [a, b], condition: {gte: 2}"), &[(0, "ab", "h", 0)])
            .is_empty()
    );
}

#[test]
fn correlations_chain() {
    let chain = correlation("c", "type: temporal_ordered, rules: [many, b]")
        + &correlation("many", "type: event_count, rules: [a], condition: {gte: 2}");
    assert_eq!(
        firings(&chain, &[(3, "b", "h", 0), (0, "a", "h", 0), (1, "a", "h", 0), (1, "a", "i", 0), (2, "b", "i", 0)]),
        [[0, 1, 3]]
    );
}

#[test]
fn an_alias_joins_different_fields() {
    let aliased = correlation("c", "type: temporal, rules: [a, b], aliases: {Host: {a: Host, b: V}}");
    assert_eq!(firings(&aliased, &[(0, "a", "7", 0), (1, "b", "7", 8), (2, "b", "other", 7)]), [[0, 2]]);
}

#[test]
fn base_rules_raise_alerts_only_when_generated() {
    let alerts = |generate| {
        scan(
            &load(&format!("{BASES}{}generate: {generate}\n", correlation("c", "type: temporal, rules: [a, b]"))),
            log(&[(0, "a", "h", 0)]),
        )
        .0
        .len()
    };
    assert_eq!([alerts(false), alerts(true)], [0, 1]);
}

#[test]
fn events_without_a_time_are_reported_not_guessed() {
    let set = load(&format!("{BASES}{}", correlation("c", "type: event_count, rules: [a], condition: {gte: 2}")));
    let (alerts, summary) = scan(&set, "{\"Kind\": \"a\", \"Host\": \"h\"}\n".repeat(3));
    assert!(alerts.is_empty() && summary.is_incomplete() && summary.correlations[0].without_time == 3);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_order_of_records_makes_no_difference(
        events in prop::collection::vec((0..30u32, prop::sample::select(&["a", "b"][..]), prop::sample::select(&["h", "i"][..]), Just(0)), 1..30),
        keys in prop::sample::select(&["type: event_count, rules: [a], condition: {gte: 3}", "type: temporal, rules: [a, b]", "type: temporal_ordered, rules: [b, a]"][..]),
    ) {
        let sorted_firings = |events: &[Event]| {
            let mut found = firings(&correlation("c", keys), events);
            found.sort();
            found
        };
        let mut sorted = events.clone();
        sorted.sort();
        let found = sorted_firings(&events);
        prop_assert!(found.iter().all(|minutes| minutes.is_sorted() && minutes[minutes.len() - 1] - minutes[0] <= 5));
        prop_assert_eq!(found, sorted_firings(&sorted));
    }
}
