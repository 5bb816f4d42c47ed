//! Multiplayer worlds without a server.
//!
//! Every player's game runs one peer, a [`World`]. The peers form a ring, and the ring carries
//! groups: their messages, their objects and their avatars.
//!
//! ```no_run
//! use palmier::{Delivery, Event, World};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let world = World::named("meadow").bootstrap("192.0.2.7:4000".parse()?).start()?;
//! world.enter("village", "Ada")?;
//! loop {
//!     world.publish("village", "12.5,3.0", Delivery::Latest(0))?;
//!     while let Some(event) = world.poll() {
//!         match event {
//!             Event::Arrived { avatar, .. } => println!("{avatar:?} is here"),
//!             Event::Message { from, data, .. } => println!("{from} is at {data:?}"),
//!             _ => {}
//!         }
//!     }
//!     std::thread::sleep(std::time::Duration::from_millis(150));
//! }
//! # }
//! ```

#[cfg(feature = "net")]
mod builder;
mod core;
mod disk;
mod error;
mod event;
#[cfg(feature = "net")]
mod folder;
mod inbox;
mod lookups;
mod mail;
mod objects;
mod region;
mod settings;
#[cfg(feature = "sim")]
pub mod sim;
mod status;
mod wire;
mod world;

#[cfg(feature = "net")]
pub use builder::{Builder, StartError};
pub use bytes::Bytes;
pub use error::{Error, MAX_DATA, MAX_NAME};
pub use event::{Event, Object, Outcome, Ticket};
#[cfg(feature = "net")]
pub use folder::{FolderError, FolderProblem};
pub use objects::{MAX_GROUP_BYTES, MAX_OBJECTS};
#[cfg(feature = "net")]
pub use palmier_overlay::net::{Address, AddressError};
pub use palmier_overlay::{Id, Time};
pub use palmier_scribe::{Delivery, Tree};
pub use settings::{Profile, SettingError, Settings};
pub use status::{Counters, Status};
pub use world::World;
