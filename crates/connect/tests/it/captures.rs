//! Public attack captures in a real OpenSearch, against the same captures as files.

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::json;
use squelch_engine::Scanner;
use squelch_engine::source::Search;
use squelch_events::{Batch, Mapping};
use squelch_rules::{Context, RuleSet};

use crate::opensearch::Live;

/// Loads the records as they are. Winlogbeat's go in an index of their own, since their `host` is an object.
fn load(live: &Live, captures: &[PathBuf]) {
    ["captures-flat", "captures-winlogbeat"].into_iter().for_each(|index| live.create(index, &Live::exact_mappings()));
    let new_worker = || {
        |batch: Batch| {
            let (mut lines, mut index) = (Vec::new(), "captures-flat");
            let problems = batch.for_each(|_, record| {
                if record.windows(11).take(60).any(|key| key == br#""@metadata""#) {
                    index = "captures-winlogbeat";
                }
                lines.extend_from_slice(&[b"{\"index\":{}}\n", record, b"\n"].concat());
                Ok(())
            });
            assert_eq!(problems.count, 0);
            live.bulk(index, lines);
        }
    };
    squelch_events::read(captures, new_worker, |()| Ok(())).unwrap();
    live.refresh("captures-*");
}

fn sigmahq(data: &Path, folder: &Path) -> RuleSet {
    let archive = std::fs::File::open(data.join("sigmahq/rules.tar.zst")).unwrap();
    tar::Archive::new(zstd::Decoder::new(archive).unwrap()).unpack(folder).unwrap();
    RuleSet::load(&[folder.to_owned()], &Context::default()).unwrap()
}

#[test]
#[ignore = "needs scripts/test-services and SQUELCH_SHARED"]
fn opensearch_counts_what_a_scan_does_for_every_rule_that_fires() {
    let data = PathBuf::from(std::env::var_os("SQUELCH_SHARED").expect("SQUELCH_SHARED names the data")).join("data");
    let (live, captures, folder) = (Live::new(), [data.join("otrf/captures")], tempfile::tempdir().unwrap());
    let set = sigmahq(&data, folder.path());
    let scan = Scanner::new(&set, &Mapping::default()).scan(&captures, None, |_| ()).unwrap();
    let started = Instant::now();
    load(&live, &captures);
    println!("loaded {} events in {:.0?}", scan.events, started.elapsed());

    let siem = live.connect(json!({"index": "captures-*", "all_values_field": "all_values"}));
    let fired: Vec<_> = set.rules.iter().zip(&scan.alerts_by_rule).filter(|(_, alerts)| **alerts > 0).collect();
    let (started, mut differences) = (Instant::now(), Vec::new());
    for (rule, alerts) in &fired {
        let count = Search::of(rule).and_then(|search| siem.count(&search, None));
        differences
            .extend((count != Ok(**alerts)).then(|| format!("{}: {alerts} in files, {count:?}", rule.location())));
    }
    println!("counted {} alerts of {} rules in {:.0?}", scan.alerts(), fired.len(), started.elapsed());
    assert!(!fired.is_empty() && differences.is_empty(), "{}", differences.join("\n"));
}
