//! The HTTP API. It translates requests for the service and decides nothing itself.

mod admin;
mod bus;
mod console;
mod extract;
mod files;
mod ly_ads;
mod pipelines;
mod problem;
mod reports;
mod schedules;
mod session;
mod streams;
mod tables;

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use extract::Identity;
use problem::Problem;
use shukei_service::{Caller, Service};
use tokio::net::TcpListener;
use tower::ServiceExt;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

/// How long requests in progress may go on once the server is told to stop.
const DRAIN: std::time::Duration = std::time::Duration::from_secs(20);

#[derive(OpenApi)]
#[openapi(
    info(title = "Shukei", description = "Reports on demand and on schedule. Errors are RFC 9457 problems."),
    security(("key" = [])),
    components(schemas(Problem, shukei_jobs::State))
)]
struct Api;

/// Serves until the service is stopped and the requests in progress are answered.
pub async fn serve(service: Service, listener: TcpListener) -> std::io::Result<()> {
    let stopping = service.stopping().clone();
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let serving = axum::serve(listener, router(service))
        .with_graceful_shutdown(stopping.clone().cancelled_owned());
    tokio::select! {
        served = serving => served,
        () = async { stopping.cancelled().await; tokio::time::sleep(DRAIN).await } => Ok(()),
    }
}

/// The API with no socket, for a command that has the project itself and so is its operator.
pub struct InProcess(Router);

impl InProcess {
    pub fn new(service: Service) -> Self {
        Self(router(service))
    }

    pub async fn answer(
        &self,
        (method, path): (&str, &str),
        body: Vec<u8>,
    ) -> Result<Response, axum::http::Error> {
        let operator = Identity(std::sync::Arc::new(Caller::OPERATOR.into()));
        let request = Request::builder().method(method).uri(path).extension(operator);
        let Ok(response) =
            self.0.clone().oneshot(request.body(axum::body::Body::from(body))?).await;
        Ok(response)
    }
}

fn router(service: Service) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Api::openapi())
        .routes(routes!(health))
        .routes(routes!(readiness))
        .merge(reports::routes())
        .merge(schedules::routes())
        .merge(tables::routes())
        .merge(pipelines::routes())
        .merge(streams::routes())
        .merge(bus::routes())
        .merge(session::routes())
        .merge(admin::routes())
        .split_for_parts();
    problem::document_on_every_operation(&mut document);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", bearer);
    router
        .merge(console::routes())
        .merge(ly_ads::routes())
        .route("/openapi.json", get(async move || Json(document)))
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "there is no such call; /openapi.json lists them")
        })
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
        })
        .layer(middleware::from_fn_with_state(service.clone(), observe))
        .with_state(service)
}

/// Logs the route rather than the path, which may hold a signed link.
async fn observe(State(service): State<Service>, mut request: Request, next: Next) -> Response {
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map(|path| format!("{} {}", request.method(), path.as_str()));
    let started = Instant::now();
    let identity = request.extensions_mut().get_or_insert_default::<Identity>().clone();
    let mut response = next.run(request).await;
    if identity.is_admin() {
        response = Problem::in_full(response);
    }
    let (route, status, took) =
        (route.as_deref().unwrap_or("unknown"), response.status().as_u16(), started.elapsed());
    service.count_http_request(if status == 405 { "unknown" } else { route }, status, took);
    tracing::info!(route, status, milliseconds = took.as_micros() as f64 / 1000.0, "request");
    response
        .headers_mut()
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", tag = "health", security(()), responses((status = 200, body = String, description = "It is")))]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether the process can take requests.
#[utoipa::path(get, path = "/readyz", tag = "health", security(()), responses((status = 200, body = String, description = "It can")))]
async fn readiness(State(service): State<Service>) -> Result<&'static str, Problem> {
    let unready = || {
        Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the server is stopping, or cannot reach its job store",
        )
    };
    service.is_ready().await.then_some("ok\n").ok_or_else(unready)
}
