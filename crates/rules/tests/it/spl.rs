use insta::assert_snapshot;
use proptest::prelude::*;
use squelch_records::Severity;
use squelch_rules::Matcher::{Cidr, Contains, Equals, Regex, StartsWith};
use squelch_rules::yaml::{Style, quote};
use squelch_rules::{Context, Language, Role, Rule, RuleSet};

use crate::queries::*;

const MACROS: &str = "name: edr\ndefinition: index=edr OR index=`spare`\n---\nname: spare\ndefinition: lab\n---\n\
    name: ran\narguments: [name]\ndefinition: (image=$name$ OR original=$name$)\n---\nname: loop\ndefinition: a `loop`\n";
const FILTER: &str = "name: odd_shell_filter\ndefinition: search *\n";
const TSTATS: &str = "| tstats count values(Processes.process) as process from datamodel=Endpoint.Processes \
    where Processes.name=sh OR Processes.name=zsh by Processes.user host | `drop_dm_object_name(Processes)` \
    | rename host as dest | where count > 3 | `odd_shell_filter`";

fn detection(search: &str) -> String {
    format!("name: Odd Shell\nsearch: {}\n", quote(search, Style::SingleQuoted))
}

fn parsed(search: &str) -> Rule {
    rule(&[&detection(search), MACROS])
}

fn read(searches: &[&str]) -> String {
    searches.iter().map(|search| show(&parsed(search).condition().unwrap()) + "\n").collect()
}

#[test]
fn search_terms() {
    assert_snapshot!(read(&[
        "a=1 b=2 OR c=3 AND NOT d=4",
"eventtype=okta eventType=login",
        r#"path = "C:\\Temp\*" say="a \"b\"" url=*id=1* exact=CASE(Ab)"#,
        "user!=root NOT host=* port>=1024 ip=10.1.2.3/8",
        r#"name IN (sh, "b c" z*) mimikatz "*a b*" TERM(x)"#,
        "a=1 ```b=2 | c``` [search x | fields y] earliest=-1h",
    ]), @r#"
    (a=1 and (b=2 or c=3) and not d=4)
    (Source:eventtype=okta and eventType=login)
    (path=C:\Temp\* and say=a "b" and url=*id=1* and exact='Ab')
    ((user=Exists and not user=root) and not host=Exists and port=Number(AtLeast, 1024.0) and ip=Cidr(10.0.0.0/8))
    (name=sh|b c|z* and _=/(?is)(?:\b|_)mimikatz(?:\b|_)/ and _=*a b* and ?⟨TERM(x)⟩)
    (a=1 and ?⟨[search x | fields y]⟩ and Time:?⟨earliest=-1h⟩)
    "#);
}

#[test]
fn where_has_its_own_precedence_case_and_nulls() {
    assert_snapshot!(read(&[
        r#"* | where a="X" and b=2 or like('c.d', "%e_")"#,
        r#"* | where a!=b AND NOT match(c, "\d\\\\") AND isnull(d) AND lower(e) IN ("f")"#,
        r#"* | where len(a)>3 AND cidrmatch("10.0.0.0/8", ip) | regex b!="^x""#,
        r#"* | eval old=relative_time(now(), "-1d") | where seen > old"#,
    ]), @r"
    ((a='X' and b=Number(Equal, 2.0)) or c.d='*e?')
    ((a=Exists and b=Exists and not a=$b) and not (not c=Exists or c=/\d\\/) and not d=Exists and e=f)
    (?⟨len(a)>3⟩ and ip=Cidr(10.0.0.0/8) and not b=/^x/)
    Time:?⟨seen > old⟩
    ");
}

#[test]
fn filters_count_only_while_they_see_raw_fields() {
    assert_snapshot!(read(&[
        TSTATS,
        "a=1 | eval b=lower(b) | rename c as d | search b=2 d=3 e=4",
        "a=1 | stats values(b) as b by c | search b=2 c=3 | sort - c | table c",
        r#"a=1 | rex "(?<b>.)" | lookup list c OUTPUT d | search b=1 c=2 d=3 | dedup c"#,
        "a=1 | append [search b=2] | search c=3",
        "a=\"1 | stats count",
    ]), @r#"
    (Source:?⟨from datamodel=Endpoint.Processes⟩ and (name=sh or name=zsh) and ?⟨count > 3⟩)
    (a=1 and ?⟨b=2⟩ and ?⟨d=3⟩ and e=4)
    (a=1 and ?⟨b=2⟩ and c=3)
    (a=1 and ?⟨b=1⟩ and c=2 and ?⟨d=3⟩ and ?⟨dedup c⟩)
    ((a=1 or ?⟨append [search b=2]⟩) and ?⟨c=3⟩)
    ?⟨a="1 | stats count⟩
    "#);
}

#[test]
fn macros_expand_or_stay_opaque() {
    assert_snapshot!(read(&["`edr` `ran(\"sh\")` x=\"`spare`\"", "`sysmon` NOT `admins` | `tidy`", "`loop`"]), @r"
    ((Source:index=edr or Source:index=lab) and (image=sh or original=sh) and x=`spare`)
    (Source:?⟨`sysmon`⟩ and not ?⟨`admins`⟩ and ?⟨`tidy`⟩)
    ?⟨`loop`⟩
    ");
    let rule = parsed("`edr` a=1 | `odd_shell_filter`");
    assert_eq!(rule.query.as_ref().unwrap().text, "index=edr OR index=lab a=1 | search *");
    let condition = rule.condition().unwrap();
    let spans: Vec<_> = condition.clauses().map(|(clause, _)| &rule.file.text[clause.span.clone()]).collect();
    assert_eq!(spans, ["`edr`", "`edr`", "a=1"]);
}

#[test]
fn source_and_time_checks_can_be_ignored() {
    let condition = parsed("`sysmon` NOT index=test earliest=-1h a=1").condition().unwrap();
    let rest = condition.ignoring(Role::Source).ignoring(Role::Time);
    assert_eq!(rest.canonical(), parsed("a=1").condition().unwrap().canonical());
}

#[test]
fn a_repository_loads_with_its_macros_and_without_its_other_content() {
    let root = tempfile::tempdir().unwrap();
    let more = "id: '7'\ntags: {mitre_attack_id: [T1059.004]}\nrba: {risk_objects: [{score: 20}, {score: 64}]}\n";
    for (path, text) in [
        ("detections/endpoint/odd.yml", &*(detection("`edr`") + more)),
        ("macros/all.yml", MACROS),
        ("stories/shells.yml", "name: Shells\nid: '8'\nnarrative: Shells are run.\n"),
        ("baselines/usual.yml", "name: Usual\nid: '9'\ntype: Baseline\nsearch: a=1\n"),
    ] {
        std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        std::fs::write(root.path().join(path), text).unwrap();
    }
    for path in ["", "detections", "detections/endpoint/odd.yml"] {
        let set = RuleSet::load(&[root.path().join(path)], &Context::default()).unwrap();
        let ([rule], []) = (&set.rules[..], &set.diagnostics[..]) else { panic!("{:?}", set.diagnostics) };
        assert_eq!(rule.query.as_ref().unwrap().text, "index=edr OR index=lab");
        assert_eq!((rule.language, rule.severity), (Language::Spl, Some(Severity::High)));
        assert_eq!(rule.tags, ["attack.t1059.004"]);
        assert_eq!(["7", "odd shell", "ESCU - Odd Shell - Rule"].map(|name| set.find(name)), [[0]; 3]);
    }
}

#[test]
fn the_filter_macro_takes_what_survives_to_it() {
    let rule = rule(&[&detection(TSTATS), FILTER]);
    let with = |field| edit(&rule, &[term(field, Equals, &["x"])], "until May");
    assert_snapshot!(["user", "Processes.user", "dest", "process", "count", "Image"].map(with).join("\n"), @r#"
    name: odd_shell_filter
    definition: search * ``` until May ``` NOT (user="x")

    name: odd_shell_filter
    definition: search * ``` until May ``` NOT (user="x")

    name: odd_shell_filter
    definition: search * ``` until May ``` NOT (dest="x")

    name: Odd Shell
    search: '| tstats count values(Processes.process) as process from datamodel=Endpoint.Processes where Processes.name=sh OR Processes.name=zsh ``` until May ``` NOT (Processes.process="x") by Processes.user host | `drop_dm_object_name(Processes)` | rename host as dest | where count > 3 | `odd_shell_filter`'

    refused: `count` is not known to be a field of single events in this query
    refused: `Image` is not known to be a field of single events in this query
    "#);
    assert_eq!(rule.exclusion_place().unwrap().fields, ["dest", "host", "name", "process", "user"]);
}

#[test]
fn an_exclusion_lands_where_its_fields_exist() {
    let cases = [
        ("a=1 OR b=2 | stats count by user", "other"),
        ("| tstats count from datamodel=Web by Web.src", "src"),
        ("a=1 | rename uid as user | stats count by user", "user"),
        ("a=1 | xmlkv | stats count by task", "task"),
        ("| from datamodel Web.Web | stats count by src", "src"),
        ("a=1 | stats count by user | join user [search b=2]", "b"),
        ("a=1 | stats dc(host) as hosts by user | eval many=hosts*2", "many"),
        ("a=1 | append [search b=2]", "a"),
        ("```known``` | inputlookup hosts", "a"),
        ("| tstats count from datamodel=Web by Web.src where Web.status=500", "src"),
        ("a=1 | streamstats current=f last(user) as user by host", "user"),
        ("a=1 | top 5 user by host", "user"),
        ("a=1 | transaction host maxspan=5m", "user"),
        ("a=1 | transaction host maxspan=5m", "duration"),
    ];
    let edits = cases.map(|(search, field)| edit(&parsed(search), &[term(field, Equals, &["x"])], ""));
    assert_snapshot!(edits.map(|text| text.lines().last().unwrap().to_owned()).join("\n"), @r#"
    search: 'a=1 OR b=2 NOT (other="x") | stats count by user'
    search: '| tstats count from datamodel=Web where NOT (Web.src="x") by Web.src'
    search: 'a=1 | rename uid as user | search NOT (user="x") | stats count by user'
    search: 'a=1 | xmlkv | search NOT (task="x") | stats count by task'
    search: '| from datamodel Web.Web | search NOT (src="x") | stats count by src'
    refused: `b` is not known to be a field of single events in this query
    refused: `many` is not known to be a field of single events in this query
    refused: `append` adds rows from a second search, which an exclusion would miss
    refused: its rows come from `inputlookup`, not from one search of events
    refused: its `tstats` has `where` after `by`
    refused: `user` is not known to be a field of single events in this query
    search: 'a=1 NOT (user="x") | top 5 user by host'
    search: 'a=1 NOT (user="x") | transaction host maxspan=5m'
    refused: `duration` is not known to be a field of single events in this query
    "#);
}

#[test]
fn values_are_escaped_or_refused() {
    let terms = [
        term("path", StartsWith, &[r"C:\It's\", r#"say "hi""#]),
        term("odd name", Contains, &["WS1$"]),
        term("ip", Cidr, &["10.0.0.0/8"]),
        term("ip", Equals, &["10.0.0.0/8"]),
        term("a", Equals, &["*.tmp"]),
        term("a", Equals, &["`id`"]),
        term("a", Equals, &["$user$"]),
        term("a", Equals, &["x\ny"]),
        term("a", Regex, &["x+"]),
    ];
    let edits = terms.map(|term| edit(&parsed("a=1"), &[term], "").lines().last().unwrap().to_owned());
    assert_snapshot!(edits.join("\n"), @r#"
    search: 'a=1 NOT (path IN ("C:\\It''s\\*", "say \"hi\"*"))'
    search: 'a=1 NOT ("odd name"="*WS1$*")'
    search: 'a=1 NOT (ip="10.0.0.0/8")'
    refused: a search would read `10.0.0.0/8` as a range of addresses
    refused: `*.tmp` holds a `*`, which is always a wildcard in a search
    refused: ``id`` holds a backtick, which may be read as a macro or a comment
    refused: `$user$` holds a `$token$`, which Splunk may replace
    refused: `x\ny` holds a control character, which a query cannot
    refused: a search term cannot hold a regular expression
    "#);
}

#[test]
fn every_scalar_style_is_edited_in_place() {
    let edits = styles("a=\"it's\"", "| stats count by user").into_iter().map(|style| {
        edit(&rule(&[&format!("name: Odd Shell\nsearch: {style}")]), &[term("user", Equals, &["o'k"])], "owner: soc")
    });
    assert_snapshot!(edits.collect::<String>().replace("name: Odd Shell\n", ""), @r#"
    search: 'a="it''s" ``` owner: soc ``` NOT (user="o''k") | stats count by user'
    search: 'a="it''s" ``` owner: soc ``` NOT (user="o''k")
        | stats count by user' # a remark
    search: 'a="it''s" ``` owner: soc ``` NOT (user="o''k")

        | stats count by user'
    search: "\x20a=\"it's\" ``` owner: soc ``` NOT (user=\"o'k\")\n\
        \ | stats count by user"
    search: |
        a="it's"
        ``` owner: soc ```
        NOT (user="o'k")
        | stats count by user
    search: |-
        a="it's"
        ``` owner: soc ```
        NOT (user="o'k")
          | stats count by user
    search: >- # a remark
        a="it's" ``` owner: soc ``` NOT (user="o'k")
        | stats count by user
    "#);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_a_place_accepts_parses_back(terms in awkward_terms(), comment in AWKWARD, style in 0..7usize) {
        let text = format!("name: Odd Shell\nsearch: {}", styles("a=\"it's\" OR b=2", "| stats count")[style]);
        let edited = edit(&rule(&[&text]), &terms, &comment);
        prop_assert!(edited.starts_with("refused") || rule(&[&edited]).exclusions().len() == 1);
    }

    #[test]
    fn any_text_loads(search in soup("a¦a=1¦é¦=¦!=¦|¦|¦| tstats¦| where¦| search¦| stats¦| rename¦| eval¦| dedup¦\
        where¦by¦as¦from¦NOT¦OR¦AND¦IN¦()¦(a)¦(¦)¦[a]¦,¦*¦\"¦\"\"¦'¦\\¦\n¦`edr`¦``¦```c```¦| `odd_shell_filter`"),
        filter in soup("search¦where¦NOT a=1¦|¦`edr`¦```c```¦\n¦b")) {
        let filter = format!("name: odd_shell_filter\ndefinition: {}", quote(&filter, Style::SingleQuoted));
        load(&[&detection(&search), MACROS, &filter]).rules.iter().for_each(exercise);
    }
}

#[test]
fn nesting_and_expansion_are_bounded() {
    let doubling = (0..15).map(|n| format!("name: m{n}\ndefinition: '{}'\n---\n", format!("`m{}` ", n + 1).repeat(9)));
    let doubling: String = doubling.collect();
    for search in ["(".repeat(50_000), "a | ".repeat(50_000), "`m0`".into()] {
        let why = rule(&[&detection(&search), &doubling]).exclusion_place().unwrap_err();
        assert!(why.starts_with("the query cannot be read"), "{why}");
    }
    assert_eq!(read(&[&format!("{}a=1", "NOT ".repeat(50_001))]), "not a=1\n");
}
