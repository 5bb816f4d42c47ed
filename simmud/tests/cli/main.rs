//! The `simmud` command, run as its users run it: real processes on loopback, and small simulations.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]
#![allow(clippy::disallowed_methods, reason = "processes run by the real clock")]

mod admission;
mod arguments;
mod backups;
mod chaos;
mod doctor;
mod events;
mod examples;
mod fish;
mod folders;
mod identities;
mod keepers;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(unix)]
mod open_files;
mod process;
mod released;
mod reports;
mod runs;
mod saving;
#[cfg(unix)]
mod signals;
mod stdio;
mod studies;
mod survival;
mod things;
mod town;
mod traces;
mod trust;
mod web;
