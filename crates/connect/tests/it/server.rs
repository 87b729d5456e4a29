//! A loopback server that plays back raw replies, so that tests can break the protocol.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

/// Closes the connection without a word.
pub const HANG_UP: &str = "";
/// Starts a reply and never finishes it.
pub const STALL: &str = "HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n[";

pub fn reply(status: u16, headers: &[&str], body: &str) -> String {
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len())
}

pub struct Server {
    pub url: String,
    /// The head and body of each request.
    received: Arc<Mutex<Vec<(String, String)>>>,
}

impl Server {
    pub fn start(script: impl IntoIterator<Item = String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let (received, mut script) = (server.received.clone(), Vec::from_iter(script).into_iter());
        thread::spawn(move || {
            let mut stalled = Vec::new();
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let mut head = String::new();
                while stream.read_line(&mut head).unwrap() > 2 {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                stream.read_exact(&mut body).unwrap();
                received.lock().unwrap().push((head, String::from_utf8(body).unwrap()));
                let reply = script.next().unwrap_or_default();
                stream.get_mut().write_all(reply.as_bytes()).unwrap();
                if reply == STALL {
                    stalled.push(stream);
                }
            }
        });
        server
    }

    /// The request line and headers of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.received.lock().unwrap().iter().map(|(head, _)| head.clone()).collect()
    }

    /// The method and target of each request so far.
    pub fn routes(&self) -> Vec<String> {
        self.requests().iter().map(|head| head.split(" HTTP/").next().unwrap().to_owned()).collect()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.received.lock().unwrap().iter().map(|(_, body)| body.clone()).collect()
    }
}
