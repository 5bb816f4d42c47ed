//! What a process serves over HTTP: the live view and the metrics.
//!
//! The `server` runs on tokio and never touches a peer. It passes each request to the [`Monitor`],
//! which the thread that plays serves between its turns.

mod charts;
mod frame;
mod guard;
mod metrics;
mod monitor;
mod page;
mod server;
mod subject;

pub(crate) use guard::ListenAddress;
pub(crate) use monitor::{Call, Monitor};
pub(crate) use subject::{Alone, Figure, Repair, Scene, Subject};
