//! The real binary while things fail around it. `docs/operating.md` says what must hold.

mod backup;
mod chaos;
#[cfg(target_os = "linux")]
mod disk;
mod services;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;
use squelch_agent::scripted::Step;
use squelch_store::Store;

use crate::service::Site;

pub fn seed() -> u64 {
    number("SQUELCH_CHAOS_SEED", 1)
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("a number"))
}

fn from_test_services(name: &str) -> String {
    std::env::var(format!("SQUELCH_TEST_{name}")).expect("run this through scripts/test-services")
}

fn close() -> Step {
    let verdict = json!({"disposition": "close", "status": "benign", "confidence": "high", "justification": "Routine.",
        "evidence": [{"source": "alert", "finding": "It is the backup."}]});
    Step::call("submit_verdict", verdict)
}

fn store(site: &Site) -> Store {
    Store::open(&site.0.path().join("squelch-data")).unwrap()
}

/// Every file under `folder`.
fn contents(folder: &Path) -> BTreeMap<PathBuf, String> {
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => [(path.clone(), String::from_utf8_lossy(&std::fs::read(path).unwrap()).into())].into(),
    };
    folder.read_dir().unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}
