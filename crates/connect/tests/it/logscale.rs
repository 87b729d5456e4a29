//! Against replies scripted from the documentation of LogScale's query jobs.

use serde_json::{Value, json};
use squelch_connect::siem::Siem;
use squelch_engine::source::{Incomplete, Search};

use crate::fixtures::{PIPELINE, TOKEN, connect, days, ok, rule, whoami};
use crate::server::{Server, reply};

fn logscale(replies: impl IntoIterator<Item = String>) -> (Box<dyn Siem>, Server) {
    let server = Server::start(replies);
    (
        connect(
            json!({"kind": "logscale", "url": server.url, "repository": "edr", "timeout_seconds": 1}),
            Some(PIPELINE),
        ),
        server,
    )
}

fn done(events: Value) -> Value {
    let about = json!({"eventCount": events.as_array().unwrap().len(), "workDone": 4, "totalWork": 4, "extraData": {"hasMoreEvents": "false"}});
    json!({"done": true, "cancelled": false, "events": events, "metaData": about})
}

fn counted(count: usize) -> Value {
    done(json!([{"squelch_count": count.to_string()}]))
}

fn running() -> Value {
    json!({"done": false, "events": [{"squelch_count": "1"}], "metaData": {"pollAfter": 200}})
}

/// The replies for a job, from its start to its deletion.
fn job(polls: &[Value]) -> Vec<String> {
    [ok(json!({"id": "j1"}))].into_iter().chain(polls.iter().cloned().map(ok)).chain([reply(204, &[], "")]).collect()
}

fn sent(server: &Server, request: usize) -> Value {
    server.bodies()[request].parse().unwrap()
}

#[test]
fn a_count_is_the_last_poll_and_its_job_is_deleted() {
    let (siem, server) =
        logscale([reply(429, &["x-ratelimit-retryafter: 1"], "")].into_iter().chain(job(&[running(), counted(12)])));
    assert_eq!(siem.count(&whoami(), Some(days(1))), Ok(12));
    let query = "EventCode=\"1\" and process=/whoami\\.exe$/i\n| count(as=squelch_count)";
    let body = json!({"queryString": query, "start": 1798675200000u64, "end": 1798761600000u64, "isLive": false, "allowEventSkipping": false});
    assert_eq!(sent(&server, 1), body);
    let expected = [("POST", ""), ("GET", "/j1"), ("GET", "/j1"), ("DELETE", "/j1")];
    assert_eq!(
        server.routes()[1..],
        expected.map(|(method, job)| format!("{method} /api/v1/repositories/edr/queryjobs{job}"))
    );
}

#[test]
fn a_job_that_did_not_see_everything_is_no_count() {
    for (object, key, value) in [
        ("", "cancelled", json!(true)),
        ("", "warnings", json!(["a segment is missing"])),
        ("/metaData", "warnings", json!([{"message": "groupBy exceeded its limit"}])),
        ("/metaData", "workDone", json!(3)),
        ("/metaData/extraData", "hasMoreEvents", json!("true")),
    ] {
        let mut poll = counted(3);
        poll.pointer_mut(object).unwrap()[key] = value;
        assert!(matches!(logscale(job(&[poll])).0.count(&whoami(), None), Err(Incomplete::Partial(_))), "{key}");
    }
    let (siem, _) = logscale([reply(400, &[], "Expected an expression")]);
    assert_eq!(siem.count(&whoami(), None), Err(Incomplete::Rejected("Expected an expression".into())));
}

#[test]
fn a_job_that_outlasts_the_limit_is_deleted() {
    let (siem, server) = logscale(job(&vec![running(); 20]));
    assert_eq!(siem.count(&whoami(), None), Err(Incomplete::TimedOut));
    assert!(server.routes().len() <= 9 && server.routes().last().unwrap().starts_with("DELETE"));
}

#[test]
fn rows_beyond_the_first_page_are_fetched() {
    let mut first = done(json!([{"process": "a.exe", "squelch_count": "9"}]));
    first["metaData"]["eventCount"] = 2.into();
    let (siem, server) = logscale(job(&[first, done(json!([{"process": "b.exe", "squelch_count": "4"}]))]));
    assert_eq!(siem.top_values(&whoami(), "Image", None, 2), Ok(vec![("a.exe".into(), 9), ("b.exe".into(), 4)]));
    assert!(server.routes()[2].ends_with("?paginationOffset=1&paginationLimit=1"));
}

#[test]
fn a_native_rule_runs_its_own_query_and_a_count_at_its_limit_is_none() {
    let search =
        Search::of(&rule("name: t\nsearch: {filter: 'a=b | test(@timestamp > now() - 60) | groupBy(c) // why'}"))
            .unwrap();
    let (siem, server) = logscale([job(&[counted(19_999)]), job(&[counted(20_000)])].concat());
    assert_eq!(siem.count(&search, None), Ok(19_999));
    assert_eq!(sent(&server, 0)["queryString"], "a=b | * | groupBy(c) // why\n| count(as=squelch_count)");
    assert!(matches!(siem.count(&search, None), Err(Incomplete::Partial(_))));
}

#[test]
fn ngsiem_logs_in_and_again_when_its_token_expires() {
    let token = |token: &str| reply(201, &[], &json!({"access_token": token, "expires_in": 1799}).to_string());
    let mut script = job(&[counted(2)]);
    script.splice(1..1, [reply(401, &[], ""), token("second")]);
    let server = Server::start([token("first")].into_iter().chain(script));
    let siem = connect(json!({"kind": "ngsiem", "url": server.url, "client_id": "id"}), Some(PIPELINE));
    assert_eq!(siem.count(&whoami(), None), Ok(2));
    assert_eq!(server.routes()[..2], ["POST /oauth2/token", "POST /humio/api/v1/repositories/search-all/queryjobs"]);
    assert_eq!(server.bodies()[0], format!("client_id=id&client_secret={TOKEN}"));
    let heads = server.requests();
    assert!(heads[1].contains("Bearer first") && heads[4].contains("Bearer second") && !heads.concat().contains(TOKEN));
}
