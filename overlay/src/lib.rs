//! A Pastry ring without IO, and the two drivers that run it.
//!
//! A [`Node`] joins the [`Overlay`] to an [`Application`], the layer above. It is a state machine:
//! packets, link events and the time go in; packets, dials and one deadline come out. The `net`
//! feature runs it on libp2p and the `sim` feature in a seeded simulator. Either gives the program
//! a [`Handle`].

mod application;
mod config;
mod contact;
mod counters;
mod handle;
mod id;
mod id_map;
mod link;
mod node;
mod overlay;
mod parcel;
mod ring;
mod time;
mod transport;

#[cfg(feature = "net")]
pub mod net;
#[cfg(feature = "sim")]
pub mod sim;

pub use application::{Application, Notice, Routed, Verdict, Watch};
pub use config::{Config, ConfigError, Mismatch};
pub use contact::{Contact, Malformed};
pub use counters::{Counters, Traffic};
pub use handle::Handle;
pub use id::{Id, ParseIdError};
pub use id_map::IdMap;
pub use node::{Node, Origin};
pub use overlay::{Overlay, RouteError};
pub use parcel::{Class, MAX_DIRECT, MAX_PACKET, MAX_ROUTED, Parcel};
pub use ring::{Obstacle, Standing};
pub use time::{Alarm, Time};
pub use transport::{ConnectionId, DialError, Lane, LinkEvent, Target, Transport};

/// A hash map that iterates in the order of insertion, so that equal seeds give equal runs.
pub type Map<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;

/// The generator behind every random choice. Its output is the same on all platforms.
pub type Random = rand::rngs::Xoshiro256PlusPlus;
