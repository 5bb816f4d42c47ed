//! Groups on a Pastry ring: Scribe trees that heal, and shorter ways for their data.
//!
//! [`Scribe`] is an [`Application`](palmier_overlay::Application), so either driver of
//! `palmier-overlay` runs it. A group is named by a key, and its root is the key's owner.

mod config;
mod context;
mod event;
mod group;
mod keys;
mod scribe;
mod tree;
mod updates;

pub use config::Config;
pub use event::{Counters, Delivery, Event, PublishError, Tree};
pub use scribe::Scribe;

/// The overlay protocol that Scribe speaks. A layer above may use any other.
pub const PROTOCOL: u32 = 0;
/// The largest message that can be published, in bytes.
pub const MAX_DATA: usize = 128 * 1024;
/// The most groups that a peer takes part in.
pub const MAX_GROUPS: usize = 65_536;
