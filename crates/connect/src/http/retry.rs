//! Whether to try a call again, and after how long.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::header::HeaderMap;

use super::Error;

/// How patiently a failed call is repeated.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// Attempts after the first.
    pub retries: u32,
    /// The first pause; each later one is twice as long.
    pub first_wait: Duration,
    /// The longest pause. If the server asks for more, the call fails at once and says how long to wait.
    pub longest_wait: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { retries: 4, first_wait: Duration::from_millis(500), longest_wait: Duration::from_secs(60) }
    }
}

impl Backoff {
    /// The pause before the next attempt, or `None` to give up.
    pub(super) fn pause(&self, repeatable: bool, error: &Error, retries_made: u32) -> Option<Duration> {
        // Only a refused connection or a rate limit proves that the server did not act.
        let asked = match error {
            Error::Connect { .. } => None,
            Error::RateLimited { wait, .. } => *wait,
            Error::NoReply { .. } if repeatable => None,
            Error::Status { status: 408 | 500 | 502..=504, retry_after, .. } if repeatable => *retry_after,
            _ => return None,
        };
        let own = self.first_wait.saturating_mul(2u32.saturating_pow(retries_made)).min(self.longest_wait);
        let pause = own.max(asked.unwrap_or_default());
        (retries_made < self.retries && pause <= self.longest_wait).then_some(pause)
    }
}

/// The wait that the server asks for: `Retry-After`, else the reset time of a used-up quota.
pub(super) fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let until = |time: SystemTime| time.duration_since(SystemTime::now()).unwrap_or_default();
    let seconds = |text: &str| text.parse().ok().map(Duration::from_secs);
    if let Some(value) = header("retry-after") {
        return seconds(value).or_else(|| httpdate::parse_http_date(value).ok().map(until));
    }
    let quota = |name: &str| header(&format!("x-ratelimit-{name}")).or_else(|| header(&format!("ratelimit-{name}")));
    // The reset time is sent with every reply, and means nothing while some quota is left.
    if quota("remaining").is_some_and(|remaining| remaining != "0") {
        return None;
    }
    UNIX_EPOCH.checked_add(seconds(quota("reset").or_else(|| quota("retryafter"))?)?).map(until)
}
