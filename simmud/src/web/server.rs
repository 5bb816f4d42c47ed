//! HTTP, for the live view or for the metrics.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{
    desk::{Ask, Call},
    guard::{Guard, Place},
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

const TEXT: &str = "text/plain; charset=utf-8";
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

/// A media type and a body, or a refusal and its cause.
type Answer = Result<(&'static str, Bytes), (StatusCode, &'static str)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Site {
    View,
    Metrics,
}

struct Server {
    site: Site,
    guard: Guard,
    desk: mpsc::Sender<Call>,
}

/// Serves on the present tokio runtime until that ends.
pub(super) fn start(site: Site, place: &Place, desk: mpsc::Sender<Call>) -> Result<SocketAddr> {
    let listener = std::net::TcpListener::bind((place.host.as_str(), place.port))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    // A scraper on another machine knows this one by a name that nobody has told it.
    let named = site == Site::View || address.ip().is_loopback();
    let guard = Guard { name: named.then(|| place.host.clone()) };
    tokio::spawn(accept(TcpListener::from_std(listener)?, Arc::new(Server { site, guard, desk })));
    Ok(address)
}

async fn accept(listener: TcpListener, server: Arc<Server>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(seat) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let server = server.clone();
        tokio::spawn(async move {
            // Without this the view is only slower.
            let _ = stream.set_nodelay(true);
            let service = service_fn(|request| server.respond(request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD);
            // A connection that fails concerns only its client.
            let _ = http.serve_connection(TokioIo::new(stream), service).await;
            drop(seat);
        });
    }
}

impl Server {
    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let late = Err((StatusCode::SERVICE_UNAVAILABLE, "There was no answer in time."));
        let (status, (kind, body)) =
            match timeout(PATIENCE, self.route(request)).await.unwrap_or(late) {
                Ok(content) => (StatusCode::OK, content),
                Err((status, cause)) => (status, (TEXT, format!("{cause}\n").into())),
            };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        for (name, value) in HEADERS {
            headers.insert(name, HeaderValue::from_static(value));
        }
        Ok(response)
    }

    async fn route(&self, request: Request<Incoming>) -> Answer {
        self.guard.check(&request).map_err(|cause| (StatusCode::FORBIDDEN, cause))?;
        let missing = (StatusCode::NOT_FOUND, "There is no such page.");
        match (self.site, request.method(), request.uri().path()) {
            (Site::Metrics, &Method::GET | &Method::HEAD, "/" | "/metrics") => {
                Ok((PROMETHEUS, self.ask(Ask::Metrics).await?))
            }
            (Site::View, &Method::GET | &Method::HEAD, path) => {
                page::file(path).map(|(kind, text)| (kind, text.into())).ok_or(missing)
            }
            (Site::View, &Method::POST, "/api") => {
                let body = Limited::new(request.into_body(), MAX_BODY).collect().await.ok();
                let body =
                    body.ok_or((StatusCode::PAYLOAD_TOO_LARGE, "The request is too long."))?;
                let ask = serde_json::from_slice(&body.to_bytes()).ok();
                let ask =
                    ask.ok_or((StatusCode::BAD_REQUEST, "That is no request of the view."))?;
                Ok(("application/json", self.ask(ask).await?))
            }
            _ => Err(missing),
        }
    }

    async fn ask(&self, ask: Ask) -> Result<Bytes, (StatusCode, &'static str)> {
        let (reply, answer) = oneshot::channel();
        // If the desk has closed, the reply is dropped with the call.
        let _ = self.desk.send(Call { ask, reply }).await;
        let answer = answer.await.map(Bytes::from);
        answer.map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "The peers have stopped."))
    }
}
