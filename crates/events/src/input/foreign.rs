//! Formats that people bring and Squelch does not read, each with what to do about it.

pub(super) const WORKBOOK: &str = "this is a spreadsheet's own format; save it as CSV in UTF-8";

/// What is wrong with a file that starts with `head`.
pub(super) fn advice(head: &[u8]) -> Option<String> {
    let packer = match head {
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "bzip2",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "xz",
        [b'7', b'z', 0xbc, 0xaf, ..] => "7-Zip",
        [b'R', b'a', b'r', b'!', 0x1a, ..] => "RAR",
        [0x04, 0x22, 0x4d, 0x18, ..] => "LZ4",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => return Some(WORKBOOK.into()),
        [b'P', b'A', b'R', b'1', 0x15, ..] => return Some("this is Parquet; export it as NDJSON or CSV".into()),
        [1..=255, 0, 1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => {
            return Some("this looks like UTF-16 without a byte order mark; save it as UTF-8".into());
        }
        _ if head.starts_with(b"version https://git-lfs") => {
            return Some("this is a Git LFS pointer; run `git lfs pull`".into());
        }
        _ => return None,
    };
    Some(format!("this is packed with {packer}; unpack it, or use gzip, zstd, zip or tar"))
}
