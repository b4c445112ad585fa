//! `/v1/bus`: the broker's destinations.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use shukei_service::{LagView, Messages, Page, Publication, Service};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, Key, Path, Query, Text, parse};

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_lags))
        .routes(routes!(publish_messages, read_messages))
        .routes(routes!(tail_messages))
        .routes(routes!(replay_messages))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfGroup {
    /// Without it, Shukei's own groups.
    destination: Option<String>,
    #[param(default = "shukei")]
    group: Option<String>,
}

/// See how many messages groups have yet to get.
#[utoipa::path(get, path = "/v1/bus", params(OfGroup),
    responses((status = 200, body = Page<LagView>, description = "All of them")))]
async fn list_lags(
    State(service): State<Service>,
    Key(caller): Key,
    Query(of): Query<OfGroup>,
) -> Answer<Json<Page<LagView>>> {
    let group = of.destination.as_deref().zip(of.group.as_deref().or(Some("shukei")));
    Ok(Json(service.lags(&caller, group).await?.into()))
}

#[derive(Serialize, ToSchema)]
struct Published {
    messages: u64,
}

/// Publish messages.
#[utoipa::path(post, path = "/v1/bus/{destination}/messages",
    params(("destination" = String, Path)), request_body = Publication,
    responses((status = 200, body = Published, description = "They are durable")))]
async fn publish_messages(
    State(service): State<Service>,
    Key(caller): Key,
    Path(destination): Path<String>,
    Text(body): Text,
) -> Answer<Json<Published>> {
    let messages = service.publish_messages(&caller, &destination, parse(body.as_bytes())?).await?;
    Ok(Json(Published { messages }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Kept {
    /// `first`, an offset or a time.
    #[param(default = "first")]
    from: Option<String>,
}

/// Read the messages that a destination has kept.
#[utoipa::path(get, path = "/v1/bus/{destination}/messages",
    params(("destination" = String, Path), Kept),
    responses((status = 200, content_type = "application/jsonl", description = "One a line")))]
async fn read_messages(
    State(service): State<Service>,
    Key(caller): Key,
    Path(destination): Path<String>,
    Query(Kept { from }): Query<Kept>,
) -> Answer<Response> {
    let from = from.as_deref().unwrap_or("first");
    Ok(lines(service.kept_messages(&caller, &destination, from).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Tail {
    /// `first`, an offset or a time. Without it, the next message.
    from: Option<String>,
    /// Take them as a member of this group, which then does not get them again.
    group: Option<String>,
    /// Without it, the response never ends.
    count: Option<usize>,
}

/// Read messages as they arrive.
#[utoipa::path(get, path = "/v1/bus/{destination}/tail",
    params(("destination" = String, Path), Tail),
    responses((status = 200, content_type = "application/jsonl", description = "One a line")))]
async fn tail_messages(
    State(service): State<Service>,
    Key(caller): Key,
    Path(destination): Path<String>,
    Query(Tail { from, group, count }): Query<Tail>,
) -> Answer<Response> {
    let place = (from.as_deref(), group.as_deref());
    Ok(lines(service.tail(&caller, &destination, place, count.unwrap_or(usize::MAX)).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Republication {
    /// `first`, an offset or a time.
    from: String,
    to: String,
}

/// Publish the messages that a destination has kept to another.
#[utoipa::path(post, path = "/v1/bus/{destination}/replay",
    params(("destination" = String, Path)), request_body = Republication,
    responses((status = 200, body = Published, description = "They are durable")))]
async fn replay_messages(
    State(service): State<Service>,
    Key(caller): Key,
    Path(destination): Path<String>,
    Body(Republication { from, to }): Body<Republication>,
) -> Answer<Json<Published>> {
    Ok(Json(Published { messages: service.republish(&caller, &destination, &from, &to).await? }))
}

fn lines(messages: Messages) -> Response {
    let lines = messages.and_then(async |message| Ok(serde_json::to_string(&message)? + "\n"));
    let body = axum::body::Body::from_stream(lines);
    ([(header::CONTENT_TYPE, "application/jsonl")], body).into_response()
}
