//! Files that are read whole.

use super::{GIGABYTE, MEMORY, assert_refused, capped, ended, run};
use crate::support::{examples, rule};

/// Stands for nine to the power of twelve values.
fn alias_bomb() -> String {
    let level = |nth: usize| format!("a{nth}: &a{nth} [{}]\n", vec![format!("*a{}", nth - 1); 9].join(", "));
    format!("a0: &a0 x\n{}", String::from_iter((1..=12).map(level)))
}

#[test]
fn yaml_that_explodes_or_nests_is_refused_wherever_it_is_read() {
    let folder = examples();
    for (text, cause) in [(alias_bomb(), "aliases expand past 8 MB"), ("- ".repeat(100_000), "nests more than 64 deep")]
    {
        folder.write("bad.yml", text);
        for command in ["lint bad.yml", "render --rules rules --to splunk --pipeline bad.yml", "lab check bad.yml"] {
            assert_refused(&run(&folder, command), cause);
        }
    }
}

#[test]
fn a_gigabyte_file_is_refused_wherever_it_is_read() {
    let folder = examples();
    for name in ["huge.yml", "huge.toml", "rules/lsass_memory_read.cases.ndjson"] {
        std::fs::File::create(folder.path().join(name)).and_then(|file| file.set_len(GIGABYTE as u64)).unwrap();
    }
    for command in
        ["lint huge.yml", "lint rules --config huge.toml", "render -r rules --to splunk -p huge.yml", "test rules"]
    {
        assert_refused(&run(&folder, command), "larger than the limit of 16 MB");
    }
    assert_refused(&run(&folder, "lab check huge.yml"), "over 1 MiB");
}

#[test]
fn settings_knowledge_and_cases_may_not_nest_or_explode() {
    let folder = examples();
    for (settings, cause) in [
        (format!("a = {}", "[".repeat(100_000)), "recursion depth"),
        (format!("[knowledge]\n{}a = 1", "a.".repeat(100_000)), "recursion depth"),
        ("[knowledge]\nservice_accounts = ['((a{1000}){1000}){1000}']".into(), "size limit"),
    ] {
        folder.write("bad.toml", settings);
        assert_refused(&run(&folder, "lint rules --config bad.toml"), cause);
    }
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    folder.write("rules/lsass_memory_read.cases.ndjson", format!(r#"{{"expect":"must_fire","event":{{"a":{deep}}}}}"#));
    assert_refused(&run(&folder, "test rules"), "nests more than 128 deep");
}

#[test]
fn a_rule_that_would_grow_too_large_costs_only_its_file() {
    let sigma = |field: &str, condition: &str| {
        rule("a", "process_creation", &[&format!("s: {{{field}}}"), &format!("condition: {condition}")])
    };
    let (brackets, grown) = ("(".repeat(20_000), "more than 256 MB once parsed");
    let just_under = format!("---\nv: &v [{}]\nw: [{}]\n", "x, ".repeat(1000), "*v, ".repeat(100));
    let chain = String::from_iter((1..=8).map(|nth| {
        let rules = format!("r{}, ", nth - 1).repeat(30);
        format!("---\ntitle: c\nname: r{nth}\ncorrelation: {{type: temporal, rules: [{rules}], timespan: 1h}}\n")
    }));
    let folder = examples();
    folder.write("squelch.toml", "placeholders.p = ['a', 'b', 'c']");
    folder.write("log.ndjson", "{}");
    for (text, cause) in [
        (sigma("a: b", &brackets), "nests more than 64 deep"),
        (sigma("a: b", &"not ".repeat(1000)), "nests more than 64 deep"),
        (sigma("a|re: '((a{1000}){1000}){1000}'", "s"), "too large once compiled"),
        (sigma(&format!("a|re: '{}'", r"\w".repeat(100_000)), "s"), "too large once compiled"),
        (sigma(&format!("a|re: '{brackets}{}'", ")".repeat(20_000)), "s"), "nested parentheses"),
        (sigma(&format!("a|expand: '{}'", "%p%".repeat(40)), "s"), "more than 100,000 values"),
        (sigma(&format!("a|{}contains: b", "base64|".repeat(100)), "s"), "does not go with"),
        (sigma(&format!("a|windash|contains: ' -a -b -c{}'", "x".repeat(1 << 20)), "s"), grown),
        (just_under.repeat(100), grown),
        (format!("name: r0\n{}{chain}", sigma("a: b", "s")), "more than 10,000 rules"),
        (format!("name: a\ntype: TTP\nsearch: '{brackets}'"), "only a SIEM can evaluate"),
        (format!("name: a\nsearch: {{filter: '{brackets}'}}"), "only a SIEM can evaluate"),
    ] {
        folder.write("rules/bad.yml", text);
        let scan = ended(capped(&folder, "scan --rules rules log.ndjson", 2 * MEMORY).output().unwrap());
        assert_refused(&scan, cause);
        assert_eq!(scan.code, 1, "{cause}");
    }
}
