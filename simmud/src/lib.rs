//! The SimMud game on Palmier, its measurement and the `simmud` command.
//!
//! **This crate has no Rust API.** Games depend on [`palmier`]. What other programs can rely on
//! here is the command: its flags, JSON fields, CSV columns, metrics and `--stdio`.
//!
//! Everything here stands on the public API of [`palmier`]. A *script* (`game`) says what a player
//! does. A *run* (`run`) puts players on a *testbed*, simulated or real, and injects faults.
//! Players keep *ledgers* (`measure`), from which a *report* (`report`) is worked out.

mod advice;
mod backup;
mod chaos;
mod cli;
mod console;
mod doctor;
mod files;
mod game;
mod interrupt;
mod measure;
mod peer;
mod random;
mod report;
mod run;
mod web;

#[doc(hidden)]
pub use cli::main;
