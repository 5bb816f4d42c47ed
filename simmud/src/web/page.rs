//! The files of the live view, which are part of the binary.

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
    "helm.js": SCRIPT,
    "labels.js": SCRIPT,
    "main.js": SCRIPT,
    "ring.js": SCRIPT,
    "tree.js": SCRIPT,
    "world.js": SCRIPT,
};

/// The media type and the text of the file at a path.
pub(super) fn file(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    FILES.iter().find(|(name, ..)| *name == wanted).map(|&(_, kind, text)| (kind, text))
}
