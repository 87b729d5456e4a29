use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use squelch_connect::http::{Backoff, Client, Credential, Error, Method, Options};

use crate::server::{HANG_UP, STALL, Server, reply};

fn quick() -> Options {
    let backoff = Backoff { retries: 2, first_wait: Duration::from_millis(1), longest_wait: Duration::from_secs(2) };
    Options { backoff, ..Options::default() }
}

fn client(url: &str, options: Options) -> Result<Client, Error> {
    Client::new(url, Some(Credential::Bearer("s3cret".into())), options)
}

/// The result of one call, and the number of requests that it took.
fn call(method: Method, script: impl IntoIterator<Item = String>) -> (Result<Value, Error>, usize) {
    let server = Server::start(script);
    let client = client(&server.url, quick()).unwrap();
    let result = if method == Method::GET { client.get(&["a"], &[]) } else { client.send(&method, &["a"], &json!({})) };
    (result, server.requests().len())
}

fn ok() -> String {
    reply(200, &[], "1")
}

#[test]
fn segments_stay_under_the_base_url() {
    let server = Server::start([ok()]);
    let client = client(&format!("{}/api/", server.url), quick()).unwrap();
    assert_eq!(client.get::<u8>(&["..", "a/b?c#d", "%2e%2e"], &[("ref", "x&y")]).unwrap(), 1);
    let head = &server.requests()[0];
    assert!(head.starts_with("GET /api/a%2Fb%3Fc%23d/%252e%252e?ref=x%26y "), "{head}");
    assert!(head.contains("authorization: Bearer s3cret") && head.contains("user-agent: squelch/"));
}

#[test]
fn the_credential_is_never_shown() {
    let server = Server::start([reply(401, &[], "bad token\n\x1b[2J s3cret"), reply(200, &[], r#""s3cret""#)]);
    let client = client(&server.url, quick()).unwrap();
    let errors = [(); 2].map(|()| client.get::<u8>(&["a"], &[]).unwrap_err());
    assert!(!format!("{client:?} {errors:?}").contains("s3cret"));
    assert!(errors[0].to_string().ends_with("/a: HTTP 401: bad token  [2J *** (the token is wrong or has expired)"));
}

#[test]
fn unsafe_settings_are_refused() {
    for (url, reason) in [
        ("http://forge.invalid", "unencrypted"),
        ("http://localhost.invalid", "unencrypted"),
        ("https://me:s3cret@forge.invalid", "may not hold"),
        ("https://forge.invalid?token=s3cret", "may not hold"),
        ("file:///tmp", "must start with"),
        ("forge.invalid", "not valid"),
    ] {
        let message = client(url, quick()).unwrap_err().to_string();
        assert!(message.contains(reason) && !message.contains("s3cret"), "{message}");
    }
    assert!(client("http://[::1]", quick()).is_ok() && Client::new("http://forge.invalid", None, quick()).is_ok());
    let empty = tempfile::NamedTempFile::new().unwrap();
    let error = client("https://forge.invalid", Options { ca_file: Some(empty.path().into()), ..quick() }).unwrap_err();
    assert!(error.to_string().ends_with("holds no PEM certificate"));
}

#[test]
fn reads_are_repeated_a_bounded_number_of_times() {
    assert!(matches!(call(Method::GET, [HANG_UP.into(), reply(502, &[], ""), ok()]), (Ok(_), 3)));
    assert!(matches!(call(Method::GET, vec![reply(503, &[], ""); 9]), (Err(Error::Status { status: 503, .. }), 3)));
    assert!(matches!(call(Method::GET, [reply(404, &[], ""), ok()]), (Err(Error::Status { status: 404, .. }), 1)));
}

#[test]
fn writes_are_repeated_only_if_the_server_did_not_act() {
    assert!(matches!(call(Method::POST, [HANG_UP.into(), ok()]), (Err(Error::NoReply { .. }), 1)));
    assert!(matches!(call(Method::POST, [reply(502, &[], ""), ok()]), (Err(Error::Status { .. }), 1)));
    assert!(matches!(call(Method::POST, [reply(429, &[], ""), ok()]), (Ok(_), 2)));
}

#[test]
fn a_short_wait_is_honoured() {
    let started = Instant::now();
    assert!(matches!(call(Method::POST, [reply(403, &["retry-after: 1"], ""), ok()]), (Ok(_), 2)));
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_long_wait_is_reported() {
    let later = SystemTime::now() + Duration::from_secs(600);
    let epoch = later.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let github_reset = format!("x-ratelimit-reset: {epoch}");
    for limited in [
        reply(429, &[&format!("retry-after: {}", httpdate::fmt_http_date(later))], ""),
        reply(429, &[&format!("ratelimit-reset: {epoch}")], ""),
        reply(403, &["x-ratelimit-remaining: 0", &github_reset], ""),
    ] {
        let result = call(Method::GET, [limited, ok()]);
        assert!(matches!(result, (Err(Error::RateLimited { wait: Some(wait), .. }), 1) if wait.as_secs() > 500));
    }
    let forbidden = reply(403, &["x-ratelimit-remaining: 9", &github_reset], "");
    assert!(matches!(call(Method::GET, [forbidden]), (Err(Error::Status { status: 403, .. }), 1)));
}

#[test]
fn only_reads_follow_redirects() {
    let moved = reply(301, &["location: /b"], "");
    assert!(matches!(call(Method::GET, [moved.clone(), ok()]), (Ok(_), 2)));
    assert!(matches!(call(Method::GET, vec![moved.clone(); 9]), (Err(Error::Unusable { .. }), 6)));
    assert!(matches!(call(Method::POST, [moved, ok()]), (Err(Error::Moved { .. }), 1)));
}

#[test]
fn pages_are_joined() {
    let link = r#"link: </a?page=9>; rel="last", </a?page=2&ids=1,2>; rel="next""#;
    let server = Server::start([reply(200, &[link], "[1,2]"), reply(200, &[r#"link: </a>; rel="prev""#], "[3]")]);
    assert_eq!(client(&server.url, quick()).unwrap().get_all::<u8>(&["a"], &[]).unwrap(), [1, 2, 3]);
    assert!(server.requests()[1].starts_with("GET /a?page=2&ids=1,2 "));
}

#[test]
fn another_origin_is_never_contacted() {
    let other = Server::start([]);
    for away in [
        reply(302, &[&format!("location: {}/a", other.url)], ""),
        reply(200, &[&format!(r#"link: <{}/a>; rel="next""#, other.url)], "[]"),
    ] {
        let result = client(&Server::start([away]).url, quick()).unwrap().get_all::<u8>(&["a"], &[]);
        assert!(matches!(result, Err(Error::Moved { .. })), "{result:?}");
    }
    assert!(other.requests().is_empty());
}

#[test]
fn huge_and_endless_replies_are_errors() {
    let server = Server::start([reply(200, &[], "123456789"), STALL.into()]);
    let huge = client(&server.url, Options { max_reply_bytes: 8, ..quick() }).unwrap().get::<u64>(&[], &[]);
    assert!(huge.unwrap_err().to_string().ends_with("over 8 bytes"));
    let hasty = client(&server.url, Options { timeout: Duration::from_millis(200), ..quick() }).unwrap();
    assert!(matches!(hasty.send::<Value>(&Method::POST, &[], &json!({})), Err(Error::NoReply { .. })));
}
