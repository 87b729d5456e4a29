//! Replies that arrive as server-sent events.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use serde_json::Value;

use super::{Client, Error, Method, describe, error::root_cause, retry};

/// A request for a stream that did not get one. It is never repeated here, because each attempt may cost money.
#[derive(Debug)]
pub struct NoStream {
    /// What went wrong. A 429 is an [`Error::Status`], with the server's words.
    pub error: Error,
    /// Whether another attempt may succeed.
    pub is_passing: bool,
}

impl Client {
    /// Posts `body` and yields the data of each event of the reply.
    pub fn stream(&self, path: &[&str], body: &Value) -> Result<impl Iterator<Item = Result<String, Error>>, NoStream> {
        let url = self.url(path, &[]);
        let call = describe(&Method::POST, &url);
        let response = self
            .transport
            .post(url)
            .timeout(self.options.timeout)
            .json(body)
            .send()
            .map_err(|error| NoStream { error: Error::unanswered(&call, error), is_passing: true })?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let mut reader = BufReader::new(response.take(self.options.max_reply_bytes));
        if status != 200 {
            let header = |name: &str| headers.get(name)?.to_str().ok();
            let millis = header("retry-after-ms").and_then(|text| text.parse().ok()).map(Duration::from_millis);
            let is_passing =
                header("x-should-retry").map_or(matches!(status, 408 | 409 | 429 | 500..), |v| v == "true");
            let mut words = Vec::new();
            // The status alone is still worth reporting.
            let _ = reader.read_to_end(&mut words);
            let message = self.quote(&String::from_utf8_lossy(&words));
            let retry_after = millis.or_else(|| retry::asked_wait(&headers));
            return Err(NoStream { error: Error::Status { call, status, message, retry_after }, is_passing });
        }
        let mut lines = reader.lines();
        Ok(std::iter::from_fn(move || {
            let mut data = Vec::new();
            for line in lines.by_ref() {
                match line {
                    Ok(line) if line.is_empty() && !data.is_empty() => break,
                    Ok(line) => data.extend(line.strip_prefix("data:").map(|rest| rest.trim_start().to_owned())),
                    Err(error) => return Some(Err(Error::NoReply { call: call.clone(), cause: root_cause(&error) })),
                }
            }
            (!data.is_empty()).then(|| Ok(data.join("\n")))
        }))
    }
}
