//! What a process serves over HTTP: the live view and the metrics.
//!
//! The `server` runs on tokio and never touches a peer. It passes each request to the [`Desk`],
//! which the thread that plays attends to between its turns.

mod charts;
mod desk;
mod frame;
mod guard;
mod metrics;
mod page;
mod server;
mod subject;

pub(crate) use desk::{Call, Desk};
pub(crate) use guard::Place;
pub(crate) use subject::{Alone, Figure, Repair, Scene, Subject};
