//! The fast engine against a plain reading of the Sigma specification, which shares no code with it.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, Value, json};
use squelch_engine::{Sample, evaluate};

use crate::scanning::{load, scan, seeded};

/// Few enough that rules and events often meet, and chosen to fall on the edges of the fast paths.
const PIECES: &[&str] =
    &["a", "b", "A", "abab", "key", "KEY", "\u{212a}", "é", "É", "\\", "/", "\"", " ", " -a", "\n", "0x", "0", "1"];
const REGEXES: &[&str] = &[
    "^a+b",
    "(?i)key",
    "(abab|key)+ ",
    "a.?b$",
    "[ab]{3}",
    "(?i)é(a|)b",
    r"\\\w",
    "key|[0-9]",
    "(?s)a.*1",
    "(?:key)?1",
];
const FIELDS: &[&str] = &["X", "Y", "Z"];

#[derive(Clone, Debug)]
enum Rule {
    /// No field is a keyword search, and no value is null.
    Entry {
        field: &'static str,
        modifiers: Vec<&'static str>,
        values: Vec<Option<String>>,
    },
    And(Box<Rule>, Box<Rule>),
    Or(Box<Rule>, Box<Rule>),
    Not(Box<Rule>),
}

fn text(extra: &'static [&'static str], length: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    prop::collection::vec(select([PIECES, extra].concat()), length).prop_map(|pieces| pieces.concat())
}

fn rule() -> impl Strategy<Value = Rule> {
    let entry =
        |field, modifiers: &[&'static str], values| Rule::Entry { field, modifiers: modifiers.to_vec(), values };
    let patterns = || prop::collection::vec(text(&["*", "?"], 0..4).prop_map(Some), 1..4);
    let modifiers = (
        select(&["", "contains", "contains", "startswith", "endswith"][..]),
        select(&["", "", "", "all", "cased", "neq", "windash"][..]),
    );
    let leaf = prop_oneof![
        8 => (select(FIELDS), modifiers, patterns()).prop_map(move |(field, (position, other), values)| entry(field, &[position, other], values)),
        1 => prop::collection::vec(text(&["*"], 2..4).prop_map(Some), 1..3).prop_map(move |values| entry("", &["all"], values)),
        2 => (select(FIELDS), select(REGEXES)).prop_map(move |(field, regex)| entry(field, &["re"], vec![Some(regex.into())])),
        1 => select(FIELDS).prop_map(move |field| entry(field, &[], vec![None])),
        1 => select(FIELDS).prop_map(move |field| entry(field, &["exists"], vec![Some("true".into())])),
        1 => select(FIELDS).prop_map(move |field| entry(field, &["gte"], vec![Some("1".into())])),
    ];
    leaf.prop_recursive(3, 6, 2, |inner| {
        let boxed = || inner.clone().prop_map(Box::new);
        prop_oneof![
            (boxed(), boxed()).prop_map(|(a, b)| Rule::And(a, b)),
            (boxed(), boxed()).prop_map(|(a, b)| Rule::Or(a, b)),
            boxed().prop_map(Rule::Not)
        ]
    })
}

fn event() -> impl Strategy<Value = Map<String, Value>> {
    let string = || text(&["*", " /a", "0x001"], 0..5).prop_map(Value::from);
    let value = prop_oneof![8 => string(), 1 => Just(Value::Null), 1 => (0..3).prop_map(Value::from), 1 => prop::collection::vec(string(), 1..3).prop_map(Value::from)];
    prop::collection::vec((select(FIELDS), value), 0..5)
        .prop_map(|fields| fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn lower(c: char) -> char {
    c.to_lowercase().next().filter(|lower| lower.is_ascii() == c.is_ascii()).unwrap_or(c)
}

/// `word_before` says whether a letter or digit of the pattern comes right before.
fn glob(pattern: &[char], text: &[char], windash: bool, word_before: bool) -> bool {
    let is_word = |c: &char| c.is_alphanumeric();
    let step = |rest: &[char], accepts: &dyn Fn(&char) -> bool, word| {
        text.first().is_some_and(accepts) && glob(rest, &text[1..], windash, word)
    };
    match pattern {
        [] => text.is_empty(),
        ['\\', escaped @ ('\\' | '*' | '?'), rest @ ..] => step(rest, &|c| c == escaped, false),
        ['*', rest @ ..] => (0..=text.len()).any(|skip| glob(rest, &text[skip..], windash, false)),
        ['?', rest @ ..] => step(rest, &|_| true, false),
        ['-' | '/', rest @ ..] if windash && !word_before && rest.first().is_some_and(is_word) => {
            step(rest, &|c| "-/–—―".contains(*c), false)
        }
        [literal, rest @ ..] => step(rest, &|c| c == literal, is_word(literal)),
    }
}

fn unpadded(text: &str) -> String {
    match text.strip_prefix("0x").filter(|digits| !digits.is_empty() && digits.chars().all(|c| c.is_ascii_hexdigit())) {
        Some(digits) => {
            format!("0x{}{}", digits[..digits.len() - 1].trim_start_matches('0'), &digits[digits.len() - 1..])
        }
        None => text.to_owned(),
    }
}

fn passes(modifiers: &[&str], wanted: &str, text: &str, is_keyword: bool) -> bool {
    let has = |modifier| modifiers.contains(&modifier);
    if has("re") {
        let regex = wanted.strip_suffix('$').map_or(wanted.to_owned(), |start| format!("{start}\n?$"));
        return regex_automata::meta::Regex::new(&regex).unwrap().is_match(text);
    } else if has("gte") {
        let hex = text.trim().strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        return hex.or(text.trim().parse().ok()) >= Some(1);
    }
    let chars = |text: &str| Vec::from_iter(text.chars().map(|c| if has("cased") { c } else { lower(c) }));
    let (free_start, free_end) =
        (is_keyword || has("contains") || has("endswith"), is_keyword || has("contains") || has("startswith"));
    let text = chars(text);
    let stretches = (0..=if free_start { text.len() } else { 0 })
        .flat_map(|start| (if free_end { start } else { text.len() }..=text.len()).map(move |end| start..end));
    let spellings =
        [wanted.to_owned()].into_iter().chain((!free_start && !free_end && !has("windash")).then(|| unpadded(wanted)));
    spellings
        .map(|wanted| chars(&wanted))
        .any(|wanted| stretches.clone().any(|stretch| glob(&wanted, &text[stretch], has("windash"), false)))
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(list) => list.iter().flat_map(texts).collect(),
        Value::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}

impl Rule {
    fn holds(&self, event: &Map<String, Value>) -> bool {
        match self {
            Rule::And(a, b) => a.holds(event) && b.holds(event),
            Rule::Or(a, b) => a.holds(event) || b.holds(event),
            Rule::Not(inner) => !inner.holds(event),
            Rule::Entry { field, modifiers, .. } if modifiers.contains(&"exists") => event.contains_key(*field),
            Rule::Entry { field, modifiers, values } => {
                let own =
                    || event.get(*field).into_iter().flat_map(texts).flat_map(|text| [unpadded(&text), text]).collect();
                let found: Vec<_> = if field.is_empty() { event.values().flat_map(texts).collect() } else { own() };
                let matches = |wanted: &Option<String>| match wanted {
                    Some(wanted) => found.iter().any(|text| passes(modifiers, wanted, text, field.is_empty())),
                    None => found.is_empty(),
                };
                modifiers.contains(&"neq")
                    != if modifiers.contains(&"all") { values.iter().all(matches) } else { values.iter().any(matches) }
            }
        }
    }

    fn condition(&self, selections: &mut Map<String, Value>) -> String {
        match self {
            Rule::And(a, b) => format!("({} and {})", a.condition(selections), b.condition(selections)),
            Rule::Or(a, b) => format!("({} or {})", a.condition(selections), b.condition(selections)),
            Rule::Not(inner) => format!("not {}", inner.condition(selections)),
            Rule::Entry { field, modifiers, values } => {
                let key = modifiers
                    .iter()
                    .filter(|modifier| !modifier.is_empty())
                    .fold((*field).to_owned(), |key, modifier| format!("{key}|{modifier}"));
                let name = format!("s{}", selections.len());
                selections.insert(name.clone(), json!({key: values}));
                name
            }
        }
    }

    /// JSON is YAML too.
    fn document(&self, id: usize) -> String {
        let mut detection = Map::new();
        let condition = self.condition(&mut detection);
        detection.insert("condition".into(), condition.into());
        format!("---\n{}\n", json!({"title": id.to_string(), "logsource": {}, "detection": detection}))
    }
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn the_engine_agrees_with_the_reference(rules in prop::collection::vec(rule(), 1..12), events in prop::collection::vec(event(), 1..20)) {
        let set = load(&String::from_iter(rules.iter().enumerate().map(|(id, rule)| rule.document(id))));
        // Every event comes twice, to meet the cache, and the second time with JSON's optional escapes.
        let lines = events.iter().map(|event| format!("{}\n", Value::from(event.clone())));
        let log: String = lines.clone().chain(lines.map(|line| line.replace('/', r"\/").replace('k', r"\u006b"))).collect();
        let (alerts, _) = scan(&set, log);
        let found = BTreeSet::from_iter(alerts.iter().map(|alert| (alert.rule.parse::<usize>().unwrap(), alert.source.as_ref().unwrap().record)));
        for (record, event) in (1..).zip(events.iter().chain(&events)) {
            let mut sample = Sample::default();
            for (field, value) in event {
                value.is_null().then(|| sample.push(field.as_str().into(), None));
                texts(value).into_iter().for_each(|text| sample.push(field.as_str().into(), Some(text.into())));
            }
            for (id, rule) in rules.iter().enumerate() {
                let plain = evaluate(&set.rules[id].condition().unwrap(), &sample);
                let expected = rule.holds(event);
                prop_assert_eq!((found.contains(&(id, record)), plain), (expected, Some(expected)), "{} on {:?}", rule.document(id), event);
            }
        }
    }

    /// The reference is too slow for these, so the plain evaluation, which it vouches for above, stands in.
    #[test]
    fn long_messages_that_share_lines_match_as_they_do_whole(
        rules in prop::collection::vec(rule(), 1..12),
        lines in prop::collection::vec(text(&["n", "\r", "________________________________"], 0..6), 6),
        messages in prop::collection::vec(prop::collection::vec(0..7usize, 2..6), 1..12),
        rules_span_lines: bool,
    ) {
        let documents = String::from_iter(rules.iter().enumerate().map(|(id, rule)| rule.document(id)));
        let set = load(&if rules_span_lines { documents } else { documents.replace(r"\n", "n") });
        let line = |&number: &usize| lines.get(number).cloned().unwrap_or_else(|| "_".repeat(300));
        let messages = Vec::from_iter(messages.iter().map(|message| Vec::from_iter(message.iter().map(line)).join("\n")));
        let log = String::from_iter(messages.iter().map(|text| format!("{}\n", json!({"X": text, "Y": text}))));
        let (alerts, _) = scan(&set, log.repeat(3));
        let found = BTreeSet::from_iter(alerts.iter().map(|alert| (alert.rule.parse::<usize>().unwrap(), alert.source.as_ref().unwrap().record)));
        for (record, text) in (1..).zip(messages.iter().cycle().take(3 * messages.len())) {
            let mut sample = Sample::default();
            ["X", "Y"].into_iter().for_each(|field| sample.set(field, text.as_str()));
            for (id, rule) in set.rules.iter().enumerate() {
                let plain = evaluate(&rule.condition().unwrap(), &sample);
                prop_assert_eq!(Some(found.contains(&(id, record))), plain, "{} on {:?}", rule.text(), text);
            }
        }
    }
}

#[test]
fn a_keyword_is_found_however_json_spells_it() {
    let keywords = ["event::clear", "key", r"c:\temp\x.ps1", "a long phrase"];
    let rule = Rule::Entry { field: "", modifiers: Vec::new(), values: keywords.map(|text| Some(text.into())).into() };
    let set = load(&rule.document(0));
    for keyword in keywords.map(str::to_uppercase) {
        let record = |spell: &dyn Fn(usize, char) -> String| {
            let text = String::from_iter(keyword.char_indices().map(|(at, c)| spell(at, c)));
            format!("{{\"X\": \"\\u003c ::clear {text}\"}}\n")
        };
        let plain = |c: char| c.to_string().replace('\\', r"\\");
        let escaped = |at| record(&|here, c| if here == at { format!("\\u{:04X}", c as u32) } else { plain(c) });
        let broken = |at| record(&|here, c| if here == at { "#".into() } else { plain(c) });
        assert_eq!(scan(&set, String::from_iter((0..=keyword.len()).map(escaped))).0.len(), keyword.len() + 1);
        assert_eq!(scan(&set, String::from_iter((0..keyword.len()).map(broken))).0.len(), 0, "{keyword}");
    }
}
