//! Group commit: the requests that arrive while one commit is being synced share the next.

use std::sync::mpsc;
use std::thread;

use squelch_store::{Accepted, Error, NewAlert, Result, Store};
use tokio::sync::oneshot;

/// A commit takes no further request once it has this many alerts, so that other writers get their turn.
const COMMIT_ALERTS: usize = 5_000;

type Request = (Vec<NewAlert>, oneshot::Sender<Result<Vec<Accepted>>>);

pub struct Writer(mpsc::Sender<Request>);

impl Writer {
    pub fn start(store: Store) -> Writer {
        let (sender, requests) = mpsc::channel::<Request>();
        thread::spawn(move || {
            while let Ok(first) = requests.recv() {
                let (mut alerts, mut group) = (first.0.len(), vec![first]);
                while alerts < COMMIT_ALERTS
                    && let Ok(next) = requests.try_recv()
                {
                    alerts += next.0.len();
                    group.push(next);
                }
                let mut receipts = store.accept(group.iter().flat_map(|(alerts, _)| alerts)).map(Vec::into_iter);
                for (alerts, reply) in group {
                    let own = receipts.as_mut().map(|receipts| receipts.take(alerts.len()).collect());
                    // A sender that has hung up will deliver again.
                    let _ = reply.send(own.map_err(|error| error.clone()));
                }
            }
        });
        Writer(sender)
    }

    /// Returns once the alerts are on disk.
    pub async fn store(&self, alerts: Vec<NewAlert>) -> Result<Vec<Accepted>> {
        let gone = || Error::Database("the writer has stopped".into());
        let (reply, receipts) = oneshot::channel();
        self.0.send((alerts, reply)).map_err(|_| gone())?;
        receipts.await.map_err(|_| gone())?
    }
}
