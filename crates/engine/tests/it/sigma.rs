//! The modifiers that the reference leaves out, event shapes and log sources.

use crate::scanning::{load, scan};

/// The numbers of the `events` on which a rule with this logsource and detection fires.
fn matches(logsource: &str, detection: &str, events: &[&str]) -> Vec<u64> {
    let set = load(&format!("title: A\nlogsource: {{{logsource}}}\ndetection: {{{detection}}}\n"));
    scan(&set, events.join("\n") + "\n").0.iter().map(|alert| alert.source.as_ref().unwrap().record).collect()
}

#[test]
fn each_modifier_accepts_and_rejects() {
    for (entry, accepted, rejected) in [
        ("F|base64: hello", "aGVsbG8=", "hello"),
        ("F|base64offset|contains: hello", "eGhlbGxv", "eGhlbGxh"),
        ("F|wide|base64: hi", "aABpAA==", "AGgAaQ=="),
        ("F|utf16be|base64: hi", "AGgAaQ==", "aABpAA=="),
        ("F|utf16|base64: hi", "//5oAGkA", "aABpAA=="),
        ("F|windash: '-a -b -c -d -e'", "/a –b -c /d ―e", "-a -b -c -d +e"),
        ("F|cidr: 10.0.0.0/8", "::ffff:10.1.2.3", "110.0.0.1"),
        ("F|cidr: 'fe80::/10'", "FE80:0:0::1%4", "fec0::1"),
        ("F|lt: 10", "9.5", "10"),
        ("F|gt: 15", "0x10", "many"),
        ("F|hour: 23", "2026-03-01T23:10:00+05:00", "2026-03-01T22:10:00Z"),
        ("F|minute|gte: 30", "2026-03-01 10:30:00", "2026-03-01 10:29:00"),
        ("F|day: 2", "2026-03-02T00:00:00Z", "2026-02-03T00:00:00Z"),
        ("F|week: 10", "2026-03-02T00:00:00Z", "2026-03-01T00:00:00Z"),
        ("F|month: 3", "2026-03-02T00:00:00Z", "2026-02-03T00:00:00Z"),
        ("F|year: 2026", "2026-03-02T00:00:00Z", "2025-03-02T00:00:00Z"),
        ("F|fieldref: G", "SAME", "other"),
        ("F|fieldref|neq: G", "other", "same"),
        ("F|fieldref|endswith: G", "the same", "same one"),
        ("F|re|i|m: '^b$'", r"a\nB", "ab"),
        ("F: '0x00001038'", "0x1038", "0x10380"),
        ("F: 0x17", "23", "17"),
        ("F: 443", "443.0", "443.5"),
    ] {
        let events = [accepted, rejected].map(|value| format!(r#"{{"F": "{value}", "G": "same"}}"#));
        assert_eq!(matches("", &format!("s: {{{entry}}}, condition: s"), &[&events[0], &events[1]]), [1], "{entry}");
    }
}

#[test]
fn every_shape_of_a_process_start_is_matched() {
    let events = [
        r#"{"Channel": "microsoft-windows-sysmon/operational", "EventID": "1", "Image": "C:\\a.exe", "User": "D\\u"}"#,
        r##"{"Event": {"System": {"Channel": "Microsoft-Windows-Sysmon/Operational", "EventID": {"#attributes": {"Qualifiers": 0}, "#text": 1}}, "EventData": {"Image": "C:\\a.exe", "User": "D\\u"}}}"##,
        r##"{"Event": {"System": {"Channel": "Microsoft-Windows-Sysmon/Operational", "EventID": "1"}, "EventData": {"Data": [{"@Name": "Image", "#text": "C:\\a.exe"}, {"@Name": "User", "#text": "D\\u"}]}}}"##,
        r#"{"log_name": "Microsoft-Windows-Sysmon/Operational", "event_id": 1, "user": {"name": "SYSTEM"}, "event_data": {"Image": "C:\\a.exe", "User": "D\\u"}}"#,
        r#"{"winlog": {"channel": "Microsoft-Windows-Sysmon/Operational", "event_id": "1"}, "process": {"executable": "C:\\a.exe"}, "user": {"domain": "D", "name": "u"}}"#,
        r#"{"Channel": "Security", "EventID": 4688.0, "NewProcessName": "C:\\a.exe", "SubjectDomainName": "D", "SubjectUserName": "u", "TargetUserName": "-"}"#,
        r#"{"Channel": "Microsoft-Windows-Sysmon/Operational", "EventID": 5, "Image": "C:\\a.exe", "User": "D\\u"}"#,
        r#"{"Channel": "System", "EventID": 1, "Image": "C:\\a.exe", "User": "D\\u"}"#,
        r#"{"Channel": "Linux-Sysmon/Operational", "EventID": 1, "Image": "C:\\a.exe", "User": "D\\u"}"#,
    ];
    assert_eq!(
        matches(
            "product: windows, category: process_creation",
            r"s: {Image: 'C:\a.exe', User: 'D\u'}, condition: s",
            &events
        ),
        [1, 2, 3, 4, 5, 6]
    );
}

#[test]
fn linux_web_and_cloud_rules_run_on_their_own_events() {
    let events = [
        r#"{"type": "EXECVE", "a0": "needle"}"#,
        r#"{"SYSLOG_IDENTIFIER": "sshd", "MESSAGE": "a needle"}"#,
        r#"{"request_method": "GET", "request_uri": "/needle"}"#,
        r#"{"eventSource": "s3", "eventName": "needle", "awsRegion": "eu-west-1"}"#,
    ];
    for (logsource, expected) in [
        ("product: linux, service: auditd", &[1][..]),
        ("service: sshd", &[2]),
        ("product: linux", &[1, 2]),
        ("category: webserver", &[3]),
        ("product: aws", &[4]),
    ] {
        assert_eq!(matches(logsource, "s: [needle], condition: s", &events), expected, "{logsource}");
    }
}

#[test]
fn a_repeated_key_neither_hides_a_value_nor_feeds_a_filter() {
    let events = [r#"{"F": "bad", "F": "good"}"#, r#"{"F": "good", "F": "bad"}"#, r#"{"F": "good", "F": "good"}"#];
    assert_eq!(matches("", "s: {F: bad}, condition: s", &events), [1, 2]);
    assert_eq!(matches("", "s: {F: good}, condition: not s", &events), [1, 2]);
}

#[test]
fn a_value_that_an_attacker_has_damaged_still_matches() {
    let set = load("title: A\nlogsource: {}\ndetection: {s: {F|contains: bad}, k: [bad], condition: s and k}\n");
    let events =
        [&b"{\"F\": \"\xff bad\"}\n"[..], br#"{"F": "\ud800 bad \udc00"}"#, b"\n{\"F\": \"\x00\tbad\", \"G\": NaN}\n"]
            .concat();
    let (alerts, _) = scan(&set, events);
    let written = alerts
        .iter()
        .map(|alert| alert.event.as_ref().unwrap().get().parse::<serde_json::Value>().unwrap()["F"].take());
    assert_eq!(Vec::from_iter(written), ["\u{fffd} bad", "\u{fffd} bad \u{fffd}", "\0\tbad"]);
}
