//! A model, a SIEM, a forge, a SOAR and a case manager that go wrong in every way that a server can.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use squelch_agent::scripted::{Received, ScriptedModel, Step, TestServer};

use super::{contents, store};
use crate::service::{Site, eventually};

/// It looks different in JSON and in a form, but always holds [`MARK`].
const SECRET: &str = "k3y/\"PLANTED+0123456789";
const MARK: &str = "PLANTED";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Hang,
    Trickle,
    HangUp,
    CutShort,
    Endless,
    Nonsense(&'static str),
    /// Repeats the request, with this status.
    Echo(u16),
}

const FAULTS: [Fault; 11] = [
    Fault::Hang,
    Fault::Trickle,
    Fault::HangUp,
    Fault::CutShort,
    Fault::Endless,
    Fault::Nonsense("<html>Please log in</html>"),
    Fault::Nonsense("{}"),
    Fault::Nonsense("[{}]"),
    Fault::Echo(200),
    Fault::Echo(401),
    Fault::Echo(500),
];

impl Fault {
    /// Ends when the client hangs up.
    fn commit(self, request: &Received, mut stream: TcpStream) -> std::io::Result<()> {
        let status = if let Fault::Echo(status) = self { status } else { 200 };
        let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n");
        match self {
            Fault::Hang => std::io::copy(&mut stream, &mut std::io::sink()).map(drop),
            Fault::HangUp => Ok(()),
            Fault::CutShort => write!(stream, "{head}content-length: 99\r\n\r\n[]"),
            Fault::Nonsense(body) => write!(stream, "{head}\r\n{body}"),
            Fault::Echo(_) => write!(stream, "{head}\r\n{}", echo(request)),
            Fault::Trickle | Fault::Endless => {
                let (bytes, pause) = if self == Fault::Trickle { (1, 50) } else { (1 << 20, 0) };
                write!(stream, "{head}\r\n")?;
                loop {
                    stream.write_all(" ".repeat(bytes).as_bytes())?;
                    thread::sleep(Duration::from_millis(pause));
                }
            }
        }
    }

    /// After `times` requests it turns the rest down, so that nobody waits for retries.
    fn server(self, times: usize) -> TestServer {
        let mut faults = std::iter::repeat_n(self, times);
        TestServer::raw(move |request, stream| {
            let (fault, request) = (faults.next().unwrap_or(Fault::Echo(401)), request.clone());
            thread::spawn(move || fault.commit(&request, stream));
        })
    }
}

/// The request's credentials, wherever one of the services has room for a message.
fn echo(request: &Received) -> String {
    let keys = ["authorization", "x-api-key", "private-token"].map(|name| request.header(name).unwrap_or_default());
    let said = format!("{} {} {}", keys.concat(), request.path, request.body.as_str().unwrap_or_default());
    let failed = json!({"isFailed": true, "messages": [{"type": "FATAL", "text": said}]});
    let body = json!({"error": said, "sid": "j", "entry": [{"content": failed}], "id": "j", "done": true, "warnings": [said],
        "fields": {}, "timed_out": false, "_shards": {"failures": [{"reason": said}]}});
    if request.body["stream"] == true { format!("data: {body}\n\n") } else { body.to_string().replace('/', r"\/") }
}

/// Runs a command whose one service has `fault`. It must say that it failed, and keep the secret.
fn check(fault: Fault, times: usize, settings: &str, command: &str, has_failed: fn(i32, &str) -> bool) {
    let server = fault.server(times);
    let site = Site::new(&settings.replace("URL", &server.url));
    site.write("key", SECRET);
    site.write("alert.json", r#"{"rule": "r"}"#);
    let (code, out, messages) = site.run(command);
    let story = format!("{fault:?} with {settings}: exit {code}\n{out}{messages}");
    assert!(has_failed(code, &out) && !server.requests().is_empty() && !story.contains(MARK), "{story}");
}

#[test]
fn no_fault_of_a_service_passes_for_an_answer_or_lets_a_secret_out() {
    let hands_over = |_: i32, out: &str| {
        out.parse::<Value>().is_ok_and(|out| out["verdict"].is_null() && out["hand_over"].is_object())
    };
    let is_not_ok = |code: i32, out: &str| code == 1 && out.contains("failed") && !out.contains("find no event");
    thread::scope(|scope| {
        for fault in FAULTS {
            for (provider, path) in [("anthropic", ""), ("openai", "/v1")] {
                let rest = "name = 'claude-opus-5-6', key.file = 'key', timeout_seconds = 2";
                let model = format!("model = {{ provider = '{provider}', url = 'URL{path}', {rest} }}");
                scope.spawn(move || check(fault, 1, &model, "triage alert.json --format json", hands_over));
            }
            for kind in ["'opensearch'", "'splunk'", "'logscale'", "'ngsiem', client_id = 'c'"] {
                let siem = format!(
                    "siem.s = {{ kind = {kind}, url = 'URL', index = 'i', token.file = 'key', timeout_seconds = 1 }}"
                );
                scope.spawn(move || check(fault, 9, &siem, "doctor", is_not_ok));
            }
            // The time limits of these two are fixed and long. The client that keeps them is the SIEMs' too.
            if !matches!(fault, Fault::Hang | Fault::Trickle) {
                let forge = "forge = { kind = 'gitlab', url = 'URL', project = 'a/b', token.file = 'key' }";
                scope.spawn(move || check(fault, 9, forge, "doctor", is_not_ok));
                let thehive = "thehive = { url = 'URL', token.file = 'key', account = 'a' }";
                scope.spawn(move || check(fault, 9, thehive, "import --from thehive", |code, _| code == 2));
            }
        }
    });
}

#[test]
fn a_server_whose_services_all_repeat_their_secrets_keeps_them() {
    let search = json!({"answer": "count", "from": "2026-03-01T00:00:00Z", "to": "2026-03-02T00:00:00Z"});
    let model = ScriptedModel::start([Step::call("search_logs", search), Step::Reject(401, "authentication_error")]);
    let (siem, soar, thehive) = (Fault::Echo(200).server(9), Fault::Echo(500).server(9), Fault::Echo(500).server(9));
    let site = Site::new(&format!(
        "model = {{ provider = 'anthropic', name = 'claude-opus-5-6', url = '{}', key.file = 'key' }}
         siem.s = {{ kind = 'splunk', url = '{}', token.file = 'key' }}
         tools.siem = 's'
         webhook = {{ url.file = 'hook', secret.file = 'key' }}
         thehive = {{ url = '{}', token.file = 'key', account = 'a' }}",
        model.url, siem.url, thehive.url
    ));
    site.write("key", SECRET);
    site.write("hook", &format!("{}/{MARK}?sig=a%2F{MARK}", soar.url));
    let (service, token) = (site.serve("--lanes gate,triage,outbox"), site.run("token create reader --scope read").1);
    service.sender()(&json!({"id": "thehive:~1", "rule": "r"})).unwrap();
    let log =
        eventually(|| Some(service.log()()).filter(|log| log.contains("webhook: job") && log.contains("thehive: job")));
    let store = store(&site);
    eventually(|| store.queue_depths().unwrap().iter().all(|depth| depth.state == "queued").then_some(()));

    let ask = |path: &[&str]| service.client(&token).get::<Value>(path, &[]).unwrap().to_string();
    let (case, told_the_model) = (ask(&["cases", "1"]), model.requests()[1].newest());
    assert!(case.contains("hand_over") && told_the_model.contains("rejected: Bearer ***"), "{case} {told_the_model}");
    let stored = contents(&site.0.path().join("squelch-data")).into_values();
    let told = [log, case, ask(&["runs", "1", "transcript"]), told_the_model, soar.requests()[0].body.to_string()];
    assert!(told.into_iter().chain(stored).all(|text| !text.contains(MARK)));
}

#[test]
fn a_silent_thehive_is_not_waited_for_once_for_each_alert() {
    let thehive = Fault::HangUp.server(99);
    let site = Site::new(&format!("thehive = {{ url = '{}', token.file = 'key', account = 'a' }}", thehive.url));
    site.write("key", SECRET);
    let alerts = (0..20).map(|nth| json!({"_type": "Alert", "_id": format!("~{nth}"), "title": "Odd shell"}));
    assert_eq!(site.serve("--lanes none").sender()(&alerts.collect()).unwrap()["accepted"], 20);
    assert_eq!(thehive.requests().len(), 2);
}
