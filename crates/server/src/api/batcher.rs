//! The requests that arrive while the store works on others share its next transaction, and so one sync of the disk.

use std::sync::mpsc;
use std::thread;

use squelch_store::{Error, Result};
use tokio::sync::oneshot;

/// A batch takes no further request once it has this many items, so that other writers get their turn.
const BATCH: usize = 5_000;

type Request<Item, Answer> = (Vec<Item>, oneshot::Sender<Result<Vec<Answer>>>);

pub struct Batcher<Item, Answer>(mpsc::Sender<Request<Item, Answer>>);

impl<Item: Send + 'static, Answer: Send + 'static> Batcher<Item, Answer> {
    /// `work` gives one answer for each item.
    pub fn start(work: impl Fn(&[Item]) -> Result<Vec<Answer>> + Send + 'static) -> Self {
        let (sender, requests) = mpsc::channel::<Request<Item, Answer>>();
        thread::spawn(move || {
            while let Ok((mut items, reply)) = requests.recv() {
                let mut replies = vec![(items.len(), reply)];
                while items.len() < BATCH
                    && let Ok((more, reply)) = requests.try_recv()
                {
                    replies.push((more.len(), reply));
                    items.extend(more);
                }
                let mut answers = work(&items).map(Vec::into_iter);
                drop(items);
                for (count, reply) in replies {
                    let own = answers.as_mut().map(|answers| answers.take(count).collect());
                    // A sender that has hung up will ask again.
                    let _ = reply.send(own.map_err(|error| error.clone()));
                }
            }
        });
        Batcher(sender)
    }

    /// Returns once a transaction that began after this call has ended.
    pub async fn ask(&self, items: Vec<Item>) -> Result<Vec<Answer>> {
        let gone = || Error::Database("its thread has stopped".into());
        let (reply, answers) = oneshot::channel();
        self.0.send((items, reply)).map_err(|_| gone())?;
        answers.await.map_err(|_| gone())?
    }
}
