//! Logs and alerts, which stream.

use std::io::{Cursor, Write};

use serde_json::json;

use super::{GIGABYTE, MEMORY, assert_refused, piped, run};
use crate::folder::Folder;
use crate::support::{AGENT, lsass_rule, opens_lsass};

const SCAN: &str = "scan --rules a.yml --format json";
const TOO_LONG: &str = "longer than the limit of 16 MB";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("a.yml", lsass_rule("a"));
    folder
}

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

fn zip_of(copies: usize, content: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for nth in 0..copies {
        archive.start_file(nth.to_string(), stored).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_gigabyte_line_costs_only_itself() {
    let event = opens_lsass(AGENT);
    let scan = piped(&folder(), SCAN, &format!("{event}\n{{\"a\":\""), GIGABYTE, &format!("\"}}\n{event}\n"));
    assert_refused(&scan, TOO_LONG);
    assert_eq!(scan.json()["alerts"], 2);
}

#[test]
fn an_element_of_a_list_that_is_larger_than_memory_costs_only_itself() {
    let scan = piped(&folder(), SCAN, "[{\"a\":\"", MEMORY + (1 << 20), &format!("\"}},{}]", opens_lsass(AGENT)));
    assert_refused(&scan, TOO_LONG);
    assert_eq!(scan.json()["alerts"], 1);
}

#[test]
fn a_gigabyte_line_of_a_web_log_costs_only_itself() {
    let line = "203.0.113.9 - - [01/Mar/2026:01:15:37 +0000] \"GET /.env HTTP/1.1\" 404 153\n";
    let scan = piped(&folder(), "traffic scan - --format json", line, GIGABYTE, &format!("\n{line}"));
    assert_refused(&scan, TOO_LONG);
    assert_eq!(scan.json()["requests"], 2);
}

#[test]
fn a_quote_that_stays_open_ends_a_csv_file() {
    assert_refused(&piped(&folder(), SCAN, "a,b\n1,2\n1,\"", GIGABYTE, ""), "is a quote left open?");
}

#[test]
fn deep_json_is_refused() {
    assert_refused(
        &piped(&folder(), SCAN, &format!("{{\"a\":{}}}\n", "[".repeat(100_000) + &"]".repeat(100_000)), 0, ""),
        "128 deep",
    );
}

#[test]
fn decompression_bombs_are_refused() {
    let folder = folder();
    let start = zstd("{\"a\":1}\n");
    let mut long_name = tar::Header::new_gnu();
    long_name.set_entry_type(tar::EntryType::GNULongName);
    long_name.set_size(1 << 32);
    long_name.set_cksum();
    let zeros = zstd(vec![0; 1 << 20]);
    // A frame that asks for a window of 2 GB.
    let wide_window = [0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3, 1, 0, 0];
    for (bomb, cause) in [
        ([start.clone(), zstd("ab".repeat(1 << 19)).repeat(4096)].concat(), "nothing but filler"),
        (zstd([start.clone(), zeros.repeat(1 << 12)].concat()), "more than 2000 times its size"),
        (zstd(zip_of(30, &zip_of(300, &zeros))), "more than 2000 times its size"),
        ((0..6).fold(start.clone(), |inner, _| zip_of(1, &inner)), "more than 4 layers"),
        ([zstd(long_name.as_bytes()), zeros.repeat(4096)].concat(), "a header of the tar"),
        (wide_window.into(), "window is over the limit of 128 MB"),
    ] {
        folder.write("bomb", bomb);
        assert_refused(&run(&folder, &format!("{SCAN} bomb")), cause);
    }
}

#[test]
fn a_log_that_compresses_better_than_a_bomb_is_scanned() {
    let (folder, mut event) = (folder(), opens_lsass(r"C:\a.exe"));
    (event["TargetImage"], event["CallTrace"]) = (json!("other"), json!("ntdll.dll+9d4c4|".repeat(4096)));
    let packed = zstd(format!("{event}\n").repeat(150)).repeat(10);
    assert!(packed.len() * 2000 < 1500 << 16);
    folder.write("log.zst", packed);
    let scan = run(&folder, &format!("{SCAN} log.zst"));
    assert_eq!((scan.code, &scan.json()["events"]), (0, &json!(1500)), "{}", scan.messages);
}
