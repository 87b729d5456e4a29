//! The server.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{GIGABYTE, MEMORY, capped, under};
use crate::folder::Folder;
use crate::service::{INGEST_TOKEN, Service, eventually};

const ALERTS: &str = "/api/v1/alerts";

fn serve(settings: &str) -> (Service, Folder) {
    let folder = Folder::new();
    folder.write("squelch.toml", settings);
    let mut command = capped(&folder, "serve --listen 127.0.0.1:0", MEMORY);
    command.env("SQUELCH_INGEST_TOKEN", INGEST_TOKEN);
    (Service::start(command, "listening on "), folder)
}

fn connect(service: &Service) -> TcpStream {
    TcpStream::connect(service.url.trim_start_matches("http://").trim_end_matches('/')).unwrap()
}

/// Sends the head of a request, with these further lines.
fn begin(service: &Service, path: &str, lines: &str) -> TcpStream {
    let mut socket = connect(service);
    let head =
        format!("POST {path} HTTP/1.1\r\nconnection: close\r\nauthorization: Bearer {INGEST_TOKEN}\r\n{lines}\r\n\r\n");
    // The server may refuse the rest.
    let _ = socket.write_all(head.as_bytes());
    socket
}

fn answer(mut socket: TcpStream) -> String {
    let mut text = Vec::new();
    // A connection with an unread body ends in a reset.
    let _ = socket.read_to_end(&mut text);
    String::from_utf8_lossy(&text).into_owned()
}

fn post(service: &Service, path: &str, body: impl AsRef<[u8]>) -> String {
    let mut socket = begin(service, path, &format!("content-length: {}", body.as_ref().len()));
    let _ = socket.write_all(body.as_ref());
    answer(socket)
}

#[track_caller]
fn assert_answer(answer: &str, status: u16, cause: &str) {
    assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(cause), "{cause}: {answer}");
}

#[test]
fn a_request_past_a_limit_is_refused_and_the_server_goes_on() {
    let (service, _folder) = serve("");
    for path in [ALERTS, "/api/v1/traffic", "/login"] {
        assert_answer(&answer(begin(&service, path, &format!("content-length: {GIGABYTE}"))), 413, "is over");
    }
    let mut endless = begin(&service, ALERTS, "transfer-encoding: chunked");
    let chunk = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    assert!((0..1024).any(|_| endless.write_all(chunk.as_bytes()).is_err()));
    assert_answer(&answer(begin(&service, ALERTS, &format!("a: {}", "x".repeat(400_000)))), 431, "");

    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (body, status, cause) in [
        ("{\"rule\":\"a\"}".repeat(10_001).into_bytes(), 413, "10000 alerts at most"),
        (format!("[{}1]", "1,".repeat(20_000)).into(), 413, "10000 alerts at most"),
        (format!(r#"{{"rule":"{}"}}"#, "x".repeat(1 << 20)).into(), 413, "1 MB at most"),
        (format!(r#"{{"sid":"a","result":{deep}}}"#).into(), 400, "recursion limit"),
        (zstd::encode_all(&b"{}"[..], 1).unwrap(), 415, "compressed"),
        ("{\"rule\":\"a\"}".into(), 202, "\"accepted\":1"),
    ] {
        assert_answer(&post(&service, ALERTS, body), status, cause);
    }
}

#[test]
fn connections_past_the_limit_are_turned_away_until_one_ends() {
    let (service, _folder) = serve("server.max_connections = 20");
    let idle = Vec::from_iter((0..20).map(|_| connect(&service)));
    assert_answer(&answer(connect(&service)), 503, "{\"error\":\"too many connections\"}");
    drop(idle);
    eventually(|| post(&service, ALERTS, "{\"rule\":\"a\"}").starts_with("HTTP/1.1 202").then_some(()));
}

#[test]
fn connections_leave_the_store_its_share_of_open_files() {
    let folder = Folder::new();
    // A soft limit is raised, and a hard one is kept to.
    for (limit, status, cause) in [("ulimit -Sn 100", 401, "token"), ("ulimit -n 100", 503, "too many connections")] {
        let service = Service::start(under(limit, &folder, "serve --listen 127.0.0.1:0"), "listening on ");
        let _idle = Vec::from_iter((0..110).map(|_| connect(&service)));
        let socket = begin(&service, ALERTS, "content-length: 0");
        socket.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        assert_answer(&answer(socket), status, cause);
    }
}

#[test]
fn slow_senders_of_large_forms_keep_out_only_their_like() {
    let (service, _folder) = serve("");
    let large = "content-length: 200000\r\nexpect: 100-continue";
    let mut slow = Vec::from_iter((0..64).map(|_| begin(&service, "/login", large)));
    // The server asks for a body once it has made room for it.
    slow.iter_mut().for_each(|socket| socket.read_exact(&mut [0; 12]).unwrap());
    assert_answer(&answer(begin(&service, "/login", large)), 429, "too many large forms");
    assert_answer(&post(&service, "/login", "name=a"), 403, "out of date");
    assert_answer(&post(&service, ALERTS, "{\"rule\":\"a\"}"), 202, "\"accepted\":1");
}
