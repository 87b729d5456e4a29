//! Sigma's messages, and edits that leave the rest of a file alone.

use proptest::prelude::*;
use squelch_rules::sigma::ListValue;
use squelch_rules::{Context, Exclusion, Matcher, Position, RuleFile, RuleSet, Term};

use crate::queries::{AWKWARD, seeded};

const HEAD: &str = "title: A\nlogsource: {product: windows}\n";

fn load(bytes: impl Into<Vec<u8>>) -> RuleSet {
    RuleSet::parse(&[RuleFile::new("a.yml", bytes)], &Context::default())
}

fn excluding(bytes: impl Into<Vec<u8>>, values: &[&str]) -> Vec<u8> {
    let terms = vec![Term {
        field: "Image".into(),
        matcher: Matcher::Equals,
        values: values.iter().map(|value| (*value).to_owned()).collect(),
    }];
    let exclusion = Exclusion { name: "app".into(), terms, comment: String::new() };
    load(bytes).rules[0].excluding(&[exclusion], &Context::default()).unwrap().file.bytes.clone()
}

#[test]
fn a_broken_rule_has_a_code_a_line_and_a_hint_and_spares_the_next() {
    for (body, code, line, hint) in [
        ("detection:\n  s: {A: 1}\n  condition: s and not t", "unknown-selection", 5, "`s`"),
        ("detection:\n  s: {A: 1}\n  condition: (s", "bad-condition", 5, "add `)`"),
        ("detection:\n  s: {A: 1}\n  condition: s | count() > 5", "obsolete", 5, "correlation"),
        ("detection:\n  s:\n    A: 1\n    A: 2\n  condition: s", "duplicate-key", 6, "list"),
        ("detection:\n  s:\n  condition: s", "empty-selection", 4, "indent"),
        ("detection:\n  s: {A|re: '(?<!a)b'}\n  condition: s", "bad-regex", 4, "look-around"),
        ("detection:\n  s: {A|re: '\\w{5000}'}\n  condition: s", "bad-regex", 4, "repeat counts"),
        ("detection:\n  s: {A|cidr: 10.0.0.0/33}\n  condition: s", "bad-value", 4, "10.0.0.0/8"),
        ("detection:\n  s: {A|cidr|contains: a}\n  condition: s", "conflicting-modifiers", 4, "remove"),
        ("detection:\n  s: {A: 1}\n  condtion: s", "missing-key", 5, "`condition`"),
        ("detection:\n  s: {A: 1}\n  condition: s\nlevel: hihg", "unknown-level", 6, "`high`"),
        ("detection:\n  s: a: b", "yaml", 4, "quotes"),
        ("correlation: {type: temporal, rules: [gone], timespan: 1m}", "unknown-rule", 3, "load"),
        ("correlation: {type: temporal, rules: [A], timespan: 1m}", "broken-chain", 1, "detections"),
        ("correlation: {type: event_count, rules: [B], timespan: 1m}", "missing-key", 3, "`condition:`"),
    ] {
        let set = load(format!("{HEAD}{body}\n---\ntitle: B\nlogsource: {{}}\ndetection: {{s: [a], condition: s}}\n"));
        let diagnostic = &set.diagnostics[0];
        assert_eq!((diagnostic.fault.code, diagnostic.line(), set.rules.len()), (code, line, 1), "{body}");
        assert!(
            diagnostic.fault.hint.contains(hint) && diagnostic.render(false).contains("a.yml:"),
            "{}",
            diagnostic.render(false)
        );
    }
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    assert_eq!(load(format!("{HEAD}a0: &a0 [x]\n{}", String::from_iter(levels))).diagnostics[0].fault.code, "yaml");
}

#[test]
fn an_edit_follows_the_rules_own_style() {
    for (before, after) in [
        (
            "  s:\n    A:\n    - \"x\"\n  # Why.\n  condition: s  # Note.\n",
            "  s:\n    A:\n    - \"x\"\n  filter_app:\n    Image:\n    - \"a\"\n    - \"b\"\n  # Why.\n  condition: s and not 1 of filter_*  # Note.\n",
        ),
        (
            "  s: {A: 1}\n  filter_optional_x: {A: 2}\n  condition: s and not 1 of filter_optional_*\n",
            "  s: {A: 1}\n  filter_optional_x: {A: 2}\n  filter_optional_app:\n    Image:\n      - 'a'\n      - 'b'\n  condition: s and not 1 of filter_optional_*\n",
        ),
        (
            "  condition: 's or t'\n  s: {A: 1}\n  t: {A: 2}  # Last.",
            "  condition: '(s or t) and not 1 of filter_*'\n  s: {A: 1}\n  t: {A: 2}  # Last.\n  filter_app:\n    Image:\n      - 'a'\n      - 'b'",
        ),
        (
            "  s: {A: 1}\n  condition: >-\n    all of\n    them\n\n",
            "  s: {A: 1}\n  _filter_app:\n    Image:\n      - 'a'\n      - 'b'\n  condition: >-\n    all of\n    them and not 1 of _filter_*\n\n",
        ),
        (
            "  {s: {A: 1}, condition: [s, not s]}\n",
            "  {s: {A: 1}, 'filter_app': {'Image': ['a', 'b']}, condition: [s and not 1 of filter_*, not s and not 1 of filter_*]}\n",
        ),
    ] {
        for line_break in ["\n", "\r\n"] {
            let [before, after] =
                [before, after].map(|detection| format!("{HEAD}detection:\n{detection}").replace('\n', line_break));
            assert_eq!(String::from_utf8(excluding(before, &["a", "b"])).unwrap(), after);
        }
    }
}

#[test]
fn an_edit_keeps_the_files_encoding_and_its_bad_bytes() {
    let before = format!("{HEAD}# é\ndetection:\n  s: {{A: 1}}\n  condition: s\n");
    let after = String::from_utf8(excluding(before.clone(), &["a"])).unwrap();
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.chars().map(|c| c as u8).collect(),
    ];
    for encode in encodings {
        assert_eq!(excluding(encode(&before), &["a"]), encode(&after));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_excluded_as_exactly_that_text(value in AWKWARD, quote in "['\"]") {
        let edited = load(excluding(format!("{HEAD}detection:\n  s:\n    A: {quote}x{quote}\n  condition: s\n"), &[&value]));
        let condition = edited.rules[0].condition().unwrap();
        let (clause, _) = condition.clauses().find(|(_, negated)| *negated).unwrap();
        let squelch_rules::Test::Text(pattern) = &clause.tests[0] else { panic!("{clause:?}") };
        let expected = (!value.is_empty()).then_some(squelch_rules::Part::Text(value));
        prop_assert_eq!(pattern.parts(), expected.as_slice());
    }
}

/// The detection with `text` added to its first list.
fn adding(detection: &str, text: &str, position: Position) -> Result<String, String> {
    let rule = &load(format!("{HEAD}detection:\n{detection}")).rules[0];
    let list = rule.value_lists().into_iter().next().ok_or("no list")?;
    let edited = rule.adding(&list, &ListValue { text: text.into(), position }, &Context::default())?;
    Ok(edited.file.text.split_once("detection:\n").unwrap().1.to_owned())
}

#[test]
fn a_value_joins_a_list_in_the_style_of_the_list() {
    for (before, text, position, after) in [
        (
            "  s:\n    A|endswith:\n      - 'a' # why\n",
            "b",
            Position::End,
            "  s:\n    A|endswith:\n      - 'a' # why\n      - 'b'\n",
        ),
        ("  s:\r\n    A:\r\n    - \"a\"\r\n", "b", Position::Whole, "  s:\r\n    A:\r\n    - \"a\"\r\n    - \"b\"\r\n"),
        ("  s:\n    A: [1, 2]\n", "3", Position::Whole, "  s:\n    A: [1, 2, 3]\n"),
        ("  s:\n    - A: a # why\n", "b", Position::Whole, "  s:\n    - A:\n          - a # why\n          - 'b'\n"),
        ("  s: {A: a, B: b}\n", "c", Position::Whole, "  s: {A: [a, 'c'], B: b}\n"),
        ("  s:\n    A: ['*a*']\n", r"\b\", Position::Anywhere, "  s:\n    A: ['*a*', '*\\b\\\\*']\n"),
        ("  s:\n    - word\n", "other", Position::Anywhere, "  s:\n    - word\n    - 'other'\n"),
    ] {
        let [before, after] = [before, after].map(|selection| format!("{selection}  condition: s\n"));
        assert_eq!(adding(&before, text, position), Ok(after));
    }
}

#[test]
fn only_a_list_of_plain_alternatives_takes_a_value() {
    for detection in [
        "  s: {A|contains|all: [a, b]}\n  condition: s",
        "  s: {A|re: [a, b]}\n  condition: s",
        "  s: {A|base64: [a, b]}\n  condition: s",
        "  s: {A|neq: [a, b]}\n  condition: s",
        "  s: {A: [a, b]}\n  condition: not s",
        "  s: {A: [a, b]}\n  condition: s or not s",
    ] {
        assert_eq!(adding(detection, "c", Position::Whole), Err("no list".into()), "{detection}");
    }
    // The same list also serves a filter, which would grow with it.
    let shared = "  s: {A: &both [a, b]}\n  f: {B: *both}\n  condition: s and not f";
    assert!(adding(shared, "c", Position::Whole).is_err());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_can_join_a_list(text in AWKWARD, quote in "['\"]", position in 0..4usize) {
        let position = [Position::Whole, Position::Start, Position::End, Position::Anywhere][position];
        let detection = format!("  s:\n    A:\n      - {quote}x{quote}\n  condition: s\n");
        let edited = adding(&detection, &format!("y{text}"), position).unwrap();
        let added = load(format!("{HEAD}detection:\n{edited}")).rules[0].value_lists()[0].values[1].clone();
        prop_assert_eq!(added, ListValue { text: format!("y{text}"), position });
    }
}

#[test]
fn a_yaml_fault_points_at_a_whole_character_of_the_text() {
    for text in ["a: {b: c}é: 1\n", "a: 'b'é", "a: [b", "é: 'a"] {
        let fault = squelch_rules::yaml::parse(text, &(0..text.len())).unwrap_err();
        assert!(text.get(fault.span).is_some(), "{text}");
    }
}
