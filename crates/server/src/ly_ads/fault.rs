//! The API's envelope and its errors. A `Fault` may be one operand's; a `Refusal` is the whole call's.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};
use shukei_service::ServiceError;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Code {
    InvalidRequest,
    Internal,
    FrequencyLimit,
    UrlNotFound,
    BadRequest,
    PermissionDenied,
    OutOfService,
    TokenRequired,
    AuthenticationFailed,
    Required,
    InvalidValue,
    InvalidFormat,
    TooFew,
    TooMany,
    Duplicate,
    InvalidRelation,
    InvalidStatus,
    OverLimit,
    InvalidId,
    InvalidFields,
    InvalidFilterField,
    GuaranteedPeriod,
    InvalidCondition,
}

impl Code {
    fn spelling(self) -> (&'static str, &'static str) {
        match self {
            Self::InvalidRequest => ("0001", "Invalid Request."),
            Self::Internal => ("0002", "An internal error has occurred."),
            Self::FrequencyLimit => {
                ("0003", "Frequency limit exceeded. Please try your request again later")
            }
            Self::UrlNotFound => ("0004", "URL not found."),
            Self::BadRequest => ("0005", "Bad request."),
            Self::PermissionDenied => ("0098", "Permission denied."),
            Self::OutOfService => ("0099", "Out of service."),
            Self::TokenRequired => ("0110", "Require access token."),
            Self::AuthenticationFailed => ("0111", "Authentication failed."),
            Self::Required => ("R0001", "Require."),
            Self::InvalidValue => ("V0001", "Invalid value."),
            Self::InvalidFormat => ("F0001", "Invalid format."),
            Self::TooFew => ("L0001", "Lower list size."),
            Self::TooMany => ("L0002", "Over list size."),
            Self::Duplicate => ("D0001", "Duplicate."),
            Self::InvalidRelation => ("RL001", "Invalid relation."),
            Self::InvalidStatus => ("S0001", "Invalid Status."),
            Self::OverLimit => ("LT001", "Over limit."),
            Self::InvalidId => ("110005", "Not a valid id."),
            Self::InvalidFields => ("250002", "Invalid field settings."),
            Self::InvalidFilterField => ("250005", "Invalid field for the filter."),
            Self::GuaranteedPeriod => (
                "250006",
                "\"GUARANTEED_CAMPAIGN_PERIOD\" cannot be selected as the compilation period for \
                 the specified combination of report fields.",
            ),
            Self::InvalidCondition => {
                ("250008", "The combination of report condition type and report field is invalid.")
            }
        }
    }

    pub fn at(self, key: &str, value: impl ToString) -> Fault {
        Fault::from(self).and(key, value)
    }

    pub fn with_status(self, status: StatusCode) -> Refusal {
        Fault::from(self).with_status(status)
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Fault {
    #[serde(skip)]
    kind: Code,
    code: &'static str,
    message: &'static str,
    details: Vec<Value>,
}

impl From<Code> for Fault {
    fn from(kind: Code) -> Self {
        let (code, message) = kind.spelling();
        Self { kind, code, message, details: Vec::new() }
    }
}

impl Fault {
    pub fn and(mut self, key: &str, value: impl ToString) -> Self {
        self.details.push(json!({"requestKey": key, "requestValue": value.to_string()}));
        self
    }

    pub fn with_status(self, status: StatusCode) -> Refusal {
        Refusal(status, self)
    }
}

impl From<ServiceError> for Fault {
    fn from(error: ServiceError) -> Self {
        Refusal::from(error).1
    }
}

pub(super) struct Refusal(StatusCode, Fault);

impl Refusal {
    pub fn never_ok(self) -> Self {
        let status = match self.1.kind {
            _ if self.0 != StatusCode::OK => self.0,
            Code::InvalidId => StatusCode::NOT_FOUND,
            Code::InvalidStatus => StatusCode::CONFLICT,
            Code::Internal | Code::OutOfService => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, self.1)
    }
}

/// A call that breaks a constraint is answered with 200.
impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self(StatusCode::OK, fault)
    }
}

impl From<ServiceError> for Refusal {
    fn from(error: ServiceError) -> Self {
        let (code, status) = match &error {
            ServiceError::Invalid(why) => {
                return Code::InvalidValue.at(&why.place, &why.message).into();
            }
            ServiceError::Unauthenticated => (Code::AuthenticationFailed, StatusCode::UNAUTHORIZED),
            ServiceError::Forbidden(_) => (Code::PermissionDenied, StatusCode::FORBIDDEN),
            ServiceError::NotFound(_) => (Code::UrlNotFound, StatusCode::NOT_FOUND),
            ServiceError::Conflict(_) => (Code::InvalidStatus, StatusCode::OK),
            ServiceError::TooMany { .. } => (Code::FrequencyLimit, StatusCode::FORBIDDEN),
            ServiceError::Broken(_) => (Code::Internal, StatusCode::INTERNAL_SERVER_ERROR),
            ServiceError::Unavailable(_) => (Code::OutOfService, StatusCode::SERVICE_UNAVAILABLE),
        };
        if status.is_server_error() {
            tracing::error!(%error, "a request failed");
        }
        code.with_status(status)
    }
}

fn request_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"errors": [self.1], "rid": request_id()}))).into_response()
    }
}

pub(super) fn reply(result: Value) -> Json<Value> {
    Json(json!({"errors": null, "rid": request_id(), "rval": result}))
}
