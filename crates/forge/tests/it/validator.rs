use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    time::Duration,
};

use squelch_forge::validator::{Validation, Validator, ValidatorSettings};

use crate::fixtures::{TestRepo, file};

const CLEAN: Validation = Validation::NothingNew { already_failing: false };
const STILL_FAILING: Validation = Validation::NothingNew { already_failing: true };

/// A repository whose committed `check.sh` is `script`, and whose one rule has one bad line.
fn repo(script: &str) -> TestRepo {
    let test = TestRepo::new();
    test.write("check.sh", &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(test.path().join("check.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    test.commit("analyst", 1, &[("rules/a.yml", "bad\n")]);
    test
}

fn validator(test: &TestRepo, command: &[&str], timeout_seconds: u64) -> Validator {
    let command = command.iter().map(|word| word.to_string()).collect();
    Validator::new(&test.open(), &test.head(), &ValidatorSettings { command, timeout_seconds })
}

fn check(script: &str, rule: &str) -> Validation {
    validator(&repo(script), &["./check.sh"], 60).check(&[file("rules/a.yml", rule), file("rules/new/b.yml", "b\n")])
}

fn new(lines: &[&str]) -> Validation {
    Validation::NewFindings(lines.iter().map(|line| line.to_string()).collect())
}

fn reason(validation: Validation) -> String {
    let Validation::Unknown(reason) = validation else { panic!("{validation:?} is an answer") };
    reason
}

#[test]
fn positions_paths_timings_and_progress_are_not_findings() {
    let script = r#"grep -rn bad "$PWD/rules"; find rules -type f | sed 's/^/Checking /'
        echo "$(find rules -type f | wc -l) files in $$.5ms, cache in $HOME" >&2; exit 1"#;
    assert_eq!(check(script, "moved\ndown\nbad\n"), STILL_FAILING);
    assert_eq!(check(script, "bad\nbad\nbad too\n"), new(&["rules/a.yml:2:bad", "rules/a.yml:3:bad too"]));
}

#[test]
fn a_rising_count_is_new_and_a_falling_one_is_not() {
    let script = r#"echo "Found $(grep -c bad rules/a.yml) errors""#;
    assert_eq!(check(script, "bad\nbad\n"), new(&["Found 2 errors"]));
    assert_eq!(check(script, "good\n"), CLEAN);
}

#[test]
fn a_newly_failing_exit_status_is_new() {
    assert_eq!(check("grep -q bad rules/a.yml", "good\n"), new(&["exit status 1 (was 0)"]));
    assert_eq!(check("grep -q good rules/a.yml", "good\n"), CLEAN);
}

#[test]
fn the_command_inherits_no_secrets() {
    let Validation::NewFindings(lines) = check("test ! -e rules/new || env", "") else { panic!("no output") };
    assert!(std::env::var_os("CARGO_PKG_NAME").is_some() && !lines.iter().any(|line| line.starts_with("CARGO")));
    assert!(lines.contains(&"HOME=$TMPDIR/home".to_owned()), "{lines:?}");
}

#[test]
fn the_baseline_runs_once_and_the_work_tree_is_left_alone() {
    let test = repo(r#"cat rules/a.yml >> "$1"; rm -r rules"#);
    test.write("rules/a.yml", "staged\n");
    test.git(&["add", "--all"]);
    let log = tempfile::NamedTempFile::new().unwrap();
    let validator = validator(&test, &["sh", "check.sh", log.path().to_str().unwrap()], 60);
    assert_eq!(["one\n", "two\n"].map(|rule| validator.check(&[file("rules/a.yml", rule)])), [CLEAN, CLEAN]);
    assert_eq!(fs::read_to_string(log).unwrap(), "bad\none\ntwo\n");
    assert_eq!(test.git(&["status", "--porcelain"]), "M  rules/a.yml");
}

#[test]
fn edits_cannot_leave_the_export() {
    let (test, outside) = (repo(""), tempfile::tempdir().unwrap());
    symlink(outside.path(), test.path().join("link")).unwrap();
    test.commit("analyst", 2, &[]);
    let validator = validator(&test, &["true"], 60);
    for path in ["link/a.yml", "../a.yml", outside.path().join("a.yml").to_str().unwrap()] {
        assert!(reason(validator.check(&[file(path, "")])).contains("not a plain path"));
    }
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
}

#[test]
fn a_run_that_breaks_is_unknown() {
    assert!(reason(validator(&repo(""), &["squelch-no-such-program"], 60).check(&[])).contains("could not run"));
    assert!(reason(validator(&repo(""), &[], 60).check(&[])).contains("names no program"));
    assert!(reason(check("squelch-no-such-program", "")).contains("not found"));
    assert!(reason(check("head -c 9000000 /dev/zero", "")).contains("more than 8 MiB"));
}

#[test]
fn a_time_out_also_ends_what_the_command_started() {
    let test = repo(r#"(sleep 2; touch "$1") & wait"#);
    let marker = test.path().join("survived");
    let validation = validator(&test, &["./check.sh", marker.to_str().unwrap()], 1).check(&[]);
    assert!(reason(validation).ends_with("timed out after 1 s"));
    std::thread::sleep(Duration::from_millis(1_500));
    assert!(!marker.exists());
}
