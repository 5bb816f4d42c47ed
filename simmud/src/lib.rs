//! The SimMud game on Palmier, its measurement and the `simmud` command.
//!
//! Everything here stands on the public API of [`palmier`]. A *script* (`game`) says what a player
//! does. A *run* (`run`) puts players on a *stage*, simulated or real, and injects faults. Players
//! keep *ledgers* (`measure`), from which a *report* (`report`) is worked out.

mod chaos;
mod cli;
mod console;
mod game;
mod interrupt;
mod measure;
mod peer;
mod random;
mod report;
mod run;

pub use cli::main;
