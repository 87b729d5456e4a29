use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use squelch_agent::scripted::TestServer;
use squelch_connect::webhook::{Webhook, WebhookSettings};
use squelch_store::{Outcome, Scope};

use crate::running::*;

fn webhook(url: &str) -> Result<Webhook, squelch_connect::http::Error> {
    let folder = tempfile::tempdir().unwrap();
    Webhook::new(&WebhookSettings {
        url: secret(&folder, "url", url),
        secret: secret(&folder, "key", "key"),
        ca_file: None,
    })
}

#[test]
fn a_verdict_goes_out_signed_and_a_critical_one_pages() {
    let soar = TestServer::start(|_| Some((200, "thanks".into())));
    let server = Running::with(|server| server.webhook = webhook(&format!("{}/hook/?sig=1", soar.url)).ok());
    server.send(json!({"id": "a", "rule": "r", "case": "SOC-1"}));
    server.decide("webhook", &escalation("bad", true));
    server.wait_for_empty_queues();

    let [request] = &soar.requests()[..] else { panic!("not one delivery") };
    let body = &request.body;
    assert_eq!(request.path, "/hook/?sig=1");
    assert_eq!(
        json!([
            body["type"],
            body["page"],
            body["case"]["sender_case"],
            body["alerts"],
            body["verdict"]["justification"]
        ]),
        json!(["verdict", true, "SOC-1", ["a"], "bad"])
    );
    let signed = format!("{}.{body}", request.header("x-squelch-timestamp").unwrap());
    let tag = Hmac::<sha2::Sha256>::new_from_slice(b"key").unwrap().chain_update(signed).finalize().into_bytes();
    let hex = String::from_iter(
        tag.iter().flat_map(|byte| [byte >> 4, byte & 15]).filter_map(|half| char::from_digit(half.into(), 16)),
    );
    assert_eq!(request.header("x-squelch-signature").unwrap(), format!("sha256={hex}"));
}

#[test]
fn an_undeliverable_outcome_is_listed_without_the_secret_and_can_be_retried() {
    let (is_up, hours) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
    let (answers, ahead) = (is_up.clone(), hours.clone());
    let soar =
        TestServer::start(move |request| Some((if answers.load(SeqCst) { 204 } else { 500 }, request.path.clone())));
    let server = Running::with(|server| {
        server.webhook = webhook(&format!("{}/hook/path-secret", soar.url)).ok();
        server.store = server
            .store
            .clone()
            .with_clock(move || jiff::Timestamp::now() + Duration::from_secs(3600 * ahead.load(SeqCst)));
    });
    server.send(json!({"rule": "r"}));
    server.decide("webhook", &Outcome::HandOver { reason: "over the cap".into(), findings: String::new() });
    let admin = server.token(&[Scope::Admin]);
    let dead = eventually(|| {
        let is_pausing = server.store.queue_depths().unwrap()[0].state == "queued";
        hours.fetch_max(if is_pausing { soar.requests().len() as u64 } else { 0 }, SeqCst);
        server.call("GET", "/api/v1/dead-letters", &admin, "").1.get(0).cloned()
    });
    let error = dead["error"].as_str().unwrap();
    assert!(error.contains("HTTP 500") && !error.contains("path-secret"), "{error}");

    is_up.store(true, SeqCst);
    assert_eq!(server.call("POST", &format!("/api/v1/dead-letters/{}/retry", dead["id"]), &admin, "").0, 204);
    server.wait_for_empty_queues();
    assert_eq!(soar.requests().last().unwrap().body["hand_over"]["reason"], "over the cap");
}

#[test]
fn verdicts_do_not_leave_the_host_unencrypted() {
    assert!(webhook("http://soar.invalid/path-secret").err().unwrap().to_string().ends_with("use https"));
}
