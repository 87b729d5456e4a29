//! What must hold for any rule, whatever its language and however it is written.

use std::sync::Arc;

use squelch_records::Severity;
use squelch_rules::render::{self, Native, Storage};
use squelch_rules::yaml::{self, Style};
use squelch_rules::{
    Condition, Context, Diagnostic, Exclusion, Language, Matcher, Rule, RuleFile, RuleSet, Span, Term,
};

pub fn assert_within(file: &RuleFile, span: &Span) {
    assert!(file.text.get(span.clone()).is_some(), "{span:?} is no part of {:?}", file.text);
}

pub fn check_diagnostic(diagnostic: &Diagnostic) {
    assert_within(&diagnostic.file, &diagnostic.fault.span);
    assert!(!diagnostic.render(false).contains('\u{1b}'), "a message can drive the terminal");
}

/// Loads `files`, and puts each rule through all that the commands do with one.
pub fn load(files: &[Arc<RuleFile>]) -> RuleSet {
    let set = RuleSet::parse(files, &Context::default());
    set.diagnostics.iter().for_each(check_diagnostic);
    for rule in set.rules.iter().take(3) {
        read(rule);
        edit(rule, &set.context);
    }
    set
}

fn read(rule: &Rule) {
    assert_within(&rule.file, &rule.span);
    assert!(!rule.text().is_empty() && !rule.logic().is_empty());
    if let squelch_rules::Body::Detection(own) = &rule.body {
        for (node, _) in own.nodes() {
            match node {
                Condition::Named(named) => assert_within(&rule.file, &named.span),
                Condition::Clause(clause) => assert_within(&rule.file, &clause.span),
                Condition::Opaque(opaque) => assert_within(&rule.file, &opaque.span),
                _ => {}
            }
        }
        _ = (render::spl(own), render::cql(own), render::dsl(own, &|field| Some(Storage::assumed(field)), None));
    }
    _ = (Native::timeless(rule).map(|native| native.row_limits()), rule.alert_condition());
    _ = Native::narrowed_to(rule, &|part| part.fields().count() % 2 == 1);
}

/// Each edit checks itself by parsing back, so it may refuse. It may not panic.
fn edit(rule: &Rule, context: &Context) {
    for excluded in rule.exclusions().iter().take(3) {
        assert_within(&excluded.file, &excluded.span);
        _ = (rule.without(excluded, context), Native::silenced_by(rule, excluded));
    }
    if let Ok(edited) = rule.excluding(&[exclusion("x")], context) {
        assert_ne!(rule.changes(&edited).count(), 0);
    }
    for list in rule.value_lists().iter().take(2) {
        _ = list.values.first().map(|first| {
            rule.adding(list, &squelch_rules::sigma::ListValue { text: "it's new".into(), ..first.clone() }, context)
        });
    }
    _ = (rule.with_severity(Severity::Low, context), rule.with_threshold(1000, context));
}

/// An exclusion of `value`, which is also its comment.
pub fn exclusion(value: &str) -> Exclusion {
    let matcher = [Matcher::Equals, Matcher::StartsWith, Matcher::Contains][value.len() % 3];
    let terms = vec![Term { field: "a".into(), matcher, values: vec![value.into()] }];
    Exclusion { name: "fuzzed".into(), terms, comment: value.into() }
}

/// An exclusion that the rule has a place for must parse back, and must then be found again.
pub fn assert_takes_exclusion(rule: &Rule, value: &str) {
    let exclusion = exclusion(value);
    if !value.is_empty() && rule.exclusion_place().is_ok_and(|place| place.check(&exclusion.terms).is_ok()) {
        match rule.excluding(&[exclusion], &Context::default()) {
            Ok(edited) => assert!(!edited.exclusions().is_empty(), "it is lost in {}", edited.file.text),
            Err(why) => panic!("{why}: {value:?} in {}", rule.file.text),
        }
    }
}

/// `input` is a value to exclude, a line break and a query. Its length picks the style of YAML.
pub fn query(language: Language, input: &str) {
    const MACROS: &str = "name: edr\ndefinition: index=edr\n---\nname: pair\narguments: [x]\ndefinition: b=$x$\n\
        ---\nname: odd_filter\ndefinition: search *\n";
    let Some((value, text)) = input.split_once('\n') else { return };
    let block = |mark| format!("{mark}\n    {}", text.trim().replace('\n', "\n    "));
    let written = match input.len() % 4 {
        0 => block('|'),
        1 => block('>'),
        2 => yaml::quote(text, Style::SingleQuoted),
        _ => yaml::quote(text, Style::DoubleQuoted),
    };
    let key = if language == Language::Cql { "search:\n  filter" } else { "search" };
    let rule = RuleFile::new("odd.yml", format!("name: Odd\n{key}: {written}\n"));
    let set = load(&[rule, RuleFile::new("macros/all.yml", MACROS)]);
    set.rules.iter().for_each(|rule| assert_takes_exclusion(rule, value));
    if let Ok(allowed) = Native::untrusted(language, text, &set) {
        assert!(Native::untrusted(language, &allowed.text, &set).is_ok(), "what is sent is refused: {}", allowed.text);
    }
}
