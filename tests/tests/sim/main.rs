//! Tests in the simulator.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]

mod decoders;
mod delays;
mod groups;
mod healing;
mod joining;
mod key_updates;
mod links;
mod network;
mod objects;
mod regions;
mod ring;
mod routing;
mod town;
