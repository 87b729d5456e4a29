//! Connections to outside services, over one HTTP client. Knows nothing of models.

#![warn(missing_docs)]

pub mod http;
mod secret;
pub mod siem;
pub mod thehive;
pub mod webhook;

pub use secrecy::SecretString;
pub use secret::{SecretError, SecretSource};
