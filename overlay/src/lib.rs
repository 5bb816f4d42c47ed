//! A Pastry ring: each message finds the peer whose id is nearest to its key, in a few hops and
//! without a server. Peers join, leave, crash, sit behind NATs and share a clock.
//!
//! Write an [`Application`], which is handed what arrives and sends through the [`Overlay`]. Then
//! pick a driver. Each gives the program a [`Handle`], and runs the same code on the same bytes.
//!
//! | Feature | Driver | Runs a node |
//! |---|---|---|
//! | `sim` | `sim::Simulator` | Among thousands in one thread, from a seed. It compiles no networking |
//! | `net` | `net::start` | On its own sockets, with libp2p and tokio |
//! | `net` | `net::swarm::Behaviour` | In a libp2p swarm of yours |
//! | | [`driver`] | Over any transport, in a loop of yours |
//!
//! ```
//! # #[cfg(feature = "sim")] {
//! use std::time::Duration;
//!
//! use palmier_overlay::{
//!     Application, Class, Config, Id, Malformed, Overlay, Routed,
//!     sim::{Delays, Simulator},
//! };
//! use prost::Message;
//!
//! /// Keeps what is sent to the keys that its peer owns.
//! #[derive(Default)]
//! struct Shelf(Vec<String>);
//!
//! impl Application for Shelf {
//!     fn on_deliver(&mut self, _: &mut Overlay, message: Routed) -> Result<(), Malformed> {
//!         self.0.push(String::decode(message.payload)?);
//!         Ok(())
//!     }
//! }
//!
//! let wait = |sim: &mut Simulator<Shelf>| {
//!     let end = sim.now() + Duration::from_secs(10);
//!     while sim.step(end).is_some() {}
//! };
//! let mut sim = Simulator::new(1, Delays::uniform());
//! let (founder, first) = sim.spawn(Config::default(), &[], Shelf::default());
//! let mut peers = vec![first];
//! peers.extend((1..20).map(|_| sim.spawn(Config::default(), &[founder], Shelf::default()).1));
//! wait(&mut sim);
//!
//! let (key, text) = (Id::hash(b"treasure"), String::from("gold"));
//! peers[0].with(|_, overlay| overlay.route(key, 0, &text, Class::Reliable)).unwrap();
//! wait(&mut sim);
//! for peer in peers {
//!     peer.read(|shelf, overlay| assert_eq!(shelf.0.contains(&text), overlay.owns(key)));
//! }
//! # }
//! ```
//!
//! Messages are those of prost 0.14, each under a protocol number of your choice, and [`Random`] is
//! of rand 0.10. Groups are in `palmier-scribe`, and a game's world in `palmier`.
//!
//! What these pages do not show is there for those crates, and may change in any release.

// The layers, from the bottom. Each names only those before it.
mod basics;

mod clock;
mod util;

mod link;

// Pastry. `ring/join.rs` has the steps of a join, and `ring/routing.rs` routes it.
mod ring;

mod application;
mod overlay;

pub mod driver;

#[cfg(feature = "net")]
pub mod net;
#[cfg(feature = "sim")]
pub mod sim;

pub use application::Application;
pub use basics::Versions;
pub use basics::{
    Block, Class, Config, ConfigError, Contact, Counters, DialError, Id, LinkStatus, Loss,
    MAX_DIRECT, MAX_MULTICAST, MAX_ROUTED, Malformed, Parcel, ParseIdError, PublicKey, Random,
    Secret, SharedTime, Signature, Time, Traffic,
};
#[doc(hidden)]
pub use basics::{Map, in_context, quic_model::SEGMENT};
pub use driver::handle::Handle;
pub use link::{MAX_BANNED, Mismatch, Refusal, Watch};
pub use overlay::Overlay;
#[doc(hidden)]
pub use ring::{Conduct, Passage, Siblings};
pub use ring::{Forwarding, Notice, Obstacle, RouteError, Routed, Standing};
// Tools of the layers above.
#[doc(hidden)]
pub use util::*;
