//! The parts of a request, each refused as a problem when it is wrong.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use cookie::Cookie;
use serde::de::DeserializeOwned;
use shukei_model::{from_json, limits};
use shukei_service::{Caller, Service, ServiceError};

use crate::problem::Problem;

pub(crate) const SESSION_COOKIE: &str = "shukei_session";
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) type Answer<T> = Result<T, Problem>;

/// Who is calling, once that is known. Only a command in this process knows it beforehand.
#[derive(Clone, Default)]
pub(crate) struct Identity(pub Arc<OnceLock<Caller>>);

impl Identity {
    pub fn is_admin(&self) -> bool {
        self.0.get().is_some_and(Caller::is_admin)
    }
}

/// The holder of the request's key. Every handler takes it first, so nothing is read without one.
pub(crate) struct Key(pub Caller);

impl FromRequestParts<Service> for Key {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Answer<Self> {
        let Identity(known) = parts.extensions.get_or_insert_default::<Identity>().clone();
        let caller = match (known.get(), bearer(parts)) {
            (Some(caller), _) => caller.clone(),
            (_, Some(key)) => service.authenticate(key).await?,
            _ => {
                let token = session_token(&parts.headers).ok_or(ServiceError::Unauthenticated)?;
                FromConsole::from_request_parts(parts, service).await?;
                service.authenticate_session(&token).await?
            }
        };
        Ok(Self(known.get_or_init(|| caller).clone()))
    }
}

pub(crate) fn bearer(parts: &Parts) -> Option<&str> {
    let (scheme, secret) =
        parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

pub(crate) async fn within_time<T>(reading: impl Future<Output = T>) -> Answer<T> {
    let late = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time");
    tokio::time::timeout(BODY_TIMEOUT, reading).await.map_err(late)
}

pub(crate) fn too_large(most: usize) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body is at most {most} bytes"))
}

pub(crate) async fn body_bytes(mut request: Request, most: usize) -> Answer<Bytes> {
    axum::extract::DefaultBodyLimit::max(most).apply(&mut request);
    let read = within_time(Bytes::from_request(request, &())).await?;
    read.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(most),
        status => Problem::new(status, rejection.body_text()),
    })
}

/// A body of text, which may be far larger from an admin.
pub(crate) struct Text(pub String);

impl FromRequest<Service> for Text {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &Service) -> Answer<Self> {
        let is_admin = request.extensions().get().is_some_and(Identity::is_admin);
        let most = if is_admin { limits::ADMIN_BODY_BYTES } else { limits::BODY_BYTES };
        let text = String::from_utf8(body_bytes(request, most).await?.into());
        let not_text =
            |why| Problem::new(StatusCode::BAD_REQUEST, format!("the body is not UTF-8: {why}"));
        text.map(Self).map_err(not_text)
    }
}

/// A JSON body, whatever its `Content-Type` says, since `curl -d` says otherwise. None is `{}`.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Service> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &Service) -> Answer<Self> {
        parse(&body_bytes(request, limits::BODY_BYTES).await?).map(Self)
    }
}

pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> Answer<T> {
    let json = if json.is_empty() { b"{}" } else { json };
    from_json(json).map_err(|invalid| match serde_json::from_slice::<serde::de::IgnoredAny>(json) {
        Ok(_) => ServiceError::Invalid(invalid).into(),
        Err(_) => Problem::new(StatusCode::BAD_REQUEST, invalid.to_string()),
    })
}

/// Finishes work that holds jobs even if its caller goes away.
pub(crate) async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = shukei_service::Result<T>> + Send + 'static,
) -> Answer<T> {
    Ok(tokio::spawn(work).await.map_err(|crash| ServiceError::Broken(crash.to_string()))??)
}

pub(crate) struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Service> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Answer<Self> {
        let found = axum::extract::Path::from_request_parts(parts, service).await;
        found
            .map(|path| Self(path.0))
            .map_err(|_| Problem::new(StatusCode::NOT_FOUND, "there is nothing of that id"))
    }
}

pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Service> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Service) -> Answer<Self> {
        let found = axum::extract::Query::try_from_uri(&parts.uri);
        found
            .map(|query| Self(query.0))
            .map_err(|rejection| Problem::new(StatusCode::BAD_REQUEST, rejection.body_text()))
    }
}

/// `Prefer: wait=10`. As RFC 7240 asks, a preference that is not understood is ignored.
pub(crate) struct Patience(pub Duration);

impl FromRequestParts<Service> for Patience {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Service) -> Answer<Self> {
        let preferences = parts
            .headers
            .get_all("prefer")
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split([',', ';']));
        let mut waits = preferences
            .filter_map(|preference| preference.split_once('='))
            .filter(|(name, _)| name.trim().eq_ignore_ascii_case("wait"));
        let seconds = waits
            .find_map(|(_, seconds)| seconds.trim().trim_matches('"').parse().ok())
            .unwrap_or(0);
        Ok(Self(Duration::from_secs(seconds).min(LONGEST_WAIT)))
    }
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct InState {
    pub state: Option<shukei_jobs::State>,
}

pub(crate) fn session_token(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == SESSION_COOKIE).map(|cookie| cookie.value().to_owned())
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
