//! `/v1/tables`, and the reports that their loads have restated.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use shukei_model::Scalar;
use shukei_service::{
    Page, Paging, ReportView, RestatedFilter, RestoreRequest, Service, TableView, VersionView,
};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, Key, Path, Query};

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_tables))
        .routes(routes!(list_versions))
        .routes(routes!(restore_table))
        .routes(routes!(close_day))
        .routes(routes!(list_restated, reissue_restated))
}

/// List tables, with how fresh each is.
#[utoipa::path(get, path = "/v1/tables", responses((status = 200, body = Page<TableView>, description = "All of them")))]
async fn list_tables(
    State(service): State<Service>,
    Key(caller): Key,
) -> Answer<Json<Page<TableView>>> {
    Ok(Json(Page { items: service.list_tables(&caller).await?, next: None }))
}

/// List a table's versions, newest first.
#[utoipa::path(get, path = "/v1/tables/{name}/versions", params(("name" = String, Path), Paging),
    responses((status = 200, body = Page<VersionView>, description = "A page")))]
async fn list_versions(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page<VersionView>>> {
    Ok(Json(service.table_versions(&caller, &name, &paging).await?))
}

/// Make an earlier version the latest.
#[utoipa::path(post, path = "/v1/tables/{name}/restore", params(("name" = String, Path)), request_body = RestoreRequest,
    responses((status = 200, body = VersionView, description = "The new version")))]
async fn restore_table(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Body(request): Body<RestoreRequest>,
) -> Answer<Json<VersionView>> {
    Ok(Json(service.restore_table(&caller, &name, request).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Closing {
    #[schema(value_type = String, format = Date)]
    date: jiff::civil::Date,
    /// Defaults to every account.
    account: Option<Scalar>,
}

/// Declare a day complete, so that the reports that wait for it run.
#[utoipa::path(post, path = "/v1/tables/{name}/close", params(("name" = String, Path)), request_body = Closing,
    responses((status = 204, description = "Done")))]
async fn close_day(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Body(closing): Body<Closing>,
) -> Answer<StatusCode> {
    service.close(&caller, &name, closing.date, closing.account.map(|account| account.0)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the reports whose figures have changed since they were built.
#[utoipa::path(get, path = "/v1/restatements", params(RestatedFilter), responses((status = 200, body = Page<ReportView>, description = "All of them")))]
async fn list_restated(
    State(service): State<Service>,
    Key(caller): Key,
    Query(filter): Query<RestatedFilter>,
) -> Answer<Json<Page<ReportView>>> {
    Ok(Json(Page { items: service.restated_reports(&caller, &filter).await?, next: None }))
}

#[derive(Serialize, ToSchema)]
struct Reissued {
    reports: u64,
}

/// Build and deliver those reports again.
#[utoipa::path(post, path = "/v1/restatements", params(RestatedFilter), responses((status = 202, body = Reissued, description = "They are queued")))]
async fn reissue_restated(
    State(service): State<Service>,
    Key(caller): Key,
    Query(filter): Query<RestatedFilter>,
) -> Answer<(StatusCode, Json<Reissued>)> {
    Ok((
        StatusCode::ACCEPTED,
        Json(Reissued { reports: service.reissue_reports(&caller, &filter).await? }),
    ))
}
