use std::fs::{self, OpenOptions};
use std::io::Write;

use crate::fixture::{Fixture, line};

fn numbered(number: usize) -> String {
    line(0, "203.0.113.1", &format!("GET /{number}"), 200)
}

fn append(fixture: &Fixture, name: &str, text: &str) {
    OpenOptions::new().create(true).append(true).open(fixture.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

/// Follows to the end as a new process, and returns the paths so far.
fn follow(fixture: &Fixture) -> String {
    let site = fixture.restarted("").site;
    while site.follow(&fixture.path("access.log")).unwrap().is_some() {}
    fixture.requests().into_iter().map(|request| request.target).collect()
}

#[test]
fn no_line_is_lost_or_counted_twice_across_rotation_truncation_and_restarts() {
    let fixture = Fixture::new("");
    assert!(fixture.site.follow(&fixture.path("access.log")).unwrap_err().to_string().contains("access.log"));
    append(&fixture, "access.log", &(numbered(1) + &numbered(2)[..60]));
    assert_eq!(follow(&fixture), "/1");
    append(&fixture, "access.log", &numbered(2)[60..]);
    fs::rename(fixture.path("access.log"), fixture.path("access.log.1")).unwrap();
    assert_eq!(follow(&fixture), "/1/2");
    append(&fixture, "access.log.1", &numbered(3));
    append(&fixture, "access.log", &numbered(4));
    assert_eq!(follow(&fixture), "/1/2/3/4");

    append(&fixture, "access.log", &numbered(5));
    fs::copy(fixture.path("access.log"), fixture.path("access.log-20260308")).unwrap();
    fs::write(fixture.path("access.log"), numbered(6) + &numbered(7) + &numbered(7)).unwrap();
    assert_eq!(follow(&fixture), "/1/2/3/4/5/6/7/7");
}

#[test]
fn an_import_takes_only_what_is_new() {
    let fixture = Fixture::new("");
    let import = || fixture.site.import(&[fixture.path("access.log")]).unwrap().0.requests;
    append(&fixture, "access.log", &String::from_iter((0..7_000).map(numbered)));
    assert_eq!([import(), import()], [7_000, 0]);
    append(&fixture, "access.log", &numbered(7_000));
    assert!(follow(&fixture).ends_with("/6999/7000"));
    append(&fixture, "access.log", &numbered(7_001));
    assert_eq!((import(), fixture.requests().len()), (1, 7_002));
}

#[test]
fn an_import_and_a_follower_agree_on_their_place_to_the_byte() {
    let too_long = format!("{}{}\n", numbered(9_000), "x".repeat(17 << 20));
    for (start, requests) in [("", 0), ("\u{feff}", 0), ("\0\0\0\0\0", 0), (&too_long, 1)] {
        let fixture = Fixture::new("");
        let path = fixture.path("access.log");
        let padded = |number| format!("{}#{}\n", numbered(number), "-".repeat(100_000));
        append(&fixture, "access.log", &(start.to_owned() + &String::from_iter((0..20).map(padded))));
        let import = || fixture.site.import(std::slice::from_ref(&path)).unwrap().0;
        assert_eq!(import().requests, 20 + requests);
        assert_eq!(fixture.site.follow(&path).unwrap(), None);
        append(&fixture, "access.log", &numbered(20));
        follow(&fixture);
        append(&fixture, "access.log", &numbered(21));
        assert_eq!(import().requests, 1);
        assert!(fixture.requests().iter().all(|request| request.origin == "203.0.113.1"));
    }
}

#[test]
fn an_import_reads_on_after_any_length_of_remarks() {
    let fixture = Fixture::new("");
    append(&fixture, "access.log", &("# A remark\n".repeat(100_000) + &numbered(1)));
    let import = || fixture.site.import(&[fixture.path("access.log")]).unwrap().0.requests;
    assert_eq!([import(), import()], [1, 0]);
}

#[test]
fn files_that_start_alike_are_told_apart_and_a_rotated_one_is_known() {
    let fixture = Fixture::new("");
    let import = |name| fixture.site.import(&[fixture.path(name)]).unwrap().0.requests;
    for (name, first, added) in
        [("access.log", 1, 1), ("other.log", 1, 1), ("access.log.1", 1, 0), ("access.log.2", 2, 1)]
    {
        append(&fixture, name, &format!("\n# A heading\n{}", numbered(first)));
        assert_eq!(import(name), added, "{name}");
    }
}

#[test]
fn lines_that_the_store_could_not_take_are_read_again() {
    let fixture = Fixture::new("");
    append(&fixture, "access.log", &numbered(1));
    fixture.tamper("ALTER TABLE traffic_hours RENAME TO away");
    assert!(fixture.site.follow(&fixture.path("access.log")).is_err());
    fixture.tamper("ALTER TABLE away RENAME TO traffic_hours");
    assert_eq!(follow(&fixture), "/1");
}
