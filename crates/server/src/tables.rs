//! `/v1/tables` and `/v1/sql`, and the reports that their loads have restated.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use shukei_lake::LoadOptions;
use shukei_model::{LoadMode, OnChange, Scalar, from_json};
use shukei_service::{
    LoadRequest, LoadView, Page, Paging, ReportView, RestatedFilter, RestoreRequest, Service,
    ServiceError, SqlRequest, TableView, VersionView,
};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, Key, Path, Query, to_the_end};
use crate::files::{Upload, file_response};

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_tables))
        .routes(routes!(load_files))
        .routes(routes!(run_sql))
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
    Ok(Json(service.list_tables(&caller).await?.into()))
}

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct Loading {
    /// What the file is called, which is how a later load with other content is noticed.
    name: Option<String>,
    /// Columns that the files lack, as a JSON object.
    set: Option<String>,
    #[param(inline)]
    mode: Option<LoadMode>,
    #[param(inline)]
    on_change: Option<OnChange>,
    /// Load the other rows if up to this many are bad.
    max_bad_rows: usize,
    /// The files are parts of one export, even if their rows look alike.
    parts: bool,
}

/// Load files as one commit.
///
/// The body is one file, or a form of several. Repeating a load changes nothing.
#[utoipa::path(post, path = "/v1/tables/{name}/files", params(("name" = String, Path), Loading),
    request_body(content_type = "application/octet-stream"),
    responses((status = 200, body = LoadView, description = "It is durable")))]
async fn load_files(
    State(service): State<Service>,
    Key(caller): Key,
    Path(table): Path<String>,
    Query(loading): Query<Loading>,
    request: Request,
) -> Answer<Json<LoadView>> {
    caller.require_admin()?;
    let Loading { name, set, mode, on_change, max_bad_rows, parts } = loading;
    let set = from_json::<std::collections::BTreeMap<String, Scalar>>(
        set.as_deref().unwrap_or("{}").as_bytes(),
    );
    let set = set.map_err(|why| ServiceError::from(why.within("set")))?;
    let set = set.into_iter().map(|(column, value)| (column, value.0)).collect();
    let options = LoadOptions { mode, on_change, set, max_bad_rows, parts, ..Default::default() };
    let mut upload = Upload::of(&service, request, name).await?;
    let inputs = upload.files.drain(..).map(|(_, input)| input).collect();
    let load = LoadRequest { table, inputs, options, progress: Default::default() };
    let loading = async move {
        let _on_disk = upload;
        service.load(&caller, load.into()).await
    };
    to_the_end(loading).await.map(Json)
}

/// Run read-only SQL over the tables.
#[utoipa::path(post, path = "/v1/sql", request_body = SqlRequest,
    responses((status = 200, content_type = "*/*", description = "The whole result")))]
async fn run_sql(
    State(service): State<Service>,
    Key(caller): Key,
    Body(request): Body<SqlRequest>,
) -> Answer<Response> {
    file_response(service.sql_file(&caller, request).await?)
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
    Ok(Json(service.restated_reports(&caller, &filter).await?.into()))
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
