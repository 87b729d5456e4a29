//! The ignored tests run on the real server that `scripts/test-services` starts. The others script its failures.

use reqwest::{Method, blocking::Client};
use serde_json::{Value, json};
use squelch_connect::siem::Siem;
use squelch_engine::source::{EventSource, Files, Incomplete, Trial, backtest};

use crate::fixtures::{PIPELINE, TOKEN, connect, days, ok, rule, sigma, whoami};
use crate::server::{Server, reply};

/// Writes to the test's own server, which the client under test cannot.
pub struct Live {
    url: String,
    http: Client,
}

impl Live {
    pub fn new() -> Live {
        let url = std::env::var("SQUELCH_TEST_OPENSEARCH_URL").expect("scripts/test-services sets this");
        assert!(url.starts_with("http://127.0.0.1:"));
        Live { url, http: Client::builder().no_proxy().timeout(None).build().unwrap() }
    }

    /// Every value whole, whatever its length, and again in `all_values`.
    pub fn exact_mappings() -> Value {
        let keyword = json!({"type": "keyword", "copy_to": "all_values"});
        let with = |name: &str, kind: &str| json!({"type": "keyword", "copy_to": "all_values", "fields": {name: {"type": kind, "ignore_malformed": true}}});
        let scalars = ["string", "long", "double", "boolean"]
            .map(|kind| json!({kind: {"match_mapping_type": kind, "mapping": keyword}}));
        let named = [
            json!({"ip": {"match": "(?i).*Ip|IpAddress", "match_pattern": "regex", "mapping": with("ip", "ip")}}),
            json!({"port": {"match": "*Port", "mapping": with("number", "long")}}),
        ];
        let long = json!({"type": "keyword", "doc_values": false});
        let properties = json!({"@timestamp": {"type": "date"}, "all_values": long});
        json!({"date_detection": false, "dynamic_templates": ([&named[..], &scalars].concat()), "properties": properties})
    }

    fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Value {
        let request =
            self.http.request(method, format!("{}/{path}", self.url)).header("content-type", "application/json");
        request.body(body).send().unwrap().json().unwrap()
    }

    pub fn create(&self, index: &str, mappings: &Value) {
        self.send(Method::DELETE, index, Vec::new());
        let settings = json!({"number_of_replicas": 0, "refresh_interval": -1, "translog.durability": "async", "mapping.total_fields.limit": 5000});
        let reply =
            self.send(Method::PUT, index, json!({"settings": settings, "mappings": mappings}).to_string().into());
        assert_eq!(reply["acknowledged"], true, "{reply}");
    }

    pub fn bulk(&self, index: &str, lines: Vec<u8>) {
        let reply = self.send(Method::POST, &format!("{index}/_bulk?filter_path=errors,error,items.*.error"), lines);
        assert_eq!(reply["errors"], false, "{}", squelch_records::shorten(&reply.to_string(), 500));
    }

    pub fn refresh(&self, indices: &str) {
        self.send(Method::POST, &format!("{indices}/_refresh"), Vec::new());
    }

    pub fn connect(&self, mut settings: Value) -> Box<dyn Siem> {
        (settings["kind"], settings["url"]) = ("opensearch".into(), self.url.clone().into());
        connect(settings, None)
    }

    /// The same events in a new index and in a file.
    fn both(index: &str, mappings: &Value, events: &[Value]) -> (Box<dyn Siem>, Files, tempfile::NamedTempFile) {
        let (live, file) = (Live::new(), tempfile::NamedTempFile::with_suffix(".ndjson").unwrap());
        live.create(index, mappings);
        live.bulk(index, String::from_iter(events.iter().map(|event| format!("{{\"index\":{{}}}}\n{event}\n"))).into());
        live.refresh(index);
        std::fs::write(&file, String::from_iter(events.iter().map(|event| format!("{event}\n")))).unwrap();
        let files = Files::new(vec![file.path().into()], Default::default(), false);
        (live.connect(json!({"index": index, "all_values_field": "all_values"})), files, file)
    }
}

/// A process event, `hours` before the end of the tests' windows.
fn process(hours: i64, mut fields: Value) -> Value {
    fields["@timestamp"] = json!(days(1).end - jiff::SignedDuration::from_hours(hours));
    if fields["Channel"].is_null() {
        (fields["Channel"], fields["EventID"]) = ("Microsoft-Windows-Sysmon/Operational".into(), 1.into());
    }
    fields
}

#[test]
#[ignore = "needs scripts/test-services"]
fn opensearch_gives_every_kind_of_test_the_meaning_it_has_on_files() {
    let events = [
        json!({"Image": r"C:\Tools\WHOAMI.exe", "ParentImage": r"c:\tools\whoami.exe", "CommandLine": "a*b?c\\", "User": r"LAB\ann"}),
        json!({"Image": r"C:\Ärger\É.exe", "CommandLine": "first\nsecond /s", "DestinationIp": "10.1.2.3", "DestinationPort": 9}),
        json!({"Image": "x\" OR *:* \"", "CommandLine": "aXbYc\\", "DestinationIp": "fe80::1", "DestinationPort": "443"}),
        json!({"Image": ["one.exe", "two.exe"], "CommandLine": "", "GrantedAccess": "0x00001038", "DestinationIp": "-"}),
        json!({"Image": "\u{212a}.exe", "CommandLine": "<1-9> @ ~a & #", "Note": "ran MimiKatz"}),
        json!({"Channel": "security", "EventID": 4688, "NewProcessName": r"C:\whoami.exe", "SubjectDomainName": "LAB", "SubjectUserName": "ann", "TargetDomainName": "-", "TargetUserName": "-", "MandatoryLabel": "S-1-16-12288"}),
        json!({"Channel": "Security", "EventID": 4624, "Image": r"C:\whoami.exe"}),
    ];
    let (siem, files, _file) =
        Live::both("meanings", &Live::exact_mappings(), &events.map(|fields| process(1, fields)));
    for (selection, expected) in [
        (r"{Image|endswith: '\whoami.exe'}", 2),
        (r"{Image|endswith|cased: '\whoami.exe'}", 1),
        (r"{Image: 'c:\äRGER\é.EXE'}", 1),
        ("{Image: k.exe}", 0),
        (r#"{Image: 'x" OR \*:\* "'}"#, 1),
        (r"{CommandLine: 'a\*b\?c\\'}", 1),
        (r"{CommandLine: 'a*b?c\\'}", 2),
        ("{CommandLine: 'first*second*'}", 1),
        ("{CommandLine|contains|windash: ' -s'}", 1),
        ("{CommandLine|contains: ['<1-9> @ ~a & #', SECOND, q1, q2, q3, q4, q5, q6, q7]}", 2),
        ("{CommandLine: ''}", 1),
        ("{CommandLine: null}", 1),
        ("{Absent: null}", 6),
        ("{Note|exists: true}", 1),
        ("{Image: two.exe}", 1),
        (r"{CommandLine|re: '^a\w+c|/s$'}", 2),
        ("{CommandLine|re: first.second}", 0),
        ("{CommandLine|re|s|i: FIRST.second}", 1),
        ("{CommandLine|re|m: '^second'}", 1),
        ("{DestinationIp|cidr: [10.0.0.0/8, 'fe80::/10']}", 2),
        ("{DestinationPort|gt: 10}", 1),
        ("{GrantedAccess: '0x1038'}", 1),
        ("{Image|fieldref: ParentImage}", 1),
        (r"{User|contains: 'b\a'}", 2),
        ("{IntegrityLevel: high}", 1),
        ("[mimikatz]", 1),
    ] {
        let search = sigma(selection);
        assert_eq!(
            (siem.count(&search, None), files.count(&search, None)),
            (Ok(expected), Ok(expected)),
            "{selection}"
        );
    }
}

#[test]
#[ignore = "needs scripts/test-services"]
fn opensearch_answers_by_day_by_value_and_by_page() {
    let event = |n: i64| {
        process(n % 96, json!({"Image": "whoami.exe", "User": if n % 3 == 0 { "ann" } else { "svc" }, "n": n}))
    };
    let (siem, files, _file) = Live::both("volumes", &Live::exact_mappings(), &Vec::from_iter((0..1440).map(event)));
    for source in [&*siem as &dyn EventSource, &files] {
        assert_eq!(source.count(&whoami(), Some(days(1))), Ok(360));
        assert_eq!(source.count_by_day(&whoami(), days(5)), Ok(vec![0, 345, 360, 360, 360]));
        assert_eq!(source.top_values(&whoami(), "User", None, 5), Ok(vec![("svc".into(), 960), ("ann".into(), 480)]));
        let sample = source.sample(&whoami(), None, 1200).unwrap();
        assert_eq!(std::collections::HashSet::<_>::from_iter(sample.iter().map(|event| event.get())).len(), 1200);
        let profile = source.fields(&[whoami()], None).remove(0).unwrap();
        assert_eq!((profile.events, profile.fill_rate("User")), (1440, 1.0));
    }
    let text =
        "title: t\nlogsource: {product: windows}\ndetection: {s: {Image: whoami.exe}, f: {User: svc}, condition: s";
    let found = backtest(&*siem, &rule(&format!("{text}}}")), &rule(&format!("{text} and not f}}")), days(1).end);
    assert_eq!((found.window, found.totals(), found.trial), (days(30), Ok((1425, 465)), Trial::Ran(0)));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn opensearch_with_default_mappings_admits_what_it_cannot_see() {
    let events = [
        json!({"Image": "a.exe", "CommandLine": "x".repeat(300) + " -enc"}),
        json!({"Image": "b.exe", "CommandLine": "-enc", "Ip": "10.0.0.1"}),
    ];
    let (siem, ..) = Live::both("defaults", &json!({}), &events.map(|fields| process(1, fields)));
    let count = |selection| siem.count(&sigma(selection), Some(days(1)));
    assert_eq!(count("{Image: B.EXE, CommandLine|contains: -enc}"), Ok(1));
    assert!(
        matches!(count("{CommandLine|contains: -enc}"), Err(Incomplete::Partial(why)) if why.contains("ignore_above"))
    );
    for selection in ["{Ip|cidr: 10.0.0.0/8}", "[keyword]", "{EventID|startswith: 4}"] {
        assert!(matches!(count(selection), Err(Incomplete::Inexpressible(_))), "{selection}");
    }
    assert!(matches!(count("{Image|re: 'a.{40}b.{40}c'}"), Err(Incomplete::Rejected(_))));
    for settings in [json!({"index": "absent-*"}), json!({"index": "defaults", "time_field": "absent"})] {
        assert!(matches!(
            Live::new().connect(settings).count(&whoami(), Some(days(1))),
            Err(Incomplete::Unavailable(_))
        ));
    }
}

#[test]
#[ignore = "needs scripts/test-services"]
fn opensearch_admits_what_a_plain_keyword_left_out() {
    let limited = json!({"type": "keyword", "ignore_above": 20});
    let mappings = json!({"properties": {"CommandLine": limited, "a": {"properties": {"b": limited}}}});
    let long = "x".repeat(30) + " -enc";
    let events = [
        json!({"Image": "nested.exe", "a": [{"b": long}]}),
        json!({"Image": "dotted.exe", "a.b": long}),
        json!({"Image": "long.exe", "CommandLine": long}),
        json!({"Image": "short.exe", "CommandLine": "-enc", "a": {"b": "-enc"}}),
        json!({"Image": "short.exe", "CommandLine": null}),
    ];
    let (siem, ..) = Live::both("limited", &mappings, &events.map(|fields| process(1, fields)));
    let count = |selection: &str| siem.count(&sigma(selection), Some(days(1)));
    assert_eq!(count("{Image: short.exe, CommandLine|contains: -enc, a.b|contains: -enc}"), Ok(1));
    for selection in [
        "{CommandLine|contains: -enc}",
        "{CommandLine|exists: true}",
        "{CommandLine: null}",
        "{Image: nested.exe, a.b|contains: -enc}",
        "{Image: dotted.exe, a.b|contains: -enc}",
    ] {
        let count = count(selection);
        assert!(
            matches!(&count, Err(Incomplete::Partial(why)) if why.contains("ignore_above")),
            "{selection} {count:?}"
        );
    }
}

/// A server whose index has just `EventCode`, and that gives these replies to searches.
fn scripted(settings: Value, replies: impl IntoIterator<Item = String>) -> (Result<usize, Incomplete>, Server) {
    let server = Server::start([ok(json!({"fields": {"EventCode": {"long": {}}}}))].into_iter().chain(replies));
    let mut settings = settings;
    (settings["url"], settings["index"]) = (server.url.clone().into(), "logs-*".into());
    (connect(settings, Some(PIPELINE)).count(&sigma("{EventCode: 1}"), None), server)
}

fn found(change: Value) -> String {
    let mut reply = json!({"timed_out": false, "_shards": {"total": 2, "successful": 2}, "hits": {"total": {"value": 7, "relation": "eq"}}});
    reply.as_object_mut().unwrap().extend(change.as_object().cloned().unwrap());
    ok(reply)
}

#[test]
fn a_search_that_was_cut_short_is_no_count() {
    let count = |change| scripted(json!({"kind": "opensearch"}), [found(change)]).0;
    assert_eq!(count(json!({})), Ok(7));
    assert_eq!(count(json!({"timed_out": true})), Err(Incomplete::TimedOut));
    for change in [
        json!({"terminated_early": true}),
        json!({"_shards": {"total": 2, "successful": 1}}),
        json!({"_shards": {"total": 2, "successful": 1, "failures": [{"reason": {"type": "circuit_breaking_exception"}}]}}),
        json!({"_clusters": {"skipped": 1}}),
        json!({"hits": {"total": {"value": 10000, "relation": "gte"}}}),
    ] {
        assert!(matches!(count(change.clone()), Err(Incomplete::Partial(_))), "{change}");
    }
}

#[test]
fn a_busy_server_is_asked_again_with_its_kind_of_credential() {
    for (settings, header) in [
        (json!({"kind": "opensearch"}), format!("Bearer {TOKEN}")),
        (json!({"kind": "elasticsearch"}), format!("ApiKey {TOKEN}")),
        (json!({"kind": "opensearch", "user": "ann"}), "Basic YW5uOnMzY3JldC10b2tlbg==".into()),
    ] {
        let (count, server) = scripted(settings, [reply(429, &[], ""), reply(503, &[], ""), found(json!({}))]);
        assert_eq!(count, Ok(7));
        assert!(server.requests()[3].starts_with("POST /logs-*/_search?") && server.requests()[3].contains(&header));
    }
}
