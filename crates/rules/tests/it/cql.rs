use insta::assert_snapshot;
use proptest::prelude::*;
use squelch_records::Severity;
use squelch_rules::Matcher::{Cidr, Contains, Equals, Regex, StartsWith};
use squelch_rules::{Language, Rule};

use crate::queries::*;

const HEAD: &str = "name: Odd Shell\nsearch:\n  filter: ";

fn file(query: &str) -> String {
    format!("{HEAD}|\n    {}\n", query.trim().replace('\n', "\n    "))
}

fn parsed(query: &str) -> Rule {
    rule(&[&file(query)])
}

fn read(queries: &[&str]) -> String {
    queries.iter().map(|query| show(&parsed(query).condition().unwrap()) + "\n").collect()
}

#[test]
fn filters() {
    assert_snapshot!(read(&[
        "#repo=edr a=1 and b=2 or c=3 | !d=* e!=\"x*\" f>3",
        r"a=/^sh\.exe$/i b=/x|y\/z/d // c=1 | d=2",
        r#"in(a, values=["X", y*], ignoreCase=true) | b =~ !in(values=[1]) | wildcard(field=c, pattern="*Z")"#,
        r#"!cidr(ip, subnet=["10.0.0.0/8", "::1"]) | regex("a+", field=args[0], flags=i) | "free text""#,
        "a=?who | b=/(?!x)/ | test(@timestamp > now() - 5 / 2)",
    ]), @r"
    (Source:#repo='edr' and a='1' and (b='2' or c='3') and not d=Exists and not e='x*' and f=Number(Greater, 3.0))
    (a=sh.exe and b=/(?s)x|y/z/)
    (a=X|y* and not b='1' and c='*Z')
    (not ip=Cidr(10.0.0.0/8)|Cidr(::1/128) and args[0]=/(?i)a+/ and _='*free text*')
    (?⟨a=?who⟩ and ?⟨b=/(?!x)/⟩ and Time:?⟨test(@timestamp > now() - 5 / 2)⟩)
    ");
}

#[test]
fn blocks_and_computed_fields() {
    assert_snapshot!(read(&[
        "case { a=1 | kind := 1; b=2 c=3 } | kind=1",
        "a=1 | case { b=2 | risk := a / 2; * } | c match { 1 => d := 1; /x+/ => d := 2 }",
        "a=/(?<part>x+)/ | lower(b, as=c) | rename(d, as=e) | part=1 b=2 c=3 e=4",
        "groupBy([a], function=[count(as=n), collect([b])]) | n>5 a=1 b=2",
        "a=1 | $enrich() | b=2",
    ]), @r"
    ((a='1' or (b='2' and c='3')) and ?⟨kind=1⟩)
    (a='1' and (c='1' or c=/x+/))
    (a=/(?<part>x+)/ and ?⟨part=1⟩ and b='2' and ?⟨c=3⟩ and ?⟨e=4⟩)
    (?⟨n>5⟩ and a='1' and ?⟨b=2⟩)
    (a='1' and ?⟨$enrich()⟩ and ?⟨b=2⟩)
    ");
}

#[test]
fn metadata() {
    let more = "  lookback: 1h0m\n  trigger_mode: summary\noperation: {schedule: {definition: '@every 5m'}}\n\
        rule_id: r1\nresource_id: odd_shell\nseverity: 90\nstatus: active\ntactic: Defense Evasion\nnotes: Rare.\n\
        mitre_attack: ['Execution (TA0002):Shell (T1059.004)', {tactic_id: TA0002, technique_id: T1033}]\n";
    let set = load(&[&(file("a=1") + more)]);
    let (rule, query) = (&set.rules[0], set.rules[0].query.clone().unwrap());
    assert_eq!((rule.language, rule.severity), (Language::Cql, Some(Severity::Critical)));
    assert_eq!(rule.tags, ["attack.execution", "attack.t1059.004", "attack.t1033", "attack.defense-evasion"]);
    assert_eq!(rule.notes, ["Rare."]);
    assert_eq!(
        [query.schedule, query.lookback, query.trigger_mode].map(Option::unwrap),
        ["@every 5m", "1h0m", "summary"]
    );
    assert_eq!(["r1", "odd_shell", "Odd Shell"].map(|name| set.find(name)), [[0]; 3]);
    assert_eq!(load(&["name: Odd\nsearch: {filtre: a=1}"]).diagnostics[0].fault.hint, "did you mean `filter`?");
}

#[test]
fn an_exclusion_lands_after_its_fields_and_before_the_aggregate() {
    let rule = parsed("a=1\n| b=2 // the usual\n| path := lower(c)\n| groupBy([path], function=count(as=n))\n| n>5");
    let edits = ["user", "path", "n"].map(|field| edit(&rule, &[term(field, Equals, &["x"])], "until May"));
    assert_snapshot!(edits.concat().replace(HEAD, ""), @r"
    |
        a=1
        | b=2 // the usual
        // until May
        | not (user=/^x$/i)
        | path := lower(c)
        | groupBy([path], function=count(as=n))
        | n>5
    |
        a=1
        | b=2 // the usual
        | path := lower(c)
        // until May
        | not (path=/^x$/i)
        | groupBy([path], function=count(as=n))
        | n>5
    refused: `n` is not known to be a field of single events in this query
    ");
}

#[test]
fn an_exclusion_does_not_land_before_a_step_that_overwrites_its_field() {
    let with = |query| edit(&parsed(query), &[term("user", Equals, &["x"])], "");
    assert!(with("user=* | match(file=a.csv, field=id, include=[user])").ends_with("| not (user=/^x$/i)\n"));
    assert!(with("a=1 | groupBy(host, function={user := owner | collect([user])})").starts_with("refused"));
}

#[test]
fn other_queries_leave_no_safe_place() {
    let queries = ["a=1 | $enrich()", "a=1 | join({b=2}, field=c)", "count()", "a=(1"];
    assert_snapshot!(queries.map(|query| parsed(query).exclusion_place().unwrap_err()).join("\n"), @r"
    with the saved search `$enrich` it is unclear which fields exist where
    with `join` it is unclear which fields exist where
    no field is known to exist before the query aggregates or transforms its events
    the query cannot be read: a bracket is never closed
    ");
}

#[test]
fn values_are_escaped_or_refused() {
    let range = term("ip", Cidr, &["10.0.0.0/8"]);
    let exclusions = [
        vec![term("path", StartsWith, &[r"C:\*", "/opt/a.b"]), term("odd name", Equals, &["x"])],
        vec![term("a", Regex, &[r"^/x\/\d+"])],
        vec![range.clone()],
        vec![range, term("a", Contains, &["x"])],
        vec![term("a", Contains, &[""])],
    ];
    let edits = exclusions.map(|terms| edit(&parsed("a=1"), &terms, "").lines().last().unwrap().trim().to_owned());
    assert_snapshot!(edits.join("\n"), @r#"
    | not ((path=/^C:\\\*/i or path=/^\/opt\/a\.b/i) and "odd name"=/^x$/i)
    | not (a=/^\/x\/\d+/i)
    | !cidr(ip, subnet=["10.0.0.0/8"])
    | case { !cidr(ip, subnet=["10.0.0.0/8"]); not (a=/x/i) }
    refused: an empty value would match every event
    "#);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_a_place_accepts_parses_back(terms in awkward_terms(), comment in AWKWARD, style in 0..7usize) {
        let text = format!("{HEAD}{}", styles("a=\"it's\" or b=2 /* c */", "| count()")[style]);
        let edited = edit(&rule(&[&text]), &terms, &format!("{comment}."));
        prop_assert!(edited.starts_with("refused") || rule(&[&edited]).exclusions().len() == 1);
    }

    #[test]
    fn any_text_loads(query in soup("a¦a=1¦é¦=¦!=¦=~¦:=¦=>¦|¦|¦not¦!¦or¦and¦case {a; not b}¦case {}¦match {*=>; =>}¦\
        match¦{¦}¦in¦rename¦eval¦groupBy¦lower¦regex¦()¦(a)¦(,)¦([])¦[a]¦$¦?¦*¦\"\"¦\\¦/¦/a/¦// c\n¦/* c */¦\n")) {
        load(&[&file(&query)]).rules.iter().for_each(exercise);
    }
}
