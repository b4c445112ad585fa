//! The console's files, which are part of the binary.

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};
use shukei_service::Service;

use crate::problem::Problem;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");
static CHARTS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plotly.js.gz"));
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The hash is that of the empty `<style>` which the chart library fills through the CSSOM.
const POLICY: &str = "default-src 'none'; script-src 'self'; \
    style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(crate) fn routes() -> Router<Service> {
    let charts = [
        (header::CONTENT_TYPE, SCRIPT),
        (header::CONTENT_ENCODING, "gzip"),
        (header::CACHE_CONTROL, "max-age=86400"),
    ];
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/console/plotly.js", get(async || (charts, CHARTS)))
        .route("/console/{name}", get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> Result<Response, Problem> {
    let missing = || Problem::new(StatusCode::NOT_FOUND, "the console has no such file");
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => SCRIPT,
        Some("svg") => "image/svg+xml",
        _ => return Err(missing()),
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    Ok((headers, FILES.get_file(name).ok_or_else(missing)?.contents()).into_response())
}
