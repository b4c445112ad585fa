//! `/v1/session`: the cookie that stands for a key in the console.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use shukei_service::{SESSION_TIME, Service, SessionView};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, FromConsole, Key, SESSION_COOKIE, session_token};

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new().routes(routes!(sign_in, get_session, sign_out))
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct SignIn {
    key: String,
}

/// Exchange a key for the console's cookie.
#[utoipa::path(post, path = "/v1/session", security(()), request_body = SignIn,
    params(("X-Shukei-Console" = String, Header)),
    responses((status = 200, body = SessionView, description = "The cookie is set")))]
async fn sign_in(
    State(service): State<Service>,
    _: FromConsole,
    headers: HeaderMap,
    Body(SignIn { key }): Body<SignIn>,
) -> Answer<impl IntoResponse> {
    let (token, session) = service.sign_in(key.trim()).await?;
    // TLS ends at a proxy, so only the browser knows of it.
    let origin = headers.get(header::ORIGIN);
    let cookie = Cookie::build((SESSION_COOKIE, token))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https://")))
        .max_age(SESSION_TIME.try_into().unwrap_or_default());
    Ok(([(header::SET_COOKIE, cookie.to_string())], Json(session)))
}

/// See whose key or cookie this is.
#[utoipa::path(get, path = "/v1/session",
    responses((status = 200, body = SessionView, description = "The caller")))]
async fn get_session(
    State(service): State<Service>,
    Key(caller): Key,
) -> Answer<Json<SessionView>> {
    Ok(Json(service.session(&caller).await?))
}

/// End the cookie's session.
#[utoipa::path(delete, path = "/v1/session", security(()),
    params(("X-Shukei-Console" = String, Header)),
    responses((status = 204, description = "Done")))]
async fn sign_out(
    State(service): State<Service>,
    _: FromConsole,
    headers: HeaderMap,
) -> Answer<impl IntoResponse> {
    if let Some(token) = session_token(&headers) {
        service.sign_out(&token).await?;
    }
    let removal = Cookie::build(SESSION_COOKIE).path("/").removal();
    Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, removal.to_string())]))
}
