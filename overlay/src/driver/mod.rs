//! A node without IO, for a driver of your own. `net` and `sim` are built on this alone.
//!
//! A driver owns the sockets and the clock. In each turn it calls [`Node::set_time`], feeds in what
//! has happened, calls [`Node::on_deadline`] if [`Node::deadline`] has come, and ends with
//! [`Node::flush`], which hands the node's output to the driver's [`Transport`].
//!
//! | What has happened | Call |
//! |---|---|
//! | A connection has opened or ended, or a dial has failed | [`Node::on_link`] |
//! | A packet has come | [`Node::on_packet`] |
//! | The program wants something | [`Node::with`], [`Node::leave`] |
//!
//! The transport must keep the bounds between packets, and prove who is at the other end of a
//! connection. `dve/examples/driver.rs` is a whole driver.
//!
//! To share the node with other threads, put it in a [`Handle`](crate::Handle) with a [`Runtime`],
//! and make each turn within [`Handle::drive`](crate::Handle::drive).

mod accepts;
pub(crate) mod handle;
mod node;

pub use self::{accepts::Accepts, handle::Runtime, node::Node};
pub use crate::basics::quic_model;
pub use crate::basics::{
    ConnectionId, DialError, Identity, IdentityError, Keys, Lane, LinkEvent, MAX_PACKET, Meter,
    NewConnection, Origin, PublicKey, Scope, Secret, Signature, Target, Transport,
};
