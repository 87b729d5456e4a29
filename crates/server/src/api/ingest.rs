//! `POST /api/v1/alerts`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use squelch_store::{NewAlert, Scope};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Caller, Given, Problem, blocking, schemas};
use crate::intake::{self, Item};
use crate::thehive::{self, Notice};

const MAX_BODY_BYTES: usize = 16 << 20;
/// The bytes of all the bodies in memory. Further requests wait in the network's buffers.
pub const BODY_BUDGET: usize = 10 << 20;
/// The most that one body is counted as, so that a large one keeps out other large ones but not small ones.
const LARGE_BYTES: usize = 6 << 20;
/// What a body of unknown length is counted as.
const CHUNKED_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// The payload's format, if it is not to be recognised by its fields.
    format: Option<String>,
}

/// Every alert of the request is on disk.
#[derive(Default, Serialize, ToSchema)]
pub struct Receipt {
    /// Alerts that are new.
    accepted: usize,
    /// Alerts that were already stored.
    redelivered: usize,
    /// Alerts that took a label from one of TheHive's closures.
    labelled: usize,
    /// Notices from TheHive that call for nothing, and closures that the token may not give.
    ignored: usize,
    /// The id of each alert, in the request's order.
    ids: Vec<String>,
}

/// Takes alerts: all of a request or none. Scope: ingest.
#[utoipa::path(post, path = "/api/v1/alerts", params(Options),
    request_body(content = schemas::Alert, description = "An alert record or a sender's payload, a list of them, or one a line"),
    responses((status = 202, body = Receipt), (status = "4XX", body = Problem), (status = 503, body = Problem)))]
pub async fn post_alerts(
    State(api): State<Arc<Api>>,
    caller: Caller,
    options: Given<Query<Options>>,
    body: Body,
) -> Result<(StatusCode, Json<Receipt>), Problem> {
    caller.require(Scope::Ingest)?;
    let format = options.0.0.format;
    let length = body.size_hint().exact().map_or(CHUNKED_BYTES, |length| LARGE_BYTES.min(length as usize));
    let _room = api.body_budget.acquire_many(length as u32).await;
    let body = read_body(body, MAX_BODY_BYTES).await?;

    let may_label = caller.may(Scope::Label);
    let items = intake::read(&body, format.as_deref(), &caller, &api.settings)?;
    drop(body);
    let (mut receipt, mut alerts, mut closures) = (Receipt::default(), Vec::new(), Vec::new());
    for item in items {
        let notice = match item {
            Item::Alert(alert) => {
                alerts.push(alert);
                continue;
            }
            Item::TheHive(text) => intake::notice(&text)?,
        };
        match notice {
            Notice::Alert(object) => alerts.push(with_observables(&api, object).await?),
            Notice::Closed { kind, object, by } if may_label => {
                let closure = thehive::to_closure(&object, by.as_deref(), &[], (&api.labels, &api.settings));
                closures.push((thehive::target(kind, &object), closure));
            }
            _ => receipt.ignored += 1,
        }
    }
    for stored in api.writer.ask(alerts).await? {
        *(if stored.is_new { &mut receipt.accepted } else { &mut receipt.redelivered }) += 1;
        receipt.ids.push(stored.id);
    }
    for (target, closure) in closures {
        receipt.labelled += api.ask(move |store| store.label(&target, &closure)).await?;
    }
    api.counters.accepted.fetch_add(receipt.accepted, Relaxed);
    api.counters.redelivered.fetch_add(receipt.redelivered, Relaxed);
    Ok((StatusCode::ACCEPTED, Json(receipt)))
}

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Problem> {
    let too_large = || Problem::too_large(format!("the body was cut short, or is over {} KB", limit >> 10));
    // A sender that is only somewhat over is still heard out, since many read no answer until they have sent it all.
    if body.size_hint().lower() > 2 * limit as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(body, limit)).await;
    let bytes = read.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?;
    match bytes.map_err(|_| too_large())? {
        bytes if matches!(*bytes, [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..]) => {
            Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body is compressed; send it as it is"))
        }
        bytes => Ok(bytes),
    }
}

/// TheHive does not deliver twice, so the alert is stored even if its observables cannot be had.
async fn with_observables(api: &Arc<Api>, mut object: serde_json::Value) -> Result<NewAlert, Problem> {
    let _turn = match &api.thehive {
        Some(thehive) => thehive.lookups.acquire().await.ok(),
        None => None,
    };
    let api = api.clone();
    let convert = move || {
        if let Some(Err(error)) = api.thehive.as_ref().map(|thehive| thehive.try_to_add_observables(&mut object)) {
            (api.report)(&format!("thehive: an alert is stored without its observables: {error}"));
        }
        thehive::to_alert(object)
    };
    blocking(convert).await?.map_err(Problem::bad_request)
}
