//! HTTP, for the live view or for the metrics.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};
use tower_service::Service;

use super::{
    guard::{Guard, ListenAddress},
    monitor::{Call, Operation},
    page,
};

/// Further connections wait until one has ended.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD: usize = 32 << 10;
const MAX_BODY: usize = 8 << 10;
/// How long a connection may be idle, and how long a request may take to come and be answered.
const PATIENCE: Duration = Duration::from_secs(10);
/// The pause after a failure to accept, such as for want of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

const JSON: &str = "application/json";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

/// A status, and its cause in words.
type Refusal = (StatusCode, &'static str);

const MISSING: Refusal = (StatusCode::NOT_FOUND, "There is no such page.");
const MALFORMED: Refusal = (StatusCode::BAD_REQUEST, "That is no request of the view.");
const LATE: Refusal = (StatusCode::SERVICE_UNAVAILABLE, "There was no answer in time.");
const STOPPED: Refusal = (StatusCode::SERVICE_UNAVAILABLE, "The peers have stopped.");

type Calls = mpsc::Sender<Call>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Site {
    View,
    Metrics,
}

/// Serves on the present tokio runtime until that ends.
pub(super) fn start(site: Site, listen: &ListenAddress, calls: Calls) -> Result<SocketAddr> {
    let listener = std::net::TcpListener::bind((listen.host.as_str(), listen.port))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    // A scraper on another machine knows this one by a name that nobody has told it.
    let named = site == Site::View || address.ip().is_loopback();
    let guard = Guard { name: named.then(|| listen.host.clone()) };
    let routes = match site {
        Site::View => page::routes().route("/api", post(api)),
        Site::Metrics => Router::new().route("/", get(metrics)).route("/metrics", get(metrics)),
    };
    let router = routes
        .fallback(MISSING)
        .method_not_allowed_fallback(MISSING)
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::from_fn_with_state(guard, protect))
        .with_state(calls);
    tokio::spawn(accept(TcpListener::from_std(listener)?, router));
    Ok(address)
}

/// `axum::serve` has no setting for the number of connections, their idle time or a head's size.
async fn accept(listener: TcpListener, router: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let router = router.clone();
        tokio::spawn(async move {
            // Without this the view is only slower.
            let _ = stream.set_nodelay(true);
            let service = service_fn(move |request| router.clone().call(request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_header_size(MAX_HEAD);
            // A connection that fails concerns only its client.
            let _ = http.serve_connection(TokioIo::new(stream), service).await;
            drop(permit);
        });
    }
}

/// Puts every request under the guard and the deadline, and gives every response the `HEADERS`.
async fn protect(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let response = match guard.check(&request) {
        Ok(()) => timeout(PATIENCE, next.run(request)).await.map_err(|_| LATE),
        Err(cause) => Err((StatusCode::FORBIDDEN, cause)),
    };
    (HEADERS, response).into_response()
}

async fn api(State(calls): State<Calls>, body: Bytes) -> Result<Response, Refusal> {
    forward(serde_json::from_slice(&body).map_err(|_| MALFORMED)?, JSON, calls).await
}

async fn metrics(State(calls): State<Calls>) -> Result<Response, Refusal> {
    forward(Operation::Metrics, PROMETHEUS, calls).await
}

async fn forward(
    operation: Operation,
    kind: &'static str,
    calls: Calls,
) -> Result<Response, Refusal> {
    let (reply, answer) = oneshot::channel();
    calls.send(Call { operation, reply }).await.map_err(|_| STOPPED)?;
    Ok(([(CONTENT_TYPE, kind)], answer.await.map_err(|_| STOPPED)?).into_response())
}
