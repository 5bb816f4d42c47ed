//! Tests on real sockets, all on this machine.

#![allow(clippy::disallowed_methods, reason = "these tests wait on the real clock")]
#![allow(clippy::expect_used, clippy::unwrap_used, reason = "a failed step fails the test")]

mod addresses;
mod callbacks;
mod invitations;
mod joining;
mod lifetime;
mod links;
mod own_swarm;
mod private;
mod released;
mod saving;
mod services;
mod strangers;
mod support;
mod tap;
mod twins;
mod world;
