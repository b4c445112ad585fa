//! How commands call the API: over the network with `--url`, and otherwise within this process.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use shukei_server::InProcess;
use shukei_service::{Caller, ReportView, Service};

pub const OPERATOR: &Caller = &Caller::OPERATOR;

pub enum Api {
    Here(Service),
    There(Remote),
}

pub struct Remote {
    http: reqwest::Client,
    url: String,
    key: String,
}

/// A name or a value as part of an address.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// `path` with those members of a JSON object that are not null as its query.
pub fn with_query(path: &str, parameters: Value) -> String {
    let given = parameters.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    given.fold(path.to_owned(), |path, (name, value)| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        format!("{path}{}{name}={}", if path.contains('?') { '&' } else { '?' }, escaped(&text))
    })
}

impl Api {
    /// A problem becomes an error with the server's own words.
    pub async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Response> {
        match self {
            Self::There(remote) => remote.send(remote.request(method, path).body(body)).await,
            Self::Here(service) => {
                static SERVER: std::sync::OnceLock<InProcess> = std::sync::OnceLock::new();
                let server = SERVER.get_or_init(|| InProcess::new(service.clone()));
                let response = server.answer((method.as_str(), path), body).await?;
                let response =
                    response.map(|body| reqwest::Body::wrap_stream(body.into_data_stream()));
                checked(response.into()).await
            }
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(self.send(Method::GET, path, Vec::new()).await?.json().await?)
    }

    pub async fn post(&self, path: &str, body: impl Serialize) -> Result<Response> {
        self.send(Method::POST, path, serde_json::to_vec(&body)?).await
    }

    /// Posts, and reads the answer as JSON.
    pub async fn call<T: DeserializeOwned>(&self, path: &str, body: impl Serialize) -> Result<T> {
        Ok(self.post(path, body).await?.json().await?)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, Vec::new()).await.map(drop)
    }
}

impl Remote {
    pub fn new(url: &str, key: Option<String>) -> Result<Self> {
        let key = key.context("`--url` needs `--key`, or SHUKEI_KEY")?;
        let http = reqwest::Client::builder().connect_timeout(std::time::Duration::from_secs(30));
        let http = match url.split_once("://") {
            Some(("https", _)) => http,
            // Reading the system's certificates takes longer than most commands.
            Some(("http", _)) => http.tls_certs_only([]),
            _ => bail!("`{url}` is not an address such as https://reports.example.com"),
        };
        Ok(Self { http: http.build()?, url: url.trim_end_matches('/').to_owned(), key })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(self.key.trim())
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unreachable = |why: reqwest::Error| {
            anyhow!("cannot reach {}: {}", self.url, anyhow!(why).root_cause())
        };
        checked(request.send().await.map_err(unreachable)?).await
    }

    /// Posts files as a form, each in a part of the name beside it.
    pub async fn upload(&self, path: &str, files: &[(&str, &Path)]) -> Result<Response> {
        let mut form = Form::new().percent_encode_noop();
        for (name, path) in files {
            let at_path = |why| anyhow!("{}: {why}", path.display());
            let file = tokio::fs::File::open(path).await.map_err(at_path)?;
            let found = file.metadata().await.map_err(at_path)?;
            if found.is_dir() {
                bail!("{}: this is a folder; name the files in it", path.display());
            }
            // With a length, a file that is cut short on the way is refused. A pipe has no name.
            let part = match found.is_file() && !path.starts_with("/dev") {
                true => Part::stream_with_length(file, found.len())
                    .file_name(path.display().to_string()),
                false => Part::stream(file),
            };
            form = form.part(name.to_string(), part);
        }
        self.send(self.request(Method::POST, path).multipart(form)).await
    }

    /// A report once it has succeeded.
    pub async fn wait_for(&self, id: i64) -> Result<ReportView> {
        loop {
            let request = self.request(Method::GET, &format!("/v1/reports/{id}"));
            let report: ReportView =
                self.send(request.header("prefer", "wait=20")).await?.json().await?;
            if report.state == shukei_jobs::State::Succeeded {
                return Ok(report);
            } else if report.state.is_finished() {
                bail!(report.error.unwrap_or(format!("report {id} was cancelled")));
            }
        }
    }
}

async fn checked(response: Response) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    } else if status == reqwest::StatusCode::UNAUTHORIZED {
        bail!("the server does not know this key");
    }
    let problem: Value = response.json().await.unwrap_or_default();
    bail!(problem["detail"].as_str().map_or(format!("the server answered {status}"), str::to_owned))
}
