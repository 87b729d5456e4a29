//! Back-up and restore, by the steps in the manual.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};
use squelch_store::{AlertFilter, Store};

use super::{contents, from_test_services};
use crate::service::{Site, eventually};

/// Runs `back_up` while alerts pour in. `restore` gives the store that the site's next server is to find.
fn check(site: &Site, back_up: impl FnOnce(), restore: impl FnOnce() -> Store) {
    let (service, token) = (site.serve(""), site.run("token create reader --scope read").1);
    let alert = |id: String| json!({"id": id, "rule": "r", "case": id});
    let (send, acknowledged) = (service.sender(), AtomicUsize::new(0));
    let (before, newest_case) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while send(&alert(acknowledged.load(SeqCst).to_string())).is_ok() {
                acknowledged.fetch_add(1, SeqCst);
            }
        });
        let service = service;
        let newest = || service.client(&token).get::<Value>(&["cases"], &[]).unwrap()[0]["id"].as_i64();
        eventually(|| newest().filter(|&id| id > 20));
        let before = acknowledged.load(SeqCst);
        back_up();
        let at_the_end = acknowledged.load(SeqCst) as i64;
        (before, eventually(|| newest().filter(|&id| id > at_the_end + 1)))
    });

    let (store, service) = (restore(), site.serve(""));
    let ids = Vec::from_iter(store.each_alert(AlertFilter::All).map(|stored| stored.unwrap().alert.id.unwrap()));
    assert!(ids.len() >= before && ids.iter().enumerate().all(|(nth, id)| *id == nth.to_string()), "{ids:?}");
    assert_eq!(service.client(&token).get::<Value>(&["alerts", "0"], &[]).unwrap()["alert"]["rule"], "r");
    service.sender()(&alert("new".into())).unwrap();
    eventually(|| (store.backlog().unwrap() == 0).then_some(()));
    let cases = store.cases(i64::MAX, 1_000_000).unwrap();
    assert_eq!(cases.len(), ids.len() + 1);
    assert!(cases[0].id > newest_case, "an id that the lost store gave out has a new meaning");
}

#[test]
fn a_running_sqlite_store_is_backed_up_and_restored() {
    let site = Site::new("");
    let restore = || {
        let (code, _, messages) = site.run("restore copy.db");
        assert!(code == 2 && messages.contains("has a store"), "{messages}");
        let data = site.0.path().join("squelch-data");
        assert!(contents(&data).keys().all(|file| file.to_string_lossy().contains("squelch.db")), "a file is left out");
        std::fs::remove_dir_all(data).unwrap();
        assert_eq!(site.run("restore copy.db").0, 0);
        super::store(&site)
    };
    check(&site, || assert_eq!(site.run("backup copy.db").0, 0), restore);
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&site.0.path().join("copy.db").metadata().unwrap()) & 0o77, 0);
}

#[test]
fn nothing_is_overwritten_and_nothing_but_a_whole_store_is_restored() {
    let site = Site::new("");
    assert_eq!(site.run("backup copy.db").0, 2);
    site.run("token create reader --scope read");
    assert_eq!(
        ["copy.db", "copy.db", "squelch-data/squelch.db"].map(|to| site.run(&format!("backup {to}")).0),
        [0, 2, 2]
    );
    let whole = std::fs::read(site.0.path().join("copy.db")).unwrap();
    for damaged in [&whole[..0], &whole[..whole.len() / 2], &whole[..whole.len() - 4096], b"alerts"] {
        site.0.write("damaged.db", damaged);
        let (code, _, messages) = site.run("restore damaged.db --data new");
        assert!(code == 2 && contents(&site.0.path().join("new")).is_empty(), "{messages}");
    }
    site.write("squelch.toml", "server.database.env = 'DATABASE_URL'");
    assert!(site.run("backup other.db").2.contains("pg_dump"));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn a_running_postgres_store_is_dumped_and_restored_as_the_manual_says() {
    let (site, url) = (Site::new("server.database.file = 'database'"), from_test_services("POSTGRES_URL"));
    let mut admin = postgres::Client::connect(&url, postgres::NoTls).unwrap();
    let [old, new] = ["dumped", "restored"].map(|name| {
        admin.batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        format!("{}/{name}", url.rsplit_once('/').unwrap().0)
    });
    let run = |program: &str| {
        let line = include_str!("../../../../../docs/operating.md").lines().find(|line| line.starts_with(program));
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", line.unwrap()])
            .current_dir(site.0.path())
            .env("PATH", from_test_services("POSTGRES_PROGRAMS"));
        assert!(shell.env("DATABASE_URL", &old).env("NEW_URL", &new).status().unwrap().success(), "{program}");
    };
    site.write("database", &old);
    let restore = || {
        ["pg_restore ", "psql "].into_iter().for_each(run);
        site.write("database", &new);
        Store::connect(&new).unwrap()
    };
    check(&site, || run("pg_dump "), restore);

    site.write("database", &new.replacen('@', "-wrong@", 1));
    let (code, _, messages) = site.run("export alerts");
    assert!(code == 2 && messages.contains("password") && !messages.contains("-wrong"), "{messages}");
}
