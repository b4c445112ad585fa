//! Trino's client protocol: a statement is posted, and each reply names the next to fetch.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use reqwest::{Certificate, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::planned::runtime;
use crate::{ReportError, Result};

pub(super) const EXPECTED: &str =
    "expected trino://USER@HOST:PORT/CATALOG, or trino+ssl:// for TLS";
/// How long one request is tried again.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(super) struct Client {
    statements: String,
    user: String,
    password: Option<String>,
    token: Option<String>,
    authorities: Vec<Certificate>,
    /// Made when it is first needed, since reading the system's certificates is slow.
    http: OnceLock<reqwest::Result<reqwest::Client>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    next_uri: Option<String>,
    #[serde(borrow)]
    data: Option<Vec<Vec<&'a RawValue>>>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Failure {
    message: Option<String>,
    error_name: String,
    error_type: String,
}

fn unavailable(why: impl std::fmt::Display) -> ReportError {
    ReportError::Unavailable(format!("Trino failed: {why}"))
}

impl Client {
    pub fn new(url: &Url, options: &mut HashMap<String, String>) -> Result<Self, String> {
        let (scheme, port) = match url.scheme() {
            "trino" => ("http", 8080),
            "trino+ssl" => ("https", 443),
            _ => return Err(EXPECTED.to_owned()),
        };
        let decoded =
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let read = |path: String| {
            let pem = std::fs::read(&path).map_err(|error| format!("`ca`: {path}: {error}"))?;
            Certificate::from_pem_bundle(&pem).map_err(|error| format!("`ca`: {path}: {error}"))
        };
        let client = Self {
            statements: format!(
                "{scheme}://{}:{}/v1/statement",
                url.host_str().ok_or(EXPECTED)?,
                url.port().unwrap_or(port)
            ),
            user: Some(decoded(url.username()))
                .filter(|user| !user.is_empty())
                .unwrap_or("shukei".into()),
            password: url.password().map(decoded),
            token: options.remove("token"),
            authorities: options.remove("ca").map_or(Ok(Vec::new()), read)?,
            http: OnceLock::new(),
        };
        if scheme == "http" && (client.password.is_some() || client.token.is_some()) {
            return Err("a password or a token is sent only over `trino+ssl://`".to_owned());
        }
        Ok(client)
    }

    /// Calls `each` with every page of rows. A query that is not read to its end is cancelled.
    pub fn query(
        &self,
        statement: &str,
        catalog: &str,
        abandon: &CancellationToken,
        each: &mut dyn FnMut(&[Vec<&RawValue>]) -> Result<()>,
    ) -> Result<()> {
        let mut request = self.request(Method::POST, &self.statements)?.body(statement.to_owned());
        // Before version 436, page indexes lose rows under a filter on several columns.
        request =
            request.header("x-trino-session", format!("{catalog}.parquet_use_column_index=false"));
        let mut running = None;
        let mut read = || loop {
            let body = runtime().block_on(fetch(&request, running.is_some()))?;
            let reply: Reply = serde_json::from_slice(&body).map_err(unavailable)?;
            running = reply.next_uri;
            if let Some(Failure { message, error_name, error_type }) = reply.error {
                let why = format!("Trino failed: {} ({error_name})", message.unwrap_or_default());
                return Err(if error_type == "USER_ERROR" {
                    ReportError::Broken(why)
                } else {
                    ReportError::Unavailable(why)
                });
            }
            reply.data.map_or(Ok(()), |rows| each(&rows))?;
            match &running {
                Some(_) if abandon.is_cancelled() => {
                    return Err(unavailable("the report was stopped"));
                }
                Some(next) => request = self.request(Method::GET, next)?,
                None => return Ok(()),
            }
        };
        let outcome = read();
        if let Some(running) = running {
            let cancel = self.request(Method::DELETE, &running)?.timeout(Duration::from_secs(2));
            let _ = runtime().block_on(async { cancel.send().await });
        }
        outcome
    }

    fn request(&self, method: Method, url: &str) -> Result<RequestBuilder> {
        let http = self.http.get_or_init(|| {
            let client = reqwest::Client::builder()
                .no_proxy()
                .timeout(PATIENCE)
                .connect_timeout(Duration::from_secs(5));
            let client = client.redirect(reqwest::redirect::Policy::none());
            match self.statements.starts_with("https") && self.authorities.is_empty() {
                true => client.build(),
                false => client.tls_certs_only(self.authorities.clone()).build(),
            }
        });
        let request = http.as_ref().map_err(unavailable)?.request(method, url);
        let request = request.header("x-trino-user", &self.user).header("x-trino-source", "shukei");
        Ok(match (&self.password, &self.token) {
            (_, Some(token)) => request.bearer_auth(token),
            (Some(password), _) => request.basic_auth(&self.user, Some(password)),
            _ => request,
        })
    }
}

/// A page may be fetched again until the next one has been, so a lost reply loses no rows.
async fn fetch(request: &RequestBuilder, is_repeatable: bool) -> Result<Vec<u8>> {
    let began = Instant::now();
    loop {
        let attempt = async {
            let reply = request.try_clone().expect("its body is text").send().await?;
            let wait = reply
                .headers()
                .get("retry-after")
                .and_then(|wait| wait.to_str().ok()?.parse().ok());
            reqwest::Result::Ok((
                reply.status(),
                wait.map(Duration::from_secs),
                reply.bytes().await?,
            ))
        };
        let (why, wait) = match attempt.await {
            Ok((StatusCode::OK, _, body)) => return Ok(body.into()),
            Ok((status, wait, body)) => {
                let why =
                    format!("{status}: {}", String::from_utf8_lossy(&body[..body.len().min(300)]));
                (
                    why,
                    matches!(status.as_u16(), 429 | 502..=504).then(|| wait.unwrap_or(RETRY_AFTER)),
                )
            }
            Err(error) => {
                let causes =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                        error.source()
                    });
                (
                    causes.last().map(ToString::to_string).unwrap_or_default(),
                    is_repeatable.then_some(RETRY_AFTER),
                )
            }
        };
        match wait.filter(|&wait| began.elapsed() + wait < PATIENCE) {
            Some(wait) => tokio::time::sleep(wait).await,
            None => return Err(unavailable(why)),
        }
    }
}
