//! `/v1/pipelines` and `/v1/runs`, and the endpoint that buckets send their events to.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use shukei_service::{
    Page, Paging, PipelineView, RunRequest, RunView, Service, ServiceError, bucket_events,
};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, Key, Path, Query, bearer, to_the_end};
use crate::problem::Problem;

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_pipelines))
        .routes(routes!(start_run))
        .routes(routes!(backfill))
        .routes(routes!(events_token))
        .routes(routes!(list_runs))
        .routes(routes!(get_run))
        .routes(routes!(take_events, allow_events))
}

/// List pipelines, each with its latest run.
#[utoipa::path(get, path = "/v1/pipelines", responses((status = 200, body = Page<PipelineView>, description = "All of them")))]
async fn list_pipelines(
    State(service): State<Service>,
    Key(caller): Key,
) -> Answer<Json<Page<PipelineView>>> {
    Ok(Json(service.list_pipelines(&caller).await?.into()))
}

/// Start a run.
#[utoipa::path(post, path = "/v1/pipelines/{name}/runs", params(("name" = String, Path)), request_body = RunRequest,
    responses((status = 202, body = RunView, description = "It is durable")))]
async fn start_run(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Body(request): Body<RunRequest>,
) -> Answer<(StatusCode, Json<RunView>)> {
    let id = service.start_run(&caller, &name, request).await?;
    Ok((StatusCode::ACCEPTED, Json(service.run_view(&caller, id).await?)))
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct Backfill {
    runs: Vec<RunRequest>,
    /// How many at a time.
    #[schema(value_type = u8, minimum = 1)]
    parallel: std::num::NonZeroU8,
}

/// Start runs, and work until they and the runs that follow them have finished.
#[utoipa::path(post, path = "/v1/pipelines/{name}/backfill", params(("name" = String, Path)),
    request_body = Backfill,
    responses((status = 200, body = Page<RunView>, description = "All of them")))]
async fn backfill(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Body(Backfill { runs, parallel }): Body<Backfill>,
) -> Answer<Json<Page<RunView>>> {
    let runs = (runs, parallel.get().into());
    let running = async move { service.see_runs_through(&caller, &name, runs, |_| {}).await };
    Ok(Json(to_the_end(running).await?.into()))
}

#[derive(Serialize, utoipa::ToSchema)]
struct EventsToken {
    token: String,
}

/// See what a bucket must send with its events.
#[utoipa::path(get, path = "/v1/pipelines/{name}/token", params(("name" = String, Path)),
    responses((status = 200, body = EventsToken, description = "The token")))]
async fn events_token(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
) -> Answer<Json<EventsToken>> {
    Ok(Json(EventsToken { token: service.events_token(&caller, &name).await? }))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct OfPipeline {
    pipeline: Option<String>,
}

/// List runs, newest first.
#[utoipa::path(get, path = "/v1/runs", params(OfPipeline, Paging), responses((status = 200, body = Page<RunView>, description = "A page")))]
async fn list_runs(
    State(service): State<Service>,
    Key(caller): Key,
    Query(filter): Query<OfPipeline>,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page<RunView>>> {
    Ok(Json(service.list_runs(&caller, filter.pipeline.as_deref(), &paging).await?))
}

/// See a run, step by step.
#[utoipa::path(get, path = "/v1/runs/{id}", params(("id" = i64, Path)), responses((status = 200, body = RunView, description = "The run")))]
async fn get_run(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<Json<RunView>> {
    Ok(Json(service.run_view(&caller, id).await?))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Token {
    /// The pipeline's token, for senders that cannot set a header.
    token: Option<String>,
}

/// The name of a pipeline whose token the request has.
struct Entitled(String);

impl FromRequestParts<Service> for Entitled {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Answer<Self> {
        let Path(name) = Path::<String>::from_request_parts(parts, service).await?;
        let Query(Token { token }) = Query::from_request_parts(parts, service).await?;
        let secret = token.as_deref().or(bearer(parts)).ok_or(ServiceError::Unauthenticated)?;
        Ok(service.authenticate_events(&name, secret).await.map(|()| Self(name))?)
    }
}

#[derive(Serialize, utoipa::ToSchema)]
struct Taken {
    /// Those that the events have started.
    runs: Vec<i64>,
    #[serde(rename = "validationResponse", skip_serializing_if = "Option::is_none")]
    validation_response: Option<String>,
}

/// Take the events of S3, MinIO or Azure Event Grid.
#[utoipa::path(post, path = "/v1/pipelines/{name}/events", params(("name" = String, Path), Token), request_body = serde_json::Value,
    responses((status = 200, body = Taken, description = "The runs are durable")))]
async fn take_events(
    State(service): State<Service>,
    Entitled(name): Entitled,
    Body(events): Body<serde_json::Value>,
) -> Answer<Json<Taken>> {
    let mut notice = bucket_events::read(&events);
    let validation_response = notice.validation_code.take();
    Ok(Json(Taken { runs: service.take_bucket_events(&name, notice).await?, validation_response }))
}

/// Answer the handshake of CloudEvents' webhooks.
#[utoipa::path(options, path = "/v1/pipelines/{name}/events", params(("name" = String, Path), Token),
    responses((status = 200, description = "The origin may send events")))]
async fn allow_events(_: Entitled, asked: HeaderMap) -> HeaderMap {
    let allowed = [("allow", "POST"), ("webhook-allowed-rate", "*")];
    let mut headers: HeaderMap = allowed
        .into_iter()
        .map(|(name, value)| {
            (name.parse().expect("it is a name"), value.parse().expect("it is text"))
        })
        .collect();
    asked
        .get("webhook-request-origin")
        .map(|origin| headers.insert("webhook-allowed-origin", origin.clone()));
    headers
}
