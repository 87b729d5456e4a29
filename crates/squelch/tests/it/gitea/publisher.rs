//! The whole loop: a server that tunes, a publisher with the token, and reviewers on Gitea.

use squelch_agent::scripted::{ScriptedModel, Step};
use squelch_records::{LabDetection, LabOutcome, LabRun, ProposalState, PublicationState};
use squelch_store::{Publication, Store};

use super::*;
use crate::nominations::{ATTACKER, raise_and_close, request, serve, tune_when};
use crate::service::Service;

/// A project whose server has stored tune 1, for [`AGENT`].
fn tuned(name: &str) -> (Project, Service, Client) {
    let project = Project::new(name);
    let (server, client) = serve(&project.folder, "mode = 'on'");
    raise_and_close(&project.folder, &client, ATTACKER, 1, "true_positive");
    raise_and_close(&project.folder, &client, AGENT, 10, "false_positive");
    tune_when(&client, 1, |_| true);
    (project, server, client)
}

fn publish(Project { folder, .. }: &Project, more: &str) -> Service {
    folder.write("publisher.toml", format!("{}[nominations]\npoll_seconds = 1\n{more}", folder.read("squelch.toml")));
    Service::start(folder.command("serve --lanes publish --rules rules --config publisher.toml"), "publishing")
}

fn once(client: &Client, id: i64, state: &str) -> Value {
    tune_when(client, id, |tune| tune["publication"]["state"] == state)
}

fn decide(project: &Project, id: i64, state: ProposalState) {
    Store::open(&project.folder.path().join("squelch-data"))
        .unwrap()
        .decide(id, state, "lead@example.com", None)
        .unwrap();
}

fn score(project: &Project) -> [Value; 2] {
    let mut case =
        project.folder.run("replay --tuner --data squelch-data --rules rules --format json").json()["cases"][0].take();
    [case["reviewers"].take(), case["tuner"].take()]
}

#[test]
#[ignore = "needs scripts/test-services"]
fn closures_become_a_merge_that_quiets_the_rule_and_keeps_the_attack() {
    let (project, _server, client) = tuned("service-loop");
    let publisher = publish(&project, "");
    let url = once(&client, 1, "open")["publication"]["url"].take();
    let opened = project.request(1).unwrap();
    let body = opened["body"].as_str().unwrap();
    assert!(
        opened["html_url"] == url && body.contains("no bypass found") && body.contains("people closed 10"),
        "{body}"
    );
    assert!(fires(&project.folder, &opens_lsass(AGENT)));

    project.merge(1);
    assert_eq!(once(&client, 1, "merged")["state"], "approved");
    assert!(!fires(&project.folder, &opens_lsass(AGENT)) && fires(&project.folder, &opens_lsass(ATTACKER)));
    assert_eq!(project.folder.run("test rules").code, 0);
    assert_eq!(score(&project), ["merged", "same"]);
    assert!(project.request(2).is_none());
    #[cfg(unix)]
    assert_eq!(publisher.terminate(), Some(0));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn a_reviewers_edit_is_what_the_tuner_is_scored_against() {
    let (project, _server, client) = tuned("service-edit");
    let (_publisher, folder) = (publish(&project, ""), &project.folder);
    once(&client, 1, "open");
    let branch = project.request(1).unwrap()["head"]["ref"].as_str().unwrap().to_owned();
    git(folder, &["fetch", "origin"]);
    git(folder, &["switch", &branch]);
    let narrowed =
        folder.read("rules/a.yml").replace("        SourceImage", "        Computer: ws-1\n        SourceImage");
    folder.write("rules/a.yml", narrowed);
    git(folder, &["commit", "--all", "--message=Only on one host"]);
    git(folder, &["push", "origin", &branch]);
    git(folder, &["switch", "main"]);
    project.merge(1);
    once(&client, 1, "edited");
    assert_eq!(score(&project), ["edited", "broader"]);
}

#[test]
#[ignore = "needs scripts/test-services"]
fn a_rejection_is_a_case_and_only_a_person_can_ask_again() {
    let (project, _server, client) = tuned("service-rejection");
    let _publisher = publish(&project, "");
    once(&client, 1, "open");
    decide(&project, 1, ProposalState::Rejected);
    eventually(|| {
        project.call(Method::GET, "issues/1/comments", json!({})).unwrap().to_string().contains("has rejected")
    });
    request(&client, json!({})).unwrap();
    assert!(once(&client, 2, "held")["publication"]["detail"].as_str().unwrap().contains("another request open"));

    project.call(Method::PATCH, "pulls/1", json!({"state": "closed"})).unwrap();
    once(&client, 1, "rejected");
    once(&client, 2, "open");
    assert!(project.request(2).unwrap()["body"].as_str().unwrap().contains("Requested by"));
    assert_eq!(score(&project), ["rejected", "repeated"]);
}

#[test]
#[ignore = "needs scripts/test-services"]
fn the_gates_run_again_on_what_is_known_when_a_person_approves() {
    let (project, _server, client) = tuned("service-gates");
    let _publisher = publish(&project, "needs_approval = true");
    // Rounds go by in which it would have been opened.
    std::thread::sleep(std::time::Duration::from_secs(3));
    raise_and_close(&project.folder, &client, AGENT, 1, "true_positive");
    decide(&project, 1, ProposalState::Approved);
    assert!(once(&client, 1, "stopped")["publication"]["detail"].as_str().unwrap().contains("would be lost"));
    assert!(project.request(1).is_none());
}

#[test]
#[ignore = "needs scripts/test-services"]
fn a_models_edit_arrives_with_its_doubts_as_text_and_with_the_labs_result() {
    let terms = json!([{"field": "SourceImage", "matcher": "starts_with", "values": [r"C:\Program Files\Vendor\"]}]);
    let edit = json!({"exclusions": [{"name": "vendor", "terms": terms}], "rationale": "<img src=x>", "doubts": ["A whole folder"]});
    let model = ScriptedModel::reacting(move |request| {
        Some(match request.newest() {
            _ if !request.body["tools"].to_string().contains("submit_tune") => Step::Refuse,
            told if told.contains("give the edit") => Step::call("submit_tune", edit.clone()),
            _ => Step::call("submit_triage", json!({"decision": "tune", "reason": "It is the vendor's."})),
        })
    });
    let project = Project::new("service-model");
    let settings = format!("mode = 'on'\n[model]\nprovider = 'openai'\nname = 'local'\nurl = '{}/v1'", model.url);
    let (_server, client) = serve(&project.folder, &settings);
    let fired =
        LabDetection { outcome: LabOutcome::Fired, detail: "it fired".into(), ..LabDetection::new("a", "Rule a") };
    let mut run = LabRun { test: "Marker".into(), detections: vec![fired], ..Default::default() };
    Store::open(&project.folder.path().join("squelch-data")).unwrap().save_lab_run(&mut run).unwrap();
    raise_and_close(&project.folder, &client, AGENT, 10, "benign");

    let _publisher = publish(&project, "");
    once(&client, 1, "open");
    let opened = project.request(1).unwrap();
    let body = opened["body"].as_str().unwrap();
    for text in ["A model chose", "A whole folder", "SourceImage|startswith", "## Lab", "it fired"] {
        assert!(body.contains(text), "{text}: {body}");
    }
    assert!(!body.contains(" <img") && names(&opened["labels"], |_| true).contains(&"needs-decision"), "{body}");
}

#[test]
#[cfg(unix)]
#[ignore = "needs scripts/test-services"]
fn publishers_that_are_killed_open_one_request_and_never_lose_track_of_it() {
    let (project, _server, client) = tuned("service-kills");
    let store = Store::open(&project.folder.path().join("squelch-data")).unwrap();
    let mut random = fastrand::Rng::with_seed(crate::faults::seed());
    for _ in 0..3 {
        // A publisher notes that it begins to write to the forge, which is when a kill matters.
        let rivals = [(); 2].map(|()| publish(&project, ""));
        let has_begun = |sent: &Publication| !sent.detail.is_empty() || sent.url.is_some();
        crate::service::eventually(|| store.publication(1).unwrap().filter(has_begun));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..1_500)));
        drop(rivals);
        let left = store.publication(1).unwrap().unwrap();
        store.set_publication(1, &Publication { detail: String::new(), ..left }).unwrap();
    }
    let publisher = publish(&project, "");
    once(&client, 1, "open");
    drop(publisher);

    // As if it had died before it heard that the request was open, and a person said no meanwhile.
    let open = store.publication(1).unwrap().unwrap();
    store.set_publication(1, &Publication { state: PublicationState::Held, url: None, ..open.clone() }).unwrap();
    decide(&project, 1, ProposalState::Rejected);
    let _publisher = publish(&project, "");
    eventually(|| {
        project.call(Method::GET, "issues/1/comments", json!({})).unwrap().to_string().contains("has rejected")
    });
    assert_eq!(store.publication(1).unwrap(), Some(open));
    assert!(project.request(2).is_none());
    assert!(!project.request(1).unwrap().to_string().contains(&project.folder.read("token")));
}
