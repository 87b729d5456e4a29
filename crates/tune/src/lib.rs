//! Finds the exclusion that quiets a rule, and proves it.
//!
//! [`Evidence`] holds what people closed. The miner describes the benign part in conditions that an attacker
//! cannot cheaply meet, the bypass check tries them as that attacker, and the gates and flags make the proof.

#[macro_use(regex)]
extern crate squelch_records;

mod alternatives;
mod bypass;
mod cases;
mod choices;
mod describe;
mod doubt;
mod evidence;
mod file_edit;
mod knowledge;
mod lint;
mod mine;
mod noisy;
mod prove;
mod request;
mod roles;
mod stamp;
mod tuner;
mod watch;
mod witness;

pub use alternatives::Alternative;
pub use bypass::{Bypass, BypassReport};
pub use cases::{Case, CaseResult, Expect, cases_path, orphaned_cases, run_cases};
pub use choices::{CHOICES_FILE, Choices, RuleChoices};
pub use describe::{Describer, Description, Feature, Outlines};
pub use doubt::Doubt;
pub use evidence::{Counts, Evidence, Gatherer, Intake, RuleEvidence, detections};
pub use file_edit::FileEdit;
pub use knowledge::{Knowledge, KnowledgeSettings};
pub use lint::{LintSettings, lint, sarif};
pub use noisy::{Noise, rank};
pub use prove::{Backtest, Proposal, Spread};
pub use request::{Placement, Request, requests};
pub use stamp::Stamp;
pub use tuner::{Edit, LaterCheck, Outcome, Report, TuneSettings, Tuner};
pub use watch::{Concern, Watch, Watched};
