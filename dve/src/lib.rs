//! Multiplayer worlds without a server.

mod error;
mod event;
#[cfg(feature = "net")]
mod folder;
mod objects;

pub use bytes::Bytes;
pub use error::{Error, MAX_DATA, MAX_NAME};
pub use event::{Event, Object, Outcome, Ticket};
#[cfg(feature = "net")]
pub use folder::{FolderError, FolderProblem};
pub use objects::{MAX_GROUP_BYTES, MAX_OBJECTS};
pub use palmier_overlay::{Id, Time};
