//! The files of the live view, which are part of the binary.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($name:literal: $kind:expr,)*) => {
        &[$(($name, $kind, include_str!(concat!("../../web/page/", $name))),)*]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "index.html": "text/html; charset=utf-8",
    "style.css": "text/css; charset=utf-8",
    "icon.svg": "image/svg+xml",
    "api.js": SCRIPT,
    "canvas.js": SCRIPT,
    "charts.js": SCRIPT,
    "labels.js": SCRIPT,
    "main.js": SCRIPT,
    "ring.js": SCRIPT,
    "steering.js": SCRIPT,
    "tree.js": SCRIPT,
    "world.js": SCRIPT,
};

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, kind, text)| {
        let file = get(move || async move { ([(CONTENT_TYPE, kind)], text) });
        let router = if name == "index.html" { router.route("/", file.clone()) } else { router };
        router.route(&format!("/{name}"), file)
    })
}
