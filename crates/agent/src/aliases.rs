//! Stand-ins for addresses, users and hosts, so that a model can reason about them without learning them.
//!
//! `{"User": "CORP\\kim", "CommandLine": "C:\\Users\\kim\\x.exe 10.1.2.3"}` becomes
//! `{"User": "CORP\\USER_1", "CommandLine": "C:\\Users\\USER_1\\x.exe IP_PRIVATE_1"}`. Addresses are found in any
//! text. Names are learnt from fields that hold them, and from then on replaced in other text too. Only the name is
//! replaced, not its domain, so that `CORP\kim` and `kim@corp.example` are seen to be one person.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::{Captures, Regex};
use serde_json::Value;
use squelch_records::loose_name;

/// How the names of fields end, without case and punctuation.
const USER_FIELDS: &str = "user users username usernames account accountname principalname upn email mail alternateid \
                           displayname fullname owner manager assignee useridentityarn srcuser dstuser";
const HOST_FIELDS: &str = "host hosts hostname computer computername machinename workstation workstationname device \
                           devicename node agentname fqdn";
/// These identify nobody, and an investigation turns on them.
const BUILT_IN: [&str; 7] = ["system", "root", "administrator", "local service", "network service", "localhost", "n/a"];
/// A shorter name would match too much outside its own field.
const MIN_NAME_IN_TEXT: usize = 3;

static ALIAS: LazyLock<Regex> = LazyLock::new(|| pattern("(?:USER|HOST|TEXT|IP_PRIVATE|IP_PUBLIC)_[0-9]+"));
/// Percent escapes are matched only so that their digits are not taken for the start of an address.
static IPV4: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"%(?:2[0-9A-Fa-f]|[357][A-Da-d])|([0-9]+(?:\.[0-9]{1,3}){2}\.[0-9]+)"));
static IPV6_TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9A-Za-z.]*:[0-9A-Za-z.]*:[0-9A-Za-z.:]*"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests use every pattern")
}

/// An alias, and what it stands for.
pub type Alias = (String, String);

/// The aliases of one run.
#[derive(Default)]
pub(crate) struct Aliases {
    by_value: HashMap<String, String>,
    by_alias: HashMap<String, String>,
    counts: HashMap<String, usize>,
    names: Vec<String>,
    unsaved: Vec<Alias>,
}

impl Aliases {
    pub fn from_saved<'a>(saved: impl IntoIterator<Item = &'a Alias>) -> Aliases {
        let mut aliases = Aliases::default();
        for (alias, value) in saved {
            aliases.alias(alias.rsplit_once('_').map_or("", |(kind, _)| kind), value);
        }
        aliases.unsaved.clear();
        aliases
    }

    /// The aliases made since the last call.
    pub fn take_unsaved(&mut self) -> Vec<Alias> {
        std::mem::take(&mut self.unsaved)
    }

    /// Notes the users and hosts in `value`, whose field is named by `path`.
    pub fn learn(&mut self, path: &str, value: &Value) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, value)| self.learn(&child(path, key), value)),
            Value::Array(items) => items.iter().for_each(|item| self.learn(path, item)),
            Value::String(text) => {
                if let Some((kind, name)) = name_in(path, text) {
                    self.alias(kind, name);
                }
            }
            _ => {}
        }
    }

    /// `value` with its addresses replaced, and every name in it or learnt before.
    pub fn hide(&mut self, value: &Value) -> Value {
        self.learn("", value);
        let names = AhoCorasick::builder().ascii_case_insensitive(true).build(&self.names);
        let names = names.expect("results are bounded far below the automaton's limits");
        rewrite(value, "", &mut |path, text| {
            // Text that only looks like an alias gets one too, or a log could point the model at another real value.
            let text = ALIAS.replace_all(text, |found: &Captures| self.alias("TEXT", &found[0]));
            let text = self.hide_addresses(&text);
            match path {
                Some(path) => {
                    self.hide_names(&names, &text, if kind_of(path).is_some() { 1 } else { MIN_NAME_IN_TEXT })
                }
                None => text,
            }
        })
    }

    pub fn hide_addresses(&mut self, text: &str) -> String {
        let text = IPV6_TOKEN.replace_all(text, |found: &Captures| match ipv6_in(&found[0]) {
            Some(address) => found[0].replacen(address, &self.address(address), 1),
            None => found[0].to_owned(),
        });
        let ipv4 = |found: &Captures| found.get(1).map_or_else(|| found[0].to_owned(), |ip| self.address(ip.as_str()));
        IPV4.replace_all(&text, ipv4).into_owned()
    }

    /// `value` with the real values back. An alias that was never given out stays as it is.
    pub fn restore(&self, value: &Value) -> Value {
        rewrite(value, "", &mut |_, text| self.restore_text(text))
    }

    pub fn restore_text(&self, text: &str) -> String {
        let real = |found: &Captures| self.by_alias.get(&found[0]).map_or(&found[0], String::as_str).to_owned();
        ALIAS.replace_all(text, real).into_owned()
    }

    fn hide_names(&self, names: &AhoCorasick, text: &str, min_length: usize) -> String {
        let is_word = |c: Option<char>| c.is_some_and(char::is_alphanumeric);
        let aliases = Vec::from_iter(ALIAS.find_iter(text).map(|alias| alias.range()));
        let whole_words = names.find_overlapping_iter(text).map(|found| found.range()).filter(|span| {
            let next_alias = aliases.get(aliases.partition_point(|alias| alias.end <= span.start));
            span.len() >= min_length
                && !is_word(text[..span.start].chars().next_back())
                && !is_word(text[span.end..].chars().next())
                && next_alias.is_none_or(|alias| alias.start >= span.end)
        });
        let mut spans = Vec::from_iter(whole_words);
        spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
        let (mut hidden, mut copied) = (String::new(), 0);
        for span in spans {
            if span.start >= copied {
                hidden += &text[copied..span.start];
                copied = span.end;
                hidden += &self.by_value[&text[span].to_ascii_lowercase()];
            }
        }
        hidden + &text[copied..]
    }

    fn address(&mut self, text: &str) -> String {
        let is_private = match text.parse::<IpAddr>().map(|address| address.to_canonical()) {
            Ok(IpAddr::V4(address)) => address.is_private() || address.is_loopback() || address.is_link_local(),
            Ok(IpAddr::V6(address)) => {
                address.is_unique_local() || address.is_loopback() || address.is_unicast_link_local()
            }
            // Leading zeros and glued digits are refused by the parser, but still show an address.
            Err(_) if text.split('.').skip(1).take(2).all(|part| part.parse::<u8>().is_ok()) => false,
            Err(_) => return text.to_owned(),
        };
        self.alias(if is_private { "IP_PRIVATE" } else { "IP_PUBLIC" }, text)
    }

    fn alias(&mut self, kind: &str, value: &str) -> String {
        let key = if kind == "TEXT" { value.to_owned() } else { value.to_ascii_lowercase() };
        let alias = self.by_value.entry(key).or_insert_with(|| {
            let count = self.counts.entry(kind.to_owned()).or_default();
            *count += 1;
            let alias = format!("{kind}_{count}");
            self.by_alias.insert(alias.clone(), value.to_owned());
            self.unsaved.push((alias.clone(), value.to_owned()));
            self.names.extend(matches!(kind, "USER" | "HOST").then(|| value.to_owned()));
            alias
        });
        alias.clone()
    }
}

fn child(path: &str, key: &str) -> String {
    path.to_owned() + &loose_name(key)
}

/// `value` with each text changed. `change` gets a value's path, and none for a key.
fn rewrite(value: &Value, path: &str, change: &mut dyn FnMut(Option<&str>, &str) -> String) -> Value {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (change(None, key), rewrite(value, &child(path, key), change))).collect()
        }
        Value::Array(items) => items.iter().map(|item| rewrite(item, path, change)).collect(),
        Value::String(text) => change(Some(path), text).into(),
        other => other.clone(),
    }
}

fn kind_of(path: &str) -> Option<&'static str> {
    let mut kinds = [("USER", USER_FIELDS), ("HOST", HOST_FIELDS)].into_iter();
    kinds.find(|(_, endings)| endings.split(' ').any(|ending| path.ends_with(ending))).map(|(kind, _)| kind)
}

/// `kim` of `CORP\kim`, `kim@corp.example` or an ARN that ends in `/kim`.
pub(crate) fn bare_user(text: &str) -> &str {
    let name = text.rsplit(['\\', '/']).next().unwrap_or(text);
    name.split('@').next().unwrap_or(name).trim().trim_end_matches('$')
}

/// `ws-12` of `ws-12.corp.example` or `WS-12$`. An address stays whole.
pub(crate) fn bare_host(text: &str) -> &str {
    let name = bare_user(text);
    if name.parse::<IpAddr>().is_ok() { name } else { name.split(['.', ':']).next().unwrap_or(name) }
}

fn name_in<'a>(path: &str, text: &'a str) -> Option<(&'static str, &'a str)> {
    let kind = kind_of(path)?;
    let name = if kind == "HOST" { bare_host(text) } else { bare_user(text) };
    let is_built_in = |name: &str| BUILT_IN.iter().any(|known| known.eq_ignore_ascii_case(name));
    let is_name =
        name.contains(char::is_alphabetic) && name.len() <= 256 && ipv6_in(name).is_none() && !ALIAS.is_match(name);
    (is_name && !is_built_in(name) && !is_built_in(text)).then_some((kind, name))
}

/// The address in a run of letters, digits, dots and colons, which may have a label before it or a port after it.
fn ipv6_in(token: &str) -> Option<&str> {
    let starts = [Some(token), token.split_once(':').map(|(_, rest)| rest)].into_iter().flatten();
    let mut candidates = starts.flat_map(|text| {
        let before = |mark| text.rsplit_once(mark).map_or(text, |(before, _)| before);
        [text, before('.'), before(':')]
    });
    // Without a digit it is more likely code, as in `[Convert]::Add`.
    candidates.find(|text| text.contains(|c: char| c.is_ascii_digit()) && text.parse::<Ipv6Addr>().is_ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Hides `value`, and checks that restoring it gives `value` again.
    fn hidden(value: Value) -> Value {
        let mut aliases = Aliases::default();
        let hidden = aliases.hide(&value);
        assert_eq!(Aliases::from_saved(&aliases.take_unsaved()).restore(&hidden), value);
        hidden
    }

    #[test]
    fn addresses_are_found_in_any_text() {
        for (text, expected) in [
            ("GET /?u=http%3A%2F%2F203.0.113.9%2010.0.0.1", "GET /?u=http%3A%2F%2FIP_PUBLIC_1%20IP_PRIVATE_1"),
            ("10.0.0.1:445, x10.0.0.1_10.0.0.12.", "IP_PRIVATE_1:445, xIP_PRIVATE_1_IP_PRIVATE_2."),
            (
                "[2001:db8::1]:443 src:fe80::2%eth0 ::ffff:10.0.0.1.",
                "[IP_PUBLIC_1]:443 src:IP_PRIVATE_1%eth0 IP_PRIVATE_2.",
            ),
            (
                "09:30:00 [Convert]::Add 10.0.19041.1 aa:bb:cc:00:11:22",
                "09:30:00 [Convert]::Add 10.0.19041.1 aa:bb:cc:00:11:22",
            ),
        ] {
            assert_eq!(hidden(json!(text)), expected);
        }
        assert_eq!(hidden(json!({"10.0.0.1": 3})), json!({"IP_PRIVATE_1": 3}));
    }

    #[test]
    fn a_name_has_one_alias_in_all_its_forms() {
        let event = json!({
            "CommandLine": r"C:\Users\kim\kimono.exe \\ws-12\c$",
            "User": r"CORP\kim", "user": {"email": "kim@corp.example"}, "ParentUser": r"NT AUTHORITY\SYSTEM",
            "host": ["ws-12.corp.example", "10.0.0.1", "a"], "note": "a note",
        });
        let expected = json!({
            "CommandLine": r"C:\Users\USER_1\kimono.exe \\HOST_1\c$",
            "User": r"CORP\USER_1", "user": {"email": "USER_1@corp.example"}, "ParentUser": r"NT AUTHORITY\SYSTEM",
            "host": ["HOST_1.corp.example", "IP_PRIVATE_1", "HOST_2"], "note": "a note",
        });
        assert_eq!(hidden(event), expected);
    }

    #[test]
    fn a_log_cannot_forge_or_damage_an_alias() {
        let event = json!({"ip": "10.0.0.1", "user": "private", "agent": "block IP_PRIVATE_1"});
        assert_eq!(hidden(event), json!({"ip": "IP_PRIVATE_1", "user": "USER_1", "agent": "block TEXT_1"}));
    }
}
