//! `/v1/schedules`. In a path, a schedule goes by its name, or else by its id.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shukei_model::ScheduleRequest;
use shukei_service::{
    Burst, BurstSummary, Imported, Occurrences, Page, Paging, ReportView, ScheduleView, Service,
};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, Key, Path, Query, Text, to_the_end};

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(save_schedule, list_schedules, import_schedules))
        .routes(routes!(try_schedule))
        .routes(routes!(run_burst))
        .routes(routes!(get_schedule, delete_schedule))
        .routes(routes!(pause_schedule))
        .routes(routes!(resume_schedule))
        .routes(routes!(run_schedule))
        .routes(routes!(schedule_history))
        .routes(routes!(next_occurrences))
}

/// Create a schedule, or replace the key's own of that name.
#[utoipa::path(post, path = "/v1/schedules", request_body = ScheduleRequest,
    responses((status = 201, body = ScheduleView, description = "Created"), (status = 200, body = ScheduleView, description = "Replaced")))]
async fn save_schedule(
    State(service): State<Service>,
    Key(caller): Key,
    Body(definition): Body<ScheduleRequest>,
) -> Answer<(StatusCode, Json<ScheduleView>)> {
    let (schedule, is_new) = service.save_schedule(&caller, definition).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(schedule)))
}

/// Create or update schedules by name: all of them or none.
#[utoipa::path(put, path = "/v1/schedules",
    request_body(content = String, content_type = "application/jsonl"),
    responses((status = 200, body = Imported, description = "How many")))]
async fn import_schedules(
    State(service): State<Service>,
    Key(caller): Key,
    Text(lines): Text,
) -> Answer<Json<Imported>> {
    Ok(Json(service.import_schedules(&caller, &lines).await?))
}

/// Check a schedule without saving it.
#[utoipa::path(post, path = "/v1/occurrences", request_body = ScheduleRequest,
    responses((status = 200, body = Occurrences, description = "When it would be due")))]
async fn try_schedule(
    State(service): State<Service>,
    Key(caller): Key,
    Body(definition): Body<ScheduleRequest>,
) -> Answer<Json<Occurrences>> {
    Ok(Json(service.try_schedule(&caller, definition).await?))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
struct BurstRequest {
    /// Now, unless it is given.
    #[schema(value_type = Option<String>, format = DateTime)]
    at: Option<Timestamp>,
    /// Leave the reports whose data is not complete waiting.
    no_wait: bool,
}

/// Fire each schedule's latest occurrence unless it has fired, and work until its reports are finished.
#[utoipa::path(post, path = "/v1/bursts", request_body = BurstRequest,
    responses((status = 200, body = BurstSummary, description = "What became of them")))]
async fn run_burst(
    State(service): State<Service>,
    Key(caller): Key,
    Body(BurstRequest { at, no_wait }): Body<BurstRequest>,
) -> Answer<Json<BurstSummary>> {
    let burst = Burst::Due { at, wait_for_data: !no_wait };
    to_the_end(async move { service.run_burst(&caller, burst, |_| {}).await }).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Named {
    /// What their names start with.
    prefix: Option<String>,
}

/// List schedules, newest first.
#[utoipa::path(get, path = "/v1/schedules", params(Named, Paging), responses((status = 200, body = Page<ScheduleView>, description = "A page")))]
async fn list_schedules(
    State(service): State<Service>,
    Key(caller): Key,
    Query(Named { prefix }): Query<Named>,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page<ScheduleView>>> {
    Ok(Json(service.list_schedules(&caller, prefix.as_deref(), &paging).await?))
}

/// See a schedule.
#[utoipa::path(get, path = "/v1/schedules/{name}", params(("name" = String, Path)), responses((status = 200, body = ScheduleView, description = "The schedule")))]
async fn get_schedule(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
) -> Answer<Json<ScheduleView>> {
    Ok(Json(service.schedule(&caller, &name).await?))
}

/// Delete a schedule. The reports that it made stay.
#[utoipa::path(delete, path = "/v1/schedules/{name}", params(("name" = String, Path)), responses((status = 204, description = "Done")))]
async fn delete_schedule(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    service.delete_schedule(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop a schedule from firing.
#[utoipa::path(post, path = "/v1/schedules/{name}/pause", params(("name" = String, Path)), responses((status = 200, body = ScheduleView, description = "The schedule")))]
async fn pause_schedule(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
) -> Answer<Json<ScheduleView>> {
    Ok(Json(service.pause_schedule(&caller, &name, true).await?))
}

/// Let a schedule fire again, from now on.
#[utoipa::path(post, path = "/v1/schedules/{name}/resume", params(("name" = String, Path)), responses((status = 200, body = ScheduleView, description = "The schedule")))]
async fn resume_schedule(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
) -> Answer<Json<ScheduleView>> {
    Ok(Json(service.pause_schedule(&caller, &name, false).await?))
}

#[derive(Serialize, ToSchema)]
struct Started {
    reports: u64,
}

/// Make and deliver a schedule's reports now, with the data that there is.
#[utoipa::path(post, path = "/v1/schedules/{name}/run", params(("name" = String, Path)), responses((status = 202, body = Started, description = "They are durable")))]
async fn run_schedule(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
) -> Answer<(StatusCode, Json<Started>)> {
    Ok((
        StatusCode::ACCEPTED,
        Json(Started { reports: service.run_schedule_now(&caller, &name).await? }),
    ))
}

/// List the reports that a schedule has made, newest first.
#[utoipa::path(get, path = "/v1/schedules/{name}/reports", params(("name" = String, Path), Paging), responses((status = 200, body = Page<ReportView>, description = "A page")))]
async fn schedule_history(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page<ReportView>>> {
    Ok(Json(service.schedule_history(&caller, &name, &paging).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Coming {
    #[param(value_type = Option<String>, format = DateTime)]
    after: Option<Timestamp>,
    #[param(maximum = 1000, default = 5)]
    count: Option<usize>,
}

/// List a schedule's coming occurrences.
#[utoipa::path(get, path = "/v1/schedules/{name}/next", params(("name" = String, Path), Coming), responses((status = 200, body = Vec<String>, description = "In UTC")))]
async fn next_occurrences(
    State(service): State<Service>,
    Key(caller): Key,
    Path(name): Path<String>,
    Query(coming): Query<Coming>,
) -> Answer<Json<Vec<Timestamp>>> {
    Ok(Json(
        service.next_occurrences(&caller, &name, coming.after, coming.count.unwrap_or(5)).await?,
    ))
}
