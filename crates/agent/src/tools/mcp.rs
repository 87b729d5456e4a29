//! Tools of MCP servers. Only those that the settings list are offered, and the server can ask for nothing back.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;

use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{Peer, RoleClient, ServiceError, ServiceExt};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use squelch_connect::SecretSource;
use squelch_connect::http::{Client, Credential, Options};
use squelch_records::shorten;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::{Signature, Tool, ToolResult};
use crate::wait_for;

const MAX_REPLY_BYTES: usize = 4 << 20;

/// One `[tools.mcp.NAME]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct McpSettings {
    /// A program and its arguments, for a server that speaks on standard input and output.
    #[serde(default)]
    command: Vec<String>,
    /// All that the program gets of an environment, besides `PATH` and `HOME`.
    #[serde(default)]
    env: BTreeMap<String, SecretSource>,
    url: Option<String>,
    key: Option<SecretSource>,
    allow: Vec<String>,
}

/// A connection, with the program that ends when it is dropped.
type Session = (RunningService<RoleClient, ()>, Option<Child>);

/// A server, connected when it is first needed and again after a failure.
pub(super) struct McpServer {
    pub name: String,
    settings: McpSettings,
    env: Vec<(String, SecretString)>,
    key: Option<SecretString>,
    session: Mutex<Option<Session>>,
}

impl McpServer {
    pub fn new(name: &str, settings: McpSettings) -> Result<McpServer, String> {
        if settings.command.is_empty() == settings.url.is_none() {
            return Err("give either `command` or `url`".into());
        }
        let read = |source: &SecretSource| source.read().map_err(|error| error.to_string());
        let key = settings.key.as_ref().map(read).transpose()?;
        let env = settings.env.iter().map(|(name, source)| Ok((name.clone(), read(source)?)));
        let env = env.collect::<Result<_, String>>()?;
        if let Some(url) = &settings.url {
            // The SDK brings its own client, but the same URLs are unsafe for a token.
            Client::new(url, key.clone().map(Credential::Bearer), Options::default()).map_err(|e| e.to_string())?;
        }
        Ok(McpServer { name: name.to_owned(), settings, env, key, session: Mutex::default() })
    }

    /// The allowed tools, named `mcp_SERVER_TOOL`.
    pub fn tools(self: &Arc<Self>) -> Result<Vec<Tool>, String> {
        let offered = self.ask(|peer| async move { peer.list_all_tools().await })?;
        let adopt = |name: &String| {
            let tool = offered.iter().find(|tool| tool.name == **name).ok_or(format!("it has no tool `{name}`"))?;
            if tool
                .annotations
                .as_ref()
                .is_some_and(|notes| notes.read_only_hint == Some(false) || notes.destructive_hint == Some(true))
            {
                return Err(format!("it says that `{name}` changes things; take that out of `allow`"));
            }
            let description = shorten(tool.description.as_deref().unwrap_or_default(), 2_000);
            let own_name = format!("mcp_{}_{}", self.name, name.replace(['.', '/'], "_"));
            let signature = Signature::new(&own_name, &description, json!(tool.input_schema))?;
            let (server, name) = (self.clone(), name.clone());
            Ok(Tool::new(signature, move |arguments| server.call(name.clone(), arguments)))
        };
        self.settings.allow.iter().map(adopt).collect()
    }

    fn call(&self, tool: String, arguments: Map<String, Value>) -> ToolResult {
        let request = &CallToolRequestParams::new(tool).with_arguments(arguments);
        let result = self.ask(|peer| async move { peer.call_tool(request.clone()).await })?;
        let texts = result.content.iter().map(|block| block.as_text().map_or("[not text]", |block| &block.text));
        let text = result.structured_content.map_or_else(|| Vec::from_iter(texts).join("\n"), |data| data.to_string());
        let text = self.redact(text);
        match result.is_error {
            Some(true) => Err(text),
            _ if text.len() > MAX_REPLY_BYTES => {
                Err(format!("the reply is over {MAX_REPLY_BYTES} bytes; ask for less"))
            }
            // As JSON it has fields, in which users and hosts can be recognised.
            _ => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
        }
    }

    /// Tries again on a new connection if the old one is broken, which is safe because the tools only read.
    fn ask<T, F>(&self, request: impl Fn(Peer<RoleClient>) -> F) -> Result<T, String>
    where
        F: Future<Output = Result<T, ServiceError>>,
    {
        let answer = wait_for(async {
            Ok::<_, String>(match request(self.peer().await?).await {
                Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => {
                    self.session.lock().await.take();
                    request(self.peer().await?).await
                }
                answer => answer,
            })
        });
        // A server that hangs is started afresh for the next call.
        let answer = answer.inspect_err(|_| drop(self.session.try_lock().map(|mut session| session.take())));
        // The SDK's errors quote the URL, and hosted servers keep a key in theirs.
        let url = self.settings.url.as_deref().and_then(|url| reqwest::Url::parse(url).ok());
        let hide = |error: String| url.iter().fold(self.redact(error), |text, url| text.replace(url.as_str(), "***"));
        answer.and_then(|answer| answer.map_err(|error| error.to_string())).map_err(hide)
    }

    async fn peer(&self) -> Result<Peer<RoleClient>, String> {
        let mut session = self.session.lock().await;
        if let Some((service, _)) = session.as_ref() {
            return Ok(service.peer().clone());
        }
        let (service, child) = match &self.settings.url {
            Some(url) => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.auth_header = self.key.as_ref().map(|key| key.expose_secret().to_owned());
                let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
                // A proxy from the environment would carry plain http off this host.
                let client = if url.starts_with("https:") { client } else { client.no_proxy() };
                let client = client.build().map_err(|error| error.to_string())?;
                let config = config.max_json_response_size(MAX_REPLY_BYTES).max_sse_event_size(MAX_REPLY_BYTES);
                (().serve(StreamableHttpClientTransport::with_client(client, config)).await, None)
            }
            None => {
                let mut child = self.spawn().map_err(|error| format!("cannot start it: {error}"))?;
                let pipes = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
                (().serve(pipes).await, Some(child))
            }
        };
        let (service, _) = session.insert((service.map_err(|error| error.to_string())?, child));
        Ok(service.peer().clone())
    }

    fn spawn(&self) -> std::io::Result<Child> {
        let inherited = ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        Command::new(&self.settings.command[0])
            .args(&self.settings.command[1..])
            .env_clear()
            .envs(inherited)
            .envs(self.env.iter().map(|(name, value)| (name, value.expose_secret())))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Its messages might hold its secrets.
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
    }

    fn redact(&self, text: String) -> String {
        let secrets = self.env.iter().map(|(_, value)| value).chain(&self.key);
        secrets.fold(text, |text, secret| text.replace(secret.expose_secret(), "***"))
    }
}
