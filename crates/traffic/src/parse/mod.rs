//! One line of any known log into the facts of a request. Each line is recognised by itself, so formats may be mixed.

mod combined;
mod json;
mod sshd;
mod syslog;

use std::borrow::Cow;

use jiff::ZonedDateTime;

/// The method of a login attempt over SSH. A web request's is in capitals, so none can pass for it.
pub(crate) const SSH: &str = "ssh";

/// What was asked and answered, as it was logged.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct Facts<'a> {
    /// Empty if the request line was garbled.
    pub method: &'a str,
    /// The path with its query, or the whole of a garbled request line, or the account that was tried over SSH.
    pub target: &'a str,
    pub status: u16,
    pub agent: &'a str,
    pub referer: &'a str,
}

#[derive(Debug, Default)]
pub(crate) struct Parsed<'a> {
    pub time: i64,
    /// The other end of the connection.
    pub peer: &'a str,
    pub forwarded: &'a str,
    pub bytes: u64,
    pub facts: Facts<'a>,
    /// How often syslog says that the line came, if it says so.
    pub repeats: Option<u32>,
    pub failure: Option<Failure>,
    pub lacks_year: bool,
}

/// Ties together the lines about one failed SSH connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub process: u32,
    /// A wrong password, rather than a line which only shows that something failed.
    pub is_password: bool,
}

pub(crate) enum Line<'a> {
    Request(Parsed<'a>),
    /// A line of a known log that is about something else.
    Other,
    Unknown,
}

pub(crate) struct Parser {
    json: json::Slots,
    now: ZonedDateTime,
}

impl Parser {
    /// `now` gives the year and zone of times that have none.
    pub fn new(now: ZonedDateTime) -> Parser {
        Parser { json: json::Slots::default(), now }
    }

    pub fn parse<'a>(&'a mut self, line: &'a str) -> Line<'a> {
        let line = without_service(line);
        let through_syslog = || {
            let message = line.ends_with('}').then(|| syslog::parse(line, &self.now))??;
            Some(message.text).filter(|text| may_serve_the_web(message.program) && text.starts_with('{'))
        };
        match Some(line).filter(|line| line.starts_with('{')).or_else(through_syslog) {
            Some(json) => self.json.parse(json, &self.now),
            None => parse_text(line, &self.now),
        }
    }
}

/// The header decides what a line is. Its rest is an attacker's, who can make it look like any other log.
fn parse_text<'a>(line: &'a str, now: &ZonedDateTime) -> Line<'a> {
    match syslog::parse(line, now) {
        Some(message) if message.program.starts_with("sshd") => {
            sshd::parse(&message).map_or(Line::Other, Line::Request)
        }
        Some(message) if may_serve_the_web(message.program) && !is_error(message.text) => {
            combined::parse(message.text).map_or(Line::Other, Line::Request)
        }
        Some(_) => Line::Other,
        None if is_remark(line) || is_error(line) => Line::Other,
        None => combined::parse(line).map_or(Line::Unknown, Line::Request),
    }
}

/// `docker compose logs` puts `web-1  | ` before each line.
fn without_service(line: &str) -> &str {
    let bar =
        memchr::memchr(b'|', line.as_bytes()).and_then(|at| Some((line[..at].strip_suffix(' ')?, &line[at + 1..])));
    let is_service = |name: &str| !name.contains([' ', '"']) && crate::origin::address(name).is_none();
    bar.filter(|(name, _)| is_service(name.trim_ascii_end())).map_or(line, |(_, text)| text.trim_ascii_start())
}

/// A container's log names no program, or gives the container's id.
fn may_serve_the_web(program: &str) -> bool {
    program.is_empty()
        || ["nginx", "apache", "httpd", "caddy", "traefik", "access"].iter().any(|name| program.contains(name))
        || (program.len() == 12 && program.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// A line of nginx's or Apache's error log. It repeats the path that was asked for, which can spell a whole request.
fn is_error(line: &str) -> bool {
    match line.as_bytes() {
        [_, _, _, _, b'/', _, _, b'/', _, _, b' ', _, _, b':', _, _, b':', _, _, b' ', b'[', ..] => true,
        [b'[', first, ..] => {
            !first.is_ascii_digit() && line.split(' ').next().and_then(crate::origin::address).is_none()
        }
        _ => false,
    }
}

/// A heading, or one of `journalctl`'s own notes.
pub(crate) fn is_remark(line: &str) -> bool {
    line.starts_with('#') || line.starts_with("-- ")
}

/// The line as text, without what editors and crashes leave around it.
pub(crate) fn clean(line: &[u8]) -> Cow<'_, str> {
    let line = &line[line.iter().take_while(|&&byte| byte == 0).count()..];
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let text = squelch_events::lossy(line);
    // Only a program that colours its output, such as `docker compose logs`, can start a line so.
    if text.starts_with("\x1b[") { without_colours(&text).into() } else { text }
}

fn without_colours(line: &str) -> String {
    let is_parameter = |c: char| c.is_ascii_digit() || c == ';';
    let plain = |piece| str::trim_start_matches(piece, is_parameter).strip_prefix('m').unwrap_or(piece);
    line.split("\x1b[").map(plain).collect()
}

/// The method and target of `GET /path HTTP/1.1`.
fn split_request(line: &str) -> (&str, &str) {
    let Some((method, rest)) = line.split_once(' ').filter(|(method, _)| is_method(method)) else {
        return ("", or_nothing(line));
    };
    let target = rest.rsplit_once(' ').filter(|(_, version)| version.starts_with("HTTP/")).map_or(rest, |it| it.0);
    let is_target = target.starts_with(['/', '*']) || target.starts_with("http") || method == "CONNECT";
    if is_target { (method, target) } else { ("", line) }
}

fn is_method(text: &str) -> bool {
    (3..=20).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
}

/// Logs write a dash for a value that is missing.
fn or_nothing(text: &str) -> &str {
    if text == "-" { "" } else { text }
}

fn month(name: &str) -> Option<i8> {
    const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    MONTHS.iter().position(|&month| month == name).map(|index| index as i8 + 1)
}

/// The web servers' own spelling is read directly, since it is on nearly every line.
fn time(text: &str) -> Option<i64> {
    let direct = || {
        let bytes: &[u8; 26] = text.as_bytes().try_into().ok()?;
        let digit = |at: usize| bytes[at].is_ascii_digit().then(|| (bytes[at] - b'0') as i8);
        let two = |at: usize| Some(digit(at)? * 10 + digit(at + 1)?);
        let year = i16::from(two(7)?) * 100 + i16::from(two(9)?);
        let local = jiff::civil::DateTime::new(year, month(text.get(3..6)?)?, two(0)?, two(12)?, two(15)?, two(18)?, 0);
        let offset = (i64::from(two(22)?) * 60 + i64::from(two(24)?)) * if bytes[21] == b'-' { -60 } else { 60 };
        Some(jiff::tz::Offset::UTC.to_timestamp(local.ok()?).ok()?.as_second() - offset)
    };
    direct().or_else(|| Some(squelch_events::parse_time(text, None).ok()?.as_second()))
}
