//! Runs rule text over event text, as `squelch scan` does.

use proptest::test_runner::{Config, RngSeed};
use squelch_engine::{Scanner, Summary};
use squelch_events::Mapping;
use squelch_records::Alert;
use squelch_rules::{Context, RuleFile, RuleSet};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn load(rules: &str) -> RuleSet {
    let set = RuleSet::parse(&[RuleFile::new("rules.yml", rules)], &Context::default());
    assert!(set.diagnostics.is_empty(), "{}", set.diagnostics[0].render(false));
    set
}

pub fn scan(set: &RuleSet, events: impl AsRef<[u8]>) -> (Vec<Alert>, Summary) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, events).unwrap();
    let mut alerts = Vec::new();
    let mut keep = |alert: &Alert| {
        alerts.push(alert.clone());
        Ok(())
    };
    let summary = Scanner::new(set, &Mapping::default()).scan(&[file.path().into()], Some(&mut keep), |_| ()).unwrap();
    assert_eq!(summary.problems.first, []);
    (alerts, summary)
}
