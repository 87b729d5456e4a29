//! What the tests of SPL and CQL share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use squelch_rules::{Condition, Context, Exclusion, Matcher, Part, Pattern, Role, Rule, RuleFile, RuleSet, Term, Test};

pub fn load(files: &[&str]) -> RuleSet {
    let files = files.iter().enumerate().map(|(number, text)| RuleFile::new(format!("{number}.yml"), *text));
    RuleSet::parse(&files.collect::<Vec<_>>(), &Context::default())
}

/// The first rule in `files`, all of which must load.
pub fn rule(files: &[&str]) -> Rule {
    let mut set = load(files);
    assert!(set.diagnostics.is_empty(), "{}", set.diagnostics[0].render(false));
    set.rules.remove(0)
}

/// Patterns that mind letter case are in quotes, and opaque text is in `?⟨…⟩`.
pub fn show(condition: &Condition) -> String {
    let joined = |word| format!("({})", condition.children().iter().map(show).collect::<Vec<_>>().join(word));
    let test = |test: &Test| match test {
        Test::Text(pattern) if pattern.is_cased() => format!("'{}'", glob(pattern)),

        Test::Text(pattern) => glob(pattern),
        Test::Regex(regex) => format!("/{}/", regex.source()),
        Test::Field { other, .. } => format!("${other}"),
        other => format!("{other:?}"),
    };
    let role = if condition.role() == Role::Detection { String::new() } else { format!("{:?}:", condition.role()) };
    match condition {
        Condition::All(_) => joined(" and "),
        Condition::Any(_) => joined(" or "),
        Condition::Not(inner) => format!("not {}", show(inner)),
        Condition::Named(named) => named.name.clone(),
        Condition::Opaque(opaque) => format!("{role}?⟨{}⟩", opaque.text),
        Condition::Clause(clause) => {
            let tests: Vec<_> = clause.tests.iter().map(test).collect();
            format!("{role}{}={}", clause.field.as_deref().unwrap_or("_"), tests.join("|"))
        }
    }
}

fn glob(pattern: &Pattern) -> String {
    let parts = pattern.parts().iter().map(|part| match part {
        Part::Text(text) => text.as_str(),
        Part::One => "?",
        Part::Any => "*",
    });
    parts.collect()
}

pub fn term(field: &str, matcher: Matcher, values: &[&str]) -> Term {
    Term { field: field.into(), matcher, values: values.iter().map(|value| value.to_string()).collect() }
}

pub fn exclusion(terms: &[Term], comment: &str) -> Exclusion {
    Exclusion { name: "known".into(), terms: terms.to_vec(), comment: comment.into() }
}

/// The file that changes, or the refusal. Taking the exclusion out again must restore the rule.
pub fn edit(rule: &Rule, terms: &[Term], comment: &str) -> String {
    let context = Context::default();
    let result = rule.excluding(&[exclusion(terms, comment)], &context);
    let foreseen = rule.exclusion_place().and_then(|place| place.check(terms));
    assert_eq!(result.is_ok(), foreseen.is_ok(), "{:?} but {foreseen:?}", result.err());
    let Ok(edited) = result else { return format!("refused: {}", foreseen.unwrap_err()) };
    let [(_, changed)] = rule.changes(&edited).collect::<Vec<_>>()[..] else { panic!("one file should change") };
    let restores = |added: &_| edited.without(added, &context).is_ok_and(|back| back.logic() == rule.logic());
    let added = edited.exclusions().into_iter().rfind(restores).expect(&changed.text);
    assert_eq!(added.comment.is_some(), !comment.trim().is_empty(), "{}", changed.text);
    changed.text.clone()
}

/// `first` and `second`, two lines of a query, in each of YAML's styles under a key indented by two spaces.
pub fn styles(first: &str, second: &str) -> Vec<String> {
    let [single, double] = [("'", "''"), ("\"", "\\\"")].map(|(quote, escaped)| first.replace(quote, escaped));
    vec![
        format!("{first} {second}\n"),
        format!("{first}\n    {second} # a remark\n"),
        format!("'{single}\n\n    {second}'\n"),
        format!("\"\\x20{double}\\n\\\n    \\ {second}\"\n"),
        format!("|\n    {first}\n    {second}\n"),
        format!("|-\r\n    {first}\r\n      {second}\r\n"),
        format!(">- # a remark\n    {first}\n    {second}\n"),
    ]
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Text that is rich in what SPL, CQL and YAML give a meaning.
pub const AWKWARD: &str = r#"([ab/\\"' :#|()\[\]=,.é^?{}-]|[ab*`$\n]|0x01|NOT){0,6}"#;

pub fn awkward_terms() -> impl Strategy<Value = Vec<Term>> {
    let matcher = prop::sample::select(&[Matcher::Equals, Matcher::StartsWith, Matcher::Contains, Matcher::Regex][..]);
    let term = (prop_oneof![3 => "user|path|by|or", 1 => AWKWARD], matcher, prop::collection::vec(AWKWARD, 1..3));
    prop::collection::vec(term.prop_map(|(field, matcher, values)| Term { field, matcher, values }), 1..3)
}

/// Any order of `pieces`, which are separated by `¦`.
pub fn soup(pieces: &'static str) -> impl Strategy<Value = String> {
    let piece = (prop::sample::select(pieces.split('¦').collect::<Vec<_>>()), " ?");
    prop::collection::vec(piece.prop_map(|(piece, gap)| format!("{piece}{gap}")), 1..12).prop_map(|all| all.concat())
}

/// Whatever a query is, its spans lie in its file, and an edit either proves itself or is refused.
pub fn exercise(rule: &Rule) {
    let context = Context::default();
    for (clause, _) in rule.condition().unwrap().clauses() {
        assert!(rule.file.text.get(clause.span.clone()).is_some_and(|text| !text.is_empty()));
    }
    if let Ok(edited) = rule.excluding(&[exclusion(&[term("a", Matcher::Equals, &["z"])], "why")], &context) {
        assert!(!edited.exclusions().is_empty());
    }
    for excluded in rule.exclusions() {
        assert!(rule.without(&excluded, &context).ok().is_none_or(|back| rule.changes(&back).count() == 1));
    }
}
