//! Compiles both drivers as part of another crate, so that they can use only what is public.
#![allow(unused, unreachable_pub, reason = "the drivers are only compiled here")]

use palmier_overlay::*;

#[path = "../src/net/mod.rs"]
mod net;
#[path = "../src/sim/mod.rs"]
mod sim;

fn main() {}
