//! Conditions as queries, under pySigma pipelines.

use insta::assert_snapshot;
use proptest::prelude::*;
use squelch_rules::render::{self, Native, Pipelines, Storage};
use squelch_rules::{Clause, Condition, Part, Pattern, Position, Role, Rule, RuleFile, Test};

use crate::queries::{rule, show};

fn sigma(detection: &str) -> Rule {
    rule(&[&format!(
        "title: t\nlogsource: {{product: windows, category: process_creation}}\ndetection: {{{detection}}}"
    )])
}

fn spl(search: &str) -> Rule {
    rule(&[&format!("name: t\nsearch: {}", serde_json::json!(search))])
}

fn cql(filter: &str) -> Rule {
    rule(&[&format!("name: t\nsearch: {{filter: {}}}", serde_json::json!(filter))])
}

/// The detection in SPL, CQL and the query DSL.
fn check(detection: &str) -> String {
    let condition = sigma(detection).condition().unwrap();
    let dsl = render::dsl(&condition, &|field| Some(Storage::assumed(field)), None).map(|query| query.to_string());
    [render::spl(&condition), render::cql(&condition), dsl]
        .map(|query| query.unwrap_or_else(|why| format!("error: {why}")))
        .join("\n")
}

#[test]
fn groups_keep_their_meaning_under_each_precedence() {
    assert_snapshot!(check(r"a: {A|endswith: '\x.exe', B: 1}, b: {C: [u, v]}, c: {D: null}, condition: a or b and not c"), @r#"
    search ((A="*\\x.exe" AND B="1") OR (C IN ("u", "v") AND NOT ((NOT D=*))))
    ((A=/\\x\.exe$/i and B="1") or ((C=/^u$/i or C=/^v$/i) and not (D!=*)))
    {"bool":{"should":[{"bool":{"filter":[{"wildcard":{"A":{"value":"*\\\\x.exe","case_insensitive":true}}},{"term":{"B":{"value":"1"}}}]}},{"bool":{"filter":[{"bool":{"should":[{"term":{"C":{"value":"u","case_insensitive":true}}},{"term":{"C":{"value":"v","case_insensitive":true}}}],"minimum_should_match":1}},{"bool":{"must_not":{"bool":{"must_not":{"exists":{"field":"D"}}}}}}]}}],"minimum_should_match":1}}
    "#);
}

#[test]
fn what_a_plain_filter_cannot_say_gets_a_step() {
    assert_snapshot!(check(r"a: {A: 'a\*b?', N|gt: 5}, b: {Ip|cidr: 10.0.0.0/8}, c: {R|re|i: '^a/\d'}, condition: a and not (b or c)"), @r#"
    search * | where isnotnull(mvfind('A', "(?i)^a\\*b[\\s\\S]\\z")) AND if(tonumber('N')>5, 1, 0)=1 AND NOT ((if(cidrmatch("10.0.0.0/8", 'Ip'), 1, 0)=1 OR isnotnull(mvfind('R', "(?i)^a/\\d"))))
    A=/^a\*b[\s\S]$/i and N>5
    | case { cidr(Ip, subnet=["10.0.0.0/8"]) | _squelch0 := "1"; _squelch0 := "0" }
    | not ((_squelch0="1" or R=/^a\/\d/i))
    {"bool":{"filter":[{"regexp":{"A":{"value":"a\\*b.","case_insensitive":true,"max_determinized_states":200000}}},{"range":{"N":{"gt":5.0}}},{"bool":{"must_not":{"bool":{"should":[{"term":{"Ip":"10.0.0.0/8"}},{"regexp":{"R":{"value":"()[Aa]\\/[0-9].*","max_determinized_states":200000}}}],"minimum_should_match":1}}}}]}}
    "#);
}

#[test]
fn what_a_language_lacks_is_an_error() {
    assert_snapshot!(check("a: {T|hour: 3}, condition: a"), @r"
    error: Splunk reads times in the user's zone, not as the event wrote them
    error: LogScale reads times in the query's zone, not as the event wrote them
    error: the index keeps times in UTC, not as the event wrote them
    ");
    assert_snapshot!(check(r"a: {A|re: 'x\b'}, b: {A|fieldref|contains: B}, condition: a and b"), @r#"
    search * | where isnotnull(mvfind('A', "x\\b")) AND if(mvcount(split(lower('A'), lower('B')))>1, 1, 0)=1
    error: CQL compares only whole fields with plain names, unlike `A|fieldref|contains: 'B'`
    error: Lucene has no word boundaries, inner anchors or \p classes, as in "x\\b"
    "#);
    assert_snapshot!(check("a: [word], condition: a"), @r#"
    search "*word*"
    @rawstring=/word/i
    error: a keyword search needs a field with a copy of every value; name it in `all_values_field`
    "#);
}

proptest! {
    /// Read back, the query is one clause on one field, whatever the value holds.
    #[test]
    fn a_value_stays_a_value(value in r#"[a-c"'`\\/|*$()\[\] =\n]{1,12}"#) {
        let test = Test::Text(Pattern::new([Part::Text(value.clone())], Position::Whole, false));
        let condition = Condition::on_field("f", vec![test]);
        let only_clause = |rule: &Rule| -> Option<std::sync::Arc<Clause>> {
            if let Condition::Clause(clause) = rule.condition()?.simplified() { Some(clause) } else { None }
        };
        let accepts = |clause: &Clause, text: &str| match &clause.tests[..] {
            [Test::Text(pattern)] => pattern.matches(text, text),
            [Test::Regex(regex)] => regex.is_match(text),
            _ => false,
        };
        let (in_spl, in_cql) = (render::spl(&condition).unwrap(), render::cql(&condition).unwrap());
        prop_assert_eq!(render::check_spl_reads_only(&in_spl), Ok(false));
        // The parser knows `match`, which is `mvfind` for one value.
        let in_spl = in_spl.strip_prefix("search * | where isnotnull(mvfind").map_or(in_spl.clone(), |call| {
            format!("search * | where match{}", &call[..call.len() - 1])
        });
        for (text, rule) in [(&in_spl, spl(&in_spl)), (&in_cql, cql(&in_cql))] {
            let clause = only_clause(&rule);
            prop_assert!(clause.is_some_and(|clause| accepts(&clause, &value) && !accepts(&clause, &format!("{value}z"))), "{}", text);
        }
    }
}

const PIPELINE: &str = "
priority: 10
vars: {admins: [root, ann], other: x}
transformations:
  - {type: value_placeholders, include: [admins]}
  - {type: wildcard_placeholders, include: [hosts]}
  - id: sysmon
    type: add_condition
    template: true
    conditions: {EventID: 1, source: $product}
    rule_conditions: [{type: logsource, category: process_creation}]
  - {type: add_condition, conditions: {EventID: 3}, rule_conditions: [{type: logsource, category: network_connection}]}
  - {type: drop_detection_item, field_name_conditions: [{type: include_fields, fields: [Dropped]}]}
  - {type: field_name_mapping, mapping: {EventID: event.code, Image: [exe, path]}}
  - {type: set_state, key: index, val: win-*, rule_conditions: [{type: processing_item_applied, processing_item_id: sysmon}]}
  - {type: detection_item_failure, message: no hashes here, field_name_conditions: [{type: include_fields, fields: [Hashes]}]}
  - {type: replace_string, regex: a, replacement: b, field_name_conditions: [{type: include_fields, fields: ['Repl.*'], mode: re}]}
";
const LATER: &str = r"
priority: 20
transformations:
  - {type: field_name_prefix, prefix: data., field_name_conditions: [{type: exclude_fields, fields: [exe, path, event.code, source]}]}
";

fn pipelines() -> Pipelines {
    Pipelines::parse(&[RuleFile::new("later.yml", LATER), RuleFile::new("first.yml", PIPELINE)]).unwrap()
}

#[test]
fn pipelines_place_a_source_and_rename_its_fields_in_order_of_priority() {
    let apply = |detection| {
        let rule = sigma(detection);
        pipelines().apply(&rule.logsource, &rule.condition().unwrap())
    };
    let placed = apply("a: {Image: x, User: u}, b: {Dropped: y}, condition: a and not b").unwrap();
    assert_snapshot!(show(&placed.condition), @"(event.code=1 and source=windows and (exe=x or path=x) and data.User=u)");
    assert_eq!((placed.indices, placed.is_located), (vec!["win-*".to_owned()], true));
    assert_snapshot!(apply("a: {Hashes: x}, condition: a").unwrap_err(), @"a pipeline refuses the rule: no hashes here");
    assert_snapshot!(apply("a: {Replaced: x}, condition: a").unwrap_err(), @"a pipeline uses `replace_string` on this rule, which is not supported");
    assert_eq!(pipelines().logsources().len(), 2);
}

#[test]
fn pipelines_fill_placeholders_that_the_settings_do_not() {
    let mut placeholders = [("hosts".to_owned(), vec!["dc1".to_owned()])].into();
    pipelines().add_placeholders(&mut placeholders);
    assert_snapshot!(format!("{placeholders:?}"), @r#"{"hosts": ["dc1"], "admins": ["root", "ann"]}"#);
}

#[test]
fn checks_against_the_time_of_the_run_are_taken_out() {
    let timeless = |rule: Rule| {
        Native::timeless(&rule).filter(|native| !native.is_tied_to_now).map_or("tied".into(), |native| native.text)
    };
    assert_snapshot!(timeless(spl("index=a earliest=-1h x=1 | stats min(_time) as first by u | where first > now() - 60 AND u!=\"x\"")), @r#"search index=a x=1 | stats min(_time) as first by u | where 1=1 AND u!="x""#);
    assert_snapshot!(timeless(cql("a=b | age := now() - @timestamp | age < 5 | c=d")), @"a=b | age := now() - @timestamp | * | c=d");
    assert_snapshot!(timeless(spl("x=1 | where (a=1 AND t > now()) OR b=2")), @"tied");
    assert_snapshot!(timeless(spl("x=1 | eval new=if(t > now() - 60, 1, 0), u=lower(u) | where new=1 AND u=1")), @"search x=1 | eval new=if(t > now() - 60, 1, 0), u=lower(u) | where 1=1 AND u=1");
    assert_snapshot!(timeless(spl("```why``` | tstats count")), @"| tstats count");
    for rule in [
        spl("x=1 | eval new=if(a=1 OR t > now(), 1, 0) | rename new as odd | search odd=1"),
        spl("x=1 | stats count(eval(t > now() - 60)) as recent | where recent > 1"),
        spl("x=1 [search y=1 | where t > now() - 60 | fields u]"),
        cql("a=b | case { test(t > now()) | new := 1; * } | new=1"),
    ] {
        assert_eq!(timeless(rule), "tied");
    }
}

#[test]
fn an_exclusion_is_turned_round_to_count_what_it_silences() {
    let silenced = |rule: Rule| Native::silenced_by(&rule, &rule.exclusions()[0]).map(|native| native.text);
    let text = silenced(spl("a=1 earliest=-1h NOT (u=x) | stats count by u"));
    assert_eq!(text.unwrap(), "search a=1  (u=x) | stats count by u");
    assert_eq!(silenced(cql("a=1 | !in(u, values=[x])")).unwrap(), "a=1 | in(u, values=[x])");
    assert_eq!(silenced(cql("a=1 | u!=x")), None);
}

#[test]
fn a_step_without_a_number_has_its_default_limit() {
    let limits = [spl("a=1 | top u"), spl("a=1 | head"), cql("a=1 | top(u)")];
    assert_eq!(limits.map(|rule| Native::of(&rule).unwrap().row_limits()), [[10]; 3]);
}

#[test]
fn a_native_control_keeps_the_clauses_that_choose_data() {
    let narrowed = |rule: Rule| {
        let native = Native::narrowed_to(&rule, &|leaf| leaf.role() == Role::Source);
        native.map_or_else(|why| why.0, |native| native.unwrap().text)
    };
    assert_snapshot!(narrowed(spl("index=a (source=b OR source=c) user=x | search source=d")), @"search index=a (source=b OR source=c)");
    assert_snapshot!(narrowed(spl("| tstats summariesonly=true count min(_time) from datamodel=Web where index=w Web.status=500 by Web.src")), @"| tstats summariesonly=true count from datamodel=Web where index=w");
    assert_snapshot!(narrowed(cql("#repo=edr FileName=x | groupBy(aid)")), @"#repo=edr");
    assert_snapshot!(narrowed(cql("FileName=x")), @"no clause of the rule says where its data is; supply a control");
}
