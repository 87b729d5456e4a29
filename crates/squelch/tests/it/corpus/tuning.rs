//! Five-fold cross-validation by capture, as `data/tuning/SOURCE.md` defines it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{records, shared, unpacked};
use crate::folder::Folder;
use crate::support::tune;

const RULES: &str = "data/tuning/rules.tar.zst";
const FOLDS: usize = 5;

fn alerts(name: &str) -> Vec<Value> {
    let file = std::fs::File::open(shared(&format!("data/tuning/{name}.ndjson.zst"))).unwrap();
    records(str::from_utf8(&zstd::decode_all(file).unwrap()).unwrap())
}

fn text<'a>(alert: &'a Value, key: &str) -> &'a str {
    alert[key].as_str().unwrap()
}

fn capture(alert: &Value) -> &str {
    text(alert, "id").split_once('-').and_then(|(_, rest)| rest.rsplit_once('-')).unwrap().0
}

fn is_benign(alert: &Value) -> bool {
    alert["label"] == "false_positive"
}

/// The benchmark's two look-alikes of `event`. The second needs a command to append to.
fn look_alikes(event: &Value) -> Vec<Value> {
    let change = |change: &dyn Fn(&str, &str) -> Option<String>| {
        let changed = |(field, value): (&String, &Value)| {
            (field.clone(), value.as_str().and_then(|text| change(field, text)).map_or(value.clone(), Value::from))
        };
        Value::from_iter(event.as_object().unwrap().iter().map(changed))
    };
    let name = |path: &str| path.rsplit('\\').next().unwrap().to_owned();
    let moved = change(&|field, value| match field {
        "CommandLine" | "ParentCommandLine" | "ScriptBlockText" | "Payload" => Some(format!("{value} & other.exe")),
        "CallTrace" => None,
        _ => (value.get(1..3) == Some(":\\") || value.to_lowercase().starts_with(r"\device\"))
            .then(|| format!(r"C:\Users\Public\{}", name(value))),
    });
    let appended = change(&|field, value| match field {
        "CommandLine" => Some(format!("{value} & other.exe")),
        _ => (field == "User").then(|| r"CORP\user".into()),
    });
    let shells = [
        "cmd.exe",
        "powershell.exe",
        "pwsh.exe",
        "powershell_ise.exe",
        "wscript.exe",
        "cscript.exe",
        "mshta.exe",
        "rundll32.exe",
    ];
    let has_shell = ["Image", "ParentImage"]
        .iter()
        .filter_map(|field| event[field].as_str())
        .any(|path| shells.contains(&&*name(path).to_lowercase()));
    [moved].into_iter().chain((has_shell && event["CommandLine"].is_string()).then_some(appended)).collect()
}

/// For each rule and event, whether the rule fires on it as given and not as tuned.
fn silenced(given: &Folder, tuned: &Folder, events: &[(&str, Value)]) -> Vec<bool> {
    let [before, after] = [given, tuned].map(|folder| {
        folder.write_lines("events.ndjson", &Vec::from_iter(events.iter().map(|(_, event)| event.clone())));
        let alerts = records(&folder.run("scan --rules rules events.ndjson --format ndjson").out);
        BTreeSet::from_iter(
            alerts.iter().map(|alert| (text(alert, "rule").to_owned(), alert["source"]["record"].as_u64().unwrap())),
        )
    });
    (1..)
        .zip(events)
        .map(|(record, (rule, _))| ((*rule).to_owned(), record))
        .map(|key| before.contains(&key) && !after.contains(&key))
        .collect()
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn unseen_captures_lose_their_noise_and_no_attack() {
    let (alerts, given) = (alerts("alerts"), unpacked(RULES, ""));
    let captures = Vec::from_iter(BTreeSet::from_iter(alerts.iter().map(capture)));
    let (mut removed, mut lost, mut forgeable) = (BTreeMap::<&str, (f64, f64)>::new(), 0, BTreeSet::new());
    for fold in 0..FOLDS {
        let (unseen, training): (Vec<_>, Vec<_>) =
            alerts.iter().partition(|alert| captures.binary_search(&capture(alert)).unwrap() % FOLDS == fold);
        let tuned = unpacked(RULES, "");
        tuned.write_lines("alerts.ndjson", &Vec::from_iter(training.iter().copied().cloned()));
        tune(&tuned, "--write");
        let mut noise = BTreeMap::<&str, usize>::new();
        training
            .iter()
            .filter(|alert| is_benign(alert))
            .for_each(|alert| *noise.entry(text(alert, "rule")).or_default() += 1);
        let scored: Vec<_> = unseen.into_iter().filter(|alert| noise.get(text(alert, "rule")) >= Some(&5)).collect();

        let events = Vec::from_iter(scored.iter().map(|alert| (text(alert, "rule"), alert["event"].clone())));
        for (alert, is_silenced) in scored.iter().zip(silenced(&given, &tuned, &events)) {
            if is_benign(alert) {
                let (silenced, all) = removed.entry(text(alert, "rule")).or_default();
                (*silenced, *all) = (*silenced + f64::from(is_silenced), *all + 1.0);
            } else {
                lost += usize::from(is_silenced);
            }
        }
        let forged = scored
            .iter()
            .filter(|alert| is_benign(alert))
            .flat_map(|alert| look_alikes(&alert["event"]).into_iter().map(|event| (text(alert, "rule"), event)));
        let forged = Vec::from_iter(forged);
        forgeable.extend(
            forged
                .iter()
                .zip(silenced(&given, &tuned, &forged))
                .filter(|(_, is_silenced)| *is_silenced)
                .map(|((rule, _), _)| *rule),
        );
    }
    let share = 100.0 * removed.values().map(|(silenced, all)| silenced / all).sum::<f64>() / removed.len() as f64;
    println!("over {} rules: removed {share:.1}%, lost {lost}, forgeable {}", removed.len(), forgeable.len());
    // The floor guards what is reached today; docs/tuning.md says what the rest would cost.
    assert!(lost == 0 && forgeable.len() * 20 <= removed.len() && share >= 70.0);
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn wrongly_closed_attacks_gain_no_exclusion() {
    let folder = unpacked(RULES, "");
    let excluded_values = |alerts: &[Value]| {
        folder.write_lines("alerts.ndjson", alerts);
        let result = tune(&folder, "");
        let mut values = BTreeSet::new();
        for report in result["rules"].as_array().unwrap() {
            let terms = report["exclusions"]
                .as_array()
                .into_iter()
                .flatten()
                .flat_map(|exclusion| exclusion["terms"].as_array().unwrap());
            values.extend(
                terms
                    .flat_map(|term| term["values"].as_array().unwrap())
                    .map(|value| format!("{} {value}", report["rule"]).to_lowercase()),
            );
        }
        values
    };
    let (clean, mixed) =
        (excluded_values(&alerts("alerts")), excluded_values(&[alerts("alerts"), alerts("wrongly-closed")].concat()));
    assert!(!clean.is_empty());
    assert_eq!(Vec::from_iter(mixed.difference(&clean)), Vec::<&String>::new());
}
