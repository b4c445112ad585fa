//! The parts of a request, each refused as a problem when it is wrong.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use serde::de::DeserializeOwned;
use shukei_model::{from_json, limits};
use shukei_service::{Caller, Service, ServiceError};

use crate::problem::Problem;

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) type Answer<T> = Result<T, Problem>;

/// The holder of the request's key. Every handler takes it first, so nothing is read without one.
pub(crate) struct Key(pub Caller);

impl FromRequestParts<Service> for Key {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Answer<Self> {
        Ok(Self(service.authenticate(bearer(parts).ok_or(ServiceError::Unauthenticated)?).await?))
    }
}

pub(crate) fn bearer(parts: &Parts) -> Option<&str> {
    let (scheme, secret) =
        parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

pub(crate) async fn body_bytes(mut request: Request, most: usize) -> Answer<Bytes> {
    axum::extract::DefaultBodyLimit::max(most).apply(&mut request);
    let read = tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, &())).await;
    let read = read.map_err(|_| {
        Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")
    })?;
    read.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Problem::new(status, format!("a body is at most {most} bytes"))
        }
        status => Problem::new(status, rejection.body_text()),
    })
}

/// A JSON body, whatever its `Content-Type` says, since `curl -d` says otherwise.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Service> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &Service) -> Answer<Self> {
        let bytes = body_bytes(request, limits::BODY_BYTES).await?;
        from_json(&bytes).map(Self).map_err(|invalid| {
            match serde_json::from_slice::<serde::de::IgnoredAny>(&bytes) {
                Ok(_) => ServiceError::Invalid(invalid).into(),
                Err(_) => Problem::new(StatusCode::BAD_REQUEST, invalid.to_string()),
            }
        })
    }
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
