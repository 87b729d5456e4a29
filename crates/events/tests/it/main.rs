//! Files as people save them, and as attackers and crashes leave them.

use std::io::{Cursor, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use squelch_events::{Batch, MAX_RECORD_BYTES, Mapping, Reader, Schema};

/// The records of a file with their numbers, and its problems.
fn read(bytes: impl AsRef<[u8]>) -> (Vec<(u64, Value)>, Vec<String>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let schema = Schema::new(&Mapping::default(), []);
    let new_worker = || {
        let mut reader = Reader::new(&schema);
        move |batch: Batch| {
            let mut records = Vec::new();
            let problems = batch.for_each(|source, record| {
                records.push((source.record, reader.read(record)?.to_raw()?.get().parse::<Value>().unwrap()));
                Ok(())
            });
            (records, problems)
        }
    };
    let (mut all, mut messages) = (Vec::new(), Vec::new());
    let keep = |(records, problems): (Vec<_>, squelch_events::Problems)| {
        all.extend(records);
        messages.extend(
            problems.first.iter().map(|problem| format!("{}: {}", problem.record.unwrap_or(0), problem.message)),
        );
        Ok(())
    };
    squelch_events::read(&[file.path().into()], new_worker, keep).unwrap();
    (all, messages)
}

fn values(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let (records, problems) = read(bytes);
    assert_eq!(problems, Vec::<String>::new());
    records.into_iter().map(|(_, value)| value).collect()
}

fn numbers(bytes: impl AsRef<[u8]>) -> (Vec<u64>, Vec<String>) {
    let (records, problems) = read(bytes);
    (records.into_iter().map(|(number, _)| number).collect(), problems)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn zip(bytes: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in [("README", &b"Some logs."[..]), ("logs/a.log", bytes), ("__MACOSX/logs/._a.log", b"\0\x05")]
    {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn tar(bytes: &[u8]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    let long_name = format!("{}/a.log", "x".repeat(200));
    for (name, content) in [("README", &b"Some logs."[..]), (&long_name, bytes), ("._a.log", b"\0\x05")] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, content).unwrap();
    }
    archive.into_inner().unwrap()
}

fn layouts(events: &[Value]) -> Vec<String> {
    let joined =
        |format: fn(&Value) -> String, separator| events.iter().map(format).collect::<Vec<_>>().join(separator);
    let [compact, pretty]: [fn(&Value) -> String; 2] = [|event| event.to_string(), |event| format!("{event:#}")];
    let mut layouts = vec![
        joined(compact, "\n"),
        joined(compact, "\r\n\r\n"),
        joined(compact, ""),
        joined(pretty, "\n"),
        format!("[\n{}\n]", joined(compact, ",\n")),
    ];
    layouts
        .extend([json!(events), json!({"Records": events})].iter().flat_map(|whole| [compact(whole), pretty(whole)]));
    for separator in *b",;\t|" {
        let mut csv = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        csv.write_record(["A", "B"]).unwrap();
        events.iter().for_each(|event| csv.write_record(["A", "B"].map(|name| event[name].as_str().unwrap())).unwrap());
        layouts.push(String::from_utf8(csv.into_inner().unwrap()).unwrap());
    }
    layouts
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 25, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_layout_holds_the_same_events(cells in prop::collection::vec([r#"x[a{}\[\]",;:\\\n é]{0,8}"#; 2], 1..6)) {
        let events = Vec::from_iter(cells.iter().map(|[a, b]| json!({"A": a, "B": b})));
        for layout in layouts(&events) {
            prop_assert_eq!(&values(&layout), &events, "{}", layout);
        }
    }
}

#[test]
fn every_encoding_and_container_holds_the_same_events() {
    let events = [json!({"A": "é", "B": "1"}), json!({"A": "😀", "B": "2"})];
    for text in layouts(&events) {
        let utf16 =
            |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(bytes));
        let (start, end) = text.as_bytes().split_at(7);
        let plain = text.as_bytes();
        for bytes in [
            format!("\u{feff}{text}").into(),
            utf16(u16::to_le_bytes),
            gzip(&utf16(u16::to_be_bytes)),
            [gzip(start), gzip(end)].concat(),
            zstd::encode_all(plain, 1).unwrap(),
            zip(plain),
            gzip(&tar(&gzip(plain))),
            [tar(b""), tar(plain)].concat(),
            gzip(&zip(&gzip(plain))),
        ] {
            assert_eq!(values(bytes), events, "{text}");
        }
    }
}

#[test]
fn records_that_straddle_batches_are_whole() {
    let events = Vec::from_iter((0..3000).map(|nth| json!({"A": "\\\"".repeat(nth % 200 + 1), "B": nth.to_string()})));
    for layout in layouts(&events) {
        assert!(values(layout) == events);
    }
}

#[test]
fn lines_of_any_length_keep_their_text_and_numbers() {
    // Buffers are used again, so a short batch must not show what a longer one left behind.
    let lengths = [0, 3, 600 << 10, 1, 300 << 10, 1500 << 10, 7, 511 << 10].into_iter().cycle().take(24);
    let events = Vec::from_iter(lengths.map(|length| json!({"A": "x".repeat(length)})));
    let lines = Vec::from_iter(events.iter().map(Value::to_string)).join("\n\n");
    assert!(read(format!("{{\"B\":1}}\n{lines}")).0[1..] == Vec::from_iter((2..).step_by(2).zip(events)));

    let endless = format!("{{\"A\":1}}\n{{\"A\":\"{}", "x".repeat(2 * MAX_RECORD_BYTES + (2 << 20)));
    assert_eq!(numbers(endless), (vec![1], vec!["2: the record is longer than the limit of 16 MB".into()]));
}

#[test]
fn csv_may_have_titles_and_empty_rows() {
    for (above, line_break) in
        [("Export,,\n,,\n", "\n"), ("#TYPE Event\n\n", "\r\n"), ("sep=,\nMade on 1 March, by hand\n", "\n")]
    {
        let (records, problems) = read(format!("{above}A, B ,C\n1,\"2\n2\",3\n\n,,\n4,,6\n").replace('\n', line_break));
        assert_eq!(
            (records, problems),
            (
                vec![
                    (4, json!({"A": "1", "B": format!("2{line_break}2"), "C": "3"})),
                    (8, json!({"A": "4", "C": "6"}))
                ],
                vec![]
            ),
            "{above}"
        );
    }
}

#[test]
fn a_space_after_each_separator_is_not_part_of_a_cell() {
    assert_eq!(values("A, B, C\n1, \"x y\", \n"), [json!({"A": "1", "B": "x y"})]);
}

#[test]
fn damage_is_located_and_costs_only_its_record() {
    let cases: [(&str, &[u64], &[&str]); 10] = [
        ("t off\"}\n{\"A\":1}\n{\"A\":", &[2], &["1: the record is not a JSON object", "3: the record is cut off"]),
        ("{\"A\":1}\n17\n\u{feff}{\"A\":1}\n", &[1, 3], &["2: the record is not a JSON object"]),
        (
            "[\n  {\n    \"A\": \"open\n  {\n    \"A\": 2\n  }\n]",
            &[2],
            &["1: the record that starts on line 2 is never closed"],
        ),
        ("[{\"A\":1},{\"A\":", &[1], &["2: the record that starts on line 1 is cut off"]),
        ("[{\"A\":1},", &[1], &["2: the list is cut off before its closing bracket"]),
        (
            "A,B\n1,2\n1,2,3\n1,2\n1,\"cut",
            &[2, 4],
            &[
                "3: the row has 3 cells and the header has 2",
                "5: a quote is never closed, so the file is cut off or damaged from here on",
            ],
        ),
        (
            "A,B\n1,2\n1,\"odd\n1,2\n1,\"fine\"\n1,2\n",
            &[2, 6],
            &["3: a quote is not closed on this line, so the rows up to the next quote were not read"],
        ),
        ("A,B,C,,\n1,2,3,,\n1,2,3,,\n1,2,3,remark,more\n", &[2, 3, 4], &[]),
        ("{\"A\":1}{\"A\":2}\n{\"A\":3}\n", &[1, 1, 2], &[]),
        ("Jan 26 01:29:03 host sshd[1]: Invalid user\n", &[], &["0: not JSON, CSV with a header row, or EVTX"]),
    ];
    for (text, records, problems) in cases {
        assert_eq!(
            numbers(text),
            (records.to_vec(), problems.iter().map(|problem| (*problem).to_owned()).collect()),
            "{text}"
        );
    }
}

#[test]
fn csv_that_breaks_lines_with_cr_has_its_rows_numbered() {
    assert_eq!(numbers("A,B\r1,2\r\r3,4\r"), (vec![2, 4], vec![]));
}

#[test]
fn a_format_that_is_not_read_is_named() {
    let mut workbook = zip::ZipWriter::new(Cursor::new(Vec::new()));
    workbook.start_file("xl/workbook.xml", zip::write::SimpleFileOptions::default()).unwrap();
    for (bytes, cause) in [
        (workbook.finish().unwrap().into_inner(), "save it as CSV"),
        (b"\xfd7zXZ\0\0,\x04".to_vec(), "packed with xz"),
        ("A,B\n1,2\n".encode_utf16().flat_map(u16::to_le_bytes).collect(), "UTF-16 without"),
    ] {
        let (records, problems) = read(bytes);
        assert!(records.is_empty() && problems[0].contains(cause), "{problems:?}");
    }
}

#[test]
fn a_tar_that_is_cut_off_between_records_is_reported() {
    let whole = tar("{\"A\":1}\n".repeat(500).as_bytes());
    let (records, problems) = numbers(&whole[..7 * 512]);
    assert!(records.len() == 128 && !problems.is_empty(), "{} {problems:?}", records.len());
}

#[test]
fn a_cut_off_archive_gives_what_it_has() {
    let whole = gzip(String::from_iter((0..500).map(|nth| format!("{{\"A\":{nth}}}\n"))).as_bytes());
    let (records, problems) = numbers(&whole[..whole.len() - 40]);
    assert!(records.len() > 400 && !problems.is_empty(), "{problems:?}");
}

#[test]
fn input_past_a_limit_is_refused_and_the_rest_is_read() {
    let (long, deep) = ("x".repeat(MAX_RECORD_BYTES + (1 << 20)), "[".repeat(100_000));
    let (records, problems) = numbers(format!("{{\"A\":1}}\n{{\"A\":\"{long}\"}}\n{{\"A\":{deep}}}\n{{\"A\":1}}\n"));
    assert_eq!(
        (records, problems),
        (
            vec![1, 4],
            vec![
                "2: the record is longer than the limit of 16 MB".into(),
                "3: the record nests more than 128 deep".into()
            ]
        )
    );
    let nested = (0..6).fold(b"{}".to_vec(), |inner, _| gzip(&inner));
    assert_eq!(numbers(nested).1, ["0: more than 4 layers of compression"]);
}

#[test]
fn the_hole_that_copytruncate_leaves_at_the_start_of_a_log_costs_no_record() {
    for length in [2, 3000, 1 << 20] {
        let log = [&vec![0; length][..], b"{\"a\":1}\n{\"a\":2}\n"].concat();
        assert_eq!(values(&log), [json!({"a": 1}), json!({"a": 2})]);
        assert_eq!(numbers(gzip(&log)), (vec![1, 2], vec![]));
    }
    assert!(read([0; 3000]).1[0].contains("nothing but NUL"));
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_owner_group_and_permissions() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rule.yml");
    std::fs::write(&path, "old").unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
    // Only root can, and only under root could the owner change.
    let _ = chown(&path, Some(1234), Some(5678));
    let access = || path.metadata().map(|file| (file.uid(), file.gid(), file.mode())).unwrap();
    let before = access();
    squelch_events::replace_file(&path, "new").unwrap();
    assert_eq!((access(), std::fs::read(&path).unwrap()), (before, b"new".to_vec()));
}
