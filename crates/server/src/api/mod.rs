//! The HTTP API. Its OpenAPI description comes from the handlers.

mod batcher;
mod caller;
mod ingest;
mod labels;
mod listen;
mod operations;
mod problem;
mod read;
mod schemas;
mod traffic;
mod tuning;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::{StatusCode, request::Parts};
use axum::response::Response;
use axum::{Json, Router, middleware, routing};
use serde::de::DeserializeOwned;
use squelch_events::AlertFormat;
use squelch_store::{Accepted, NewAlert, Store, Token};
use tokio::sync::Semaphore;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ComponentsBuilder, Info, OpenApiBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use batcher::Batcher;
pub use caller::Caller;
pub use ingest::{BODY_BUDGET, read_body};
pub use listen::listen;
pub use operations::Counters;
pub use problem::Problem;

use crate::settings::ServerSettings;
use crate::{Report, TheHiveSync};

/// What the handlers share.
pub struct Api {
    pub store: Store,
    pub writer: Batcher<NewAlert, Accepted>,
    /// Finds the live token that has a secret.
    pub tokens: Batcher<String, Option<Token>>,
    pub settings: ServerSettings,
    pub labels: AlertFormat,
    pub ingest_token_hash: Option<String>,
    pub thehive: Option<Arc<TheHiveSync>>,
    pub rulebook: Option<Arc<squelch_author::tuning::Rulebook>>,
    pub site: Option<Arc<squelch_traffic::Site>>,
    pub body_budget: Semaphore,
    pub counters: Arc<Counters>,
    pub report: Report,
    /// The second in which an outage was last reported.
    pub last_outage: AtomicI64,
}

impl Api {
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Store) -> squelch_store::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let store = self.store.clone();
        Ok(blocking(move || question(&store)).await??)
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error))
}

/// A part of the URL, refused in the API's own form if it does not fit.
pub struct Given<T>(T);

impl<S: Sync, T: FromRequestParts<S, Rejection: Into<Problem>>> FromRequestParts<S> for Given<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Problem> {
        T::from_request_parts(request, state).await.map(Given).map_err(Into::into)
    }
}

/// A JSON body, whatever its stated type.
pub struct GivenJson<T>(T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for GivenJson<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let body = ingest::read_body(request.into_body(), 64 << 10).await?;
        Ok(GivenJson(Json::from_bytes(&body)?.0))
    }
}

pub fn router(api: Arc<Api>) -> Router {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let description = OpenApiBuilder::new()
        .info(Info::new("Squelch", env!("CARGO_PKG_VERSION")))
        .components(Some(ComponentsBuilder::new().security_scheme("token", bearer).build()))
        .security(Some([SecurityRequirement::new("token", [""; 0])]))
        .build();
    let (router, description) = OpenApiRouter::with_openapi(description)
        .routes(routes!(ingest::post_alerts, read::list_alerts))
        .routes(routes!(read::get_alert))
        .routes(routes!(labels::label_alert))
        .routes(routes!(read::list_cases))
        .routes(routes!(read::get_case))
        .routes(routes!(labels::label_case))
        .routes(routes!(read::get_transcript))
        .routes(routes!(tuning::request_tuning, tuning::list_nominations))
        .routes(routes!(tuning::list_tunes))
        .routes(routes!(tuning::get_patch))
        .routes(routes!(traffic::post_traffic))
        .routes(routes!(operations::list_dead_letters))
        .routes(routes!(operations::retry_dead_letter))
        .routes(routes!(operations::health))
        .routes(routes!(operations::metrics))
        .split_for_parts();
    router
        .route("/api/v1/openapi.json", routing::get(Json(description)))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "no such route; /api/v1/openapi.json lists them"))
        .layer(middleware::map_response_with_state(api.clone(), note_refusal))
        .with_state(api)
}

/// Neither this nor anything else logs a URL, since one may hold a token.
async fn note_refusal(State(api): State<Arc<Api>>, response: Response) -> Response {
    if !response.status().is_success() {
        api.counters.refused.fetch_add(1, Relaxed);
    }
    // One line a second, since the log may be on the disk that is full.
    let is_due = |now| api.last_outage.swap(now, Relaxed) != now;
    if let Some(problem::Outage(cause)) = response.extensions().get()
        && is_due(jiff::Timestamp::now().as_second())
    {
        (api.report)(&format!("api: {cause}"));
    }
    response
}
