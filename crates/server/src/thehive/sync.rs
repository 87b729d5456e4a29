//! Asking TheHive for what its webhooks do not say, or did not deliver.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use squelch_connect::http;
use squelch_connect::thehive::{Kind, TheHive, TheHiveSettings};
use squelch_events::AlertFormat;
use squelch_store::{NewAlert, Store, Target};
use tokio::sync::Semaphore;

use super::{own_id, target, to_alert, to_closure};
use crate::Error;
use crate::settings::ServerSettings;

/// Each poll looks this far back, for objects that TheHive indexed late.
const OVERLAP_MS: i64 = 120_000;
/// How long intake does without observables once TheHive has given no reply.
const RESPITE: Duration = Duration::from_secs(30);
/// How many threads intake may have waiting for TheHive. The rest stay free for other requests.
const LOOKUPS: usize = 8;

/// What a look at TheHive's closures brought.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Imported {
    /// Closed cases and alerts that were read.
    pub closures: usize,
    /// Alerts that the store did not have.
    pub alerts: usize,
    /// Statuses that stand for no label, with how often each came.
    pub undecided: std::collections::BTreeMap<String, usize>,
}

/// TheHive and a store.
pub struct TheHiveSync {
    pub(crate) client: TheHive,
    store: Store,
    labels: AlertFormat,
    settings: ServerSettings,
    pub(crate) lookups: Semaphore,
    last_silence: Mutex<Option<Instant>>,
}

impl TheHiveSync {
    /// Contacts nothing.
    pub fn new(
        thehive: &TheHiveSettings,
        store: Store,
        labels: AlertFormat,
        settings: ServerSettings,
    ) -> Result<Self, Error> {
        let (lookups, last_silence) = (Semaphore::new(LOOKUPS), Mutex::default());
        Ok(Self { client: TheHive::new(thehive)?, store, labels, settings, lookups, last_silence })
    }

    /// For an alert whose sender is waiting. A TheHive that hangs costs one time limit, and not one for each alert.
    pub(crate) fn try_to_add_observables(&self, alert: &mut Value) -> Result<(), String> {
        if self.last_silence.lock().is_some_and(|silence| silence.elapsed() < RESPITE) {
            return Err("TheHive has just failed to answer".into());
        }
        self.add_observables(Kind::Alert, alert).map_err(|error| {
            if matches!(error, Error::Http(http::Error::Connect { .. } | http::Error::NoReply { .. })) {
                *self.last_silence.lock() = Some(Instant::now());
            }
            error.to_string()
        })
    }

    /// Adds the observables, which TheHive sends with neither an alert nor a case.
    fn add_observables(&self, kind: Kind, object: &mut Value) -> Result<(), Error> {
        if let Some(id) = object["_id"].as_str() {
            let brief = |full: Value| serde_json::json!({"dataType": full["dataType"], "data": full["data"]});
            object["observables"] =
                self.client.children(kind, id, "observables")?.into_iter().take(200).map(brief).collect();
        }
        Ok(())
    }

    /// The object as an alert, unless the store has it.
    fn fetch_if_new(&self, kind: Kind, mut object: Value) -> Result<Option<NewAlert>, Error> {
        if self.store.alert(&own_id(&object["_id"]).unwrap_or_default())?.is_some() {
            return Ok(None);
        }
        self.add_observables(kind, &mut object)?;
        Ok(Some(to_alert(object).map_err(squelch_store::Error::Invalid)?))
    }

    /// Stores the cases and alerts that were closed or edited since then, with their labels, as history.
    pub fn import_closed(&self, since: Timestamp) -> Result<Imported, Error> {
        let mut imported = Imported::default();
        for kind in [Kind::Case, Kind::Alert] {
            self.client.each_page(kind, ("_updatedAt", since.as_millisecond()), true, |page| {
                page.into_iter().try_for_each(|object| self.take_closure(kind, object, &mut imported))
            })?;
        }
        Ok(imported)
    }

    fn take_closure(&self, kind: Kind, object: Value, imported: &mut Imported) -> Result<(), Error> {
        let id = object["_id"].as_str().unwrap_or_default();
        let mut comments = self.client.children(kind, id, "comments")?;
        // The agent's own comment must not come back as an analyst's note.
        comments.retain(|comment| {
            comment["createdBy"]
                .as_str()
                .is_some_and(|by| self.settings.closer(by) == squelch_records::LabelledBy::Person)
        });
        comments.sort_by_key(|comment| comment["createdAt"].as_i64());
        let comments: Vec<_> = comments.iter().filter_map(|comment| comment["message"].as_str()).collect();
        let closure = to_closure(&object, None, &comments, (&self.labels, &self.settings));
        imported.closures += 1;
        if closure.label.is_none() {
            *imported.undecided.entry(object["status"].as_str().unwrap_or_default().to_owned()).or_default() += 1;
        }

        let whole = target(kind, &object);
        let alerts = if kind == Kind::Case { self.client.children(kind, id, "alerts")? } else { Vec::new() };
        let members = match alerts.is_empty() {
            true => vec![(kind, object)],
            false => alerts.into_iter().map(|alert| (Kind::Alert, alert)).collect(),
        };
        for (kind, member) in members {
            // An alert that was promoted after it arrived is not stored under its case.
            let alone = Target::Member(own_id(&member["_id"]).unwrap_or_default());
            if let Some(alert) = self.fetch_if_new(kind, member)? {
                imported.alerts += usize::from(self.store.accept([&alert.into_history()])?[0].is_new);
            }
            if matches!(whole, Target::SenderCase(_)) {
                self.store.label(&alone, &closure)?;
            }
        }
        self.store.label(&whole, &closure)?;
        Ok(())
    }

    /// Takes the alerts and closures since the last poll. The first poll starts from now.
    pub(crate) fn poll(&self) -> Result<(), Error> {
        const MARK: &str = "thehive.polled";
        let now = self.store.now().as_millisecond();
        if let Some(last) = self.store.mark(MARK)?.and_then(|mark| mark.parse::<i64>().ok()) {
            let since = last - OVERLAP_MS;
            self.client.each_page(Kind::Alert, ("_createdAt", since), false, |page| {
                for object in page.into_iter().filter(|object| object["stage"] != "Closed") {
                    self.store.accept(&self.fetch_if_new(Kind::Alert, object)?)?;
                }
                Ok::<_, Error>(())
            })?;
            self.import_closed(Timestamp::from_millisecond(since).unwrap_or_default())?;
        }
        Ok(self.store.set_mark(MARK, &now.to_string())?)
    }
}
