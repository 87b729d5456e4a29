//! The threads that work through the queues, and those that do a chore again and again.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use squelch_store::{Lease, Store};

use crate::stop::Stop;
use crate::{Error, Report};

const IDLE: Duration = Duration::from_millis(200);
/// Doubles with each failure in a row, up to about half a minute.
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Workers {
    crew: Arc<Crew>,
    threads: Vec<JoinHandle<()>>,
    /// Leases are renewed until the last job has ended, which is after the workers are told to stop.
    stop_renewing: Stop,
}

struct Crew {
    store: Store,
    term: Duration,
    report: Report,
    stop: Stop,
    held: Mutex<HashMap<thread::ThreadId, Lease>>,
}

/// A panic costs one job or one round, and not the thread.
fn guarded<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Error::Panic))
}

impl Workers {
    pub fn new(store: Store, term: Duration, report: Report) -> Workers {
        let crew = Arc::new(Crew { store, term, report, stop: Stop::default(), held: Mutex::default() });
        let stop_renewing = Stop::default();
        let (renewer, stop) = (crew.clone(), stop_renewing.clone());
        thread::spawn(move || {
            while !stop.wait(term / 4) {
                renewer.each_lease("renew", |lease| renewer.store.renew(lease, term));
            }
        });
        Workers { crew, threads: Vec::new(), stop_renewing }
    }

    /// Is set when shutdown begins.
    pub fn stop(&self) -> Stop {
        self.crew.stop.clone()
    }

    /// Runs `chore` until shutdown. It returns how long to pause before the next round.
    pub fn repeat(&mut self, name: &'static str, chore: impl Fn() -> Result<Duration, Error> + Send + 'static) {
        let crew = self.crew.clone();
        self.threads.push(thread::spawn(move || {
            let (mut pause, mut failures) = (Duration::ZERO, 0);
            while !crew.stop.wait(pause) {
                (pause, failures) = guarded(&chore).map(|pause| (pause, 0)).unwrap_or_else(|error| {
                    (crew.report)(&format!("{name}: {error}"));
                    (AFTER_FAILURE * (1 << failures), (failures + 1).min(5))
                });
            }
        }));
    }

    /// Works through a lane with `count` threads. `work` ends the job itself; if it fails, the job is tried again.
    pub fn serve(
        &mut self,
        lane: &'static str,
        count: u16,
        work: impl Fn(&Lease) -> Result<(), Error> + Send + Sync + 'static,
    ) {
        let work = Arc::new(work);
        for _ in 0..count {
            let (crew, work) = (self.crew.clone(), work.clone());
            self.repeat(lane, move || crew.take_job(lane, &*work));
        }
    }

    /// Takes no more jobs and waits for `grace` at most. Jobs still running then are given back, to be resumed at once
    /// by any worker; the store refuses whatever their threads still try to write.
    pub fn shut_down(self, grace: Duration) {
        self.crew.stop.set();
        let deadline = Instant::now() + grace;
        while Instant::now() < deadline && !self.threads.iter().all(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(10));
        }
        self.stop_renewing.set();
        self.crew.each_lease("give back", |lease| self.crew.store.release(lease));
    }
}

impl Crew {
    fn take_job(&self, lane: &str, work: &dyn Fn(&Lease) -> Result<(), Error>) -> Result<Duration, Error> {
        let Some(lease) = self.store.claim(lane, self.term)? else { return Ok(IDLE) };
        self.held.lock().insert(thread::current().id(), lease.clone());
        let result = guarded(|| work(&lease));
        self.held.lock().remove(&thread::current().id());
        if let Err(error) = result {
            (self.report)(&format!("{lane}: job {}, attempt {}: {error}", lease.job, lease.attempt));
            unless_lost(self.store.fail(&lease, &error.to_string()))?;
        }
        Ok(Duration::ZERO)
    }

    fn each_lease(&self, verb: &str, act: impl Fn(&Lease) -> squelch_store::Result<()>) {
        let leases: Vec<Lease> = self.held.lock().values().cloned().collect();
        for lease in leases {
            if let Err(error) = unless_lost(act(&lease)) {
                (self.report)(&format!("{}: cannot {verb} job {}: {error}", lease.lane, lease.job));
            }
        }
    }
}

/// A job that has ended, or is another worker's, needs nothing more from this one.
fn unless_lost(result: squelch_store::Result<()>) -> squelch_store::Result<()> {
    result.or_else(|error| if matches!(error, squelch_store::Error::LeaseLost) { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use squelch_records::Alert;
    use squelch_store::{NewAlert, TRIAGE};
    use squelch_triage::gate::Gate;

    use super::*;

    const TERM: Duration = Duration::from_secs(60);

    fn store_with_a_job() -> Store {
        let store = Store::in_memory().unwrap();
        store.accept([&NewAlert::new(Alert { rule: "r".into(), ..Alert::default() }, None, None).unwrap()]).unwrap();
        Gate::new(Default::default(), &Default::default(), &[]).step(&store).unwrap();
        store
    }

    #[test]
    fn a_panic_is_a_failed_attempt() {
        let (store, (started, start)) = (store_with_a_job(), channel());
        let mut workers = Workers::new(store.clone(), TERM, |_| ());
        workers.serve(TRIAGE, 1, move |_| {
            started.send(()).unwrap();
            panic!("a bug")
        });
        start.recv().unwrap();
        workers.shut_down(TERM);
        assert_eq!(store.queue_depths().unwrap()[0].state, "queued");
        let later = store.now() + TERM;
        assert_eq!(store.with_clock(move || later).claim(TRIAGE, TERM).unwrap().unwrap().attempt, 2);
    }

    #[test]
    fn a_long_job_keeps_its_lease_and_is_given_back_at_shutdown() {
        let (started, start) = channel();
        // The workers' clock jumps an hour once the job is theirs, so only a renewal can hold it that long.
        let (store, ahead) = (store_with_a_job(), Arc::new(Mutex::new(Duration::ZERO)));
        let (now, offset, (read, readings)) = (store.now(), ahead.clone(), channel());
        let clock = move || {
            let offset = *offset.lock();
            read.send(offset).ok();
            now + offset
        };
        let (mut workers, done) = (Workers::new(store.clone().with_clock(clock), TERM / 1000, |_| ()), Stop::default());
        let finish = done.clone();
        workers.serve(TRIAGE, 1, move |lease| {
            started.send(lease.clone()).unwrap();
            finish.wait(TERM);
            Ok(())
        });
        let lease = start.recv().unwrap();
        *ahead.lock() = TERM * 60;
        readings.iter().find(|offset| !offset.is_zero()).unwrap();
        let rival = store.with_clock(move || now + TERM * 60);
        assert!(rival.claim(TRIAGE, TERM).unwrap().is_none());

        workers.shut_down(Duration::ZERO);
        assert_eq!(rival.claim(TRIAGE, TERM).unwrap().unwrap().attempt, 1);
        assert!(rival.begin_run(&lease).is_err());
        done.set();
    }
}
