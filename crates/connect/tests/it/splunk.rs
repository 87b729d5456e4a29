//! Against replies scripted from the documentation of Splunk's search API.

use serde_json::{Value, json};
use squelch_connect::siem::Siem;
use squelch_engine::source::{Incomplete, Search, control};

use crate::fixtures::{PIPELINE, TOKEN, connect, days, ok, rule, whoami};
use crate::server::{Server, reply};

fn splunk(replies: impl IntoIterator<Item = String>) -> (Box<dyn Siem>, Server) {
    let server = Server::start(replies);
    (
        connect(json!({"kind": "splunk", "url": server.url, "index": "win*", "timeout_seconds": 1}), Some(PIPELINE)),
        server,
    )
}

fn started() -> String {
    reply(201, &[], r#"{"sid":"7.1"}"#)
}

fn state(content: Value) -> String {
    ok(json!({"entry": [{"content": content}]}))
}

fn results(rows: &[Value]) -> String {
    ok(json!({"preview": false, "messages": [], "results": rows}))
}

/// The replies for a job that is done at once, from its start to its cancelling.
fn job(rows: &[Value]) -> Vec<String> {
    let done =
        state(json!({"isDone": "1", "resultCount": rows.len(), "eventIsTruncated": true, "reportSearch": "stats"}));
    [started(), done].into_iter().chain(rows.chunks(500).map(results)).chain([ok(json!({}))]).collect()
}

fn counted(count: usize) -> Vec<String> {
    job(&[json!({"squelch_count": count.to_string()})])
}

fn sent(server: &Server, request: usize, field: &str) -> String {
    let body = server.bodies().remove(request);
    url::form_urlencoded::parse(body.as_bytes()).find(|(name, _)| name == field).unwrap().1.into_owned()
}

fn native(search: &str) -> Search {
    Search::of(&rule(&format!("name: t\nsearch: '{search}'"))).unwrap()
}

#[test]
fn a_count_waits_for_its_job_and_then_frees_it() {
    let waiting = [
        reply(503, &[], "quota"),
        started(),
        reply(204, &[], ""),
        state(json!({"isDone": false, "dispatchState": "RUNNING"})),
    ];
    let (siem, server) = splunk(waiting.into_iter().chain(counted(12).into_iter().skip(1)));
    assert_eq!(siem.count(&whoami(), Some(days(1))), Ok(12));
    let search =
        "search index=\"win*\" AND EventCode=\"1\" AND process=\"*whoami.exe\"\n| stats count as squelch_count";
    let form =
        ["search", "earliest_time", "latest_time", "output_mode", "auto_cancel"].map(|field| sent(&server, 1, field));
    assert_eq!(form, [search, "1798675200", "1798761600", "json", "60"]);
    let routes = server.routes();
    assert_eq!(routes[1..3], ["POST /services/search/v2/jobs", "GET /services/search/v2/jobs/7.1?output_mode=json"]);
    assert_eq!(routes[5..], ["POST /services/search/v2/jobs/7.1/results", "POST /services/search/v2/jobs/7.1/control"]);
    assert!(server.requests().iter().all(|head| head.contains(&format!("Bearer {TOKEN}"))));
}

#[test]
fn a_job_that_did_not_see_everything_is_no_count() {
    let count = |mut content: Value| {
        (content["isDone"], content["resultCount"]) = (true.into(), 1.into());
        splunk([started(), state(content), results(&[json!({"squelch_count": "3"})]), ok(json!({}))])
            .0
            .count(&whoami(), None)
    };
    assert_eq!(count(json!({"messages": [{"type": "INFO", "text": "Your timerange was substituted"}]})), Ok(3));
    assert_eq!(count(json!({"isFinalized": "1"})), Err(Incomplete::TimedOut));
    let failed = json!({"isFailed": true, "messages": [{"type": "FATAL", "text": "Unknown function"}]});
    assert_eq!(count(failed), Err(Incomplete::Rejected("Unknown function".into())));
    for content in [
        json!({"eventIsTruncated": true}),
        json!({"messages": [{"type": "WARN", "text": "A peer is down"}]}),
        json!({"messages": {"info": ["Subsearch produced 10000 results, truncating to maxout"]}}),
    ] {
        assert!(matches!(count(content.clone()), Err(Incomplete::Partial(_))), "{content}");
    }
    let short = [started(), state(json!({"isDone": true, "resultCount": 1})), results(&[]), ok(json!({}))];
    for script in [&short[..], &[started(), reply(404, &[], ""), ok(json!({}))]] {
        assert!(matches!(splunk(script.to_vec()).0.count(&whoami(), None), Err(Incomplete::Partial(_))));
    }
}

#[test]
fn a_job_that_outlasts_the_limit_is_cancelled() {
    let (siem, server) = splunk([started()].into_iter().chain(vec![state(json!({"isDone": false})); 20]));
    assert_eq!(siem.count(&whoami(), None), Err(Incomplete::TimedOut));
    assert_eq!(sent(&server, server.routes().len() - 1, "action"), "cancel");
}

#[test]
fn rows_are_read_page_by_page() {
    let (siem, server) = splunk(job(&Vec::from_iter((0..1100).map(|n| json!({"n": n})))));
    assert_eq!(siem.sample(&whoami(), None, 2000).unwrap()[1099].get(), r#"{"n":1099}"#);
    assert_eq!([2, 3, 4].map(|request| sent(&server, request, "offset")), ["0", "500", "1000"]);
}

#[test]
fn days_and_top_values_are_counted_on_the_server() {
    let rows = [json!({"squelch_day": "2", "squelch_count": "9"}), json!({"process": "a.exe", "squelch_count": "4"})];
    let (siem, server) = splunk([job(&rows[..1]), job(&rows[1..])].concat());
    assert_eq!(siem.count_by_day(&whoami(), days(3)), Ok(vec![0, 0, 9]));
    assert_eq!(siem.top_values(&whoami(), "Image", None, 5), Ok(vec![("a.exe".into(), 4)]));
    assert!(
        sent(&server, 0, "search")
            .ends_with("=floor((_time-1798502400)/86400) | stats count as squelch_count by squelch_day")
    );
    assert!(sent(&server, 4, "search").ends_with("| stats count as squelch_count by process | sort 5 -squelch_count"));
}

#[test]
fn a_native_rule_runs_its_own_search_day_by_day() {
    let (siem, server) = splunk([counted(1), counted(2)].concat());
    assert_eq!(siem.count_by_day(&native("index=a x=1 earliest=-1h | stats count by user"), days(2)), Ok(vec![1, 2]));
    assert_eq!(sent(&server, 4, "search"), "search index=a x=1 | stats count by user\n| stats count as squelch_count");
    assert_eq!([0, 4].map(|request| sent(&server, request, "earliest_time")), ["1798588800", "1798675200"]);

    let (siem, _) = splunk(job(&[json!({"count": "0"})]));
    let data_model = rule("name: t\nsearch: '| tstats count from datamodel=Web where Web.status=500 by Web.src'");
    assert_eq!(siem.count(&control(&data_model).unwrap(), None), Ok(0));
}

#[test]
fn a_search_that_could_write_is_never_started() {
    let expanded = |command: &str| {
        ok(json!({"commands": [{"command": "search", "rawargs": "x=1"}, {"command": command, "rawargs": "y"}]}))
    };
    let (siem, server) = splunk([expanded("outputlookup"), expanded("table")].into_iter().chain(counted(5)));
    for search in ["x=1 | delete", "x=1 [search y=2 | collect index=z]", "x=1 | `unknown`"] {
        assert!(matches!(siem.count(&native(search), None), Err(Incomplete::Inexpressible(_))), "{search}");
    }
    assert_eq!(server.routes(), ["POST /services/search/v2/parser"]);
    assert_eq!(siem.count(&native("x=1 | `unknown`"), None), Ok(5));
}

#[test]
fn a_source_that_no_pipeline_places_is_not_counted() {
    let (siem, server) = splunk([]);
    let linux = rule("title: t\nlogsource: {product: linux}\ndetection: {s: {a: b}, condition: s}");
    for other in [linux, rule("name: t\nsearch: {filter: a=b}")] {
        assert!(matches!(siem.count(&Search::of(&other).unwrap(), None), Err(Incomplete::Inexpressible(_))));
    }
    assert!(server.routes().is_empty());
}

#[test]
fn an_outage_ends_a_batch_and_does_not_show_the_token() {
    let (siem, server) = splunk([reply(401, &[], TOKEN)]);
    let answers = siem.count_each(&[whoami(), whoami()], None);
    assert!(matches!(&answers[1], Err(Incomplete::Unavailable(why)) if why.contains("401") && !why.contains(TOKEN)));
    assert_eq!(server.routes().len(), 1);
}
