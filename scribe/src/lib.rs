//! Groups on a Pastry ring: Scribe trees that heal, and shorter ways for their data.
//!
//! [`Scribe`] is an [`Application`](palmier_overlay::Application), so either driver of
//! [`palmier_overlay`] runs it: `sim` in a seeded simulator, and `net` on libp2p. Both give the
//! program a [`Handle`](palmier_overlay::Handle), through which it calls `Scribe` and takes its
//! [`Event`]s. A game wants the crate `palmier`, which builds on this one.
//!
//! ```
#![doc = include_str!("../examples/multicast.rs")]
//! ```
//!
//! # Groups and feeds
//!
//! Both are named by a key, such as the [hash](palmier_overlay::Id::hash) of a name, and exist
//! while they are used.
//!
//! | | A group | A feed |
//! |---|---|---|
//! | Who speaks | Any peer, with [`Scribe::publish`] | Its root, with [`Scribe::set_item`] |
//! | Who hears | Members, after [`Scribe::subscribe`] | Followers, after [`Scribe::follow`] |
//! | Its root | The owner of the key | The same, or a peer that the [`Source`] names |
//! | A newcomer gets | What is published from then on | The whole table, and then its changes |
//! | What is promised | What the [`Delivery`] says | What the [`Keep`] says |
//!
//! The default [`Config`] is textbook Scribe. With [`Config::forwarders`] off, a tree holds only
//! the members and the root, and the members of a small group send straight to one another.
//!
//! # Beside protocols of your own
//!
//! Make `Scribe` a field of your own `Application`, and pass it every call of that trait. It
//! ignores the messages of all protocols but [`PROTOCOL`] and [`FEED_PROTOCOL`].

mod admission;
mod config;
mod context;
mod error;
mod event;
mod feeds;
mod groups;
mod ownership;
mod scribe;
#[cfg(test)]
mod tests;

pub use bytes::Bytes;
pub use config::Config;
pub use error::Error;
pub use event::{Counters, Delivery, Event, FeedEvent, Keep, Publication, Tree};
pub use feeds::{Item, Sieve, Source};
#[doc(hidden)]
pub use ownership::{could_own, rivals};
pub use scribe::Scribe;

/// The overlay protocol of groups. A layer above may use any but this and [`FEED_PROTOCOL`].
pub const PROTOCOL: u32 = 0;
/// The overlay protocol of feeds.
pub const FEED_PROTOCOL: u32 = 3;
/// The largest message, and the largest value of an item, in bytes.
pub const MAX_DATA: usize = 128 * 1024;
/// The most groups that a peer takes part in, and the most feeds.
pub const MAX_GROUPS: usize = 65_536;
