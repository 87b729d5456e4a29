//! The rules repository: its history, its own validator, and merge requests against it. Knows nothing of models.

#![warn(missing_docs)]

#[macro_use(regex)]
extern crate squelch_records;

mod checkout;
pub mod client;
pub mod describe;
mod file;
pub mod git;
pub mod markdown;
pub mod publish;
mod rules;
pub mod validator;

pub use checkout::Checkout;
pub use file::File;
pub use rules::Rules;
