//! The one place where errors become HTTP.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use shukei_service::ServiceError;
use utoipa::openapi::{ContentBuilder, OpenApi, Ref, ResponseBuilder};

const MEDIA_TYPE: &str = "application/problem+json";

/// An RFC 9457 problem.
#[derive(Debug, Clone, Serialize, utoipa::ToSchema)]
pub(crate) struct Problem {
    #[serde(rename = "type")]
    kind: &'static str,
    title: &'static str,
    status: u16,
    pub detail: String,
    /// The member of the request that is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    #[serde(skip)]
    retry_after_seconds: Option<u64>,
    /// The true detail, which may quote data or definitions.
    #[serde(skip)]
    for_admins: Option<Box<str>>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            kind: "about:blank",
            title,
            status: status.as_u16(),
            detail: detail.into(),
            field: None,
            retry_after_seconds: None,
            for_admins: None,
        }
    }

    /// The response as an admin gets it, with nothing withheld.
    pub fn in_full(mut response: Response) -> Response {
        match response.extensions_mut().remove() {
            Some(problem @ Self { for_admins: Some(_), .. }) => {
                let detail = problem.for_admins.clone().unwrap_or_default().into();
                Self { detail, ..problem }.into_response()
            }
            _ => response,
        }
    }
}

impl From<ServiceError> for Problem {
    fn from(error: ServiceError) -> Self {
        let shown = |status| Self::new(status, error.to_string());
        let withheld = |status| {
            tracing::error!(%error, "a request failed");
            let problem = Self::new(status, "the server could not do this; its log says why");
            Self { for_admins: Some(error.to_string().into()), ..problem }
        };
        match &error {
            ServiceError::Invalid(invalid) => Self {
                field: Some(invalid.place.clone()).filter(|place| !place.is_empty()),
                ..shown(StatusCode::UNPROCESSABLE_ENTITY)
            },
            ServiceError::Unauthenticated => shown(StatusCode::UNAUTHORIZED),
            ServiceError::Forbidden(_) => shown(StatusCode::FORBIDDEN),
            ServiceError::NotFound(_) => shown(StatusCode::NOT_FOUND),
            ServiceError::Conflict(_) => shown(StatusCode::CONFLICT),
            ServiceError::TooMany { retry_after, .. } => Self {
                retry_after_seconds: Some(retry_after.as_secs().max(1)),
                ..shown(StatusCode::TOO_MANY_REQUESTS)
            },
            ServiceError::Broken(_) => withheld(StatusCode::INTERNAL_SERVER_ERROR),
            ServiceError::Unavailable(_) => {
                Self { retry_after_seconds: Some(5), ..withheld(StatusCode::SERVICE_UNAVAILABLE) }
            }
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], axum::Json(&self)).into_response();
        if let Some(seconds) = self.retry_after_seconds {
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

pub(crate) fn document_on_every_operation(document: &mut OpenApi) {
    let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let response =
        ResponseBuilder::new().description("A problem").content(MEDIA_TYPE, content).build();
    for path in document.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.delete, &mut path.options]
                .into_iter()
                .flatten()
        {
            operation.responses.responses.insert("default".to_owned(), response.clone().into());
        }
    }
}
