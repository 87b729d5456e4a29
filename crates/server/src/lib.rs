//! The API, the console and the workers. Knows nothing of the command line.
//!
//! A request's alerts go to disk and are acknowledged. From there on the store carries everything: the gate puts
//! alerts in cases and queues them, triage workers turn cases into outcomes, and the outbox delivers those. Any
//! process on the same store can do any of these steps.

#![warn(missing_docs)]

mod api;
pub mod console;
mod evolve;
mod intake;
mod outbox;
mod settings;
mod stop;
mod thehive;
mod traffic;
mod tuning;
mod workers;

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::SignedDuration;
use secrecy::{ExposeSecret, SecretString};
use squelch_author::tuning::{Rulebook, TuningLane};
use squelch_connect::thehive::TheHiveSettings;
use squelch_connect::webhook::Webhook;
use squelch_events::AlertFormat;
use squelch_records::digest;
use squelch_store::{Store, TRIAGE};
use squelch_triage::Investigator;
use squelch_triage::evolve::Evolver;
use squelch_triage::gate::{Gate, Step};

use api::{Api, Batcher, Counters};
use console::{Console, ConsoleContext};
pub use intake::{Format, read_from_file};
pub use settings::ServerSettings;
pub use thehive::{Imported, TheHiveSync};
pub use traffic::TrafficLane;
pub use tuning::repeat_until_terminated;
use workers::Workers;

/// How long requests, and then jobs, get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(4);

/// Takes a line about something that went wrong while the server runs. The line may quote an alert.
pub type Report = fn(&str);

/// Why the server could not start, or a job failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant is named for its source")]
pub enum Error {
    #[error(transparent)]
    Store(#[from] squelch_store::Error),
    #[error(transparent)]
    Http(#[from] squelch_connect::http::Error),
    #[error(transparent)]
    Secret(#[from] squelch_connect::SecretError),
    #[error(transparent)]
    Tuning(#[from] squelch_author::Error),
    #[error(transparent)]
    Traffic(#[from] squelch_traffic::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the worker panicked, which is a bug")]
    Panic,
}

/// A kind of background work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Puts new alerts in cases.
    Gate,
    /// Investigates cases, if there is a model.
    Triage,
    /// Nominates rules and proposes their tunes, if there are rules.
    Tuning,
    /// Watches the accuracy of triage skills and evolves them again, if there is a model.
    Evolve,
    /// Follows web logs, publishes blocks and answers questions about them.
    Traffic,
    /// Delivers outcomes.
    Outbox,
    /// Polls TheHive and applies retention.
    Upkeep,
}

/// All that a server is made from.
pub struct Server {
    /// Where everything is kept.
    pub store: Store,
    /// The `[server]` table.
    pub settings: ServerSettings,
    /// The team's own dispositions.
    pub labels: AlertFormat,
    /// The work that this process does, besides serving the API.
    pub lanes: Vec<Lane>,
    /// The duplicate gate.
    pub gate: Gate,
    /// The model and its tools. Without one, cases wait in the queue.
    pub investigator: Option<Investigator>,
    /// The rules that can be tuned.
    pub rulebook: Option<Arc<Rulebook>>,
    /// What answers nominations. Without it, they wait in the queue.
    pub tuning: Option<TuningLane>,
    /// Learns triage skills. Without one, their jobs wait in the queue.
    pub evolver: Option<Evolver>,
    /// The web-log sensor and its analyst.
    pub traffic: Option<TrafficLane>,
    /// Where outcomes are posted.
    pub webhook: Option<Webhook>,
    /// Where outcomes are written and closures are read.
    pub thehive: Option<TheHiveSettings>,
    /// A token for sending alerts that is not in the store.
    pub ingest_token: Option<SecretString>,
    /// What the console shows besides the store.
    pub console: ConsoleContext,
    /// Where trouble is told.
    pub report: Report,
    /// Where each finished triage is told, with what it used.
    pub log: fn(&str),
}

impl Server {
    /// Serves until `stop` is ready, and shuts down cleanly. `stop` runs on the server's own runtime.
    pub fn run(mut self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let outbox = [self.webhook.as_ref().map(|_| outbox::WEBHOOK), self.thehive.as_ref().map(|_| outbox::THEHIVE)];
        self.store = self.store.with_outbox(outbox.into_iter().flatten().collect());
        let sync = |thehive| TheHiveSync::new(thehive, self.store.clone(), self.labels.clone(), self.settings.clone());
        let (alerts, tokens) = (self.store.clone(), self.store.clone());
        // Blocking clients may not be dropped on an async thread, so this handle outlives the runtime.
        let api = Arc::new(Api {
            thehive: self.thehive.as_ref().map(sync).transpose()?.map(Arc::new),
            store: self.store.clone(),
            writer: Batcher::start(move |new| alerts.accept(new)),
            tokens: Batcher::start(move |secrets: &[String]| tokens.live_tokens(secrets.iter().map(String::as_str))),
            settings: self.settings.clone(),
            labels: self.labels.clone(),
            ingest_token_hash: self.ingest_token.as_ref().map(|token| digest([token.expose_secret()])),
            rulebook: self.rulebook.clone(),
            site: self.traffic.as_ref().map(|lane| lane.site.clone()),
            body_budget: tokio::sync::Semaphore::new(api::BODY_BUDGET),
            counters: Arc::default(),
            last_outage: Default::default(),
            report: self.report,
        });
        self.console.site = api.site.clone();
        let console = Arc::new(Console::new(&mut self));
        let runtime = tokio::runtime::Builder::new_multi_thread().max_blocking_threads(32).enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let workers = self.start_workers(&api, console.clone());
        let router = api::router(api.clone()).merge(console::router(&console));
        let stop = async {
            stop.await;
            console.end_streams();
        };
        runtime.block_on(api::listen(listener, router, api.settings.max_connections.get().into(), stop, GRACE));
        workers.shut_down(GRACE);
        runtime.shutdown_timeout(Duration::from_secs(1));
        Ok(())
    }

    fn start_workers(self, api: &Api, console: Arc<Console>) -> Workers {
        let Server { store, settings, lanes, gate, investigator, webhook, report, log, .. } = self;
        let mut workers = Workers::new(store.clone(), Duration::from_secs(settings.lease_seconds.get().into()), report);
        if lanes.contains(&Lane::Gate) {
            let (store, counters, stop) = (store.clone(), api.counters.clone(), workers.stop());
            workers.repeat("gate", move || {
                let mut next = gate.stepper(&store);
                while let Some(step) = next()?
                    && !stop.wait(note_step(&step, &counters, report))
                {}
                Ok(Duration::from_millis(100))
            });
        }
        if let Some(investigator) = investigator.filter(|_| lanes.contains(&Lane::Triage)) {
            let (store, stop) = (store.clone(), workers.stop());
            workers.serve(TRIAGE, settings.workers.get(), move |lease| {
                if let Some(triaged) = investigator.triage_case(&store, lease, || stop.wait(Duration::ZERO))? {
                    log(&format!("case {}: {triaged}", lease.subject));
                }
                Ok(())
            });
        }
        if let Some(lane) = self.tuning.filter(|_| lanes.contains(&Lane::Tuning)) {
            tuning::start(&mut workers, lane, &store, log);
        }
        if let Some(evolver) = self.evolver.filter(|_| lanes.contains(&Lane::Evolve)) {
            evolve::start(&mut workers, &store, evolver, log);
        }
        if let Some(lane) = self.traffic.filter(|_| lanes.contains(&Lane::Traffic)) {
            traffic::start(&mut workers, lane, report, log);
        }
        if lanes.contains(&Lane::Outbox) {
            if let Some(webhook) = webhook {
                let store = store.clone();
                workers.serve(outbox::WEBHOOK, 2, move |lease| {
                    outbox::deliver(&store, lease, |news| news.send_to_webhook(&webhook))
                });
            }
            if let Some(thehive) = api.thehive.clone() {
                let store = store.clone();
                // One thread, so that two outcomes of a case do not race for its tags.
                workers.serve(outbox::THEHIVE, 1, move |lease| {
                    outbox::deliver(&store, lease, |news| news.send_to_thehive(&thehive.client))
                });
            }
        }
        let surveys = lanes.contains(&Lane::Upkeep);
        workers.repeat("rules", move || console.follow_rules(surveys).map(|()| Duration::from_secs(300)));
        if lanes.contains(&Lane::Upkeep) {
            if let Some((thehive, settings)) = api.thehive.clone().zip(self.thehive) {
                let pause = Duration::from_secs(settings.poll_seconds.get().into());
                workers.repeat("thehive", move || thehive.poll().map(|()| pause));
            }
            if settings.retention_days > 0 {
                let kept = SignedDuration::from_hours(24 * i64::from(settings.retention_days));
                let stop = workers.stop();
                workers.repeat("retention", move || {
                    store.forget(store.now() - kept, || !stop.wait(Duration::from_millis(20)))?;
                    Ok(Duration::from_secs(3600))
                });
            }
        }
        workers
    }
}

/// Returns how long to pause before the gate's next step.
fn note_step(step: &Step, counters: &Counters, report: Report) -> Duration {
    counters.parked.fetch_add(step.parked, Relaxed);
    counters.duplicates.fetch_add(step.duplicates, Relaxed);
    counters.closed.fetch_add(step.closed, Relaxed);
    counters.gate_faults.fetch_add(step.faults.len(), Relaxed);
    if let Some(first) = step.faults.first() {
        report(&format!("gate: sent {} alerts straight to triage: {first}", step.faults.len()));
    }
    // A short pause gathers a trickle of alerts into one commit, which leaves the disk to intake.
    if step.is_behind { Duration::ZERO } else { Duration::from_millis(20) }
}

/// Ready once the process is asked to end, by Ctrl-C or SIGTERM. It listens from this call on, which must be made on
/// the server's runtime.
#[cfg(unix)]
pub fn termination() -> impl Future<Output = ()> {
    use tokio::signal::unix::{SignalKind, signal};
    let signals = signal(SignalKind::terminate()).and_then(|term| Ok((term, signal(SignalKind::interrupt())?)));
    async {
        let Ok((mut term, mut interrupt)) = signals else { return std::future::pending().await };
        tokio::select! { _ = term.recv() => (), _ = interrupt.recv() => () }
    }
}

/// Ready once the process is asked to end, by Ctrl-C.
#[cfg(not(unix))]
pub async fn termination() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}
