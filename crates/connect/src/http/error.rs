//! What can go wrong in a call, worded for the person who has to fix it.

use std::time::Duration;

/// A failed call. `call` is the method and the URL without its query; no variant holds the credential.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum Error {
    /// The settings cannot give a working, safe client.
    #[error("{0}")]
    Settings(String),
    /// No connection was made, so the server did not act.
    #[error("{call}: cannot connect ({cause}); check the URL, the network and, for a private CA, `ca_file`")]
    Connect { call: String, cause: String },
    /// The request may have been carried out, but its reply was late or broken.
    #[error("{call}: no complete reply ({cause})")]
    NoReply { call: String, cause: String },
    /// The server turned the request away for now.
    #[error("{call}: rate limited; try again {}", when(*.wait))]
    RateLimited { call: String, wait: Option<Duration> },
    /// Any other status outside 2xx.
    #[error("{call}: HTTP {status}: {message}{}", hint(*.status))]
    Status { call: String, status: u16, message: String, retry_after: Option<Duration> },
    /// A redirect or paging link that is not safe to follow.
    #[error("{call}: will not follow the server to {target}; if it has moved, correct the URL in the settings")]
    Moved { call: String, target: String },
    /// The reply is larger than allowed, or is not what the API promises.
    #[error("{call}: unusable reply: {reason}")]
    Unusable { call: String, reason: String },
}

impl Error {
    /// A request that got no response. The cause leaves out the URL, which may be secret.
    pub(super) fn unanswered(call: &str, error: reqwest::Error) -> Self {
        let (is_unsent, call, cause) = (error.is_connect(), call.to_owned(), root_cause(&error.without_url()));
        if is_unsent { Self::Connect { call, cause } } else { Self::NoReply { call, cause } }
    }

    /// The HTTP status, if the server refused the request with one.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }
}

fn when(wait: Option<Duration>) -> String {
    wait.map_or_else(|| "later".to_owned(), |wait| format!("in {} s", wait.as_secs()))
}

fn hint(status: u16) -> &'static str {
    match status {
        401 => " (the token is wrong or has expired)",
        403 => " (the token lacks a permission)",
        404 => " (a name in the settings is wrong, or the token may not see it)",
        _ => "",
    }
}

/// The innermost cause, which is the one that says what happened; outer layers only repeat the URL.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
