//! One streamed call to a model. Whether to call again is the loop's decision, because it holds the budget.

mod anthropic;
mod openai;
mod settings;

use std::time::Duration;

use gcp_auth::{CustomServiceAccount, TokenProvider};
use secrecy::ExposeSecret;
use serde_json::Value;
use squelch_connect::http::{self, Client, Credential, NoStream, Options};
use squelch_connect::{SecretSource, SecretString};
use squelch_records::shorten;

pub use self::settings::ModelSettings;
use self::settings::{Price, Provider};
use crate::{Bill, Entry, Protocol, Reply, SetupError, Tokens, wait_for};

/// For the context, where a bound would leave most of a small one unused. Prose and JSON usually have more.
const BYTES_PER_TOKEN: u64 = 2;
/// Room for what a provider adds to a prompt, such as its instructions on tools.
const PROVIDER_TOKENS: u64 = 2_000;
/// Far above what a model writes in a turn. A reply is stored and sent back, and each of its calls gets a result.
const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_CALLS: usize = 500;

/// A provider, with its first model and the fallback.
pub(crate) struct Model {
    settings: ModelSettings,
    choices: Vec<(String, Price)>,
    service_account: Option<CustomServiceAccount>,
}

/// A request that is ready to send.
pub(crate) struct Request {
    pub model: String,
    price: Price,
    body: Value,
    bytes: u64,
    /// The most that the call can use.
    most: Tokens,
    turn: usize,
}

/// A stream that ended as it should.
pub(crate) struct Response {
    /// The reply, or the reason for a refusal.
    pub reply: Result<Reply, String>,
    pub tokens: Option<Tokens>,
}

/// A call that gave no response.
pub(crate) struct Failure {
    pub message: String,
    pub is_passing: bool,
    pub may_be_billed: bool,
    pub asked_wait: Option<Duration>,
}

impl Failure {
    fn unsent(message: impl ToString, is_passing: bool) -> Failure {
        Failure { message: message.to_string(), is_passing, may_be_billed: false, asked_wait: None }
    }

    fn broken(reason: impl ToString) -> Failure {
        let message = format!("the model's stream broke: {}", reason.to_string());
        Failure { message, is_passing: true, may_be_billed: true, asked_wait: None }
    }
}

impl From<NoStream> for Failure {
    fn from(NoStream { error, is_passing }: NoStream) -> Failure {
        let message = error.to_string();
        // These arrive as 429 too, but last until somebody pays.
        let is_spent = ["enforced_spend_limit_reached", "insufficient_quota"].iter().any(|code| message.contains(code));
        Failure {
            message,
            is_passing: is_passing && !is_spent,
            // A gateway that tires of waiting has passed the request on.
            may_be_billed: matches!(error, http::Error::NoReply { .. }) || matches!(error.status(), Some(504 | 524)),
            asked_wait: if let http::Error::Status { retry_after, .. } = error { retry_after } else { None },
        }
    }
}

impl Response {
    /// Within bounds, without the key, and without a count that would let the call pass the caps for nothing.
    fn checked(self, client: &Client) -> Result<Response, Failure> {
        let text = serde_json::to_string(&self.reply).map_err(Failure::broken)?;
        if text.len() > MAX_REPLY_BYTES {
            return Err(Failure::broken(format!("the reply is over {MAX_REPLY_BYTES} bytes")));
        }
        // The key may have come in pieces, so the whole reply is searched and not each event.
        let reply: Result<Reply, String> = serde_json::from_str(&client.scrub(text)).map_err(Failure::broken)?;
        let has_written = reply.as_ref().is_ok_and(|reply| !reply.text.is_empty() || !reply.calls.is_empty());
        let tokens = self.tokens.filter(|tokens| tokens.prompt() > 0 && (tokens.output > 0 || !has_written));
        Ok(Response { reply, tokens })
    }
}

fn check_calls(count: usize) -> Result<(), Failure> {
    if count > MAX_CALLS { Err(Failure::broken(format!("the reply has over {MAX_CALLS} calls"))) } else { Ok(()) }
}

impl Request {
    /// What to reserve before sending, in millionths of a dollar.
    pub fn ceiling(&self) -> u64 {
        self.price.cost(self.most)
    }

    /// A call whose usage is not known is charged all that was reserved for it.
    pub fn bill(&self, tokens: Option<Tokens>, time: Duration) -> Bill {
        let cost = |view: fn(Tokens) -> Tokens| self.price.cost(tokens.map_or(self.most, view));
        Bill {
            tokens: tokens.unwrap_or_default(),
            cost: cost(|tokens| tokens),
            cost_without_cache: cost(|tokens| Tokens {
                input: tokens.prompt(),
                output: tokens.output,
                ..Tokens::default()
            }),
            millis: time.as_millis() as u64,
        }
    }
}

impl Model {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// The settings that shape an answer.
    pub fn identity(&self) -> String {
        let ModelSettings { provider, name, fallback, effort, max_tokens, .. } = &self.settings;
        format!("{provider:?} {name} {fallback:?} {effort:?} {max_tokens}")
    }

    /// Checks the settings and that the credential can be read. Contacts nothing.
    pub fn new(settings: ModelSettings) -> Result<Model, SetupError> {
        settings.check()?;
        let fault = |reason: &dyn ToString| SetupError::new("[model]", reason.to_string());
        let names = [&settings.name].into_iter().chain(&settings.fallback);
        let choices = names.map(|name| Ok((name.clone(), settings.price(name)?))).collect::<Result<_, SetupError>>()?;
        let secret = settings.key.as_ref().or(settings.service_account.as_ref()).map(SecretSource::read);
        let secret = secret.transpose().map_err(|error| fault(&error))?;
        let account_key = secret.as_ref().filter(|_| settings.service_account.is_some());
        // Never `gcp_auth::provider()`, which hunts for credentials on disk and on the network.
        let service_account = account_key.map(|key| CustomServiceAccount::from_json(key.expose_secret())).transpose();
        let service_account =
            service_account.map_err(|_| fault(&"`service_account` is not a service account's JSON key"))?;
        client(&settings, if service_account.is_some() { Some("token".into()) } else { secret })
            .map_err(|e| fault(&e))?;
        Ok(Model { settings, choices, service_account })
    }

    pub fn protocol(&self) -> Protocol {
        if self.settings.provider == Provider::Openai { Protocol::Openai } else { Protocol::Anthropic }
    }

    /// The next request of `transcript`. Each refusal in it moves on to the next model, while there is one.
    pub fn request(&self, transcript: &[Entry]) -> Option<Request> {
        let refusals = transcript.iter().filter(|entry| matches!(entry, Entry::Refusal { .. })).count();
        let (model, price) = self.choices.get(refusals)?.clone();
        let body = self.body(&model, transcript);
        let bytes = body.to_string().len() as u64;
        let most = price.dearest(self.most_prompt_tokens(&model, transcript, bytes), self.settings.max_tokens);
        let turn = transcript.iter().filter_map(Entry::reply).count() + 1;
        Some(Request { model, price, body, bytes, most, turn })
    }

    fn body(&self, model: &str, transcript: &[Entry]) -> Value {
        match self.protocol() {
            Protocol::Anthropic => anthropic::body(&self.settings, model, transcript),
            Protocol::Openai => openai::body(&self.settings, model, transcript),
        }
    }

    /// The last prompt that this model has counted, and a token for each byte since: an alert can hold text that dense.
    fn most_prompt_tokens(&self, model: &str, transcript: &[Entry], bytes: u64) -> u64 {
        let (mut known, mut unknown_bytes, mut thinking) = (0, bytes, 0);
        for (position, entry) in transcript.iter().enumerate().rev() {
            let Entry::Reply { model: author, bill, .. } = entry else { continue };
            // Hidden thinking comes back as input, however short its signature is.
            thinking += bill.tokens.output;
            if author == model && bill.tokens.prompt() > 0 {
                known = bill.tokens.prompt();
                unknown_bytes =
                    bytes.saturating_sub(self.body(model, &transcript[..position]).to_string().len() as u64);
                break;
            }
        }
        known + unknown_bytes + thinking + PROVIDER_TOKENS
    }

    pub fn prompt_bytes(&self) -> Option<u64> {
        Some(self.settings.context_tokens?.saturating_sub(self.settings.max_tokens) * BYTES_PER_TOKEN)
    }

    pub fn fits(&self, request: &Request) -> bool {
        let tokens = request.bytes / BYTES_PER_TOKEN + request.most.output;
        self.settings.context_tokens.is_none_or(|context| tokens <= context)
    }

    pub fn call(&self, request: &Request) -> Result<Response, Failure> {
        let client = client(&self.settings, self.secret()?).map_err(|error| Failure::unsent(error, false))?;
        let path = self.settings.path(&request.model);
        let path = Vec::from_iter(path.split('/'));
        let events = client.stream(&path, &request.body)?.map(|data| data.map_err(Failure::broken));
        let response = match self.protocol() {
            Protocol::Anthropic => anthropic::read(events),
            Protocol::Openai => openai::read(events, request.turn),
        };
        let response = response.and_then(|response| response.checked(&client));
        response.map_err(|failure| Failure { message: shorten(&client.redact(&failure.message), 400), ..failure })
    }

    /// Read for each call, so that a rotated key or token is picked up.
    fn secret(&self) -> Result<Option<SecretString>, Failure> {
        let Some(account) = &self.service_account else {
            return self
                .settings
                .key
                .as_ref()
                .map(SecretSource::read)
                .transpose()
                .map_err(|e| Failure::unsent(e, false));
        };
        match wait_for(account.token(&["https://www.googleapis.com/auth/cloud-platform"])) {
            Ok(token) => Ok(Some(token.as_str().into())),
            Err(error) => Err(Failure::unsent(format!("no token for the service account: {error}"), true)),
        }
    }
}

fn client(settings: &ModelSettings, secret: Option<SecretString>) -> Result<Client, http::Error> {
    let timeout = Duration::from_secs(settings.timeout_seconds);
    let mut options = Options { ca_file: settings.ca_file.clone(), timeout, ..Options::default() };
    let credential = if settings.provider == Provider::Anthropic {
        options.headers = &[("anthropic-version", "2023-06-01")];
        secret.map(|key| Credential::Header("x-api-key", key))
    } else {
        secret.map(Credential::Bearer)
    };
    Client::new(&settings.base_url(), credential, options)
}

/// An event's JSON, unless it reports an error, which any server may do after its 200.
fn parse_event(data: &str) -> Result<Value, Failure> {
    match serde_json::from_str::<Value>(data) {
        Ok(event) if event["error"].is_null() => Ok(event),
        Ok(event) => Err(Failure::broken(&event["error"])),
        Err(_) => Err(Failure::broken("an event is not JSON")),
    }
}

/// Adds a streamed piece of text to `whole`, which starts as null or text.
fn extend_text(whole: &mut Value, piece: &Value) {
    match (whole, piece) {
        (Value::String(whole), Value::String(piece)) => whole.push_str(piece),
        (whole, Value::String(_)) => *whole = piece.clone(),
        _ => {}
    }
}

/// A call's joined arguments, if they are a JSON object. No text at all stands for the empty one.
fn parse_arguments(text: &str) -> Option<Value> {
    serde_json::from_str(if text.trim().is_empty() { "{}" } else { text }).ok().filter(Value::is_object)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// A count from a server's usage report, bounded so that sums cannot overflow.
fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}
