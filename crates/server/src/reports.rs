//! `/v1/reports`, `/v1/links` and `/v1/datasets`.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use shukei_model::ReportRequest;
use shukei_service::{DatasetView, DeliveryView, Page, Paging, PreviewView, ReportView, Service};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, InState, Key, Path, Patience, Query};
use crate::files::file_response;

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(submit_report, list_reports))
        .routes(routes!(get_report, delete_report))
        .routes(routes!(download_report))
        .routes(routes!(preview_report))
        .routes(routes!(rerun_report))
        .routes(routes!(list_deliveries))
        .routes(routes!(follow_link))
        .routes(routes!(list_datasets))
        .routes(routes!(get_dataset))
}

/// Ask for a report.
#[utoipa::path(post, path = "/v1/reports", request_body = ReportRequest,
    params(
        ("Prefer" = Option<String>, Header, description = "`wait=10` waits up to that many seconds, 60 at most"),
        ("Idempotency-Key" = Option<String>, Header, description = "Repeating the request with it gives the same report"),
    ),
    responses((status = 201, body = ReportView, description = "It finished within the wait"), (status = 202, body = ReportView, description = "It is durable")))]
async fn submit_report(
    State(service): State<Service>,
    Key(caller): Key,
    Patience(patience): Patience,
    headers: HeaderMap,
    Body(request): Body<ReportRequest>,
) -> Answer<Response> {
    let idempotency_key =
        headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()));
    let id = service.submit(&caller, request, idempotency_key.as_deref()).await?;
    let report = service.report(&caller, id, patience).await?;
    let status = if report.state.is_finished() && !patience.is_zero() {
        StatusCode::CREATED
    } else {
        StatusCode::ACCEPTED
    };
    Ok((status, [(header::LOCATION, format!("/v1/reports/{id}"))], Json(report)).into_response())
}

/// List reports, newest first.
#[utoipa::path(get, path = "/v1/reports", params(InState, Paging), responses((status = 200, body = Page<ReportView>, description = "A page")))]
async fn list_reports(
    State(service): State<Service>,
    Key(caller): Key,
    Query(filter): Query<InState>,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page<ReportView>>> {
    Ok(Json(service.list_reports(&caller, filter.state, &paging).await?))
}

/// See how a report stands.
#[utoipa::path(get, path = "/v1/reports/{id}",
    params(("id" = i64, Path), ("Prefer" = Option<String>, Header, description = "`wait=10` waits for it to finish")),
    responses((status = 200, body = ReportView, description = "The report")))]
async fn get_report(
    State(service): State<Service>,
    Key(caller): Key,
    Patience(patience): Patience,
    Path(id): Path<i64>,
) -> Answer<Json<ReportView>> {
    Ok(Json(service.report(&caller, id, patience).await?))
}

/// Cancel an unfinished report, or remove a finished one.
#[utoipa::path(delete, path = "/v1/reports/{id}", params(("id" = i64, Path)), responses((status = 204, description = "Done")))]
async fn delete_report(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<StatusCode> {
    service.delete_report(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download a report that has succeeded.
#[utoipa::path(get, path = "/v1/reports/{id}/file", params(("id" = i64, Path)), responses((status = 200, content_type = "*/*", description = "The file")))]
async fn download_report(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<Response> {
    file_response(service.download(&caller, id).await?)
}

/// See what became of a report's mails and webhook.
#[utoipa::path(get, path = "/v1/reports/{id}/deliveries", params(("id" = i64, Path)), responses((status = 200, body = Page<DeliveryView>, description = "All of them")))]
async fn list_deliveries(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<Json<Page<DeliveryView>>> {
    Ok(Json(service.deliveries(&caller, id).await?.into()))
}

/// Download a report by the signed link in its mail or webhook.
#[utoipa::path(get, path = "/v1/links/{token}", security(()), params(("token" = String, Path)), responses((status = 200, content_type = "*/*", description = "The file")))]
async fn follow_link(
    State(service): State<Service>,
    Path(token): Path<String>,
) -> Answer<Response> {
    file_response(service.download_by_link(&token).await?)
}

/// List what the key can report on.
#[utoipa::path(get, path = "/v1/datasets", responses((status = 200, body = Page<DatasetView>, description = "All of them")))]
async fn list_datasets(
    State(service): State<Service>,
    Key(caller): Key,
) -> Answer<Json<Page<DatasetView>>> {
    Ok(Json(service.datasets(&caller).await?.into()))
}

/// See a dataset's fields.
#[utoipa::path(get, path = "/v1/datasets/{name}", params(("name" = String, Path)), responses((status = 200, body = DatasetView, description = "The dataset")))]
async fn get_dataset(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
) -> Answer<Json<DatasetView>> {
    Ok(Json(service.dataset(&caller, &name).await?))
}

/// See a report's first rows at once. Nothing is stored.
#[utoipa::path(post, path = "/v1/preview", request_body = ReportRequest,
    responses((status = 200, body = PreviewView, description = "Up to 1000 rows")))]
async fn preview_report(
    State(service): State<Service>,
    Key(caller): Key,
    Body(request): Body<ReportRequest>,
) -> Answer<Json<PreviewView>> {
    Ok(Json(service.preview(&caller, request).await?))
}

/// Build a report again exactly as it was.
#[utoipa::path(post, path = "/v1/reports/{id}/rerun", params(("id" = i64, Path)),
    responses((status = 200, content_type = "*/*", description = "The file")))]
async fn rerun_report(
    State(service): State<Service>,
    Key(caller): Key,
    Path(id): Path<i64>,
) -> Answer<Response> {
    file_response(service.rerun(&caller, id).await?)
}
