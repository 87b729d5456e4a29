//! A logged URL as the application behind the server would read it.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// No application decodes more often. The limit keeps `%252525…` from taking quadratic time.
const MAX_LAYERS: usize = 5;
/// What lenient decoders have taken for a dot or a slash.
const ODD_SPELLINGS: [(&str, &str); 7] = [
    ("%c0%ae", "."),
    ("%c0%af", "/"),
    ("%c1%9c", "\\"),
    ("%C0%AE", "."),
    ("%C0%AF", "/"),
    ("%C1%9C", "\\"),
    ("%u00", "%"),
];

pub(crate) fn is_plain(logged: &str) -> bool {
    memchr::memchr2(b'%', b'\\', logged.as_bytes()).is_none()
}

/// `text` without the log's own escapes and without any layer of percent-encoding.
pub(crate) fn text(logged: &str) -> Cow<'_, str> {
    if is_plain(logged) {
        return logged.into();
    }
    let mut text = logged.to_owned();
    if text.contains('\\') {
        text = text.replace("\\\\", "%5C").replace("\\\"", "\"").replace("\\x", "%");
    }
    for _ in 0..MAX_LAYERS {
        for (odd, plain) in ODD_SPELLINGS {
            if text.contains(odd) {
                text = text.replace(odd, plain);
            }
        }
        match percent_decode(text.as_bytes()).decode_utf8_lossy() {
            Cow::Owned(decoded) => text = decoded,
            Cow::Borrowed(_) => break,
        }
    }
    text.into()
}

/// A target's path and query, as they were logged.
pub(crate) fn split(target: &str) -> (&str, Option<&str>) {
    memchr::memchr(b'?', target.as_bytes()).map_or((target, None), |at| (&target[..at], Some(&target[at + 1..])))
}

/// The decoded query of a request's target.
pub(crate) fn query(target: &str) -> Cow<'_, str> {
    match split(target).1.unwrap_or_default() {
        query if query.contains('+') => text(&query.replace('+', " ")).into_owned().into(),
        query => text(query),
    }
}

/// The file that a target names: decoded, without a host, and with `//`, `.` and `..` resolved. So `/own/../.env` is
/// not under `/own/`.
pub(crate) fn path(target: &str) -> String {
    let logged = split(target).0;
    let after_host = if logged.starts_with('/') { None } else { logged.split_once("://") };
    let decoded = text(after_host.map_or(logged, |(_, rest)| rest.find('/').map_or("/", |at| &rest[at..])));
    if !decoded.starts_with('/') {
        return decoded.into_owned();
    }
    let mut path = String::with_capacity(decoded.len());
    for segment in decoded.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." | "..;" => path.truncate(path.rfind('/').unwrap_or(0)),
            name => path.extend(["/", name]),
        }
    }
    if path.is_empty() || decoded.ends_with('/') {
        path.push('/');
    }
    path
}
