//! A server and three workers under load, killed at random, and their database too.
//!
//! `SQUELCH_CHAOS_SEED` picks the victims, the moments and the model's faults. `SQUELCH_CHAOS_ROUNDS` makes a run longer.

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};
use squelch_agent::scripted::{ScriptedModel, Step, TestServer};
use squelch_store::{AlertFilter, AlertState, Outcome, Store};

use super::{close, from_test_services, number, seed};
use crate::service::{Service, Site, eventually, signal};

const LANES: [&str; 4] = ["gate", "gate,triage,outbox", "gate,triage,outbox", "gate,triage,outbox"];
/// What a call reserves and costs, in millionths of a dollar. They are equal, so one call too many shows.
const CALL: u64 = 50_000;
const ACCOUNT: &str = "squelch@example.org";

/// What the outside world has seen.
#[derive(Default)]
struct World {
    billed_calls: AtomicU64,
    /// By the id of TheHive's case.
    comments: Mutex<BTreeMap<String, Vec<Value>>>,
    /// Whether the model, the SOAR and TheHive have acted on a request since the flag was cleared.
    has_acted: [AtomicBool; 3],
}

impl World {
    /// Gives a kill that waits for this service the time to fall between its act and its answer.
    fn act(&self, service: usize) {
        if !self.has_acted[service].swap(true, SeqCst) {
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn model(self: Arc<Self>, mut random: Rng) -> ScriptedModel {
        ScriptedModel::reacting(move |_| {
            let step = match random.u8(..40) {
                0 => return Some(Step::Reject(503, "overloaded_error")),
                1 => Step::Break(close().into()),
                2 => Step::StreamError,
                3 => Step::Say("It is benign.".into()),
                _ => close(),
            };
            self.billed_calls.fetch_add(1, SeqCst);
            self.act(0);
            Some(step)
        })
    }

    fn soar(self: Arc<Self>) -> TestServer {
        TestServer::start(move |_| {
            self.act(1);
            Some((200, String::new()))
        })
    }

    fn thehive(self: Arc<Self>) -> TestServer {
        TestServer::start(move |request| {
            let mut comments = self.comments.lock().unwrap();
            if let Some(case) = request.path.strip_suffix("/comment").and_then(|path| path.rsplit('/').next()) {
                let comment = json!({"message": request.body["message"], "createdBy": ACCOUNT});
                comments.entry(case.into()).or_default().push(comment);
                self.act(2);
            }
            let asked = request.body["query"][0]["idOrName"].as_str().and_then(|case| comments.get(case));
            Some((200, json!(asked.unwrap_or(&Vec::new())).to_string()))
        })
    }
}

/// A PostgreSQL that no other test uses. Dropping it is a crash: it writes nothing more, and recovers from its log.
struct Cluster(Child);

impl Cluster {
    fn start(url: &str) -> Cluster {
        let cluster = Cluster(Command::new(from_test_services("SPARE_POSTGRES")).stdin(Stdio::null()).spawn().unwrap());
        eventually(|| postgres::Client::connect(url, postgres::NoTls).ok());
        cluster
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        signal(&self.0, "QUIT");
        self.0.wait().unwrap();
    }
}

fn alert(id: &str, case: &str) -> Value {
    json!({"id": id, "rule": "r", "case": format!("thehive:{case}"), "entities": {"host": case}})
}

/// Sends alerts for eight new cases while `strike` runs. An alert that is not acknowledged is sent again, as it must be.
fn under_load(server: &mut [Service], round: u64, sent: &mut [u64], strike: impl FnOnce(&mut [Service])) {
    let (send, is_over) = (server[0].sender(), Arc::new(()));
    thread::scope(|scope| {
        for (sender, count) in sent.iter_mut().enumerate() {
            let (send, load) = (&send, Arc::downgrade(&is_over));
            scope.spawn(move || {
                while load.strong_count() > 0 {
                    let alert = alert(&format!("{sender}-{count}"), &format!("{round}-{sender}-{}", *count / 8 % 4));
                    *count += u64::from(send(&alert).is_ok());
                    thread::sleep(Duration::from_millis(2));
                }
            });
        }
        // It is dropped after a panic too, so the senders always stop.
        let _load = is_over;
        strike(server);
    });
}

fn run(database_url: Option<&str>, rounds: u64) {
    let (rounds, mut random, world) =
        (number("SQUELCH_CHAOS_ROUNDS", rounds), Rng::with_seed(seed()), Arc::<World>::default());
    let (model, soar, thehive) = (world.clone().model(random.fork()), world.clone().soar(), world.clone().thehive());
    let most_calls = 14 * rounds;
    let site = Site::new(&format!(
        "model = {{ provider = 'openai', name = 'm', url = '{}/v1', max_tokens = 50, prices.m = {{ input = 0, output = 1000 }} }}
         agent.daily_cap = {}
         webhook = {{ url.file = 'hook', secret.file = 'key' }}
         thehive = {{ url = '{}', token.file = 'key', account = '{ACCOUNT}' }}
         gate.burst = 1000000
         server = {{ lease_seconds = 2{} }}",
        model.url,
        (most_calls * CALL) as f64 / 1e6,
        thehive.url,
        if database_url.is_some() { ", database.file = 'database'" } else { "" },
    ));
    site.write("hook", &soar.url);
    site.write("key", "key-0123456789");
    site.write("database", database_url.unwrap_or_default());
    let mut cluster = database_url.map(Cluster::start);
    let start = |process: usize| site.serve(&format!("--lanes {}", LANES[process]));
    let (mut processes, mut sent) = (Vec::from_iter((0..LANES.len()).map(start)), [0; 2]);
    let store = database_url.map_or_else(|| super::store(&site), |url| Store::connect(url).unwrap());
    let (first_day, logs) = (store.today(), &mut Vec::from_iter(processes.iter().map(Service::log)));

    for round in 0..rounds {
        under_load(&mut processes, round, &mut sent, |processes| {
            thread::sleep(Duration::from_millis(random.u64(..200)));
            if let Some(has_acted) = world.has_acted.get(random.usize(..4)) {
                has_acted.store(false, SeqCst);
                let patience = Instant::now() + Duration::from_millis(500);
                while !has_acted.load(SeqCst) && Instant::now() < patience {
                    thread::sleep(Duration::from_millis(1));
                }
            }
            if let Some(url) = database_url.filter(|_| round % 4 == 2) {
                drop(cluster.take());
                assert_eq!(processes[0].sender()(&alert("refused", "none")).unwrap_err().status(), Some(503));
                cluster = Some(Cluster::start(url));
                // The same process takes alerts again.
                eventually(|| processes[0].sender()(&alert(&format!("after-{round}"), "restarts")).ok());
                return;
            }
            let chosen = random.u8(1..16);
            let victims = (0..LANES.len()).filter(|process| (chosen >> process) & 1 == 1);
            victims.clone().for_each(|victim| processes[victim].kill());
            for victim in victims {
                processes[victim] = start(victim);
                logs.push(processes[victim].log());
            }
        });
    }

    let is_done = || store.backlog().unwrap() == 0 && store.queue_depths().unwrap().is_empty();
    eventually(|| is_done().then_some(()));
    // Now all the workers race for what is left under the cap.
    let left = most_calls.saturating_sub(store.spent_today().unwrap() / CALL);
    let last = Vec::from_iter((0..left + 12).map(|nth| format!("last-{nth}")));
    processes[0].sender()(&last.iter().map(|id| alert(id, id)).collect()).unwrap();
    eventually(|| is_done().then_some(()));

    let earlier =
        sent.iter().enumerate().flat_map(|(sender, count)| (0..*count).map(move |nth| format!("{sender}-{nth}")));
    for id in earlier.chain(last) {
        let stored = store.alert(&id).unwrap().unwrap_or_else(|| panic!("{id} was acknowledged and is missing"));
        assert!(matches!(stored.state, AlertState::Triaged | AlertState::Duplicate), "{stored:?}");
    }
    let (verdicts, billed) = (check_outcomes(&store, &world, &soar), world.billed_calls.load(SeqCst));
    eprintln!("{sent:?} alerts, {verdicts} verdicts, {billed} of {most_calls} calls, {} processes", logs.len());
    assert!(verdicts > 0 && verdicts <= billed);
    // The cap starts afresh at midnight.
    if store.today() == first_day {
        assert!(billed <= most_calls);
        assert_eq!(store.spent_today().unwrap(), most_calls * CALL);
    }
    if let Some(config) = database_url.map(|url| url.parse::<postgres::Config>().unwrap()) {
        let (password, logs) =
            (String::from_utf8_lossy(config.get_password().unwrap()), String::from_iter(logs.iter().map(|log| log())));
        assert!(logs.contains("database:") && !logs.contains(&*password));
    }
}

/// Each alert is in one case, which was decided once and commented on once. Returns the number of verdicts.
fn check_outcomes(store: &Store, world: &World, soar: &TestServer) -> u64 {
    let mut delivered = BTreeMap::new();
    for request in soar.requests() {
        let decision = json!([request.body["case"]["id"], request.body["type"]]);
        assert_eq!(*delivered.entry(request.body["id"].as_i64().unwrap()).or_insert(decision.clone()), decision);
    }
    let (cases, comments, mut verdicts) =
        (store.cases(i64::MAX, 1_000_000).unwrap(), world.comments.lock().unwrap(), 0);
    for case in &cases {
        let [only] = &store.outcomes(case.id).unwrap()[..] else { panic!("{case:?} has not one outcome") };
        let kind = match &only.outcome {
            Outcome::Verdict(_) => "verdict",
            Outcome::HandOver { reason, .. } if reason.contains("cap") => "hand_over",
            other => panic!("{other:?}"),
        };
        verdicts += u64::from(kind == "verdict");
        assert_eq!(delivered.remove(&only.id), Some(json!([case.id, kind])));
        if let Some(name) = case.sender_case.as_deref().and_then(|name| name.strip_prefix("thehive:")) {
            assert_eq!(comments.get(name).map(Vec::len), Some(1), "{case:?}");
        }
    }
    assert!(delivered.is_empty(), "the store has lost {delivered:?}");
    assert_eq!(
        cases.iter().map(|case| case.alerts as usize).sum::<usize>(),
        store.each_alert(AlertFilter::All).count()
    );
    verdicts
}

#[test]
fn kills_lose_nothing_double_nothing_and_keep_the_cap() {
    run(None, 4);
}

#[test]
#[ignore = "needs scripts/test-services"]
fn kills_and_crashes_of_postgres_lose_nothing_double_nothing_and_keep_the_cap() {
    run(Some(&from_test_services("SPARE_POSTGRES_URL")), 7);
}
