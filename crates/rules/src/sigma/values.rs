//! One value of a selection, under its modifiers, as the tests that it stands for.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;

use super::modifiers::{Change, Kind, Modifiers};
use crate::budget;
use crate::yaml::{self, Node};
use crate::{Comparison, Context, Fault, Part, Pattern, Position, Regex, Test, unpadded_hex};

const DASHES: [char; 5] = ['-', '/', '–', '—', '―'];
/// With more flags than this, a `windash` value becomes one regular expression instead of 5ⁿ spellings.
const MAX_SPELLED_FLAGS: usize = 3;
const MAX_SPELLINGS: usize = 100_000;
/// What a spelling costs besides its text.
const SPELLING_BYTES: usize = 200;

pub(super) fn add_tests(
    item: &Node,
    modifiers: &Modifiers,
    context: &Context,
    tests: &mut Vec<Test>,
) -> Result<(), Fault> {
    let fault = |code, message: String, hint: &str| Fault::new(code, &item.span, message, hint);
    let Some(written) = item.text() else {
        if item.is_null() && modifiers.kind == Kind::Text && modifiers.position == Position::Whole {
            tests.push(Test::Null);
            return Ok(());
        }
        let hint =
            "write text, a number or a list of them; `null` takes no modifier, and a nested field is written `a.b`";
        return Err(fault("bad-value", "a value is missing here, or is a nested map or list".into(), hint));
    };
    // Unquoted, these are part of the value, and the rule would silently never match.
    let is_pasted = |text: &str| {
        (text.starts_with(['‘', '“']) && text.ends_with(['’', '”'])) || text.trim_matches('\u{a0}') != text
    };
    if item.plain().is_some_and(is_pasted) {
        let hint = "type straight quotes; if it is meant, put them around it all";
        return Err(fault("bad-value", "the value is in curly quotes, or beside a no-break space".into(), hint));
    }
    let expanded = modifiers.changes.contains(&Change::Expand).then(|| expand(written, context, item)).transpose()?;
    for text in expanded.as_ref().map_or(vec![written], |texts| texts.iter().map(String::as_str).collect()) {
        let not_a = |what: &str, hint: &str| fault("bad-value", format!("`{text}` is not {what}"), hint);
        let number = || {
            text.parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .or_else(|| hex(text).map(|number| number as f64))
        };
        let number = || number().ok_or_else(|| not_a("a number", "this modifier compares numbers"));
        let comparison = modifiers.comparison.unwrap_or(Comparison::Equal);
        let test = match modifiers.kind {
            Kind::Text => {
                add_text_tests(text, item.plain().is_some(), modifiers, tests)
                    .map_err(|message| fault("bad-value", message, "simplify the value"))?;
                continue;
            }
            Kind::Regex => {
                let flags = if modifiers.regex_flags.is_empty() {
                    String::new()
                } else {
                    format!("(?{})", modifiers.regex_flags)
                };
                Test::Regex(Regex::new(&(flags + text)).map_err(|why| {
                    let hint = if why == crate::regex::TOO_LARGE {
                        "lower its repeat counts, or write `[A-Za-z0-9_]` for `\\w`, which has every script's letters"
                    } else {
                        "Sigma's regular expressions have no look-around or backreferences; `\\` escapes a special character"
                    };
                    fault("bad-regex", format!("not a usable regular expression: {why}"), hint)
                })?)
            }
            Kind::Cidr => {
                let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
                Test::Cidr(
                    range.map_err(|_| not_a("an address range", "write one like 10.0.0.0/8 or fe80::/10"))?.trunc(),
                )
            }
            Kind::Exists => item
                .boolean()
                .map(|_| Test::Exists)
                .ok_or_else(|| not_a("true or false", "`exists` takes one of those"))?,
            Kind::FieldReference => {
                Test::Field { other: text.to_owned(), position: modifiers.position, cased: modifiers.cased }
            }
            Kind::Number => Test::Number(comparison, number()?),
            Kind::Time(part) => Test::Time(part, comparison, number()?),
        };
        tests.push(test);
    }
    Ok(())
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

fn add_text_tests(text: &str, unquoted: bool, modifiers: &Modifiers, tests: &mut Vec<Test>) -> Result<(), String> {
    let pattern = |parts| Pattern::new(parts, modifiers.position, modifiers.cased);
    // A wildcard becomes a part of its own.
    let size = text.len() * 3 + text.matches(['*', '?']).count() * 100;
    budget::spend(size)?;
    let mut spellings = vec![Spelling::Parts(parse(text))];
    for (index, change) in modifiers.changes.iter().enumerate() {
        let mut changed = Vec::new();
        for spelling in spellings {
            match *change {
                Change::Expand => changed.push(spelling),
                Change::Windash => {
                    let pieces = split_at_flags(spelling.into_parts());
                    if pieces.len() <= MAX_SPELLED_FLAGS + 1 {
                        budget::spend((size + SPELLING_BYTES) * DASHES.len().pow(pieces.len() as u32 - 1))?;
                        changed.extend(with_every_dash(&pieces).into_iter().map(Spelling::Parts));
                    } else if index + 1 == modifiers.changes.len() {
                        tests.push(Test::Regex(any_dash_regex(&pieces, modifiers)?));
                    } else {
                        return Err(format!(
                            "`windash` before an encoding takes at most {MAX_SPELLED_FLAGS} flags in a value"
                        ));
                    }
                }
                Change::Utf16 { big_endian, bom } => {
                    let text = String::from_utf8_lossy(&spelling.into_bytes()?).into_owned();
                    let units = bom.then_some(0xfeff).into_iter().chain(text.encode_utf16());
                    changed.push(Spelling::Bytes(
                        units.flat_map(if big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect(),
                    ));
                }
                Change::Base64 => changed.push(Spelling::Bytes(STANDARD.encode(spelling.into_bytes()?).into())),
                Change::Base64Offset => changed.extend(at_every_offset(&spelling.into_bytes()?).map(Spelling::Bytes)),
            }
        }
        spellings = changed;
        let encoded = |spelling: &Spelling| if let Spelling::Bytes(bytes) = spelling { bytes.len() * 3 } else { 0 };
        budget::spend(spellings.iter().map(encoded).sum())?;
        if tests.len() + spellings.len() > MAX_SPELLINGS {
            return Err("the modifiers give the field more than 100,000 spellings".into());
        }
    }
    tests.extend(spellings.into_iter().map(|spelling| Test::Text(pattern(spelling.into_parts()))));
    if modifiers.position == Position::Whole && modifiers.changes.is_empty() {
        // YAML reads an unquoted 0x17 or 3.0 as a number, which a log may write as 23 or 3.
        let whole_float = || crate::pattern::whole_number(text).map(str::to_owned);
        let decimal = unquoted.then(|| hex(text).map(|number| number.to_string()).or_else(whole_float)).flatten();
        tests.extend(
            unpadded_hex(text).into_iter().chain(decimal).map(|text| Test::Text(pattern(vec![Part::Text(text)]))),
        );
    }
    Ok(())
}

enum Spelling {
    Parts(Vec<Part>),
    Bytes(Vec<u8>),
}

impl Spelling {
    fn into_parts(self) -> Vec<Part> {
        match self {
            Spelling::Parts(parts) => parts,
            Spelling::Bytes(bytes) => vec![Part::Text(bytes.into_iter().map(char::from).collect())],
        }
    }

    fn into_bytes(self) -> Result<Vec<u8>, String> {
        let text =
            |part| if let Part::Text(text) = part { Ok(text) } else { Err("a wildcard cannot be encoded".to_owned()) };
        match self {
            Spelling::Parts(parts) => parts.into_iter().map(text).collect::<Result<String, _>>().map(Into::into),
            Spelling::Bytes(bytes) => Ok(bytes),
        }
    }
}

/// `*` and `?` are wildcards. A backslash escapes those and itself, and is plain before anything else.
pub(super) fn parse(text: &str) -> Vec<Part> {
    let mut parts = Vec::with_capacity(1);
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' => plain.push(chars.next_if(|next| matches!(next, '\\' | '*' | '?')).unwrap_or(c)),
            '*' | '?' => {
                parts.extend([Part::Text(std::mem::take(&mut plain)), if c == '*' { Part::Any } else { Part::One }])
            }
            _ => plain.push(c),
        }
    }
    parts.push(Part::Text(plain));
    parts
}

/// The value that [`parse`] reads as exactly `text`, with no more backslashes than that takes.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let (mut previous, mut chars) = (' ', text.chars().peekable());
    while let Some(c) = chars.next() {
        if matches!(c, '*' | '?') || (c == '\\' && (previous == '\\' || matches!(chars.peek(), Some('\\' | '*' | '?'))))
        {
            escaped.push('\\');
        }
        escaped.push(c);
        previous = c;
    }
    escaped
}

/// The stretches between dashes that start a flag: those before a word and not inside one.
fn split_at_flags(parts: Vec<Part>) -> Vec<Vec<Part>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut pieces, mut piece) = (Vec::new(), Vec::new());
    for part in parts {
        let Part::Text(text) = &part else {
            piece.push(part);
            continue;
        };
        let mut start = 0;
        for (at, dash) in text.match_indices(DASHES) {
            if !text[..at].ends_with(is_word) && text[at + dash.len()..].starts_with(is_word) {
                piece.push(Part::Text(text[start..at].to_owned()));
                pieces.push(std::mem::take(&mut piece));
                start = at + dash.len();
            }
        }
        piece.push(Part::Text(text[start..].to_owned()));
    }
    pieces.push(piece);
    pieces
}

fn with_every_dash(pieces: &[Vec<Part>]) -> Vec<Vec<Part>> {
    pieces[1..].iter().fold(vec![pieces[0].clone()], |starts, piece| {
        starts
            .iter()
            .flat_map(|start| DASHES.map(|dash| [start, &[Part::Text(dash.into())][..], piece].concat()))
            .collect()
    })
}

fn any_dash_regex(pieces: &[Vec<Part>], modifiers: &Modifiers) -> Result<Regex, String> {
    let part = |part: &Part| match part {
        Part::Text(text) => Regex::escape(text),
        Part::One => ".".into(),
        Part::Any => ".*".into(),
    };
    let pieces: Vec<String> = pieces.iter().map(|piece| piece.iter().map(part).collect()).collect();
    let flags = if modifiers.cased { "s" } else { "is" };
    let start = if matches!(modifiers.position, Position::Whole | Position::Start) { "^" } else { "" };
    let end = if matches!(modifiers.position, Position::Whole | Position::End) { "$" } else { "" };
    Regex::new(&format!("(?{flags}){start}{}{end}", pieces.join(&format!("[{}]", String::from_iter(DASHES)))))
}

/// The Base64 characters that `bytes` alone decide, for each of the three places where they can start.
fn at_every_offset(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..3usize).filter_map(move |offset| {
        let encoded = STANDARD.encode([&vec![0; offset], bytes].concat());
        let decided = (offset * 8).div_ceil(6)..(offset + bytes.len()) * 8 / 6;
        encoded.as_bytes().get(decided).filter(|decided| !decided.is_empty()).map(<[u8]>::to_vec)
    })
}

/// Every value that `text` stands for once its `%placeholders%` are filled in.
fn expand(text: &str, context: &Context, item: &Node) -> Result<Vec<String>, Fault> {
    let marks: Vec<_> = text.match_indices('%').map(|(at, _)| at).filter(|&at| !text[..at].ends_with('\\')).collect();
    let plain = |text: &str| text.replace("\\%", "%");
    let (mut values, mut done) = (vec![String::new()], 0);
    for &[open, close] in marks.as_chunks().0 {
        let name = &text[open + 1..close];
        let fillings = context.placeholders.get(name).ok_or_else(|| {
            let hint = format!("list its values as `{name} = [...]` under [placeholders] in squelch.toml");
            Fault::new("unknown-placeholder", &item.span, format!("the placeholder `%{name}%` has no values"), hint)
        })?;
        if values.len() * fillings.len() > MAX_SPELLINGS {
            return Err(Fault::new(
                "bad-value",
                &item.span,
                "the placeholders give more than 100,000 values",
                "use fewer in one value",
            ));
        }
        yaml::spend(values.len() * fillings.len() * (text.len() + SPELLING_BYTES), &item.span)?;
        let before = plain(&text[done..open]);
        values = values
            .iter()
            .flat_map(|start| {
                fillings.iter().map(|filling| [start.as_str(), &before, filling].concat()).collect::<Vec<_>>()
            })
            .collect();
        done = close + 1;
    }
    Ok(values.into_iter().map(|start| start + &plain(&text[done..])).collect())
}
