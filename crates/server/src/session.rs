//! `/v1/session`: the cookie that stands for a key in the console.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use shukei_service::{SESSION_TIME, Service, ServiceError, SessionView};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Answer, Body, Key};
use crate::problem::Problem;

const COOKIE: &str = "shukei_session";

pub(crate) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new().routes(routes!(sign_in, get_session, sign_out))
}

pub(crate) fn token(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == COOKIE).map(|cookie| cookie.value().to_owned())
}

/// A request that no other site can have made a browser send. Such a site cannot add a header,
/// since nothing here allows cross-origin calls.
pub(crate) struct FromConsole;

impl FromRequestParts<Service> for FromConsole {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Service) -> Answer<Self> {
        // A download is a plain link, and the browser says whose page it was on.
        let site = parts.headers.get("sec-fetch-site");
        let is_own_link = site.is_none_or(|site| site == "same-origin" || site == "none");
        if parts.headers.contains_key("x-shukei-console") || (parts.method.is_safe() && is_own_link)
        {
            return Ok(Self);
        }
        let why = "a call with the console's cookie needs the header `X-Shukei-Console: 1`";
        Err(ServiceError::Forbidden(why.to_owned()).into())
    }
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
    let cookie = Cookie::build((COOKIE, token))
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
    if let Some(token) = token(&headers) {
        service.sign_out(&token).await?;
    }
    let removal = Cookie::build(COOKIE).path("/").removal();
    Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, removal.to_string())]))
}
