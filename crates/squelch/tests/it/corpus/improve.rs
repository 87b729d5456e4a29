//! Takes one value out of a SigmaHQ rule, and sees whether `improve` makes it fire on the lost event again.
//!
//! By default on a seeded sample of the rules that fire in the small captures. `scripts/bench-improve` runs it all.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs};

use serde_json::Value;
use squelch_rules::yaml::{self, Node};
use squelch_rules::{Context, Rule, RuleFile, RuleSet, Splice};

use super::{records, shared, unpacked};
use crate::folder::Folder;

const SMALL_CAPTURE_BYTES: u64 = 60_000;
const SAMPLED_RULES: usize = 24;
const BENIGN_CAPTURES: usize = 5;

/// The records that a rule fires on, by capture.
type Matches = BTreeMap<String, BTreeSet<u64>>;

struct Bench {
    folder: Folder,
    program: String,
}

impl Bench {
    fn run(&self, arguments: &[&str]) -> String {
        let output = Command::new(&self.program).current_dir(self.folder.path()).args(arguments).output().unwrap();
        assert_ne!(output.status.code(), Some(2), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// By rule: its matches, and the text of its alerts in lower case.
    fn scan(&self, rules: &str, captures: &[&str]) -> BTreeMap<String, (Matches, String)> {
        let mut found = BTreeMap::<_, (Matches, String)>::new();
        for alert in records(&self.run(&[&["scan", "--format", "ndjson", "--rules", rules], captures].concat())) {
            let (matches, text) = found.entry(alert["rule"].as_str().unwrap().to_owned()).or_default();
            let Value::String(file) = &alert["source"]["file"] else { panic!("{alert}") };
            matches.entry(file.clone()).or_default().insert(alert["source"]["record"].as_u64().unwrap());
            *text += &alert["event"].to_string().to_lowercase();
        }
        found
    }
}

/// Each value that has a line to itself in a list of several, with the list's key.
fn list_values<'a>(node: &'a Node, key: &'a str) -> Vec<(&'a str, &'a Node<'a>)> {
    let own = node.items().iter().filter(|item| node.items().len() > 1 && !node.is_flow() && item.text().is_some());
    let entries = node.items().iter().flat_map(Node::entries);
    let below = entries.flat_map(|(key, value)| list_values(value, key.text().unwrap_or_default()));
    own.map(|item| (key, item)).chain(below).collect()
}

/// The rule without each of its values. One that is plainly in none of its `alerts` cannot lose any, and is left in.
fn weakened(rule: &Rule, alerts: &str) -> Vec<Arc<RuleFile>> {
    let (file, root) = (&rule.file, yaml::document_at(&rule.file.text, rule.span.start).unwrap());
    let may_matter = |(key, value): &(&str, &Node)| {
        let text = value.text().unwrap_or_default().to_lowercase();
        let is_plain = !["|re", "|base64", "|cidr", "|fieldref"].iter().any(|modifier| key.contains(modifier));
        !is_plain || text.split(|c: char| !c.is_ascii_alphanumeric()).all(|word| alerts.contains(word))
    };
    let without = |(_, value): (&str, &Node)| {
        let span = file.line_start(value.span.start) - 1..file.line_end(value.span.end);
        file.edited(&[Splice { span, text: String::new() }])
    };
    list_values(root.get("detection").unwrap(), "").into_iter().filter(may_matter).map(without).collect()
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn at_least_half_of_the_weakened_rules_fire_on_the_lost_event_again() {
    let whole = env::var("SQUELCH_BENCH_PROGRAM").ok();
    let seed = env::var("SQUELCH_BENCH_SEED").map_or(1, |seed| seed.parse().unwrap());
    let program = whole.clone().unwrap_or(env!("CARGO_BIN_EXE_squelch").into());
    let (bench, mut dice) =
        (Bench { folder: unpacked("data/sigmahq/rules.tar.zst", "rules"), program }, fastrand::Rng::with_seed(seed));
    let files = fs::read_dir(shared("data/otrf/captures")).unwrap().map(Result::unwrap);
    let files = files.filter(|file| whole.is_some() || file.metadata().unwrap().len() < SMALL_CAPTURE_BYTES);
    let files = BTreeSet::from_iter(files.map(|file| file.path().display().to_string()));
    let captures = Vec::from_iter(files.iter().map(String::as_str));

    let set = RuleSet::load(&[bench.folder.path().join("rules")], &Context::default()).unwrap();
    let fired = bench.scan("rules", &captures);
    let mut variants = Vec::new();
    for (id, (_, alerts)) in &fired {
        for file in weakened(&set.rules[set.find(id)[0]], alerts) {
            let name = format!("variant-{}", variants.len());
            bench.folder.write(
                &format!("variants/{name}.yml"),
                file.text.replacen(&format!("id: {id}"), &format!("id: {name}"), 1),
            );
            variants.push((id, name, file));
        }
    }
    let still_fired = bench.scan("variants", &captures);
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for (id, name, file) in &variants {
        let is_lost = |capture: &&String| still_fired.get(name).is_none_or(|(kept, _)| !kept.contains_key(*capture));
        let lost = Vec::from_iter(fired[*id].0.keys().filter(is_lost).map(String::as_str));
        if !lost.is_empty() {
            cases.entry(*id).or_default().push((file, lost));
        }
    }
    let mut cases = Vec::from_iter(cases);
    dice.shuffle(&mut cases);
    cases.truncate(if whole.is_some() { usize::MAX } else { SAMPLED_RULES });

    let (mut repaired, mut misled, mut seconds, mut second_captures) = (0, 0, Vec::new(), Vec::new());
    let mut sure = Vec::new();
    for (id, choices) in &cases {
        let (original, (file, mut lost)) = (&fired[*id].0, dice.choice(choices).unwrap().clone());
        dice.shuffle(&mut lost);
        let mut benign = Vec::from_iter(captures.iter().copied().filter(|capture| !original.contains_key(*capture)));
        dice.shuffle(&mut benign);
        benign.truncate(BENIGN_CAPTURES);
        if benign.is_empty() {
            continue;
        }
        bench.folder.write("case/rule.yml", &file.bytes);
        let command = "improve --write --format json --rules case --attack-logs".split(' ');
        let start = Instant::now();
        let report = bench.run(&[&Vec::from_iter(command)[..], &[lost[0], "--benign-logs"], &benign].concat());
        seconds.push(start.elapsed().as_secs_f64());

        lost.truncate(2);
        let (now, _) = bench.scan("case", &[&lost[..], &benign].concat()).remove(*id).unwrap_or_default();
        let is_back = |capture: &str| now.get(capture).is_some_and(|records| !records.is_disjoint(&original[capture]));
        assert!(benign.iter().all(|capture| !now.contains_key(*capture)), "{id} has a new benign alert");
        repaired += usize::from(is_back(lost[0]));
        misled += usize::from(!is_back(lost[0]) && now.contains_key(lost[0]));
        if now.contains_key(lost[0]) && !report.contains("weak_evidence") {
            sure.push(is_back(lost[0]));
        }
        second_captures.extend(lost.get(1).map(|capture| is_back(capture)));
        if !is_back(lost[0]) {
            println!("not repaired: {}", Path::new(&file.path).file_name().unwrap().display());
        }
    }
    seconds.sort_by(f64::total_cmp);
    let (tried, carried_over) = (seconds.len(), second_captures.iter().filter(|is_back| **is_back).count());
    println!("seed {seed}: {repaired} of {tried} rules fire on the lost event again, and {misled} on another instead");
    println!("not flagged as weak: {} repaired of {}", sure.iter().filter(|is_back| **is_back).count(), sure.len());
    println!("in a second capture that was lost too: {carried_over} of {}", second_captures.len());
    println!("seconds a rule: median {:.2}, most {:.2}", seconds[tried / 2], seconds[tried - 1]);
    assert!(tried >= SAMPLED_RULES / 2 && repaired * 2 >= tried);
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn captures_can_be_evtx() {
    let folder = Folder::new();
    let detection = "{s: {EventID: 4688, NewProcessName|endswith: ['\\wscript.exe', '\\mshta.exe']}, condition: s}";
    folder.write(
        "a.yml",
        format!("title: Shells\nlogsource: {{product: windows, service: security}}\ndetection: {detection}\n"),
    );
    let (attacks, benign) = (shared("data/evtx"), shared("data/otrf/captures/psh_powershell_httplistener.ndjson.zst"));
    let report = &folder
        .run(&format!("improve --rules a.yml --attack-logs {attacks} --benign-logs {benign} --format json"))
        .json()["rules"][0];
    assert!(report["after"]["detected"].as_u64() > report["before"]["detected"].as_u64(), "{report:#}");
    assert!(report["added"][0]["source"]["file"].as_str().unwrap().ends_with(".evtx"));
}
