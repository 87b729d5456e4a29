//! The one way from a request to a page's function, and back.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{Path, Request};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::{MethodFilter, on};
use axum::{RequestPartsExt, Router};
use squelch_records::digest;
use tokio::sync::Semaphore;

use super::visit::Asked;
use super::{Answer, Console, Reply, Visit};
use crate::api::{Problem, blocking, read_body};

const MAX_FORM_BYTES: usize = 256 << 10;
/// A form is read before its sender is known, so only a few that are larger than this are held at once.
const SMALL_FORM_BYTES: u64 = 16 << 10;
static LARGE_FORMS: Semaphore = Semaphore::const_new(64);
/// How soon a stream notices a shutdown.
const TICK: Duration = Duration::from_millis(250);

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub fn router(console: &Arc<Console>) -> Router {
    console.routes.iter().enumerate().fold(Router::new(), |router, (index, route)| {
        let method = if route.method == Method::POST { MethodFilter::POST } else { MethodFilter::GET };
        let console = console.clone();
        let handler = move |request: Request| async move {
            let mut response = serve(console, index, request).await.into_response();
            for (name, value) in HEADERS {
                response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
            }
            response
        };
        router.route(route.path, on(method, handler))
    })
}

async fn serve(console: Arc<Console>, route: usize, request: Request) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    let Path(path) = parts.extract().await?;
    let is_large = body.size_hint().upper().is_none_or(|length| length > SMALL_FORM_BYTES);
    let room = is_large.then(|| LARGE_FORMS.try_acquire()).transpose();
    let _room = room.map_err(|_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many large forms; try again"))?;
    let form = read_body(body, MAX_FORM_BYTES).await?.to_vec();
    let is_stream = parts.method == Method::GET
        && parts.headers.get(header::ACCEPT).is_some_and(|accept| accept == "text/event-stream");
    let asked = Arc::new(Asked { route, parts, path, form });
    if is_stream {
        return Ok(stream(console, asked));
    }
    blocking(move || answer(&console, &asked).into_response()).await
}

fn answer(console: &Console, asked: &Asked) -> Reply {
    let mut visit = Visit::new(console, asked);
    let reply = visit.identify().and_then(|()| admit(&visit)).unwrap_or_else(|problem| visit.refusal(problem));
    visit.with_own_cookies(reply)
}

fn admit(visit: &Visit) -> Answer {
    let (route, parts) = (visit.route(), &visit.asked.parts);
    let forbidden = |why: String| Err(Problem::new(StatusCode::FORBIDDEN, why));
    match route.role {
        Some(_) if visit.person.is_none() => {
            let next = parts.uri.path_and_query().filter(|_| route.method == Method::GET && route.path != "/");
            let query = next.map(|next| format!("?next={}", super::view::url_part(next.as_str())));
            return Reply::redirect(format!("/login{}", query.unwrap_or_default())).into();
        }
        Some(role) if !visit.may(role) => return forbidden(format!("this needs the {role} role")),
        _ => {}
    }
    if route.method == Method::POST {
        // A neighbouring site can plant a cookie and so know its token, but it cannot set this header.
        let is_foreign = visit.header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
        // Hashes are compared, so the time that it takes says nothing about the token.
        if is_foreign || digest(visit.values("csrf")) != digest([visit.csrf_token()]) {
            return forbidden(
                "this form is out of date, or came from another site; go back, reload and try again".into(),
            );
        }
    }
    (route.handler)(visit)
}

/// Renders a live page again and again, and sends each version that differs. Every round passes the same checks, so
/// a stream ends with its session. It keeps no state that a reload could lose.
fn stream(console: Arc<Console>, asked: Arc<Asked>) -> Response {
    let events = futures_util::stream::unfold((String::new(), Some(Duration::ZERO)), move |(sent, mut pause)| {
        let (console, asked) = (console.clone(), asked.clone());
        async move {
            loop {
                let until = tokio::time::Instant::now() + pause?;
                while tokio::time::Instant::now() < until && !console.is_stopping.load(Relaxed) {
                    tokio::time::sleep(TICK).await;
                }
                if console.is_stopping.load(Relaxed) {
                    return None;
                }
                let (console, asked) = (console.clone(), asked.clone());
                let reply = blocking(move || answer(&console, &asked)).await.ok()?;
                if reply.status != StatusCode::OK {
                    return Some((Event::default().event("refused").data(reply.status.as_str()), (sent, None)));
                }
                pause = reply.refresh;
                if reply.body != sent {
                    return Some((Event::default().data(&reply.body), (reply.body, pause)));
                }
            }
        }
    });
    let events = futures_util::StreamExt::map(events, Ok::<_, Infallible>);
    // Without the header, nginx holds events back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}
