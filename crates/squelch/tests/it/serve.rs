//! What only the real process can show: that it survives being killed, and stops when asked.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};
use squelch_agent::scripted::{ScriptedModel, Step, TestServer};
use squelch_store::{AlertState, Outcome, Store};

use crate::service::{Site, eventually};

const SENDERS: usize = 3;

/// Kills a server again and again while alerts pour in and verdicts go out. A survivor, if any, shares the store.
fn check_kills(database_url: Option<String>, survivors: usize) {
    let verdict = json!({"disposition": "close", "status": "benign", "confidence": "high", "justification": "Routine.",
        "evidence": [{"source": "alert", "finding": "It is the backup."}]});
    let model = ScriptedModel::reacting(move |_| Some(Step::call("submit_verdict", verdict.clone())));
    let soar = TestServer::start(|_| Some((200, String::new())));
    let site = Site::new(&format!(
        "model = {{ provider = 'openai', name = 'local', url = '{}/v1' }}\n\
         webhook = {{ url.file = 'hook', secret.file = 'hook' }}\n[server]\nlease_seconds = 1\n{}",
        model.url,
        if database_url.is_some() { "database.file = 'database'" } else { "" },
    ));
    site.write("hook", &soar.url);
    site.write("database", database_url.as_deref().unwrap_or_default());
    let _survivors = Vec::from_iter((0..survivors).map(|_| site.serve("")));

    let acknowledged = Mutex::new(Vec::new());
    for round in 0..4 {
        let service = site.serve("");
        let (send, deliveries) = (service.sender(), soar.requests().len());
        let before = acknowledged.lock().unwrap().len();
        std::thread::scope(|scope| {
            for sender in 0..SENDERS {
                let (send, acknowledged) = (&send, &acknowledged);
                scope.spawn(move || {
                    for count in 0.. {
                        let (id, host) =
                            (format!("{round}-{sender}-{count}"), format!("{round}-{sender}-{}", count % 4));
                        let Ok(_) = send(&json!({"id": id, "rule": "r", "entities": {"host": host}})) else { break };
                        acknowledged.lock().unwrap().push(id);
                    }
                });
            }
            // Odd rounds end as soon as intake is busy, even ones once triage and the outbox are too.
            eventually(|| {
                let is_busy = acknowledged.lock().unwrap().len() > before + 30;
                (is_busy && (round % 2 == 1 || soar.requests().len() > deliveries)).then_some(())
            });
            drop(service);
        });
    }

    let _last = site.serve("");
    let store = database_url
        .map_or_else(|| Store::open(&site.0.path().join("squelch-data")), |url| Store::connect(&url))
        .unwrap();
    eventually(|| (store.backlog().unwrap() == 0 && store.queue_depths().unwrap().is_empty()).then_some(()));
    for id in acknowledged.into_inner().unwrap() {
        let stored = store.alert(&id).unwrap().unwrap_or_else(|| panic!("{id} was acknowledged and is missing"));
        assert!(matches!(stored.state, AlertState::Triaged | AlertState::Duplicate), "{stored:?}");
    }
    let mut outcomes = BTreeSet::new();
    for case in store.cases(i64::MAX, 1_000).unwrap() {
        let [only] = &store.outcomes(case.id).unwrap()[..] else { panic!("{case:?} has not one outcome") };
        assert!(matches!(only.outcome, Outcome::Verdict(_)), "{only:?}");
        outcomes.insert(only.id);
    }
    assert_eq!(BTreeSet::from_iter(soar.requests().iter().filter_map(|request| request.body["id"].as_i64())), outcomes);
}

#[test]
fn killing_the_server_loses_no_alert_and_doubles_no_verdict() {
    check_kills(None, 0);
}

#[test]
#[ignore = "needs scripts/test-services"]
fn killing_one_of_two_servers_on_postgres_loses_and_doubles_nothing() {
    let url = std::env::var("SQUELCH_TEST_POSTGRES_URL").unwrap();
    let schema = format!("kills{}", std::process::id());
    postgres::Client::connect(&url, postgres::NoTls)
        .unwrap()
        .batch_execute(&format!("CREATE SCHEMA {schema}"))
        .unwrap();
    check_kills(Some(format!("{url}?options=-csearch_path%3D{schema}")), 1);
}

#[test]
#[cfg(unix)]
fn tokens_come_and_go_while_it_runs_and_sigterm_ends_it_cleanly() {
    let site = Site::new("");
    let service = site.serve("");
    service.sender()(&json!({"id": "a", "rule": "r"})).unwrap();
    let (_, token, _) = site.run("token create console --scope read,label");
    let read = || service.client(&token).get::<Value>(&["alerts", "a"], &[]);
    assert_eq!(read().unwrap()["alert"]["rule"], "r");
    assert_eq!(site.run("token revoke console").0, 0);
    assert_eq!(read().unwrap_err().status(), Some(401));
    assert_eq!(service.terminate(), Some(0));

    assert!(site.run("token list").1.contains("console  read, label"));
    for file in std::fs::read_dir(site.0.path().join("squelch-data")).unwrap() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).contains(token.trim()));
    }
}

#[test]
fn asking_for_triage_without_a_model_is_an_error() {
    let (code, _, messages) = Site::new("").run("serve --listen 127.0.0.1:0 --lanes triage");
    assert!(code == 2 && messages.contains("needs a model"), "{messages}");
}
