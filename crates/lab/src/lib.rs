//! Proves that an attack still fires its rule, and says where that broke. Knows nothing of forges.
//!
//! A [`Test`] is TTPForge YAML, which [`check`] validates. [`Lab::run`] takes it to a host of the inventory, and
//! [`Lab::verify`] follows it through the telemetry to the detection. Every result goes into the store.

#[macro_use(regex)]
extern crate squelch_records;

mod approval;
mod catalogue;
mod guard;
mod host;
mod junit;
mod run;
mod settings;
mod test;
mod verify;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use squelch_engine::source::{Answer, EventSource};
use squelch_events::Mapping;
use squelch_rules::{Diagnostic, RuleSet};
use squelch_store::Store;

pub use junit::junit;
pub use settings::{Host, LabSettings, System};
pub use test::{Arguments, Test, check};
pub use writer::{Assignment, Review, Written};

/// Why a test was not run, or its result not kept.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the test is refused: {}", reasons(.0))]
    Invalid(Vec<Diagnostic>),
    #[error("{0}")]
    Refused(String),
    #[error("a model wrote this test, so it waits for a person to approve proposal {0}")]
    NeedsApproval(i64),
    #[error("{0}")]
    Host(String),
    #[error(transparent)]
    Store(#[from] squelch_store::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

fn reasons(findings: &[Diagnostic]) -> String {
    let reason = |finding: &Diagnostic| format!("line {}: {}", finding.line(), finding.fault.message);
    Vec::from_iter(findings.iter().map(reason)).join("; ")
}

/// Opens the source anew for each poll, since a test may bring a field that its index did not have.
pub type Connect = Arc<dyn Fn() -> Answer<Box<dyn EventSource>> + Send + Sync>;

/// The hosts, and all that their tests are held against.
#[derive(Clone)]
pub struct Lab {
    pub settings: LabSettings,
    pub store: Store,
    pub rules: Arc<RuleSet>,
    pub mapping: Mapping,
    /// Where the hosts' events end up.
    pub events: Option<Connect>,
    /// Whether to stop, as after Ctrl-C. Cleanup runs all the same.
    pub is_stopped: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Takes a line about what is going on.
    pub progress: fn(&str),
}

impl Lab {
    /// Waits for `length`, and returns false if it was told to stop.
    fn pause(&self, length: Duration) -> bool {
        let start = Instant::now();
        while !(self.is_stopped)() && start.elapsed() < length {
            std::thread::sleep(length.saturating_sub(start.elapsed()).min(Duration::from_millis(50)));
        }
        !(self.is_stopped)()
    }
}
