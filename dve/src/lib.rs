//! Multiplayer worlds without a server.
//!
//! Every player's game runs one peer, a [`World`]. It [spawns](World::spawn) entities and
//! [sees](World::visible) those of others that match its [`Interest`]. It [raises](World::raise)
//! events and [listens](World::listen) to them. The peers also carry
//! [groups](World::subscribe), with messages and [objects](World::put) that outlive their authors.
//!
//! ```no_run
#![doc = include_str!("../examples/meadow.rs")]
//! ```
//!
//! | To | Use | Others get |
//! |---|---|---|
//! | Show something that moves | [`World::spawn`], [`World::move_to`] | [`World::visible`], [`Event::Entered`] |
//! | Leave something at a place | [`World::place`] | The same |
//! | Keep a value, or settle a race | [`World::put`], [`World::get`] | [`Event::Object`] |
//! | Tell whoever is near or cares | [`World::raise`], [`World::listen`] | [`Event::Heard`] |
//! | Send a whole flight or storm once | [`World::launch`] | The same, at each step |
//! | Tell the members of a group | [`World::publish`], [`World::subscribe`] | [`Event::Message`] |
//! | Know who else is in a group | [`World::enter_region`] | [`Event::Arrived`] |
//! | Tell one peer, or an entity's owner | [`World::send`], [`World::tell`] | [`Event::Direct`], [`Event::Told`] |
//! | Refuse what breaks the game's rules | [`World::vet`], [`World::ban`] | Nothing |
//!
//! The feature `net` brings real peers, from [`World::named`], and `sim` brings [simulated](sim)
//! ones. Both are on by default. With `sim` alone, no networking is compiled.

#![cfg_attr(
    not(any(feature = "net", feature = "sim")),
    allow(dead_code, reason = "without a driver, nothing makes a world")
)]

#[cfg(feature = "net")]
mod builder;
mod core;
mod disk;
mod entity;
mod error;
mod event;
mod events;
#[cfg(feature = "net")]
mod folder;
mod inbox;
mod interest;
pub mod limits;
mod lookups;
mod mail;
mod motion;
mod protocol;
mod region;
mod reserved;
mod seen;
mod serializer;
mod settings;
#[cfg(feature = "sim")]
pub mod sim;
mod space;
mod status;
mod store;
mod things;
mod tiers;
mod vetting;
mod wire;
mod world;

#[cfg(feature = "net")]
pub use builder::{Builder, StartError};
pub use bytes::Bytes;
pub use entity::Spawn;
pub use error::Error;
pub use event::{Event, Object, Outcome, Ticket};
pub use events::{
    Condition, Course, EventCellStatus, Field, Formula, Launch, Listen, Listener, Occurrence,
    Raise, Topic, Value, Verdict, ZoneMember,
};
#[cfg(feature = "net")]
pub use folder::{Backup, FolderError, FolderProblem, SavedObject, SavedPlace, UnfitObject};
pub use interest::Interest;
pub use motion::Prediction;
#[cfg(feature = "net")]
pub use palmier_overlay::net::{
    Address, AddressError, Identity, IdentityError, Secret, StartError as NetworkError,
};
pub use palmier_overlay::{ConfigError as SettingError, Id, LinkStatus, Loss, ParseIdError, Time};
pub use palmier_scribe::{Delivery, Tree};
pub use protocol::{Detail, Glimpse, Protocol, Rate};
pub use seen::{CellStatus, Crowd, Entity, PlacedObject, Seen};
#[doc(hidden)]
pub use settings::bytes_per_second;
pub use settings::{Profile, Settings};
pub use space::{Position, Shape};
pub use status::{Counters, Role, Status};
pub use things::Place;
pub use vetting::Act;
pub use world::World;
