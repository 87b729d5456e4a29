//! What only the real process can show. `faults` has what happens when it is killed.

use serde_json::{Value, json};

use crate::service::Site;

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
