//! A loopback server that plays a model from a script, in the protocol that each request's path names.
//!
//! Like a real provider it answers 400 to a request that breaks the API's rules, and it also remembers the fault:
//! dropping the server then fails the test.

mod contract;
mod wire;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

/// What the model does with one request.
#[derive(Clone, Debug)]
pub enum Step {
    /// Calls these tools with these arguments.
    Calls(Vec<(String, Value)>),
    /// Writes this and calls nothing.
    Say(String),
    /// Runs out of tokens in the middle of a call of this tool.
    CutOff(String),
    /// Declines, after starting to answer.
    Refuse,
    /// Answers with this status and error code, and asks for a wait of a millisecond.
    Reject(u16, &'static str),
    /// Hangs up before the stream's last event.
    Break(Box<Step>),
    /// Reports an error in the middle of the stream.
    StreamError,
    /// Never answers.
    Stall,
}

impl Step {
    /// Calls one tool.
    pub fn call(tool: &str, arguments: Value) -> Step {
        Step::Calls(vec![(tool.to_owned(), arguments)])
    }
}

/// A request that a test server received.
#[derive(Clone, Debug)]
pub struct Received {
    /// The path, with the query.
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// The body as JSON, else as a JSON string.
    pub body: Value,
}

impl Received {
    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// The text of the newest message, which is what a model is answering.
    pub fn newest(&self) -> String {
        let content =
            &self.body["messages"].as_array().and_then(|messages| messages.last()).expect("a message")["content"];
        let texts = content.as_array().into_iter().flatten().flat_map(|block| [&block["text"], &block["content"]]);
        Vec::from_iter(texts.chain([content]).filter_map(Value::as_str)).join("\n")
    }

    fn read(stream: &TcpStream) -> Option<Received> {
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let path = lines.next()?.split(' ').nth(1)?.to_owned();
        let headers =
            lines.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into())));
        let request = Received { path, headers: headers.collect(), body: Value::Null };
        let mut body = vec![0; request.header("content-length").map_or(Some(0), |length| length.parse().ok())?];
        reader.read_exact(&mut body).ok()?;
        let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        Some(Received { body, ..request })
    }
}

/// A loopback HTTP server for any other service that a test needs.
pub struct TestServer {
    /// `http://127.0.0.1:PORT`.
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl TestServer {
    /// `answer` gives the status and body, or none to leave the request waiting.
    pub fn start(mut answer: impl FnMut(&Received) -> Option<(u16, String)> + Send + 'static) -> TestServer {
        let mut waiting = Vec::new();
        TestServer::raw(move |request, mut stream| {
            let Some((status, body)) = answer(request) else { return waiting.push(stream) };
            let kind = if body.starts_with(':') { "text/event-stream" } else { "application/json" };
            let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-type: {kind}\r\nretry-after-ms: 1");
            // A client may hang up first.
            let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
        })
    }

    /// `answer` is given the connection, so that it can break the protocol.
    pub fn raw(mut answer: impl FnMut(&Received, TcpStream) + Send + 'static) -> TestServer {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("a bound address"));
        let server = TestServer { url, received: Arc::default() };
        let received = server.received.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(request) = Received::read(&stream) else { continue };
                received.lock().expect("no holder panics").push(request.clone());
                answer(&request, stream);
            }
        });
        server
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Received> {
        self.received.lock().expect("no holder panics").clone()
    }
}

/// A model that follows a script.
pub struct ScriptedModel {
    server: TestServer,
    faults: Arc<Mutex<Vec<String>>>,
}

impl ScriptedModel {
    /// Plays `steps` in order. A request after the last one is a fault.
    pub fn start(steps: impl IntoIterator<Item = Step>) -> ScriptedModel {
        let mut steps = Vec::from_iter(steps).into_iter();
        ScriptedModel::reacting(move |_| steps.next())
    }

    /// Lets `decide` read each request.
    pub fn reacting(mut decide: impl FnMut(&Received) -> Option<Step> + Send + 'static) -> ScriptedModel {
        let faults = Arc::<Mutex<Vec<String>>>::default();
        let (noted, mut contract) = (faults.clone(), contract::Contract::default());
        let server = TestServer::start(move |request| {
            match contract.check(request).and_then(|()| decide(request).ok_or("the script has ended".into())) {
                Ok(step) => wire::answer(&step, request, &mut contract),
                Err(fault) => {
                    noted.lock().expect("no holder panics").push(fault.clone());
                    Some((400, wire::error("invalid_request_error", &fault).to_string()))
                }
            }
        });
        ScriptedModel { server, faults }
    }
}

impl std::ops::Deref for ScriptedModel {
    type Target = TestServer;

    fn deref(&self) -> &TestServer {
        &self.server
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        let faults = self.faults.lock().expect("no holder panics");
        assert!(faults.is_empty() || thread::panicking(), "the scripted model refused requests: {faults:#?}");
    }
}
