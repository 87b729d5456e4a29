//! Publishing to a real Gitea, which `scripts/test-services` starts.

use std::{env, thread, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use squelch_connect::http::{Backoff, Client, Credential, Error, Method, Options};
use squelch_forge::{
    client::{Branch, Description, Forge, connect},
    git::CommitId,
    publish::{Outcome, Publisher, Request},
};

use crate::fixtures::{CASES, RULE, request};

/// A new private repository with one rule, and a person's access to it.
struct Project {
    name: String,
    api: Client,
}

fn service(name: &str) -> String {
    env::var(format!("SQUELCH_TEST_GITEA_{name}")).expect("run this through scripts/test-services")
}

impl Project {
    fn new(name: &str) -> Self {
        let token = Credential::Bearer(service("TOKEN").into());
        let api = Client::new(&format!("{}/api/v1", service("URL")), Some(token), Options::default()).unwrap();
        let repository = json!({"name": name, "private": true, "auto_init": true, "default_branch": "trunk"});
        api.send::<Value>(&Method::POST, &["user", "repos"], &repository).unwrap();
        let project = Self { name: format!("{}/{name}", service("USER")), api };
        project.add(RULE);
        project
    }

    fn get(&self, route: &str) -> Value {
        self.api.get(&Vec::from_iter(format!("repos/{}/{route}", self.name).split('/')), &[]).unwrap()
    }

    /// Whether it worked. Some of these routes answer with no body.
    fn send(&self, method: Method, route: &str, body: Value) -> bool {
        let path = format!("repos/{}/{route}", self.name);
        matches!(
            self.api.send::<Value>(&method, &Vec::from_iter(path.split('/')), &body),
            Ok(_) | Err(Error::Unusable { .. })
        )
    }

    fn add(&self, path: &str) {
        assert!(self.send(
            Method::POST,
            &format!("contents/{path}"),
            json!({"content": BASE64_STANDARD.encode("old")})
        ));
    }

    fn head(&self) -> CommitId {
        self.get("branches/trunk")["commit"]["id"].as_str().unwrap().parse().unwrap()
    }

    fn forge(&self) -> Box<dyn Forge> {
        let token = json!({"env": "SQUELCH_TEST_GITEA_TOKEN"});
        let settings = json!({"kind": "gitea", "url": service("URL"), "project": self.name, "token": token});
        connect(&serde_json::from_value(settings).unwrap(), &["rules".into()], Backoff::default()).unwrap()
    }

    fn publish(&self, request: &Request) -> Outcome {
        Publisher::new(self.forge(), 99).publish(request).unwrap()
    }

    fn url(&self, number: usize) -> String {
        format!("{}/{}/pulls/{number}", service("URL"), self.name)
    }

    /// One field of each item of a list, sorted.
    fn each(&self, route: &str, field: &str) -> Vec<String> {
        let items = self.get(route);
        let mut values: Vec<String> = items
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item.pointer(field).unwrap().as_str().unwrap().into())
            .collect();
        values.sort();
        values
    }

    fn assert_complete(&self, number: usize) {
        assert_eq!(self.each(&format!("pulls/{number}/commits"), "/commit/message"), ["Tune (skip ci)\n"]);
        assert_eq!(self.each(&format!("pulls/{number}/files"), "/filename"), [CASES, RULE]);
        assert_eq!(self.each(&format!("issues/{number}/labels"), "/name"), ["needs-decision", "squelch/tuning"]);
    }
}

#[test]
#[ignore = "needs scripts/test-services"]
fn a_request_is_opened_rejected_replaced_and_merged() {
    let project = Project::new("life-cycle");
    let [first, second] = ["a", "b"].map(|fingerprint| request(&project.head(), "shell", fingerprint));
    assert_eq!(project.publish(&first), Outcome::Opened(project.url(1)));
    project.assert_complete(1);
    for again in [&first, &second, &second] {
        assert_eq!(project.publish(again), Outcome::AlreadyOpen(project.url(1)));
    }
    assert_eq!(project.each("issues/1/comments", "/body").len(), 1);

    assert!(project.send(Method::PATCH, "pulls/1", json!({"state": "closed"})));
    assert!(project.send(Method::DELETE, &format!("branches/{}", Branch::new("shell", "a")), json!({})));
    assert_eq!(project.publish(&first), Outcome::Rejected(project.url(1)));

    assert_eq!(project.publish(&second), Outcome::Opened(project.url(2)));
    // Gitea refuses to merge until it has checked for conflicts in the background.
    assert!((0..100).any(|_| {
        thread::sleep(Duration::from_millis(200));
        project.send(Method::POST, "pulls/2/merge", json!({"Do": "merge", "delete_branch_after_merge": true}))
    }));
    assert_eq!(project.publish(&second), Outcome::AlreadyMerged(project.url(2)));
    assert_eq!(project.get(&format!("contents/{RULE}"))["content"], BASE64_STANDARD.encode(&second.files[0].content));
    assert_eq!(project.publish(&request(&first.base, "shell", "c")), Outcome::Outdated(RULE.into()));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn a_run_that_stopped_after_any_step_is_finished() {
    let project = Project::new("resumed");
    let (forge, base) = (project.forge(), project.head());
    project.add("rules/unrelated.yml");
    for steps in 1..=3 {
        let proposal = request(&base, &format!("rule {steps}"), "a");
        let branch = Branch::new(&proposal.subject, &proposal.fingerprint);
        forge.create_branch(&branch, &base, &proposal.files).unwrap();
        if steps >= 2 {
            forge.commit_files(&branch, &proposal.files, &proposal.commit_message).unwrap();
        }
        if steps == 3 {
            forge.open_request(&branch, Description { title: "Tune", body: "", labels: &[] }, None).unwrap();
        }
        let expected = if steps == 3 { Outcome::AlreadyOpen } else { Outcome::Opened };
        assert_eq!(project.publish(&proposal), expected(project.url(steps)));
        project.assert_complete(steps);
        assert_eq!(project.get(&format!("pulls/{steps}"))["merge_base"], base.as_str());
    }
    assert_eq!(forge.list_requests().unwrap().len(), 3);
    assert_eq!(project.each("labels", "/name"), ["needs-decision", "squelch/tuning"]);
}
