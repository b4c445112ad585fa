//! The ReportDefinitionService of the LY (Yahoo! JAPAN) Display Ads API, on one dataset.

mod definition;
mod fault;
mod fields;

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use definition::Definition;
use fault::{Code, Fault, Refusal, reply};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shukei_model::{from_json, limits};
use shukei_service::{Caller, LyReport, Service, ServiceError};

use crate::extract::{bearer, body_bytes};
use crate::files::file_response;

const MOST_OPERANDS: usize = 30;
const MOST_RESULTS: usize = 500;
const BASE_ACCOUNT: &str = "x-z-base-account-id";

type Answer<T> = Result<T, Refusal>;

pub(crate) fn routes() -> Router<Service> {
    let at = |operation| format!("/api/{{version}}/ReportDefinitionService/{operation}");
    Router::new()
        .route(&at("add"), post(add))
        .route(&at("get"), post(get))
        .route(&at("remove"), post(remove))
        .route(&at("download"), post(download))
        .route(&at("getReportFields"), post(get_report_fields))
        .route(
            "/api/{version}/{*rest}",
            post(async || Code::UrlNotFound.with_status(StatusCode::NOT_FOUND)),
        )
}

/// A call whose token is good and whose body is JSON.
struct Call<T> {
    caller: Caller,
    base_account: Option<i64>,
    body: T,
}

impl<T: DeserializeOwned> FromRequest<Service> for Call<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, service: &Service) -> Answer<Self> {
        let (mut parts, body) = request.into_parts();
        let version = axum::extract::Path::<String>::from_request_parts(&mut parts, service).await;
        version
            .ok()
            .and_then(|version| version.strip_prefix('v')?.parse::<u8>().ok())
            .ok_or(Code::UrlNotFound.with_status(StatusCode::NOT_FOUND))?;
        let token = bearer(&parts).filter(|token| !token.is_empty());
        let token = token.ok_or(Code::TokenRequired.with_status(StatusCode::UNAUTHORIZED))?;
        let caller = service.authenticate(token).await?;
        service.ly_dataset(&caller).await?;
        let base_account =
            parts.headers.get(BASE_ACCOUNT).and_then(|id| id.to_str().ok()?.parse().ok());

        let bytes = body_bytes(Request::from_parts(parts, body), limits::BODY_BYTES).await;
        let bytes = bytes.map_err(|problem| bad_request("body", problem.detail))?;
        let body = from_json(&bytes).map_err(|why| bad_request(&why.place, why.message))?;
        Ok(Self { caller, base_account, body })
    }
}

fn bad_request(key: &str, value: impl ToString) -> Refusal {
    Code::BadRequest.at(key, value).with_status(StatusCode::BAD_REQUEST)
}

impl<T> Call<T> {
    /// The key must cover both the account and the one in the header.
    fn account(&self, account: Option<i64>) -> Answer<i64> {
        let base = self
            .base_account
            .ok_or_else(|| bad_request(BASE_ACCOUNT, "must be an account's id"))?;
        let account =
            account.ok_or_else(|| Code::InvalidRequest.at("accountId", "must not be null"))?;
        if !self.caller.covers(Some(&[base.to_string(), account.to_string()])) {
            return Err(Code::PermissionDenied.with_status(StatusCode::FORBIDDEN));
        }
        Ok(account)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    account_id: Option<i64>,
    operand: Option<Vec<Value>>,
}

impl Call<Operation> {
    fn operands(&self) -> Answer<(i64, &[Value])> {
        let account = self.account(self.body.account_id)?;
        match self.body.operand.as_deref() {
            Some(operands) if (1..=MOST_OPERANDS).contains(&operands.len()) => {
                Ok((account, operands))
            }
            None => Err(Code::InvalidRequest.at("operand", "must not be null").into()),
            Some(_) => {
                let why = format!("size must be between 1 and {MOST_OPERANDS}");
                Err(Code::InvalidRequest.at("operand", why).into())
            }
        }
    }
}

fn value_of(outcome: Result<Value, Fault>) -> Value {
    match outcome {
        Ok(found) => json!({"errors": null, "operationSucceeded": true, "reportDefinition": found}),
        Err(fault) => {
            json!({"errors": [fault], "operationSucceeded": false, "reportDefinition": null})
        }
    }
}

async fn add(State(service): State<Service>, call: Call<Operation>) -> Answer<Json<Value>> {
    let ((account, operands), caller) = (call.operands()?, &call.caller);
    let (dataset, zone) = service.ly_dataset(caller).await?;
    let add_one = async |operand: &Value| {
        let definition = Definition::read(operand)?;
        let order = (definition.request(&dataset, account)?, json!(definition));
        let id = service.add_ly_report(caller, account, order.clone()).await;
        let id = id.map_err(definition::fault_for)?;
        let mut view = service.report(caller, id, Duration::ZERO).await?;
        // However soon it was built, the answer to `add` is that it waits.
        (view.state, view.finished_at) = (shukei_jobs::State::Queued, None);
        Ok(definition::show(LyReport { view, definition: order.1 }, account, &zone))
    };
    let mut values = Vec::new();
    for operand in operands {
        values.push(value_of(add_one(operand).await));
    }
    Ok(reply(json!({"values": values})))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selector {
    account_id: Option<i64>,
    report_job_ids: Option<Vec<i64>>,
    report_job_statuses: Option<Vec<String>>,
    start_index: Option<i32>,
    number_results: Option<i32>,
}

async fn get(State(service): State<Service>, call: Call<Selector>) -> Answer<Json<Value>> {
    let (account, selector) = (call.account(call.body.account_id)?, &call.body);
    let ids = selector.report_job_ids.as_deref().filter(|ids| !ids.is_empty());
    let statuses = selector.report_job_statuses.as_deref().unwrap_or_default();
    let start = selector.start_index.unwrap_or(1);
    let count = selector.number_results.unwrap_or(MOST_RESULTS as i32);
    let is_unknown = |status: &String| !definition::STATUSES.contains(&status.as_str());
    for (is_wrong, key, why) in [
        (start < 1, "startIndex", "must be greater than or equal to 1"),
        (count < 1, "numberResults", "must be greater than or equal to 1"),
        (count > MOST_RESULTS as i32, "numberResults", "must be less than or equal to 500"),
        (
            ids.is_some_and(|ids| ids.len() > MOST_RESULTS),
            "reportJobIds",
            "size must be between 0 and 500",
        ),
        (statuses.iter().any(is_unknown), "reportJobStatuses", "must be statuses of a job"),
    ] {
        if is_wrong {
            return Err(Code::InvalidRequest.at(key, why).into());
        }
    }
    let (_, zone) = service.ly_dataset(&call.caller).await?;
    let mut reports = service.ly_reports(&call.caller, account, ids).await?;
    reports.retain(|report| {
        let status = definition::status(report.view.state);
        statuses.is_empty() || statuses.iter().any(|wanted| wanted == status)
    });
    let total = reports.len();
    let page = reports.into_iter().skip(start as usize - 1).take(count as usize);
    let values = page.map(|report| value_of(Ok(definition::show(report, account, &zone))));
    Ok(reply(json!({"totalNumEntries": total, "values": values.collect::<Vec<_>>()})))
}

async fn find(
    service: &Service,
    caller: &Caller,
    account: i64,
    id: Option<i64>,
) -> Result<LyReport, Fault> {
    let id = id.ok_or_else(|| Code::Required.at("reportJobId", "null"))?;
    let found = service.ly_reports(caller, account, Some(&[id])).await?.pop();
    found.ok_or_else(|| Code::InvalidId.at("reportJobId", id))
}

async fn remove(State(service): State<Service>, call: Call<Operation>) -> Answer<Json<Value>> {
    let ((account, operands), caller) = (call.operands()?, &call.caller);
    let (_, zone) = service.ly_dataset(caller).await?;
    let remove_one = async |operand: &Value| {
        let report = find(&service, caller, account, operand["reportJobId"].as_i64()).await?;
        service.remove_report(caller, report.view.id).await?;
        Ok(definition::show(report, account, &zone))
    };
    let mut values = Vec::new();
    for operand in operands {
        values.push(value_of(remove_one(operand).await));
    }
    Ok(reply(json!({"values": values})))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DownloadSelector {
    account_id: Option<i64>,
    report_job_id: Option<i64>,
}

/// Clients save whatever comes with a 200 as the report, so no fault has that status.
async fn download(
    State(service): State<Service>,
    call: Call<DownloadSelector>,
) -> Answer<Response> {
    let fetching = async {
        let account = call.account(call.body.account_id)?;
        let report = find(&service, &call.caller, account, call.body.report_job_id).await?.view;
        if report.state != shukei_jobs::State::Succeeded {
            return Err(Code::InvalidStatus
                .at("reportJobStatus", definition::status(report.state))
                .into());
        }
        let file = file_response(service.download(&call.caller, report.id).await?);
        let file = file.map_err(|problem| ServiceError::Unavailable(problem.detail))?;
        Ok(([(header::CONTENT_TYPE, "application/octet-stream")], file).into_response())
    };
    fetching.await.map_err(Refusal::never_ok)
}

async fn get_report_fields(
    State(service): State<Service>,
    call: Call<fields::Selector>,
) -> Answer<Json<Value>> {
    let (dataset, _) = service.ly_dataset(&call.caller).await?;
    Ok(reply(match call.body.fields_of(&dataset) {
        Ok(fields) => json!({"errors": null, "operationSucceeded": true, "fields": fields}),
        Err(fault) => json!({"errors": [fault], "operationSucceeded": false, "fields": null}),
    }))
}
