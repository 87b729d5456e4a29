//! What `lint` says about published rules. docs/lint.md has the counts.

use std::collections::BTreeMap;

use super::{shared, unpacked};
use crate::folder::Folder;

/// The number of rules, and each error as its code and the name of its file.
fn lint(folder: &Folder, path: &str) -> (u64, Vec<String>) {
    let result = folder.run(&format!("lint {path} --format json")).json();
    let (mut counts, mut errors) = (BTreeMap::<_, usize>::new(), Vec::new());
    for finding in result["findings"].as_array().unwrap() {
        let [file, code, level] = ["file", "code", "level"].map(|key| finding[key].as_str().unwrap());
        *counts.entry(format!("{level} {code}")).or_default() += 1;
        errors.extend((level == "error").then(|| format!("{code} {}", file.rsplit('/').next().unwrap())));
    }
    println!("{} rules: {counts:#?}", result["rules"]);
    (result["rules"].as_u64().unwrap(), errors)
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn published_rules_have_only_the_errors_that_are_known_to_be_real() {
    let folder = unpacked("data/sigmahq/rules.tar.zst", "rules");
    // It asks for an `Image` that ends in both `/sh` and `-c`.
    let real = "impossible-selection proc_creation_lnx_exploit_cve_2025_55182_susp_nodejs_server_child_process.yml";
    assert_eq!(lint(&folder, "rules"), (3752, vec![real.to_owned()]));
    assert_eq!(lint(&folder, &shared("data/splunk-detections/detections")), (60, vec![]));
    assert_eq!(lint(&folder, &shared("data/crowdstrike-ngsiem-rules/rules")), (22, vec![]));
}
