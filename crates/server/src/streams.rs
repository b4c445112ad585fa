//! Events and `/v1/streams`.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::value::RawValue;
use shukei_model::limits;
use shukei_service::{Page, Receipt, Service, StreamView, Trial};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, Key, Path, Query, Text, body_bytes};
use crate::files::{Upload, file_response};

/// Other senders wait with their bodies unread, which bounds the memory that events take.
static READING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(256 << 20);

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(send_events))
        .routes(routes!(list_streams))
        .routes(routes!(replay_stream))
        .routes(routes!(latest_panes))
        .routes(routes!(run_stream))
        .routes(routes!(test_stream))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Sender {
    /// Names a sender whose events are roughly in order. Each has a watermark of its own.
    source: Option<String>,
}

/// Send events as JSON Lines.
#[utoipa::path(post, path = "/v1/tables/{name}/events", params(("name" = String, Path), Sender),
    request_body(content = String, content_type = "application/jsonl"),
    responses((status = 200, body = Receipt, description = "They are durable")))]
async fn send_events(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Query(sender): Query<Sender>,
    request: Request,
) -> Answer<Json<Receipt>> {
    caller.require_admin()?;
    let declared = axum::body::HttpBody::size_hint(request.body()).exact().unwrap_or(u64::MAX);
    let _room = READING.acquire_many(declared.min(limits::EVENT_BYTES as u64) as u32).await;
    let lines = body_bytes(request, limits::EVENT_BYTES).await?;
    Ok(Json(service.send_events(&caller, &name, sender.source.unwrap_or_default(), lines).await?))
}

/// List streams, with how far each has got.
#[utoipa::path(get, path = "/v1/streams", responses((status = 200, body = Page<StreamView>, description = "All of them")))]
async fn list_streams(
    State(service): State<Service>,
    Key(caller): Key,
) -> Answer<Json<Page<StreamView>>> {
    Ok(Json(service.list_streams(&caller).await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Replay {
    /// Only the windows that end after this.
    #[schema(value_type = Option<String>, format = DateTime)]
    from: Option<jiff::Timestamp>,
    /// Send topics and webhooks the windows that they have had, too.
    #[serde(default)]
    resend: bool,
}

/// Compute a stream again from the events in its tables.
#[utoipa::path(post, path = "/v1/streams/{name}/replay", params(("name" = String, Path)), request_body = Replay,
    responses((status = 202, description = "It will be")))]
async fn replay_stream(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Body(replay): Body<Replay>,
) -> Answer<StatusCode> {
    service.replay_stream(&caller, &name, replay.from, replay.resend).await?;
    Ok(StatusCode::ACCEPTED)
}

/// See a stream's last few panes, newest first.
#[utoipa::path(get, path = "/v1/streams/{name}/panes", params(("name" = String, Path)),
    responses((status = 200, body = Page<serde_json::Value>, description = "Up to 50 a partition")))]
async fn latest_panes(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
) -> Answer<Json<Page<Box<RawValue>>>> {
    Ok(Json(service.latest_panes(&caller, &name).await?.into()))
}

/// Compute a stream's panes over files, and deliver nothing.
///
/// The body is one file, or a form of several. Each part is named `file`, or after its table.
#[utoipa::path(post, path = "/v1/streams/{name}/run", params(("name" = String, Path)),
    request_body(content_type = "application/octet-stream"),
    responses((status = 200, content_type = "application/jsonl", description = "A pane a line")))]
async fn run_stream(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    request: Request,
) -> Answer<Response> {
    let plan = service.plan_stream(&caller, &name)?;
    let mut upload = Upload::of(&service, request, None).await?;
    let files =
        upload.files.drain(..).map(|(part, file)| (part.filter(|part| part != "file"), file));
    let trial = Trial::Files(files.collect());
    file_response(service.panes_file(plan, trial).await?.0)
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct Ending {
    /// Leave windows open at the end of the script.
    no_close: bool,
}

/// Compute a stream's panes over a scripted order of arrival, and deliver nothing.
#[utoipa::path(post, path = "/v1/streams/{name}/test", params(("name" = String, Path), Ending),
    request_body(content = String, content_type = "application/jsonl"),
    responses((status = 200, content_type = "application/jsonl", description = "A pane a line",
        headers(("Shukei-Late-Events" = u64, description = "How many were dropped")))))]
async fn test_stream(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Query(ending): Query<Ending>,
    Text(text): Text,
) -> Answer<Response> {
    let trial = Trial::Script { name: "the script".to_owned(), text, closes: !ending.no_close };
    let (file, late) = service.panes_file(service.plan_stream(&caller, &name)?, trial).await?;
    Ok(([("shukei-late-events", late)], file_response(file)?).into_response())
}
