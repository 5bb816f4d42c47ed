//! Multiplayer worlds without a server.

mod error;
mod event;
mod objects;

pub use bytes::Bytes;
pub use error::{Error, MAX_DATA, MAX_NAME};
pub use event::{Event, Object, Outcome, Ticket};
pub use objects::{MAX_GROUP_BYTES, MAX_OBJECTS};
pub use palmier_overlay::{Id, Time};
