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
//! | Have an effect happen once, and learn how it went | [`World::ask`] | [`Event::Asked`] |
//! | Pass on a map or a skin | [`World::share_file`] | [`World::fetch_file`] |
//! | Swap things between two players | [`World::trade`] | The same call |
//! | Keep a group to those who know a secret | [`World::set_secret`] | The same call |
//! | Bring rules and new kinds to a running world | [`World::publish_module`] | [`Event::Module`] |
//! | Refuse what breaks the game's rules | [`World::vet`], [`World::ban`] | Nothing |
//!
//! The feature `net` brings real peers, from [`World::named`], and `sim` brings [simulated](sim)
//! ones. Both are on by default. With `sim` alone, no networking is compiled.

#[cfg(feature = "net")]
mod backup;
mod cells;
mod codec;
mod context;
mod entities;
mod error;
mod events;
mod files;
mod groups;
mod hash;
mod inbox;
mod keys;
pub mod limits;
mod messages;
mod modules;
mod motion;
#[cfg(feature = "net")]
mod net;
pub mod peer;
mod privacy;
mod regions;
mod requests;
mod settings;
#[cfg(feature = "sim")]
pub mod sim;
mod space;
mod store;
mod trades;
mod vetting;
mod wire;
mod world;

pub use bytes::Bytes;
pub use codec::{decode, keep_unknown_fields};
pub use entities::{Detail, Glimpse, Interest, Placement, Protocol, Question};
pub use error::Error;
pub use events::{Condition, EventCellStatus, Field, Formula, Topic, Value, Verdict};
pub use hash::{FileHash, ParseHashError};
pub use inbox::{
    Addressee, CellStatus, Course, Crowd, Entity, Event, Listener, Object, Occurrence, Outcome,
    PlacedObject, Request, Seen, Ticket, ZoneMember,
};
pub use motion::{Prediction, Rate};
#[cfg(feature = "net")]
pub use palmier_overlay::net::{
    Address, AddressError, Invitation, InvitationError, PortMapping, StartError as NetworkError,
};
pub use palmier_overlay::{
    ConfigError as SettingError, Id, LinkStatus, Loss, ParseIdError, Secret, SharedTime, Time,
    Versions,
    driver::{Identity, IdentityError},
};
pub use palmier_scribe::{Delivery, Tree};
pub use peer::{Counters, Role, Status};
#[doc(hidden)]
pub use settings::bytes_per_second;
pub use settings::{Profile, Settings};
pub use space::{Layer, Position, Shape};
pub use trades::{Stake, Trade};
pub use vetting::{Act, Edit};
pub use world::{Launch, Listen, Place, Raise, Spawn, Transaction, World};

#[cfg(feature = "net")]
pub use self::{
    backup::{Backup, SavedObject, UnfitObject},
    net::{Builder, StartError},
    store::folder::{FolderError, FolderProblem},
};
