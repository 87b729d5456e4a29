//! A limit on the size of files stands in for a full disk, since it needs no root. `prlimit` is in util-linux.

use std::process::Command;

use serde_json::{Value, json};
use squelch_store::AlertFilter;

use super::{contents, store};
use crate::folder::Folder;
use crate::service::{Site, eventually};
use crate::support::examples;

#[test]
fn the_server_refuses_what_it_cannot_store_and_recovers_by_itself() {
    let site = Site::new("");
    let (service, token) = (site.serve(""), site.run("token create reader --scope read").1);
    let limit = |bytes: &str| {
        let arguments = [format!("--pid={}", service.id()), format!("--fsize={bytes}:")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    let send = service.sender();
    let send = |nth: usize| send(&json!({"id": nth.to_string(), "rule": "r", "event": {"text": "x".repeat(50_000)}}));
    send(0).unwrap();
    let log = site.0.path().join("squelch-data/squelch.db-wal").metadata().unwrap();
    limit(&(log.len() + 500_000).to_string());

    let stored = (0..100).find(|&nth| send(nth).is_err()).expect("the disk fills up");
    limit("0");
    assert_eq!([stored, stored + 1].map(|nth| send(nth).unwrap_err().status()), [Some(503); 2]);
    assert_eq!(service.client(&token).get::<Value>(&["alerts", "0"], &[]).unwrap()["alert"]["rule"], "r");
    eventually(|| service.log()().contains("api: database:").then_some(()));

    limit("unlimited");
    assert_eq!(send(stored).unwrap()["accepted"], 1);
    let store = store(&site);
    eventually(|| (store.backlog().unwrap() == 0).then_some(()));
    let ids = store.each_alert(AlertFilter::All).map(|stored| stored.unwrap().alert.id.unwrap());
    assert_eq!(Vec::from_iter(ids), Vec::from_iter((0..=stored).map(|nth| nth.to_string())));
}

/// With room for `bytes` in each file, the command must fail and change nothing. With more, it must work.
fn check(folder: &Folder, bytes: usize, arguments: &str) {
    let (before, squelch) = (contents(folder.path()), folder.command(arguments));
    let mut limited = Command::new("prlimit");
    limited.arg(format!("--fsize={bytes}")).arg(squelch.get_program()).args(squelch.get_args());
    let output = limited.current_dir(folder.path()).env_remove("SQUELCH_CONFIG").output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}: {messages}");
    assert!(messages.contains("too large") || messages.contains("disk I/O"), "{arguments}: {messages}");
    assert!(contents(folder.path()) == before, "{arguments} changed a file");
    assert_eq!(folder.run(arguments).code, 0, "{arguments}");
    assert!(contents(folder.path()) != before, "{arguments} writes nothing");
}

#[test]
fn a_command_writes_its_files_whole_or_fails() {
    let folder = examples();
    folder.write_lines("events.ndjson", &[crate::support::opens_lsass("a.exe")]);
    folder.write("earlier", "An earlier report");
    check(&folder, 100, "replay alerts.ndjson --decisions earlier");
    check(&folder, 100, "coverage -r rules events.ndjson --navigator earlier");
    check(&folder, 100, "schema events.ndjson");
    check(&folder, 100, "tune -r rules --alerts alerts.ndjson --write");
    check(&Folder::new(), 100, "init --example");
    folder.run("import alerts.ndjson");
    check(&folder, 100_000, "backup copy.db");
    check(&folder, 100_000, "restore copy.db --data restored");

    let folder = crate::improve::folder(&[crate::improve::attack("mshta.exe")]);
    check(&folder, 100, &format!("{} --write", crate::improve::COMMAND));
}

#[test]
fn a_rule_is_not_written_without_its_tests() {
    let [roomy, tight] = [(); 2].map(|()| crate::support::noisy_folder());
    let tune = "tune -r rules --alerts alerts.ndjson --write --with-tests";
    roomy.run(tune);
    check(&tight, roomy.read("rules/a.yml").len(), tune);
}
