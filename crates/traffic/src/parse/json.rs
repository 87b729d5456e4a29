//! JSON logs: Caddy's, Traefik's, those that people define for nginx, and lines of text that Docker or the journal
//! has wrapped. There is no standard, so fields are known by their usual names, at any depth.

use std::fmt::Write;

use jiff::ZonedDateTime;
use jiter::{Jiter, JiterError, Peek};

use super::syslog::Message;
use super::{Facts, Line, Parsed, is_method, may_serve_the_web, or_nothing, parse_text, split_request, sshd, time};

const MAX_DEPTH: usize = 4;

#[derive(Clone, Copy)]
enum Slot {
    Time,
    Peer,
    Forwarded,
    Request,
    Method,
    Target,
    Query,
    Status,
    Bytes,
    Agent,
    Referer,
    Text,
    Logger,
    Program,
    Process,
}

/// What a key holds, and how much it is preferred to others that hold the same.
fn slot(key: &[u8]) -> Option<(Slot, u8)> {
    Some(match key {
        b"timeiso8601" | b"timelocal" | b"ts" | b"startutc" | b"msec" | b"realtimetimestamp" => (Slot::Time, 2),
        b"time" | b"timestamp" | b"datetime" | b"date" => (Slot::Time, 1),
        b"remoteaddr" | b"remoteip" | b"remoteaddress" | b"clientaddr" => (Slot::Peer, 2),
        b"clientip" | b"client" | b"ip" | b"remotehost" | b"remote" | b"srcip" | b"sourceip" => (Slot::Peer, 1),
        b"httpxforwardedfor" | b"xforwardedfor" | b"forwardedfor" | b"xff" => (Slot::Forwarded, 1),
        b"request" | b"requestline" => (Slot::Request, 1),
        b"method" | b"requestmethod" | b"httpmethod" | b"httprequestmethod" | b"verb" => (Slot::Method, 1),
        b"requesturi" | b"urloriginal" => (Slot::Target, 3),
        b"uri" | b"url" | b"requesturl" | b"requestpath" => (Slot::Target, 2),
        b"path" | b"uripath" | b"urlpath" => (Slot::Target, 1),
        b"args" | b"query" | b"querystring" | b"requestquery" | b"uriquery" | b"urlquery" => (Slot::Query, 1),
        b"status" | b"downstreamstatus" | b"httpresponsestatuscode" => (Slot::Status, 2),
        b"statuscode" | b"responsestatus" | b"responsecode" | b"httpstatus" | b"response" | b"code" => {
            (Slot::Status, 1)
        }
        b"bodybytessent" | b"size" | b"downstreamcontentsize" => (Slot::Bytes, 2),
        b"bytessent" | b"bytes" | b"bytesout" | b"responsesize" => (Slot::Bytes, 1),
        b"httpuseragent" | b"useragent" | b"requestuseragent" | b"useragentoriginal" | b"agent" | b"ua" => {
            (Slot::Agent, 1)
        }
        b"httpreferer" | b"httpreferrer" | b"referer" | b"referrer" | b"requestreferer" => (Slot::Referer, 1),
        b"log" | b"message" | b"msg" => (Slot::Text, 1),
        b"logger" => (Slot::Logger, 1),
        b"syslogidentifier" => (Slot::Program, 1),
        b"pid" => (Slot::Process, 1),
        _ => return None,
    })
}

/// The values of one line, in buffers that the next reuses.
#[derive(Default)]
pub(super) struct Slots {
    values: [String; Slot::Process as usize + 1],
    ranks: [u8; Slot::Process as usize + 1],
    key: Vec<u8>,
}

impl Slots {
    pub fn parse(&mut self, line: &str, now: &ZonedDateTime) -> Line<'_> {
        if !self.fill(line) {
            return Line::Unknown;
        }
        let value = |slot: Slot| &*self.values[slot as usize];
        let is_wrapper = value(Slot::Peer).is_empty() && may_serve_the_web(value(Slot::Program));
        if is_wrapper && value(Slot::Text).starts_with('{') {
            let wrapped = std::mem::take(&mut self.values[Slot::Text as usize]);
            if !self.fill(&wrapped) {
                return Line::Unknown;
            }
        }
        // Apache's examples call the path alone `request`.
        if self.values[Slot::Request as usize].starts_with('/') && self.values[Slot::Target as usize].is_empty() {
            self.values.swap(Slot::Request as usize, Slot::Target as usize);
        }
        let [target, query] = self.values.get_disjoint_mut([Slot::Target as usize, Slot::Query as usize]).expect("two");
        if !target.is_empty() && !or_nothing(query).is_empty() && !target.contains('?') {
            let _ = write!(target, "?{}", query.trim_start_matches('?'));
        }
        let value = |slot: Slot| or_nothing(&self.values[slot as usize]);
        let (time, text) = (time(value(Slot::Time).trim_matches(['[', ']'])), value(Slot::Text).trim());
        // A request that was answered had a path. Under a name that is not known here, no rule would see it.
        let is_request = [Slot::Request, Slot::Target].iter().any(|&slot| !value(slot).is_empty())
            || !matches!(value(Slot::Status).as_bytes(), [] | [b'2' | b'3', ..] | b"404");
        match time {
            // Caddy repeats a request beside each error.
            _ if value(Slot::Logger).starts_with("http.") && !value(Slot::Logger).contains(".access") => Line::Other,
            Some(time) if is_request && !value(Slot::Peer).is_empty() => {
                let (method, target) = match (split_request(value(Slot::Request)), value(Slot::Method)) {
                    (("", ""), method) if is_method(method) => (method, value(Slot::Target)),
                    (("", ""), "") if !value(Slot::Target).is_empty() => ("GET", value(Slot::Target)),
                    (("", ""), garbled) => ("", garbled),
                    (whole, _) => whole,
                };
                let (status, bytes) =
                    (value(Slot::Status).parse().unwrap_or(0), value(Slot::Bytes).parse().unwrap_or(0));
                let facts = Facts { method, target, status, agent: value(Slot::Agent), referer: value(Slot::Referer) };
                let (peer, forwarded) = (value(Slot::Peer), value(Slot::Forwarded));
                Line::Request(Parsed { time, peer, forwarded, bytes, facts, ..Parsed::default() })
            }
            Some(time) if value(Slot::Program).starts_with("sshd") => {
                let (program, process) = (value(Slot::Program), value(Slot::Process).parse().unwrap_or(0));
                sshd::parse(&Message { time, lacks_year: false, program, process, text })
                    .map_or(Line::Other, Line::Request)
            }
            _ if text.is_empty() => Line::Unknown,
            _ if !may_serve_the_web(value(Slot::Program)) => Line::Other,
            _ => match parse_text(text, now) {
                Line::Unknown => Line::Other,
                line => line,
            },
        }
    }

    /// Returns whether `line` is an object.
    fn fill(&mut self, line: &str) -> bool {
        let mut read = |line: &str| {
            self.values.iter_mut().for_each(String::clear);
            self.ranks.fill(0);
            self.object(&mut Jiter::new(line.as_bytes()).with_allow_inf_nan(), 0, false, None).is_ok()
        };
        // Without `escape=json`, nginx writes `\x22`, which is not JSON. That must not hide a request.
        read(line) || read(&line.replace("\\x", "\\\\x"))
    }

    /// `parent` is what the object's own key stands for, since ECS writes `"url": {"original": …}`.
    fn object(
        &mut self,
        json: &mut Jiter,
        depth: usize,
        is_headers: bool,
        parent: Option<Slot>,
    ) -> Result<(), JiterError> {
        let mut next = json.next_object()?;
        while let Some(key) = next {
            self.key.clear();
            self.key.extend(key.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase()));
            // A client names its own headers, so one called `Remote-Addr` or `Status` means nothing.
            let is_believed = |(slot, _): &(Slot, u8)| match slot {
                _ if !is_headers => true,
                Slot::Agent => key.eq_ignore_ascii_case("user-agent"),
                Slot::Referer => key.eq_ignore_ascii_case("referer"),
                Slot::Forwarded => key.eq_ignore_ascii_case("x-forwarded-for"),
                _ => false,
            };
            let named = if self.key == b"original" { parent.map(|slot| (slot, 3)) } else { slot(&self.key) };
            let wanted = named.filter(is_believed).filter(|&(slot, rank)| rank > self.ranks[slot as usize]);
            let is_passed_over =
                matches!(&self.key[..], b"respheaders" | b"upstream" | b"tls" | b"server" | b"destination" | b"host");
            match (json.peek()?, wanted) {
                (Peek::Object, _) if depth < MAX_DEPTH && !is_passed_over => {
                    let holds_headers = is_headers || self.key.ends_with(b"headers");
                    self.object(json, depth + 1, holds_headers, named.map(|(slot, _)| slot))?
                }
                (peek, Some((slot, rank))) => {
                    let mut value = std::mem::take(&mut self.values[slot as usize]);
                    let earlier = value.len();
                    read_value(json, peek, &mut value)?;
                    if !or_nothing(&value[earlier..]).is_empty() {
                        value.drain(..earlier);
                        self.ranks[slot as usize] = rank;
                    } else {
                        value.truncate(earlier);
                    }
                    self.values[slot as usize] = value;
                }
                (peek, None) => json.known_skip(peek)?,
            }
            next = json.next_key()?;
        }
        Ok(())
    }
}

/// Appends a text, a number, or the texts of a list with commas between them.
fn read_value(json: &mut Jiter, peek: Peek, value: &mut String) -> Result<(), JiterError> {
    match peek {
        Peek::String => value.push_str(json.known_str()?),
        Peek::Array => {
            let (mut item, mut joint) = (json.known_array()?, "");
            while let Some(peek) = item {
                match peek {
                    Peek::String => value.extend([std::mem::replace(&mut joint, ", "), json.known_str()?]),
                    other => json.known_skip(other)?,
                }
                item = json.array_step()?;
            }
        }
        number if number.is_num() => {
            // Data frames write the integers of a sparse column as floats.
            let digits = json.next_number_bytes()?;
            value.push_str(&String::from_utf8_lossy(digits.strip_suffix(b".0").unwrap_or(digits)))
        }
        other => json.known_skip(other)?,
    }
    Ok(())
}
