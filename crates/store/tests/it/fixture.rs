use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use squelch_records::{Alert, Label, LabelledBy};
use squelch_store::{Case, Closure, Lease, NewAlert, Outcome, Store, TRIAGE};

pub const TERM: Duration = Duration::from_secs(30);
pub const DAY: i64 = 86_400;

/// An empty store, with a clock that only the test moves.
pub struct Fixture {
    store: Store,
    seconds: Arc<AtomicI64>,
    folder: tempfile::TempDir,
    url: Option<String>,
}

impl std::ops::Deref for Fixture {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Fixture {
    pub fn sqlite() -> Fixture {
        Fixture::new(tempfile::tempdir().unwrap(), None)
    }

    pub fn postgres() -> Fixture {
        let (url, folder) = (std::env::var("SQUELCH_TEST_POSTGRES_URL").unwrap(), tempfile::tempdir().unwrap());
        let schema = format!("s{}", squelch_records::digest([folder.path().to_str().unwrap()]));
        let fixture_url = format!("{url}?options=-csearch_path%3D{schema}&application_name={schema}");
        postgres::Client::connect(&url, postgres::NoTls)
            .unwrap()
            .batch_execute(&format!("CREATE SCHEMA {schema}"))
            .unwrap();
        Fixture::new(folder, Some(fixture_url))
    }

    fn new(folder: tempfile::TempDir, url: Option<String>) -> Fixture {
        let seconds = Arc::new(AtomicI64::new(20_000 * DAY));
        let mut fixture = Fixture { store: Store::in_memory().unwrap(), seconds, folder, url };
        fixture.store = fixture.another().unwrap();
        fixture
    }

    /// The same database through connections of its own, as another process has.
    pub fn another(&self) -> squelch_store::Result<Store> {
        let store = self.url.as_deref().map_or_else(|| Store::open(self.folder.path()), Store::connect)?;
        let seconds = self.seconds.clone();
        Ok(store.with_outbox(vec!["webhook"]).with_clock(move || Timestamp::from_second(seconds.load(SeqCst)).unwrap()))
    }

    /// Changes the database behind the store's back.
    pub fn tamper(&self, sql: &str) {
        match &self.url {
            Some(url) => postgres::Client::connect(url, postgres::NoTls).unwrap().batch_execute(sql).unwrap(),
            None => {
                let file = self.folder.path().join(squelch_store::DATABASE_FILE);
                rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap();
            }
        }
    }

    pub fn pass(&self, seconds: i64) {
        self.seconds.fetch_add(seconds, SeqCst);
    }

    pub fn add(&self, record: Value) -> squelch_store::Accepted {
        self.accept([&new_alert(record)]).unwrap().remove(0)
    }

    /// Stores an alert and parks it, due now, in `case` or a new one.
    pub fn park(&self, record: Value, case: Option<i64>) -> i64 {
        let (stored, now) = (self.alert(&self.add(record).id).unwrap().unwrap(), self.now());
        let new = Case {
            id: 0,
            sender_case: stored.sender_case,
            title: "t".into(),
            rule: stored.alert.rule,
            severity: stored.alert.severity.unwrap_or(squelch_records::Severity::Medium),
            lead_alert: stored.number,
            alerts: 1,
            first_time: now,
            updated: now,
            triaged: None,
            closed: None,
            outcome: None,
        };
        let place = |cases: &mut squelch_store::Grouping| {
            let id = case.map_or_else(|| cases.open(new), Ok)?;
            stored.alert.entities.keys().try_for_each(|key| cases.note_entity(id, &key, now))?;
            cases.place(stored.number, id, Some(now)).map(|()| id)
        };
        self.group(place).unwrap()
    }

    /// Stores an alert as a duplicate in `case`.
    pub fn repeat(&self, id: &str, case: i64) {
        let number = self.alert(&self.add(plain(id)).id).unwrap().unwrap().number;
        self.group(|cases| cases.place(number, case, None)).unwrap();
    }

    pub fn take(&self) -> Option<Lease> {
        self.claim(TRIAGE, TERM).unwrap()
    }

    pub fn label_of(&self, id: &str) -> Option<(Label, LabelledBy)> {
        let alert = self.alert(id).unwrap().unwrap().alert;
        alert.label.zip(alert.labelled_by)
    }
}

pub fn alert(record: &Value) -> Alert {
    serde_json::from_str(&record.to_string()).unwrap()
}

pub fn new_alert(record: Value) -> NewAlert {
    NewAlert::new(alert(&record), record["case"].as_str().map(Into::into), None).unwrap()
}

pub fn plain(id: &str) -> Value {
    json!({"id": id, "rule": "r"})
}

pub fn closure(label: Label, by: LabelledBy) -> Closure {
    Closure { label: Some(label), by, analyst: None, note: None, time: None }
}

pub fn verdict(justification: &str) -> Outcome {
    let verdict =
        json!({"disposition": "escalate", "confidence": "low", "justification": justification, "evidence": []});
    Outcome::Verdict(serde_json::from_value(verdict).unwrap())
}
