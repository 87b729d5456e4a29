//! The records that every part of Squelch shares: alerts, labels and the proof that a change carries.

#[macro_use]
mod named;

mod alert;
mod figures;
mod file;
mod lab;
mod label;
mod logsource;
mod mode;
mod proof;
mod proposal;
mod text;
mod tune;
mod verdict;

pub use alert::{Alert, Entities, Severity, Source};
pub use figures::{Count, Dollars, Percent};
pub use file::{MAX_FILE_BYTES, check_size, decode, read_file, read_text};
pub use lab::{LabDetection, LabOutcome, LabPetition, LabPurpose, LabRun, LabStep, LabTelemetry};
pub use label::{Label, LabelledBy};
pub use logsource::LogSource;
pub use mode::Mode;
pub use proof::{Flag, FlagKind, Gate, GateKind, GateStatus, Proof};
pub use proposal::{Proposal, ProposalKind, ProposalState};
pub use text::{capitalised, digest, loose_name, printable, shorten, some_of};
pub use tune::{NominationState, PublicationState, TuneBody, TunedBy};
pub use verdict::{Confidence, Disposition, Evidence, MAX_VERDICT_TEXT, TuningCandidate, TuningCategory, Verdict};
