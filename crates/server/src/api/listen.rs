//! Connections. axum's own loop sets no time limit, so idle sockets could use up the process's descriptors.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// How long a connection may take to send its next request's headers.
const IDLE_TIME: Duration = Duration::from_secs(75);
const BUSY: &str = "HTTP/1.1 503 Service Unavailable\r\nretry-after: 5\r\nconnection: close\r\n\
    content-type: application/json\r\ncontent-length: 32\r\n\r\n{\"error\":\"too many connections\"}";

/// Raises the limit on open files, which is usually 1,024, and returns how many of the connections fit under it.
#[cfg(unix)]
fn make_room_for(connections: usize) -> usize {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    /// For the store, and for calls to models and other services.
    const RESERVE: u64 = 512;

    let (limit, wanted) = (getrlimit(Nofile), connections as u64 + RESERVE);
    if limit.current.is_some_and(|current| current < wanted) {
        // What came of it is read below.
        let _ = setrlimit(Nofile, Rlimit { current: Some(limit.maximum.unwrap_or(wanted).min(wanted)), ..limit });
    }
    let files = getrlimit(Nofile).current.unwrap_or(wanted).min(wanted);
    connections.min(files.saturating_sub(RESERVE).max(files / 2) as usize)
}

#[cfg(not(unix))]
fn make_room_for(connections: usize) -> usize {
    connections
}

/// Serves until `stop`, and then gives requests under way `grace` to finish. Each request carries its peer's address.
pub async fn listen(
    mut listener: TcpListener,
    router: Router,
    max_connections: usize,
    stop: impl Future<Output = ()>,
    grace: Duration,
) {
    let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
    let places = Arc::new(Semaphore::new(make_room_for(max_connections)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(64 << 10);
    loop {
        let (socket, peer) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            // A new socket has room for this, so nothing waits.
            let _ = socket.into_std().and_then(|mut socket| socket.write(BUSY.as_bytes()));
            continue;
        };
        // Without it, replies only come later.
        let _ = socket.set_nodelay(true);
        let routes = TowerToHyperService::new(router.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            routes.call(request)
        });
        let connection = connections.watch(http.serve_connection(TokioIo::new(socket), service));
        tokio::spawn(async move {
            let _place = place;
            connection.await
        });
    }
    drop(listener);
    // A request that is cut off was not acknowledged, so its sender still has the alert.
    let _ = tokio::time::timeout(grace, connections.shutdown()).await;
}
