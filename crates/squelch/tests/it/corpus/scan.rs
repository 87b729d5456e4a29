use std::collections::{BTreeSet, HashMap};
use std::fs;

use serde_json::Value;

use super::{records, shared, unpacked};
use crate::folder::Folder;

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn every_case_has_its_expected_matches() {
    let cases: Vec<_> = fs::read_dir(shared("cases")).unwrap().map(|case| case.unwrap().path()).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let events = ["events.ndjson", "events.json"]
            .map(|name| case.join(name))
            .into_iter()
            .find(|events| events.exists())
            .unwrap();
        let run = Folder::new().run(&format!(
            "scan --rules {} {} --format ndjson",
            case.join("rule.yml").display(),
            events.display()
        ));
        assert_eq!(run.code, 0, "{}", run.messages);
        let expected: Value = fs::read_to_string(case.join("expected.json")).unwrap().parse().unwrap();
        for (rule, count) in expected["matches"].as_object().unwrap() {
            assert_eq!(
                count,
                records(&run.out).iter().filter(|alert| alert["rule"] == **rule).count(),
                "{rule} in {}",
                case.display()
            );
        }
    }
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn sigmahq_on_the_otrf_captures_gives_the_expected_matches() {
    let covered = fs::read_to_string(shared("data/otrf/rules-covered.txt")).unwrap();
    let covered: HashMap<_, _> = covered.lines().filter_map(|line| line.split_once(' ')).collect();
    let run = unpacked("data/sigmahq/rules.tar.zst", "rules")
        .run(&format!("scan --rules rules {} --format ndjson", shared("data/otrf/captures")));
    let native = |alert: &Value| {
        let (rule, event, source) = (alert["rule"].as_str()?, &alert["event"], &alert["source"]);
        let is_security = event["Channel"].as_str().or(event["log_name"].as_str())?.eq_ignore_ascii_case("security");
        let file = source["file"].as_str()?.rsplit('/').next()?.strip_suffix(".zst")?;
        (is_security == (*covered.get(rule)? == "security")).then(|| format!("{rule},{file},{}", source["record"]))
    };
    let found: BTreeSet<_> = records(&run.out).iter().filter_map(native).collect();
    let expected: BTreeSet<_> = fs::read_to_string(shared("data/otrf/expected-matches.csv"))
        .unwrap()
        .lines()
        .skip(1)
        .map(str::to_owned)
        .collect();
    assert_eq!(Vec::from_iter(found.symmetric_difference(&expected).take(20)), Vec::<&String>::new());
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn sigmahq_loads_and_scans_evtx_and_cloudtrail() {
    let folder = unpacked("data/sigmahq/rules.tar.zst", "rules");
    // The EVTX folder's index is a table of 40 rows, which are no events.
    for (logs, events, unrecognised) in [
        ("data/evtx", 307 + 40, 40),
        ("data/cloudtrail/events.ndjson.zst", 2900, 0),
        ("data/cloudtrail/delivered", 74, 0),
    ] {
        let summary = folder.run(&format!("scan --rules rules {} --format json", shared(logs))).json();
        assert_eq!(
            [&summary["events"], &summary["unrecognised_events"], &summary["unreadable"]["count"]],
            [events, unrecognised, 0],
            "{logs}"
        );
        assert!(events < 100 || summary["alerts"].as_u64() > Some(0), "{logs}");
        let refused = summary["rule_findings"].as_array().unwrap();
        assert!(refused.iter().all(|finding| finding["code"] == "unknown-placeholder"), "{refused:?}");
        assert_eq!(summary["rules_loaded"], 3754 - refused.len());
    }
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn damage_to_an_evtx_file_costs_only_what_it_touches() {
    let whole = fs::read(shared("data/evtx/antivirus/id1116-1117-defender-threat-detected.evtx")).unwrap();
    let (header, chunk) = whole.split_at(4096);
    let folder = Folder::new();
    folder.write_rule("a", "process_creation", "{Image: x}", "t1059");
    let read = |bytes: Vec<u8>| {
        folder.write("log.evtx", bytes);
        let summary = folder.run("scan --rules a.yml log.evtx --format json").json();
        [&summary["events"], &summary["unreadable"]["count"]].map(|count| count.as_u64().unwrap())
    };
    let [events, _] = read(whole.clone());
    assert_eq!(read([header, chunk, &[7; 65536], chunk].concat()), [2 * events, 1]);
    assert_eq!(read([header, chunk, &chunk[..60_000]].concat()), [2 * events, 1]);
}
