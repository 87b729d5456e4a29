//! Lines into classified requests.
//!
//! A site is asked the same things again and again. So each thread remembers what it made of a request's [`Facts`],
//! and mostly neither decodes nor matches them a second time.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::ZonedDateTime;
use squelch_store::RequestClass;

use crate::pack::{Matcher, Pack};
use crate::parse::{Facts, Failure, Line, Parser, SSH, clean};
use crate::{Change, Kind, MINUTE, Origin, PathPattern, Result, TrafficSettings, decode};

const MAX_REMEMBERED: usize = 28_000;
/// By default sshd gives a client two minutes to log in.
const CONNECTION_TIME: i64 = 5 * MINUTE;
/// Rules see all of a text, but only this many characters of it are kept.
const MAX_KEPT_CHARS: usize = 2048;

/// The settings with their rules compiled.
pub struct Sensor {
    pub(crate) settings: TrafficSettings,
    pack: Pack,
    traps_on_trial: Vec<PathPattern>,
}

/// A request, or several that syslog has folded into one line.
pub(crate) struct Request {
    pub time: i64,
    pub origin: Origin,
    pub bytes: u64,
    pub count: u32,
    pub shape: Arc<Shape>,
    pub failure: Option<Failure>,
}

/// All of a request that does not depend on when it came.
pub(crate) struct Shape {
    /// The method, target, agent and referer, in one allocation.
    texts: Box<str>,
    ends: [usize; 3],
    pub status: u16,
    /// What a report calls it. An ordinary web request that succeeded needs no name.
    pub subject: Box<str>,
    /// None for an ordinary request.
    pub kind: Option<Kind>,
    pub is_ssh: bool,
    pub is_trap: bool,
    /// An ordinary request that one of the site's own routes served. No rate or baseline counts it.
    pub is_own: bool,
    /// A rule or trap on trial matches.
    pub meets_trial: bool,
}

impl Shape {
    pub fn facts(&self) -> Facts<'_> {
        let (texts, [method, target, agent]) = (&*self.texts, self.ends);
        let (agent, referer) = (&texts[target..agent], &texts[agent..]);
        Facts { method: &texts[..method], target: &texts[method..target], status: self.status, agent, referer }
    }

    pub fn class(&self) -> RequestClass {
        match self.kind {
            Some(_) => RequestClass::Hostile,
            None if self.is_ssh => RequestClass::Login,
            None if self.is_own => RequestClass::Own,
            None => RequestClass::Ordinary,
        }
    }
}

/// The part of a request that says most about it.
fn subject(Facts { method, target, agent, .. }: &Facts, path: &str, kind: Option<Kind>) -> Box<str> {
    let text = match (*method, kind) {
        (SSH, Some(Kind::Scanner)) => "sshd".into(),
        ("" | SSH, _) => (*target).into(),
        (_, Some(Kind::Scanner)) if !agent.is_empty() => (*agent).into(),
        (_, Some(Kind::Injection | Kind::Order)) if !target.contains(['?', '%', '$']) => {
            format!("{target} {agent}").into()
        }
        (_, Some(Kind::Injection | Kind::Order | Kind::Traversal)) => decode::text(target),
        _ if path == "/" => decode::text(target),
        _ => path.into(),
    };
    cut_to(&text, 200).into()
}

/// Lines that were read, by what became of them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub lines: usize,
    pub without_year: usize,
    /// Requests with a forwarded address from a peer that is not trusted.
    pub unbelieved: usize,
}

impl Sensor {
    /// Checks the settings and compiles the rules.
    pub fn new(settings: TrafficSettings) -> Result<Sensor> {
        Sensor::trying(settings, &Change::default())
    }

    pub(crate) fn trying(settings: TrafficSettings, change: &Change) -> Result<Sensor> {
        settings.check()?;
        Ok(Sensor { pack: Pack::new(&settings.rules, &change.rules)?, settings, traps_on_trial: change.traps.clone() })
    }

    pub(crate) fn shapes(&self) -> Shapes<'_> {
        Shapes { sensor: self, matcher: self.pack.matcher(), known: HashMap::default(), hasher: Default::default() }
    }

    pub(crate) fn reader(&self, now: ZonedDateTime) -> LineReader<'_> {
        LineReader { parser: Parser::new(now), shapes: self.shapes() }
    }
}

/// One thread's memory of shapes.
pub(crate) struct Shapes<'a> {
    sensor: &'a Sensor,
    matcher: Matcher<'a>,
    /// By a hash with a secret seed, so that nobody can make an attack pass for an ordinary request.
    known: HashMap<u64, Arc<Shape>>,
    hasher: foldhash::quality::RandomState,
}

impl Shapes<'_> {
    pub fn of(&mut self, facts: &Facts, origin: &Origin) -> Arc<Shape> {
        let key = self.hasher.hash_one((facts, self.sensor.pack.reads_origin().then_some(origin)));
        if let Some(shape) = self.known.get(&key) {
            return shape.clone();
        }
        if self.known.len() == MAX_REMEMBERED {
            self.known.clear();
        }
        let shape = Arc::new(self.classify(facts, origin));
        self.known.insert(key, shape.clone());
        shape
    }

    fn classify(&mut self, facts: &Facts, origin: &Origin) -> Shape {
        let Sensor { settings, traps_on_trial, .. } = self.sensor;
        let has_path = !matches!(facts.method, "" | SSH);
        let path = if has_path { decode::path(facts.target) } else { String::new() };
        let is_in = |patterns: &[PathPattern]| has_path && PathPattern::any_matches(patterns, &path);
        let is_route = is_in(&settings.routes);
        let is_trap = !is_route && is_in(&settings.traps);
        let (kind, meets_rule) = self.matcher.classify(facts, &path, origin, is_route);
        let kind = kind.or(is_trap.then_some(Kind::Trap));
        let is_reported = kind.is_some() || facts.status >= 400 || !has_path;
        let kept = [facts.method, facts.target, facts.agent, facts.referer].map(|text| cut_to(text, MAX_KEPT_CHARS));
        let [method, target, agent, _] = kept.map(str::len);
        Shape {
            texts: kept.concat().into(),
            ends: [method, method + target, method + target + agent],
            status: facts.status,
            subject: if is_reported { subject(facts, &path, kind) } else { Box::default() },
            kind,
            is_ssh: facts.method == SSH,
            is_trap,
            is_own: is_route && kind.is_none() && facts.status < 400,
            meets_trial: meets_rule || (!is_route && is_in(traps_on_trial)),
        }
    }
}

/// The start of a long text, up to the end of a word. Half an address would not be recognised, and so not hidden.
pub(crate) fn cut_to(text: &str, max_chars: usize) -> &str {
    match (text.len() > max_chars).then(|| text.char_indices().nth(max_chars)).flatten() {
        Some((end, _)) => text[..end].trim_end_matches(|c: char| c.is_alphanumeric() || ".:%-_\\".contains(c)),
        None => text,
    }
}

pub(crate) struct LineReader<'a> {
    parser: Parser,
    shapes: Shapes<'a>,
}

impl LineReader<'_> {
    /// Adds the line's request, if it has one. Fails if it is from no known log.
    pub fn read(&mut self, line: &[u8], requests: &mut Vec<Request>, counts: &mut Counts) -> Result<(), String> {
        let line = clean(line);
        if line.is_empty() {
            return Ok(());
        }
        counts.lines += 1;
        match self.parser.parse(&line) {
            Line::Unknown => return Err("not a line of an access log or of an sshd log".into()),
            Line::Other => {}
            Line::Request(parsed) => {
                let origin =
                    Origin::behind(parsed.peer, parsed.forwarded, &self.shapes.sensor.settings.trusted_proxies);
                let last_hop = || parsed.forwarded.rsplit([',', ' ']).next().and_then(crate::origin::address);
                counts.unbelieved += usize::from(
                    !parsed.forwarded.is_empty()
                        && last_hop().is_some_and(|hop| Some(hop) != origin.address())
                        && origin == Origin::new(parsed.peer),
                );
                counts.without_year += usize::from(parsed.lacks_year);
                let (shape, count) = (self.shapes.of(&parsed.facts, &origin), parsed.repeats.unwrap_or(1));
                requests.push(Request {
                    time: parsed.time,
                    origin,
                    bytes: parsed.bytes,
                    count,
                    shape,
                    failure: parsed.failure,
                });
            }
        }
        Ok(())
    }
}

/// sshd writes up to three lines about one failure. A connection counts once for each wrong password, and once if it
/// failed without any.
#[derive(Clone, Default)]
pub(crate) struct Connections(HashMap<(Origin, u32), (i64, bool)>);

impl Connections {
    /// Drops the failures that are already counted. Requests must come in the order of their lines.
    pub fn count_once(&mut self, requests: &mut Vec<Request>) {
        if let Some(next) = requests.first() {
            self.0.retain(|_, (time, _)| (next.time - *time).abs() < CONNECTION_TIME);
        }
        requests.retain_mut(|request| {
            let Some(Failure { process, is_password }) = request.failure else { return true };
            let key = (request.origin.clone(), process);
            let earlier = self.0.get(&key).filter(|(time, _)| (request.time - time).abs() < CONNECTION_TIME);
            let awaited_password = earlier.map(|&(_, awaits)| awaits);
            self.0.insert(key, (request.time, !is_password && awaited_password.unwrap_or(true)));
            match (awaited_password, is_password) {
                (Some(true), true) => request.count = request.count.saturating_sub(1),
                (Some(_), false) if process != 0 => request.count = 0,
                _ => {}
            }
            request.count > 0
        });
    }
}
