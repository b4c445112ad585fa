//! Jobs, keys, the audit trail, and how the deployment is doing.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use shukei_service::{
    AuditEntry, Findings, JobView, KeyRequest, KeyView, NewKey, Overview, Page, Paging, Service,
};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, InState, Key, Path, Query};

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs))
        .routes(routes!(get_job))
        .routes(routes!(retry_job))
        .routes(routes!(cancel_job))
        .routes(routes!(retry_dead_jobs))
        .routes(routes!(create_key, list_keys))
        .routes(routes!(revoke_key))
        .routes(routes!(rotate_key))
        .routes(routes!(webhook_secret))
        .routes(routes!(audit_trail))
        .routes(routes!(metrics))
        .routes(routes!(overview))
        .routes(routes!(check))
}

/// List jobs of every kind, newest first.
#[utoipa::path(get, path = "/v1/jobs", params(InState, Paging), responses((status = 200, body = Page<JobView>, description = "A page")))]
async fn list_jobs(
    State(service): State<Service>,
    Key(caller): Key,
    Query(filter): Query<InState>,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page<JobView>>> {
    Ok(Json(service.list_jobs(&caller, filter.state, &paging).await?))
}

/// See a job.
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = i64, Path)), responses((status = 200, body = JobView, description = "The job")))]
async fn get_job(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<Json<JobView>> {
    Ok(Json(service.job(&caller, id).await?))
}

/// Send a dead or cancelled job again.
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", params(("id" = i64, Path)), responses((status = 200, body = JobView, description = "The job")))]
async fn retry_job(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<Json<JobView>> {
    Ok(Json(service.retry_job(&caller, id).await?))
}

/// Cancel an unfinished job.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", params(("id" = i64, Path)), responses((status = 200, body = JobView, description = "The job")))]
async fn cancel_job(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<Json<JobView>> {
    Ok(Json(service.cancel_job(&caller, id).await?))
}

#[derive(Serialize, ToSchema)]
struct Resent {
    jobs: u64,
}

/// Send every dead job again.
#[utoipa::path(post, path = "/v1/jobs/retry-dead", responses((status = 200, body = Resent, description = "How many")))]
async fn retry_dead_jobs(State(service): State<Service>, Key(caller): Key) -> Answer<Json<Resent>> {
    Ok(Json(Resent { jobs: service.retry_dead_jobs(&caller).await? }))
}

/// Create a key.
#[utoipa::path(post, path = "/v1/keys", request_body = KeyRequest, responses((status = 201, body = NewKey, description = "The key")))]
async fn create_key(
    State(service): State<Service>,
    Key(caller): Key,
    Body(request): Body<KeyRequest>,
) -> Answer<(StatusCode, Json<NewKey>)> {
    Ok((StatusCode::CREATED, Json(service.create_key(&caller, request).await?)))
}

/// List keys. A customer's key sees only itself.
#[utoipa::path(get, path = "/v1/keys", params(Paging), responses((status = 200, body = Page<KeyView>, description = "A page")))]
async fn list_keys(
    State(service): State<Service>,
    Key(caller): Key,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page<KeyView>>> {
    Ok(Json(service.list_keys(&caller, &paging).await?))
}

/// Revoke a key, which stops its schedules and links.
#[utoipa::path(delete, path = "/v1/keys/{id}", params(("id" = i64, Path)), responses((status = 204, description = "Done")))]
async fn revoke_key(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<StatusCode> {
    service.revoke_key(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Give a key a new secret. It keeps its schedules and links.
#[utoipa::path(post, path = "/v1/keys/{id}/rotate", params(("id" = i64, Path)), responses((status = 200, body = NewKey, description = "The key")))]
async fn rotate_key(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<Json<NewKey>> {
    Ok(Json(service.rotate_key(&caller, id).await?))
}

#[derive(Serialize, ToSchema)]
struct WebhookSecret {
    #[schema(example = "whsec_...")]
    secret: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfKey {
    /// Another key's id, for an admin.
    key: Option<i64>,
}

/// See what a key's webhooks are signed with.
#[utoipa::path(get, path = "/v1/webhook-secret", params(OfKey), responses((status = 200, body = WebhookSecret, description = "The secret")))]
async fn webhook_secret(
    State(service): State<Service>,
    Key(caller): Key,
    Query(OfKey { key }): Query<OfKey>,
) -> Answer<Json<WebhookSecret>> {
    Ok(Json(WebhookSecret { secret: service.webhook_secret(&caller, key).await? }))
}

/// List who did what, newest first.
#[utoipa::path(get, path = "/v1/audit", params(Paging), responses((status = 200, body = Page<AuditEntry>, description = "A page")))]
async fn audit_trail(
    State(service): State<Service>,
    Key(caller): Key,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page<AuditEntry>>> {
    Ok(Json(service.audit_trail(&caller, &paging).await?))
}

/// Figures for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "application/openmetrics-text", description = "The figures")))]
async fn metrics(State(service): State<Service>, Key(caller): Key) -> Answer<impl IntoResponse> {
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        service.metrics(&caller).await?,
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Span {
    /// How far back the activity goes.
    #[param(minimum = 10, maximum = 86400, default = 300)]
    seconds: Option<u64>,
}

/// See the queues, the bursts, the throughput and the workers.
#[utoipa::path(get, path = "/v1/overview", params(Span),
    responses((status = 200, body = Overview, description = "The whole deployment's")))]
async fn overview(
    State(service): State<Service>,
    Key(caller): Key,
    Query(span): Query<Span>,
) -> Answer<Json<Overview>> {
    Ok(Json(service.overview(&caller, span.seconds.unwrap_or(300)).await?))
}

/// Validate the project and its schedules, and reach its services.
#[utoipa::path(get, path = "/v1/check",
    responses((status = 200, body = Findings, description = "Any problems that were found")))]
async fn check(State(service): State<Service>, Key(caller): Key) -> Answer<Json<Findings>> {
    Ok(Json(service.check(&caller).await?))
}
