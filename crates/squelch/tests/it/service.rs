//! `squelch serve` as a child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use squelch_connect::http::{Backoff, Client, Credential, Error, Method, Options};

use crate::folder::{Folder, Run};

pub const INGEST_TOKEN: &str = "ingest-secret";

/// A folder with a `squelch.toml`, which the store goes in too.
pub struct Site(pub Folder);

impl Site {
    pub fn new(settings: &str) -> Site {
        let site = Site(Folder::new());
        site.write("squelch.toml", settings);
        site
    }

    pub fn write(&self, name: &str, text: &str) {
        self.0.write(name, text);
    }

    /// The exit code, the output and the messages.
    pub fn run(&self, arguments: &str) -> (i32, String, String) {
        let Run { code, out, messages } = self.0.run(arguments);
        (code, out, messages)
    }

    /// Returns once the server listens.
    pub fn serve(&self, arguments: &str) -> Service {
        let mut command = self.0.command(format!("serve --listen 127.0.0.1:0 {arguments}").trim_end());
        command.env("SQUELCH_INGEST_TOKEN", INGEST_TOKEN);
        Service::start(command, "listening on ")
    }
}

/// Dropping it is `kill -9`.
pub struct Service {
    child: Child,
    pub url: String,
    log: Arc<Mutex<String>>,
}

impl Service {
    /// Returns once `command` writes a message that starts with `ready`, whose rest is its URL.
    pub fn start(mut command: Command, ready: &str) -> Service {
        let mut service =
            Service { child: command.stderr(Stdio::piped()).spawn().unwrap(), url: String::new(), log: Arc::default() };
        let messages = BufReader::new(service.child.stderr.take().unwrap());
        let mut lines = messages.lines().map_while(Result::ok).inspect(|line| eprintln!("{line}"));
        service.url = lines.find_map(|line| Some(line.strip_prefix(ready)?.to_owned())).expect("it starts");
        let log = service.log.clone();
        std::thread::spawn(move || lines.for_each(|line| log.lock().unwrap().extend([&line, "\n"])));
        service
    }

    /// Reads the messages since it was ready, even after it has ended.
    pub fn log(&self) -> impl Fn() -> String + use<> {
        let log = self.log.clone();
        move || log.lock().unwrap().clone()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn kill(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    /// A client that tries each call once.
    pub fn client(&self, token: &str) -> Client {
        let options = Options { backoff: Backoff { retries: 0, ..Backoff::default() }, ..Options::default() };
        Client::new(&format!("{}/api/v1", self.url), Some(Credential::Bearer(token.trim().into())), options).unwrap()
    }

    /// Posts alerts with the token from the environment.
    pub fn sender(&self) -> impl Fn(&Value) -> Result<Value, Error> + Sync + use<> {
        let client = self.client(INGEST_TOKEN);
        move |alerts| client.send(&Method::POST, &["alerts"], alerts)
    }

    /// Sends SIGTERM, and returns the exit code.
    #[cfg(unix)]
    pub fn terminate(mut self) -> Option<i32> {
        signal(&self.child, "TERM");
        self.child.wait().unwrap().code()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(unix)]
pub fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {}", child.id())).status().unwrap().success());
}

pub fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match check() {
            Some(value) => return value,
            None => assert!(Instant::now() < deadline, "it never happened"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
