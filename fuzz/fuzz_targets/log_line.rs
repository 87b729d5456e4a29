//! A line of an access log or of sshd's. The sources are included, since their crate brings the whole service with it.
#![no_main]

#[path = "../../crates/traffic/src/decode.rs"]
mod decode;
#[allow(unused)]
#[path = "../../crates/traffic/src/origin.rs"]
mod origin;
#[allow(unused)]
#[path = "../../crates/traffic/src/parse/mod.rs"]
mod parse;

use parse::{Line, Parser};

fn origin_of(line: &str) -> Option<String> {
    let mut parser = Parser::new("2026-06-01T00:00:00Z[UTC]".parse().unwrap());
    let Line::Request(request) = parser.parse(line) else { return None };
    let path = decode::path(request.facts.target);
    assert!(!(path.starts_with('/') && path.split('/').any(|part| part == "..")), "{path} leads upwards");
    _ = (decode::query(request.facts.target), decode::text(request.facts.agent));
    Some(origin::Origin::new(request.peer).to_string())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = parse::clean(bytes);
    origin_of(&text);

    // Whatever a visitor writes into a line, it is never laid at another's door.
    let (escaped, account) = (text.replace('\\', r"\\").replace('"', r#"\""#), text.replace(['\r', '\n'], ""));
    for line in [
        format!(r#"192.0.2.1 - - [01/Mar/2026:09:30:00 +0000] "{escaped}" 400 0 "-" "{escaped}""#),
        format!(r#"192.0.2.1 - {escaped} [01/Mar/2026:09:30:00 +0000] "GET / HTTP/1.1" 401 0 "-" "-""#),
        format!("Mar  1 09:30:00 web sshd[7]: Failed password for invalid user {account} from 192.0.2.1 port 22 ssh2"),
        format!("Mar  1 09:30:00 web sshd[7]: Invalid user {account} from 192.0.2.1 port 22"),
        format!("Mar  1 09:30:00 web sshd[7]: Connection closed by invalid user {account} 192.0.2.1 port 22 [preauth]"),
    ] {
        assert!(origin_of(&line).is_none_or(|origin| origin == "192.0.2.1"), "{line}");
    }
});
