//! Multiplayer worlds without a server.

mod error;
mod event;

pub use bytes::Bytes;
pub use error::{Error, MAX_DATA, MAX_NAME};
pub use event::{Event, Object, Outcome, Ticket};
pub use palmier_overlay::{Id, Time};
